"""Decides which of an image's bands are shown as red, green and blue."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from skyshot.support.errors import ImageError, UsageError

Bands = tuple[int, ...]
"""Three band numbers, counted from 1, or one for grey."""

COLOURS = ("red", "green", "blue")
PRESETS = {
    "sentinel2": (4, 3, 2),
    **dict.fromkeys(("landsat4", "landsat5", "landsat7"), (3, 2, 1)),
    **dict.fromkeys(("landsat8", "landsat9"), (4, 3, 2)),
    "naip": (1, 2, 3),
}
# A stack of fewer bands than these may have dropped the first, which would shift every number.
FULL_STACKS = {"sentinel2": 12, "landsat4": 6, "landsat5": 6, "landsat7": 6, "landsat8": 7, "landsat9": 7}
# Heat, quality flags, angles and the panchromatic band.
AUXILIARY = re.compile(
    r"(?<![a-z])(lwir|tirs?|thermal|temperature|st(?=_)|vcid|qa|bqa|quality|scl|f?mask|datamask|msk|clm|clp|"
    r"alpha|pan|panchromatic|tci|aot|wvp|opacity|[sv][az]a)(?![a-z])"
)
MOST_MULTISPECTRAL = 16


@dataclass(frozen=True)
class Layout:
    """What an image says about its bands."""

    colours: Sequence[str]
    """GDAL's colour interpretation of each band."""
    dtype: str
    names: Sequence[str | None] = ()
    metres: float | None = None
    in_order: bool = True
    """False for separate files, whose order says nothing of their colours."""

    @property
    def is_grey(self) -> bool:
        return list(self.colours[1:]) in ([], ["alpha"])

    @property
    def is_sentinel2(self) -> bool:
        """All 13 bands, or 12 without the cirrus band, at the sensor's own resolution."""
        count = len(self.colours)
        fits = count == 13 if self.metres is None else count in (12, 13) and 8 < self.metres < 22
        return fits and self.dtype in ("int16", "uint16")

    @property
    def may_be_sentinel2(self) -> bool:
        """Also a few of its bands, by their names or their resolution."""
        named = any(re.fullmatch(r"B(0?[2-8]|8A)", name or "") for name in self.names)
        sized = self.metres is not None and 8 < self.metres < 22
        return len(self.colours) >= 3 and (self.is_sentinel2 or sized or (named and self.metres is None))

    def is_auxiliary(self, number: int) -> bool:
        """Whether a band's name says that it holds no reflected light of one colour."""
        name = self.names[number - 1] if number <= len(self.names) else None
        return bool(AUXILIARY.search((name or "").lower()))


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
        bands = _by_colour(layout) or (None if asked == "naip" else _by_number(layout, PRESETS[asked]))
        if bands is None and (count in (3, 4) if asked == "naip" else count >= FULL_STACKS[asked]):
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
    """A product may lack some of its sensor's bands, and a stack may have an empty one."""
    if missing := [number for number in wanted if number not in present]:
        raise ImageError(f"{name} has no data in band {missing[0]}. Check its files, or correct `bands=`.")


def natural_bands(layout: Layout) -> Bands | None:
    """The true-colour bands, where the image leaves no doubt."""
    colours = list(layout.colours)
    # Names come first: GDAL calls the first three bands of many a file red, green and blue unasked.
    if named := named_bands(layout):
        return named
    if layout.is_grey:
        return (1,)
    if not layout.in_order:
        return None
    if len(colours) > 3 and sum(map(bool, _sensor_bands(layout))) >= 3:
        return PRESETS["sentinel2"] if layout.is_sentinel2 and _only_counts(layout) else None
    if all(colour in colours for colour in COLOURS):
        return tuple(colours.index(colour) + 1 for colour in COLOURS)
    if len(colours) == 3:
        return (1, 2, 3)
    return PRESETS["sentinel2"] if layout.is_sentinel2 else None


def named_bands(layout: Layout) -> Bands | None:
    """The true-colour bands, where the bands' names tell them."""
    if not any(layout.names):
        return None
    if by_colour := _by_colour(layout):
        return by_colour
    names, numbers = [(name or "").strip().lower() for name in layout.names], set(_sensor_bands(layout))
    # On Landsat 7 and earlier, red is B3 and B6 is heat.
    surface = {name[4:5] for name in names if name.startswith("sr_b")}
    if (
        any(name.startswith(("st_b6", "b6_vcid", "sr_atmos")) for name in names)
        or surface == set("123")
        or ({"5", "7"} <= surface and "6" not in surface)
    ):
        return _by_number(layout, PRESETS["landsat7"])
    # These bands, or a zero in B04, show a later sensor.
    later = {"8a", "9", "10", "11", "12"} & numbers or any(
        name.startswith(("b04", "sr_b6")) for name in names
    )
    return _by_number(layout, PRESETS["landsat8"]) if later or "1" not in numbers else None


def false_colour(numbers: Sequence[int]) -> Bands:
    """Three bands to show where the true colours are unknown. Most stacks start at their bluest band."""
    if len(numbers) <= MOST_MULTISPECTRAL:
        return (tuple(numbers[:3][::-1]) * 3)[:3]
    return tuple(numbers[len(numbers) * share // 10] for share in (5, 3, 1))


def _by_colour(layout: Layout) -> Bands | None:
    """From names such as `red`, `Red band` and `nbart_red`."""
    names = [(name or "").strip().lower() for name in layout.names]
    if all(colour in names for colour in COLOURS):
        return tuple(names.index(colour) + 1 for colour in COLOURS)
    words = [set(re.findall("[a-z]+", name)) for name in names]
    plain = [set() if each & {"edge", "infra", "near", "coastal", "deep"} else each for each in words]
    found = [[number for number, each in enumerate(plain, 1) if colour in each] for colour in COLOURS]
    return tuple(each[0] for each in found) if all(len(each) == 1 for each in found) else None


def _by_number(layout: Layout, wanted: Bands) -> Bands | None:
    """From names such as `B4`, `B04` and `SR_B4`, given the sensor's numbers of red, green and blue."""
    numbers = _sensor_bands(layout)
    if _only_counts(layout) or not all(str(number) in numbers for number in wanted):
        return None
    return tuple(numbers.index(str(number)) + 1 for number in wanted)


def _only_counts(layout: Layout) -> bool:
    """Whether names such as b1 to b10 are a program's numbering of the stack, and not the sensor's."""
    count, first = len(layout.names), next(iter(layout.names), None) or ""
    if _sensor_bands(layout) != [str(number + 1) for number in range(count)] or "_b" in first.lower():
        return False
    # Landsat 8 has eleven bands. Ten are what is usually kept of Sentinel-2's, which start at B2.
    return not (first.startswith("B") and (count in (11, 12) or (first == "B01" and count < 10)))


def _sensor_bands(layout: Layout) -> list[str | None]:
    pattern = r"(?:sr_|st_)?b0?(8a|\d+)(?![0-9a-z])"
    matches = (re.match(pattern, (name or "").strip().lower()) for name in layout.names)
    return [match[1] if match else None for match in matches]
