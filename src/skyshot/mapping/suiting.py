"""Makes a model and the scenes that it is to map suit each other."""

from collections.abc import Sequence
from dataclasses import replace

from skyshot.imagery.display import fit_display
from skyshot.imagery.options import ReadOptions
from skyshot.imagery.profile import ImageryProfile
from skyshot.imagery.raster import Raster
from skyshot.mapping.coverage import Coverage
from skyshot.model.model import Model


def suit(
    model: Model, coverages: Sequence[Coverage], overviews: Sequence[Raster]
) -> tuple[Model, list[Coverage], list[Raster]]:
    """The model gets one display for all the scenes: its own, or with names alone, one fitted on them now."""
    named = [
        (each.scene.name, each.masked(overview, each.scene.whole))
        for each, overview in zip(coverages, overviews, strict=True)
    ]
    if not (model.imagery.units or model.display.scale):
        display, first = fit_display(named, ReadOptions(model.display.bands)), overviews[0]
        imagery = ImageryProfile.of(first.units, first.layout, display)
        model = model.showing(display, replace(imagery, band_count=None, ground=model.imagery.ground))
    for name, overview in named:
        model.imagery.check_scene(overview, name, model.display)
    return model, list(coverages), list(overviews)
