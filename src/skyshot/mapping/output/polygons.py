"""The map as polygons, one for each patch. Each is written once its last block has been traced."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyogrio
import shapely
from affine import Affine
from rasterio import features
from rasterio.windows import Window

from skyshot.imagery.ground import to_map
from skyshot.mapping.output.drafts import Draft
from skyshot.mapping.output.grids import Grid
from skyshot.mapping.output.legend import Entry, qgis_polygon_style
from skyshot.mapping.output.patches import Patches, Pieces
from skyshot.support.progress import log, progress

# A patch with more corners than this is written in parts, since neither memory nor a GIS would hold it.
MOST_CORNERS = 1_000_000
MOST_CORNERS_WAITING = 10_000_000
CORNERS_A_BATCH = 500_000
# GeoJSON is in degrees, where a long edge of the map's own grid is a curve.
LONGEST_EDGE_PIXELS = 256

Batch = tuple[np.ndarray, np.ndarray]
"""Polygons in the map's pixels, and the position of each one's class."""


def write_polygons(draft: Draft, legend: Sequence[Entry], path: Path, layer: str) -> None:
    batches = _gathered(_outlines(draft))
    if path.suffix == ".gpkg":
        for number, batch in enumerate(batches):
            # Older QGIS releases warn of any later version.
            options = {"append": True} if number else {"dataset_options": {"VERSION": "1.2"}}
            _write(path, batch, draft.grid, legend, layer=layer, driver="GPKG", **options)
        _add_style(path, layer, legend)
    else:
        _write_geojson(path, batches, draft.grid, legend, layer)


def _outlines(draft: Draft) -> Iterator[Batch]:
    patches = Patches(draft, np.ones(draft.grid.height))
    last = np.zeros(patches.count, int)
    for index, block in enumerate(draft.filled):
        last[patches.of_outer(block)] = index
    waiting: dict[int, list[Any]] = defaultdict(list)
    corners: Counter[int] = Counter()
    cut = set()
    with progress("Tracing polygons", len(draft.filled)) as advance:
        for index, (block, pieces) in enumerate(patches.pieces()):
            shapes, numbers = _trace(block, pieces)
            outer = np.isin(numbers, pieces.outer)
            yield shapes[~outer], pieces.values[numbers[~outer]]
            owners = patches.of_outer(block)[np.searchsorted(pieces.outer, numbers[outer])].tolist()
            for patch, shape in zip(owners, shapes[outer], strict=True):
                waiting[patch].append(shape)
                corners[patch] += shapely.get_num_coordinates(shape)
            held = corners.total()
            for patch, size in corners.most_common():
                if last[patch] == index or size > MOST_CORNERS or held > MOST_CORNERS_WAITING:
                    if last[patch] > index:
                        cut.add(patch)
                    held -= corners.pop(patch)
                    parts = _joined(waiting.pop(patch))
                    yield parts, np.full(len(parts), patches.measures.values[patch])
            advance(1)
    if cut:
        log.info(f"Some patches ({len(cut):,}) are too intricate for one polygon, and are written in parts.")


def _trace(block: Window, pieces: Pieces) -> tuple[np.ndarray, np.ndarray]:
    """The outline and the number of each piece that has a class."""
    numbered, corner = pieces.spread(np.arange(pieces.count, dtype=np.int32)), (block.col_off, block.row_off)
    traced = features.shapes(
        numbered, pieces.spread(pieces.values > 0), transform=Affine.translation(*corner)
    )
    points: list[np.ndarray] = []
    ring_sizes, ring_counts, numbers = [0], [0], []
    for outline, number in traced:
        rings = outline["coordinates"]
        points.append(np.fromiter(chain.from_iterable(chain.from_iterable(rings)), float))
        ring_sizes += map(len, rings)
        ring_counts.append(len(rings))
        numbers.append(int(number))
    offsets = np.cumsum(ring_sizes), np.cumsum(ring_counts)
    shapes = shapely.from_ragged_array(
        shapely.GeometryType.POLYGON, np.concatenate(points).reshape(-1, 2), offsets
    )
    return shapes, np.array(numbers)


def _joined(pieces: list[Any]) -> np.ndarray:
    return shapely.get_parts(pieces[0] if len(pieces) == 1 else shapely.union_all(pieces))


def _gathered(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Fewer and larger batches, since each one opens the file."""
    held: list[Batch] = []
    corners = 0
    for batch in chain(batches, [None]):
        if batch is not None:
            held.append(batch)
            corners += shapely.get_num_coordinates(batch[0]).sum()
        if corners > (0 if batch is None else CORNERS_A_BATCH):
            shapes, positions = map(np.concatenate, zip(*held, strict=True))
            yield shapes, positions
            held, corners = [], 0


def _write(path: Path, batch: Batch, grid: Grid, legend: Sequence[Entry], **options: Any) -> None:
    shapes, index = batch[0], batch[1].astype(int) - 1
    placed = shapely.transform(shapes, lambda points: np.column_stack(to_map(grid.transform, *points.T)))
    columns = {
        "class": np.array([entry.code for entry in legend], np.int32),
        **{
            key: np.array([getattr(each, key) for each in legend], object)
            for key in ("label", "name", "colour")
        },
    }
    values, crs = [column[index] for column in columns.values()], grid.crs and grid.crs.to_wkt()
    pyogrio.raw.write(
        path, shapely.to_wkb(placed), values, list(columns), geometry_type="Polygon", crs=crs, **options
    )


def _write_geojson(
    path: Path, batches: Iterable[Batch], grid: Grid, legend: Sequence[Entry], layer: str
) -> None:
    """To append, GDAL would read the whole file again. So it writes each batch apart, a feature a line."""
    part, separator = path.with_name("batch.geojson"), b"\n"
    options = {"RFC7946": "YES", "COORDINATE_PRECISION": "9"}
    with path.open("wb") as out:
        out.write(b'{"type": "FeatureCollection", "name": %b, "features": [' % json.dumps(layer).encode())
        for shapes, positions in batches:
            batch = shapely.segmentize(shapes, LONGEST_EDGE_PIXELS), positions
            _write(part, batch, grid, legend, driver="GeoJSON", layer_options=options)
            written = [line.rstrip(b",") for line in part.read_bytes().splitlines()[1:] if line[:1] == b"{"]
            if len(written) != len(shapes) or not written[-1].endswith(b"}"):
                raise OSError("it does not read back as it was written")
            out.write(separator + b",\n".join(written))
            separator = b",\n"
            part.unlink()
        out.write(b"\n]}\n")


def _add_style(path: Path, layer: str, legend: Sequence[Entry]) -> None:
    """QGIS takes a GeoPackage's default style from this table."""
    style = {"f_table_catalog": "", "f_table_schema": "", "f_table_name": layer, "f_geometry_column": "geom"}
    style |= {"styleName": layer, "styleQML": qgis_polygon_style(legend), "update_time": ""}
    cells = [*(np.array([value], object) for value in style.values()), np.array([True])]
    pyogrio.raw.write(path, None, cells, [*style, "useAsDefault"], layer="layer_styles", driver="GPKG")
