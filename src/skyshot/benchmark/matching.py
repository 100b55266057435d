"""Which classes of a target data set are the source's under another name."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from skyshot.datasets.classes import ClassInfo, clean_label
from skyshot.datasets.labelled import Labelled
from skyshot.datasets.names import fold, readable_name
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
    """For each target: the classes of the same name, unless the table says otherwise."""
    matches = {
        name: {each.label: same for each in classes if (same := _namesake(each, source))}
        for name, classes in targets.items()
    }
    if table is None:
        return matches
    first, *lines = read_lines(table)
    headings = [fold(cell) for cell in first.cells]
    everything = [each for classes in (source, *targets.values()) for each in classes]
    headed = set(headings) & {fold(name) for name in (source_name, *targets)}
    if not headed and any(_find(cell, everything) for cell in first.cells):
        headings, lines = [""] * len(headings), [first, *lines]
    own = headings.index(fold(source_name)) if fold(source_name) in headings else 0
    used = {at for line in (first, *lines) for at, cell in enumerate(line.cells) if cell}
    for name, column in _columns(table, headings, used - {own}, list(targets)).items():
        paired: dict[str, ClassInfo | None] = {}
        for line in lines:
            if len(line.cells) > column and line.cells[column]:
                ours = _named(line, own, source, source_name) if any(line.cells[own : own + 1]) else None
                theirs = _named(line, column, targets[name], name)
                if paired.setdefault(theirs.label, ours) != ours:
                    raise SkyshotError(f"{line.place} matches {theirs.label!r} to a second class. Keep one.")
        matches[name] = {label: same for label, same in (matches[name] | paired).items() if same}
    return matches


def in_source_terms(
    data: Labelled, matches: Matches, source: Sequence[ClassInfo], keep_others: bool
) -> Labelled:
    """A target's images, with matched classes as the source has them."""
    # Two data sets may number different things alike, so any other class goes by its name.
    uses = Counter([each.name for each in data.classes] + [each.label for each in source])
    others = {
        each.label: replace(each, label=each.name if uses[each.name] == 1 else f"{each.name} ({each.label})")
        for each in data.classes
        if keep_others
    }
    becomes = [(others | matches).get(each.label) for each in data.classes]
    kept = [
        (chip, new.label)
        for chip, target in zip(data.chips, data.targets, strict=True)
        if (new := becomes[target])
    ]
    classes = list(dict.fromkeys(each for each in becomes if each))
    return Labelled.of([chip for chip, _ in kept], [label for _, label in kept], classes)


def _columns(table: Path, headings: list[str], usable: set[int], targets: list[str]) -> dict[str, int]:
    """A target's column is the one with its name. The others share a lone column, or take theirs in order."""
    columns = {name: headings.index(fold(name)) for name in targets if fold(name) in headings}
    rest = [name for name in targets if name not in columns]
    free = sorted(usable - set(columns.values()))
    if rest and len(free) not in (1, len(rest)):
        raise SkyshotError(
            f"{table} has no column for {some(rest)}. Head a column with each data set's name."
        )
    return columns | dict(zip(rest, free * len(rest), strict=False))


def _namesake(info: ClassInfo, among: Sequence[ClassInfo]) -> ClassInfo | None:
    """The class of the same name. An equal label will do, unless it is a code that each names its way."""

    def likeness(other: ClassInfo) -> tuple[bool, bool, bool]:
        names = fold(info.name), fold(other.name)
        is_code = all(names) and fold(readable_name(info.label)) not in names
        return (
            bool(info.name) and names[0] == names[1],
            fold(info.label) == fold(other.label) and not is_code,
            (info.primary, info.secondary) == (other.primary, other.secondary),
        )

    best = max(among, key=likeness)
    return best if any(likeness(best)[:2]) else None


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
