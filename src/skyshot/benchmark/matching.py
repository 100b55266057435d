"""Which classes of a target data set are the source's under another name."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from skyshot.datasets.classes import ClassInfo, clean_label
from skyshot.datasets.labelled import Labelled
from skyshot.datasets.names import fold, is_number, readable_name
from skyshot.datasets.tables import Line, read_lines
from skyshot.support.errors import SkyshotError, some

Matches = dict[str, ClassInfo]
"""From a target's label to the source's class."""


def find_matches(
    source_name: str,
    source: Sequence[ClassInfo],
    targets: Mapping[str, Sequence[ClassInfo]],
    table: Path | None,
) -> dict[str, Matches]:
    """For each target: the classes of the same name, and those that the table pairs."""
    matches = {
        name: {each.label: same for each in classes if (same := _namesake(each, source))}
        for name, classes in targets.items()
    }
    if table is None:
        return matches
    first, *lines = read_lines(table)
    headings = [fold(cell) for cell in first.cells]
    if fold(source_name) not in headings and _find(first.cells[0], source):
        headings, lines = [""] * len(headings), [first, *lines]
    own = headings.index(fold(source_name)) if fold(source_name) in headings else 0
    for name, column in _columns(table, headings, own, list(targets)).items():
        paired: Matches = {}
        for line in lines:
            if len(line.cells) > max(own, column) and line.cells[own] and line.cells[column]:
                ours, theirs = (
                    _named(line, own, source, source_name),
                    _named(line, column, targets[name], name),
                )
                if paired.setdefault(theirs.label, ours) != ours:
                    raise SkyshotError(f"{line.place} matches {theirs.label!r} to a second class. Keep one.")
        matches[name] |= paired
    return matches


def in_source_terms(data: Labelled, matches: Matches, keep_others: bool) -> Labelled:
    """A target's images, with matched classes as the source has them."""
    # Two data sets may number different things alike, so any other class goes by its name.
    others = {
        each.label: replace(each, label=each.name or each.label) for each in data.classes if keep_others
    }
    becomes = [(others | matches).get(each.label) for each in data.classes]
    kept = [
        (chip, new.label)
        for chip, target in zip(data.chips, data.targets, strict=True)
        if (new := becomes[target])
    ]
    classes = list(dict.fromkeys(each for each in becomes if each))
    return Labelled.of([chip for chip, _ in kept], [label for _, label in kept], classes)


def _columns(table: Path, headings: list[str], own: int, targets: list[str]) -> dict[str, int]:
    """A target's column is the one with its name. The others share a lone column, or take theirs in order."""
    columns = {name: headings.index(fold(name)) for name in targets if fold(name) in headings}
    rest = [name for name in targets if name not in columns]
    free = [at for at in range(len(headings)) if at != own and at not in columns.values()]
    if rest and len(free) not in (1, len(rest)):
        raise SkyshotError(
            f"{table} has no column for {some(rest)}. Head a column with each data set's name."
        )
    return columns | dict(zip(rest, free * len(rest), strict=False))


def _namesake(info: ClassInfo, among: Sequence[ClassInfo]) -> ClassInfo | None:
    for each in among:
        if info.name and fold(each.name) == fold(info.name):
            return each
    labelled = (each for each in among if fold(each.label) == fold(info.label))
    return next((each for each in labelled if not (is_number(each.label) and each.name and info.name)), None)


def _find(word: str, among: Sequence[ClassInfo]) -> ClassInfo | None:
    known = {fold(each.name): each for each in among if each.name} | {
        fold(each.label): each for each in among
    }
    return known.get(fold(clean_label(word))) or known.get(fold(readable_name(word)))


def _named(line: Line, column: int, among: Sequence[ClassInfo], data: str) -> ClassInfo:
    if found := _find(line.cells[column], among):
        return found
    raise SkyshotError(
        f"{line.place}: {data} has no class {line.cells[column]!r}. Correct it, "
        "or give each data set a column of its own, headed with its name."
    )
