"""From data sets to a study: what a protocol fits on, and what it scores among which classes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from skyshot.benchmark.matching import find_matches, in_source_terms
from skyshot.benchmark.protocols import PROTOCOLS, Part, transfer
from skyshot.benchmark.study import Study
from skyshot.datasets.classes import ClassInfo, ClassSpec, base_half, parse_classes, require_names
from skyshot.datasets.labelled import Labelled
from skyshot.datasets.layouts import Dataset
from skyshot.support.errors import SkyshotError, UsageError, some, unknown
from skyshot.support.progress import log

# A target's name is a key of the results, beside these.
RESERVED_NAMES = ("source", "seed", "drawn", "joint_base")


def name_targets(targets: Sequence[Dataset]) -> dict[str, Dataset]:
    names = [each.name for each in targets]
    names = [each.path.stem if names.count(each.name) > 1 else each.name for each in targets]
    for name in names:
        if name in RESERVED_NAMES or names.count(name) > 1:
            raise UsageError(f"The results cannot tell the target {name!r} by its name. Rename its folder.")
    return dict(zip(names, targets, strict=True))


def check_protocol(protocol: str, has_targets: bool, has_match: bool) -> None:
    if protocol not in PROTOCOLS:
        raise unknown("protocol", protocol, PROTOCOLS)
    if PROTOCOLS[protocol] is transfer and not has_targets:
        raise UsageError(f"{protocol} needs data sets to test on. Give each with --target.")
    if PROTOCOLS[protocol] is not transfer and (has_targets or has_match):
        raise UsageError("--target and --match go with the protocols cross-dataset and domain.")


def plan_study(
    protocol: str,
    dataset: Dataset,
    targets: Mapping[str, Dataset],
    match: Path | None = None,
    classes: ClassSpec | None = None,
    transductive: bool = False,
) -> Study:
    train, test = _split(dataset, classes)
    fitted, parts = train.present(), {}
    if protocol == "base-to-new":
        fitted, test = _halve(dataset, train, test)
    elif targets:
        parts = _targets(protocol, dataset, train, targets, match)
    if protocol == "domain":
        shared = {each for part in parts.values() for each in part.test.classes}
        fitted = [each for each in fitted if each in shared]
        test = test.among(fitted)
    return Study(protocol, train, fitted, test, parts, transductive)


def _split(dataset: Dataset, classes: ClassSpec | None) -> tuple[Labelled, Labelled]:
    train, test = (dataset.train, dataset.test) if dataset.test else dataset.train.split()
    if classes is not None:
        train = train.narrowed(parse_classes(classes, train.classes))
    elif dataset.published_order != train.classes:
        log.info("The classes are those of a public data set, and are put in the papers' order.")
        train = train.among(dataset.published_order)
    if not (test := test.among(train.classes)).chips:
        raise SkyshotError(f"{dataset.path} leaves no images to test on. Add more to each class.")
    return train, test


def _halve(dataset: Dataset, train: Labelled, test: Labelled) -> tuple[list[ClassInfo], Labelled]:
    """The base classes, and the test images of both halves."""
    classes = train.classes
    require_names(classes, repr)
    counts = Counter(dataset.train.among(classes).targets + (test.targets if dataset.test else []))
    base, least = base_half(classes), dataset.entry.least_new_images if dataset.entry else 0
    new = [each for at, each in enumerate(classes) if at >= len(base) and counts[at] >= least]
    if len(new) < 2:
        raise SkyshotError(
            f"base-to-new needs two classes in each half, and the data has {len(base + new)} in all."
        )
    if not (test.among(base).chips and test.among(new).chips):
        raise SkyshotError(f"{dataset.path} has no test images of one half of its classes. Add some.")
    return base, test.among(base + new)


def _targets(
    protocol: str, dataset: Dataset, train: Labelled, targets: Mapping[str, Dataset], match: Path | None
) -> dict[str, Part]:
    """A target is scored on its test part, or whole if it comes unsplit."""
    listed = {name: target.train.classes for name, target in targets.items()}
    trained = {each.label: each for each in train.present()}
    # The table may name classes that --classes left out.
    source = list({each.label: each for each in (*dataset.train.classes, *train.classes)}.values())
    parts = {}
    for name, found in find_matches(dataset.name, source, listed, match).items():
        target, matches = (
            targets[name],
            {label: trained[each.label] for label, each in found.items() if each.label in trained},
        )
        test, spare = (
            in_source_terms(each, matches, source, protocol != "domain")
            for each in (target.test or target.train, target.train)
        )
        if protocol != "domain":
            require_names([each for each in test.classes if each not in source], repr)
        elif len(test.classes) < 2:
            raise SkyshotError(
                f"{name} shares fewer than two classes with {dataset.name}. Pair them with --match."
            )
        pairs = (
            label if label == same.label else f"{label} as {same.label}" for label, same in matches.items()
        )
        log.info(f"{name} shares these classes: {some(pairs, 30) or 'none'}.")
        parts[name] = Part(test, spare.chips if target.test else ())
    return parts
