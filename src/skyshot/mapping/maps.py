"""From scenes and a model to a map: plan the windows, classify those not yet done, and write the files."""

import shutil
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from itertools import tee
from pathlib import Path

import numpy as np

from skyshot.encoders.cache import Cache
from skyshot.encoders.device import batch_size, side_by_side
from skyshot.encoders.weights import fingerprint_of
from skyshot.imagery.chips import Chip
from skyshot.imagery.ground import distance
from skyshot.imagery.pixels import Pixels
from skyshot.imagery.products import is_band_file
from skyshot.imagery.rendering import check_magnitude
from skyshot.imagery.scenes import SAMPLE_SIDE, Scene, Window, close_files
from skyshot.mapping.exclusions import Polygons, RasterMask, open_mask
from skyshot.mapping.journal import Journal, open_journal
from skyshot.mapping.outputs import ClassArea, output_files, write_outputs
from skyshot.mapping.rasters import common_grid
from skyshot.mapping.survey import Survey, choose_tile, unmasked
from skyshot.model.answers import check_confidence
from skyshot.model.model import Model
from skyshot.model.storage import model_digest
from skyshot.model.workers import on_cluster
from skyshot.support.errors import SkyshotError, UsageError
from skyshot.support.files import check_output, companions, unfinished_folder
from skyshot.support.progress import log, progress
from skyshot.support.version import work_key

Job = tuple[int, int, list[int]]
"""A scene's number, a row of windows, and some of its columns."""


@dataclass(frozen=True)
class MapOptions:
    tile: int | None = None
    stride: int | None = None
    aoi: Path | None = None
    mask: Path | None = None
    min_confidence: float = 0
    scheduler: str | None = None
    overwrite: bool = False


def make_map(model: Model, paths: Sequence[Path], output: Path, options: MapOptions) -> list[ClassArea]:
    check_confidence(options.min_confidence)
    if not paths:
        raise UsageError("Give at least one scene to map.")
    scenes = [Scene(path, model.rendering.bands) for path in paths]
    if (
        sum(is_band_file(path) and scene.layout.is_grey for path, scene in zip(paths, scenes, strict=True))
        > 1
    ):
        raise UsageError(f"{paths[0].name} and the others are single bands of a product. Give their folder.")
    inputs = [
        *(file for scene in scenes for file in scene.files),
        *companions(options.aoi),
        *companions(options.mask),
    ]
    files = output_files(output)
    for file in reversed(files.values()):
        check_output(file, options.overwrite, inputs)
    if not common_grid(scenes).crs and "style" not in files:
        raise SkyshotError(
            f"{paths[0]} has no coordinate system, so its polygons would have no place. Write a .tif."
        )

    # However many scenes there are, their samples together stay small.
    samples = [scene.sample(max(64, round(SAMPLE_SIDE / len(scenes) ** 0.5))) for scene in scenes]
    masks = [open_mask(options.mask, scene) if options.mask else None for scene in scenes]
    shown = _for_scenes(model, scenes, samples, masks)
    surveys = [
        Survey(
            shown,
            scene,
            *choose_tile(model, scene, options.tile, options.stride),
            aoi=Polygons(options.aoi, scene) if options.aoi else None,
            mask=mask,
        )
        for scene, mask in zip(scenes, masks, strict=True)
    ]
    _ = shown.scorer
    plan = [(each.tile, each.stride, each.read_as, each.scene.bands, bool(each.aoi)) for each in surveys]
    key = work_key(model_digest(shown), plan, [fingerprint_of(file, None) for file in inputs])
    folder = unfinished_folder() / f"map-{key}"
    with open_journal(folder) as journal:
        _classify(surveys, journal, options.scheduler)
        areas = write_outputs(surveys, samples, journal, folder, output, options.min_confidence)
    close_files()
    shutil.rmtree(folder, ignore_errors=True)
    return areas


def _for_scenes(
    model: Model,
    scenes: Sequence[Scene],
    samples: Sequence[Pixels],
    masks: Sequence[Polygons | RasterMask | None],
) -> Model:
    """The model with one scaling for all the scenes: its own, or with names alone, one fixed on them now."""
    samples = [
        unmasked(sample, Window(0, 0, scene.width, scene.height), mask)
        for scene, sample, mask in zip(scenes, samples, masks, strict=True)
    ]
    rendering = replace(model.rendering, ground=None)  # The choice of tile takes care of that.
    if not (rendering.units or rendering.scale):
        rendering = replace(rendering.fixed_on(samples), band_count=None)
    for scene, sample in zip(scenes, samples, strict=True):
        rendering.check(sample, scene.name, whole_scene=True)
        check_magnitude(rendering, sample, scene.name, whole_scene=True)
    return replace(model, rendering=rendering)


def _classify(surveys: Sequence[Survey], journal: Journal, scheduler: str | None) -> None:
    model = surveys[0].model
    device = model.method.backbone.device

    def jobs() -> Iterator[Job]:
        step = batch_size(device)
        for index, survey in enumerate(surveys):
            for row in survey.lines(0):
                done = journal.columns_done(index, row)
                columns = [column for column in survey.columns_in_aoi(row) if column not in done]
                yield from ((index, row, columns[at : at + step]) for at in range(0, len(columns), step))

    left = sum(len(columns) for _, _, columns in jobs())
    for survey in surveys:
        ground = f" ({distance(survey.tile * survey.scene.metres)})" if survey.scene.metres else ""
        log.info(f"{survey.scene.name}: tiles of {survey.tile} pixels{ground}, every {survey.stride} pixels.")
        if survey.step > 1:
            log.info(
                f"A fast model classifies a window every {survey.step * survey.stride} pixels, and blends "
                "the cells between. One fitted with --speed exact classifies them all."
            )
    if done := journal.count():
        log.info(f"Resuming an interrupted map, with {done:,} windows done.")
    listed, queued = tee(jobs())
    expected = timedelta(seconds=round(left * _seconds_a_window(model)))
    log.info(
        f"Up to {left:,} windows to classify, in about {expected}{' on one machine' if scheduler else ''}."
    )
    if scheduler:
        results = on_cluster(scheduler, _votes, surveys, queued)
    else:
        for encoder in model.method.encoders:
            _ = encoder.tower, encoder.pieces  # Loaded once, before the threads start.
        # Each job reads its own windows, so one core's reading overlaps the others' encoding.
        results = side_by_side(partial(_votes, surveys), queued, device)
    with progress("Mapping", left) as advance:
        for votes, job in zip(results, listed, strict=True):
            journal.add(*job, votes)
            advance(len(votes))


def _votes(surveys: Sequence[Survey], job: Job) -> np.ndarray:
    return surveys[job[0]].votes(*job[1:])


def _seconds_a_window(model: Model) -> float:
    """Timed on a few made-up chips, once for each kind of model."""

    def measure() -> str:
        count = 2 * batch_size(model.method.backbone.device)
        chips = [Chip(np.full((64, 64, 3), shade, np.uint8)) for shade in range(count)]
        model.score(chips[:1], cached=False)
        start = time.perf_counter()
        model.score(chips, cached=False)
        return str((time.perf_counter() - start) / count)

    kind = model.method.encoder_keys, model.recipe.method, len(model.classes).bit_length()
    return float(Cache().remember(f"pace/{kind}", measure))
