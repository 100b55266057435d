"""The page's classes, in a class file beside the labels, which `fit` takes as its `classes=`."""

from collections.abc import Sequence
from dataclasses import asdict, fields
from pathlib import Path
from urllib.parse import quote

from skyshot.datasets.classes import ClassInfo, classes_of, label_order, parse_classes
from skyshot.labelling.files.csv_table import CsvTable
from skyshot.labelling.files.table import Change, Record
from skyshot.mapping.output.colours import choose_colours

# The rows are in the model's order. This column has the page's, so that a new class moves no other's key.
KEY = "key"
HEADINGS = [*(each.name for each in fields(ClassInfo)), KEY]


class ClassList(CsvTable):
    def __init__(self, labels: Path, layer: str = "") -> None:
        """Each layer that is asked for by name has classes of its own."""
        path = labels.with_name(".".join(filter(None, (labels.name, quote(layer, safe=" "), "classes.csv"))))
        wanted = f"the columns label, colour, {KEY}"
        super().__init__(path, lambda cells: {"label", "colour", KEY} <= set(cells), wanted, HEADINGS)

    def classes(self) -> list[ClassInfo]:
        """In the model's order, with the names that `fit` would give them."""
        labels = [record["label"] for record in self.records()]
        return parse_classes(self.path, classes_of(labels)) if labels else []

    def on_page(self) -> list[Record]:
        return sorted(self.records(), key=lambda record: label_order(record[KEY]))

    def adding(self, new: Sequence[ClassInfo]) -> list[Change]:
        """Each gets the next key, and a colour that it keeps."""
        last = max((int(each[KEY]) for each in self.records() if each[KEY].isdecimal()), default=0)
        colours = choose_colours([*self.classes(), *parse_classes(new)])[-len(new) :]
        return [
            Change(None, _record(each) | {"colour": colour, KEY: str(last + number)})
            for number, (each, colour) in enumerate(zip(new, colours, strict=False), start=1)
        ]

    def adopt(self, given: Sequence[ClassInfo]) -> None:
        """Put the classes that a user gave first and in their order, with what is said of them."""
        old = {record["label"]: record for record in self.records()}
        new = self.adding([each for each in given if each.label not in old])
        records = old | {change.after["label"]: change.after for change in new if change.after}
        first = [records.pop(each.label) | {k: v for k, v in _record(each).items() if v} for each in given]
        removals = [Change(record, None) for record in old.values()]
        super().apply([*removals, *(Change(None, record) for record in [*first, *records.values()])])

    def edit(self, changes: Sequence[Change]) -> list[Change]:
        """A sorted list stays sorted, as `fit` orders classes that it is not given."""
        records = self.records()
        return self.apply(changes, _order if records == sorted(records, key=_order) else None)


def _order(record: Record) -> tuple[bool, float, str]:
    return label_order(record["label"])


def _record(each: ClassInfo) -> Record:
    return {column: str(value or "") for column, value in asdict(each).items()}
