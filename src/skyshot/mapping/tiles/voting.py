"""Classifies the windows of some scenes, and keeps their votes in the journal."""

import time
from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import partial
from itertools import tee
from typing import NamedTuple

import numpy as np

from skyshot.encoders.device import batch_size, parallel_map
from skyshot.imagery.chips import Chip
from skyshot.imagery.ground import distance
from skyshot.mapping.coverage import Coverage
from skyshot.mapping.journal import Journal
from skyshot.mapping.tiles.grid import TileGrid
from skyshot.model.chip_model import ChipModel
from skyshot.model.workers import on_cluster
from skyshot.support.cache import Cache
from skyshot.support.progress import log, progress

Tiled = Sequence[tuple[Coverage, TileGrid]]


class Job(NamedTuple):
    scene: int
    row: int
    columns: list[int]


def collect_votes(model: ChipModel, scenes: Tiled, journal: Journal, scheduler: str | None) -> None:
    """Classify every window that the journal lacks."""
    device = model.extractor.device

    def jobs() -> Iterator[Job]:
        step = batch_size(device)
        for index, (coverage, grid) in enumerate(scenes):
            for row in range(grid.shape[0]):
                inside = grid.columns_meeting(row, coverage.aoi)
                done = journal.columns_done(index, row) if inside else set()
                columns = [column for column in inside if column not in done]
                yield from (Job(index, row, columns[at : at + step]) for at in range(0, len(columns), step))

    left = sum(len(job.columns) for job in jobs())
    for coverage, grid in scenes:
        scene = coverage.scene
        ground = f" ({distance(grid.tile * scene.metres)})" if scene.metres else ""
        log.info(f"{scene.name}: tiles of {grid.tile} pixels{ground}, every {grid.stride} pixels.")
    if done := journal.count():
        log.info(f"Resuming an interrupted map, with {done:,} windows done.")
    listed, queued = tee(jobs())
    expected = timedelta(seconds=round(left * _seconds_a_window(model)))
    log.info(
        f"Up to {left:,} windows to classify, in about {expected}{' on one machine' if scheduler else ''}."
    )
    if scheduler:
        results = on_cluster(scheduler, _votes, (model, scenes), queued)
    else:
        model.extractor.load()
        # Each job reads its own windows, so one core's reading overlaps the others' encoding.
        results = parallel_map(partial(_votes, (model, scenes)), queued, device)
    with progress("Mapping", left) as advance:
        for votes, job in zip(results, listed, strict=True):
            journal.add(*job, [each.tobytes() for each in votes])
            advance(len(votes))


def _votes(shared: tuple[ChipModel, Tiled], job: Job) -> np.ndarray:
    """For some windows of a row, the confidences and then what they leave to "none of these".

    All are times the share of the window that shows ground.
    """
    model, (coverage, grid) = shared[0], shared[1][job.scene]
    votes = np.zeros((len(job.columns), len(model.classes) + 1), np.float32)
    chips, shares = {}, []
    for at, column in enumerate(job.columns):
        window = coverage.scene.window_at(column * grid.stride, job.row * grid.stride, grid.tile)
        raster = coverage.read(window, grid.read_shape(window))
        if share := 1.0 if raster.valid is None else raster.valid.mean():
            chips[at] = Chip(raster, coverage.scene.name)
            # Beside other scenes, one that is narrower than a tile has only a partial view as well.
            shares.append(share * (window.width * window.height / grid.tile**2 if len(shared[1]) > 1 else 1))
    if chips:
        confidences = model.confidences_of(model.features([*chips.values()], stored=False))
        rest = (1 - confidences.sum(axis=1, keepdims=True)).clip(min=0)
        votes[list(chips)] = np.hstack([confidences, rest]) * np.array(shares)[:, None]
    return votes


def _seconds_a_window(model: ChipModel) -> float:
    """Timed on a few made-up chips, once for each kind of model."""
    plain = model.for_pictures()

    def measure() -> str:
        count = 2 * batch_size(model.extractor.device)
        chips = [Chip(np.full((64, 64, 3), shade, np.uint8)) for shade in range(count)]
        plain.score(plain.features(chips[:1], stored=False))
        start = time.perf_counter()
        plain.score(plain.features(chips, stored=False))
        return str((time.perf_counter() - start) / count)

    kind = plain.extractor.key, model.recipe.method, len(model.classes).bit_length()
    return float(Cache().remember(f"pace/{kind}", measure))
