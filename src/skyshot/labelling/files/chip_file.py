"""A table of path,label for a folder of chips, which `fit` reads."""

import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from skyshot.datasets.classes import clean_label
from skyshot.datasets.label_tables import LABEL_HEADINGS, PATH_HEADINGS
from skyshot.datasets.multi_labelled import SEPARATOR
from skyshot.datasets.tables import as_heading
from skyshot.labelling.files.csv_table import CsvTable
from skyshot.labelling.files.labels import Label, LabelFile
from skyshot.labelling.files.table import Record, key_of
from skyshot.support.errors import UsageError
from skyshot.support.text import FORMULA_STARTS, visible


class ChipFile(LabelFile):
    def __init__(self, path: Path, files: Sequence[Path]) -> None:
        """`files` are absolute."""
        if path.suffix.lower() not in (".csv", ".tsv", ".txt"):
            raise UsageError(f"The labels of chips are kept in a .csv of path,label, not in {path.name}.")
        self.table = CsvTable(path, _is_header, "the columns path, label", ["path", "label"])
        self.files, self.folder = files, path.absolute().parent.resolve()
        self._positions = {_spelling(file): at for at, file in enumerate(files)}

    def read(self) -> list[Label]:
        columns = self.table.columns()
        self._path, self._label = _column(columns, PATH_HEADINGS), _column(columns, LABEL_HEADINGS)
        labels = []
        for record in self.table.records():
            at = self._position(record[self._path].strip().replace("\\", "/"))
            name = "" if at is None else str(self.files[at])
            labels.append(Label(key_of(record), record, clean_label(record[self._label]), name, at))
        if any(SEPARATOR in each.text for each in labels):
            raise UsageError(
                f"{self.table.path} gives chips several labels, and the page gives one. Use a new table."
            )
        return labels

    def fields(self, text: str) -> Record:
        if SEPARATOR in text:
            raise UsageError(f"In a table of chips, {SEPARATOR} parts labels. Name the class without it.")
        return {self._label: text}

    def new_record(self, position: int, text: str) -> Record:
        file = self.files[position]
        near = file.anchor == self.folder.anchor
        path = Path(os.path.relpath(file, self.folder) if near else file).as_posix()
        if path != visible(path) or path != path.encode(errors="replace").decode():
            raise UsageError(f"The name {visible(path)!a} cannot stand in a table. Rename the file.")
        return {
            self._path: f"./{path}" if path.startswith((*FORMULA_STARTS, " ")) else path,
            self._label: text,
        }

    def _position(self, written: str) -> int | None:
        """As seen from the table or else from here, and through any link to a folder."""
        for root in (self.folder, Path.cwd()):
            file = root / written
            if (at := self._positions.get(_spelling(file))) is not None:
                return at
            if (at := self._positions.get(_spelling(file.parent.resolve() / file.name))) is not None:
                return at
        return None


def _spelling(file: Path) -> str:
    return unicodedata.normalize("NFC", os.path.normpath(file))


def _column(cells: Sequence[str], names: Sequence[str]) -> str:
    return next((cell for name in names for cell in cells if as_heading(cell) == name), "")


def _is_header(cells: list[str]) -> bool:
    return bool(_column(cells, PATH_HEADINGS) and _column(cells, LABEL_HEADINGS))
