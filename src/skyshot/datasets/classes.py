"""Classes: the user's label, the name that CLIP reads, and a place in a hierarchy."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from skyshot.datasets.names import fold, is_number, readable_name, whole_number
from skyshot.datasets.tables import as_cell, read_table
from skyshot.support.errors import SkyshotError, UsageError, some
from skyshot.support.progress import log
from skyshot.support.text import visible

MAX_CLASSES = 10_000
MAX_NAME_LENGTH = 500
# A 16-bit map keeps 0 for nodata, and one more value for unsure.
MAX_CODE = 65_534
LEVELS = ("primary", "secondary")
KNOWN_FOLDER = Path(__file__).parent / "known"


@dataclass(frozen=True)
class ClassInfo:
    label: str
    name: str
    """Empty where the label is only a number and no name was given."""
    primary: str = ""
    secondary: str = ""
    subject: str = ""
    description: str = ""
    colour: str = ""
    """As #rrggbb. Empty where the map may choose."""
    code: int | None = None
    """The class's value in a map. None where the map may choose."""

    def __post_init__(self) -> None:
        if self.colour and not re.fullmatch(r"#[0-9a-fA-F]{6}", self.colour):
            raise SkyshotError(
                f"The colour of {self.label!r} is {self.colour!r}. Write it as #rrggbb, such as #1b7837."
            )
        if self.code is not None and not (type(self.code) is int and 1 <= self.code <= MAX_CODE):
            raise SkyshotError(
                f"The code of {self.label!r} is {self.code!r}. It is the class's value in the map, where "
                f"0 is nodata, so give a whole number from 1 to {MAX_CODE:,}."
            )


ClassSpec = str | os.PathLike[str] | Iterable[Any]
"""Names with commas between, a class file, a built-in class list, or a list of labels or of `ClassInfo`."""


def clean_label(label: object) -> str:
    """macOS spells accents its own way, and pasted text brings no-break spaces, colour codes and padding."""
    text = re.sub(r"\x1b\[[\d;]*m|\x00", "", as_cell(label))
    return visible(unicodedata.normalize("NFC", text).replace("\xa0", " ").strip())


def one_spelling(labels: Sequence[str]) -> list[str]:
    """Labels such as 1 and 1.0 are one class, under the shortest spelling among them."""
    distinct = sorted(set(labels), key=lambda label: (len(label), label))
    shortest: dict[str, str] = {}
    spelling = {label: shortest.setdefault(whole_number(label) or label, label) for label in distinct}
    if merged := [f"{label} as {same}" for label, same in spelling.items() if label != same]:
        log.info(f"A number is one class however it is written, so these are read alike: {some(merged)}.")
    return [spelling[label] for label in labels]


def label_order(label: str) -> tuple[bool, float, str]:
    return (False, float(label), label) if is_number(label) else (True, 0.0, label)


def from_label(label: str) -> ClassInfo:
    return ClassInfo(label, readable_name(label[:MAX_NAME_LENGTH]))


def classes_of(labels: Iterable[str]) -> list[ClassInfo]:
    """The classes of these labels, in their order. The labels of a well-known data set get its names."""
    distinct = list(dict.fromkeys(labels))
    _check_count(len(distinct))
    classes = [from_label(label) for label in distinct]
    for known in known_lists().values():
        by_name = {fold(readable_name(each.label)): each for each in known}
        if len(known) == len(classes) == len(by_name) and {fold(c.name) for c in classes} == set(by_name):
            return [replace(by_name[fold(each.name)], label=each.label) for each in classes]
    return classes


def parse_classes(spec: ClassSpec, known: Sequence[ClassInfo] = ()) -> list[ClassInfo]:
    """The classes that a user asked for. What they leave unsaid about a `known` class is filled in."""
    if isinstance(spec, str | os.PathLike):
        text = os.fspath(spec)
        if os.path.isfile(text):  # noqa: PTH113 - unlike Path.is_file, it allows text too long for a path
            return _completed(_read_class_file(Path(text)), known)
        if built_in := known_lists().get(text.lower().replace("-", "")):
            return list(built_in)
        looks_like_file = re.search(
            r"\.(csv|tsv|txt|json|xlsx?|ya?ml)$|^[^,]*[/\\][^,]*$", text, re.IGNORECASE
        )
        if looks_like_file or not isinstance(spec, str):
            raise UsageError(f"The class file {text} does not exist. Check the path.")
        spec = [word for word in text.split(",") if word.strip()]
    items: list[Any] = list(spec)
    _check_count(len(items))
    if all(isinstance(item, ClassInfo) for item in items):
        return _completed(items, known)
    labels = sorted(map(clean_label, items), key=label_order)
    return _completed([ClassInfo(label, "") for label in labels], [*known] or classes_of(labels))


def match_classes(classes: Sequence[ClassInfo], among: Sequence[ClassInfo]) -> list[int | None]:
    """Where each class stands in another list: by label, or else by name."""
    labels = {fold(each.label): index for index, each in enumerate(among)}
    matches = [labels.get(fold(each.label)) for each in classes]
    taken = set(matches)
    names = {fold(each.name): index for index, each in enumerate(among) if each.name and index not in taken}
    return [
        names.pop(fold(each.name or each.label), None) if match is None else match
        for each, match in zip(classes, matches, strict=True)
    ]


def base_half(classes: Sequence[ClassInfo]) -> list[ClassInfo]:
    """The classes that the base-to-new protocol fits on."""
    return list(classes[: (len(classes) + 1) // 2])


def renamed(classes: Sequence[ClassInfo], among: Sequence[ClassInfo]) -> str | None:
    """Describes the first numbered class with another name in the other list: it may be another class."""
    for each, match in zip(classes, match_classes(classes, among), strict=True):
        name = "" if match is None else among[match].name
        if is_number(each.label) and each.name and name and fold(each.name) != fold(name):
            return f"The label {each.label} is {each.name!r} here, and {name!r} in the model."
    return None


def check_classes(classes: Sequence[ClassInfo]) -> None:
    """Refuse a list that cannot be chosen among."""
    _check_count(len(classes))
    if len(classes) < 2:
        given = f"only {classes[0].label!r}" if classes else "none"
        raise UsageError(f"There must be at least two classes to choose among, and there is {given}.")
    labels: dict[str, str] = {}
    for each in classes:
        if not each.label:
            raise SkyshotError("A label is empty. Give every class one.")
        if max(len(each.label), len(each.name)) > MAX_NAME_LENGTH:
            raise SkyshotError(
                f"The class {each.label[:40]!r} passes the limit of {MAX_NAME_LENGTH} characters. Shorten it."
            )
        if (other := labels.get(fold(each.label))) is not None:
            raise SkyshotError(
                f"The labels {other!r} and {each.label!r} read the same. Merge them or tell them apart."
            )
        labels[fold(each.label)] = each.label
    _check_codes(classes)


def require_names(classes: Sequence[ClassInfo], also_read: Callable[[ClassInfo], str] | None = None) -> None:
    """Refuse classes that cannot be told apart by their names, and whatever else of them a method reads."""
    names: dict[tuple[str, ...], str] = {}
    for each in classes:
        if not each.name:
            raise SkyshotError(
                f"The class {each.label!r} has no name for CLIP to read, only a number. "
                "Give the names in a CSV of label,name with `classes=`."
            )
        key = (fold(each.name), also_read(each) if also_read else "")
        if names.setdefault(key, each.label) != each.label:
            raise SkyshotError(
                f"The classes {names[key]!r} and {each.label!r} are both named {each.name!r}. "
                "Give them different names in a CSV of label,name with `classes=`."
            )


def _completed(classes: list[ClassInfo], known: Sequence[ClassInfo]) -> list[ClassInfo]:
    completed = []
    for each, match in zip(classes, match_classes(classes, known), strict=True):
        fallback = from_label(each.label) if match is None else known[match]
        completed.append(replace(fallback, **{field: value for field, value in vars(each).items() if value}))
    return completed


def _read_class_file(path: Path) -> list[ClassInfo]:
    optional = {"name": ("class_name",), "primary": (), "secondary": (), "subject": (), "description": ()}
    rows = read_table(path, {"label": ()}, {**optional, "colour": ("color",), "code": ()})
    _check_count(len(rows))
    classes: dict[str, ClassInfo] = {}
    for place, cells in rows:
        if len(cells) == 1 and is_number(cells["label"]) and place == rows[0].place:
            raise SkyshotError(f"{path} has no column called name. Add it, with the words for each label.")
        each = _class_in(place, cells)
        if "_" in each.name or is_number(each.name):
            each = replace(each, name=readable_name(each.name))
        if classes.setdefault(each.label, each) != each:
            raise SkyshotError(f"{place} describes the label {each.label!r} a second time. Keep one row.")
    _check_codes(classes.values(), f"{path}: ")
    return list(classes.values())


def _class_in(place: str, cells: dict[str, str]) -> ClassInfo:
    fields: dict[str, Any] = {"name": "", **{field: clean_label(value) for field, value in cells.items()}}
    code = fields.get("code") or None
    fields["code"] = int(number) if code and len(code) < 20 and (number := whole_number(code)) else code
    fields["colour"] = fields.get("colour", "").lower()
    try:
        return ClassInfo(**fields)
    except SkyshotError as error:
        raise SkyshotError(f"{place}: {error}") from error


def _check_codes(classes: Iterable[ClassInfo], place: str = "") -> None:
    labels: dict[int, str] = {}
    for each in classes:
        if each.code and labels.setdefault(each.code, each.label) != each.label:
            raise SkyshotError(
                f"{place}The classes {labels[each.code]!r} and {each.label!r} both have the code "
                f"{each.code}. Give each its own."
            )


@cache
def known_lists() -> dict[str, list[ClassInfo]]:
    return {path.stem: _read_class_file(path) for path in sorted(KNOWN_FOLDER.glob("*.csv"))}


def _check_count(count: int) -> None:
    if count > MAX_CLASSES:
        raise SkyshotError(f"{count:,} classes are past the limit of {MAX_CLASSES:,}. Check the labels.")
