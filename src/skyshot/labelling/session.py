"""What labelling a scene and labelling chips share: classes, edits with undo, and news for the page.

The files are the only state. An edit is written, and the page then shows what is read back.
"""

import threading
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from skyshot.datasets.classes import (
    MAX_NAME_LENGTH,
    ClassInfo,
    ClassSpec,
    classes_of,
    clean_label,
    label_order,
    match_classes,
    parse_classes,
)
from skyshot.datasets.names import fold, is_number
from skyshot.imagery.options import ReadOptions
from skyshot.labelling.files.class_list import ClassList
from skyshot.labelling.files.labels import Label, LabelFile
from skyshot.labelling.files.table import Change, ConflictError, Record
from skyshot.labelling.jobs import Job
from skyshot.labelling.notes import collecting
from skyshot.support.errors import SkyshotError, UsageError
from skyshot.support.files import check_output
from skyshot.support.text import FORMULA_STARTS

if TYPE_CHECKING:
    from skyshot.model.model import Model
    from skyshot.model.recipe import Recipe
    from skyshot.model.review import Review

Json = dict[str, Any]
# How often the files are looked at for the edits of other programs.
LOOK_SECONDS = 1


class Edit(NamedTuple):
    labels: Sequence[Change] = ()
    classes: Sequence[Change] = ()

    def reversed(self) -> Edit:
        return Edit(*([change.reversed() for change in changes] for changes in self))


@dataclass
class History:
    undo: list[Edit] = field(default_factory=list)
    redo: list[Edit] = field(default_factory=list)


class Snapshot(NamedTuple):
    """The files at one moment."""

    version: int
    labels: list[Label]
    classes: list[ClassInfo]
    """In the model's order."""
    rows: list[Record]
    """Of the class file, in the page's order."""
    class_of: dict[str, str]
    """From a label as the file spells it to its class's."""

    def of_class(self, label: str) -> list[Label]:
        return [each for each in self.labels if self.class_of.get(each.text) == label]


class ExistsError(UsageError):
    """The page asks before it replaces a file."""


class Session(ABC):
    kind: ClassVar[str]
    actions: ClassVar[tuple[str, ...]] = (
        *("add_class", "rename_class", "recolour_class", "delete_class"),
        *("undo", "redo", "save_model", "cancel"),
    )
    """The methods that the page may call. Each is told which tab calls, since a tab undoes its own edits."""

    def __init__(
        self,
        name: str,
        file: LabelFile,
        classes: ClassSpec | None,
        backbone: str | None,
        reading: ReadOptions,
    ) -> None:
        self.name, self.file, self.backbone, self.reading = name, file, backbone, reading
        self.lock = threading.RLock()
        """Held while the files are read or written."""
        self.job: Job | None = None
        self._context = copy_context()
        self._news, self._revision = threading.Condition(), 0
        self._histories: dict[str, History] = defaultdict(History)
        self._stamp: object = None
        self._problem = ""
        known = classes_of(sorted({each.text for each in file.read()} - {""}, key=label_order))
        given = [] if classes is None else parse_classes(classes, known)
        self.class_list = ClassList(file.table.path, file.layer)
        if given:
            self.class_list.adopt(given)
        self.snapshot = Snapshot(0, [], [], [], {})
        self.current()

    def recipe(self) -> Recipe:
        """As `fit` makes it. It imports torch, which the first picture does not wait for."""
        from skyshot.model.recipe import Recipe

        return Recipe(backbone=self.backbone or Recipe.backbone, reading=self.reading, speed=None)

    def _as_opened[Result](self, work: Callable[[], Result]) -> Callable[[], Result]:
        """Work for another thread, with what held when the session was opened, such as the precision."""
        return lambda: self._context.copy().run(work)

    def current(self) -> Snapshot:
        """The files as they are now."""
        with self.lock:
            if (stamp := (self.file.table.stamp(), self.class_list.stamp())) != self._stamp:
                with collecting():
                    self.snapshot = self._read()
                self._stamp = stamp
                self.announce()
            return self.snapshot

    def _read(self) -> Snapshot:
        labels, classes = self.file.read(), self.class_list.classes()
        found = classes_of(sorted({each.text for each in labels} - {""}, key=label_order))
        pairs = zip(found, match_classes(found, classes), strict=True)
        if new := {fold(each.label): ClassInfo(each.label, "") for each, match in pairs if match is None}:
            self.class_list.edit(self.class_list.adding(list(new.values())))
            classes = self.class_list.classes()
        matches = zip(found, match_classes(found, classes), strict=True)
        class_of = {each.label: classes[match].label for each, match in matches if match is not None}
        return Snapshot(self.snapshot.version + 1, labels, classes, self.class_list.on_page(), class_of)

    def announce(self) -> None:
        with self._news:
            self._revision += 1
            self._news.notify_all()

    def wait(self, revision: int, seconds: int) -> None:
        """Until there is news since this revision, or the time is up."""
        for _ in range(seconds // LOOK_SECONDS):
            self._look()
            with self._news:
                if self._news.wait_for(lambda: self._revision != revision, LOOK_SECONDS):
                    return

    def _look(self) -> None:
        try:
            self.current()
            problem = ""
        except (SkyshotError, OSError) as error:
            problem = str(error)
        if problem != self._problem:
            self._problem = problem
            self.announce()

    def state(self, tab: str = "", version: int = 0) -> Json:
        """All that the page shows. The labels are left out if it has this `version` of them."""
        self._look()
        revision, snapshot, history = self._revision, self.snapshot, self._histories[tab]
        counts = Counter(
            snapshot.class_of.get(each.text) for each in snapshot.labels if each.target is not None
        )
        return {
            "revision": revision,
            "version": snapshot.version,
            "problem": self._problem,
            "classes": [
                {
                    "label": row["label"],
                    "name": row["name"] * is_number(row["label"]),
                    "colour": row["colour"] or "#888888",
                    "count": counts[row["label"]],
                }
                for row in snapshot.rows
            ],
            "undo": bool(history.undo),
            "redo": bool(history.redo),
            "job": self.job and self.job.state(),
            **self._details(snapshot, snapshot.version != version),
        }

    def about(self) -> Json:
        """What never changes."""
        path = self.file.table.path
        return {
            "kind": self.kind,
            "name": self.name,
            "file": path.name,
            "stem": path.stem,
            "folder": str(path.absolute().parent),
        }

    @abstractmethod
    def _details(self, snapshot: Snapshot, with_labels: bool) -> Json: ...

    @abstractmethod
    def fitted(self) -> Model:
        """The model that `fit` makes from the label file and the class file."""

    @abstractmethod
    def inputs(self) -> list[Path]:
        """The files that no output may replace."""

    def close(self) -> None:
        """A job that is cancelled leaves no half-written file."""
        if self.job:
            self.job.cancel()
            self.job.wait()

    # Edits

    @contextmanager
    def _editing(self, tab: str) -> Iterator[tuple[Snapshot, list[Change], list[Change]]]:
        """Yield the files' content and two lists to fill, with changes to the labels and to the classes."""
        with self.lock, collecting():
            labels: list[Change] = []
            classes: list[Change] = []
            yield self.current(), labels, classes
            if labels or classes:
                history = self._histories[tab]
                history.undo.append(self._write(Edit(labels, classes)))
                history.redo.clear()

    def _write(self, edit: Edit) -> Edit:
        classes = self.class_list.edit(edit.classes) if edit.classes else []
        try:
            return Edit(self.file.table.apply(edit.labels) if edit.labels else [], classes)
        except Exception:
            if classes:
                self.class_list.edit(Edit(classes=classes).reversed().classes)
            raise
        finally:
            self._stamp = None  # Some file systems keep times too coarse to tell two edits apart.

    def undo(self, tab: str) -> None:
        self._step(self._histories[tab].undo, self._histories[tab].redo)

    def redo(self, tab: str) -> None:
        self._step(self._histories[tab].redo, self._histories[tab].undo)

    def _step(self, source: list[Edit], target: list[Edit]) -> None:
        with self.lock, collecting():
            if not source:
                return
            try:
                target.append(self._write(source[-1].reversed()))
            except ConflictError:
                source.pop()  # It can never apply again, and would bar the way to earlier ones.
                raise
            source.pop()

    def _spelling(self, snapshot: Snapshot, label: str) -> str:
        """A class's label as the file has it."""
        self._row(snapshot, label)
        return next((text for text, own in snapshot.class_of.items() if own == label), label)

    # Classes

    def add_class(self, tab: str, label: str) -> None:
        with self._editing(tab) as (snapshot, _, classes):
            classes += self.class_list.adding([ClassInfo(self._new_label(snapshot, label), "")])

    def rename_class(self, tab: str, label: str, to: str) -> None:
        with self._editing(tab) as (snapshot, labels, classes):
            row, to = self._row(snapshot, label), self._new_label(snapshot, to, label)
            classes.append(Change(row, row | {"label": to} | ({} if is_number(to) else {"name": ""})))
            fields = self.file.fields(to)
            labels += [Change(each.record, each.record | fields) for each in snapshot.of_class(label)]

    def recolour_class(self, tab: str, label: str, colour: str) -> None:
        with self._editing(tab) as (snapshot, _, classes):
            row = self._row(snapshot, label)
            classes.append(Change(row, row | {"colour": ClassInfo(label, "", colour=colour).colour.lower()}))

    def delete_class(self, tab: str, label: str) -> None:
        """With its labels."""
        with self._editing(tab) as (snapshot, labels, classes):
            classes.append(Change(self._row(snapshot, label), None))
            labels += [self._removal(each) for each in snapshot.of_class(label)]

    def _removal(self, label: Label) -> Change:
        return Change(label.record, None)

    def _row(self, snapshot: Snapshot, label: str) -> Record:
        for row in snapshot.rows:
            if row["label"] == label:
                return row
        raise ConflictError

    def _new_label(self, snapshot: Snapshot, text: str, replacing: str | None = None) -> str:
        label = clean_label(" ".join(text.split()))
        if not label or len(label) > MAX_NAME_LENGTH:
            raise UsageError(f"Give the class a name of 1 to {MAX_NAME_LENGTH} characters.")
        if label.startswith(FORMULA_STARTS) and not is_number(label):
            raise UsageError(f"A spreadsheet would run {label!r} as a formula. Start the name with a letter.")
        for each in snapshot.classes:
            if fold(each.label) == fold(label) and each.label != replacing:
                raise UsageError(f"There is a class {each.label!r} already. Choose another name.")
        self.file.fields(label)  # A column of numbers refuses a word.
        return label

    # Outputs

    def save_model(self, tab: str, name: str, overwrite: bool = False) -> None:
        path = self._output(name, (".safetensors",), overwrite)

        def save() -> str:
            from skyshot.model.storage import save_model

            check_output(path, overwrite, self.inputs())
            if not any(each.text and each.target is not None for each in self.current().labels):
                raise UsageError("A model is fitted on labels, and there are none yet. Add some.")
            save_model(self.fitted(), path)
            return f"Wrote {path}."

        self._start("Fitting the model", save)

    def cancel(self, tab: str) -> None:
        if self.job:
            self.job.cancel()

    def _output(self, name: str, suffixes: Sequence[str], overwrite: bool) -> Path:
        """The page writes only beside the label file."""
        if Path(name).name != name or name.startswith(".") or not name.isprintable() or {*name} & {*"\\:"}:
            raise UsageError("Give a file's name, without a folder. It is written beside the labels.")
        if not name.lower().endswith(tuple(suffixes)):
            raise UsageError(f"The name must end in {' or '.join(suffixes)}.")
        path = self.file.table.path.with_name(name)
        check_output(path, True, self.inputs())
        if path.exists() and not overwrite:
            raise ExistsError(f"{name} exists. Replace it, or choose another name.")
        return path

    def _start(self, title: str, work: Callable[[], str]) -> None:
        with self.lock:
            if self.job and self.job.status == "running":
                raise UsageError("Other work is under way. Wait for it, or cancel it.")
            self.job = Job(title, work, self.announce, self._context)
        self.announce()


def review_of(review: Review | None, snapshot: Snapshot) -> Json:
    """The left-out accuracy, and the labels that look wrong."""
    if review is None:
        return {"accuracy": None, "judged": 0, "suspects": []}
    keys = {each.name: each.key for each in snapshot.labels}
    suspects = [
        {"key": keys[each.image], "label": each.label, "looks": each.looks_like}
        for each in review.suspects
        if each.image in keys
    ]
    return {"accuracy": review.accuracy, "judged": review.judged, "suspects": suspects}
