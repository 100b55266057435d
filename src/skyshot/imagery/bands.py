"""Decides which of an image's bands are shown as red, green and blue."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from skyshot.support.errors import ImageError, UsageError

Bands = tuple[int, ...]
"""Three band numbers, counted from 1, or one for grey."""

COLOURS = ("red", "green", "blue")
PRESETS = {"sentinel2": (4, 3, 2), "landsat8": (4, 3, 2), "landsat9": (4, 3, 2), "naip": (1, 2, 3)}


@dataclass(frozen=True)
class Layout:
    """What an image says about its bands."""

    colours: Sequence[str]
    """GDAL's colour interpretation of each band."""
    dtype: str
    names: Sequence[str | None] = ()
    metres: float | None = None

    @property
    def is_grey(self) -> bool:
        return list(self.colours[1:]) in ([], ["alpha"])

    @property
    def is_sentinel2(self) -> bool:
        """All 13 bands, or 12 without the cirrus band, at the sensor's own resolution."""
        count = len(self.colours)
        fits = count == 13 if self.metres is None else count in (12, 13) and 8 < self.metres < 22
        return fits and self.dtype in ("int16", "uint16")


def parse_bands(asked: str | Sequence[int] | None) -> Bands | str | None:
    """Band numbers, or the name of a preset."""
    if asked is None:
        return None
    text = asked if isinstance(asked, str) else ",".join(map(str, asked))
    if (preset := re.sub(r"[\s_-]", "", text.lower())) in PRESETS:
        return preset
    if not re.fullmatch(r"[1-9]\d{0,3}(,[1-9]\d{0,3},[1-9]\d{0,3})?", text.replace(" ", "")):
        raise UsageError(
            f"The bands are three numbers from 1, such as 4,3,2, or {', '.join(PRESETS)}; not {text!r}."
        )
    return tuple(int(word) for word in text.split(","))


def choose_bands(layout: Layout, asked: Bands | str | None, name: str) -> Bands:
    count = len(layout.colours)
    if asked is None:
        bands = natural_bands(layout)
    elif isinstance(asked, str):
        bands = _by_name(layout, numbered_as_sentinel2=asked != "naip")
        # A stack of fewer bands may have dropped the first, which would shift every number.
        if bands is None and (
            count in (3, 4) if asked == "naip" else count >= (12 if asked == "sentinel2" else 7)
        ):
            bands = PRESETS[asked]
    else:
        bands = asked
    if bands is None:
        raise ImageError(
            f"{name} has {count} bands and does not say which are red, green and blue. Give their numbers, "
            f"as in `bands=(3, 2, 1)`, or the sensor of a full stack: `bands={'|'.join(PRESETS)}`."
        )
    if max(bands) > count:
        raise ImageError(f"{name} has {count} band(s), so there is no band {max(bands)}. Correct `bands=`.")
    return bands


def require_bands(wanted: Bands, present: Collection[int], name: str) -> None:
    """A product may lack some of its sensor's bands."""
    if missing := [number for number in wanted if number not in present]:
        raise ImageError(f"{name} holds no file of band {missing[0]}. Check the download.")


def natural_bands(layout: Layout) -> Bands | None:
    """The true-colour bands, where the image leaves no doubt."""
    colours = list(layout.colours)
    # Names come first: GDAL calls the first three bands of many a file red, green and blue unasked.
    if named := _by_name(layout, numbered_as_sentinel2=False):
        return named
    if len(colours) == 1 or colours[1:] == ["alpha"]:
        return (1,)
    if len(colours) > 3 and all(map(_sensor_band, layout.names or [None])):
        return None
    if all(colour in colours for colour in COLOURS):
        return tuple(colours.index(colour) + 1 for colour in COLOURS)
    if len(colours) == 3:
        return (1, 2, 3)
    return PRESETS["sentinel2"] if layout.is_sentinel2 else None


def _by_name(layout: Layout, numbered_as_sentinel2: bool) -> Bands | None:
    names = [(name or "").strip().lower() for name in layout.names]
    if all(colour in names for colour in COLOURS):
        return tuple(names.index(colour) + 1 for colour in COLOURS)
    numbers = [_sensor_band(name) for name in names]
    # On Landsat 7 and earlier, red is B3. These bands, or a zero in B04, show a later sensor.
    later = {"8a", "9", "10", "11", "12"} & set(numbers) or any(
        name.startswith(("b04", "sr_b6")) for name in names
    )
    if {"4", "3", "2"} <= set(numbers) and (numbered_as_sentinel2 or later or "1" not in numbers):
        return tuple(numbers.index(number) + 1 for number in "432")
    return None


def _sensor_band(name: str | None) -> str | None:
    match = re.match(r"(?:sr_|st_)?b0?(8a|\d+)(?![0-9a-z])", (name or "").lower())
    return match[1] if match else None
