import csv

import numpy as np
import pyogrio
import pytest
import shapely
from affine import Affine
from class_maps import CORNER, UTM, write_classes
from hypothesis import given
from hypothesis import strategies as st

import skyshot
from skyshot.assessment.sampling import allocate
from skyshot.datasets.class_raster import ClassRaster
from skyshot.datasets.grids import PlainGrid
from skyshot.datasets.placing import to_pixels
from skyshot.datasets.shapes import read_shapes
from skyshot.datasets.training_places import TAG, TrainingPlaces

LEGEND = {10: "forest", 40: "crop", 300: "water", 301: "unsure", 500: "snow"}
CODES = np.full((200, 300), 10)
CODES[:, :20], CODES[150:, 100:], CODES[5:15, 50:60], CODES[:2, 200:] = 0, 40, 300, 301


def under(points, path):
    """The pixels and the codes at a layer's points, as a reader of labels places them."""
    with ClassRaster(path) as raster:
        parts = to_pixels(read_shapes(points), raster.grid)
        places = shapely.get_coordinates(parts.shapes[np.argsort(parts.owners)])
        return places, raster.at(*places.T)


GRIDS = {
    "utm": (UTM, CORNER),
    "5 cm, turned": (UTM, Affine.translation(5e5, 5e6) @ Affine.rotation(20) @ Affine.scale(0.05, -0.05)),
    "across 180": ("EPSG:4326", Affine(0.001, 0, 179.9, 0, -0.001, 60)),
    "picture": (None, None),
}


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson", ".csv"])
@pytest.mark.parametrize("grid", GRIDS)
def test_a_sample_comes_back_on_its_pixels_and_hides_their_classes(tmp_path, cli, suffix, grid):
    path, out = write_classes(tmp_path / "map.tif", CODES, LEGEND, *GRIDS[grid]), tmp_path / f"p{suffix}"
    outcome = cli("sample", path, "-o", out, "--points", 400)
    if (grid, suffix) == ("picture", ".geojson"):
        assert outcome.status == 2 and "no coordinate system" in outcome.err
        return
    places, codes = under(out, path)
    assert np.abs(places % 1 - 0.5).max() < 0.01
    assert len(np.unique(places.astype(int), axis=0)) == 400
    assert dict(zip(*np.unique(codes, return_counts=True), strict=True)) == {
        10: 246,
        40: 54,
        300: 50,
        301: 50,
    }
    fields = dict(read_shapes(out).fields)
    assert list(fields) == ["id", "label"] and not any(fields["label"])
    assert (np.diff(codes) != 0).sum() > 180


def test_the_seed_decides_the_points_and_a_filled_layer_is_kept(tmp_path, cli):
    path = write_classes(tmp_path / "map.tif", CODES, LEGEND)
    for name, seed in {"a": 1, "b": 1, "c": 2}.items():
        skyshot.sample(path, tmp_path / f"{name}.csv", seed=seed)
    a, b, c = ((tmp_path / f"{name}.csv").read_text() for name in "abc")
    assert a == b != c
    assert len(list(csv.DictReader(a.splitlines()))) == 500
    assert "--overwrite" in cli("sample", path, "-o", tmp_path / "a.csv").err


def test_points_are_even_over_the_ground_in_degrees(tmp_path):
    # Half of a hemisphere lies south of 30°, in a third of its pixels. The map has several windows.
    world = Affine(0.075, 0, 0, 0, -0.075, 90)
    path = write_classes(
        tmp_path / "map.tif", np.ones((1200, 1200), "uint8"), None, "EPSG:4326", world, tiled=True
    )
    skyshot.sample(path, tmp_path / "p.gpkg", 3000)
    x, y = shapely.get_coordinates(shapely.from_wkb(pyogrio.raw.read(tmp_path / "p.gpkg")[2])).T
    assert (y < 30).mean() == pytest.approx(0.5, abs=0.03)
    assert (x > 80).mean() == pytest.approx(1 / 9, abs=0.02)


def test_no_point_lies_where_the_model_was_fitted(tmp_path):
    fitted = TrainingPlaces.of_shapes([shapely.box(0, 0, 200, 200)], PlainGrid("s", UTM, CORNER, 300, 200))
    path = write_classes(tmp_path / "map.tif", CODES, LEGEND, tags={TAG: fitted.to_tag()})
    skyshot.sample(path, tmp_path / "p.gpkg")
    assert under(tmp_path / "p.gpkg", path)[0][:, 0].min() > 200


@given(st.lists(st.integers(0, 10**9), min_size=1, max_size=12).filter(any), st.integers(12, 2000))
def test_every_class_gets_points_and_the_total_is_as_asked(pixels, points):
    pixels = np.array(pixels)
    counts = allocate(pixels.astype(float), pixels, points)
    assert counts.sum() == min(points, pixels.sum())
    assert (counts <= pixels).all() and ((counts > 0) == (pixels > 0)).all()


@pytest.mark.parametrize(
    ("codes", "arguments", "words"),
    [
        (CODES, ("-o", "p.shp"), ".gpkg, .geojson or .csv"),
        (CODES, ("-o", "p.csv", "--points", 3), "Ask for more with --points"),
        (CODES, ("-o", "p.csv", "--points", 0), "from 1 to"),
        (CODES, ("-o", "p.csv", "--seed", -1), "from 0 up"),
        (CODES * 0, ("-o", "p.csv"), "has a class"),
        (np.arange(2000).reshape(40, 50), ("-o", "p.csv"), "does not look like a raster of classes"),
    ],
)
def test_refusals(tmp_path, monkeypatch, cli, codes, arguments, words):
    monkeypatch.chdir(tmp_path)
    outcome = cli("sample", write_classes(tmp_path / "map.tif", codes, LEGEND), *arguments)
    assert outcome.status and words in outcome.err
    assert not list(tmp_path.glob("p.*"))
