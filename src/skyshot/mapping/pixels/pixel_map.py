"""All that is particular to a pixel map: each window is encoded once, and then each block is painted."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby, product
from typing import Any

import numpy as np
import shapely
import torch
from rasterio import windows
from rasterio.windows import Window

from skyshot.encoders.device import batch_size, parallel_map
from skyshot.features.pixels.surface import Surface
from skyshot.imagery.raster import Raster
from skyshot.mapping.coverage import Coverage
from skyshot.mapping.journal import Journal
from skyshot.mapping.options import MapOptions
from skyshot.mapping.output.canvas import Painter, code_type
from skyshot.mapping.pixels.blocks import BlockJob, Shared, WindowJob, paint_block, score_windows
from skyshot.methods.pixel_probe.scoring import context_of, join_windows
from skyshot.model.model import Model
from skyshot.model.pixel_fitting import NO_LABELS, PixelFitter
from skyshot.model.pixel_model import PixelModel
from skyshot.model.workers import on_cluster
from skyshot.support.progress import log, progress

BLOCK_CELLS, BLOCK_PIXELS = 512, 1024
# Blocks are smaller where a pixel has more bands or classes than this, so that memory stays flat.
USUAL_CHANNELS = 16


class Masked:
    """A scene as the encoders see it: with what the mask hides as nodata."""

    def __init__(self, coverage: Coverage) -> None:
        scene, self.coverage = coverage.scene, coverage
        self.name, self.width, self.height, self.metres = scene.name, scene.width, scene.height, scene.metres
        self.layout, self.numbers = scene.layout, scene.numbers

    def read(self, window: Window, shape: tuple[int, int] | None = None) -> Raster:
        return self.coverage.read(window, shape)


class PixelMap:
    def __init__(
        self, model: Model, coverages: Sequence[Coverage], overviews: Sequence[Raster], options: MapOptions
    ) -> None:
        """A `model` that is not a pixel model is one of names alone, and is fitted to the scenes here."""
        if options.tile or options.stride:
            log.info(
                "A pixel model gives each pixel its own class, so `tile=` and `stride=` are passed over."
            )
        scenes = [Masked(each) for each in coverages]
        overviews = [
            each.masked(own, each.scene.whole) for each, own in zip(coverages, overviews, strict=True)
        ]
        if not isinstance(model, PixelModel):
            fitter = PixelFitter(scenes, overviews, model.display, model.imagery, model.recipe)
            model = fitter.fit(NO_LABELS, model.classes)
        surfaces = [model.surface(scene) for scene in scenes]
        probe = model.probe_for(surfaces, overviews)
        self.shared = Shared(
            coverages, surfaces, model.filters, probe, options.min_confidence, bool(options.probabilities)
        )
        self.scheduler, self.device, self.classes = (
            options.scheduler,
            model.extractor.device,
            len(model.classes),
        )
        self.sides = [_block_side(surface, self.classes) for surface in surfaces]
        self.blocks = [_blocks(each, side) for each, side in zip(coverages, self.sides, strict=True)]
        self.key = "pixels", self.sides, self.shared[-2:]
        """What the journal's content depends on, beside the model and the inputs."""

    def painters(self, journal: Journal) -> list[Painter]:
        """Do what the journal lacks, and return each scene's painter.

        Under 2n, the journal holds the token scores of scene n's windows, and under 2n + 1 its blocks.
        """
        if done := journal.count():
            log.info(f"Resuming an interrupted map, with {done:,} windows done.")
        batches = [job for scene in range(len(self.blocks)) for job in self._window_jobs(scene, journal)]
        with progress("Encoding the scene", sum(len(job.windows) for job in batches)) as advance:
            for results, job in zip(self._run(score_windows, batches, self.device), batches, strict=True):
                journal.add(2 * job.scene, job.windows[0][0], [column for _, column in job.windows], results)
                advance(len(results))
        todo = [
            (scene, index)
            for scene, own in enumerate(self.blocks)
            for index in _lacking(journal, 2 * scene + 1, own)
        ]
        jobs = (self._block_job(journal, scene, self.blocks[scene][index]) for scene, index in todo)
        with progress("Mapping", len(todo)) as advance:
            for result, (scene, (row, column)) in zip(
                self._run(paint_block, jobs, torch.device("cpu")), todo, strict=True
            ):
                journal.add(2 * scene + 1, row, [column], [result])
                advance(1)
        return [partial(self._paint, journal, scene) for scene in range(len(self.blocks))]

    def _run(
        self, work: Callable[[Shared, Any], Any], jobs: Iterable[Any], device: torch.device
    ) -> Iterator[Any]:
        if self.scheduler:
            return on_cluster(self.scheduler, work, self.shared, jobs)
        return parallel_map(partial(work, self.shared), jobs, device)

    def _window_jobs(self, scene: int, journal: Journal) -> Iterator[WindowJob]:
        lattice, step = self.shared.surfaces[scene].lattice, batch_size(self.device)
        spans = (
            context_of(lattice, block).coarsened(lattice.window_cells)
            for block in self.blocks[scene].values()
        )
        needed = {index for span in spans for index in product(span.rows, span.columns)}
        for _, in_row in groupby(_lacking(journal, 2 * scene, needed), key=lambda index: index[0]):
            row = list(in_row)
            yield from (WindowJob(scene, row[at : at + step]) for at in range(0, len(row), step))

    def _block_job(self, journal: Journal, scene: int, block: Window) -> BlockJob:
        lattice = self.shared.surfaces[scene].lattice
        span, shape = context_of(lattice, block), (lattice.window_tokens, lattice.window_tokens, -1)
        scores = (
            ((row, column), torch.tensor(np.frombuffer(value, np.float32)).view(shape))
            for row, column, value in journal.read(2 * scene, *span.coarsened(lattice.window_cells))
            if value
        )
        return BlockJob(scene, block, join_windows(lattice, span, self.classes, scores).numpy())

    def _paint(self, journal: Journal, scene: int, window: Window) -> np.ndarray:
        count, side = 2 + self.classes * self.shared.probabilities, self.sides[scene]
        painted = np.zeros((count, window.height, window.width), code_type(self.classes))
        rows, columns = (range(start // side, (stop - 1) // side + 1) for start, stop in window.toranges())
        for row, column, value in journal.read(2 * scene + 1, rows, columns):
            block = self.blocks[scene][row, column]
            if value and windows.intersect(block, window):
                planes = np.frombuffer(zlib.decompress(value), painted.dtype).reshape(count, block.height, -1)
                shared = block.intersection(window)
                painted[:, *_within(shared, window)] = planes[:, *_within(shared, block)]
        return painted


def _block_side(surface: Surface, classes: int) -> int:
    """In the scene's pixels."""
    side, channels = (
        min(int(BLOCK_CELLS * surface.lattice.cell), BLOCK_PIXELS),
        max(classes, len(surface.numbers)),
    )
    while channels > USUAL_CHANNELS and side > BLOCK_PIXELS // 8:
        side, channels = side // 2, channels // 4
    return side


def _blocks(coverage: Coverage, side: int) -> dict[tuple[int, int], Window]:
    """By their row and column. With an area of interest, each is cut down to the part that holds it."""
    scene, aoi, blocks = coverage.scene, coverage.aoi, {}
    for top, left in product(range(0, scene.height, side), range(0, scene.width, side)):
        block = Window(left, top, min(side, scene.width - left), min(side, scene.height - top))
        if aoi:
            if not aoi.meets(np.array([shapely.box(left, top, left + side, top + side)]))[0]:
                continue
            inside = aoi.within(block, (block.height, block.width))
            if not inside.any():
                continue
            rows, columns = (np.flatnonzero(inside.any(axis=axis)).tolist() for axis in (1, 0))
            block = Window(
                left + columns[0], top + rows[0], columns[-1] + 1 - columns[0], rows[-1] + 1 - rows[0]
            )
        blocks[top // side, left // side] = block
    return blocks


def _lacking(journal: Journal, part: int, indices: Iterable[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    for row, in_row in groupby(sorted(indices), key=lambda index: index[0]):
        done = journal.columns_done(part, row)
        yield from (index for index in in_row if index[1] not in done)


def _within(inner: Window, outer: Window) -> tuple[slice, slice]:
    return Window(
        inner.col_off - outer.col_off, inner.row_off - outer.row_off, inner.width, inner.height
    ).toslices()
