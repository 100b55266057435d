"""A chip is one image to classify. It is decoded when first needed, and kept while memory allows."""

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from skyshot.imagery.bands import Layout
from skyshot.imagery.display import Display
from skyshot.imagery.raster import EIGHT_BIT, Raster, pixels_digest
from skyshot.imagery.reading import ChipSource, read_raster
from skyshot.imagery.scenes import Cutout
from skyshot.support.errors import ImageError, some
from skyshot.support.progress import progress

ImageLike = str | os.PathLike[str] | Image.Image | np.ndarray
Check = Callable[["Chip"], object]
"""Raises an ImageError for a chip that cannot be used."""

MAX_READERS = 4
DECODED_BYTES = 256 * 2**20
SAMPLED_CHIPS = 500


class Summary(NamedTuple):
    """What is remembered of a chip when its raster is not."""

    digest: str
    width: int
    height: int
    ground: float | None
    units: str
    layout: Layout
    numbers: tuple[int, ...]
    is_picture: bool
    is_empty: bool
    offset: int | None
    levels: dict[int, tuple[float, float, float]]
    """Each band's least, mean and greatest value. Empty for 8 bits, and for a window of a scene."""


class Chip:
    def __init__(
        self, source: ImageLike | ChipSource, name: str | None = None, group: int | None = None
    ) -> None:
        """Chips of one `group` are not independent of each other."""
        self.source = Path(source) if isinstance(source, str | os.PathLike) else source
        self.name = name or (str(source) if isinstance(self.source, Path) else "An image in memory")
        self.group = group
        self._raster = source if isinstance(source, Raster) else None
        self._picture_digests: dict[Display, str] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker has another working folder.
        source = self.source.absolute() if isinstance(self.source, Path) else self.source
        return Chip, (source, self.name, self.group)

    @property
    def raster(self) -> Raster:
        if (raster := self._raster) is None:
            raster = read_raster(self.source, self.name)
            _decoded.keep(self, raster)
        return raster

    @property
    def digest(self) -> str:
        """The chip's identity: a hash of its raster."""
        return self.summary.digest

    @property
    def is_of_scene(self) -> bool:
        """A scene's values are checked as a whole, since any one window may be all water or all cloud."""
        return isinstance(self.source, Cutout | Raster)

    def picture(self, display: Display) -> Image.Image:
        """The chip as 8-bit RGB."""
        return Image.fromarray(display.render(self.raster, self.name))

    def picture_digest(self, display: Display) -> str:
        """A hash of the picture, which is the same for rasters that differ only in what is not shown."""
        if self.summary.is_picture and display == Display():
            return self.digest
        if display not in self._picture_digests:
            self._picture_digests[display] = pixels_digest(display.render(self.raster, self.name))
        return self._picture_digests[display]

    @cached_property
    def summary(self) -> Summary:
        raster = self.raster
        height, width = raster.values.shape[:2]
        is_empty = raster.valid is not None and not raster.valid.any()
        levels = {} if raster.units == EIGHT_BIT or is_empty or self.is_of_scene else levels_of(raster)
        described = raster.ground, raster.units, raster.layout, raster.numbers, raster.is_picture
        return Summary(raster.digest(), width, height, *described, is_empty, raster.offset, levels)


def levels_of(raster: Raster) -> dict[int, tuple[float, float, float]]:
    bands = np.ascontiguousarray(raster.valid_values().T)
    levels = zip(
        bands.min(axis=1).tolist(), bands.mean(axis=1).tolist(), bands.max(axis=1).tolist(), strict=True
    )
    return dict(zip(raster.numbers, levels, strict=True))


class _Decoded:
    """Lets the most recently decoded chips keep their rasters, up to a number of bytes."""

    def __init__(self) -> None:
        self.chips: deque[tuple[weakref.ref[Chip], int]] = deque()
        self.size, self.lock = 0, threading.Lock()

    def keep(self, chip: Chip, raster: Raster) -> None:
        with self.lock:
            chip._raster = raster
            self.chips.append((weakref.ref(chip), raster.values.nbytes))
            self.size += raster.values.nbytes
            while self.size > DECODED_BYTES and len(self.chips) > 1:
                reference, size = self.chips.popleft()
                self.size -= size
                if oldest := reference():
                    oldest._raster = None


_decoded = _Decoded()


def sample_rasters(chips: Sequence[Chip]) -> Iterator[tuple[str, Raster]]:
    """The names and rasters of some chips from all over the list."""
    return ((chip.name, chip.raster) for chip in chips[:: max(1, len(chips) // SAMPLED_CHIPS)])


def find_faults(chips: Sequence[Chip], check: Check) -> list[ImageError | None]:
    """For each chip, the reason why it cannot be used, if there is one."""

    def fault(chip: Chip) -> ImageError | None:
        try:
            check(chip)
        except ImageError as error:
            return error
        return None

    # A PIL image decodes on first use, which two threads must not start at once.
    for chip in chips:
        if isinstance(chip.source, Image.Image):
            fault(chip)
    batches = [chips[start : start + 16] for start in range(0, len(chips), 16)]
    faults: list[ImageError | None] = []
    # Decoding and hashing release the interpreter's lock, so threads help.
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_READERS))
    try:
        with progress("Reading images", len(chips)) as advance:
            for found in pool.map(lambda batch: [*map(fault, batch)], batches):
                faults += found
                advance(len(found))
    finally:
        pool.shutdown(cancel_futures=True)
    return faults


def require_usable(chips: Sequence[Chip], check: Check) -> None:
    """Find every bad image before the long work starts."""
    found = zip(chips, find_faults(chips, check), strict=True)
    if faults := {chip.name: fault for chip, fault in found if fault}:
        first, *others = faults
        raise ImageError(f"{faults[first]}" + (f" Also unusable: {some(others)}." if others else ""))
