"""The ground that a model was fitted on, small enough to travel in a model file and in a map's tags."""

import base64
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely
from affine import Affine
from pydantic import BaseModel, ConfigDict, PositiveInt, TypeAdapter

from skyshot.datasets.grids import PlainGrid, burned, pixels_at
from skyshot.datasets.parts import LINE, POINT, POLYGON, Parts
from skyshot.datasets.placing import Grid
from skyshot.datasets.shapes import as_crs
from skyshot.support.errors import SkyshotError, first_line

TAG = "TRAINING_PLACES"
# Enough for 100,000 pixels scattered over a Sentinel-2 tile. More are kept as cells of several pixels.
MAX_CHARACTERS = 300_000
MAX_UNPACKED_BYTES = 2**28


class ScenePlaces(BaseModel):
    """The training pixels of one scene, as runs of square cells along its rows."""

    model_config = ConfigDict(frozen=True)

    crs: str | None
    transform: tuple[float, float, float, float, float, float]
    width: PositiveInt
    height: PositiveInt
    picture: str
    """What tells a scene without a coordinate system from others."""
    cell: PositiveInt
    """In pixels."""
    runs: str

    def edges(self) -> np.ndarray:
        """Where runs start and end, in turn. A cell's number is its row × (width + 1) + its column."""
        packed = zlib.decompressobj().decompress(base64.b64decode(self.runs), MAX_UNPACKED_BYTES)
        steps = np.frombuffer(packed, np.uint8).reshape(16, -1).T
        return np.ascontiguousarray(steps).view("<i8").ravel().cumsum()

    def contains(self, grid: Grid, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
        same_size = (grid.width, grid.height) == (self.width, self.height)
        if not (self.crs and grid.crs) and (self.crs or grid.crs or not same_size):
            return np.zeros(len(columns), bool)
        scene = PlainGrid("the model's scene", self.crs, Affine(*self.transform), self.width, self.height)
        found, columns, rows = pixels_at(scene, grid, columns, rows)
        cells = rows // self.cell * (self.width + 1) + columns // self.cell
        found[found] = np.searchsorted(self.edges(), cells, side="right") % 2 == 1
        return found

    def coarser(self) -> ScenePlaces:
        rows, columns = np.divmod(self.edges().reshape(-1, 2), self.width + 1)
        runs = _runs(rows[:, 0] // 2, columns[:, 0] // 2, (columns[:, 1] + 1) // 2, self.width)
        return self.model_copy(update={"cell": 2 * self.cell, "runs": runs})


_SCENES = TypeAdapter(tuple[ScenePlaces, ...])


@dataclass(frozen=True)
class TrainingPlaces:
    scenes: tuple[ScenePlaces, ...] = ()

    @staticmethod
    def of_pixels(columns: np.ndarray, rows: np.ndarray, grid: Grid, picture: str = "") -> TrainingPlaces:
        """Labelled pixels of a scene. `picture` identifies one that has no coordinate system."""
        columns, rows = (np.floor(each).astype(np.int64) for each in (columns, rows))
        return _of_runs(rows, columns, columns + 1, grid, picture)

    @staticmethod
    def of_shapes(geometries: Sequence[Any], grid: Grid, picture: str = "") -> TrainingPlaces:
        """Points, lines and polygons in a scene's pixels. For a model of tiles, give the chips' boxes."""
        parts = Parts.of(np.array(geometries, object))
        lines, polygons = (parts.shapes[parts.dimensions == kind] for kind in (LINE, POLYGON))
        # A polygon may be too small to hold any pixel's centre.
        points = np.concatenate([parts.shapes[parts.dimensions == POINT], shapely.point_on_surface(polygons)])
        columns, rows = np.floor(shapely.get_coordinates(points)).astype(np.int64).T
        runs = [(rows, columns, columns + 1)]
        for shapes, all_touched in ((lines, True), (polygons, False)):
            for window, owners in burned(shapes, grid, all_touched):
                rows, edges = np.nonzero(np.diff(owners >= 0, axis=1, prepend=False, append=False))
                rows, edges = rows + window.row_off, edges + window.col_off
                runs.append((rows[::2], edges[::2], edges[1::2]))
        rows, starts, ends = map(np.concatenate, zip(*runs, strict=True))
        return _of_runs(rows, starts, ends, grid, picture)

    @staticmethod
    def joined(several: Iterable[TrainingPlaces]) -> TrainingPlaces:
        return _bounded([scene for each in several for scene in each.scenes])

    @staticmethod
    def from_tag(text: str | None) -> TrainingPlaces:
        try:
            places = TrainingPlaces(_SCENES.validate_json(text or "[]"))
            for scene in places.scenes:
                scene.edges()
        except (ValueError, zlib.error) as error:
            raise SkyshotError(
                f"The record of where the model was fitted is damaged ({first_line(error)}). "
                f"Make the file again, or remove its tag {TAG}."
            ) from error
        return places

    def to_tag(self) -> str:
        """JSON, in ASCII but for the names in `picture` and in a coordinate system."""
        return _SCENES.dump_json(self.scenes).decode()

    def for_picture(self, picture: str) -> TrainingPlaces:
        """Without the places on other pictures. With no coordinate system, a grid cannot tell them apart."""
        return TrainingPlaces(tuple(scene for scene in self.scenes if scene.crs or scene.picture == picture))

    def contains(self, grid: Grid, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Which places on any grid are among these. A pixel's centre is its column and row plus a half."""
        found = np.zeros(len(columns), bool)
        for scene in self.scenes:
            found |= scene.contains(grid, np.asarray(columns, float), np.asarray(rows, float))
        return found

    def __bool__(self) -> bool:
        return bool(self.scenes)


def _of_runs(
    rows: np.ndarray, starts: np.ndarray, ends: np.ndarray, grid: Grid, picture: str
) -> TrainingPlaces:
    if not len(rows):
        return TrainingPlaces()
    # A point on the scene's far edge belongs to the last pixel.
    rows, starts = rows.clip(0, grid.height - 1), starts.clip(0, grid.width - 1)
    crs = as_crs(grid.crs) if grid.crs else None
    scene = ScenePlaces(
        crs=(":".join(crs.to_authority(min_confidence=100) or ()) or crs.to_wkt()) if crs else None,
        transform=grid.transform[:6],
        width=grid.width,
        height=grid.height,
        picture="" if crs else picture,
        cell=1,
        runs=_runs(rows, starts, ends.clip(1, grid.width), grid.width),
    )
    return _bounded([scene])


def _runs(rows: np.ndarray, starts: np.ndarray, ends: np.ndarray, width: int) -> str:
    """Runs in any order, merged and packed."""
    starts, ends = rows * (width + 1) + starts, rows * (width + 1) + ends
    order = np.argsort(starts)
    starts, ends = starts[order], np.maximum.accumulate(ends[order])
    apart = starts[1:] > ends[:-1]
    edges = np.stack([starts[np.r_[True, apart]], ends[np.r_[apart, True]]], axis=1).ravel()
    # With the bytes of each significance together, most are long rows of zeros.
    planes = np.diff(edges, prepend=0).astype("<i8").view(np.uint8).reshape(-1, 16).T
    return base64.b64encode(zlib.compress(planes.tobytes())).decode()


def _bounded(scenes: list[ScenePlaces]) -> TrainingPlaces:
    """Cells only grow, so no training pixel is ever lost."""
    while sum(len(scene.runs) for scene in scenes) > MAX_CHARACTERS:
        at = max(range(len(scenes)), key=lambda at: len(scenes[at].runs))
        if scenes[at].cell >= max(scenes[at].width, scenes[at].height):
            break
        scenes[at] = scenes[at].coarser()
    return TrainingPlaces(tuple(scenes))
