"""However a picture is stored, the same picture comes out, or a message that says what to do."""

import shutil

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from affine import Affine
from PIL import Image
from rasterio.enums import ColorInterp
from rasters import mosaic, write_raster
from sklearn.model_selection import LeaveOneOut, cross_val_score

from skyshot import Classifier, SkyshotError, UsageError
from skyshot.imagery.chips import Chip
from skyshot.imagery.display import Display
from skyshot.imagery.options import ReadOptions
from skyshot.imagery.search import images_under

RGB = np.maximum(mosaic()[:64, 32:96], 1)
DEEP = RGB.astype(np.uint16) * 10
TO_2550 = Display(scale=(0, 2550))


def shown(source, display=None):
    return np.array(Chip(source).picture(display or Display()))


def asked(bands, scale):
    return Display().overridden(ReadOptions.parse(bands, scale))


def stack(count, positions):
    values = np.full((64, 64, count), 777, np.uint16)
    values[..., positions] = DEEP
    return values


@pytest.mark.parametrize(
    ("name", "driver"),
    [
        ("a.png", "PNG"),
        ("a.bmp", "BMP"),
        ("a.TIF", "GTiff"),
        ("a.tif", "COG"),
        ("a.vrt", "VRT"),
        ("a.jp2", "JP2OpenJPEG"),
    ],
)
def test_every_format_at_every_depth(tmp_path, name, driver):
    lossless = {"reversible": True, "quality": 100} if name.endswith("jp2") else {}
    for values, display in [(RGB, None), (DEEP, TO_2550)][: 1 if driver == "BMP" else 2]:
        source = write_raster(tmp_path / "source.tif", values)
        rasterio.shutil.copy(source, tmp_path / name, driver=driver, **lossless)
        np.testing.assert_array_equal(shown(tmp_path / name, display), RGB)
        (tmp_path / f"{name}.aux.xml").unlink(missing_ok=True)
        np.testing.assert_array_equal(shown(tmp_path / name, display), RGB)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGBA", "1"])
def test_grey_palette_and_alpha(tmp_path, mode, suffix):
    image = Image.fromarray(RGB).convert(mode)
    image.save(tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(shown(tmp_path / f"a.{suffix}"), image.convert("RGB"))


def test_every_kind_of_nodata_is_filled_alike(tmp_path):
    hole = np.zeros((64, 64), bool)
    hole[:20] = True
    expected = np.where(hole[..., None], RGB[20:].mean(axis=(0, 1)).astype(np.uint8), RGB)
    alpha = np.dstack([RGB, np.uint8(255) * ~hole])
    Image.fromarray(alpha).save(tmp_path / "alpha.png")
    with rasterio.open(write_raster(tmp_path / "mask.tif", RGB), "r+") as file:
        file.write_mask(~hole)
    nan = np.where(hole[..., None], np.nan, RGB / 255).astype(np.float32)
    for source, scale in [
        (tmp_path / "alpha.png", None),
        (tmp_path / "mask.tif", None),
        (write_raster(tmp_path / "alpha.tif", alpha), None),
        (write_raster(tmp_path / "zero.tif", RGB * ~hole[..., None], nodata=0), None),
        (write_raster(tmp_path / "nan.tif", nan), (0, 1)),
        (write_raster(tmp_path / "low.tif", np.nan_to_num(nan, nan=-3e38), nodata=-3e38), (0, 1)),
        (nan, (0, 1)),
    ]:
        np.testing.assert_allclose(shown(source, Display(scale=scale)), expected, atol=1)
    with pytest.raises(SkyshotError, match="nothing but nodata"):
        shown(write_raster(tmp_path / "void.tif", RGB * 0, nodata=0))


def test_near_infrared_that_gdal_calls_alpha_hides_nothing(tmp_path):
    infrared = np.tile(np.arange(64, dtype=np.uint8), (64, 1))
    with rasterio.open(path := write_raster(tmp_path / "naip.tif", np.dstack([RGB, infrared]))) as file:
        assert file.colorinterp[3] == ColorInterp.alpha
    np.testing.assert_array_equal(shown(path), RGB)


@pytest.mark.parametrize(
    ("count", "positions", "attributes", "bands"),
    [
        (4, [2, 1, 0], {"descriptions": ["Blue", "Green", "Red", "NIR"]}, None),
        (4, [2, 1, 0], {"descriptions": ["B2", "B3", "B4", "B8"]}, None),
        (3, [2, 1, 0], {"descriptions": ["B02", "B03", "B04"]}, None),
        (
            4,
            [2, 1, 0],
            {"colorinterp": [ColorInterp[c] for c in ("blue", "green", "red", "undefined")]},
            None,
        ),
        (3, [2, 1, 0], {"descriptions": ["B2_median", "B3_median", "B4_median"]}, None),
        (13, [3, 2, 1], {}, None),
        (12, [3, 2, 1], {}, None),
        (7, [3, 2, 1], {}, "Landsat-8"),
        (4, [0, 1, 2], {}, "naip"),
        (5, [4, 0, 2], {}, "5,1,3"),
    ],
)
def test_bands_come_from_metadata_presets_or_numbers(tmp_path, count, positions, attributes, bands):
    path = write_raster(tmp_path / "a.tif", stack(count, positions), attributes=attributes)
    np.testing.assert_array_equal(shown(path, asked(bands, "0,2550")), RGB)


@pytest.mark.parametrize(
    ("count", "options", "bands"),
    [
        (4, {}, None),
        (6, {"attributes": {"descriptions": ["B1", "B2", "B3", "B4", "B5", "B7"]}}, None),
        (12, {"transform": Affine(0.5, 0, 5e5, 0, -0.5, 5e6)}, None),
        (10, {}, "sentinel2"),
    ],
)
def test_ambiguous_bands_are_refused_with_the_option(tmp_path, count, options, bands):
    with pytest.raises(SkyshotError, match=rf"a\.tif has {count} bands.*`bands="):
        shown(
            write_raster(tmp_path / "a.tif", stack(count, [0, 1, 2]), **options),
            asked(bands, "0,9"),
        )


@pytest.mark.parametrize(("bands", "scale"), [("0,1,2", None), ("1,2", None), ("modis", None), (None, "5,5")])
def test_impossible_options_are_refused(bands, scale):
    with pytest.raises(UsageError):
        asked(bands, scale)


def test_a_huge_chip_is_refused_unread(tmp_path):
    rasterio.open(
        tmp_path / "a.tif", "w", "GTiff", 90_000, 90_000, 3, dtype="uint8", tiled=True, sparse_ok=True
    ).close()
    with pytest.raises(SkyshotError, match=r"limit.*make a map"):
        shown(tmp_path / "a.tif")


def greys(levels, dtype=np.uint16):
    noise = np.random.default_rng(0).uniform(0.97, 1.03, (len(levels), 32, 32, 3))
    return list((np.array(levels)[:, None, None, None] * noise).astype(dtype))


def test_one_scaling_is_stored_so_brightness_can_tell_classes_apart(mini, tmp_path):
    Classifier(backbone=mini).fit(greys([900, 1000, 3000, 3100]), [0, 0, 1, 1]).save(tmp_path / "m")
    model = Classifier.load(tmp_path / "m")
    assert model.model_.display.scale == pytest.approx((875, 3190), abs=10)
    assert [model.predict([each])[0] for each in greys([950, 2900])] == [0, 1]
    for other in (greys([100], np.uint8), greys([0.3], np.float32), greys([3])):
        with pytest.raises(SkyshotError, match="`scale="):
            model.predict(other)
    assert model.reading(scale=(0.0875, 0.319)).predict(greys([0.095, 0.29], np.float32)).tolist() == [0, 1]


def test_without_a_model_deep_chips_need_a_scale(mini):
    with pytest.raises(SkyshotError, match="`scale="):
        Classifier(backbone=mini).with_classes("a,b").predict([DEEP])


def test_chosen_bands_are_remembered_and_other_layouts_refused(mini):
    chips = [stack(5, [4, 0, 2]), stack(5, [0, 1, 2])]
    model = Classifier(backbone=mini, bands=(5, 1, 3)).fit(chips, ["a", "b"])
    assert model.predict(chips).tolist() == ["a", "b"]
    with pytest.raises(SkyshotError, match="`bands="):
        model.predict([stack(6, [4, 0, 2])])
    assert model.reading(bands=(1, 2, 3)).predict([DEEP]).tolist() == ["a"]


def sentinel2(folder, offset):
    product = (
        folder / f"S2B_MSIL2A_20230101T100000_N0{509 if offset else 301}_R122_T33UUP_20230101T120000.SAFE"
    )
    for metres in (10, 20):
        (place := product / "GRANULE" / "L2A" / "IMG_DATA" / f"R{metres}m").mkdir(parents=True)
        for band, values in zip("432", np.moveaxis(DEEP + offset, 2, 0), strict=True):
            grid = {"transform": Affine(metres, 0, 5e5, 0, -metres, 5e6), "reversible": True, "quality": 100}
            thinned = values[:: metres // 10, :: metres // 10]
            write_raster(
                place / f"T33UUP_20230101T100000_B0{band}_{metres}m.jp2",
                thinned,
                driver="JP2OpenJPEG",
                **grid,
            )
    (product / "GRANULE" / "L2A" / "QI_DATA").mkdir()
    (product / "GRANULE" / "L2A" / "QI_DATA" / "MSK_DETFOO_B04.jp2").touch()
    offsets = "".join(
        f'<BOA_ADD_OFFSET band_id="{n}">-{offset}</BOA_ADD_OFFSET>' for n in range(13) if offset
    )
    (product / "MTD_MSIL2A.xml").write_text(
        '<n1:Product xmlns:n1="urn:x"><BOA_QUANTIFICATION_VALUE>10000</BOA_QUANTIFICATION_VALUE>'
        f"{offsets}</n1:Product>"
    )
    return product


@pytest.mark.parametrize("offset", [0, 1000])
def test_a_sentinel2_product_gives_reflectance_before_and_after_2022(tmp_path, offset):
    product = sentinel2(tmp_path, offset)
    archive = shutil.make_archive(tmp_path / "download", "zip", tmp_path, product.name)
    for source in (product, product / "MTD_MSIL2A.xml", archive):
        np.testing.assert_allclose(Chip(source).raster.bands((4, 3, 2)), DEEP / 10_000, atol=1e-6)
    (product / "MTD_MSIL2A.xml").unlink()
    np.testing.assert_allclose(Chip(product).raster.bands((4, 3, 2)), DEEP / 10_000, atol=1e-6)
    for file in product.rglob("*B03*"):
        file.unlink()
    with pytest.raises(SkyshotError, match="band 3"):
        shown(product)


@pytest.mark.parametrize("level", [1, 2])
def test_a_landsat_product_gives_reflectance(tmp_path, level):
    (folder := tmp_path / "scene").mkdir()
    stem = f"LC09_{'L2SP' if level == 2 else 'L1TP'}_191026_20230101_20230102_02_T1"
    stored = (DEEP / 10_000 + 0.2) / 2.75e-5 if level == 2 else (DEEP / 10_000 * 0.5 + 0.1) / 2e-5
    stored[:5] = 0
    for band, values in zip("432", np.moveaxis(stored.round().astype(np.uint16), 2, 0), strict=True):
        write_raster(folder / f"{stem}{'_SR' if level == 2 else ''}_B{band}.TIF", values)

    def group(name, scale, offset):
        keys = "".join(
            f"REFLECTANCE_MULT_BAND_{n} = {scale}\nREFLECTANCE_ADD_BAND_{n} = {offset}\n" for n in "234"
        )
        return f"GROUP = {name}\n{keys}END_GROUP = {name}\n"

    surface = group("LEVEL2_SURFACE_REFLECTANCE_PARAMETERS", "2.75e-05", -0.2) if level == 2 else ""
    text = f"SUN_ELEVATION = 30.0\n{surface}{group('LEVEL1_RADIOMETRIC_RESCALING', '2.0000E-05', -0.1)}"
    (folder / f"{stem}_MTL.txt").write_text(text)
    for source in (
        folder,
        folder / f"{stem}_MTL.txt",
        shutil.make_archive(tmp_path / "download", "tar", folder),
    ):
        pixels = Chip(source).raster
        np.testing.assert_allclose(pixels.bands((4, 3, 2))[5:], DEEP[5:] / 10_000, atol=5e-5)
        assert pixels.valid.sum(axis=1).tolist() == [0] * 5 + [64] * 59


@pytest.mark.downloads
def test_real_13_band_chips_fit_and_predict(real_data):
    files = images_under(real_data / "eurosat-13band")
    labels = [file.parent.name for file in files]
    # Each chip is scored by a fit on the other five.
    assert cross_val_score(Classifier(), files, labels, cv=LeaveOneOut()).sum() >= 5
