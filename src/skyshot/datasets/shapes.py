"""Reads shapes and their fields from a GIS file, a table or memory, in their own coordinates."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyogrio
import shapely
from pyproj import CRS
from pyproj.exceptions import CRSError

from skyshot.datasets.coordinates import read_shape_table
from skyshot.datasets.sources import ShapeSource, files_of, source_name, split_layer
from skyshot.datasets.tables import TABLE_SUFFIXES
from skyshot.support.errors import SkyshotError, UsageError, first_line, some, unknown

CrsLike = Any
"""What pyproj takes for a coordinate system: "EPSG:32633", 32633, WKT, or rasterio's or its own CRS."""

Near = Callable[[CRS], tuple[float, float, float, float] | None]
"""From a file's coordinate system to the bounds outside which its shapes are of no interest."""

# Opening these parses all of the file, and they have one layer.
ONE_LAYER = (".geojson", ".json", ".geojsonl", ".geojsons")


@dataclass(frozen=True)
class Shapes:
    name: str
    geometries: np.ndarray
    """None where a feature has no shape."""
    place: Callable[[int], str]
    """From a feature's position to the name by which a user finds it."""
    fields: Sequence[tuple[str, Sequence[Any]]]
    crs: CRS | None
    may_be_degrees: bool = False
    """The source has no way to state a coordinate system, so longitude and latitude go without saying."""


def read_shapes(source: ShapeSource, crs: CrsLike = None, near: Near | None = None) -> Shapes:
    """`crs` serves a source that states none. With `near`, far shapes and the fields may go unread."""
    given, name = None if crs is None else as_crs(crs), source_name(source)
    if not isinstance(source, str | os.PathLike):
        shapes = _from_memory(source, name)
    else:
        path, layer = split_layer(source)
        if path.suffix.lower() in TABLE_SUFFIXES:
            table = read_shape_table(path, layer, bool(given and not given.is_geographic))
            own = stated_crs(table.crs)
            if own and given and own.is_geographic and given.is_geographic:
                own = given  # Headings do not tell the datum.
            shapes = Shapes(name, table.geometries, table.places.__getitem__, table.fields, own, True)
        else:
            shapes = _from_file(path, layer, name, near)
    # GeoJSON counts as longitude and latitude, whatever was written into it.
    if shapes.crs is None or (shapes.crs.is_geographic and _mostly_beyond_degrees(shapes.geometries)):
        return replace(shapes, crs=given, may_be_degrees=shapes.may_be_degrees or bool(shapes.crs))
    return shapes


def as_crs(crs: CrsLike) -> CRS:
    try:
        return CRS.from_user_input(crs)
    except CRSError as error:
        raise UsageError(
            f'{str(crs)[:80]!r} is not a coordinate system. Give its code, as in `crs="EPSG:32633"`.'
        ) from error


def beyond_degrees(geometries: np.ndarray) -> np.ndarray:
    """Which shapes cannot be in longitude and latitude. World maps overshoot the poles by a little."""
    return (np.abs(shapely.bounds(geometries)) > [540, 91, 540, 91]).any(axis=1)


def _mostly_beyond_degrees(geometries: np.ndarray) -> bool:
    return bool(2 * beyond_degrees(geometries).sum() >= max(1, shapely.is_geometry(geometries).sum()))


def stated_crs(crs: CrsLike) -> CRS | None:
    """A GeoPackage without a coordinate system has one that is called undefined."""
    parsed = as_crs(crs) if crs else None
    return None if parsed is None or parsed.name.lower().startswith("undefined") else parsed


def _from_memory(source: Any, name: str) -> Shapes:
    content = getattr(source, "__geo_interface__", source)
    if not isinstance(content, dict) or "type" not in content:
        raise UsageError(f"Shapes come from a file or a GeoDataFrame, and {name} is neither.")
    features = content.get("features", [content if content["type"] == "Feature" else {"geometry": content}])
    if not features:
        raise SkyshotError(f"There are no shapes in {name}. Check how it was filtered.")
    geometries = np.array(
        [each["geometry"] and shapely.geometry.shape(each["geometry"]) for each in features]
    )
    records = [each.get("properties") or {} for each in features]
    keys = dict.fromkeys(key for record in records for key in record)
    ids = [each.get("id", at) for at, each in enumerate(features)]
    return Shapes(
        name,
        shapely.force_2d(geometries),
        lambda at: f"{name}, row {ids[at]}",
        [(str(key), [record.get(key) for record in records]) for key in keys],
        stated_crs(getattr(source, "crs", None)),
        may_be_degrees=not hasattr(source, "crs"),
    )


def _from_file(path: Path, layer: str | None, name: str, near: Near | None) -> Shapes:
    try:
        bounds = None
        if layer or path.suffix.lower() not in ONE_LAYER:
            layer = choose_layer(path, layer)
            if near and (own := stated_crs(pyogrio.read_info(path, layer=layer)["crs"])):
                bounds = near(own)
        about, ids, wkb, columns = pyogrio.raw.read(
            path,
            layer=layer,
            columns=[] if near else None,
            bbox=bounds,
            force_2d=True,
            return_fids=True,
            datetime_as_string=True,
        )
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError, UnicodeDecodeError) as error:
        raise SkyshotError(
            f"{name} cannot be read ({first_line(error)}). Save it as GeoPackage, GeoJSON or a shapefile."
        ) from error
    if wkb is None or not (len(wkb) or bounds):
        raise SkyshotError(f"{name} holds no shapes. Draw some, and save the layer's edits.")
    fields = [(key, column.tolist()) for key, column in zip(about["fields"], columns, strict=True)]
    parts = {file.suffix.lower() for file in files_of(path)}
    if parts & {".shp", ".zip"} and ".cpg" not in parts:
        fields = [_recoded(key, values) for key, values in fields]
    geometries = shapely.from_wkb(wkb, on_invalid="fix")
    return Shapes(name, geometries, lambda at: f"{name}, feature {ids[at]}", fields, stated_crs(about["crs"]))


def choose_layer(path: Path, asked: str | None) -> str | None:
    names = [name for name, kind in pyogrio.list_layers(path) if kind]
    if asked:
        alike = [name for name in names if name.casefold() == asked.casefold()]
        if asked not in names and len(alike) != 1:
            raise unknown(f"layer of {path}", asked, names)
        return asked if asked in names else alike[0]
    if len(names) > 1:
        counts = [pyogrio.read_info(path, layer=name, force_feature_count=True)["features"] for name in names]
        names = [name for name, count in zip(names, counts, strict=True) if count]
    if len(names) > 1:
        raise UsageError(
            f"{path} has several layers: {some(names, 20)}. Choose one, as in {path}:{names[0]}."
        )
    if not names:
        raise SkyshotError(f"{path} holds no shapes. Draw some, and save the layer's edits.")
    return names[0]


def _recoded(key: str, values: list[Any]) -> tuple[str, list[Any]]:
    """Without its .cpg, a shapefile's UTF-8 is read as Latin-1."""
    from ftfy import fix_encoding

    mended = {value: fix_encoding(value) for value in {each for each in values if isinstance(each, str)}}
    return fix_encoding(key), [mended[each] if isinstance(each, str) else each for each in values]
