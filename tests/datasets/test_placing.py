"""Shapes against an independent truth: each pixel's middle, taken to the shapes' own coordinates."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyogrio
import pytest
import shapely
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from pyproj import Transformer
from rasterio.crs import CRS
from rasterio.windows import Window
from rasters import write_raster
from scipy.ndimage import maximum_filter, minimum_filter

from skyshot import SkyshotError
from skyshot.datasets.sources import files_of
from skyshot.mapping.exclusions import Polygons, open_aois, open_masks

SIDE = 61
COUNTRIES = Path(pyogrio.__file__).parent / "tests/fixtures/naturalearth_lowres/naturalearth_lowres.shp"


class Grid(NamedTuple):
    crs: CRS
    transform: Affine
    width: int = SIDE
    height: int = SIDE
    name: str = "the scene"


def spanning(crs, left, bottom, right, top):
    return Grid(
        CRS.from_user_input(crs), Affine((right - left) / SIDE, 0, left, 0, (bottom - top) / SIDE, top)
    )


def around(crs, longitude, latitude, reach):
    x, y = Transformer.from_crs(4326, crs, always_xy=True).transform(longitude, latitude)
    return spanning(crs, x - reach, y - reach, x + reach, y + reach)


def middles(grid, crs):
    x, y = grid.transform @ np.meshgrid(np.arange(SIDE) + 0.5, np.arange(SIDE) + 0.5)
    with np.errstate(invalid="ignore"):
        x, y = Transformer.from_crs(grid.crs, crs, always_xy=True).transform(x, y)
        # Natural Earth stops a rounding error short of -180.
        return ((x + 180) % 360 - 180 + 1e-9, y) if crs == 4326 else (x, y)


def hidden(source, grid):
    return open_masks(source, [grid])[0].within(Window(0, 0, SIDE, SIDE), (SIDE, SIDE))


def save(path, shapes, crs=4326, **options):
    wkb = shapely.to_wkb(shapes)
    pyogrio.raw.write(path, wkb, [], [], geometry_type="Unknown", crs=f"EPSG:{crs}", **options)
    return path


def assert_alike(found, shape, x, y):
    truth = shapely.intersects_xy(shape, x, y)
    assert truth.any()
    assert (found != truth)[np.isfinite(x)].mean() < 0.002


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """The land, and files of the sea in both conventions of longitude."""
    if not COUNTRIES.exists():
        pytest.skip("this pyogrio comes without its test data")
    land = shapely.union_all(shapely.make_valid(shapely.from_wkb(pyogrio.raw.read(COUNTRIES)[2])))
    sea, folder = shapely.box(-180, -90, 180, 90).difference(land), tmp_path_factory.mktemp("world")
    twice = shapely.union(sea, shapely.affinity.translate(sea, 360))
    eastward = twice.intersection(shapely.box(0, -90, 360, 90))
    return land, sea, [save(folder / "sea.gpkg", [sea]), save(folder / "sea360.gpkg", [eastward])]


PLACES = {
    "Sydney": around(32756, 151.2, -33.9, 55e3),
    "San Francisco": around(32610, -122.5, 37.7, 55e3),
    "Accra, on the prime meridian": around(32630, 0, 5.6, 55e3),
    "Fiji": around(32760, 180, -16.4, 90e3),
    "Wrangel Island": around(32601, -180, 71.2, 90e3),
    "Fiji in degrees past 180": spanning(4326, 177, -19, 183, -15),
    "Fiji in degrees before -180": spanning(4326, -183, -19, -177, -15),
    "Peru from 0 to 360": spanning(4326, 280, -15, 286, -9),
    "Chukotka past Mercator's edge": around(3857, 179.9, 67, 900e3),
    "the Arctic": around(3413, 0, 90, 2500e3),
    "Antarctica": around(3031, 0, -90, 3000e3),
    "beside the pole": around(3031, 180, -84, 500e3),
    "Brittany in grads from Paris": around(27572, -4, 48, 150e3),
    "a hemisphere and more": spanning(6931, -9e6, -9e6, 9e6, 9e6),
    "a globe": spanning("+proj=ortho +lat_0=50 +lon_0=10 +R=6371000", -6.4e6, -6.4e6, 6.4e6, 6.4e6),
    "a MODIS tile at the edge": spanning("+proj=sinu +R=6371007.181", 18903158, -2223901, 20015109, -1111950),
    "the world": spanning(4326, -180, -90, 180, 90),
    "the world from 0 to 360": spanning(4326, 0, -90, 360, 90),
    "the world in Mercator": spanning(3857, -20037508, -20037508, 20037508, 20037508),
    "the world round the Pacific": spanning(3832, -20037508, -1e7, 20037508, 1e7),
    "the world in Mollweide": spanning("ESRI:54009", -18e6, -9e6, 18e6, 9e6),
}


@pytest.mark.parametrize("place", PLACES)
def test_world_masks_anywhere(world, place):
    (land, sea, seas), grid = world, PLACES[place]
    assert_alike(hidden(COUNTRIES, grid), land, *middles(grid, 4326))
    for file in seas:
        assert_alike(hidden(file, grid), sea, *middles(grid, 4326))


@pytest.mark.parametrize("reach", [3, 300, 30_000])
def test_close_to_the_poles(world, reach):
    assert hidden(world[2][0], around(3413, 0, 90, reach)).all()
    assert hidden(shapely.box(-180, -90, 180, -80), around(3031, 0, -90, reach)).all()


def test_windows_agree_with_the_whole(world):
    grid = PLACES["the Arctic"]
    mask = open_masks(world[2][0], [grid])[0]
    halves = [(0, 30), (30, 31)]
    windows = [[mask.within(Window(x, y, w, h), (h, w)) for x, w in halves] for y, h in halves]
    assert_alike(np.block(windows), world[1], *middles(grid, 4326))


def test_a_full_disc(world):
    grid = spanning("+proj=geos +h=35785831 +lon_0=140.7 +ellps=WGS84", -5.5e6, -5.5e6, 5.5e6, 5.5e6)
    assert_alike(hidden(world[2][0], grid), world[1], *middles(grid, 4326))


@pytest.mark.parametrize(
    ("crs", "keep", "places"),
    [
        (
            3857,
            (-180, -85, 180, 85),
            ["Sydney", "Fiji", "Fiji in degrees past 180", "the world from 0 to 360"],
        ),
        (8857, (-180, -90, 180, 90), ["Sydney", "Fiji", "Wrangel Island", "the Arctic", "the world"]),
        (
            3031,
            (-180, -90, 180, -60),
            ["Antarctica", "beside the pole", "the world", "the world from 0 to 360"],
        ),
        (27700, (-8, 50, 2, 59), ["the world from 0 to 360"]),
    ],
)
def test_projected_masks(world, tmp_path, crs, keep, places):
    move = Transformer.from_crs(4326, crs, always_xy=True).transform
    kept = world[0].intersection(shapely.box(*keep)).segmentize(0.5)
    land = shapely.make_valid(shapely.transform(kept, move, interleaved=False), method="structure")
    file = save(tmp_path / "land.gpkg", [land], crs)
    for place in places:
        assert_alike(hidden(file, PLACES[place]), land, *middles(PLACES[place], crs))


@given(st.floats(-180, 180), st.floats(-79, 83), st.booleans())
def test_a_field_is_found_in_its_own_zone(longitude, latitude, eastward):
    turn = 360 * (eastward and longitude < 0)
    grid = around(32601 + int((longitude + 180) // 6) % 60, longitude, latitude, 5000)
    field = shapely.Point(longitude + turn, latitude).buffer(0.03)
    x, y = middles(grid, 4326)
    assert_alike(hidden(field, grid), field, (x - longitude + 180) % 360 - 180 + longitude + turn, y)


def test_a_shape_that_jumps_at_the_antimeridian_is_the_small_one():
    grid, (x, y) = PLACES["Fiji"], middles(PLACES["Fiji"], 4326)
    assert_alike(
        hidden(shapely.box(179.6, -17, -179.7, -16), grid), shapely.box(179.6, -17, 180.3, -16), x % 360, y
    )
    belt = shapely.box(-179.9, -30, 179.9, -10)
    assert_alike(hidden(belt, grid), belt, x, y)


@pytest.mark.parametrize("west", [-180, 0])
@pytest.mark.parametrize("place", ["Fiji", "San Francisco", "Peru from 0 to 360", "the world", "the Arctic"])
def test_a_world_raster_in_either_convention(tmp_path, caplog, west, place):
    def pattern(longitude, latitude):
        return ((longitude // 5 + (latitude + 2) // 5) % 2).astype(np.uint8)

    values = pattern(*np.meshgrid(np.arange(360) + west + 0.5, 89.5 - np.arange(180)))
    file = write_raster(tmp_path / "m.tif", values, "EPSG:4326", Affine(1, 0, west, 0, -1, 90))
    truth = pattern(*middles(PLACES[place], 4326))
    wrong = hidden(file, PLACES[place]) != truth
    assert not wrong[maximum_filter(truth, 3) == minimum_filter(truth, 3)].any() and wrong.mean() < 0.1
    assert not caplog.text


def test_a_mask_that_misses_the_scene_is_reported(tmp_path, caplog):
    far = save(tmp_path / "far.gpkg", [shapely.box(10, 10, 11, 11)])
    rasters = [write_raster(tmp_path / f"{n}.tif", np.ones((8, 8), np.uint8), nodata=n) for n in (None, 0)]
    for file in (far, *rasters):
        assert not hidden(file, PLACES["Sydney"]).any()
        assert f"{file} does not reach the scene" in caplog.text
    with pytest.raises(SkyshotError, match="lies outside `aoi=`"):
        open_aois(far, [PLACES["Sydney"]])
    assert [area.misses for area in open_aois(far, [PLACES["Sydney"], PLACES["the world"]])] == [True, False]


def test_only_polygons_make_an_area(tmp_path, caplog):
    grid, flat = (
        spanning(4326, 0, 0, SIDE, SIDE),
        [shapely.Point(40, 40), shapely.LineString([(0, 50), (60, 9)])],
    )
    mixed = [shapely.box(0, 0, 10, 10), shapely.GeometryCollection([shapely.box(5, 0, 20, 10), *flat])]
    area = Polygons(save(tmp_path / "a.gpkg", mixed), grid)
    assert area.within(Window(0, 0, SIDE, SIDE), (SIDE, SIDE)).sum() == round(area.shape.area) == 200
    assert area.meets(shapely.box([6, 35], [55, 15], [7, 45], [56, 25])).tolist() == [True, False]
    assert "Left out 2 points and lines" in caplog.text
    with pytest.raises(SkyshotError, match="only points or lines"):
        Polygons(save(tmp_path / "b.gpkg", flat), grid)


def test_layers_need_a_choice(tmp_path):
    grid, file = spanning(4326, 0, 0, SIDE, SIDE), tmp_path / "a.gpkg"
    save(file, [shapely.box(0, 0, 10, 10)], layer="farm: north")
    save(file, np.empty(0, object), layer="empty")
    assert hidden(file, grid).sum() == 100
    save(file, [shapely.box(0, 0, 20, 20)], layer="county")
    with pytest.raises(SkyshotError, match=r"several layers: farm: north, county.*a\.gpkg:farm"):
        hidden(file, grid)
    with pytest.raises(SkyshotError, match="Did you mean 'county'"):
        hidden(f"{file}:conty", grid)
    farm, county = (Polygons(f"{file}:{layer}", grid) for layer in ("farm: north", "County"))
    assert (farm.shape.area, county.shape.area) == pytest.approx((100, 400))
    assert farm.files == county.files == [file] and farm.digest != county.digest


def test_the_files_of_an_argument(tmp_path):
    save(tmp_path / "a.shp", np.array([shapely.box(0, 0, 1, 1)]), driver="ESRI Shapefile")
    assert {*files_of(tmp_path / "a.shp")} == {*tmp_path.glob("a.*")} and files_of(shapely.Point(0, 0)) == []
    write_raster(tmp_path / "m.tif", np.ones((SIDE, SIDE), np.uint8))
    for name, source in (("inner", "m.tif"), ("outer", "inner.vrt")):
        (tmp_path / f"{name}.vrt").write_text(
            f'<VRTDataset rasterXSize="{SIDE}" rasterYSize="{SIDE}"><VRTRasterBand dataType="Byte" band="1">'
            f'<SimpleSource><SourceFilename relativeToVRT="1">{source}</SourceFilename></SimpleSource>'
            "</VRTRasterBand></VRTDataset>"
        )
    files = open_masks(tmp_path / "outer.vrt", [PLACES["Sydney"]])[0].files
    assert [file.name for file in files] == ["outer.vrt", "inner.vrt", "m.tif"]
