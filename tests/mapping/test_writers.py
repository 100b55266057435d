"""The writers alone, on pixels of known class."""

import colorsys
import itertools
import json
import math
from xml.etree import ElementTree

import numpy as np
import pyogrio
import pytest
import rasterio
import shapely
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from rasterio import features
from rasterio.crs import CRS
from rasterio.windows import Window
from rasters import TEN_METRES, UTM, read_map, write_raster
from scipy import ndimage

from skyshot import SkyshotError
from skyshot.datasets.classes import ClassInfo
from skyshot.imagery.display import Display
from skyshot.imagery.scenes import open_scenes
from skyshot.mapping.output import canvas, cog, dataset, polygons
from skyshot.mapping.output.areas import show_hectares
from skyshot.mapping.output.colours import choose_colours
from skyshot.mapping.output.files import output_files
from skyshot.mapping.output.legend import make_legend
from skyshot.mapping.output.writer import MapWriter

CLASSES = [ClassInfo(name, name) for name in ("water", "forest", "road", "town")]


def speckle(seed, height, width, blur=1.0):
    """Patches of all sizes, with some nodata."""
    scores = ndimage.gaussian_filter(
        np.random.default_rng(seed).normal(size=(5, height, width)), (0, blur, blur)
    )
    return scores.argmax(axis=0).astype(np.uint8)


def scene_canvas(path, positions, more=(), pixels=None, **place):
    pixels = np.full((*positions.shape, 3), 128, np.uint8) if pixels is None else pixels
    [(scene, overview)] = open_scenes([write_raster(path, pixels, **place)])
    planes = np.stack([positions, 80 * (positions > 0), *more]).astype(np.uint8)
    return canvas.Canvas(scene, overview, lambda block: planes[:, *block.toslices()])


@pytest.fixture
def write(tmp_path):
    def run(
        positions, name="map.tif", classes=CLASSES, min_area=0, probabilities=None, unsure=False, **place
    ):
        given = isinstance(positions, list)
        canvases = positions if given else [scene_canvas(tmp_path / "s.tif", positions, **place)]
        files = output_files(name and tmp_path / name, probabilities and tmp_path / probabilities)
        scenes, legend = [each.scene for each in canvases], make_legend(classes, unsure)
        return MapWriter(scenes, legend, len(classes), files, min_area, {}).write(
            canvases, Display(), tmp_path / "d"
        )

    return run


def small_blocks(patch, rows, columns):
    patch.setattr(canvas, "BLOCK_ROWS", rows)
    patch.setattr(canvas, "BLOCK_COLUMNS", columns)


def plain_sieve(classes, least):
    """The rule itself, on the whole map at once."""
    while True:
        patches, count = np.zeros(classes.shape, int), 0
        for value in range(1, 5):
            labels, found = ndimage.label(classes == value)
            patches, count = np.where(labels, labels + count, patches), count + found
        rank = {n: ((patches == n).sum(), -np.argmax(patches == n)) for n in range(1, count + 1)}
        leads = {}
        for number in (n for n in rank if rank[n][0] < least):
            best = max(set(patches[ndimage.binary_dilation(patches == number)]) - {0}, key=rank.get)
            if best != number:
                leads[number] = best
        if not leads:
            return classes
        new = classes.copy()
        for number, end in leads.items():
            while end in leads:
                end = leads[end]
            new[patches == number] = classes[patches == end][0]
        classes = new


@given(st.integers(0, 99), st.integers(1, 150), st.integers(7, 25), st.integers(7, 32), st.floats(0, 2))
def test_the_sieve_gives_one_answer_whatever_the_blocks(write, monkeypatch, seed, least, rows, columns, blur):
    positions = speckle(seed, 23, 30, blur)
    small_blocks(monkeypatch, rows, columns)
    result = write(positions, None, min_area=least / 100)
    np.testing.assert_array_equal(result.classes, plain_sieve(positions, least))
    np.testing.assert_array_equal(
        result.confidence, np.where(result.classes == positions, 80, 20) * (positions > 0)
    )


def test_the_minimum_area_is_in_hectares_in_any_crs_and_the_areas_follow_it(write):
    positions = np.ones((40, 40), np.uint8)
    positions[2:12, 2:12], positions[20:29, 20:31] = 2, 3
    assert [area.pixels for area in write(positions, min_area=1)] == [1500, 100, 0, 0]
    # At 60 degrees north, Web Mercator's 20 m are 10 m.
    north = {"crs": "EPSG:3857", "transform": Affine(20, 0, 0, 0, -20, 8_399_738)}
    assert [area.pixels for area in write(positions, min_area=1, **north)] == [1500, 100, 0, 0]
    assert [area.pixels for area in write(positions, min_area=1.1, **north)] == [1600, 0, 0, 0]
    with pytest.raises(SkyshotError, match=r"`min_area=` is in hectares.*no coordinate system"):
        write(positions, min_area=1, crs=None)


@pytest.mark.parametrize("most_corners", [30, 10**6])
def test_polygons_are_whole_across_blocks_and_batches(write, tmp_path, monkeypatch, most_corners):
    positions = speckle(0, 60, 70, 2)
    positions[:14, :20] = 0
    small_blocks(monkeypatch, 13, 17)
    monkeypatch.setattr(polygons, "CORNERS_A_BATCH", 200)
    monkeypatch.setattr(polygons, "MOST_CORNERS", most_corners)
    write(positions, "map.gpkg")
    _, _, outlines, (codes, *_) = pyogrio.raw.read(tmp_path / "map.gpkg", layer="map")
    shapes, patches = shapely.from_wkb(outlines), sum(ndimage.label(positions == n)[1] for n in range(1, 5))
    drawn = features.rasterize(zip(shapes, codes, strict=True), positions.shape, transform=TEN_METRES)
    np.testing.assert_array_equal(drawn, positions)
    assert shapely.is_valid(shapes).all() and shapely.area(shapes).sum() == 100 * np.count_nonzero(positions)
    assert len(shapes) == patches if most_corners > 30 else len(shapes) > patches
    write(positions, "map.geojson")
    found = json.loads((tmp_path / "map.geojson").read_text())["features"]
    assert sorted(each["properties"]["class"] for each in found) == sorted(codes)
    assert all(shapely.geometry.shape(each["geometry"]).exterior.is_ccw for each in found)


def test_geojson_has_longitudes_from_minus_180_to_180(write, tmp_path):
    write(np.ones((4, 4), np.uint8), "map.geojson", crs="EPSG:4326", transform=Affine(1, 0, 200, 0, -1, 10))
    assert pyogrio.read_bounds(tmp_path / "map.geojson")[1].ravel().tolist() == [-160, 6, -156, 10]


@pytest.mark.parametrize("big", [False, True])
def test_the_cog_is_laid_out_as_gdal_lays_one_out(write, tmp_path, monkeypatch, big):
    monkeypatch.setattr(cog, "BIGTIFF_FROM_BYTES", 0 if big else 10**9)
    positions = speckle(1, 600, 1101, 0)
    positions[:, 500:1030] = 0
    write(positions)
    data, starts = (tmp_path / "map.tif").read_bytes(), []
    assert data[2] == 42 + big
    for level, step in [(1, 4), (0, 2), (None, 1)]:
        with rasterio.open(
            tmp_path / "map.tif", **({} if level is None else {"overview_level": level})
        ) as file:
            np.testing.assert_array_equal(file.read(1), positions[::step, ::step])
            for (y, x), _ in file.block_windows(1):
                start, size = (
                    int(file.get_tag_item(f"BLOCK_{key}_{x}_{y}", "TIFF", 1)) for key in ("OFFSET", "SIZE")
                )
                assert int.from_bytes(data[start - 4 : start], "little") == size
                assert data[start + size - 4 : start + size] == data[start + size : start + size + 4]
                starts.append(start)
            directory = int(file.get_tag_item("IFD_OFFSET", "TIFF", 1))
        assert directory < starts[0]
    assert starts == sorted(starts)
    with rasterio.open(tmp_path / "map.tif") as file:
        assert (file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"], file.overviews(1)) == ("COG", [2, 4])


def test_the_space_between_scenes_costs_nothing(write, tmp_path):
    positions, far = speckle(2, 64, 64), 400_000
    grids = [Affine(1, 0, 300_000 + shift, 0, -1, 5_000_000 - shift) for shift in (0, far)]
    areas = write(
        [scene_canvas(tmp_path / f"{n}.tif", positions, transform=each) for n, each in enumerate(grids)]
    )
    assert [area.pixels for area in areas] == (2 * np.bincount(positions.ravel())[1:]).tolist()
    with rasterio.open(tmp_path / "map.tif") as file:
        for corner, expected in [(0, positions), (far // 2, 0), (far, positions)]:
            np.testing.assert_array_equal(file.read(1, window=Window(corner, corner, 64, 64)), expected)


def test_probabilities_have_a_named_band_a_class_and_follow_the_winning_scene(write, tmp_path):
    positions = speckle(3, 20, 30)
    chances = [np.where(positions == n, 70, 10) for n in range(1, 5)]
    chances[3][positions == 1] = 0
    one = scene_canvas(tmp_path / "a.tif", positions, chances)
    worse = one._replace(paint=lambda block: one.paint(block) // np.reshape([1, 2, 2, 2, 2, 2], (6, 1, 1)))
    write([worse, one], probabilities="p.tif")
    with rasterio.open(tmp_path / "p.tif") as file:
        assert file.descriptions == ("water", "forest", "road", "town") and file.crs == UTM
        assert not {"alpha", "red"} & {each.name for each in file.colorinterp}
        np.testing.assert_array_equal(
            file.read(masked=True).astype(int).filled(-1), np.where(positions, chances, -1)
        )


def test_classes_keep_their_own_codes_and_colours(write, tmp_path):
    classes = [
        ClassInfo("a", "a", code=2, colour="#123456"),
        ClassInfo("b", "b"),
        ClassInfo("c", "c", code=255),
    ]
    positions, codes = np.arange(5, dtype=np.uint8)[None], [0, 2, 1, 255, 256]
    assert [area.code for area in write(positions, classes=classes, unsure=True)] == codes[1:]
    with rasterio.open(tmp_path / "map.tif") as file:
        assert file.read(1).tolist() == [codes] and file.colormap(1)[2] == (0x12, 0x34, 0x56, 255)
        assert (file.tags(1)["CLASS_255"], file.tags(1)["CLASS_256"]) == ("c", "unsure")
    names = [each.text for each in ElementTree.parse(tmp_path / "map.tif.aux.xml").iter("Category")]
    assert [names[code] for code in codes[1:]] == ["a", "b", "c", "unsure"]
    write(positions, "map.gpkg", classes, unsure=True)
    _, _, _, (found, labels, *_) = pyogrio.raw.read(tmp_path / "map.gpkg", layer="map")
    assert dict(zip(found, labels, strict=True)) == {2: "a", 1: "b", 255: "c", 256: "unsure"}


@pytest.mark.parametrize(
    ("names", "hues"),
    [
        ("water,Water bodies,rivers,SeaLake,open_water", (190, 230)),
        ("forests,trees,woodland,mixed forest,Tree cover", (100, 160)),
        ("grassland,low vegetation,rangeland,pastures,vegetation", (65, 130)),
        ("farmland,AnnualCrop,fields,agricultural land", (40, 55)),
        ("built-up,buildings,developed land,cities,town", (345, 360)),
        ("forest road,roads with trees,bare land", (20, 40)),
    ],
)
def test_colours_suit_the_names_and_differ(names, hues):
    colours = [
        bytes.fromhex(each[1:]) for each in choose_colours([ClassInfo(n, n) for n in names.split(",")])
    ]
    assert all(hues[0] <= 360 * colorsys.rgb_to_hsv(*colour)[0] <= hues[1] for colour in colours)
    assert min(math.dist(*pair) for pair in itertools.combinations(colours, 2)) >= 40


def test_what_is_not_forest_is_not_green():
    other, forest = choose_colours([ClassInfo(name, name) for name in ("non-forest", "forest")])
    assert (other, forest) == ("#e377c2", "#0b6e2e")


@pytest.mark.parametrize(
    "turn", [Affine.scale(1, -1), Affine.scale(-1, 1), Affine.rotation(90), Affine.rotation(200)]
)
def test_the_preview_has_north_up(write, tmp_path, turn):
    transform = TEN_METRES @ turn @ Affine.translation(-32, -32)
    x, y = transform @ np.meshgrid(np.arange(64) + 0.5, np.arange(64) + 0.5)
    north_east = (x > TEN_METRES.c) & (y > TEN_METRES.f)
    pixels = np.where(north_east[..., None], [250, 5, 5], 128).astype(np.uint8)
    write(np.where(north_east, 1, 2), pixels=pixels, transform=transform)
    picture = np.asarray(Image.open(tmp_path / "map.tif.png")).astype(int)
    red_under_blue = np.array([250, 5, 5]) * 105 / 255 + np.array([0x1F, 0x5F, 0xBF]) * 150 / 255
    for colour, left in [([250, 5, 5], 0.25), (red_under_blue, 0.75)]:
        rows, columns = np.nonzero(abs(picture - colour).sum(axis=-1) < 10)
        assert rows.mean() < 0.35 * picture.shape[0]
        assert left + 0.05 < columns.mean() / picture.shape[1] < left + 0.2


@pytest.mark.parametrize(
    "proj", ["+proj=eqearth +lon_0=20", "+proj=ob_tran +o_proj=longlat +o_lat_p=40 +lon_0=10"]
)
def test_a_crs_that_geotiff_cannot_hold_is_kept(write, tmp_path, proj):
    positions, place = speckle(4, 9, 9), {"crs": CRS.from_proj4(proj + " +datum=WGS84")}
    place["transform"] = Affine(0.01, 0, 5, 0, -0.01, 5)
    one = scene_canvas(tmp_path / "s.tif", positions, [positions] * 4, **place)
    for canvases in ([one], [one, one]):
        write(canvases, probabilities="p.tif")
        for name in ("map.tif", "p.tif"):
            with rasterio.open(tmp_path / name) as file:
                assert file.crs == place["crs"] and file.transform == place["transform"]
        np.testing.assert_array_equal(read_map(tmp_path / "map.tif")[0], positions)
    write(positions, more=[positions] * 4, probabilities="p.tif")
    with rasterio.open(tmp_path / "p.tif") as file:
        assert file.crs == UTM


@pytest.mark.parametrize("transform", [TEN_METRES, TEN_METRES @ Affine.rotation(20)])
def test_the_dataset_is_what_rioxarray_reads_from_the_file(write, tmp_path, monkeypatch, transform):
    import rioxarray

    positions = speckle(5, 20, 30)
    areas, result = write(positions, transform=transform), write(positions, None, transform=transform)
    with rioxarray.open_rasterio(tmp_path / "map.tif") as file:
        np.testing.assert_array_equal([result.classes, result.confidence], file)
        if transform.is_rectilinear:
            assert result.x.equals(file.x) and result.y.equals(file.y)
    assert result.rio.crs == result.classes.rio.crs == UTM and result.classes.rio.nodata == 0
    assert result.classes.rio.transform().almost_equals(transform)
    assert (result.attrs["codes"], result.attrs["labels"][0]) == ([1, 2, 3, 4], "water")
    assert result.attrs["hectares"] == [area.hectares for area in areas]
    monkeypatch.setattr(dataset, "MAX_PIXELS", 599)
    with pytest.raises(SkyshotError, match="limit in memory is 599"):
        write(positions, None)


def test_hectares_are_shown_to_three_digits():
    shown = [show_hectares(each) for each in (None, 0, 0.004321, 9.996, 41.26, 999.7, 1_234_567.8)]
    assert shown == ["", "0", "0.00432", "10.0", "41.3", "1,000", "1,230,000"]
