import numpy as np
import pytest
import shapely
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from rasters import (
    CELL,
    LABELS,
    TEN_METRES,
    TRUTH,
    UTM,
    cell_points,
    mosaic,
    placed,
    read_map,
    write_raster,
    write_shapes,
)
from scipy.sparse.csgraph import connected_components

from skyshot import SkyshotError
from skyshot.datasets.labelled import independent_groups
from skyshot.datasets.scene_labels import cut_chips
from skyshot.imagery.scenes import open_scenes

POINTS, NAMES = cell_points()


@pytest.fixture
def scene(tmp_path):
    return open_scenes([write_raster(tmp_path / "scene.tif", mosaic())])[0][0]


def cut(data):
    cells = [(chip.source.window.row_off, chip.source.window.col_off) for chip in data.chips]
    return sorted(zip(cells, [data.classes[target].label for target in data.targets], strict=True))


EXPECTED = [((y * CELL, x * CELL), LABELS[c]) for (y, x), c in np.ndenumerate(TRUTH)]


@pytest.mark.parametrize(
    ("name", "crs"), [("a.geojson", "EPSG:4326"), ("a.gpkg", "EPSG:3857"), ("a.shp", "EPSG:3035")]
)
def test_points_in_any_format_and_crs(scene, tmp_path, name, crs):
    file = write_shapes(tmp_path / name, POINTS, NAMES, crs, "Cover")
    assert cut(cut_chips([scene], file, "cover", CELL)) == EXPECTED


@pytest.mark.parametrize(
    ("header", "row", "decimal"),
    [
        ("lon,lat,label\n", "{x},{y},{}\n", "."),
        ("\ufeffSurvey\r\n\r\nClass; Latitude ;LONGITUDE\r\n", " {};{y};{x}\r\n", ","),
    ],
)
def test_a_table_of_longitude_and_latitude(scene, tmp_path, header, row, decimal):
    places = [
        [str(value).replace(".", decimal) for value in placed(point, "EPSG:4326").coords[0]]
        for point in POINTS
    ]
    rows = "".join(row.format(name, x=x, y=y) for name, (x, y) in zip(NAMES, places, strict=True))
    (tmp_path / "a.csv").write_bytes((header + rows).encode())
    assert cut(cut_chips([scene], tmp_path / "a.csv", None, CELL)) == EXPECTED


def test_a_polygon_gives_the_tiles_inside_it_as_one_group(scene, tmp_path):
    shapes = [
        shapely.box(0, 0, 64, 64),
        shapely.box(140, 10, 148, 22),
        shapely.Point(150, 30),
        shapely.Point(16, 112),
    ]
    data = cut_chips([scene], write_shapes(tmp_path / "a.gpkg", shapes, ["a", "b", "b", "b"]), None, CELL)
    assert [cell for cell, label in cut(data) if label == "a"] == [(0, 0), (0, 32), (32, 0), (32, 32)]
    assert independent_groups(data.chips) == [0, 0, 0, 0, 4, 4, 6]


def test_a_shape_on_two_scenes_is_one_example(tmp_path, caplog):
    shifts = {"a.tif": 0, "b.tif": 64, "far.tif": 9000}
    files = [
        write_raster(tmp_path / name, mosaic(), transform=TEN_METRES @ Affine.translation(shift, 0))
        for name, shift in shifts.items()
    ]
    scenes = [scene for scene, _ in open_scenes(files)]
    points = [shapely.Point(16, 16), shapely.Point(100, 16), shapely.Point(100, 100)]
    data = cut_chips(scenes, write_shapes(tmp_path / "a.gpkg", points, ["a", "b", "b"]), None, CELL)
    assert [chip.source.window.col_off for chip in data.chips] == [0, 84, 84, 20, 20]
    assert independent_groups(data.chips) == [0, 1, 2, 1, 2]
    assert f"No label can be used on {files[2]}" in caplog.text


def test_neighbours_do_not_flatter_the_estimate(cli, mini, tmp_path):
    # Each field has its own look and a label drawn by lot, so nothing can be learned across fields.
    draw = np.random.default_rng(0)
    fields = draw.integers(30, 220, (6, 6, 3)).repeat(64, axis=0).repeat(64, axis=1)
    write_raster(tmp_path / "s.tif", (fields + draw.normal(0, 3, fields.shape)).astype(np.uint8))
    boxes = [shapely.box(x, y, x + 64, y + 64) for x in range(0, 384, 64) for y in range(0, 384, 64)]
    write_shapes(tmp_path / "a.gpkg", boxes, draw.permutation(["1", "2"] * 18).tolist())
    command = ["fit", tmp_path / "s.tif", "--labels", tmp_path / "a.gpkg", "--tile", 32, "--backbone", mini]
    report = cli(*command, "-o", tmp_path / "m").err
    assert float(report.split("accuracy: ")[1].split("%")[0]) < 70


def test_unusable_labels_are_counted_and_the_rest_make_a_map(cli, mini, tmp_path):
    values = np.maximum(mosaic(), 1)
    values[:CELL, :CELL] = 0
    scene = write_raster(tmp_path / "s.tif", values, nodata=0)
    shapes = [*POINTS, shapely.Point(-50, 0), shapely.Point(900, 900), POINTS[3]]
    labels = write_shapes(tmp_path / "a.gpkg", shapes, [*NAMES, "river", "river", None])
    result = cli(
        "fit", scene, "--labels", labels, "--tile", CELL, "--backbone", mini, "-o", tmp_path / "m.safetensors"
    )
    assert "Left out 4 of 27 labels: 1 on nodata, 2 outside the scene, 1 without a label" in result.err
    assert Image.open(tmp_path / "m.chips.png").width > 500
    other = write_raster(tmp_path / "t.tif", mosaic(first_seed=900))
    assert cli("map", other, "--model", tmp_path / "m.safetensors", "-o", tmp_path / "map.tif").status == 0
    np.testing.assert_array_equal(read_map(tmp_path / "map.tif")[0, ::CELL, ::CELL], TRUTH + 1)


def test_unclear_labels_are_refused_with_their_cause(scene, tmp_path):
    shapefile = write_shapes(tmp_path / "a.shp", POINTS, NAMES, field="cover")
    with pytest.raises(SkyshotError, match="`label_field=`: cover"):
        cut_chips([scene], shapefile, "kind", CELL)
    (tmp_path / "a.prj").unlink()
    with pytest.raises(SkyshotError, match=r"\.prj"):
        cut_chips([scene], shapefile, None, CELL)
    for row, message in [("45.15,15.01,a", "swapped"), ("500100,4999900,a", "line 2.*decimal degrees")]:
        (tmp_path / "a.csv").write_text(f"x,y,label\n{row}")
        with pytest.raises(SkyshotError, match=message):
            cut_chips([scene], tmp_path / "a.csv", None, CELL)


@given(st.lists(st.tuples(st.integers(0, 191), st.integers(0, 127)), min_size=1, max_size=30))
def test_groups_are_the_chains_of_chips_that_share_a_pixel(scene, places):
    points = [placed(shapely.Point(place), UTM).__geo_interface__ for place in places]
    features = [{"geometry": point, "properties": {"class": "a"}} for point in points]

    chips = cut_chips([scene], {"type": "FeatureCollection", "features": features}, None, 20, UTM).chips
    corners = np.array([(chip.source.window.col_off, chip.source.window.row_off) for chip in chips])
    truth = connected_components(np.abs(corners[:, None] - corners).max(axis=-1) < 20)[1]
    groups = np.array([chip.group for chip in chips])
    np.testing.assert_array_equal(groups[:, None] == groups, truth[:, None] == truth)


def test_a_pond_in_a_forest_gives_the_forest_no_chip(scene, tmp_path):
    file = write_shapes(
        tmp_path / "a.gpkg", [shapely.box(0, 0, 96, 96), shapely.box(32, 32, 64, 64)], ["a", "b"]
    )
    cells = [(y, x) for y in (0, 32, 64) for x in (0, 32, 64)]
    assert cut(cut_chips([scene], file, None, CELL)) == [(cell, "ab"[cell == (32, 32)]) for cell in cells]
