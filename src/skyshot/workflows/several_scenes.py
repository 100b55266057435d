"""Labelled chips from several scenes that share one file of shapes."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from skyshot.datasets.classes import classes_of, label_order
from skyshot.datasets.labelled import Labelled
from skyshot.datasets.scene_labels import cut_chips
from skyshot.datasets.shapes import CrsLike
from skyshot.datasets.sources import ShapeSource
from skyshot.datasets.vectors import place_labels
from skyshot.imagery.chips import Chip
from skyshot.imagery.raster import check_chip_size
from skyshot.imagery.scenes import Scene
from skyshot.support.errors import ImageError, SkyshotError
from skyshot.support.progress import log, quiet

# Chips of one size in pixels show other things where the pixels differ by more than this.
MOST_PIXEL_RATIO = 1.5


def cut_from_each(
    scenes: Sequence[Scene], source: ShapeSource, field: str | None, tile: int, crs: CrsLike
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
    chips: list[Chip] = []
    features, groups = [], []
    for index, (scene, own) in enumerate(zip(scenes, placed.features, strict=True)):
        cut = _cut(scene, source, field, tile, crs) if own else []
        if not cut:
            log.warning(f"No label can be used on {scene.name}.")
        by_name = {feature.name: feature for feature in own}
        chips += cut
        features += [by_name[chip.name] for chip in cut]
        groups += [(index, chip.group) for chip in cut]
    placed.account_for(features)
    # One shape on two scenes is still one example.
    first: dict[object, int] = {}
    ends = [
        first.setdefault(key, row) for row, each in enumerate(features) for key in (groups[row], each.number)
    ]
    links = coo_array((np.ones(len(ends)), (np.arange(len(ends)) // 2, ends)), shape=(len(chips),) * 2)
    joined = connected_components(links, directed=False)[1].tolist()
    chips = [Chip(chip.source, chip.name, group) for chip, group in zip(chips, joined, strict=True)]
    labels = [feature.label for feature in features]
    return Labelled.of(chips, labels, classes_of(sorted(set(labels), key=label_order)))


def _cut(scene: Scene, source: ShapeSource, field: str | None, tile: int, crs: CrsLike) -> list[Chip]:
    """What one scene leaves out may lie on another, so nothing is said of it here."""
    try:
        with quiet(log.name):
            return cut_chips(scene, source, field, tile, crs).chips
    except ImageError:
        raise
    except SkyshotError:
        return []
