"""Brings scenes to one footing, with each other or with a model's imagery."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from skyshot.imagery.bands import false_colour, natural_bands
from skyshot.imagery.display import Display, fit_display
from skyshot.imagery.opening import SceneLike
from skyshot.imagery.options import ReadOptions
from skyshot.imagery.overviews import overview_shape
from skyshot.imagery.profile import ImageryProfile
from skyshot.imagery.raster import Raster
from skyshot.imagery.scenes import OVERVIEW_SIDE, Scene, open_scenes
from skyshot.imagery.statistics import Statistics
from skyshot.support.errors import ImageError
from skyshot.support.progress import log

Named = Sequence[tuple[str, Raster]]

LEAST_PIXELS_SEEN = 2000


@dataclass(frozen=True)
class TrainingScenes:
    scenes: list[Scene]
    overviews: list[Raster]
    display: Display
    profile: ImageryProfile


def open_for_fit(paths: Sequence[SceneLike], options: ReadOptions, all_bands: bool = False) -> TrainingScenes:
    """Scenes whose values mean the same, how they are shown, and what later imagery must be like."""
    opened = open_scenes(paths, options, all_bands)
    scenes = [scene for scene, _ in opened]
    overviews = [
        scene.thinned(scene.whole, overview_shape(scene.source, OVERVIEW_SIDE))
        if missed_data(scene, each)
        else each
        for scene, each in opened
    ]
    first = scenes[0]
    if not options.bands and not natural_bands(first.layout):
        options = replace(options, bands=false_colour(first.numbers))
        log.info(
            f"{first.name} does not say which bands are red, green and blue, so bands {options.bands} are "
            "shown in false colour. Give the true ones with `bands=` if it has them."
        )
    names = [scene.name for scene in scenes]
    shifts = shifts_among(list(zip(names, overviews, strict=True)), Display(options.bands, options.scale))
    scenes = [scene.shifted(shift) for scene, shift in zip(scenes, shifts, strict=True)]
    overviews = [settled(each, shift) for each, shift in zip(overviews, shifts, strict=True)]
    named = list(zip(names, overviews, strict=True))
    display = fit_display(named, options)
    profile = ImageryProfile.of(first.units, first.layout, display)
    for name, overview in named:
        profile.check_kind(overview.units, overview.layout, name)
        ImageryProfile().check_scene(overview, name, Display(options.bands, options.scale))
    _require_one_magnitude(named, display)
    return TrainingScenes(
        scenes, overviews, display, replace(profile, statistics=Statistics.of_scenes(named, display))
    )


def missed_data(scene: Scene, overview: Raster) -> bool:
    """Whether the patches of a huge scene fell on little but nodata."""
    return bool(scene.patches) and overview.valid is not None and overview.valid.sum() < LEAST_PIXELS_SEEN


def shifts_among(named: Named, display: Display) -> list[float]:
    """What to add to each scene so that all or none carry Sentinel-2's offset."""
    statistics = [Statistics.of_scenes([(name, replace(each, offset=None))], display) for name, each in named]
    black = display.scale[0] if display.scale else 0
    floors = {at: abs(each.levels[0] - black) for at, each in enumerate(statistics) if each}
    if not floors:
        return [0] * len(named)
    at = min(floors, key=floors.__getitem__)
    reference_name, reference = named[at]
    profile = ImageryProfile(reference.units, statistics=statistics[at])
    # A scale that the user gave is for the values as they are stored.
    own = 0 if display.scale else -(reference.offset or 0)
    shifts: list[float] = []
    for name, overview in named:
        amount: float = 0
        if overview.offset is not None and reference.offset is not None:
            amount = reference.offset - overview.offset
        elif shift := profile.likely_shift(overview, name, display):
            if not shift.is_sure:
                raise ImageError(
                    f"One of {name} and {reference_name} seems to carry Sentinel-2's offset of 1,000, and "
                    "the other not. Give products with their metadata, or use one scene at a time."
                )
            amount = shift.amount
        shifts.append(amount + own)
        report_shift(name, amount, reference_name)
    if own:
        log.info("Sentinel-2's offset of 1,000 is taken off.")
    return shifts


def settled(overview: Raster, shift: float) -> Raster:
    """The overview of a shifted scene. A display must not shift it further than the scene's windows are."""
    shifted = overview.shifted(shift)
    return replace(shifted, offset=None) if shifted.offset else shifted


def report_shift(name: str, amount: float, reference: str) -> None:
    if amount:
        carries, done = ("carries", "taken off") if amount < 0 else ("lacks", "added")
        log.info(f"{name} {carries} Sentinel-2's offset, unlike {reference}, so {abs(amount):,g} is {done}.")


def _require_one_magnitude(named: Named, display: Display) -> None:
    """Scenes that share a stretch must not be in units that are far apart."""
    name, first = named[0]
    if len(named) > 1 and len(set(display.numbers(first.layout, name))) > 1:
        for name, overview in named:
            ImageryProfile().check_scene(overview, name, display)
