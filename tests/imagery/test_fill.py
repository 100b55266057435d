"""Fill is never ground, and ground is never fill."""

import numpy as np
import pytest
import rasterio
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from rasterio.enums import Resampling
from rasterio.windows import Window
from rasters import land, write_raster

from skyshot import SkyshotError
from skyshot.imagery import overviews, resampling, scenes
from skyshot.imagery.chips import Chip
from skyshot.imagery.matching import open_for_fit
from skyshot.imagery.options import ReadOptions
from skyshot.imagery.scenes import open_scenes

ROWS, COLUMNS = np.mgrid[:200, :240]
COLLAR = abs(ROWS - 100) + 0.8 * abs(COLUMNS - 120) > 115
HOLES = (np.hypot(ROWS - 80, COLUMNS - 100) < 20) | ((ROWS == 150) & (COLUMNS == 120))
LAND = land(200, 240)


def filled(where, value, dtype="uint8"):
    values = LAND.astype(dtype) * (1 if dtype == "uint8" else 12)
    values[where] = value
    return values


def scene_of(path, all_bands=False, **options):
    return open_scenes([path], ReadOptions.parse(**options), all_bands)[0][0]


def hidden(path, **options):
    scene = scene_of(path, **options)
    return ~scene.valid(scene.whole)


@pytest.mark.parametrize("where", [COLLAR, HOLES], ids=["collar", "holes"])
@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        *((value, "int16") for value in (-9999, -32768, 32767, -999, -1, 9999, 0)),
        *((value, "float32") for value in (-9999, -3.4e38, 3.4e38, 9.96921e36, np.nan, np.inf, -0.2, 0)),
        (65535, "uint16"),
        (-(2**31), "int32"),
    ],
)
def test_undeclared_fill_is_nodata_in_scenes_and_chips_and_sets_no_range(tmp_path, where, value, dtype):
    values = filled(where, value, dtype)
    path = write_raster(tmp_path / "a.tif", values)
    np.testing.assert_array_equal(hidden(path), where)
    for source in (path, values):
        np.testing.assert_array_equal(~Chip(source).raster.valid, where)
    expected = np.percentile(values[~where], (0.5, 99.5))
    assert open_for_fit([path], ReadOptions()).display.scale == pytest.approx(expected, abs=12)


@pytest.mark.parametrize(("where", "value"), [(COLLAR, 0), (COLLAR, 255), (HOLES, 0), (COLLAR | HOLES, 0)])
def test_black_and_white_fill(tmp_path, where, value):
    np.testing.assert_array_equal(hidden(write_raster(tmp_path / "a.tif", filled(where, value))), where)


@pytest.mark.parametrize("side", [1024, 70])
@pytest.mark.parametrize("value", [0, 255])
def test_dark_water_and_snow_stay_even_beside_a_collar(tmp_path, monkeypatch, value, side):
    monkeypatch.setattr(scenes, "OVERVIEW_SIDE", side)
    for (row, column), collar in [((100, 120), COLLAR), ((0, 0), COLLAR & False)]:
        # The ground passes into black or white by degrees, a band at a time.
        depth = 400 * (1 - np.hypot(ROWS - row, COLUMNS - column) / 70).clip(0)[..., None]
        values = (LAND + (depth if value else -depth)).clip(0, 255).astype(np.uint8)
        assert (values == value).all(axis=-1).sum() > 500
        values[collar] = value
        np.testing.assert_array_equal(hidden(write_raster(tmp_path / "a.tif", values)), collar)


@pytest.mark.parametrize("value", [-1, -99.9, -9999.9])
def test_fill_in_heights(tmp_path, value):
    path = write_raster(tmp_path / "a.tif", filled(HOLES, value, "float32")[..., 0])
    np.testing.assert_array_equal(hidden(path), HOLES)


def test_flat_snow_saturated_cloud_and_sea_level_stay(tmp_path):
    glow = 90_000 * (1 - np.hypot(ROWS - 80, COLUMNS - 100) / 60).clip(0)[..., None]
    heights = (COLUMNS - 30.0).clip(0).astype(np.float32) * 5
    for values in (filled(HOLES, 255), (LAND * 12.0 + glow).clip(0, 65535).astype(np.uint16), heights):
        assert not hidden(write_raster(tmp_path / "a.tif", values)).any()


@pytest.fixture(scope="module", params=["jpeg", "tiff", "declared", "saved again"])
def compressed(request, tmp_path_factory):
    folder, value = tmp_path_factory.mktemp("lossy"), 255 * (request.param == "tiff")
    Image.fromarray(filled(COLLAR, value)).save(folder / "a.jpg")
    if request.param == "saved again":
        return scene_of(write_raster(folder / "a.tif", np.array(Image.open(folder / "a.jpg"))))
    options = {"compress": "jpeg", "photometric": "ycbcr", "nodata": None if value else 0}
    path = write_raster(folder / "a.tif", filled(COLLAR, value), **options)
    return scene_of(folder / "a.jpg" if request.param == "jpeg" else path)


def test_the_fringe_of_a_compressed_collar_goes_with_it(compressed):
    valid = compressed.valid(compressed.whole)
    assert valid[COLLAR].mean() < 0.001
    assert valid[abs(ROWS - 100) + 0.8 * abs(COLUMNS - 120) < 110].all()


@given(st.integers(0, 199), st.integers(0, 239), st.integers(1, 60))
def test_validity_does_not_depend_on_the_window(compressed, row, column, side):
    window = compressed.window_at(column, row, side)
    np.testing.assert_array_equal(
        compressed.valid(window), compressed.valid(compressed.whole)[window.toslices()]
    )


@pytest.mark.parametrize(
    ("value", "dtype"), [(-9999, "int16"), (0, "uint16"), (0, "uint8"), (np.nan, "float32")]
)
def test_nodata_in_one_band(tmp_path, value, dtype):
    values = filled(HOLES & False, 0, dtype)
    values[10:30, :, 1] = value
    path = write_raster(tmp_path / "a.tif", values, nodata=value)
    np.testing.assert_array_equal(hidden(path), (ROWS >= 10) & (ROWS < 30))


def test_a_zero_in_one_band_of_dark_water_is_a_measurement(tmp_path):
    values = filled(COLLAR, 0)
    values[HOLES, 0] = np.random.default_rng(0).integers(0, 4, HOLES.sum())
    np.testing.assert_array_equal(hidden(write_raster(tmp_path / "a.tif", values, nodata=0)), COLLAR)


@pytest.mark.parametrize("most_read", [6000**2, 100], ids=["thinned", "in patches"])
@pytest.mark.parametrize(
    ("value", "dtype"), [(255, "uint8"), (65535, "uint16"), (-1, "int16"), (4095, "uint16")]
)
def test_a_files_blurred_overviews_hide_no_fill(tmp_path, monkeypatch, most_read, value, dtype):
    monkeypatch.setattr(scenes, "OVERVIEW_SIDE", 100)
    monkeypatch.setattr(overviews, "MOST_PIXELS_READ", most_read)
    path = write_raster(tmp_path / "a.tif", filled(COLLAR, value, dtype), driver="COG", blocksize=128)
    [(scene, overview)] = open_scenes([path])
    np.testing.assert_array_equal(~scene.valid(scene.whole), COLLAR)
    assert np.isin(overview.valid_values(), filled(COLLAR, value, dtype)[~COLLAR]).all()


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("levels", [(0, 4), (252, 256)])
def test_grainy_water_and_snow_stay_in_the_corners(tmp_path, levels, dtype):
    values = filled(COLLAR & False, 0, dtype)
    values[:, :100] = np.random.default_rng(0).integers(*levels, (200, 100, 3))
    assert not hidden(write_raster(tmp_path / "a.tif", values)).any()


def test_the_user_has_the_last_word(tmp_path):
    path = write_raster(tmp_path / "a.tif", np.where(HOLES[..., None], 7, filled(COLLAR, 0)))
    np.testing.assert_array_equal(hidden(path, nodata=7), HOLES)
    assert not hidden(path, nodata="none").any()
    assert not hidden(
        write_raster(tmp_path / "b.tif", filled(COLLAR, -9999, "int16"), nodata=-9999), nodata="none"
    ).any()
    assert scene_of(path).identity == scene_of(path).identity != scene_of(path, nodata=7).identity


@pytest.mark.parametrize(("value", "nodata"), [(np.nan, None), (-9999, -9999), (-9999, None)])
def test_an_empty_band_is_left_out(tmp_path, value, nodata):
    values = np.dstack(
        [filled(COLLAR, value, "float32"), np.full((200, 240), value, "float32"), LAND[..., 0]]
    )
    values[COLLAR] = value
    names = {"descriptions": ["red", "green", "blue", "nir", "swir"]}
    path = write_raster(tmp_path / "a.tif", values, nodata=nodata, attributes=names)
    scene = scene_of(path, all_bands=True)
    for raster in (scene.read(scene.whole), Chip(path).raster):
        assert raster.numbers == (1, 2, 3, 5)
        np.testing.assert_array_equal(~raster.valid, COLLAR)
    with pytest.raises(SkyshotError, match="no data in band 4"):
        scene_of(path, bands="4,1,2")


@pytest.mark.parametrize("pyramid", [False, True])
@pytest.mark.parametrize("nodata", [None, -9999])
def test_a_resampled_read_averages_only_data(tmp_path, monkeypatch, nodata, pyramid):
    monkeypatch.setattr(resampling, "VALUES_AT_ONCE", 5000)
    values = filled(COLLAR, -9999, "int16")
    path = write_raster(tmp_path / "a.tif", values, nodata=nodata)
    if pyramid:
        with rasterio.open(path, "r+") as file:
            file.build_overviews([4], Resampling.average)
    scene = scene_of(path)
    raster = scene.read(scene.whole, (50, 60))
    cells = np.ma.masked_equal(values, -9999).reshape(50, 4, 60, 4, 3)
    assert raster.valid[cells.count(axis=(1, 3))[..., 0] >= 8].all()
    np.testing.assert_allclose(raster.valid_values(), cells.mean(axis=(1, 3))[raster.valid], atol=0.51)


@pytest.mark.parametrize("shape", [(37, 51), (100, 7), (130, 150)])
def test_averages_agree_with_gdals(tmp_path, shape):
    path, window = write_raster(tmp_path / "a.tif", LAND), Window(13, 7, 101, 113)
    with rasterio.open(path) as file:
        expected = file.read(window=window, out_shape=(3, *shape), resampling=Resampling.average)
    np.testing.assert_allclose(scene_of(path).read(window, shape).values, np.moveaxis(expected, 0, 2), atol=1)


def test_real_scenes_lose_only_what_they_declare(real_data):
    paths = [*(real_data / "scenes").rglob("*.tif"), *real_data.glob("land-cover/*/scene.*")]
    assert len(paths) >= 13
    for path in paths:
        with rasterio.open(path) as file:
            declared = (file.read() == file.nodata).all(axis=0)
        np.testing.assert_array_equal(hidden(path, all_bands=True), declared, str(path))
