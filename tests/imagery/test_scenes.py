"""The right bands in the right place, from files, addresses and arrays, at a cost that follows the job."""

import os
import pickle
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import shapely
from affine import Affine
from PIL import ExifTags, Image, ImageOps
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.windows import Window
from rasters import TEN_METRES, UTM, cell_points, land, mosaic, read_map, write_raster, write_shapes

from skyshot import Classifier, SkyshotError
from skyshot.imagery.bands import Layout, natural_bands
from skyshot.imagery.chips import Chip
from skyshot.imagery.matching import open_for_fit
from skyshot.imagery.options import ReadOptions
from skyshot.imagery.scenes import open_scenes
from skyshot.imagery.search import images_under
from skyshot.imagery.sources import FileSource

RGB = land(64, 96)
DEEP = RGB.astype(np.uint16) * 10
BLUE, GREEN, RED = np.moveaxis(DEEP[..., ::-1], 2, 0)
OTHER = np.full_like(RED, 777)


def only_scene(*given, all_bands=False, **options):
    [(scene, _)] = open_scenes(given, ReadOptions.parse(**options), all_bands)
    return scene


def values_of(*given, **options):
    scene = only_scene(*given, **options)
    return scene.read(scene.whole).values


@pytest.mark.parametrize(
    ("pattern", "bands"),
    [
        ("2023-06-01-00_00_Sentinel-2_L2A_{}_(Raw).tiff", "B02 B03 B04 B8A"),
        ("2023-06-01_Landsat_7_ETM+_L2_{}_(Raw).tiff", "B01 B02 B03 B04"),
        ("HLS.S30.T33UUP.2023150T100559.v2.0.{}.tif", "B02 B03 B04 B01 Fmask"),
        ("HLS.L30.T33UUP.2023150T100559.v2.0.{}.tif", "B02 B03 B04 B05"),
        ("lsat7_2000_{}.tif", "10 20 30 40 50 61 62 70"),
        ("LT05_L1TP_191026_20000101_20200101_02_T1_{}.TIF", "B1 B2 B3 B4 QA_PIXEL"),
        ("LC08_L1TP_191026_20200101_20200101_02_T1_{}.TIF", "B2 B3 B4 B1 B10"),
        ("site_{}.tif", "blue green red nir"),
        ("{}.tif", "B2 B3 B4"),
    ],
)
def test_files_of_one_band_each_are_stacked(tmp_path, pattern, bands):
    planes = [BLUE, GREEN, RED, *[OTHER] * 5]
    files = [
        write_raster(tmp_path / pattern.format(b), v) for b, v in zip(bands.split(), planes, strict=False)
    ]
    np.testing.assert_array_equal(values_of(*sorted(files)), DEEP)
    if bands != "B2 B3 B4":
        np.testing.assert_array_equal(values_of(tmp_path), DEEP)


def test_each_date_and_place_is_stacked_by_itself(tmp_path):
    places = {"a_2020": TEN_METRES, "a_2021": TEN_METRES, "b_2020": TEN_METRES @ Affine.translation(96, 0)}
    files = [
        write_raster(tmp_path / f"{name}_B0{number}.tif", plane + at, transform=transform)
        for number, plane in zip("234", (BLUE, GREEN, RED), strict=True)
        for at, (name, transform) in enumerate(places.items())
    ]
    assert sorted(int((each.values - DEEP).max()) for _, each in open_scenes(files)) == [0, 1, 2]
    assert len(open_scenes([files[0], files[2]])) == 2


def test_a_stack_whose_names_say_nothing_needs_its_bands(tmp_path):
    files = [
        write_raster(tmp_path / f"{n}.tif", each) for n, each in zip("abc", (BLUE, GREEN, RED), strict=True)
    ]
    with pytest.raises(SkyshotError, match=r"3 bands.*`bands="):
        only_scene(*files)
    np.testing.assert_array_equal(values_of(*files, bands="3,2,1"), DEEP)


def test_pages_are_bands(tmp_path):
    first, *others = (Image.fromarray(RGB[..., band]) for band in range(3))
    first.save(tmp_path / "a.tif", save_all=True, append_images=[*others, first.resize((9, 6))])
    np.testing.assert_array_equal(values_of(tmp_path / "a.tif"), RGB)
    np.testing.assert_array_equal(Chip(tmp_path / "a.tif").raster.values, RGB)
    Image.fromarray(RGB).save(tmp_path / "b.tif", save_all=True, append_images=[Image.fromarray(RGB)])
    with pytest.raises(SkyshotError, match="2 pages"):
        only_scene(tmp_path / "b.tif")


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("b1 b2 b3 b4 b5 b6 b7 b8 b9 b10", None),
        ("B1 B2 B3 B4 B5 B6 B7 B8 B9 B10", None),
        ("B1 B2 B3 B4 B5 B6 B7 B8 B9 B10 B11", (4, 3, 2)),
        ("B2 B3 B4 B5 B6 B7 B8 B8A B11 B12", (3, 2, 1)),
        ("SR_B1 SR_B2 SR_B3 SR_B4 SR_B5 SR_B7", (3, 2, 1)),
        ("SR_B1 SR_B2 SR_B3 SR_B4 SR_B5 SR_B7 SR_ATMOS_OPACITY ST_B6 QA_PIXEL", (3, 2, 1)),
        ("SR_B1 SR_B2 SR_B3", (3, 2, 1)),
        ("SR_B2 SR_B3 SR_B4 SR_B5 SR_B7", None),
        ("SR_B1 SR_B2 SR_B3 SR_B4 QA_PIXEL", None),
        ("SR_B1 SR_B2 SR_B3 SR_B4 SR_B5 SR_B6 SR_B7", (4, 3, 2)),
        ("nbart_blue nbart_green nbart_red nbart_red_edge_1", (3, 2, 1)),
    ],
)
def test_band_names(names, expected):
    colours = ["red", "green", "blue", *["undefined"] * (len(names.split()) - 3)]
    assert natural_bands(Layout(colours, "uint16", names.split(), 30)) == expected


def test_given_bands_are_kept_when_the_first_chip_names_its_own(mini, tmp_path):
    names = {"descriptions": ["blue", "green", "red"]}
    named = write_raster(tmp_path / "a.tif", RGB[:, :32, ::-1], attributes=names)
    model = Classifier(backbone=mini, bands=(3, 2, 1)).fit([named, RGB[:, 32:64, ::-1]], ["a", "b"])
    np.testing.assert_array_equal(Chip(RGB[..., ::-1]).picture(model.model_.display), RGB)


@pytest.mark.parametrize("shape", [(64, 96, 3), (64, 64, 13), (8, 8, 4), (32, 32, 200), (64, 20, 6)])
def test_an_array_may_have_its_bands_first(shape):
    values = np.random.default_rng(0).integers(100, 3000, shape, np.uint16)
    for given in (values, np.moveaxis(values, 2, 0)):
        np.testing.assert_array_equal(Chip(given).raster.values, values)


def test_all_bands_of_a_product_are_reflectance_on_the_grid_of_its_colours(tmp_path):
    stem = "LC08_L1TP_191026_20200101_20200101_02_T1"
    for number, zoom in {2: 1, 3: 1, 4: 1, 5: 1, 6: 3, 8: 0.5, 10: 1}.items():
        plane = RED[:63].repeat(2, 0).repeat(2, 1) if zoom < 1 else RED[:63:zoom, ::zoom]
        write_raster(tmp_path / f"{stem}_B{number}.TIF", plane, transform=TEN_METRES @ Affine.scale(zoom))
    keys = (f"REFLECTANCE_MULT_BAND_{n} = 1e-4\nREFLECTANCE_ADD_BAND_{n} = 0\n" for n in range(1, 10))
    (tmp_path / f"{stem}_MTL.txt").write_text("".join(keys))
    scene = only_scene(tmp_path, all_bands=True)
    assert (scene.numbers, scene.units, scene.transform) == ((2, 3, 4, 5, 6), "reflectance", TEN_METRES)
    window = Window(5, 7, 40, 31)
    expected = np.dstack([RED, np.pad(RED[:63:3, ::3].repeat(3, 0).repeat(3, 1), ((0, 1), (0, 0)))])
    np.testing.assert_allclose(
        scene.read(window).bands((4, 6)), expected[window.toslices()] / 10_000, atol=1e-6
    )


def test_hundreds_of_unknown_bands_get_a_false_colour(tmp_path, caplog):
    values = RED[..., None] + np.arange(200, dtype=np.uint16)
    caplog.set_level("INFO", "skyshot")
    opened = open_for_fit([write_raster(tmp_path / "a.tif", values)], ReadOptions(), all_bands=True)
    np.testing.assert_array_equal(opened.scenes[0].read(Window(3, 4, 5, 6)).values, values[4:10, 3:8])
    assert len(set(opened.display.bands)) == 3 and "false colour" in caplog.text
    rgba = write_raster(tmp_path / "b.tif", np.dstack([RGB, np.full_like(RGB[..., 0], 255)]))
    assert only_scene(rgba, all_bands=True).numbers == (1, 2, 3)


def test_scenes_of_the_same_ground_are_told(mini, tmp_path, caplog):
    model = Classifier(backbone=mini).with_classes("forest,river")
    for step in (90, 3):
        moved = write_raster(tmp_path / "b.tif", RGB, transform=TEN_METRES @ Affine.translation(step, 0))
        model.map([write_raster(tmp_path / "a.tif", RGB), moved], tmp_path / f"{step}.tif")
        assert ("same ground" in caplog.text) == (step == 3)


def test_control_points_with_a_crs_are_no_grid(tmp_path):
    rasterio.shutil.copy(write_raster(tmp_path / "a.tif", RGB, None, None), tmp_path / "a.vrt", driver="VRT")
    with rasterio.open(tmp_path / "a.vrt", "r+") as file:
        file.gcps = [GroundControlPoint(y, x, 5e5 + x, 5e6 - y) for y in (0, 64) for x in (0, 96)], UTM
        file.crs = UTM
    with pytest.raises(SkyshotError, match="control points"):
        only_scene(tmp_path / "a.vrt")


@pytest.mark.parametrize(("suffix", "world"), [("png", "pgw"), ("jpg", "jgw"), ("tif", "tfw")])
def test_a_world_file_and_a_prj(tmp_path, suffix, world):
    Image.fromarray(RGB).save(tmp_path / f"a.{suffix}")
    (tmp_path / f"a.{world}").write_text("10\n0\n0\n-10\n500005\n4999995\n")
    (tmp_path / "a.prj").write_text(CRS.from_user_input(UTM).to_wkt(version="WKT1_ESRI"))
    scene = only_scene(tmp_path / f"a.{suffix}")
    assert (scene.crs.to_epsg(), scene.transform) == (32633, TEN_METRES) and tmp_path / "a.prj" in scene.files


@pytest.mark.parametrize(
    ("name", "turn"), [("a.jpg", 6), ("a.jpg", 3), ("a.png", 8), ("a.webp", 5), ("a.avif", 1)]
)
def test_a_photograph_is_turned_as_a_viewer_turns_it(tmp_path, name, turn):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = turn
    Image.fromarray(RGB).save(tmp_path / name, exif=exif)
    with Image.open(tmp_path / name) as picture:
        expected = np.array(ImageOps.exif_transpose(picture))
    assert images_under(tmp_path) == [tmp_path / name]
    np.testing.assert_array_equal(values_of(tmp_path / name), expected)
    np.testing.assert_array_equal(Chip(tmp_path / name).raster.values, expected)


def test_images_that_are_not_read_are_named(tmp_path, caplog):
    (tmp_path / "a.HEIC").touch()
    (tmp_path / "notes.txt").touch()
    assert images_under(tmp_path) == [] and "a.HEIC" in caplog.text and "notes" not in caplog.text


@pytest.mark.parametrize("driver", ["ENVI", "EHdr"])
def test_a_raw_scene_that_is_cut_off_is_refused(tmp_path, driver):
    path = write_raster(tmp_path / "a.bil", DEEP, driver=driver)
    rasterio.shutil.copy(path, tmp_path / "a.vrt", driver="VRT")
    np.testing.assert_array_equal(values_of(path), DEEP)
    os.truncate(path, DEEP.nbytes - 100)
    for given in (path, tmp_path / "a.vrt"):
        with pytest.raises(SkyshotError, match="cut off"):
            only_scene(given)


def test_identity_follows_the_sources_of_nested_vrts(tmp_path):
    write_raster(tmp_path / "a.tif", RGB)
    rasterio.shutil.copy(tmp_path / "a.tif", tmp_path / "a.vrt", driver="VRT")
    (tmp_path / "b.vrt").write_text((tmp_path / "a.vrt").read_text().replace("a.tif", "a.vrt"))
    before = only_scene(tmp_path / "b.vrt").identity
    assert (
        only_scene(tmp_path / "b.vrt").identity
        == before
        != only_scene(tmp_path / "b.vrt", bands="1").identity
    )
    os.utime(write_raster(tmp_path / "a.tif", RGB[::-1]), (0, 0))
    assert only_scene(tmp_path / "b.vrt").identity != before


def test_a_small_part_of_a_huge_scene_costs_little(mini, tmp_path, monkeypatch):
    monkeypatch.setattr("skyshot.imagery.overviews.MOST_PIXELS_READ", 2000**2)
    options = {"tiled": True, "sparse_ok": True, "nodata": 0}
    with rasterio.open(
        tmp_path / "a.tif", "w", "GTiff", 2500, 2500, 3, UTM, TEN_METRES, "uint16", **options
    ) as file:
        file.write(np.moveaxis(DEEP, 2, 0), window=Window(1180, 1180, 96, 64))
    read, stored = [], FileSource.stored

    def counted(source, window, *others, **more):
        read.append(window.width * window.height)
        return stored(source, window, *others, **more)

    monkeypatch.setattr(FileSource, "stored", counted)
    only_scene(tmp_path / "a.tif")
    assert sum(read) < 2500**2 / 10
    aoi = write_shapes(tmp_path / "aoi.gpkg", [shapely.box(1180, 1180, 1276, 1244)])
    Classifier(backbone=mini).with_classes("forest,river").map(
        tmp_path / "a.tif", tmp_path / "m.tif", aoi=aoi
    )
    assert np.count_nonzero(read_map(tmp_path / "m.tif")[0]) == 64 * 96 and sum(read) < 2500**2 / 4
    assert open_for_fit([tmp_path / "a.tif"], ReadOptions()).display.scale[1] == pytest.approx(1580, abs=50)


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves tmp_path on this machine, and counts the bytes that it sends."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = tmp_path / self.path[1:].partition("?")[0]
            if not path.is_file():
                return self.send_error(404)
            data = path.read_bytes()
            asked = served.ranges and re.match(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
            start, end = map(int, asked.groups()) if asked else (0, len(data))
            part = data[start : end + 1]
            self.send_response(206 if asked else 200)
            self.send_header("Content-Length", str(len(part)))
            self.send_header("Content-Range", f"bytes {start}-{start + len(part) - 1}/{len(data)}")
            self.send_header("ETag", f'"{path.stat().st_mtime_ns}"')
            self.end_headers()
            if self.command == "GET":
                served.sent += len(part)
                self.wfile.write(part)
            return None

        do_HEAD = do_GET

        def log_message(self, *arguments):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as served:
        served.sent, served.ranges, served.address = 0, True, f"http://127.0.0.1:{served.server_port}"
        threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
        yield served
        served.shutdown()


@pytest.mark.parametrize(("driver", "options"), [("COG", {"compress": "none"}), ("GTiff", {"tiled": True})])
def test_an_address_is_read_only_where_needed(tmp_path, server, driver, options):
    values = np.tile(RGB, (64, 43, 1))
    path = write_raster(tmp_path / "a.tif", values, driver=driver, **options)
    scene, window = only_scene(f"{server.address}/a.tif?token=secret"), Window(1000, 2000, 64, 64)
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(scene)).read(window).values, values[window.toslices()]
    )
    assert server.sent < path.stat().st_size / 6
    assert (scene.name, scene.transform, scene.files) == (f"{server.address}/a.tif", TEN_METRES, [])


def test_an_address_maps_as_its_file_does(mini, tmp_path, server):
    path, address = write_raster(tmp_path / "a.tif", RGB), f"{server.address}/a.tif"
    model = Classifier(backbone=mini).with_classes("forest,river")
    for name, given in (("far.tif", address), ("near.tif", path)):
        model.map(given, tmp_path / name, tile=32)
    np.testing.assert_array_equal(read_map(tmp_path / "far.tif"), read_map(tmp_path / "near.tif"))
    before = only_scene(address).identity
    assert only_scene(address).identity == before
    write_raster(path, RGB[::-1])
    assert only_scene(address).identity != before
    np.testing.assert_array_equal(values_of(address), RGB[::-1])
    with pytest.raises(SkyshotError, match="404"):
        only_scene(f"{server.address}/b.tif")
    server.ranges = False
    with pytest.raises(SkyshotError, match="Download"):
        only_scene(address)


@pytest.mark.parametrize("options", [{}, {"masked": True}, {"chunks": 32}])
def test_a_data_array_reads_as_its_file_does(tmp_path, options):
    rioxarray = pytest.importorskip("rioxarray")
    if "chunks" in options:
        pytest.importorskip("dask")
    values = np.dstack([BLUE, GREEN, RED, OTHER])
    values[:5] = 9
    names = {"descriptions": ["blue", "green", "red", "nir"]}
    array = rioxarray.open_rasterio(
        write_raster(tmp_path / "a.tif", values, nodata=9, attributes=names), **options
    )
    named = array.assign_coords(band=["B02", "B03", "B04", "B08"])
    forms = array.transpose("x", "band", "y"), array.expand_dims("time"), array.sel(band=[3, 1, 2]), named
    for given in (array, *forms, named.to_dataset("band").map(lambda each: each.assign_attrs(array.attrs))):
        scene = only_scene(given)
        raster = pickle.loads(pickle.dumps(scene)).read(scene.whole)
        assert (scene.crs, scene.transform) == (UTM, TEN_METRES)
        np.testing.assert_array_equal(raster.valid_values(), DEEP[5:].reshape(-1, 3))
    part = only_scene(array[2, 10::2, 20::2])
    assert part.transform == Affine(20, 0, 500_195, 0, -20, 4_999_905) and part.layout.is_grey
    np.testing.assert_array_equal(part.read(part.whole).values[..., 0], RED[10::2, 20::2])
    other = array.copy(data=array.data + 1)
    assert only_scene(array).identity == only_scene(array).identity != only_scene(other).identity
    with pytest.raises(SkyshotError, match="single time"):
        only_scene(array.expand_dims(time=2))


def test_a_pixel_model_fits_and_maps_a_scene_by_its_address(server, mini, tmp_path):
    scene = write_raster(tmp_path / "s.tif", mosaic(), tiled=True, blockxsize=32, blockysize=32)
    labels = write_shapes(tmp_path / "a.gpkg", *cell_points())
    there, here = (
        Classifier(backbone=mini).fit_scene(each, labels).map(each)
        for each in (f"{server.address}/s.tif", scene)
    )
    np.testing.assert_array_equal(there.confidence, here.confidence)
