"""Labelling a folder of chips: a table of path,label, and a grid of the model's answers that follows it."""

import io
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from skyshot.datasets.classes import ClassSpec
from skyshot.imagery.chips import Chip
from skyshot.imagery.display import Display
from skyshot.imagery.options import DEFAULT_OPTIONS, ReadOptions
from skyshot.imagery.search import find_images
from skyshot.labelling.files.chip_file import ChipFile
from skyshot.labelling.files.labels import Label
from skyshot.labelling.files.table import Change, ConflictError
from skyshot.labelling.jobs import explained
from skyshot.labelling.notes import collecting
from skyshot.labelling.searching import Search
from skyshot.labelling.session import Json, Session, Snapshot, review_of
from skyshot.support.errors import UsageError
from skyshot.support.files import atomic, check_output
from skyshot.support.progress import watching
from skyshot.support.text import visible

if TYPE_CHECKING:
    from skyshot.labelling.live_chips import LiveChips
    from skyshot.model.model import Model

THUMBNAIL, MOST_SHOWN, HITS = 224, 2000, 60


class ChipSession(Session):
    kind = "chips"
    actions = (*Session.actions, "set_labels", "grid", "find", "write_table")
    file: ChipFile

    def __init__(
        self,
        folder: Path,
        labels: Path,
        classes: ClassSpec | None = None,
        backbone: str | None = None,
        reading: ReadOptions = DEFAULT_OPTIONS,
    ) -> None:
        self.folder = folder.resolve()
        self.files = find_images([self.folder])
        self.chips = [Chip(file) for file in self.files]
        self.live: LiveChips | None = None
        self._fitted: Json = {"version": 0, "review": None, "failure": ""}
        self._search = Search(self.folder, backbone, reading, self._start)
        self._closed = threading.Event()
        super().__init__(self.folder.name, ChipFile(labels, self.files), classes, backbone, reading)
        self._worker = threading.Thread(target=self._as_opened(self._follow), daemon=True)
        self._worker.start()

    def about(self) -> Json:
        return super().about() | {"count": len(self.chips)}

    def inputs(self) -> list[Path]:
        return [*self.files, self.file.table.path, self.class_list.path]

    def close(self) -> None:
        super().close()
        self._closed.set()
        self.announce()
        self._worker.join()

    def _details(self, snapshot: Snapshot, with_labels: bool) -> Json:
        live = self.live
        seen, left = live.progress() if live else (0, 0)
        faults = live.faults if live else []
        notes = [f"{len(faults):,} of the chips cannot be used. {faults[0]}"] if faults else []
        return {"fit": self._fitted, "ready": bool(live), "seen": seen, "left": left, "notes": notes}

    def _follow(self) -> None:
        """Fit after each edit, and score in between."""
        with watching(lambda *_: None), collecting():
            while not self._closed.is_set():
                revision, snapshot = self._revision, self.snapshot
                try:
                    busy = self._advance(snapshot)
                except Exception as error:
                    self._fitted = {"version": snapshot.version, "review": None, "failure": explained(error)}
                    busy = True
                if busy:
                    self.announce()
                else:
                    self.wait(revision, 1)

    def _advance(self, snapshot: Snapshot) -> bool:
        from skyshot.labelling.live_chips import LiveChips

        if snapshot.version == self._fitted["version"]:
            return bool(self.live and not self._fitted["failure"] and self.live.step())
        if not self.live:
            self.live = LiveChips(self.chips, self.recipe())
            return True
        labels = {at: snapshot.class_of[label.text] for at, label in _by_chip(snapshot).items()}
        self.live.fit(labels, snapshot.classes)
        self.live.step()
        review = review_of(self.live.model.review if self.live.model else None, snapshot)
        self._fitted = {"version": snapshot.version, "review": review, "failure": ""}
        return True

    def thumbnail(self, position: int) -> bytes:
        display = self.live.display if self.live else Display().overridden(self.reading)
        picture, out = self._chip(position).picture(display), io.BytesIO()
        picture.thumbnail((THUMBNAIL, THUMBNAIL))
        picture.save(out, "JPEG", quality=90)
        return out.getvalue()

    def grid(
        self, tab: str, show: Literal["open", "labelled", "suspects"], each: int, more: dict[str, int]
    ) -> Json:
        """A group for each class, of `each` chips or as many as `more` says. One with no class comes last."""
        snapshot, live = self.current(), self.live
        labelled, names = _by_chip(snapshot), [row["label"] for row in snapshot.rows]
        suspects = (self._fitted["review"] or {}).get("suspects", [])
        looks = {each["key"]: each["looks"] for each in suspects}
        groups: dict[str, list[int]] = {name: [] for name in names}
        if show != "open":
            for at, label in reversed(labelled.items()):
                if show == "labelled" or label.key in looks:
                    groups[snapshot.class_of[label.text]].append(at)
        elif live and live.answers.any() and len(names) > 1:
            groups = {name: live.doubtful_first(name, list(labelled)).tolist() for name in names}
        else:
            order = np.random.default_rng(0).permutation(len(self.chips)).tolist()
            groups = {"": [at for at in order if at not in labelled]}
        return {
            "groups": [
                {
                    "label": name,
                    "count": len(rows),
                    "chips": [
                        self._shown(at, labelled.get(at), looks)
                        for at in rows[: min(more.get(name, each), MOST_SHOWN)]
                    ],
                }
                for name, rows in groups.items()
                if rows
            ]
        }

    def find(self, tab: str, text: str = "", like: list[int] | None = None) -> Json:
        """The chips without a label that suit a phrase, or are like these."""
        labelled, examples = _by_chip(self.current()), [self._chip(at).source for at in like or ()]
        hits = self._as_opened(lambda: self._search.find(text, examples, HITS + len(labelled)))()
        if hits is None:
            return {"job": self.job and self.job.id}
        rows = [hit.position for hit in hits if hit.position not in labelled][:HITS]
        return {"hits": [self._shown(at, None, {}) | {"confidence": None} for at in rows]}

    def _chip(self, position: int) -> Chip:
        if not 0 <= position < len(self.chips):
            raise UsageError("There is no such chip.")
        return self.chips[position]

    def _shown(self, at: int, label: Label | None, looks: dict[str, str]) -> Json:
        name = visible(self.files[at].relative_to(self.folder).as_posix())
        shown = {
            "chip": at,
            "name": name,
            "key": label and label.key,
            "looks": label and looks.get(label.key),
        }
        return shown | {"confidence": self.live and not label and self.live.confidence[at]}

    def set_labels(self, tab: str, chips: list[tuple[int, str | None, str | None]]) -> None:
        """Each is a chip, the key of the label that the page showed it with, and its new label or None."""
        with self._editing(tab) as (snapshot, changes, _):
            rows: dict[int, list[Label]] = {}
            for label in snapshot.labels:
                rows.setdefault(label.target, []).append(label)
            for at, (key, new) in {at: (key, new) for at, key, new in chips}.items():
                own = rows.get(at, [])
                keys: list[str | None] = [each.key for each in own if each.text]
                if not 0 <= at < len(self.chips) or key not in (keys or [None]):
                    raise ConflictError
                text = new and self._spelling(snapshot, new)
                changes += [
                    Change(each.record, each.record | self.file.fields(text) if text else None)
                    for each in own
                ]
                if text and not own:
                    changes.append(Change(None, self.file.new_record(at, text)))

    def fitted(self) -> Model:
        from skyshot.datasets.layouts import open_dataset
        from skyshot.workflows.fitting import Training
        from skyshot.workflows.models import model_from_names

        with self.lock:
            if not _by_chip(snapshot := self.current()):
                return model_from_names(snapshot.classes, self.backbone).reading(self.reading)
            dataset = open_dataset(self.file.table.path)
            training = Training(dataset.train, self.recipe(), dataset.files).among(self.class_list.path)
        return training.fit()

    def write_table(self, tab: str, name: str, overwrite: bool = False) -> None:
        """What `predict` gives for the folder."""
        path = self._output(name, (".csv",), overwrite)

        def write() -> str:
            from skyshot.report.predictions import columns_for, write_predictions

            check_output(path, overwrite, self.inputs())
            model = self.fitted()
            with (
                atomic(path) as draft,
                draft.open("w", encoding="utf-8", errors="surrogateescape", newline="") as out,
            ):
                failed = write_predictions(model, self.chips, out, columns_for(model, 1, None, 0))
            return f"Wrote {path}." + f" {failed:,} chips could not be read, and have no row." * bool(failed)

        self._start("Fitting the model", write)


def _by_chip(snapshot: Snapshot) -> dict[int, Label]:
    return {each.target: each for each in snapshot.labels if each.text and each.target is not None}
