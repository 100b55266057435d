"""The map as polygons, one for each connected patch of a class."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyogrio
import rasterio
import shapely
from rasterio import features
from shapely.geometry import shape

from skyshot.mapping.output.legend import Entry, qgis_polygon_style

DRIVERS = {".gpkg": "GPKG", ".geojson": "GeoJSON"}


def write_polygons(raster: Path, path: Path, layer: str, legend: Sequence[Entry]) -> None:
    shapes, entries = [], []
    with rasterio.open(raster) as file:
        crs, classes = file.crs, rasterio.band(file, 1)
        # GeoJSON is in degrees, where a long edge of the map's own grid is a curve.
        longest = 256 * file.res[0] if path.suffix == ".geojson" else np.inf
        for outline, code in features.shapes(classes, transform=file.transform):
            if code:
                shapes.append(shapely.segmentize(shape(outline), longest).wkb)
                entries.append(legend[int(code) - 1])
    columns = {
        "class": np.array([entry.code for entry in entries], np.int32),
        **{
            key: np.array([getattr(entry, key) for entry in entries], object)
            for key in ("label", "name", "colour")
        },
    }
    pyogrio.raw.write(
        path,
        np.array(shapes, object),
        list(columns.values()),
        list(columns),
        layer=layer,
        driver=DRIVERS[path.suffix],
        geometry_type="Polygon",
        crs=crs.to_wkt(),
        # Older QGIS releases warn of any later version.
        dataset_options={"VERSION": "1.2"} if path.suffix == ".gpkg" else None,
        layer_options={"RFC7946": "YES", "COORDINATE_PRECISION": "9"} if path.suffix == ".geojson" else None,
    )
    if path.suffix == ".gpkg":
        # QGIS takes a GeoPackage's default style from this table.
        style = {
            "f_table_catalog": "",
            "f_table_schema": "",
            "f_table_name": layer,
            "f_geometry_column": "geom",
        }
        style |= {"styleName": layer, "styleQML": qgis_polygon_style(legend), "update_time": ""}
        cells = [*(np.array([value], object) for value in style.values()), np.array([True])]
        pyogrio.raw.write(path, None, cells, [*style, "useAsDefault"], layer="layer_styles", driver="GPKG")
