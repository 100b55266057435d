"""Cuts labelled chips from a scene, at the points and inside the polygons that an analyst drew."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any

import numpy as np
import shapely
from rasterio.windows import Window
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from skyshot.datasets.classes import classes_of, label_order
from skyshot.datasets.labelled import Labelled
from skyshot.datasets.shapes import CrsLike
from skyshot.datasets.sources import ShapeSource
from skyshot.datasets.training_places import TrainingPlaces
from skyshot.datasets.vectors import Feature, place_labels
from skyshot.imagery.chips import Chip
from skyshot.imagery.raster import check_chip_size
from skyshot.imagery.scenes import Cutout, Scene
from skyshot.support.errors import SkyshotError
from skyshot.support.progress import log, progress

# More chips of one polygon add little, and cost as much as any.
CHIPS_A_SHAPE = 16
LEAST_COVER = 0.75
MAX_CANDIDATES_A_SIDE = 200
BLOCK = 256
# Chips of one size in pixels show other things where the pixels differ by more than this.
MOST_PIXEL_RATIO = 1.5

Place = tuple[float, float]


def cut_chips(
    scenes: Sequence[Scene], source: ShapeSource, field: str | None, tile: int, crs: CrsLike = None
) -> Labelled:
    """A shape gives chips from every scene that it lies on, and is left out only if it lies on none."""
    check_chip_size(tile, tile, "The tile")
    sizes = [scene.metres for scene in scenes if scene.metres]
    if sizes and max(sizes) > MOST_PIXEL_RATIO * min(sizes):
        raise SkyshotError(
            f"The scenes have pixels of {min(sizes):.3g} to {max(sizes):.3g} m, so their tiles would not "
            "match. Resample them to one size, with gdalwarp."
        )
    placed = place_labels(source, scenes, field, crs)
    cuts: list[tuple[Feature, Cutout]] = []
    links = []
    for scene, features in zip(scenes, placed.features, strict=True):
        if own := _cuts(scene, features, tile):
            cuts += [(feature, Cutout(scene, window)) for feature, window in own]
            links.append(_overlapping_shapes(own, tile))
        elif len(scenes) > 1:
            log.warning(f"No label can be used on {scene.name}.")
    placed.account_for(feature for feature, _ in cuts)
    # Chips of one shape belong together, on any scene, and so do chips that share a pixel.
    one, other = np.concatenate(links, axis=1)
    graph = coo_array((np.ones(len(one)), (one, other)), shape=(len(placed.labels),) * 2)
    groups = connected_components(graph, directed=False)[1].tolist()
    chips = [Chip(cutout, name=feature.name, group=groups[feature.number]) for feature, cutout in cuts]
    labels = [feature.label for feature, _ in cuts]
    return Labelled.of(chips, labels, classes_of(sorted(set(labels), key=label_order)))


def _cuts(scene: Scene, features: Sequence[Feature], tile: int) -> list[tuple[Feature, Window]]:
    """The windows that these shapes give, in the order of their file."""
    has_data = data_test(scene)
    cuts: list[tuple[Feature, Window]] = []
    corners = shapely.bounds(np.array([feature.geometry for feature in features], object))[:, :2] // BLOCK
    with progress("Cutting chips", len(features)) as advance:
        # In the scene's order, so that each block of it is read once.
        for at in np.lexsort(corners.T):
            for part in shapely.get_parts(features[at].geometry):
                for x, y in islice(filter(has_data, _places(part, tile)), CHIPS_A_SHAPE):
                    cuts.append(
                        (features[at], scene.window_at(round(x - tile / 2), round(y - tile / 2), tile))
                    )
            advance(1)
    return sorted(cuts, key=lambda cut: cut[0].number)


def places_of(chips: Sequence[Chip], scenes: Sequence[Scene]) -> TrainingPlaces:
    """The ground that some chips of these scenes cover."""
    cutouts = [chip.source for chip in chips if isinstance(chip.source, Cutout)]
    places = []
    for scene in scenes:
        ranges = (each.window.toranges() for each in cutouts if each.scene is scene)
        boxes = [shapely.box(left, top, right, bottom) for (top, bottom), (left, right) in ranges]
        places.append(TrainingPlaces.of_shapes(boxes, scene, picture_key(scene)))
    return TrainingPlaces.joined(places)


def picture_key(scene: Scene) -> str:
    """What tells a scene with no coordinate system from others of its size."""
    return "" if scene.crs else scene.read(scene.window_at(scene.width // 2, scene.height // 2, 32)).digest()


def data_test(scene: Scene) -> Callable[[Place], bool]:
    """Tells whether the pixel at a place holds data."""

    @lru_cache(maxsize=64)
    def block(left: int, top: int) -> np.ndarray:
        return scene.valid(Window(left, top, min(BLOCK, scene.width - left), min(BLOCK, scene.height - top)))

    def has_data(place: Place) -> bool:
        column, row = min(int(place[0]), scene.width - 1), min(int(place[1]), scene.height - 1)
        return bool(block(column - column % BLOCK, row - row % BLOCK)[row % BLOCK, column % BLOCK])

    return has_data


def _places(part: Any, tile: int) -> Iterator[Place]:
    """The middles of the chips that a point, a line or a polygon can give."""
    if part.geom_type == "Point":
        yield part.x, part.y
    elif part.geom_type == "LineString":
        points = shapely.line_interpolate_point(part, _centres(0, part.length, tile))
        yield from _shuffled(shapely.get_coordinates(points))
    else:
        left, top, right, bottom = part.bounds
        centres = np.stack(np.meshgrid(_centres(left, right, tile), _centres(top, bottom, tile)), axis=-1)
        shapely.prepare(part)
        found = False
        for x, y in _shuffled(centres[shapely.intersects_xy(part, centres[..., 0], centres[..., 1])]):
            box = shapely.box(x - tile / 2, y - tile / 2, x + tile / 2, y + tile / 2)
            if part.covers(box) or part.intersection(box).area >= LEAST_COVER * tile**2:
                found = True
                yield x, y
        if not found:
            yield part.representative_point().coords[0]


def _shuffled(places: np.ndarray) -> list[Place]:
    """A fixed shuffle spreads the chips over the shape, and the search can stop early."""
    return np.random.default_rng(0).permutation(places).tolist()


def _centres(start: float, end: float, tile: int) -> np.ndarray:
    """The middles of the tiles that fit side by side, centred on the span."""
    count = max(1, int((end - start) / tile + 0.1))
    centres = (start + end) / 2 + (np.arange(count) - (count - 1) / 2) * tile
    return centres[:: 1 + count // MAX_CANDIDATES_A_SIDE]


def _overlapping_shapes(cuts: Sequence[tuple[Feature, Window]], tile: int) -> np.ndarray:
    """2 × links: enough pairs of shapes' numbers to connect all whose chips share a pixel.

    Listing every such pair would take the square of their number. But chips whose corners lie in one cell of
    the tile's size all overlap, so one link to each cell around is enough.
    """
    shape_of = np.array([feature.number for feature, _ in cuts])
    corners = np.array([(window.col_off, window.row_off) for _, window in cuts])
    _, first, cell_of = np.unique(corners // tile, axis=0, return_index=True, return_inverse=True)
    links = [(shape_of, shape_of[first[cell_of.ravel()]])]
    # With its cell as two more coordinates, a chip is near to those of one chosen cell only.
    points = np.hstack([corners, corners // tile * tile])
    distinct, chip_at = np.unique(points, axis=0, return_index=True)
    tree = KDTree(distinct)
    for step in ((1, 0), (0, 1), (1, 1), (1, -1)):
        beside = points + np.array([0, 0, *step]) * tile
        distance, nearest = tree.query(beside, p=np.inf, distance_upper_bound=tile - 0.5)
        overlap = np.isfinite(distance)
        links.append((shape_of[overlap], shape_of[chip_at[nearest[overlap]]]))
    return np.concatenate(links, axis=1)
