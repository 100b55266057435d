"""The map and its probabilities as GeoTIFFs."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import rasterio
from rasterio.windows import Window

from skyshot.mapping.output.cog import fill_cog, template
from skyshot.mapping.output.drafts import Draft
from skyshot.mapping.output.grids import Grid
from skyshot.mapping.output.legend import Entry, code_table, gdal_sidecar

NO_PROBABILITY = 255


def write_classes(
    draft: Draft, legend: Sequence[Entry], path: Path, sidecar: Path, tags: Mapping[str, str]
) -> None:
    codes = code_table(legend)
    with template(path, draft.grid, 2, codes.dtype, nodata=0, photometric="palette") as out:
        out.write_colormap(1, {0: (0, 0, 0), **{entry.code: entry.rgb for entry in legend}})
        out.descriptions = ("class", "confidence")
        out.update_tags(**tags)
        out.update_tags(1, **{f"CLASS_{entry.code}": entry.label for entry in legend})
    _write_sidecar(path, draft.grid, legend, sidecar)
    with rasterio.open(draft.path) as file:

        def read(window: Window) -> np.ndarray:
            positions, confidence = file.read([1, 2], window=window)
            return np.stack([codes.take(positions), confidence * (positions > 0)])

        fill_cog(path, draft.grid, draft.filled.values(), read)


def write_probabilities(draft: Draft, classes: Sequence[Entry], path: Path, sidecar: Path) -> None:
    options = {"nodata": NO_PROBABILITY, "photometric": "minisblack"}
    with template(path, draft.grid, len(classes), np.dtype(np.uint8), **options) as out:
        out.descriptions, out.units = [entry.label for entry in classes], ["%"] * len(classes)
    _write_sidecar(path, draft.grid, [], sidecar)
    with rasterio.open(draft.path) as file:

        def read(window: Window) -> np.ndarray:
            planes = file.read(window=window)
            return np.where(planes[0] > 0, planes[2:], NO_PROBABILITY)

        fill_cog(path, draft.grid, draft.filled.values(), read)


def _write_sidecar(tiff: Path, grid: Grid, legend: Sequence[Entry], path: Path) -> None:
    """There is none if the GeoTIFF holds all that there is to say."""
    with rasterio.Env(GDAL_PAM_ENABLED="NO"), rasterio.open(tiff) as file:
        lost = None if file.crs == grid.crs else grid.crs
    if legend or lost:
        path.write_bytes(gdal_sidecar(legend, lost))
