"""The shapes in a table: a pair of coordinates or WKT, under the headings that people and programs use."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from skyshot.datasets.tables import Line, as_heading, find_table, under_header
from skyshot.support.errors import SkyshotError

AXES = {
    **dict.fromkeys(("longitude", "lon", "long", "lng"), "longitude"),
    **dict.fromkeys(("latitude", "lat"), "latitude"),
    **dict.fromkeys(("x", "xcoord", "easting", "eastings", "east", "e"), "x"),
    **dict.fromkeys(("y", "ycoord", "northing", "northings", "north", "n"), "y"),
}
# Words that leave a heading's meaning as it is: POINT_X, decimalLongitude, Easting (m).
QUALIFIERS = {
    *("point", "coord", "coords", "coordinate", "center", "centre", "centroid", "gps", "utm", "wgs", "epsg"),
    *("decimal", "dec", "dd", "deg", "degree", "degrees", "m", "metres", "meters", "ft", "feet"),
    *("pixel", "pixels", "px", "in", "e", "n", "east", "north"),
}
WKT_HEADINGS = ("wkt", "wkt_geom", "wkt_geometry", "geometry_wkt", "geom_wkt", "geometry", "geom", "the_geom")
WANTED = "longitude and latitude, x and y, easting and northing, or WKT"

_NUMBER = r"(\d+(?:\.\d+)?)"
_ANGLE = re.compile(
    rf"([-+NSEW]?)\s*{_NUMBER}\s*(?:[°º]\s*(?:{_NUMBER}\s*['′’]\s*(?:{_NUMBER}\s*(?:[\"″”]|'')\s*)?)?)?([NSEW]?)"
)


class ShapeTable(NamedTuple):
    geometries: np.ndarray
    places: list[str]
    fields: list[tuple[str, list[str]]]
    """The columns that hold no coordinates."""
    crs: str | None
    """What the table itself says, by its headings or an SRID."""


def read_shape_table(path: Path, sheet: str | None, projected: bool) -> ShapeTable:
    """Where a table has both, `projected` chooses x and y over longitude and latitude."""
    lines = find_table(path, is_shape_header, WANTED, sheet)
    headings, rows = lines[0].cells, under_header(path, lines)
    where, in_degrees = shape_columns(path, headings, rows, projected)
    if len(where) == 1:
        geometries, crs = _from_wkt(path, rows, *where)
    else:
        geometries, crs = _from_pair(rows, *where), "EPSG:4326" if in_degrees else None
    paired = (at for pair in _pairs(headings).values() for columns in pair for at in columns)
    used = {*_wkt_columns(headings), *paired}
    fields = [
        (heading, [row.cells[at] for row in rows])
        for at, heading in enumerate(headings)
        if heading and at not in used
    ]
    return ShapeTable(geometries, [row.place for row in rows], fields, crs)


def is_shape_header(cells: list[str]) -> bool:
    return bool(_pairs(cells) or _wkt_columns(cells))


def shape_columns(
    path: Path, headings: Sequence[str], rows: Sequence[Line], projected: bool
) -> tuple[list[int], bool]:
    """The column of WKT or the two of coordinates, and whether their headings say that they are degrees."""
    pairs, wkt = _pairs(headings), _wkt_columns(headings)
    # Beside coordinates, a column called geometry may say no more than "Point".
    if wkt and (not pairs or any("(" in row.cells[wkt[0]] for row in rows)):
        return wkt[:1], False
    axes = list(pairs)[-1 if projected else 0]
    for axis, columns in zip(axes, pairs[axes], strict=True):
        if len(columns) > 1:
            both = " and ".join(headings[at] for at in columns)
            raise SkyshotError(f"In {path}, {both} could each be the {axis}. Remove or rename one.")
    return [columns[0] for columns in pairs[axes]], axes[0] != "x"


def _axis(heading: str) -> str | None:
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).casefold())
    telling = [word for word in words if word not in QUALIFIERS] or [word for word in words if word in AXES]
    axes = {AXES.get(word) for word in telling}
    return axes.pop() if len(axes) == 1 else None


def _pairs(headings: Sequence[str]) -> dict[tuple[str, str], tuple[list[int], list[int]]]:
    """The columns for each kind of coordinates that the table has."""
    axes = [_axis(heading) for heading in headings]

    def columns(axis: str) -> list[int]:
        found = [at for at, each in enumerate(axes) if each == axis]
        # Beside a y, an n is a count.
        return [at for at in found if as_heading(headings[at]) not in ("e", "n")] or found

    kinds = (("longitude", "latitude"), ("x", "y"))
    return {(x, y): (columns(x), columns(y)) for x, y in kinds if x in axes and y in axes}


def _wkt_columns(headings: Sequence[str]) -> list[int]:
    return [at for at, heading in enumerate(headings) if as_heading(heading) in WKT_HEADINGS]


def _from_pair(rows: Sequence[Line], x: int, y: int) -> np.ndarray:
    written = [(row.cells[x], row.cells[y]) for row in rows]
    values = np.array([[_coordinate(cell) for cell in pair] for pair in written])
    given = np.array([any(pair) for pair in written])
    for at in np.flatnonzero(given & ~np.isfinite(values).all(axis=1)).tolist():
        raise SkyshotError(
            f"{rows[at].place}: {written[at][0]!r} and {written[at][1]!r} are not a pair of coordinates. "
            "Write each as one number, such as 15.0125."
        )
    points = np.full(len(rows), None, object)
    points[given] = shapely.points(values[given])
    return points


def _coordinate(cell: str) -> float:
    """A number with either decimal mark, or an angle such as 45°09'30"N. NaN for anything else."""
    text = cell.replace(",", ".").replace("−", "-")
    try:
        return float(text)
    except ValueError:
        if not (angle := _ANGLE.fullmatch(text.upper())):
            return np.nan
    before, *parts, after = angle.groups()
    size = sum(float(part or 0) / 60**power for power, part in enumerate(parts))
    return -size if {before, after} & set("-SW") else size


def _from_wkt(path: Path, rows: Sequence[Line], column: int) -> tuple[np.ndarray, str | None]:
    # PostGIS writes SRID=4326;POINT(15 45).
    cells = [row.cells[column].rpartition(";") for row in rows]
    geometries = shapely.from_wkt(np.array([text or None for *_, text in cells], object), on_invalid="fix")
    for row, geometry in zip(rows, geometries, strict=True):
        if geometry is None and row.cells[column]:
            raise SkyshotError(
                f"{row.place}: {row.cells[column][:40]!r} is not WKT, such as POINT (15.01 45.15). "
                "Correct it."
            )
    systems = {prefix.upper().replace("SRID=", "EPSG:") for prefix, *_ in cells if prefix}
    if len(systems) > 1:
        raise SkyshotError(f"{path} mixes the coordinate systems {', '.join(sorted(systems))}. Keep to one.")
    return shapely.force_2d(geometries), min(systems, default=None)
