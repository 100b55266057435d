"""Makes a model and the scenes that it is to map suit each other."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import shapely
from rasterio import warp
from rasterio.crs import CRS

from skyshot.imagery.display import fit_display
from skyshot.imagery.ground import to_map
from skyshot.imagery.matching import missed_data, report_shift, settled, shifts_among
from skyshot.imagery.options import ReadOptions
from skyshot.imagery.profile import ImageryProfile
from skyshot.imagery.raster import Raster
from skyshot.imagery.scenes import Scene
from skyshot.mapping.coverage import Coverage
from skyshot.model.model import Model
from skyshot.support.errors import some
from skyshot.support.progress import log

MOST_OVERLAP = 0.5


def suit(
    model: Model, coverages: Sequence[Coverage], overviews: Sequence[Raster]
) -> tuple[Model, list[Coverage], list[Raster]]:
    """Scenes whose values mean what the model's did, and their overviews.

    The model gets one display for all the scenes: its own, or with names alone, one fitted on them now.
    """
    _report_same_ground([each.scene for each in coverages])
    true = [each.true_overview(overview) for each, overview in zip(coverages, overviews, strict=True)]
    named = [
        (
            each.scene.name,
            each.masked(placed, each.scene.whole)
            if missed_data(each.scene, overview)
            else each.masked_overview(overview),
        )
        for each, overview, placed in zip(coverages, overviews, true, strict=True)
    ]
    if model.imagery.units:
        shifts = [model.imagery.shift(overview, name, model.display) for name, overview in named]
        for (name, _), shift in zip(named, shifts, strict=True):
            report_shift(name, shift, "the model's imagery")
    else:
        shifts = shifts_among(named, model.display)
    named = [(name, settled(overview, shift)) for (name, overview), shift in zip(named, shifts, strict=True)]
    if not (model.imagery.units or model.display.scale):
        display, first = fit_display(named, ReadOptions(model.display.bands)), overviews[0]
        imagery = ImageryProfile.of(first.units, first.layout, display)
        model = model.showing(display, replace(imagery, band_count=None, ground=model.imagery.ground))
    for name, overview in named:
        model.imagery.check_scene(overview, name, model.display)
    return (
        model,
        [
            replace(each, scene=each.scene.shifted(shift))
            for each, shift in zip(coverages, shifts, strict=True)
        ],
        [settled(overview, shift) for overview, shift in zip(true, shifts, strict=True)],
    )


def _report_same_ground(scenes: Sequence[Scene]) -> None:
    """Neighbours overlap a little. Scenes that overlap by more are most often several dates of one place."""
    placed = [scene for scene in scenes if scene.crs]
    if len(placed) < 2:
        return
    boxes = np.array([_box(scene, placed[0].crs) for scene in placed])
    one, other = shapely.STRtree(boxes).query(boxes)
    one, other = one[one < other], other[one < other]
    shared = shapely.area(shapely.intersection(boxes[one], boxes[other]))
    same = shared > MOST_OVERLAP * np.minimum(shapely.area(boxes[one]), shapely.area(boxes[other]))
    if pairs := [
        f"{placed[a].name} and {placed[b].name}" for a, b in zip(one[same], other[same], strict=True)
    ]:
        log.warning(
            f"These scenes cover the same ground, and are merged into one map: {some(pairs, 2)}. "
            "If they are different dates that you want to compare, map each by itself."
        )


def _box(scene: Scene, crs: CRS) -> shapely.Polygon:
    x, y = to_map(
        scene.transform, np.array([0, 1, 0, 1]) * scene.width, np.array([0, 0, 1, 1]) * scene.height
    )
    bounds = x.min(), y.min(), x.max(), y.max()
    bounds = bounds if scene.crs == crs else warp.transform_bounds(scene.crs, crs, *bounds)
    return shapely.box(*bounds) if np.isfinite(bounds).all() else shapely.Polygon()
