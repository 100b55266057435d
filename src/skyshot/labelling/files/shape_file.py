"""A file of labelled shapes, read as `fit` reads it and edited in a scene's pixels."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely.affinity import translate

from skyshot.datasets.placing import from_pixels, to_pixels
from skyshot.datasets.shapes import CrsLike, Shapes, read_shapes, stated_crs
from skyshot.datasets.tables import as_heading
from skyshot.datasets.vectors import label_heading, labels_in
from skyshot.imagery.scenes import Scene
from skyshot.labelling.files.geopackage import GeoPackageLayer
from skyshot.labelling.files.labels import Label, LabelFile
from skyshot.labelling.files.layers import CsvLayer, GeoJsonLayer, Layer
from skyshot.labelling.files.table import Record, key_of
from skyshot.support.errors import SkyshotError, UsageError

# A file of points gets this many for a line or an area that is drawn.
POINTS_A_DRAWING = 8


class ShapeFile(LabelFile):
    table: Layer

    def __init__(self, source: str, scene: Scene, field: str | None = None, crs: CrsLike = None) -> None:
        self.scene, self.field, self.crs = scene, field, crs
        named = re.fullmatch(r"(.*?\.gpkg):([^/\\]+)", source, re.IGNORECASE)
        path, self.layer = named.groups() if named else (source, "")
        self.table = _open_layer(Path(path), self.layer, scene, crs, field or "label")

    def read(self) -> list[Label]:
        records, name = self.table.records(), self.table.source
        if records:
            shapes = read_shapes(name, self.crs)
        else:
            fields = [(column, ()) for column in self.table.columns()]
            crs = stated_crs(self.table.crs()) or stated_crs(self.crs)
            shapes = Shapes(name, np.empty(0, object), str, fields, crs, may_be_degrees=True)
        if len(shapes.geometries) != len(records):
            raise SkyshotError(f"{name} changed while it was read, or has rows that are not features.")
        heading = label_heading(shapes, self.field)
        columns = [column for column in self.table.columns() if as_heading(column) == heading]
        self._columns = [self.field] if self.field in columns else columns
        self._from_pixels, keys = from_pixels(shapes, self.scene), [*map(key_of, records)]
        self._written = dict(zip(keys, shapes.geometries, strict=True))
        placed = to_pixels(shapes, self.scene).by_owner()
        return [
            Label(keys[at], records[at], text, shapes.place(at), placed.get(at))
            for at, text in enumerate(labels_in(shapes, self.field))
        ]

    def fields(self, text: str) -> Record:
        return {column: self.table.value(column, text) for column in self._columns}

    def new_records(self, shape: Any, text: str) -> list[Record]:
        """For a shape in pixels, as the kind of shape that the file holds."""
        fields = self.fields(text)
        shapes = (shapely.transform(each, self._to_file) for each in _as_kind(shape, self.table.kind()))
        return [self.table.located(fields, each) for each in shapes]

    def moved(self, label: Label, start: tuple[float, float], end: tuple[float, float]) -> Record:
        """The shape as it is written is moved, so it keeps what lies beyond the scene."""
        before, after = self._to_file(np.array([start, end]))
        return self.table.located(label.record, translate(self._written[label.key], *(after - before)))

    def _to_file(self, pixels: np.ndarray) -> np.ndarray:
        if not np.isfinite(points := self._from_pixels(pixels)).all():
            raise UsageError(f"That place has no coordinates in the system of {self.table.source}.")
        return points.round(10)


def _open_layer(path: Path, layer: str, scene: Scene, crs: CrsLike, field: str) -> Layer:
    suffix = path.suffix.lower()
    if suffix == ".gpkg":
        return GeoPackageLayer(path, layer, scene.crs, field)
    if suffix in (".csv", ".tsv", ".txt"):
        return CsvLayer(path, crs, field)
    if suffix not in (".geojson", ".json"):
        raise UsageError(
            f"The page edits a .gpkg, .geojson or .csv file, and {path.name} is none. "
            "Save the labels as a GeoPackage, or name a new one."
        )
    if not scene.crs:
        raise UsageError(
            f"GeoJSON is in longitude and latitude, and {scene.name} has no coordinate system. "
            "Keep the labels in a .gpkg or a .csv."
        )
    return GeoJsonLayer(path, field)


def _as_kind(shape: Any, kind: str | None) -> list[Any]:
    """Shapes of one kind that label the same ground."""
    if kind in (None, shape.geom_type):
        return [shape]
    if kind == "Polygon":
        # Within the pixel that was clicked, or half a pixel to each side of a line.
        return [shape.buffer(0.45, cap_style="square", join_style="mitre")]
    points = _spread(shape)
    if kind == "Point":
        return list(shapely.points(points))
    return [shapely.LineString([(x - 0.25, y), (x + 0.25, y)]) for x, y in points]


def _spread(shape: Any) -> np.ndarray:
    """The middles of a few pixels from all over a shape."""
    if shape.geom_type == "Point":
        return shapely.get_coordinates(shape)
    shares = (np.arange(POINTS_A_DRAWING) + 0.5) / POINTS_A_DRAWING
    if shape.geom_type == "LineString":
        points = shapely.get_coordinates(shapely.line_interpolate_point(shape, shares, normalized=True))
    else:
        trials = np.random.default_rng(0).uniform(shape.bounds[:2], shape.bounds[2:], (1000, 2))
        inside = trials[shapely.contains_xy(shape, *(np.floor(trials) + 0.5).T)]
        points = np.vstack([shapely.get_coordinates(shape.representative_point()), inside])[:POINTS_A_DRAWING]
    return np.unique(np.floor(points), axis=0) + 0.5
