"""A table of text and figures, written as Markdown, CSV or LaTeX. In each, text stays text."""

import csv
import io
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from skyshot.report.predictions import as_text

LATEX_NAMES = {
    "\\": "textbackslash",
    "~": "textasciitilde",
    "^": "textasciicircum",
    "<": "textless",
    ">": "textgreater",
    "|": "textbar",
}


class Estimate(NamedTuple):
    mean: float
    deviation: float | None

    def __str__(self) -> str:
        return f"{self.mean:.2f}" + ("" if self.deviation is None else f" ± {self.deviation:.2f}")


class Sheet(NamedTuple):
    headings: list[str]
    rows: list[list[Any]]

    def cells(self) -> list[list[str]]:
        """The headings, then the rows, as people read them."""
        return [
            [f"{cell:.2f}" if isinstance(cell, float) else re.sub(r"[\r\n]+", " ", str(cell)) for cell in row]
            for row in (self.headings, *self.rows)
        ]


def as_markdown(sheet: Sheet) -> str:
    # An underscore inside a word is not markup.
    head, *rows = (
        [re.sub(r"[\\`*\[\]<>|&~$]|\b_|_\b", r"\\\g<0>", cell) for cell in row] for row in sheet.cells()
    )
    return "".join(f"| {' | '.join(row)} |\n" for row in (head, ["---"] * len(head), *rows))


def as_csv(sheet: Sheet) -> str:
    """Figures are plain numbers, and a deviation has a column of its own."""
    columns: list[list[Any]] = []
    for heading, *cells in zip(sheet.headings, *sheet.rows, strict=True):
        if any(isinstance(cell, Estimate) for cell in cells):
            means, deviations = zip(*(cell or ("", "") for cell in cells), strict=True)
            columns += [
                [heading, *means],
                [f"{heading} std", *("" if each is None else each for each in deviations)],
            ]
        else:
            columns.append([heading, *cells])
    headings, *rows = map(list, zip(*columns, strict=True))
    out = io.StringIO()
    csv.writer(out, lineterminator="\n").writerows(map(as_text, row) for row in Sheet(headings, rows).cells())
    return out.getvalue()


def as_latex(sheet: Sheet) -> str:
    def escaped(cell: str) -> str:
        named = re.sub(r"[\\~^<>|&%$#_{}]", lambda found: _latex_symbol(found[0]), cell)
        # After a line break, LaTeX would take a bracket or a star for the break's own argument.
        return re.sub(r"^[\[*]", r"{}\g<0>", named).replace("±", r"$\pm$")

    head, *rows = (" & ".join(map(escaped, row)) + r" \\" for row in sheet.cells())
    align = "".join(
        "l" if all(isinstance(cell, str) for cell in column) else "r"
        for column in zip(*sheet.rows, strict=True)
    )
    return "\n".join(
        [rf"\begin{{tabular}}{{{align}}}", r"\hline", head, r"\hline", *rows, r"\hline", "\\end{tabular}\n"]
    )


def _latex_symbol(character: str) -> str:
    return f"\\{LATEX_NAMES[character]}{{}}" if character in LATEX_NAMES else f"\\{character}"


WRITERS: dict[str, Callable[[Sheet], str]] = {".md": as_markdown, ".csv": as_csv, ".tex": as_latex}
