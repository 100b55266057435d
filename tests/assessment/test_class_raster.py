import numpy as np
import pytest
import rasterio
from affine import Affine
from class_maps import CORNER, UTM, write_classes
from rasterio.vrt import WarpedVRT
from rasterio.windows import Window

from skyshot import SkyshotError
from skyshot.datasets.class_raster import NO_CLASS, ClassRaster
from skyshot.datasets.grids import PlainGrid

CODES = [[0, 1], [7, 255]]
CATEGORIES = (
    '<PAMDataset><PAMRasterBand band="1"><CategoryNames><Category/><Category>forêt</Category>'
    "</CategoryNames></PAMRasterBand></PAMDataset>"
)


def whole(raster):
    return raster.read(Window(0, 0, raster.grid.width, raster.grid.height))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("legend.csv", "code,label\n1,forêt\n"),
        ("a.csv", "Value;Class Name\n1.0;forêt\n0;No data\n"),
        ("a.tif.csv", "code,label,pixels\n1,forêt,5\n"),
        ("a.tif.aux.xml", CATEGORIES),
    ],
)
def test_a_legend_is_found_beside_the_raster(tmp_path, name, text):
    path = write_classes(tmp_path / "a.tif", CODES)
    (tmp_path / "a.csv").write_text("id,x,y,label\n1,2,3,points\n")
    (tmp_path / name).write_text(text, encoding="utf-8")
    with ClassRaster(path) as raster:
        assert raster.legend == {1: "forêt"}
        assert raster.label(7) == "7"


@pytest.mark.parametrize(
    ("legend", "nodata", "expected"),
    [
        ({1: "a"}, 0, [-1, 1, 7, 255]),
        ({1: "a"}, 255, [-1, 1, 7, -1]),
        ({0: "water"}, None, [0, 1, 7, 255]),
        ({0: "Unlabelled"}, None, [-1, 1, 7, 255]),
        (None, 255, [0, 1, 7, -1]),
        (None, None, [-1, 1, 7, 255]),
    ],
)
def test_zero_is_a_class_only_where_that_is_plain(tmp_path, legend, nodata, expected):
    with ClassRaster(write_classes(tmp_path / "a.tif", CODES, legend, nodata=nodata)) as raster:
        assert whole(raster).ravel().tolist() == expected


def test_a_broken_legend_is_not_passed_over(tmp_path):
    (tmp_path / "legend.csv").write_text("code\n1\n")
    with pytest.raises(SkyshotError, match="code, label"):
        ClassRaster(write_classes(tmp_path / "a.tif", CODES))


def test_floats_are_codes_only_if_whole(tmp_path):
    with ClassRaster(write_classes(tmp_path / "a.tif", [[2.0, np.nan, -9999]], nodata=None)) as raster:
        assert whole(raster).tolist() == [[2, NO_CLASS, NO_CLASS]]
    with (
        ClassRaster(write_classes(tmp_path / "b.tif", [[2.5]])) as raster,
        pytest.raises(SkyshotError, match="not class codes"),
    ):
        whole(raster)


def test_another_grid_gets_what_gdal_gives(tmp_path):
    codes = np.random.default_rng(0).integers(1, 9, (1100, 1100))
    path = write_classes(tmp_path / "a.tif", codes)
    grid = {
        "crs": "EPSG:4326",
        "transform": Affine(0.002, 0, 14.95, 0, -0.002, 45.2),
        "width": 300,
        "height": 200,
    }
    with rasterio.open(path) as file, WarpedVRT(file, tolerance=1e-9, **grid) as warped:
        expected = warped.read(1).astype(int)
    with ClassRaster(path, PlainGrid("scene", **grid)) as raster:
        assert 0.3 < (expected > 0).mean() < 0.9
        assert (whole(raster).clip(0) == expected).mean() > 0.9999


def test_longitudes_past_180_find_their_pixels(tmp_path):
    path = write_classes(
        tmp_path / "a.tif", [[1, 2, 3, 4]], crs="EPSG:4326", transform=Affine(90, 0, -180, 0, -9, 9)
    )
    with ClassRaster(path, PlainGrid("scene", "EPSG:4326", Affine(1, 0, 179, 0, -1, 5), 2, 1)) as raster:
        assert whole(raster).tolist() == [[4, 1]]


def test_a_picture_needs_the_same_size(tmp_path):
    path = write_classes(tmp_path / "a.tif", CODES, crs=None)
    with ClassRaster(path, PlainGrid("scene", UTM, CORNER, 2, 2)) as raster:
        assert raster.at(np.array([0.5, 9]), np.array([1.5, 0])).tolist() == [7, NO_CLASS]
    with pytest.raises(SkyshotError, match="same size"):
        ClassRaster(path, PlainGrid("scene", UTM, CORNER, 3, 2))
