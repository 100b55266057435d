"""Reads tables as people and spreadsheets save them: CSV and workbooks."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import dropwhile, islice
from pathlib import Path
from typing import NamedTuple

from skyshot.support.errors import SkyshotError, UsageError, first_line, some, unknown
from skyshot.support.progress import log

DELIMITERS = ",;\t|"
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *WORKBOOK_SUFFIXES)
MAX_BYTES = 500_000_000
MAX_TITLE_ROWS = 30

Columns = Mapping[str, Sequence[str]]
"""Each column that is wanted, with the other headings that it may have."""


class Row(NamedTuple):
    place: str
    cells: dict[str, str]


class Line(NamedTuple):
    place: str
    """Where a user finds it: the file, and its line or row."""
    cells: list[str]


def read_table(path: Path, required: Columns, optional: Columns | None = None) -> list[Row]:
    """The rows under the first line that has every required heading."""

    def is_start(cells: list[str]) -> bool:
        headings = set(map(as_heading, cells))
        return all({name, *others} & headings for name, others in required.items())

    lines = find_table(path, is_start, f"the columns {', '.join(required)}")
    headings, positions = [as_heading(cell) for cell in lines[0].cells], {}
    for name, others in {**required, **(optional or {})}.items():
        if heading := next((each for each in (name, *others) if each in headings), None):
            if headings.count(heading) > 1:
                raise SkyshotError(f"{path} has two columns called {heading}. Remove one.")
            positions[name] = headings.index(heading)
    rows = []
    for place, line in under_header(path, lines):
        cells = {name: line[at] for name, at in positions.items()}
        for name in required:
            if not cells[name]:
                raise SkyshotError(f"{place} has no {name}. Fill it in, or remove the row.")
        for name, cell in cells.items():
            if name != "description":
                require_one_line(place, name, cell)
        rows.append(Row(place, cells))
    return rows


def find_table(
    path: Path, is_header: Callable[[list[str]], bool], wanted: str, sheet: str | None = None
) -> list[Line]:
    """The lines from the header on. `wanted` says in words what makes a header."""
    tables = {}
    for name, readings in _sheets(path, sheet).items():
        for lines in readings:
            if header := next(
                (line for line in islice(lines, MAX_TITLE_ROWS) if is_header(line.cells)), None
            ):
                tables[name] = [header, *lines]
                break
    if not tables:
        raise SkyshotError(f"{path} has no header row with {wanted}. Add one.")
    if len(tables) > 1:
        raise UsageError(
            f"{path} has such a table on several sheets: {some(tables, 20)}. "
            f"Keep one. For a table of shapes, {path}:{next(iter(tables))} chooses it."
        )
    return tables.popitem()[1]


def under_header(path: Path, lines: Sequence[Line]) -> list[Line]:
    """The lines after the first, each with a cell for every heading."""
    headings = [as_heading(cell) for cell in lines[0].cells]
    rows = []
    for place, cells in lines[1:]:
        if cells == ["```"] or (
            as_heading(cells[0]) == headings[0] and [*map(as_heading, cells)] == headings
        ):
            continue  # Pasted tables keep a fence, and joined ones repeat their header.
        if any(cells[len(headings) :]):
            raise SkyshotError(
                f"{place} has more cells than the header. Quote any cell that holds a separator."
            )
        rows.append(Line(place, (cells + [""] * len(headings))[: len(headings)]))
    if not rows:
        raise SkyshotError(f"{path} has a header and no rows. Add some.")
    return rows


def require_one_line(place: str, name: str, cell: str) -> None:
    """A quotation mark that is left open swallows the rows after it."""
    if "\n" in cell:
        raise SkyshotError(f"{place}: the {name} runs over several lines. Check its quotation marks.")


def read_lines(path: Path) -> list[Line]:
    """The lines of a table whose headings are not known, from the first that has several cells."""
    for readings in _sheets(path, None).values():
        for lines in readings:
            found = list(dropwhile(lambda line: sum(map(bool, line.cells)) < 2, lines))
            if found and len(found[0].cells) == max(len(line.cells) for line in found):
                return found
    raise SkyshotError(f"{path} is not a CSV table of two columns or more. Check its separators.")


def read_text(path: Path) -> str:
    """A file in UTF-8, or in one of the encodings that Excel saves."""
    from ftfy import guess_bytes

    try:
        text, encoding = guess_bytes(_read_bytes(path))
    except UnicodeDecodeError as error:
        raise SkyshotError(f'{path} is cut off, or is not text. Save it again as "CSV UTF-8".') from error
    if not encoding.startswith("utf"):
        log.info(
            f"{path} is read as {encoding.removeprefix('sloppy-').title()}. "
            'If its letters come out wrong, save it again as "CSV UTF-8".'
        )
    return text.removeprefix("\ufeff")


def as_heading(cell: str) -> str:
    """A column's name as it is matched, whatever its letter case and spacing."""
    return "_".join(cell.casefold().replace("-", " ").split())


def as_cell(value: object) -> str:
    """A value as a spreadsheet shows it. Spreadsheets, and columns with a gap, hold 1 as 1.0."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def _read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise SkyshotError(f"{path} is over the limit of {MAX_BYTES // 10**6} MB for a table. Split it.")
        return path.read_bytes()
    except OSError as error:
        raise SkyshotError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def _sheets(path: Path, chosen: str | None) -> dict[str, list[Iterator[Line]]]:
    """The ways to read each sheet. A CSV is one sheet, with a reading for each delimiter."""
    if path.suffix.lower() not in WORKBOOK_SUFFIXES:
        if chosen:
            raise UsageError(f"{path} has no sheets or layers. Give it without :{chosen}.")
        text = read_text(path)
        return {"": [_csv_lines(path, text, delimiter) for delimiter in DELIMITERS]}
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(_read_bytes(path)))
        if chosen and chosen not in book.sheet_names:
            raise unknown(f"sheet of {path}", chosen, book.sheet_names)
        names = [chosen] if chosen else book.sheet_names
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            for name in names
        }
    except CalamineError as error:
        raise SkyshotError(
            f"{path} cannot be read as a workbook ({first_line(error)}). Save it again, without a password."
        ) from error
    several = len(book.sheet_names) > 1
    return {
        name: [_filled(f"{path}:{name}, row" if several else f"{path}, row", enumerate(rows, 1))]
        for name, rows in sheets.items()
    }


def _csv_lines(path: Path, text: str, delimiter: str) -> Iterator[Line]:
    # One polygon's WKT can pass the module's own limit.
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        yield from _filled(f"{path}, line", ((reader.line_num, row) for row in reader))
    except csv.Error as error:
        raise SkyshotError(f"{path} is not a CSV table ({error}). Check its quotation marks.") from error


def _filled(prefix: str, rows: Iterable[tuple[int, Sequence[object]]]) -> Iterator[Line]:
    """The numbered rows that hold something."""
    for number, row in rows:
        if any(cells := [as_cell(value).strip() for value in row]):
            yield Line(f"{prefix} {number}", cells)
