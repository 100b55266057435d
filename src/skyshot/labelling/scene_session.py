"""Labelling a scene: shapes in a file, and a map of the view that follows them."""

import base64
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
import shapely
from PIL import Image
from pydantic import Field, FiniteFloat
from rasterio.windows import Window
from shapely.affinity import affine_transform

from skyshot.datasets.classes import ClassSpec
from skyshot.datasets.pixel_labels import PixelLabels, read_pixel_labels
from skyshot.datasets.shapes import CrsLike
from skyshot.datasets.training_places import TrainingPlaces
from skyshot.imagery.matching import open_for_fit
from skyshot.imagery.opening import SceneLike
from skyshot.imagery.options import DEFAULT_OPTIONS, ReadOptions
from skyshot.imagery.scenes import Scene
from skyshot.labelling.files.labels import Label
from skyshot.labelling.files.shape_file import ShapeFile
from skyshot.labelling.files.table import Change, ConflictError
from skyshot.labelling.jobs import Job
from skyshot.labelling.notes import collecting
from skyshot.labelling.picture import TILE, Picture, as_png
from skyshot.labelling.searching import Search
from skyshot.labelling.session import Json, Session, Snapshot, review_of
from skyshot.support.errors import UsageError
from skyshot.support.progress import watching

if TYPE_CHECKING:
    from skyshot.labelling.live_map import LiveMap, Painted
    from skyshot.model.model import Model

Point = tuple[FiniteFloat, FiniteFloat]
"""A column and a row."""
DOUBT_COLOUR, HITS = (255, 0, 200), 30


class _MaskKeeper(Scene):
    """Every refit asks which pixels hold data under all the labels, and in the view."""

    def __init__(self, scene: Scene) -> None:
        super().__init__(scene.source, scene.fill, scene.patches, scene.shift)
        self._packed = lru_cache(maxsize=1024)(
            lambda *place: np.packbits(scene.valid(Window(*place)), axis=1)
        )

    def valid(self, window: Window) -> np.ndarray:
        return np.unpackbits(self._packed(*window.flatten()), axis=1, count=window.width).view(bool)


class SceneSession(Session):
    kind = "scene"
    actions = (*Session.actions, "add", "move", "relabel", "delete", "view", "suggest", "find", "write_map")
    file: ShapeFile

    def __init__(
        self,
        scene: SceneLike,
        labels: str,
        classes: ClassSpec | None = None,
        backbone: str | None = None,
        reading: ReadOptions = DEFAULT_OPTIONS,
        field: str | None = None,
        crs: CrsLike = None,
    ) -> None:
        opened = open_for_fit([scene], reading, all_bands=True)
        self.place, self.scene = scene, _MaskKeeper(opened.scenes[0])
        self.opened, self.picture = replace(opened, scenes=[self.scene]), Picture(opened)
        self.loading: Job | None = None
        self._live: LiveMap | None = None
        self._fitted: tuple[int, Json] = 0, {}
        # One thread, so that one fit runs at a time and GDAL keeps what it has decoded.
        self._worker = ThreadPoolExecutor(1)
        self._search = Search(scene, backbone, reading, self._start)
        file = ShapeFile(labels, self.scene, field, crs)
        super().__init__(Path(self.scene.name).name, file, classes, backbone, reading)
        self.is_sample = any(map(_is_blank, self.snapshot.labels))
        """Whether the file had points that wait for an answer."""

    def about(self) -> Json:
        scene = self.scene
        return super().about() | {
            "width": scene.width,
            "height": scene.height,
            "metres": scene.metres,
            "tile": TILE,
            "bands": self.picture.bands(),
            "shown": self.opened.display.numbers(scene.layout, scene.name),
            "sample": self.is_sample,
        }

    def _details(self, snapshot: Snapshot, with_labels: bool) -> Json:
        details: Json = {"loading": self.loading and self.loading.state()}
        if with_labels:
            placed = [each for each in snapshot.labels if each.target is not None]
            details["labels"] = [
                {"key": each.key, "label": snapshot.class_of.get(each.text, ""), "shape": shape}
                for each, shape in zip(
                    placed, shapely.to_geojson([each.target for each in placed]), strict=True
                )
            ]
        return details

    def inputs(self) -> list[Path]:
        return [*self.scene.files, self.file.table.path, self.class_list.path]

    def close(self) -> None:
        super().close()
        if self.loading:
            self.loading.cancel()
            self.loading.wait()
        self._worker.shutdown(cancel_futures=True)

    # Edits

    def add(
        self,
        tab: str,
        label: str,
        points: Annotated[list[Point], Field(min_length=1)],
        kind: Literal["point", "line", "area"] = "point",
    ) -> None:
        shapes = self._drawn(points, kind)
        with self._editing(tab) as (snapshot, labels, _):
            text = self._spelling(snapshot, label)
            labels += [
                Change(None, record) for each in shapes for record in self.file.new_records(each, text)
            ]

    def move(self, tab: str, key: str, start: Point, end: Point) -> None:
        self._require_data(end)
        with self._editing(tab) as (snapshot, labels, _):
            found = _find(snapshot, key)
            labels.append(Change(found.record, self.file.moved(found, start, end)))

    def relabel(self, tab: str, key: str, label: str) -> None:
        with self._editing(tab) as (snapshot, labels, _):
            record = _find(snapshot, key).record
            labels.append(Change(record, record | self.file.fields(self._spelling(snapshot, label))))

    def delete(self, tab: str, key: str) -> None:
        with self._editing(tab) as (snapshot, labels, _):
            labels.append(self._removal(_find(snapshot, key)))

    def _removal(self, label: Label) -> Change:
        """A sample loses the answer and keeps the point, or it would no longer be random."""
        is_answer = self.is_sample and label.text
        return Change(label.record, label.record | self.file.fields("") if is_answer else None)

    def _drawn(self, points: list[Point], kind: str) -> list[shapely.Geometry]:
        if kind == "point":
            self._require_data(points[0])
            return [shapely.Point(np.floor(points[0]) + 0.5)]
        dimension = 1 if kind == "line" else 2
        if len(points) > dimension:
            shape = shapely.LineString(points) if kind == "line" else shapely.Polygon(points)
            frame = 0, 0, self.scene.width, self.scene.height
            whole = shapely.make_valid(shape, method="structure", keep_collapsed=False)
            if parts := [
                each for each in shapely.get_parts(shapely.clip_by_rect(whole, *frame)) if each.length
            ]:
                return parts
        raise UsageError(f"That {kind} covers none of the scene. Draw it again.")

    def _require_data(self, point: Point) -> None:
        column, row = point
        inside = 0 <= column < self.scene.width and 0 <= row < self.scene.height
        if not (inside and self.scene.valid(Window(int(column), int(row), 1, 1))[0, 0]):
            raise UsageError("The scene has no data there.")

    # The model

    def view(self, tab: str, left: int, top: int, right: int, bottom: int, doubt: bool = False) -> Json:
        """The map of these pixels, or what it waits for. While that is `encoding`, the page asks again."""
        left, top = max(0, left), max(0, top)
        width, height = min(right, self.scene.width) - left, min(bottom, self.scene.height) - top

        def look(live: LiveMap, snapshot: Snapshot) -> Json:
            if min(width, height) <= 0:
                return {}
            window = live.mappable(Window(left, top, width, height), len(snapshot.classes))
            done, total = live.encode(window)
            if done < total:
                return {"encoding": [done, total]}
            whole = window.width >= width and window.height >= height
            return {"map": self._overlay(live.paint(window), snapshot, doubt) | {"whole": whole}}

        return self._with_model(look)

    def suggest(self, tab: str, passed: list[int]) -> Json:
        return self._with_model(lambda live, _: {"place": live.suggest(passed)})

    def find(self, tab: str, text: str = "", like: str | None = None) -> Json:
        """The columns and rows of the places that suit a phrase, or are like the label with this key."""
        scene, shapes = self.scene, [_find(self.current(), like).target] if like else []
        if scene.crs:
            shapes = [affine_transform(each, scene.transform.to_shapely()) for each in shapes]
        hits = self._worker.submit(
            self._as_opened(lambda: self._search.find(text, shapes, HITS, scene.crs))
        ).result()
        if hits is None:
            return {"job": self.job and self.job.id}
        return {"hits": [(hit.column + 0.5, hit.row + 0.5) for hit in hits]}

    def load(self) -> Job:
        """Start to encode the sample that every fit needs. The picture does not wait for it."""

        def build() -> str:
            from skyshot.labelling.live_map import LiveMap

            self._live = LiveMap(self.opened, self.recipe())
            return ""

        with self.lock:
            self.loading = self.loading or Job("Loading the encoder", build, self.announce, self._context)
        self.announce()
        return self.loading

    def _with_model(self, use: Callable[[LiveMap, Snapshot], Json]) -> Json:
        if not (live := self._live):
            if not self.loading:
                self.load()
            return {"waiting": True}

        def work() -> Json:
            with watching(lambda *_: None):
                snapshot = self._refit(live)
                answer = {"version": snapshot.version, **self._fitted[1]}
                return answer | use(live, snapshot) if len(snapshot.classes) > 1 else answer

        return self._worker.submit(self._as_opened(work)).result()

    def _refit(self, live: LiveMap) -> Snapshot:
        file = self.file
        with collecting() as warnings:
            with self.lock:
                snapshot = self.current()
                if snapshot.version == self._fitted[0]:
                    return snapshot
                labels = PixelLabels([], TrainingPlaces())
                if _has_labels(snapshot):
                    labels = read_pixel_labels(file.table.source, [self.scene], file.field, file.crs)
            review = None
            if len(snapshot.classes) > 1:
                # A class that another program added an instant ago is met in the next fit.
                known = [mark for mark in labels.marks if mark.label in snapshot.class_of]
                marks = [mark._replace(label=snapshot.class_of[mark.label]) for mark in known]
                live.fit(replace(labels, marks=marks), snapshot.classes)
                review = live.model.review if live.model else None
        self._fitted = snapshot.version, {"review": review_of(review, snapshot), "notes": warnings}
        return snapshot

    def _overlay(self, painted: Painted, snapshot: Snapshot, doubt: bool) -> Json:
        window, positions, confidence = painted
        if doubt:
            image = Image.fromarray(confidence)
            # Clear where it is sure or has no data, and full where every class is as likely.
            most = 100 - 100 / len(snapshot.classes)
            alphas = [0, *(round(255 * min(1, (100 - percent) / most) ** 1.5) for percent in range(1, 101))]
            image.putpalette([part for alpha in alphas for part in (*DOUBT_COLOUR, alpha)], "RGBA")
        else:
            image = Image.fromarray(positions.astype(np.uint8))
            colours = "".join(f"{each.colour[1:] or '888888'}ff" for each in snapshot.classes)
            image.putpalette(bytes(4) + bytes.fromhex(colours), "RGBA")
        counts = np.bincount(positions.ravel(), minlength=len(snapshot.classes) + 1)[1:]
        metres = self.scene.source.ground(window)
        return {
            "image": "data:image/png;base64," + base64.b64encode(as_png(image)).decode(),
            "window": window.flatten(),
            "hectares": metres and metres**2 / 10_000 * counts.sum() / positions.size,
            "shares": [
                [each.label, count / max(1, int(counts.sum()))]
                for each, count in zip(snapshot.classes, counts.tolist(), strict=True)
            ],
        }

    # Outputs

    def fitted(self) -> Model:
        from skyshot.workflows.fitting import training_on_scene
        from skyshot.workflows.models import model_from_names

        file = self.file
        with self.lock:
            if not _has_labels(snapshot := self.current()):
                return model_from_names(snapshot.classes, self.backbone).reading(self.reading)
            training = training_on_scene(
                [self.place], file.table.source, file.field, None, self.recipe(), file.crs
            ).among(self.class_list.path)
        return training.fit()

    def write_map(self, tab: str, name: str, overwrite: bool = False) -> None:
        path = self._output(name, (".tif", ".tiff", ".gpkg", ".geojson"), overwrite)

        def write() -> str:
            from skyshot.mapping.maps import make_map
            from skyshot.mapping.options import MapOptions
            from skyshot.mapping.output.files import check_files, output_files

            check_files(output_files(path), overwrite, self.inputs())
            make_map(self.fitted(), [self.place], path, MapOptions(overwrite=overwrite))
            return f"Wrote {path}, with its preview and its areas."

        self._start("Fitting the model", write)


def _find(snapshot: Snapshot, key: str) -> Label:
    for label in snapshot.labels:
        if label.key == key:
            return label
    raise ConflictError


def _is_blank(label: Label) -> bool:
    return not label.text and label.target is not None and label.target.geom_type == "Point"


def _has_labels(snapshot: Snapshot) -> bool:
    return any(each.text and each.target is not None for each in snapshot.labels)
