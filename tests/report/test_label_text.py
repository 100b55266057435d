"""Labels in any script reach pictures, and no label steers the terminal."""

import io

import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from rich.console import Console

from skyshot.datasets.classes import clean_label
from skyshot.report import fonts
from skyshot.report.figures import new_figure, plain
from skyshot.report.terminal import table
from skyshot.support.progress import console, log


def write_font(path, letters):
    """Each letter is a bar of its own height."""
    names, glyphs = [".notdef", *(f"uni{ord(letter):X}" for letter in letters)], {}
    for height, name in enumerate(names, 1):
        pen = TTGlyphPen(None)
        pen.moveTo((0, 0))
        for corner in ((0, 200 * height), (800, 200 * height), (800, 0)):
            pen.lineTo(corner)
        pen.closePath()
        glyphs[name] = pen.glyph()
    font = FontBuilder(1000)
    font.setupGlyphOrder(names)
    font.setupCharacterMap(dict(zip(map(ord, letters), names[1:], strict=True)))
    font.setupGlyf(glyphs)
    font.setupHorizontalMetrics(dict.fromkeys(names, (1000, 0)))
    font.setupHorizontalHeader(ascent=800, descent=-200)
    font.setupNameTable({"familyName": "Bars", "styleName": "Regular"})
    font.setupOS2(usWeightClass=400)
    font.setupPost()
    font.save(path)
    return str(path)


def drawn(label):
    figure = new_figure(2, 1)
    figure.subplots().set(yticks=[0], yticklabels=[plain(label)])
    figure.savefig(out := io.BytesIO(), format="raw")
    return out.getvalue()


@pytest.mark.filterwarnings("error:Glyph")
def test_a_script_is_drawn_with_a_system_font_or_spelled_out(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(
        fonts.font_manager, "findSystemFonts", lambda: [write_font(tmp_path / "a.ttf", "森草")]
    )
    for name in ("_system_fonts", "_family_with", "_advise"):
        monkeypatch.setattr(fonts, name, getattr(fonts, name).__wrapped__)
    assert plain("森") == " 森" and drawn("森") != drawn("草") and not caplog.text
    assert plain("é河") == " é<6CB3>" and "No font" in caplog.text


def test_escape_codes_are_spelled_out(capsys, caplog):
    label, shown = "a\x1b[2J\x9b\x07b", r"a\x1b[2J\x9b\x07b"
    Console().print(table([label], [[label]]))
    console.print(label)
    log.warning("%s", label)
    out, err = capsys.readouterr()
    assert (out.count(shown), err, caplog.messages) == (2, f"{shown}\n", [shown])
    assert clean_label(label) == shown and clean_label("\x1b[32mriver\x1b[0m\0") == "river"
