"""Opens labelled images in any of their layouts: class folders, a table, or a CoOp split file."""

import json
import os
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from skyshot.datasets.classes import (
    ClassInfo,
    classes_of,
    clean_label,
    label_order,
    match_classes,
    parse_classes,
)
from skyshot.datasets.labelled import Labelled
from skyshot.datasets.tables import read_table, read_text
from skyshot.imagery.chips import Chip
from skyshot.imagery.search import images_under, is_clutter, is_image
from skyshot.support.errors import SkyshotError, some
from skyshot.support.progress import log

Items = list[tuple[Path, str]]

PATH_HEADINGS = ("file", "filename", "file_name", "filepath", "file_path", "image", "image_path")
VALIDATION_FOLDERS = ("val", "valid", "validation")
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


def open_dataset(source: str | os.PathLike[str]) -> Dataset:
    path = Path(source)
    if not path.exists():
        raise SkyshotError(f"{path} does not exist. Give a folder of class folders, a CSV or a split file.")
    folder = path if path.is_dir() else path.parent
    beside = {each.name.lower(): each for each in folder.iterdir()}
    listing = beside.get("split.json") if path.is_dir() else path
    order: list[str] = []
    if listing is None:
        train, test = _read_folders(path, beside)
    elif listing.suffix.lower() == ".json":
        train, test, order = _read_split(listing)
    elif is_image(listing.name):
        raise SkyshotError(
            f"{path} is one image. Add --labels, or give class folders, a CSV or a split file."
        )
    else:
        train, test = _read_label_table(listing), []
    labels = order or sorted({label for _, label in train + test}, key=label_order)
    classes = classes_of(labels)
    class_file = beside.get("classes.csv")
    if class_file and class_file != listing:
        classes = _described(classes, class_file)

    def labelled(items: Items) -> Labelled:
        return Labelled.of((Chip(file) for file, _ in items), (label for _, label in items), classes)

    files = [file for file in (listing, class_file) if file] + [file for file, _ in train + test]
    return Dataset(path, labelled(train), labelled(test) if test else None, files)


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
    # A class may be called "train", too: only a folder that holds class folders is a split.
    if "train" in names and any(_class_folders(children["train"])):
        held_out = next((children[name] for name in ("test", *VALIDATION_FOLDERS) if name in names), None)
        return _read_class_folders(children["train"]), _read_class_folders(held_out) if held_out else []
    if len(names) == 1 and len(_class_folders(inner := children[names.pop()])) > 1:
        raise SkyshotError(
            f"{folder} holds only the folder {inner.name}. If the classes are in it, give {inner}."
        )
    return _read_class_folders(folder), []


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


def _read_label_table(table: Path) -> Items:
    columns = {"path": PATH_HEADINGS, "label": ("class", "class_name", "category")}
    labels: dict[Path, str] = {}
    for place, cells in read_table(table, columns, is_data=is_image):
        file, label = _locate(cells["path"], [table.parent, Path()], place), clean_label(cells["label"])
        if labels.setdefault(file, label) != label:
            raise SkyshotError(f"{place}: {file} is labelled both {labels[file]!r} and {label!r}. Keep one.")
    return list(labels.items())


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
    train, test = ([(_locate(path, roots, str(file)), name) for path, _, name in part] for part in parts)
    return train, test, [name for _, name in pairs]


def _locate(written: str, roots: list[Path], place: str) -> Path:
    """A listed file, whichever system's slashes and accents it was written with."""
    for root in roots:
        for form in ("NFC", "NFD"):
            file = root / unicodedata.normalize(form, written.replace("\\", "/"))
            if os.path.isfile(file):  # noqa: PTH113 - unlike Path.is_file, it allows text too long for a path
                return file
    raise SkyshotError(f"{place}: {written} does not exist. Write paths as seen from {roots[0].absolute()}.")
