"""The map in memory, as xarray and rioxarray hold a raster."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from skyshot.mapping.output.areas import ClassArea
from skyshot.mapping.output.drafts import Draft
from skyshot.mapping.output.grids import Grid
from skyshot.mapping.output.legend import Entry, code_table
from skyshot.support.errors import UsageError

if TYPE_CHECKING:
    from xarray import Dataset

MAX_PIXELS = 20_000**2


def check_dataset_size(grid: Grid) -> None:
    if grid.width * grid.height > MAX_PIXELS:
        raise UsageError(
            f"The map has {grid.width:,} × {grid.height:,} pixels, and the limit in memory is "
            f'{MAX_PIXELS:,}. Write it to a file, with `output="map.tif"`.'
        )


def to_dataset(draft: Draft, legend: Sequence[Entry], areas: Sequence[ClassArea]) -> Dataset:
    import rioxarray  # noqa: F401 - it adds `rio` to xarray's objects
    from xarray import Dataset

    crs, transform, width, height = draft.grid
    codes = code_table(legend)
    classes, confidence = np.zeros((height, width), codes.dtype), np.zeros((height, width), np.uint8)
    for block, (positions, percent) in draft.read([1, 2]):
        classes[block.toslices()], confidence[block.toslices()] = (
            codes.take(positions),
            percent * (positions > 0),
        )

    # Lists, unlike a dictionary, survive `to_netcdf`.
    about: dict[str, list] = {f"{key}s": [getattr(entry, key) for entry in legend] for key in Entry._fields}
    if areas[0].hectares is not None:
        about["hectares"] = [area.hectares for area in areas]
    tags = {f"CLASS_{entry.code}": entry.label for entry in legend}
    # A turned grid has no x for a column or y for a row. Its transform alone places it.
    centres = {
        "y": transform.f + transform.e * (np.arange(height) + 0.5),
        "x": transform.c + transform.a * (np.arange(width) + 0.5),
    }
    result = Dataset(
        {
            "classes": (("y", "x"), classes, {"_FillValue": 0, **tags}),
            "confidence": (("y", "x"), confidence, {"_FillValue": 0, "units": "%"}),
        },
        None if transform.b or transform.d else centres,
        about,
    )
    if crs:
        result.rio.write_crs(crs, inplace=True)
        if "x" in result.coords:
            result.rio.write_coordinate_system(inplace=True)
    return result.rio.write_transform(transform, inplace=True)
