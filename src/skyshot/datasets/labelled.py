"""Chips with their classes, and the draws that the few-shot protocol makes from them."""

import random
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from skyshot.datasets.classes import ClassInfo, match_classes
from skyshot.imagery.chips import Chip
from skyshot.support.errors import SkyshotError, UsageError, some
from skyshot.support.progress import log


@dataclass(frozen=True)
class Labelled:
    chips: list[Chip]
    targets: list[int]
    """Each chip's position in `classes`."""
    classes: list[ClassInfo]
    """May include classes that have no chips."""
    guessed: int = 0
    """How many of the chips, at the end, a model labelled."""

    @staticmethod
    def of(chips: Iterable[Chip], labels: Iterable[str], classes: Sequence[ClassInfo]) -> Labelled:
        positions = {each.label: index for index, each in enumerate(classes)}
        return Labelled(list(chips), [positions[label] for label in labels], list(classes))

    def content(self) -> object:
        """Equal for the same pixels, classes and order, wherever the files lie."""
        return [chip.digest for chip in self.chips], self.targets, self.classes

    def counts(self) -> list[int]:
        """How many chips each class has."""
        counts = Counter(self.targets)
        return [counts[target] for target in range(len(self.classes))]

    def rows_by_class(self) -> dict[int, list[int]]:
        """In order of first appearance."""
        rows: dict[int, list[int]] = {}
        for row, target in enumerate(self.targets):
            rows.setdefault(target, []).append(row)
        return rows

    def with_guesses(self, guesses: Labelled) -> Labelled:
        """These chips, then those that a model labelled, among the classes that either has."""
        classes = list({each.label: each for each in [*self.present(), *guesses.present()]}.values())
        parts = self.among(classes), guesses.among(classes)
        return Labelled(
            parts[0].chips + parts[1].chips, parts[0].targets + parts[1].targets, classes, len(guesses.chips)
        )

    def present(self) -> list[ClassInfo]:
        """The classes that have chips."""
        return [self.classes[target] for target in sorted(set(self.targets))]

    def take(self, rows: Sequence[int]) -> Labelled:
        return Labelled([self.chips[row] for row in rows], [self.targets[row] for row in rows], self.classes)

    def among(self, classes: Sequence[ClassInfo]) -> Labelled:
        """The chips that belong to these classes, numbered by them."""
        matches = match_classes(self.classes, classes)
        kept = [
            (chip, match)
            for chip, target in zip(self.chips, self.targets, strict=True)
            if (match := matches[target]) is not None
        ]
        return Labelled([chip for chip, _ in kept], [target for _, target in kept], list(classes))

    def narrowed(self, classes: Sequence[ClassInfo]) -> Labelled:
        """As `among`, for a list that a user gave: says what is left out, and catches a misspelling."""
        kept, left = self.among(classes), labels_left_out(self.present(), classes)
        if left:
            count = len(self.chips) - len(kept.chips)
            log.warning(f"Left out {count} images whose labels are not among the classes: {some(left)}.")
        return kept

    def few_shot(self, shots: int, seed: int) -> Labelled:
        """The same draw as the CoOp protocol makes from the same list and seed."""
        if shots < 1:
            raise UsageError(f"The number of shots must be at least 1, not {shots}.")
        draw, by_class = random.Random(seed), self.rows_by_class()
        short = [
            f"{self.classes[t].label} ({len(rows)})" for t, rows in by_class.items() if len(rows) < shots
        ]
        if short:
            log.warning(
                f"These classes have fewer than {shots} images, and keep what they have: {some(short)}."
            )
        drawn = (draw.sample(rows, shots) if len(rows) >= shots else rows for rows in by_class.values())
        return self.take([row for rows in drawn for row in rows])

    def split(self) -> tuple[Labelled, Labelled]:
        """For data that comes unsplit: half of each class to train, a fifth unused, the rest to test."""
        draw, train, test = random.Random(0), [], []
        for rows in self.rows_by_class().values():
            draw.shuffle(rows)
            half = max(1, round(0.5 * len(rows)))
            train += rows[:half]
            test += rows[half + round(0.2 * len(rows)) :]
        return self.take(train), self.take(test)


def independent_groups(chips: Sequence[Chip]) -> list[int]:
    """A number for each chip, shared by those that an honest estimate must leave out together."""
    first: dict[str | int, int] = {}
    keys = (chip.digest if chip.group is None else chip.group for chip in chips)
    return [first.setdefault(key, row) for row, key in enumerate(keys)]


def labels_left_out(present: Sequence[ClassInfo], classes: Sequence[ClassInfo]) -> list[str]:
    """The data's labels that a user's list lacks. Refuses a misspelling, and a list that has none of them."""
    matches = match_classes(present, classes)
    left = [each.label for each, match in zip(present, matches, strict=True) if match is None]
    if len(left) == len(present):
        raise SkyshotError(
            f"None of the data's labels ({some(left)}) is among the classes "
            f"({some(each.label for each in classes)}). Give matching classes with `classes=`."
        )
    spare = [classes[index].label for index in set(range(len(classes))) - set(matches)]
    # Codes such as Type-052C and Type-052D are alike by design.
    for label in [label for label in left if not any(map(str.isdigit, label))][:100]:
        if close := get_close_matches(label, spare, n=1, cutoff=0.88):
            raise SkyshotError(f"The data has {label!r} and the classes have {close[0]!r}. Make them agree.")
    return left
