"""A chip is one image to classify, decoded only when its pixels are needed."""

import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from skyshot.imagery.pixels import Pixels
from skyshot.imagery.reading import Source, read_pixels
from skyshot.imagery.rendering import Rendering, check_magnitude
from skyshot.support.errors import ImageError, some
from skyshot.support.progress import progress

ImageLike = str | os.PathLike[str] | Image.Image | np.ndarray

AS_STORED = Rendering()
CHIPS_TO_FIX_A_RANGE = 500
MAX_READERS = 4


class Identity(NamedTuple):
    digest: str
    """A hash of the picture, whatever file holds it."""
    width: int
    height: int
    ground: float | None


class Chip:
    def __init__(
        self,
        source: ImageLike | Source,
        rendering: Rendering = AS_STORED,
        name: str | None = None,
        group: int | None = None,
    ) -> None:
        """Chips of one `group` are not independent of each other."""
        self.source = Path(source) if isinstance(source, str | os.PathLike) else source
        self.name = name or (str(source) if isinstance(self.source, Path) else "An image in memory")
        self.rendering, self.group = rendering, group
        self._shown: dict[Rendering, Chip] = {}
        self._identity: Identity | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker has another working folder.
        source = self.source.absolute() if isinstance(self.source, Path) else self.source
        return Chip, (source, self.rendering, self.name, self.group)

    def shown(self, rendering: Rendering) -> "Chip":
        """The same source under another rendering. It is the same object each time, so it is hashed once."""
        if rendering == self.rendering:
            return self
        if rendering not in self._shown:
            self._shown[rendering] = Chip(self.source, rendering, self.name, self.group)
        return self._shown[rendering]

    def pixels(self) -> Pixels:
        return read_pixels(self.source, self.rendering.bands, self.name)

    def image(self) -> Image.Image:
        """The chip as 8-bit RGB."""
        return Image.fromarray(self.rendering.render(self.pixels(), self.name))

    @property
    def identity(self) -> Identity:
        # On Python 3.11, cached_property would let only one thread at a time decode.
        self._identity = self._identity or self._identify()
        return self._identity

    def _identify(self) -> Identity:
        pixels = self.pixels()
        picture = np.ascontiguousarray(self.rendering.render(pixels, self.name))
        if not isinstance(self.source, Pixels):  # A scene is checked as a whole.
            check_magnitude(self.rendering, pixels, self.name)
        height, width, _ = picture.shape
        digest = hashlib.sha256(f"{width, height}".encode())
        digest.update(picture.data)
        return Identity(digest.hexdigest()[:32], width, height, pixels.ground)

    @property
    def digest(self) -> str:
        return self.identity.digest

    def fault(self) -> ImageError | None:
        """Why the chip cannot be used, if it cannot."""
        try:
            _ = self.identity
        except ImageError as error:
            return error
        return None


def find_faults(chips: Sequence[Chip]) -> list[ImageError | None]:
    """Each chip's `fault`."""
    # A PIL image decodes on first use, which two threads must not start at once.
    for chip in chips:
        if isinstance(chip.source, Image.Image):
            chip.fault()
    batches = [chips[start : start + 16] for start in range(0, len(chips), 16)]
    faults: list[ImageError | None] = []
    # Decoding and hashing release the interpreter's lock, so threads help.
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_READERS))
    try:
        with progress("Reading images", len(chips)) as advance:
            for found in pool.map(lambda batch: [chip.fault() for chip in batch], batches):
                faults += found
                advance(len(found))
    finally:
        pool.shutdown(cancel_futures=True)
    return faults


def require_readable(chips: Sequence[Chip]) -> None:
    """Find every bad image before the long work starts."""
    faults = {chip.name: fault for chip, fault in zip(chips, find_faults(chips), strict=True) if fault}
    if faults:
        first, *others = faults
        raise ImageError(f"{faults[first]}" + (f" Also unusable: {some(others)}." if others else ""))


def fix_rendering(chips: Sequence[Chip], asked: Rendering) -> Rendering:
    """One rendering for these chips and for all that a model fitted on them will see."""
    if asked.units:
        return asked
    spread = chips[:: max(1, len(chips) // CHIPS_TO_FIX_A_RANGE)]
    return asked.fixed_on(chip.shown(asked).pixels() for chip in spread)
