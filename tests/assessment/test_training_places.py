import numpy as np
import pytest
import shapely
from affine import Affine
from class_maps import CORNER, UTM
from pyproj import Transformer

from skyshot import SkyshotError
from skyshot.datasets.grids import PlainGrid
from skyshot.datasets.training_places import MAX_CHARACTERS, TrainingPlaces

SCENE = PlainGrid("scene", UTM, CORNER, 1200, 40)


def test_shapes_cover_their_pixels_and_no_others():
    shapes = [
        shapely.Point(3.7, 2.1),
        shapely.Point(1200, 40),
        shapely.box(1000, 10, 1200, 20),
        shapely.box(990, 15, 1010, 25),
        shapely.LineString([(5.5, 30.5), (9.5, 30.5)]),
        shapely.box(50.1, 5.1, 50.2, 5.2),
    ]
    expected = np.zeros((40, 1200), bool)
    expected[2, 3] = expected[39, 1199] = expected[10:20, 1000:] = expected[15:25, 990:1010] = True
    expected[30, 5:10] = expected[5, 50] = True
    places = TrainingPlaces.from_tag(TrainingPlaces.of_shapes(shapes, SCENE).to_tag())
    rows, columns = np.indices(expected.shape).reshape(2, -1) + 0.5
    assert (places.contains(SCENE, columns, rows) == expected.ravel()).all()


def test_places_are_found_on_a_map_in_another_system():
    far = SCENE._replace(crs="EPSG:32719")
    places = TrainingPlaces.joined(TrainingPlaces.of_pixels([5], [7], grid) for grid in (far, SCENE))
    degrees = PlainGrid("map", "EPSG:4326", Affine(1e-4, 0, 14, 0, -1e-4, 46), 20_000, 20_000)
    x, y = CORNER @ (np.array([5.5, 6.5]), np.array([7.5, 7.5]))
    columns, rows = ~degrees.transform @ Transformer.from_crs(UTM, 4326, always_xy=True).transform(x, y)
    assert places.contains(degrees, columns, rows).tolist() == [True, False]


def test_a_picture_shares_no_places_with_others():
    picture = PlainGrid("picture", None, Affine.identity(), 10, 10)
    places, at = TrainingPlaces.of_pixels([5], [7], picture, "one"), (np.array([5.5]), np.array([7.5]))
    assert places.for_picture("one").contains(picture, *at).all()
    assert not places.for_picture("other")
    assert not places.contains(picture._replace(width=11), *at).any()
    assert not places.contains(SCENE, *at).any()


@pytest.mark.parametrize(("count", "exact"), [(100_000, True), (250_000, False)])
def test_the_tag_is_bounded_and_loses_no_pixel(count, exact):
    tile = SCENE._replace(width=10_980, height=10_980)
    columns, rows = np.random.default_rng(0).integers(0, 10_980, (2, count))
    tag = TrainingPlaces.of_pixels(columns, rows, tile).to_tag()
    places = TrainingPlaces.from_tag(tag)
    assert len(tag) < MAX_CHARACTERS + 500
    assert places.contains(tile, columns + 0.5, rows + 0.5).all()
    assert (places.scenes[0].cell == 1) == exact


def test_no_tag_is_no_places_and_a_damaged_one_is_refused():
    assert not TrainingPlaces.from_tag(None)
    assert not TrainingPlaces.of_shapes([], SCENE)
    with pytest.raises(SkyshotError, match="damaged"):
        TrainingPlaces.from_tag(TrainingPlaces.of_pixels([5], [7], SCENE).to_tag()[:-9])
