import csv
import io
from itertools import combinations

import numpy as np
import pyogrio
import pytest
import rasterio
import shapely
import xarray
from affine import Affine
from miniature import COLOURS, chip
from PIL import Image
from rasterio import warp
from rasters import CELL, LABELS, TEN_METRES, TRUTH, UTM, cell_points, mosaic, write_raster, write_shapes

import skyshot
from skyshot.features.pixels.tokens import TokenEncoder
from skyshot.search import inputs
from skyshot.search.inputs import are_scenes


def label_at(column, row):
    return LABELS[TRUTH[int(row) // CELL, int(column) // CELL]]


def labels(hits):
    return {label_at(hit.column, hit.row) for hit in hits}


@pytest.fixture
def scene(tmp_path):
    return write_raster(tmp_path / "scene.tif", mosaic())


@pytest.fixture
def pond(tmp_path):
    """A point on a river's cell."""
    return write_shapes(tmp_path / "pond.gpkg", [shapely.Point(4.5 * CELL, 0.5 * CELL)])


@pytest.mark.parametrize("label", COLOURS)
def test_an_image_or_a_shape_finds_its_class(scene, mini, tmp_path, label):
    index = skyshot.Index(scene, backbone=mini)
    point = next(point for point, own in zip(*cell_points(), strict=True) if own == label)
    drawn = write_shapes(tmp_path / "drawn.geojson", [point.buffer(10)])
    for example in chip(label, 900), drawn, write_shapes(tmp_path / "point.gpkg", [point]):
        assert labels(index.find(like=example, top=4)) == {label}


def test_examples_against_push_their_class_down(scene, mini, pond):
    index, both = skyshot.Index(scene, backbone=mini), [chip("forest", 900), pond]
    assert labels(index.find(like=both, unlike=pond, top=4)) == {"forest"}
    assert labels(index.find(like=both, unlike=chip("forest", 901), top=4)) == {"river"}


def test_the_table_has_true_coordinates_and_serves_as_an_example(cli, scene, mini, pond, tmp_path):
    outcome = cli("find", scene, "--like", pond, "--top", 5, "--backbone", mini)
    hits = list(csv.DictReader(io.StringIO(outcome.out)))
    assert len(hits) == 5 and "384 places" in outcome.err
    for hit in hits:
        x, y = warp.transform("EPSG:4326", UTM, [float(hit["longitude"])], [float(hit["latitude"])])
        assert (*x, *y) == pytest.approx((float(hit["x"]), float(hit["y"])), abs=0.01)
        assert label_at((x[0] - 500_000) / 10, (5_000_000 - y[0]) / 10) == "river"
    (tmp_path / "hits.csv").write_text(outcome.out)
    assert labels(skyshot.find(scene, like=tmp_path / "hits.csv", top=5, backbone=mini)) == {"river"}


def test_squares_do_not_overlap_and_come_with_a_sheet(cli, scene, mini, pond, tmp_path):
    out = tmp_path / "hits.gpkg"
    assert cli("find", scene, "--like", pond, "--top", 1000, "-o", out, "--backbone", mini).status == 0
    about, _, wkb, (ranks, scores, _) = pyogrio.raw.read(out)
    squares = shapely.from_wkb(wkb)
    assert about["crs"] == UTM and 20 < len(squares) <= 8 * 6
    assert list(ranks) == list(range(1, len(ranks) + 1)) and (np.diff(scores) <= 0).all()
    assert not any(one.intersection(other).area for one, other in combinations(squares, 2))
    assert shapely.box(500_000, 4_998_720, 501_920, 5_000_000).covers(shapely.union_all(squares))
    assert Image.open(f"{out}.png").width > 500


def test_the_heat_map_lies_on_the_scene_and_leaves_out_nodata(mini, pond, tmp_path):
    values = mosaic().clip(1)[:123, :187]
    values[:, :37] = 0
    hits = skyshot.find(
        write_raster(tmp_path / "cut.tif", values, nodata=0), like=pond, top=99, backbone=mini
    )
    hits.save(tmp_path / "heat.tif")
    with rasterio.open(tmp_path / "heat.tif") as file:
        heat = file.read(1, masked=True)
        assert (file.crs, file.transform, file.shape) == (UTM, TEN_METRES, (123, 187))
    assert heat.mask[:, :37].all() and not heat.mask[:, 40:].any()
    assert [heat[hit.row, hit.column] for hit in hits] == [hit.score for hit in hits]
    truth = np.kron(TRUTH, np.ones((CELL, CELL)))[:123, :187]
    assert (heat[truth == 2] > heat[truth != 2].max()).mean() > 0.9


def test_a_scene_that_was_mapped_is_not_encoded_again(mini, pond, tmp_path, monkeypatch):
    scene = write_raster(tmp_path / "wide.tif", mosaic().astype(np.uint16) * 12 + 1)
    skyshot.Classifier(backbone=mini).with_classes(LABELS).map(scene)
    monkeypatch.delattr(TokenEncoder, "_encode")
    assert labels(skyshot.find(scene, like=pond, top=4, backbone=mini)) == {"river"}


def test_a_screenshot_is_an_example_for_a_scene_of_other_bands(mini, tmp_path):
    scene = write_raster(tmp_path / "wide.tif", mosaic()[..., [2, 1, 0, 1]].astype(np.uint16) * 12 + 1)
    hits = skyshot.find(scene, like=chip("river", 9), top=4, bands=(3, 2, 1), scale=(0, 3060), backbone=mini)
    assert labels(hits) == {"river"}


def test_a_plain_picture_has_hits_in_pixels(cli, mini, tmp_path):
    Image.fromarray(mosaic()).save(tmp_path / "plain.png")
    (tmp_path / "at.csv").write_text("x,y\n144,16\n")
    asked = "find", tmp_path / "plain.png", "--like", tmp_path / "at.csv", "--top", 2, "--backbone", mini
    hits = list(csv.DictReader(io.StringIO(cli(*asked).out)))
    assert list(hits[0])[:3] == ["score", "x", "y"]
    assert {label_at(float(hit["x"]), float(hit["y"])) for hit in hits} == {"river"}
    assert cli(*asked, "-o", tmp_path / "a.gpkg").status == cli(*asked, "-o", tmp_path / "a.tif").status == 0


def test_several_scenes_are_ranked_together(scene, mini, pond, tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "LARGEST_CHIP", 100)
    other = write_raster(tmp_path / "other.tif", mosaic(first_seed=7), "EPSG:32634")
    hits = skyshot.find([scene, other], like=pond, top=8, backbone=mini)
    assert labels(hits) == {"river"} and {hit.scene for hit in hits} == {str(scene), str(other)}
    hits.save(tmp_path / "hits.gpkg")
    for hit, square in zip(hits, shapely.from_wkb(pyogrio.raw.read(tmp_path / "hits.gpkg")[2]), strict=True):
        (x,), (y,) = warp.transform("EPSG:4326", UTM, [hit.longitude], [hit.latitude])
        assert square.contains(shapely.Point(x, y))
    with pytest.raises(skyshot.UsageError, match="one scene"):
        hits.save(tmp_path / "heat.tif")


def test_what_is_a_scene(scene, chips, tmp_path):
    small = sorted((chips / "train" / "river").iterdir())
    large = [write_raster(tmp_path / f"{n}.tif", np.ones((1030, 1030, 3), np.uint8)) for n in range(2)]
    for name in "bands", "tiles":
        (tmp_path / name).mkdir()
    grey = np.ones((40, 40), np.uint16)
    bands = [write_raster(tmp_path / "bands" / f"day_B{n}.tif", grey) for n in (2, 3, 4)]
    tiles = [
        write_raster(tmp_path / "tiles" / f"B{n}.tif", grey, transform=Affine(10, 0, 400 * n, 0, -10, 0))
        for n in (2, 3, 4)
    ]
    assert all(map(are_scenes, [[scene], large, bands, [tmp_path / "bands"]]))
    assert not any(map(are_scenes, [small, [chips], [tmp_path], tiles, [*large, *small], [chip("river", 0)]]))


def test_refusals_in_a_scene(cli, scene, mini, mini_resnet, pond, tmp_path):
    far = write_shapes(tmp_path / "far.gpkg", [shapely.Point(9000, 9000)])
    assert "No shape of" in cli("find", scene, "--like", far, "--backbone", mini).err
    assert "vision transformer" in cli("find", scene, "--like", pond, "--backbone", mini_resnet).err
    for kept in scene, pond:
        outcome = cli("find", scene, "--like", pond, "-o", kept, "--overwrite", "--backbone", mini)
        assert outcome.status == 2 and "one of the inputs" in outcome.err


@pytest.mark.downloads
def test_real_weights_find_cars_by_name(real_data):
    folder = real_data / "land-cover" / "potsdam"
    with rasterio.open(folder / "truth.tif") as file:
        is_car = file.read(1) == 5
    assert is_car.mean() < 0.1
    for hit in skyshot.find(folder / "scene.jpg", "car", top=4):
        left, top, right, bottom = map(int, hit.geometry.bounds)
        assert is_car[top:bottom, left:right].mean() > 0.15


def test_a_data_array_is_a_scene_and_shapes_may_be_in_memory(mini):
    centres = {"y": 5_000_000 - 10 * (np.arange(128) + 0.5), "x": 500_000 + 10 * (np.arange(192) + 0.5)}
    array = xarray.DataArray(mosaic(), centres, ("y", "x", "band"), attrs={"crs": UTM})
    hits = skyshot.find(array, like=shapely.Point(501_440, 4_999_840), crs=UTM, top=4, backbone=mini)
    assert labels(hits) == {"river"} and hits[0].geometry.contains(shapely.Point(hits[0].x, hits[0].y))
