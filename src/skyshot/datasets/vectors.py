"""Points, lines and polygons from a GIS file or a table, brought into a scene's pixels."""

from pathlib import Path
from typing import Any

import numpy as np
import pyogrio
import shapely
from rasterio import warp

from skyshot.datasets.tables import as_heading, read_table
from skyshot.imagery.ground import to_map
from skyshot.imagery.scenes import Scene
from skyshot.support.errors import SkyshotError, UsageError, first_line, some

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
LABEL_FIELDS = ("label", "class", "class_name", "category")
# Long edges curve between coordinate systems, so they are cut into about this many parts first.
EDGE_PARTS = 50


def read_shapes(path: Path, scene: Scene) -> np.ndarray:
    """Every shape of every layer."""
    return np.concatenate(
        [_to_pixels(shapes, about["crs"], scene, path) for about, shapes, _ in _layers(path)]
    )


def read_labelled_shapes(path: Path, field: str | None, scene: Scene) -> tuple[np.ndarray, list[Any]]:
    if path.suffix.lower() in TABLE_SUFFIXES:
        return _read_points(path, field, scene)
    layers = _layers(path)
    fields = list(dict.fromkeys(name for about, _, _ in layers for name in about["fields"]))
    wanted = [field.casefold()] if field else LABEL_FIELDS
    found = [name for each in wanted for name in fields if name.casefold() == each]
    if not found and not field and len(fields) == 1 and fields[0].casefold() not in ("id", "fid"):
        found = fields
    if not found:
        raise UsageError(
            f"Name the column of {path} that holds the labels with `label_field=`: {some(fields, 20)}."
        )
    shapes, labels = [], []
    for about, geometries, columns in layers:
        if found[0] in about["fields"]:
            shapes.append(_to_pixels(geometries, about["crs"], scene, path))
            labels += columns[list(about["fields"]).index(found[0])].tolist()
    # A column of whole numbers with a gap is read as floats.
    whole = [int(each) if isinstance(each, float) and each.is_integer() else each for each in labels]
    return np.concatenate(shapes), [None if each != each else each for each in whole]


def _layers(path: Path) -> list[tuple[dict[str, Any], np.ndarray, list[np.ndarray]]]:
    if not path.exists():
        raise SkyshotError(f"{path} does not exist. Check the path.")
    try:
        names = [name for name, kind in pyogrio.list_layers(path) if kind]
        layers = [pyogrio.raw.read(path, layer=name, force_2d=True) for name in names]
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise SkyshotError(
            f"{path} cannot be read ({first_line(error)}). Save it as GeoPackage, GeoJSON or a shapefile."
        ) from error
    if not any(len(shapes) for _, _, shapes, _ in layers):
        raise SkyshotError(f"{path} holds no shapes. Draw some, and save the layer's edits.")
    return [
        (about, shapely.from_wkb(shapes, on_invalid="ignore"), columns)
        for about, _, shapes, columns in layers
    ]


def _read_points(path: Path, field: str | None, scene: Scene) -> tuple[np.ndarray, list[Any]]:
    label = as_heading(field) if field else "label"
    columns = (
        {"longitude": ("lon", "long", "lng", "x"), "latitude": ("lat", "y")}
        if scene.crs
        else {"x": (), "y": ()}
    )
    rows = read_table(path, {**columns, label: () if field else LABEL_FIELDS})
    points = []
    for place, cells in rows:
        written = [cells[name] for name in columns]
        try:
            x, y = (float(cell.replace(",", ".")) for cell in written)
        except ValueError:
            x = y = np.nan
        if not (abs(x) <= 360 and abs(y) <= 90 if scene.crs else np.isfinite([x, y]).all()):
            unit = "a longitude and a latitude in decimal degrees" if scene.crs else "a place in pixels"
            raise SkyshotError(f"{place}: {' and '.join(written)} are not {unit}. Correct them.")
        points.append((x, y))
    shapes = np.asarray(shapely.points(points))
    return _to_pixels(shapes, "EPSG:4326", scene, path) if scene.crs else shapes, [
        row.cells[label] for row in rows
    ]


def _to_pixels(shapes: np.ndarray, crs: str | None, scene: Scene, path: Path) -> np.ndarray:
    if not scene.crs:
        raise SkyshotError(
            f"{scene.name} has no coordinate system, so {path} has no place on it. Georeference it."
        )
    if not crs:
        raise SkyshotError(
            f"{path} has no coordinate system. Save it again with one; a shapefile needs its .prj."
        )

    def move(points: np.ndarray) -> np.ndarray:
        x, y = warp.transform(crs, scene.crs, points[:, 0], points[:, 1])
        return np.stack(to_map(~scene.transform, np.array(x), np.array(y)), axis=1)

    def moved(shape: Any) -> Any:
        try:
            return shapely.transform(shape, move)
        except Exception:  # rasterio keeps the classes of PROJ's errors private.
            return [moved(each) for each in shape] if isinstance(shape, np.ndarray) else None

    # Cutting the edges of a polygon that crosses itself would drop one of its lobes.
    shapes = shapely.make_valid(shapes)
    step = np.nan_to_num(shapely.length(shapes)) / EDGE_PARTS
    result = np.array(moved(shapely.segmentize(shapes, np.where(step > 0, step, 1))), dtype=object)
    result[~np.isfinite(shapely.bounds(result)).all(axis=1)] = None
    return shapely.make_valid(result)
