"""What a model remembers of the images that it learned from, so that they are never used to measure it."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from skyshot.imagery.chips import Chip
from skyshot.imagery.display import Display
from skyshot.support.errors import ImageError


@dataclass(frozen=True)
class KnownImages:
    """An image is known by its raster, and by its picture, which a copy with other unseen bands shares."""

    digests: frozenset[str] = frozenset()
    display: Display = field(default_factory=Display)
    """How the pictures were made."""

    @staticmethod
    def of(chips: Iterable[Chip], display: Display) -> KnownImages:
        digests = (digest for chip in chips for digest in (chip.digest, chip.picture_digest(display)))
        return KnownImages(frozenset(digests), display)

    def __contains__(self, chip: Chip) -> bool:
        if not self.digests:
            return False
        try:
            return chip.digest in self.digests or chip.picture_digest(self.display) in self.digests
        except ImageError:  # It cannot be shown as they were, so it is none of them.
            return False
