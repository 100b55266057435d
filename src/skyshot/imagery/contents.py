"""What a file, a product or a stack of files holds: where each band lies, and what it is called."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

Place = Path | str
"""A file or folder, or an http or https address."""


class Band(NamedTuple):
    address: str
    """What GDAL opens."""
    number: int = 1
    """Its number in that file."""
    to_reflectance: tuple[float, float] | None = None
    """A scale and an offset."""
    nodata: float | None = None


@dataclass(frozen=True)
class Contents:
    bands: dict[int, Band]
    names: Sequence[str | None]
    """Of every band that there could be, from 1."""
    colours: Sequence[str] = ()
    """GDAL's colour interpretation, where there is one."""
    is_product: bool = False
    """Whether a zero in any band is nodata, as in Sentinel-2's and Landsat's own files."""
    in_order: bool = True
    metadata: Sequence[Path] = ()
    """Other files that were read."""


def is_remote(place: object) -> bool:
    return isinstance(place, str) and bool(re.match(r"https?://", place, re.IGNORECASE))


def address_of(place: Place) -> str:
    return f"/vsicurl/{place}" if is_remote(place) else str(Path(place).absolute())


def name_of(place: Place) -> str:
    """For messages, without an address's password or token."""
    return re.sub(r"(?<=//)[^/]*@|\?.*", "", str(place)) if is_remote(place) else str(place)
