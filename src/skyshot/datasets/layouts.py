"""Opens labelled images: class folders, a table, a CoOp split file or a public set."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from skyshot.datasets.catalogue import Entry, entry_named, recognise
from skyshot.datasets.classes import (
    ClassInfo,
    classes_of,
    clean_label,
    from_label,
    label_order,
    match_classes,
    one_spelling,
    parse_classes,
)
from skyshot.datasets.label_tables import locate, read_label_sets, read_labels
from skyshot.datasets.labelled import Labelled
from skyshot.datasets.multi_labelled import MultiLabelled, require_single, split_labels
from skyshot.datasets.names import fold
from skyshot.datasets.tables import read_text
from skyshot.imagery.chips import Chip
from skyshot.imagery.search import images_under, is_clutter, is_image
from skyshot.support.errors import SkyshotError, some
from skyshot.support.progress import log

Items = list[tuple[Path, str]]

HELD_OUT_FOLDERS = ("test", "val", "valid", "validation")
# Where the CoOp data sets keep their images, seen from the split file.
IMAGE_FOLDERS = (".", "images", "Images", "2750")


@dataclass(frozen=True)
class Dataset:
    path: Path
    train: Labelled
    test: Labelled | None
    """None where the data comes unsplit."""
    files: list[Path]
    """Everything that the data consists of, which no output may replace."""
    name: str
    entry: Entry | None
    """The public data set that has these classes."""
    published_order: list[ClassInfo]
    """The classes as the data's own files order them, or else as the papers do."""


@dataclass(frozen=True)
class MultiLabelDataset:
    train: MultiLabelled
    test: MultiLabelled | None
    files: list[Path]
    name: str


def open_dataset(source: str | os.PathLike[str]) -> Dataset:
    """Images that have one label each."""
    dataset = _open(source)
    require_single(each.label for each in dataset.train.classes)
    return dataset


def open_multi_label_dataset(source: str | os.PathLike[str]) -> MultiLabelDataset:
    """Images that may have several labels. Outside a table, a class called `forest;river` stands for two."""
    path = Path(source)
    if not path.is_file() or path.suffix.lower() == ".json" or is_image(path.name):
        dataset = _open(source)
        train, test = _as_sets(dataset.train), _as_sets(dataset.test) if dataset.test else None
        return MultiLabelDataset(train, test, dataset.files, dataset.name)
    labels, columns = read_label_sets(path)
    data, files = MultiLabelled.of(map(Chip, labels), list(labels.values()), columns), [path, *labels]
    for file in path.parent.iterdir():
        if file.name.lower() == "classes.csv" and file != path:
            data, files = data.among(_described(data.classes, file)), [*files, file]
    return MultiLabelDataset(data, None, files, path.parent.resolve().name)


def _as_sets(data: Labelled) -> MultiLabelled:
    parts = [split_labels(each.label) for each in data.classes]
    listed = [label for own in parts for label in own]
    sets = MultiLabelled.of(data.chips, [parts[target] for target in data.targets], listed)
    known = {each.label: each for each in data.classes}
    return replace(sets, classes=[known.get(each.label, each) for each in sets.classes])


def _open(source: str | os.PathLike[str]) -> Dataset:
    path = Path(source)
    entry = None if path.exists() else entry_named(os.fspath(source))
    if entry:
        path = _inner_folder(entry)
    elif not path.exists():
        raise SkyshotError(
            f"{path} does not exist. Give a folder of class folders, a CSV, a split file, "
            "or a name that `skyshot datasets` lists."
        )
    folder = path if path.is_dir() else path.parent
    beside = {each.name.lower(): each for each in folder.iterdir()}
    listing = beside.get("split.json") if path.is_dir() else path
    order: list[str] = []
    if listing is None:
        named_files = _named_by_class(entry, beside.values()) if entry else []
        train, test = (named_files, []) if named_files else _read_folders(path, beside)
    elif listing.suffix.lower() == ".json":
        train, test, order = _read_split(listing)
        if path.is_dir() and not entry:
            _announce_split(listing, train, test)
    elif is_image(listing.name):
        raise SkyshotError(
            f"{path} is one image. Add --labels, or give class folders, a CSV or a split file."
        )
    else:
        train, test = read_labels(listing), []
    if not order:
        spelled = iter(one_spelling([label for _, label in train + test]))
        train, test = ([(file, next(spelled)) for file, _ in part] for part in (train, test))
    labels = order or sorted({label for _, label in train + test}, key=label_order)
    classes = classes_of(labels)
    if class_file := (None if beside.get("classes.csv") == listing else beside.get("classes.csv")):
        classes = _described(classes, class_file)
    elif entry and entry.classes:
        classes = _catalogued(classes, entry)
    name = entry.name if entry else folder.resolve().name
    known = entry or recognise(classes, name)
    ordered = classes
    if known and known.classes and not (order or class_file):
        places = {fold(each.name): place for place, each in enumerate(known.classes)}
        ordered = sorted(classes, key=lambda each: places[fold(each.name)])

    def labelled(items: Items) -> Labelled:
        chips = (Chip(file) for file, _ in items)
        return Labelled.of(chips, (label for _, label in items), ordered if entry else classes)

    files = [file for file in (listing, class_file) if file] + [file for file, _ in train + test]
    return Dataset(path, labelled(train), labelled(test) if test else None, files, name, known, ordered)


def _inner_folder(entry: Entry) -> Path:
    """Where the classes are, below whatever folders the archive wraps them in."""
    folders = [entry.fetch().resolve()]
    for folder in folders:
        children, inner = sorted(folder.iterdir()), _class_folders(folder)
        names = [from_label(clean_label(each.name)) for each in inner]
        known = [match for match in match_classes(names, entry.classes or names) if match is not None]
        listed = {"split.json", "train"} & {each.name.lower() for each in children}
        if listed or len(known) > 2 or _named_by_class(entry, children):
            return folder
        folders += [each for each in inner if not each.is_symlink() or folder == folders[0]]
    raise SkyshotError(f"{entry.folder} holds no classes of {entry.title}. Unpack its archives there.")


def _named_by_class(entry: Entry, files: Iterable[Path]) -> Items:
    """Images in one folder, named as RSICD's are: `airport_1.jpg`."""
    labels = {each.label for each in entry.classes}
    items = ((file, file.stem.rpartition("_")[0]) for file in sorted(files) if is_image(file.name))
    return [(file, label) for file, label in items if label in labels]


def _catalogued(classes: list[ClassInfo], entry: Entry) -> list[ClassInfo]:
    """The catalogue's names and hierarchy, under the labels that this copy has."""
    matches = match_classes(classes, entry.classes)
    lacking = [each.label for at, each in enumerate(entry.classes) if at not in matches]
    if odd := lacking + [each.label for each, match in zip(classes, matches, strict=True) if match is None]:
        raise SkyshotError(
            f"The classes in {entry.folder} differ from those of {entry.title}: {some(odd)}. "
            "Complete the copy, or give it by its path."
        )
    return [
        replace(entry.classes[match or 0], label=each.label)
        for each, match in zip(classes, matches, strict=True)
    ]


def _described(classes: list[ClassInfo], class_file: Path) -> list[ClassInfo]:
    """The class file's classes in its order, under the labels that the data spells them with."""
    described = parse_classes(class_file, classes)
    matches = match_classes(classes, described)
    if missing := [each.label for each, match in zip(classes, matches, strict=True) if match is None]:
        raise SkyshotError(f"{class_file} lacks the labels {some(missing)}. Add a row for each.")
    for each, match in zip(classes, matches, strict=True):
        if match is not None:
            described[match] = ClassInfo(**{**vars(described[match]), "label": each.label})
    return described


def _read_folders(folder: Path, children: dict[str, Path]) -> tuple[Items, Items]:
    names = {name for name, child in children.items() if child.is_dir() and not is_clutter(name)}
    held_out = next((children[name] for name in HELD_OUT_FOLDERS if name in names), None)
    if "train" in names and _is_split(children["train"], held_out):
        return _read_class_folders(children["train"]), _read_class_folders(held_out) if held_out else []
    if len(names) == 1 and len(_class_folders(inner := children[names.pop()])) > 1:
        raise SkyshotError(
            f"{folder} holds only the folder {inner.name}. If the classes are in it, give {inner}."
        )
    return _read_class_folders(folder), []


def _is_split(train: Path, held_out: Path | None) -> bool:
    """Whether a folder called train holds the training classes. It may be a class of railway trains, too."""
    inner = {child.name for child in _class_folders(train)}
    if not inner:
        return False
    beside = (
        each for each in _class_folders(train.parent) if each.name.lower() not in ("train", *HELD_OUT_FOLDERS)
    )
    others = [each.name for each in beside if images_under(each)]
    if not others:
        return True
    if held_out and inner & {child.name for child in _class_folders(held_out)}:
        log.warning(
            f"The classes are in {train} and {held_out}. Left out the folders beside them: {some(others)}."
        )
        return True
    if len(others) > 1 or len(inner) == 1 or any(is_image(child.name) for child in train.iterdir()):
        log.info(
            f"{train} is read as a class, like {some(others)}. If the classes are inside it, give {train}."
        )
        return False
    raise SkyshotError(
        f"{train} may be a class like {others[0]}, or hold the classes {some(sorted(inner))}. "
        f"If it holds them, give {train}. If it is a class, rename it."
    )


def _announce_split(file: Path, train: Items, test: Items) -> None:
    """A split file that was found, not asked for, decides over the folders beside it."""
    unused = len(set(images_under(file.parent)) - {image for image, _ in train + test})
    log.warning(
        f"{file} decides the images and their labels, not the folders: {len(train):,} to train on, "
        f"{len(test):,} to test on, and {unused:,} left out. To use the folders, rename it."
    )


def _class_folders(folder: Path) -> list[Path]:
    return sorted(child for child in folder.iterdir() if child.is_dir() and not is_clutter(child.name))


def _read_class_folders(folder: Path) -> Items:
    items = []
    for child in sorted(_class_folders(folder), key=lambda child: label_order(clean_label(child.name))):
        images = images_under(child)
        if not images:
            raise SkyshotError(f"The class folder {child} holds no images. Add some, or remove the folder.")
        items += [(image, clean_label(child.name)) for image in images]
    if not items:
        raise SkyshotError(f"{folder} has no class folders. Put each class's images in a folder of its name.")
    if loose := [each.name for each in folder.iterdir() if is_image(each.name) and not is_clutter(each.name)]:
        log.warning(f"Left out images that lie in {folder} and in no class folder: {some(loose)}.")
    return items


def _read_split(file: Path) -> tuple[Items, Items, list[str]]:
    text = read_text(file)
    try:
        split = json.loads(text)
        parts = [
            [(str(path), int(number), clean_label(name)) for path, number, name in rows]
            for rows in (split["train"], split.get("test", []))
        ]
    except (ValueError, KeyError, TypeError) as error:
        raise SkyshotError(
            f"{file} is not a CoOp split file. It needs the lists train and test, of [path, number, name]."
        ) from error
    pairs = sorted({(number, name) for part in parts for _, number, name in part})
    if not len(pairs) == len(dict(pairs)) == len({name for _, name in pairs}):
        raise SkyshotError(f"In {file}, class numbers and names do not pair one to one. Correct them.")
    roots = [file.parent / each for each in IMAGE_FOLDERS]
    train, test = ([(locate(path, roots, str(file)), name) for path, _, name in part] for part in parts)
    return train, test, [name for _, name in pairs]
