"""A CSV file that keeps its title, its delimiter, its line ends and its other columns."""

import codecs
import csv
import io
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from skyshot.datasets.tables import DELIMITERS, MAX_TITLE_ROWS, Line, read_text, under_header
from skyshot.labelling.files.table import Change, Record, Table, changed, rewriting
from skyshot.support.errors import SkyshotError


class _Sheet(NamedTuple):
    rows: list[list[str]]
    """Every row of the file."""
    columns: list[str]
    data: list[int]
    """Which rows are records."""
    delimiter: str
    line_end: str

    def records(self) -> list[Record]:
        blank = dict.fromkeys(self.columns, "")
        return [blank | dict(zip(self.columns, self.rows[at], strict=False)) for at in self.data]


class CsvTable(Table):
    def __init__(
        self, path: Path, is_header: Callable[[list[str]], bool], wanted: str, headings: Sequence[str]
    ) -> None:
        """`wanted` says in words what makes a header. A file that is missing is made, with `headings`."""
        self.path, self.is_header, self.wanted = path, is_header, wanted
        if not path.exists() or not path.stat().st_size:
            with rewriting(path) as draft:
                draft.write_text(",".join(headings) + "\n", encoding="utf-8")

    def columns(self) -> list[str]:
        return self._read().columns

    def records(self) -> list[Record]:
        return self._read().records()

    def apply(self, changes: Sequence[Change], order: Callable[[Record], Any] | None = None) -> list[Change]:
        """With `order`, the records are sorted by it afterwards."""
        with rewriting(self.path) as draft:
            sheet = self._read()
            blank = dict.fromkeys(sheet.columns, "")
            made = [Change(before, after and blank | after) for before, after in changes]
            records = changed(sheet.records(), made)
            if order:
                records = [*sorted(filter(None, records), key=order), *[None] * records.count(None)]
            rows: list[list[str] | None] = [*sheet.rows, *[None] * (len(records) - len(sheet.data))]
            for at, record in zip([*sheet.data, *range(len(sheet.rows), len(rows))], records, strict=True):
                rows[at] = [record[column] for column in sheet.columns] if record else None
            with draft.open("w", encoding=self._encoding(), newline="") as out:
                writer = csv.writer(out, delimiter=sheet.delimiter, lineterminator=sheet.line_end)
                writer.writerows(row for row in rows if row is not None)
        return made

    def _encoding(self) -> str:
        """Excel needs the mark to read as UTF-8 what it had saved in another encoding."""
        content = self.path.read_bytes()
        is_plain = content.decode(errors="ignore").encode() == content
        return "utf-8" if is_plain and not content.startswith(codecs.BOM_UTF8) else "utf-8-sig"

    def _read(self) -> _Sheet:
        text = read_text(self.path)
        csv.field_size_limit(max(csv.field_size_limit(), len(text)))
        for delimiter in DELIMITERS:
            reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
            try:
                rows = list(reader)
            except csv.Error as error:
                raise SkyshotError(f"{self.path} is not a CSV table ({error}). Check it.") from error
            every = (
                Line(f"{self.path}, row {at + 1}", [*map(str.strip, row)]) for at, row in enumerate(rows)
            )
            numbers, lines = {}, []
            for at, line in enumerate(every):
                if any(line.cells):
                    numbers[line.place] = at
                    lines.append(line)
            for start, header in enumerate(lines[:MAX_TITLE_ROWS]):
                if self.is_header(header.cells):
                    body = under_header(self.path, lines[start:]) if lines[start + 1 :] else []
                    data, line_end = (
                        [numbers[line.place] for line in body],
                        "\r\n" if "\r\n" in text else "\n",
                    )
                    return _Sheet(rows, _distinct(header.cells), data, delimiter, line_end)
        raise SkyshotError(f"{self.path} has no header row with {self.wanted}. Add one.")


def _distinct(headings: list[str]) -> list[str]:
    """A heading that is repeated gets trailing spaces, which no reader minds."""
    return [heading + " " * headings[:at].count(heading) for at, heading in enumerate(headings)]
