"""Reads CSV tables as people and spreadsheets save them."""

import csv
import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import dropwhile, islice
from pathlib import Path
from typing import NamedTuple

from skyshot.support.errors import SkyshotError

DELIMITERS = ",;\t|"
MAX_BYTES = 500_000_000
MAX_TITLE_ROWS = 30

Columns = Mapping[str, Sequence[str]]
"""Each column that is wanted, with the other headings that it may have."""


class Row(NamedTuple):
    place: str
    cells: dict[str, str]


class Line(NamedTuple):
    place: str
    cells: list[str]


def read_table(
    path: Path,
    required: Columns,
    optional: Columns | None = None,
    is_data: Callable[[str], bool] | None = None,
) -> list[Row]:
    """The rows under the first line that has every required heading.

    With `is_data`, a table may lack headings: its first cell must then pass that test.
    """
    text = read_text(path)
    columns = {**required, **(optional or {})}
    for lines in _readings(path, text):
        for number, row in islice(lines, MAX_TITLE_ROWS):
            if is_data and is_data(row[0].strip()) and len(row) == len(required):
                return _rows(path, [(number, row), *lines], list(required), columns, required)
            headings = [as_heading(cell) for cell in row]
            if all({name, *others} & set(headings) for name, others in required.items()):
                return _rows(path, list(lines), headings, columns, required)
    raise SkyshotError(f"{path} has no header row with the columns {', '.join(required)}. Add one.")


def read_lines(path: Path) -> list[Line]:
    """The lines of a table whose headings are not known, from the first that has several cells."""
    for lines in _readings(path, read_text(path)):
        found = list(dropwhile(lambda line: sum(map(bool, line[1])) < 2, lines))
        if found and len(found[0][1]) == max(len(row) for _, row in found):
            return [Line(f"{path}, line {number}", [cell.strip() for cell in row]) for number, row in found]
    raise SkyshotError(f"{path} is not a CSV table of two columns or more. Check its separators.")


def _readings(path: Path, text: str) -> Iterator[Iterator[tuple[int, list[str]]]]:
    """The numbered lines that hold something, under each delimiter in turn."""

    def lines(delimiter: str) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        try:
            yield from ((reader.line_num, row) for row in reader if any(cell.strip() for cell in row))
        except csv.Error as error:
            raise SkyshotError(f"{path} is not a CSV table ({error}). Check its quotation marks.") from error

    return map(lines, DELIMITERS)


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise SkyshotError(f"{path} is over the limit of {MAX_BYTES // 10**6} MB for a table. Split it.")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise SkyshotError(f'{path} is not UTF-8 text. Save it again as "CSV UTF-8".') from error
    except OSError as error:
        raise SkyshotError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def as_heading(cell: str) -> str:
    """A column's name as it is matched, whatever its letter case and spacing."""
    return "_".join(cell.casefold().replace("-", " ").split())


def _rows(
    path: Path, lines: list[tuple[int, list[str]]], headings: list[str], columns: Columns, required: Columns
) -> list[Row]:
    positions = {}
    for name, others in columns.items():
        if heading := next((each for each in (name, *others) if each in headings), None):
            if headings.count(heading) > 1:
                raise SkyshotError(f"{path} has two columns called {heading}. Remove one.")
            positions[name] = headings.index(heading)
    rows = []
    for number, line in lines:
        place = f"{path}, line {number}"
        if [as_heading(cell) for cell in line] == headings or line == ["```"]:
            continue  # Tables that were joined repeat their header, and pasted ones keep a fence.
        if any(cell.strip() for cell in line[len(headings) :]):
            raise SkyshotError(
                f"{place} has more cells than the header. Quote any cell that holds a separator."
            )
        cells = {name: line[at].strip() if at < len(line) else "" for name, at in positions.items()}
        for name in required:
            if not cells[name]:
                raise SkyshotError(f"{place} has no {name}. Fill it in, or remove the row.")
        for name, cell in cells.items():
            if "\n" in cell and name != "description":
                raise SkyshotError(f"{place}: the {name} runs over several lines. Check its quotation marks.")
        rows.append(Row(place, cells))
    if not rows:
        raise SkyshotError(f"{path} has a header and no rows. Add some.")
    return rows
