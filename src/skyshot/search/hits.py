"""What a search returns: the hits, best first."""

import csv
import heapq
import os
import warnings
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, TextIO

import numpy as np
import shapely
from rasterio import warp

from skyshot.imagery.chips import Chip
from skyshot.imagery.display import Display
from skyshot.imagery.ground import to_map
from skyshot.mapping.output.files import TIFF_SUFFIXES, check_files, publish
from skyshot.report.predictions import path_as_text
from skyshot.search.heat_map import HeatMap, Peak
from skyshot.support.errors import UsageError
from skyshot.support.files import check_output, check_picture_name
from skyshot.support.text import visible

PathLike = str | os.PathLike[str]
MOST_ON_A_SHEET = 100


class ChipHit(NamedTuple):
    path: str
    score: float
    position: int
    """Among the images that were given, counted from 0."""


class PlaceHit(NamedTuple):
    longitude: float | None
    latitude: float | None
    """None where the scene is not on the Earth."""
    score: float
    x: float
    y: float
    """In the scene's coordinate system, or in pixels where it has none."""
    column: int
    row: int
    """The scene's pixel at that point."""
    scene: str
    geometry: Any
    """The hit's square, as a Shapely polygon in the same coordinates as x and y."""


class Hits[Hit](Sequence[Hit]):
    """A sequence of hits, best first. A score is in standard deviations above the mean of all searched."""

    _scene_count = 0

    def __init__(self, count: int, inputs: Sequence[Path], display: Display) -> None:
        self._ranks, self._inputs, self._display = range(count), inputs, display

    def __len__(self) -> int:
        return len(self._ranks)

    def __getitem__(self, at: Any) -> Any:
        # Made on demand, since making them all takes longer than the search.
        return [*map(self._hit, self._ranks[at])] if isinstance(at, slice) else self._hit(self._ranks[at])

    def __repr__(self) -> str:
        return f"<{len(self):,} hits{f', the best {self[0]}' if self else ''}>"

    def write_csv(self, out: TextIO) -> None:
        """Write a row for each hit.

        Parameters
        ----------
        out : an open text file.
        """
        csv.writer(out, lineterminator="\n").writerows(self._table())

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Write the hits. Those in a scene come with a contact sheet, whose name adds `.png`.

        Parameters
        ----------
        path : a .csv file. For a scene, also a .gpkg of the hits' squares, or a .tif of every pixel's score.
        overwrite : whether to replace existing files.
        """
        files = output_files(Path(path), self._scene_count)
        check_files(files, overwrite, self._inputs)
        with TemporaryDirectory() as folder:
            drafts = output_files(Path(folder, f"hits{Path(path).suffix.lower()}"), self._scene_count)
            self._write(drafts["map"])
            if "sheet" in drafts:
                self._draw(drafts["sheet"])
            publish(drafts, files)

    def draw(self, path: PathLike, overwrite: bool = False) -> None:
        """Draw a contact sheet of the best hundred hits.

        Parameters
        ----------
        path : the picture to write.
        overwrite : whether to replace an existing one.
        """
        check_picture_name(Path(path))
        check_output(Path(path), overwrite, self._inputs)
        self._draw(Path(path))

    def _write(self, path: Path) -> None:
        with path.open("w", encoding="utf-8", errors="surrogateescape", newline="") as out:
            self.write_csv(out)

    @abstractmethod
    def _hit(self, rank: int) -> Hit: ...

    @abstractmethod
    def _table(self) -> Iterable[Sequence[object]]:
        """The headings, and then the rows."""

    @abstractmethod
    def _draw(self, path: Path) -> None: ...


class ChipHits(Hits[ChipHit]):
    def __init__(
        self,
        chips: Sequence[Chip],
        scores: np.ndarray,
        order: np.ndarray,
        inputs: Sequence[Path],
        display: Display,
    ) -> None:
        """`order` has the position among `chips` that each of the `scores` belongs to."""
        super().__init__(len(order), inputs, display)
        self._chips, self._scores, self._order = chips, scores, order

    def _hit(self, rank: int) -> ChipHit:
        position = int(self._order[rank])
        return ChipHit(self._chips[position].name, float(self._scores[rank]), position)

    def _table(self) -> Iterable[Sequence[object]]:
        yield "path", "score"
        yield from ((path_as_text(hit.path), f"{hit.score:.4f}") for hit in self)

    def _draw(self, path: Path) -> None:
        from skyshot.search.sheet import draw_sheet

        hits = self[:MOST_ON_A_SHEET]
        pictures = (self._chips[hit.position].picture(self._display) for hit in hits)
        draw_sheet(pictures, [hit.score for hit in hits], path)


class PlaceHits(Hits[PlaceHit]):
    def __init__(self, maps: Sequence[HeatMap], top: int, inputs: Sequence[Path], display: Display) -> None:
        self.heat_maps, self._scene_count = list(maps), len(maps)
        best_first = heapq.merge(*(each.peaks() for each in maps), key=lambda peak: -peak.score)
        self._peaks = list(islice(best_first, top))
        super().__init__(len(self._peaks), inputs, display)

    def _hit(self, rank: int) -> PlaceHit:
        return _described(self._peaks[rank])

    def _table(self) -> Iterable[Sequence[object]]:
        first = 2 * (not any(each.scene.metres for each in self.heat_maps))
        yield PlaceHit._fields[first:-1]
        for hit in self:
            degrees = ("" if each is None else f"{each:.8f}" for each in (hit.longitude, hit.latitude))
            place = f"{hit.x:.12g}", f"{hit.y:.12g}", hit.column, hit.row, path_as_text(hit.scene)
            yield (*degrees, f"{hit.score:.4f}", *place)[first:]

    def _write(self, path: Path) -> None:
        if path.suffix in TIFF_SUFFIXES:
            self.heat_maps[0].write(path)
        elif path.suffix == ".gpkg":
            self._write_squares(path)
        else:
            super()._write(path)

    def _write_squares(self, path: Path) -> None:
        import pyogrio

        first, squares = self.heat_maps[0].scene, []
        for hit, peak in zip(self, self._peaks, strict=True):
            scene, square = peak.heat_map.scene, hit.geometry
            if scene.crs != first.crs:
                if not (scene.crs and first.crs):
                    raise UsageError(
                        f"Only one of {first.name} and {scene.name} has a coordinate system, "
                        "so they cannot share a layer. Write a .csv, or search them apart."
                    )
                square = shapely.geometry.shape(warp.transform_geom(scene.crs, first.crs, square))
            squares.append(square)
        columns = {
            "rank": np.arange(1, len(self) + 1, dtype=np.int32),
            "score": np.array([peak.score for peak in self._peaks]),
            "scene": np.array([visible(peak.heat_map.scene.name) for peak in self._peaks], object),
        }
        # pyogrio warns of a layer with no coordinate system, as a plain picture's is.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            pyogrio.raw.write(
                path,
                shapely.to_wkb(squares),
                list(columns.values()),
                list(columns),
                layer="hits",
                driver="GPKG",
                geometry_type="Polygon",
                crs=first.crs and first.crs.to_wkt(),
                dataset_options={"VERSION": "1.2"},
            )

    def _draw(self, path: Path) -> None:
        from skyshot.search.sheet import draw_sheet, surroundings

        peaks = self._peaks[:MOST_ON_A_SHEET]
        draw_sheet(
            (surroundings(each, self._display) for each in peaks), [each.score for each in peaks], path
        )


def output_files(path: Path, scenes: int) -> dict[str, Path]:
    """The files that saving writes, under a map's keys for them. `scenes` is 0 for chips."""
    suffix = path.suffix.lower()
    if not scenes:
        if suffix != ".csv":
            raise UsageError(f"Ranked chips are written as a .csv file, not as {path.name}.")
        return {"map": path}
    if suffix not in (".csv", ".gpkg", *TIFF_SUFFIXES):
        raise UsageError(f"Hits in a scene are written as a .csv, .gpkg or .tif file, not as {path.name}.")
    files = {"map": path, "sheet": Path(f"{path}.png")}
    if suffix not in TIFF_SUFFIXES:
        return files
    if scenes > 1:
        raise UsageError(f"A heat map covers one scene, and there are {scenes}. Write a .csv or a .gpkg.")
    return files | {"crs": Path(f"{path}.aux.xml")}


def _described(peak: Peak) -> PlaceHit:
    scene = peak.heat_map.scene
    place, square = (each.intersection(scene.whole) for each in (peak.square(1), peak.square()))
    column, row = place.col_off + place.width // 2, place.row_off + place.height // 2
    x, y = to_map(scene.transform, np.array([column + 0.5]), np.array([row + 0.5]))
    longitude, latitude = warp.transform(scene.crs, "EPSG:4326", x, y) if scene.metres else ([None], [None])
    (top, bottom), (left, right) = square.toranges()
    corners = to_map(
        scene.transform, np.array([left, left, right, right]), np.array([top, bottom, bottom, top])
    )
    outline = shapely.Polygon(np.column_stack(corners))
    return PlaceHit(
        longitude[0], latitude[0], peak.score, x.item(), y.item(), column, row, scene.name, outline
    )
