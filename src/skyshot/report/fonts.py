"""Finds fonts for the scripts that matplotlib's own lacks, such as Chinese, Thai and Hindi."""

from functools import cache
from pathlib import Path

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

from skyshot.support.progress import log


def families_for(text: str) -> list[str]:
    """The system's font families that a text needs, beside the usual one."""
    return list(dict.fromkeys(family for letter in _lacking(text) if (family := _family_with(letter))))


def drawable(text: str) -> str:
    """A letter that no font has becomes its code point, since empty boxes all look alike."""
    lost = {ord(letter): f"<{ord(letter):X}>" for letter in _lacking(text) if not _family_with(letter)}
    if lost:
        _advise()
    return text.translate(lost)


def _lacking(text: str) -> list[str]:
    if text.isascii():
        return []
    usual = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    return [letter for letter in text if not (letter.isascii() or usual.get_char_index(ord(letter)))]


@cache
def _family_with(letter: str) -> str | None:
    for file, letters in _system_fonts():
        if ord(letter) in letters:
            return _registered(file)
    return None


@cache
def _registered(file: str) -> str:
    # Matplotlib's own list is made once, and so lacks any font that was installed since.
    font_manager.fontManager.addfont(file)
    return FT2Font(file).family_name


@cache
def _system_fonts() -> list[tuple[str, frozenset[int]]]:
    """One upright face of each family with the letters that it has, the fullest first."""
    fonts: dict[str, tuple[str, frozenset[int]]] = {}
    for file in sorted(
        font_manager.findSystemFonts(), key=lambda file: ("Regular" not in file, len(file), file)
    ):
        try:
            font = FT2Font(file)
        except OSError, RuntimeError:
            continue
        # A last-resort font has a box for every letter.
        if font.scalable and font.family_name not in fonts and "lastresort" not in Path(file).name.lower():
            fonts[font.family_name] = file, frozenset(font.get_charmap())
    return sorted(fonts.values(), key=lambda font: -len(font[1]))


@cache
def _advise() -> None:
    log.warning(
        "No font on this computer has all the letters of the labels, so pictures show code points such as "
        "<68EE>. Install one for their script, such as Noto Sans CJK."
    )
