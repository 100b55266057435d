"""Reads a table of images and labels: one column of labels, or a column of 0 and 1 for each class."""

import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from skyshot.datasets.classes import clean_label
from skyshot.datasets.multi_labelled import split_labels
from skyshot.datasets.names import fold, whole_number
from skyshot.datasets.tables import Line, as_heading, find_table, require_one_line, under_header
from skyshot.imagery.search import is_image
from skyshot.support.errors import SkyshotError, UsageError, some
from skyshot.support.progress import log

PATH_HEADINGS = ("path", "file", "filename", "file_name", "filepath", "file_path", "image", "image_path")
LABEL_HEADINGS = ("label", "class", "class_name", "category", "labels")
MARKS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


def read_labels(table: Path) -> list[tuple[Path, str]]:
    """Each image with its one label."""
    header, rows = _read(table)
    if (column := _column(header, LABEL_HEADINGS)) is None:
        if _class_columns(header, rows):
            raise UsageError(
                f"{table} has a column for each class, so an image may have several labels. "
                "Give `multi_label=True`, or write each image's one label in a column called label."
            )
        raise SkyshotError(f"{table} has no header row with the columns path, label. Add one.")
    labels: dict[Path, str] = {}
    for file, (place, cells) in zip(_files(table, header, rows), rows, strict=True):
        if not (label := _label_cell(place, cells[column])):
            raise SkyshotError(f"{place} has no label. Fill it in, or remove the row.")
        if fold(labels.setdefault(file, label)) != fold(label):
            raise SkyshotError(
                f"{place}: {file} is labelled both {labels[file]!r} and {label!r}. "
                "Keep one, or allow several labels an image with `multi_label=True`."
            )
    return list(labels.items())


def read_label_sets(table: Path) -> tuple[dict[Path, list[str]], list[str]]:
    """Each image's labels, from all of its rows, and the classes that have a column."""
    header, rows = _read(table)
    columns: dict[str, int] = {}
    if (column := _column(header, LABEL_HEADINGS)) is not None:
        given = [split_labels(_label_cell(place, cells[column])) for place, cells in rows]
    elif columns := _class_columns(header, rows):
        marks = [_marks(label, at, rows) for label, at in columns.items()]
        given = [
            [label for label, shown in zip(columns, row, strict=True) if shown]
            for row in zip(*marks, strict=True)
        ]
        used = {*columns.values(), _column(header, PATH_HEADINGS)}
        if others := [cell for at, cell in enumerate(header.cells) if cell and at not in used]:
            log.warning(f"These columns do not hold 0 and 1, and are not read as classes: {some(others)}.")
    else:
        raise SkyshotError(
            f"{table} has no labels. Add a column called label, with ; between an image's labels, "
            "or a column of 0 and 1 for each class."
        )
    labels: dict[Path, list[str]] = {}
    for file, own in zip(_files(table, header, rows), given, strict=True):
        labels.setdefault(file, []).extend(own)
    return labels, list(columns)


def locate(written: str, roots: list[Path], place: str) -> Path:
    """A listed file, whichever system's slashes and accents it was written with."""
    for root in roots:
        for form in ("NFC", "NFD"):
            file = root / unicodedata.normalize(form, written.replace("\\", "/"))
            if os.path.isfile(file):  # noqa: PTH113 - unlike Path.is_file, it allows text too long for a path
                return file
    raise SkyshotError(f"{place}: {written} does not exist. Write paths as seen from {roots[0].absolute()}.")


def _read(table: Path) -> tuple[Line, list[Line]]:
    """The header and the rows. A table of two columns may lack the header."""

    def is_bare(cells: list[str]) -> bool:
        return len(cells) == 2 and is_image(cells[0])

    def is_start(cells: list[str]) -> bool:
        has_path = not set(PATH_HEADINGS).isdisjoint(map(as_heading, cells))
        return is_bare(cells) or (has_path and sum(map(bool, cells)) > 1)

    lines = find_table(table, is_start, "the columns path, label")
    if is_bare(lines[0].cells):
        lines.insert(0, Line(str(table), ["path", "label"]))
    return lines[0], under_header(table, lines)


def _column(header: Line, names: Sequence[str]) -> int | None:
    headings = [as_heading(cell) for cell in header.cells]
    name = next((name for name in names if name in headings), None)
    if name and headings.count(name) > 1:
        raise SkyshotError(f"{header.place} has two columns called {name}. Remove one.")
    return headings.index(name) if name else None


def _files(table: Path, header: Line, rows: Sequence[Line]) -> list[Path]:
    column, files = _column(header, PATH_HEADINGS) or 0, []
    for place, cells in rows:
        if not cells[column]:
            raise SkyshotError(f"{place} has no path. Fill it in, or remove the row.")
        require_one_line(place, "path", cells[column])
        files.append(locate(cells[column], [table.parent, Path()], place))
    return files


def _label_cell(place: str, cell: str) -> str:
    require_one_line(place, "label", cell)
    return clean_label(cell)


def _mark(cell: str) -> bool | None:
    return MARKS.get(whole_number(cell) or cell.casefold())


def _class_columns(header: Line, rows: Sequence[Line]) -> dict[str, int]:
    """The columns in which most filled cells are 0 or 1. Others hold such things as numbers and notes."""
    columns: dict[str, int] = {}
    for at, heading in enumerate(map(clean_label, header.cells)):
        filled = [_mark(cells[at]) for _, cells in rows if cells[at]]
        if heading and 2 * filled.count(None) < len(filled) and columns.setdefault(heading, at) != at:
            raise SkyshotError(f"{header.place} has two columns called {heading}. Remove one.")
    return columns


def _marks(label: str, column: int, rows: Sequence[Line]) -> list[bool]:
    """An empty cell is a 0 only where no 0 is written. Beside zeros it may mean that nobody looked."""
    marks = [_mark(cells[column]) for _, cells in rows]
    has_zeros = False in marks
    for mark, (place, cells) in zip(marks, rows, strict=True):
        if mark is None and (cells[column] or has_zeros):
            raise SkyshotError(f"{place} has {cells[column]!r} under {label}. Write 0 or 1.")
    return [bool(mark) for mark in marks]
