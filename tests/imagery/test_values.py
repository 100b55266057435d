"""Values mean what the model thinks they mean, or the user hears of it."""

import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine
from rasters import TEN_METRES, land, read_map, write_raster, write_shapes

from skyshot import Classifier, SkyshotError
from skyshot.imagery.chips import Chip
from skyshot.imagery.matching import open_for_fit
from skyshot.imagery.options import ReadOptions
from skyshot.imagery.scenes import open_scenes

CLASSES = ["forest", "soil", "water"]
CODES = np.tile(np.arange(192) // 32 % 3 + 1, (64, 1))
BESIDE = TEN_METRES @ Affine.translation(192, 0)


def stack(count=13, offset=0, seed=0):
    """Sentinel-2's bands, with a dark cirrus band among 13."""
    rgb = land(64, 192, seed).astype(np.uint16) * 10
    if count == 3:
        return rgb + offset
    values = np.repeat(np.choose(CODES - 1, [3000, 2400, 150])[..., None], count, axis=2).astype(np.uint16)
    values[..., [3, 2, 1]] = rgb
    values[..., 10] = 12 if count == 13 else values[..., 10]
    return values + offset


def points(folder, columns=range(16, 192, 32)):
    shapes = [shapely.Point(x, y) for x in columns for y in (16, 48)]
    labels = [CLASSES[int(each.x) // 32 % 3] for each in shapes]
    return write_shapes(folder / "points.gpkg", shapes, labels)


def fitted(mini, folder, values):
    return Classifier(backbone=mini).fit_scene(
        write_raster(folder / "fit.tif", values), points(folder), tile=32
    )


def mapped(model, folder, scenes, **options):
    scenes = write_raster(folder / "new.tif", scenes) if isinstance(scenes, np.ndarray) else scenes
    model.map(scenes, folder / "map.tif", overwrite=True, **options)
    return read_map(folder / "map.tif")


@pytest.mark.parametrize(
    ("count", "own", "other"), [(13, 0, 1000), (13, 1000, 0), (12, 1000, 0), (3, 0, 1000)]
)
def test_the_offset_is_corrected_for_each_scene_apart(mini, tmp_path, caplog, count, own, other):
    fitted(mini, tmp_path, stack(count, own)).save(tmp_path / "m")
    model = Classifier.load(tmp_path / "m")
    scenes = [
        write_raster(tmp_path / "same.tif", stack(count, own, seed=1)),
        write_raster(tmp_path / "other.tif", stack(count, other, seed=1), transform=BESIDE),
    ]
    same, corrected = np.split(mapped(model, tmp_path, scenes), 2, axis=2)
    np.testing.assert_array_equal(same[0], CODES)
    np.testing.assert_array_equal(corrected, same)
    assert "drift" not in caplog.text


def test_brighter_ground_is_not_taken_for_the_offset(tmp_path):
    opened = open_for_fit([write_raster(tmp_path / "a.tif", stack(12))], ReadOptions())
    [(_, soil)] = open_scenes([write_raster(tmp_path / "b.tif", stack(12)[:, 32:64])])
    assert opened.profile.shift(soil, "b", opened.display) == 0
    opened.profile.check_scene(soil, "b", opened.display)


@pytest.mark.parametrize("count", [13, 3])
def test_scenes_of_one_fit_or_of_names_alone_are_matched(mini, tmp_path, count):
    scenes = [
        write_raster(tmp_path / "later.tif", stack(count, 1000)),
        write_raster(tmp_path / "earlier.tif", stack(count), transform=BESIDE),
    ]
    later, _ = open_for_fit(scenes, ReadOptions(), all_bands=True).scenes
    np.testing.assert_array_equal(later.read(later.whole).values, stack(count))
    assert later.identity != open_scenes(scenes, all_bands=True)[0][0].identity
    one, other = np.split(
        mapped(Classifier(backbone=mini).with_classes(CLASSES), tmp_path, scenes, tile=32), 2, 2
    )
    np.testing.assert_array_equal(one, other)
    # Forest is labelled on one scene only, and water on the other.
    model = Classifier(backbone=mini).fit_scene(scenes, points(tmp_path, (16, 48, 240, 272)), tile=32)
    np.testing.assert_array_equal(mapped(model, tmp_path, scenes)[0], np.tile(CODES, 2))


def chips(values):
    return [values[y : y + 32, x : x + 32] for y in (0, 32) for x in range(0, 192, 32)]


def test_chips_are_corrected_where_the_cirrus_band_tells(mini):
    mixed = [*chips(stack())[:6], *chips(stack(offset=1000))[6:]]
    for model in (
        Classifier(backbone=mini).fit(mixed, CLASSES * 4),
        Classifier(backbone=mini).with_classes(CLASSES),
    ):
        plain, offset = (model.predict_proba(chips(stack(13, each, seed=1))) for each in (0, 1000))
        np.testing.assert_allclose(offset, plain, atol=1e-5)


def test_other_chips_that_seem_shifted_are_refused_with_the_scale_that_mends_them(mini):
    model = Classifier(backbone=mini, bands="sentinel2").fit(chips(stack(12)), CLASSES * 4)
    assert model.predict(chips(stack(12, seed=1))).tolist() == CLASSES * 4
    low, high = model.model_.display.scale
    with pytest.raises(SkyshotError, match=rf"offset.*`scale=\({low + 1000:g}, {high + 1000:g}\)`"):
        model.predict(chips(stack(12, 1000)))
    assert (
        model.reading(scale=(low + 1000, high + 1000)).predict(chips(stack(12, 1000))).tolist() == CLASSES * 4
    )


def test_far_off_is_refused_and_a_drift_is_told(mini, tmp_path, caplog):
    model = fitted(mini, tmp_path, stack(3))
    for far in (stack(3) * 5, stack(3) // 10, stack(3, 3000)):
        with pytest.raises(SkyshotError, match="`scale="):
            mapped(model, tmp_path, far)
    for near, drifts in [(stack(3, seed=1), False), (stack(3)[:, 64:96], False), (stack(3, 400), True)]:
        caplog.clear()
        mapped(model, tmp_path, near)
        assert ("drift" in caplog.text) == drifts


@pytest.mark.parametrize("order", [1, -1])
def test_two_real_dates_drift(real_data, caplog, order):
    first, second = sorted((real_data / "scenes" / "landsat7-two-dates").glob("*.tif"))[::order]
    opened = open_for_fit([first], ReadOptions((3, 2, 1)))
    assert opened.display.scale[1] < 5000  # Saturated clouds are at 16,000.
    for path in (first, second):
        [(_, overview)] = open_scenes([path], ReadOptions((3, 2, 1)))
        assert opened.profile.shift(overview, path.name, opened.display) == 0
        opened.profile.check_scene(overview, path.name, opened.display)
        assert ("drift" in caplog.text) == (path == second)


def test_real_stacks_with_the_offset_added(real_data, tmp_path):
    path = real_data / "scenes" / "sentinel2-12band-int16.tif"
    with rasterio.open(path) as file:
        values = np.moveaxis(file.read(), 0, 2)
    opened = open_for_fit([write_raster(tmp_path / "top.tif", values[:190])], ReadOptions())
    for offset in (0, 1000):
        [(_, overview)] = open_scenes([write_raster(tmp_path / "bottom.tif", values[190:] + offset)])
        assert opened.profile.shift(overview, "bottom", opened.display) == -offset
    for path in (real_data / "eurosat-13band").rglob("*.tif"):
        raster = Chip(path).raster
        assert (raster.offset, Chip(raster.values + 1000).raster.offset) == (0, 1000)


@pytest.mark.parametrize("offset", [0, 1000])
def test_an_offset_that_is_already_off_is_not_taken_off_again(tmp_path, offset):
    for number, band in zip("432", np.moveaxis(stack(3, offset), 2, 0), strict=True):
        write_raster(tmp_path / f"B0{number}.tif", band)
    offsets = "".join(f'<BOA_ADD_OFFSET band_id="{n}">-1000</BOA_ADD_OFFSET>' for n in range(13))
    (tmp_path / "MTD_MSIL2A.xml").write_text(f"<Product>{offsets}</Product>")
    tags = {"scales": [1e-4] * 3, "offsets": [-0.1] * 3}
    tagged = write_raster(tmp_path / "tagged.tiff", stack(3, offset), attributes=tags)
    for given in ([tmp_path], sorted(tmp_path.glob("*.tif")), [tagged]):
        [(scene, _)] = open_scenes(given)
        np.testing.assert_allclose(scene.read(scene.whole).values, stack(3) / 10_000, atol=1e-6)
    np.testing.assert_allclose(Chip(tmp_path).raster.bands((4, 3, 2)), stack(3) / 10_000, atol=1e-6)


@pytest.mark.parametrize("count", [1, 3])
def test_a_scaled_index_is_not_clipped_as_reflectance(tmp_path, count):
    ndvi = (stack(3)[..., :count] * 4 + 2000).astype(np.int16)
    path = write_raster(tmp_path / "ndvi.tif", ndvi, attributes={"scales": [1e-4] * count})
    expected = np.percentile(ndvi / 10_000, (0.5, 99.5))
    assert open_for_fit([path], ReadOptions()).display.scale == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_the_scale_of_reflectance_does_not_excuse_other_magnitudes(mini, tmp_path, dtype):
    model = Classifier(backbone=mini, scale=(0, 0.275)).with_classes(CLASSES)
    values = land(64, 192).astype(dtype)
    with pytest.raises(SkyshotError, match="far from"):
        model.predict([values])
    with pytest.raises(SkyshotError, match="far from"):
        mapped(model, tmp_path, values)


def test_a_low_plain_is_part_of_the_heights_that_set_the_range(mini, tmp_path):
    heights = (np.choose(CODES - 1, [2500, 1200, 2]) * land(64, 192)[..., 2] / 80).astype(np.float32)
    model = Classifier(backbone=mini).fit(chips(heights), CLASSES * 4)
    assert model.predict(chips(heights)).tolist() == CLASSES * 4
    assert (mapped(fitted(mini, tmp_path, heights), tmp_path, heights[:, 64:96])[0] == 3).all()
