"""Tables whose records have shapes: a CSV of coordinates and GeoJSON. GeoPackages have their own module."""

import json
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyogrio
import shapely

from skyshot.datasets.coordinates import WANTED, is_shape_header, shape_columns
from skyshot.datasets.names import whole_number
from skyshot.datasets.shapes import CrsLike, as_crs
from skyshot.datasets.tables import Line, read_text
from skyshot.labelling.files.csv_table import CsvTable
from skyshot.labelling.files.table import Change, Record, Table, changed, rewriting
from skyshot.support.errors import SkyshotError, first_line

# The key under which a GeoJSON record holds all of a feature but its properties. No column has this name.
FEATURE = "\0"


class Layer(Table):
    @property
    def source(self) -> str:
        """As `fit` takes it."""
        return str(self.path)

    def kind(self) -> str | None:
        """Point, LineString or Polygon, where it can hold only that."""
        return None

    @abstractmethod
    def crs(self) -> CrsLike:
        """The coordinate system that it states, while it has no shapes to read that with."""

    @abstractmethod
    def located(self, record: Record, geometry: Any) -> Record:
        """A record with this shape, which is in the file's coordinates."""


class CsvLayer(CsvTable, Layer):
    def __init__(self, path: Path, crs: CrsLike, field: str) -> None:
        super().__init__(path, is_shape_header, WANTED, [field, "wkt"])
        self.given = None if crs is None else as_crs(crs)

    def kind(self) -> str | None:
        return "Point" if len(self._where()[0]) == 2 else None

    def crs(self) -> CrsLike:
        is_given = self.given and self.given.is_geographic
        return "EPSG:4326" if self._where()[1] and not is_given else None

    def located(self, record: Record, geometry: Any) -> Record:
        columns, _ = self._where()
        if len(columns) == 2:
            return record | dict(zip(columns, map(repr, (geometry.x, geometry.y)), strict=True))
        # PostGIS writes SRID=4326;POINT(15 45).
        prefix = next(
            (each[columns[0]].rpartition(";")[0] for each in self.records() if each[columns[0]]), ""
        )
        return record | {columns[0]: f"{prefix};{geometry.wkt}".lstrip(";")}

    def _where(self) -> tuple[list[str], bool]:
        sheet, projected = self._read(), bool(self.given and not self.given.is_geographic)
        lines = [Line("", list(record.values())) for record in sheet.records()]
        positions, in_degrees = shape_columns(self.path, sheet.columns, lines, projected)
        return [sheet.columns[at] for at in positions], in_degrees


class GeoJsonLayer(Layer):
    def __init__(self, path: Path, field: str) -> None:
        self.path, self.field = path, field
        if not path.exists() or not path.stat().st_size:
            with rewriting(path) as draft:
                draft.write_text('{"type": "FeatureCollection", "features": []}\n', encoding="utf-8")

    def columns(self) -> list[str]:
        found = dict.fromkeys(key for record in self.records() for key in record if key != FEATURE)
        return list(found) or [self.field]

    def records(self) -> list[Record]:
        return [_record(feature) for feature in self._read()["features"]]

    def crs(self) -> CrsLike:
        return pyogrio.read_info(self.path)["crs"]

    def value(self, column: str, label: str) -> Any:
        holds_numbers = any(type(record.get(column)) in (int, float) for record in self.records())
        return int(label) if holds_numbers and whole_number(label) == label else label

    def located(self, record: Record, geometry: Any) -> Record:
        feature = {key: value for key, value in record.get(FEATURE, {}).items() if key != "bbox"}
        shape = json.loads(shapely.to_geojson(geometry))
        return record | {FEATURE: {"type": "Feature", **feature, "geometry": shape}}

    def apply(self, changes: Sequence[Change]) -> list[Change]:
        with rewriting(self.path) as draft:
            content = self._read()
            content.pop("bbox", None)  # A new shape may lie outside it.
            records = [_record(feature) for feature in content["features"]]
            numbers = [number for each in records if type(number := each[FEATURE].get("id")) is int]
            made = []
            for before, after in changes:
                # GDAL would give a feature without an id one that another has.
                if after and not before and numbers and after[FEATURE].get("id", numbers[0]) in numbers:
                    numbers.append(max(numbers) + 1)
                    after = after | {FEATURE: after[FEATURE] | {"id": numbers[-1]}}
                made.append(Change(before, after))
            content["features"] = [_feature(record) for record in changed(records, made) if record]
            draft.write_text(json.dumps(content, ensure_ascii=False) + "\n", encoding="utf-8")
        return made

    def _read(self) -> dict[str, Any]:
        try:
            content = json.loads(read_text(self.path))
            if all(isinstance(feature, dict) for feature in content["features"]):
                return dict(content)
            cause = "a feature is not an object"
        except (json.JSONDecodeError, KeyError, TypeError) as error:
            cause = first_line(error)
        raise SkyshotError(f"{self.path} is not a GeoJSON FeatureCollection ({cause}). Save it again as one.")


def _record(feature: dict[str, Any]) -> Record:
    rest = {key: value for key, value in feature.items() if key != "properties"}
    return {**(feature.get("properties") or {}), FEATURE: rest}


def _feature(record: Record) -> dict[str, Any]:
    return record[FEATURE] | {"properties": {key: value for key, value in record.items() if key != FEATURE}}
