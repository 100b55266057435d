"""A layer of a GeoPackage, edited row by row in SQLite's transactions, as a GIS beside it does."""

import sqlite3
import struct
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyogrio
import shapely

from skyshot.datasets.names import whole_number
from skyshot.datasets.shapes import CrsLike, as_crs, choose_layer
from skyshot.labelling.files.layers import Layer
from skyshot.labelling.files.table import Change, ConflictError, Record, require_writable, rewriting
from skyshot.support.errors import SkyshotError, UsageError, first_line

KINDS = {"POINT": "Point", "LINESTRING": "LineString", "POLYGON": "Polygon"}
# By the three bits of a geometry's header that tell what its envelope holds.
ENVELOPE_BYTES = (0, 32, 48, 48, 64)
WAIT_SECONDS = 5


class GeoPackageLayer(Layer):
    def __init__(self, path: Path, name: str, crs: CrsLike, field: str) -> None:
        """A file or a layer that is missing is made, in this coordinate system and with this column."""
        self.path = path
        try:
            names = [each.casefold() for each, _ in pyogrio.list_layers(path)] if path.exists() else None
            if names is None or (name and name.casefold() not in names):
                self._create(name or "labels", crs, field)
            self.name = str(choose_layer(path, name))
        except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
            raise SkyshotError(f"{path} cannot be opened ({first_line(error)}). Check the file.") from error
        self.table = _quoted(self.name)
        with self._open() as db:
            self.shape_column, self.shape_type, self.srs, self.z = db.execute(
                "SELECT column_name, upper(geometry_type_name), srs_id, z FROM gpkg_geometry_columns "
                "WHERE table_name = ?",
                [self.name],
            ).fetchone()
            keys = [row["name"] for row in db.execute(f"PRAGMA table_info({self.table})") if row["pk"]]
        if len(keys) != 1 or not (self.kind() or self.shape_type == "GEOMETRY"):
            raise UsageError(f"{self.source} is a view or holds curves. Save it as a plain layer.")
        self.key = keys[0]

    @property
    def source(self) -> str:
        return f"{self.path}:{self.name}"

    def kind(self) -> str | None:
        return KINDS.get(self.shape_type.removeprefix("MULTI"))

    def crs(self) -> CrsLike:
        return pyogrio.read_info(self.path, layer=self.name)["crs"]

    def columns(self) -> list[str]:
        return [column for column in self._types() if column not in (self.key, self.shape_column)]

    def records(self) -> list[Record]:
        with self._open() as db:
            return [
                dict(row) for row in db.execute(f"SELECT * FROM {self.table} ORDER BY {_quoted(self.key)}")
            ]

    def value(self, column: str, label: str) -> Any:
        if self._types()[column].upper().startswith("TEXT"):
            return label
        if label and not whole_number(label):
            raise UsageError(
                f"The column {column} of {self.source} holds numbers, so {label!r} does not fit in it. "
                "Call the class by a number, and give it a name with `classes=`."
            )
        return int(whole_number(label) or 0) if label else None

    def located(self, record: Record, geometry: Any) -> Record:
        if self.shape_type.startswith("MULTI") and not geometry.geom_type.startswith("Multi"):
            geometry = getattr(shapely, f"Multi{geometry.geom_type}")([geometry])
        shape = shapely.to_wkb(shapely.force_3d(geometry) if self.z == 1 else geometry, flavor="iso")
        return record | {self.shape_column: struct.pack("<2sBBi", b"GP", 0, 1, self.srs) + shape}

    def apply(self, changes: Sequence[Change]) -> list[Change]:
        require_writable(self.path)
        with self._open() as db:
            db.execute("BEGIN IMMEDIATE")
            made = [Change(change.before, self._make(db, *change)) for change in changes]
            # Without an extent on record, a GIS measures it.
            db.execute(
                "UPDATE gpkg_contents SET last_change = strftime('%Y-%m-%dT%H:%M:%fZ', 'now'), "
                "min_x = NULL, min_y = NULL, max_x = NULL, max_y = NULL WHERE table_name = ?",
                [self.name],
            )
            db.execute("COMMIT")
        return made

    def _make(self, db: sqlite3.Connection, before: Record | None, after: Record | None) -> Record | None:
        where = f"WHERE {_quoted(self.key)} = ?"

        def row(number: int | None) -> Record | None:
            found = db.execute(f"SELECT * FROM {self.table} {where}", [number]).fetchone()
            return found and dict(found)

        if before is None:
            assert after
            # What an undo brings back keeps its number, unless another feature has taken it.
            values = after | {self.key: None} if row(after.get(self.key)) else after
            names, marks = ", ".join(map(_quoted, values)), ", ".join("?" * len(values))
            added = db.execute(f"INSERT INTO {self.table} ({names}) VALUES ({marks})", [*values.values()])
            return row(added.lastrowid)
        number = before[self.key]
        if row(number) != before:
            raise ConflictError
        if after is None:
            db.execute(f"DELETE FROM {self.table} {where}", [number])
        elif values := {column: value for column, value in after.items() if value != before[column]}:
            settings = ", ".join(f"{_quoted(column)} = ?" for column in values)
            db.execute(f"UPDATE {self.table} SET {settings} {where}", [*values.values(), number])
        return row(number)

    def _types(self) -> dict[str, str]:
        with self._open() as db:
            return {row["name"]: row["type"] for row in db.execute(f"PRAGMA table_info({self.table})")}

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        address = f"{self.path.absolute().as_uri()}?mode=rw"
        try:
            with closing(
                sqlite3.connect(address, timeout=WAIT_SECONDS, isolation_level=None, uri=True)
            ) as db:
                db.row_factory = sqlite3.Row
                # The triggers that keep the spatial index call these.
                db.create_function("ST_IsEmpty", 1, lambda blob: blob and _geometry(blob).is_empty)
                for at, name in enumerate(("ST_MinX", "ST_MinY", "ST_MaxX", "ST_MaxY")):
                    db.create_function(name, 1, partial(_bound, at))
                yield db
        except sqlite3.Error as error:
            raise SkyshotError(
                f"Cannot use {self.path}: {error}. Check the free disk space, and that no other program "
                "is in the middle of saving it."
            ) from error

    def _create(self, name: str, crs: CrsLike, field: str) -> None:
        is_new = not self.path.exists()
        with rewriting(self.path) if is_new else nullcontext(self.path) as file, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "'crs' was not provided")
            pyogrio.raw.write(
                file,
                np.empty(0, object),
                [np.empty(0, object)],
                [field],
                layer=name,
                driver="GPKG",
                geometry_type="Unknown",
                crs=as_crs(crs).to_wkt() if crs else None,
                # Older QGIS releases warn of any later version.
                dataset_options={"VERSION": "1.2"} if is_new else None,
            )


def _geometry(blob: bytes) -> Any:
    return shapely.from_wkb(blob[8 + ENVELOPE_BYTES[blob[3] >> 1 & 7] :])


def _bound(at: int, blob: bytes | None) -> float | None:
    return _geometry(blob).bounds[at] if blob else None


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
