"""What a reference says of a map's pixels, from shapes or from a raster."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely
from rasterio.windows import Window

from skyshot.assessment.estimators import Observations
from skyshot.assessment.strata import UNSURE, Strata, require_few_codes, tally
from skyshot.datasets.class_raster import NO_CLASS, ClassRaster
from skyshot.datasets.grids import burned
from skyshot.datasets.names import fold
from skyshot.datasets.parts import LINE, POINT, POLYGON, Parts
from skyshot.datasets.shapes import CrsLike
from skyshot.datasets.sources import ShapeSource, raster_path
from skyshot.datasets.vectors import place_labels
from skyshot.support.errors import SkyshotError, UsageError
from skyshot.support.progress import progress

FITTED_ON, ON_NODATA, UNFILLED = "fitted on", "on nodata", "without a label"
# What a person writes who cannot tell the class.
DOUBTS = (UNSURE, "?")
KINDS = {POINT: "points", LINE: "lines", POLYGON: "polygons"}


@dataclass(frozen=True)
class Reference:
    name: str
    kind: str
    """What is counted: "points", "lines", "polygons", "shapes" for a mixture, or a raster's "pixels"."""
    labels: list[str]
    seen: Observations
    """Its classes are positions among `labels`."""
    left_out: dict[str, int]
    places: np.ndarray
    """The column and row of each shape that is used."""
    pixels_fitted_on: int = 0
    """Cut out of lines and polygons."""


def read_reference(source: ShapeSource, strata: Strata, field: str | None, crs: CrsLike) -> Reference:
    path = raster_path(source)
    if path and (field or crs):
        raise UsageError(f"{path} is a raster, so `label_field=` and `crs=` do not apply. Leave them out.")
    reference = _from_raster(path, strata) if path else _from_shapes(source, strata, field, crs)
    if not len(reference.seen.units):
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in reference.left_out.items())
        remedies = {
            UNFILLED: "Fill in its labels, and save the layer's edits",
            FITTED_ON: "A model cannot be judged where it was fitted. Draw new points with `skyshot sample`",
        }
        remedy = next(
            (remedy for reason, remedy in remedies.items() if reason in reference.left_out),
            "Check that it shows the same ground, and its coordinate system",
        )
        raise SkyshotError(
            f"Nothing in {reference.name} can be used on {strata.grid.name}: "
            f"{reasons or 'it has no class there'}. {remedy}."
        )
    return reference


def _from_raster(path: Path, strata: Strata) -> Reference:
    pixels: Counter[tuple[int, str]] = Counter()
    sizes: Counter[tuple[int, str]] = Counter()
    left_out: Counter[str] = Counter()
    codes: set[int] = set()
    with ClassRaster(path, strata.grid) as raster, progress("Comparing", len(strata.by_window)) as advance:
        for window in strata.raster.windows():
            compared = _Comparison(raster.read(window), window, strata)
            left_out.update({FITTED_ON: len(compared.fitted_on), ON_NODATA: compared.on_nodata})
            codes.update(compared.values.tolist())
            require_few_codes(raster, codes)
            for code, stratum, count, size in zip(*compared.rows(), strict=True):
                if fold(label := raster.label(int(code))) in DOUBTS:
                    left_out["marked unsure"] += int(count)
                else:
                    pixels[stratum, label] += count
                    sizes[stratum, label] += size
            advance(1)
    labels = sorted({label for _, label in pixels})
    seen = Observations(
        np.arange(len(pixels)),
        np.array([stratum for stratum, _ in pixels], int),
        np.array([labels.index(label) for _, label in pixels], int),
        np.array(list(pixels.values())),
        np.array(list(sizes.values())),
    )
    return Reference(str(path), "pixels", labels, seen, dict(+left_out), np.empty((0, 2)))


class _Comparison:
    """A window of values from 0 up, crossed with the map's strata where the model was not fitted."""

    def __init__(self, values: np.ndarray, window: Window, strata: Strata) -> None:
        given = values != NO_CLASS
        mapped = strata.read(window) if given.any() else values
        usable = given & (mapped != NO_CLASS)
        self.on_nodata = int(given.sum() - usable.sum())
        self.fitted_on = np.empty(0, np.int64)
        """The values of the pixels that are left out for that."""
        if strata.fitted_on:
            rows, columns = np.nonzero(usable)
            fitted = strata.fitted_on.contains(
                strata.grid, columns + window.col_off + 0.5, rows + window.row_off + 0.5
            )
            self.fitted_on = values[rows[fitted], columns[fitted]]
            usable[rows[fitted], columns[fitted]] = False
        count = len(strata.labels)
        pairs = tally(np.where(usable, values * count + mapped, NO_CLASS), window, strata.grid)
        self.values, self.strata = np.divmod(pairs.values, count)
        self.pixels, self.sizes = pairs.pixels, pairs.pixels if strata.hectares is None else pairs.hectares

    def rows(self) -> np.ndarray:
        """Values, strata, pixels and sizes."""
        return np.array([self.values, self.strata, self.pixels, self.sizes], float)


def _from_shapes(source: ShapeSource, strata: Strata, field: str | None, crs: CrsLike) -> Reference:
    placed = place_labels(source, [strata.grid], field, crs)
    left_out = Counter(reason.replace("the scene", "the map") for reason in placed.left_out.values())
    features = [each for each in placed.features[0] if fold(each.label) not in DOUBTS]
    left_out["marked unsure"] = len(placed.features[0]) - len(features)
    labels, classes = np.unique(np.array([each.label for each in features], object), return_inverse=True)
    # The parts of one feature may lie far apart, so each is a unit. A copy of one is no more evidence.
    parts = Parts.of(np.array([each.geometry for each in features], object))
    firsts = {shape: at for at, shape in reversed(list(enumerate(shapely.to_wkb(parts.shapes))))}
    left_out["repeated"] = len(parts) - len(firsts)
    parts = parts.take(np.array(sorted(firsts.values()), int))
    places = shapely.get_coordinates(shapely.point_on_surface(parts.shapes))

    rows, fitted_on, covering = [], np.zeros(len(parts), int), np.zeros(len(parts), bool)
    for window, units in _pixels_of(parts, strata):
        compared = _Comparison(units, window, strata)
        rows.append(compared.rows())
        fitted_on += np.bincount(compared.fitted_on, minlength=len(parts))
        covering[units[units != NO_CLASS]] = True
    pixels_fitted_on = int(fitted_on.sum())
    # A polygon that holds no pixel's centre is as good as a point.
    points = np.flatnonzero(~covering)
    columns, down = np.minimum(places[points], np.array([strata.grid.width, strata.grid.height]) - 1e-3).T
    mapped = strata.at(columns, down)
    fitted_on[points] = strata.fitted_on.contains(strata.grid, columns, down)
    usable = (mapped != NO_CLASS) & (fitted_on[points] == 0)
    ones = np.ones(usable.sum())
    rows.append(
        np.array([points[usable], mapped[usable], 0 * ones, ones * strata.sizes.sum() / strata.pixels.sum()])
    )

    units, mapped, pixels, sizes = _merged(np.concatenate(rows, axis=1), len(strata.labels))
    used = np.isin(np.arange(len(parts)), units)
    left_out[FITTED_ON] = int((~used & (fitted_on > 0)).sum())
    left_out[ON_NODATA] = int((~used & (fitted_on == 0)).sum())
    kinds = {KINDS[dimension] for dimension in parts.dimensions.tolist()}
    return Reference(
        placed.name,
        kinds.pop() if len(kinds) == 1 else "shapes",
        labels.tolist(),
        Observations(units, mapped, classes[parts.owners[units]], pixels, sizes),
        dict(+left_out),
        places[used],
        pixels_fitted_on,
    )


def _pixels_of(parts: Parts, strata: Strata) -> Iterator[tuple[Window, np.ndarray]]:
    """Windows with the number of the polygon over each pixel's centre, or of the line through it."""
    for dimension in LINE, POLYGON:
        which = np.flatnonzero(parts.dimensions == dimension)
        for window, at in burned(parts.shapes[which], strata.grid, all_touched=dimension == LINE):
            yield window, np.where(at < 0, NO_CLASS, which[at])


def _merged(rows: np.ndarray, strata: int) -> tuple[np.ndarray, ...]:
    """One row for a unit in a stratum, however many windows it reaches."""
    keys, which = np.unique((rows[0] * strata + rows[1]).astype(np.int64), return_inverse=True)
    return *np.divmod(keys, strata), np.bincount(which, rows[2]).astype(np.int64), np.bincount(which, rows[3])
