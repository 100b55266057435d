"""A sample as a layer of points with an empty `label` column."""

import warnings
from pathlib import Path

import numpy as np
import pyogrio
import shapely
from pyproj import Transformer
from pyproj.exceptions import ProjError

from skyshot.datasets.placing import WGS84, Grid
from skyshot.datasets.shapes import as_crs
from skyshot.imagery.ground import to_map
from skyshot.support.errors import SkyshotError, UsageError, first_line
from skyshot.support.files import atomic

DRIVERS = {".gpkg": "GPKG", ".geojson": "GeoJSON"}
# Of a degree: a tenth of a millimetre.
DECIMALS = 9


def check_points_name(path: Path, grid: Grid) -> None:
    if path.suffix.lower() not in (*DRIVERS, ".csv"):
        raise UsageError(f"A sample is a .gpkg, .geojson or .csv file, not {path.name}.")
    if path.suffix.lower() == ".geojson" and not grid.crs:
        raise UsageError(
            f"GeoJSON is in longitude and latitude, and {grid.name} has no coordinate system. "
            "Write a .gpkg or a .csv."
        )


def write_points(path: Path, columns: np.ndarray, rows: np.ndarray, grid: Grid) -> None:
    """A GeoPackage is in the map's coordinates, and the others in longitude and latitude where it has any."""
    suffix, crs = path.suffix.lower(), as_crs(grid.crs) if grid.crs else None
    x, y = to_map(grid.transform, columns, rows)
    if crs and suffix != ".gpkg":
        try:
            x, y = Transformer.from_crs(crs, WGS84, always_xy=True).transform(x, y, errcheck=True)
        except ProjError as error:
            raise UsageError(f"{grid.name} has no longitudes and latitudes. Write a .gpkg.") from error
        x, y, crs = ((x + 180) % 360 - 180).round(DECIMALS), y.round(DECIMALS), WGS84
    elif not crs and (
        suffix == ".csv" or ((x >= 0) & (x <= grid.width) & (y >= 0) & (y <= grid.height)).all()
    ):
        # A world file's coordinates serve only where they cannot be taken for pixels.
        x, y = columns, rows
    numbers = np.arange(1, len(x) + 1, dtype=np.int32)
    with atomic(path) as draft:
        if suffix == ".csv":
            lines = (
                f"{number},{across},{down},\n" for number, across, down in zip(numbers, x, y, strict=True)
            )
            draft.write_text(f"id,{'lon,lat' if crs else 'x,y'},label\n" + "".join(lines), encoding="utf-8")
            return
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "'crs' was not provided")
                pyogrio.raw.write(
                    draft,
                    shapely.to_wkb(shapely.points(x, y)),
                    [numbers, np.full(len(x), "", object)],
                    ["id", "label"],
                    layer="sample",
                    driver=DRIVERS[suffix],
                    geometry_type="Point",
                    crs=crs.to_wkt() if crs else None,
                    # Older QGIS releases warn of any later version.
                    dataset_options={"VERSION": "1.2"} if suffix == ".gpkg" else None,
                    layer_options={"RFC7946": "YES", "COORDINATE_PRECISION": DECIMALS}
                    if suffix == ".geojson"
                    else None,
                )
        except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
            raise SkyshotError(
                f"Cannot write {path} ({first_line(error)}). Check the folder and the free disk space."
            ) from error
