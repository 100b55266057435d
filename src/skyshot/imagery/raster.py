"""A raster: every band's values, with their names, their units and one validity mask."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from skyshot.imagery.bands import Layout, natural_bands
from skyshot.support.errors import ImageError

MAX_CHIP_PIXELS = 8192 * 8192

EIGHT_BIT, REFLECTANCE, INTEGER, FLOAT = "8-bit", "reflectance", "16-bit or wider", "floating-point"


@dataclass(frozen=True)
class Raster:
    values: np.ndarray
    """Height × width × bands."""
    valid: np.ndarray | None
    """Height × width. None where every pixel holds data."""
    units: str
    layout: Layout
    """What the source says of all its bands, including any that were not read."""
    numbers: tuple[int, ...]
    """Each band's number in the layout, counted from 1."""
    ground: float | None = None
    """The side in metres of a square of the same area."""
    offset: int | None = None
    """Sentinel-2's offset, 0 or 1,000, where the values of a whole chip or scene leave no doubt of it."""

    def bands(self, numbers: Sequence[int]) -> np.ndarray:
        """The values of some bands, height × width × len(numbers)."""
        if tuple(numbers) == self.numbers:
            return self.values
        return self.values[..., [self.numbers.index(number) for number in numbers]]

    def valid_values(self) -> np.ndarray:
        """Pixels × bands, without nodata."""
        return self.values.reshape(-1, len(self.numbers)) if self.valid is None else self.values[self.valid]

    def hiding(self, hidden: np.ndarray) -> Raster:
        """The raster with these pixels as nodata too."""
        if not hidden.any():
            return self
        return replace(self, valid=~hidden if self.valid is None else self.valid & ~hidden)

    def only(self, numbers: Sequence[int]) -> Raster:
        return replace(self, values=self.bands(numbers), numbers=tuple(numbers))

    def cut(self, rows: slice | np.ndarray, columns: slice | np.ndarray) -> Raster:
        valid = None if self.valid is None else self.valid[rows, columns]
        whole = valid is None or valid.all()
        return replace(self, values=self.values[rows, columns], valid=None if whole else valid)

    def shifted(self, amount: float) -> Raster:
        """With an amount added to every value, as far as their type allows."""
        if not amount:
            return self
        if self.values.dtype.kind == "f":
            return replace(self, values=self.values + amount, offset=None)
        limits = np.iinfo(self.values.dtype)
        values = (self.values.astype(np.int64) + round(amount)).clip(limits.min, limits.max)
        offset = None if self.offset is None else self.offset + round(amount)
        return replace(self, values=values.astype(self.values.dtype), offset=offset)

    @property
    def is_picture(self) -> bool:
        """Whether it is 8-bit red, green and blue with no nodata, which an encoder sees as it is."""
        plain = self.units == EIGHT_BIT and self.valid is None
        return plain and self.numbers == (1, 2, 3) == natural_bands(self.layout)

    def digest(self) -> str:
        """A hash of the content, whatever file holds it."""
        if self.is_picture:
            return pixels_digest(self.values)
        described = self.values.dtype.name, self.units, self.numbers, natural_bands(self.layout)
        names = [name for name in self.layout.names if name]
        mask = b"" if self.valid is None else np.packbits(self.valid).tobytes()
        return pixels_digest(self.values, repr((described, names)).encode() + mask)


def pixels_digest(values: np.ndarray, description: bytes = b"") -> str:
    """Model files hold these hashes, so the formula is part of their format."""
    height, width = values.shape[:2]
    digest = hashlib.sha256(f"{width, height}".encode() + description)
    digest.update(np.ascontiguousarray(values).data)
    return digest.hexdigest()[:32]


def units_of(dtype: str) -> str:
    return EIGHT_BIT if dtype == "uint8" else FLOAT if dtype.startswith("float") else INTEGER


def looks_like_alpha(band: np.ndarray) -> bool:
    """GDAL marks any fourth 8-bit band as alpha, near infrared too. Real alpha is mostly opaque."""
    lit = band[band > 0]
    return not lit.size or bool((lit == lit.max()).mean() > 0.5)


def check_chip_size(width: int, height: int, name: str) -> None:
    if not 0 < width * height <= MAX_CHIP_PIXELS:
        raise ImageError(
            f"{name} has {width:,} × {height:,} pixels, and a chip's limit is {MAX_CHIP_PIXELS:,}. "
            "For a whole scene, make a map."
        )
