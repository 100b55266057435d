"""Draws a stratified random sample of a map's pixels."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from skyshot.assessment.estimators import FEWEST_UNITS
from skyshot.assessment.points import check_points_name, write_points
from skyshot.assessment.strata import Strata, open_map
from skyshot.imagery.ground import pixel_areas
from skyshot.support.errors import SkyshotError, UsageError, some
from skyshot.support.files import check_output
from skyshot.support.progress import log, progress

DEFAULT_POINTS, DEFAULT_POINTS_A_CLASS = 500, 75
# Olofsson et al. advise 50 to 100 for a rare class. The large classes need the rest, since what the map
# missed of a rare class is found only there.
RARE_CLASS_POINTS, EVEN_SHARE = 50, 2 / 3
MAX_POINTS = 100_000
CANDIDATES_A_POINT = 20


@dataclass(frozen=True)
class SampledClass:
    label: str
    share: float
    """Of the mapped ground, in percent."""
    points: int


def sample(
    map: str | os.PathLike[str],
    output: str | os.PathLike[str],
    points: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> list[SampledClass]:
    """Draw random points in each class of a map, as a layer whose `label` column is to be filled in.

    The points are shuffled, and nothing in the layer tells the map's answer.

    Parameters
    ----------
    map : a raster of class codes.
    output : a .gpkg, .geojson or .csv to write.
    points : how many to draw. By default 500, or 75 a class if that is more.
    seed : the same map, number and seed give the same points.
    overwrite : whether to replace `output` if it exists.

    Returns
    -------
    Each class's share of the map and its number of points.
    """
    if points is not None and not 1 <= points <= MAX_POINTS:
        raise UsageError(f"`points=` takes a number from 1 to {MAX_POINTS:,}, not {points:,}.")
    if seed < 0:
        raise UsageError(f"`seed=` takes a number from 0 up, not {seed}.")
    with open_map(map) as raster:
        check_points_name(Path(output), raster.grid)
        check_output(Path(output), overwrite, raster.files)
        strata = Strata.of(raster)
        columns, rows, drawn = draw(strata, allocate(strata.sizes, strata.pixels, points), seed)
        write_points(Path(output), columns, rows, raster.grid)
    counts, shares = np.bincount(drawn, minlength=len(strata.labels)), strata.sizes / strata.sizes.sum()
    if points and len(drawn) < points:
        log.warning(f"Drew {len(drawn):,} points, since some classes have no more pixels to draw from.")
    if (few := counts < np.minimum(FEWEST_UNITS, strata.pixels)).any():
        log.warning(
            f"These classes get under {FEWEST_UNITS} points, which cannot support an interval: "
            f"{some(np.array(strata.labels)[few])}. Ask for more with `points=`."
        )
    return [
        SampledClass(label, 100 * share, count)
        for label, share, count in zip(strata.labels, shares.tolist(), counts.tolist(), strict=True)
    ]


def allocate(sizes: np.ndarray, pixels: np.ndarray, asked: int | None) -> np.ndarray:
    """Points for each stratum: in proportion to its size, but enough for a rare one."""
    count = int(np.count_nonzero(pixels))
    points = min(asked or max(DEFAULT_POINTS, DEFAULT_POINTS_A_CLASS * count), int(pixels.sum()))
    if points < count:
        raise UsageError(f"Each of the map's {count} classes needs points. Ask for more with `points=`.")
    fewest = min(points // count, np.clip(int(EVEN_SHARE * points / count), FEWEST_UNITS, RARE_CLASS_POINTS))
    counts = np.minimum(fewest, pixels)
    for _ in range(points - counts.sum()):
        counts[np.where(counts < pixels, sizes / (counts + 0.5), -1).argmax()] += 1
    return counts


def draw(strata: Strata, counts: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The columns, rows and strata of pixels' centres, shuffled.

    Candidates are drawn by the pixel and then thinned by their area, which in degrees is not the same.
    Where the model was fitted, a point would be labelled in vain.
    """
    random, grid = np.random.default_rng(seed), strata.grid
    ranks = [
        np.sort(random.choice(pixels, min(pixels, CANDIDATES_A_POINT * count), replace=False))
        for pixels, count in zip(strata.pixels, counts, strict=True)
    ]
    columns, rows, of = _locate(strata, ranks)
    areas = None if strata.hectares is None else pixel_areas(grid.crs, grid.transform, columns, rows)
    columns, rows = columns + 0.5, rows + 0.5
    # The first arrivals of a race of exponential clocks are a weighted sample without replacement.
    order = np.argsort(random.exponential(size=len(of)) / (1 if areas is None else areas))
    order = order[~strata.fitted_on.contains(grid, columns[order], rows[order])]
    if not len(order):
        raise SkyshotError(f"The model was fitted on all of {grid.name}. Map other ground, and sample that.")
    chosen = np.concatenate([order[of[order] == stratum][:count] for stratum, count in enumerate(counts)])
    random.shuffle(chosen)
    return columns[chosen], rows[chosen], of[chosen]


def _locate(strata: Strata, ranks: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pixels that have these positions among their stratum's, as the map is read."""
    found, before = [], np.zeros(len(ranks), np.int64)
    with progress("Drawing points", len(strata.by_window)) as advance:
        for window, pixels in zip(strata.raster.windows(), strata.by_window, strict=True):
            values = None
            for stratum in np.flatnonzero(pixels):
                first, last = np.searchsorted(
                    ranks[stratum], before[stratum] + np.array([0, pixels[stratum]])
                )
                if last > first:
                    values = strata.read(window) if values is None else values
                    at = np.flatnonzero(values == stratum)[ranks[stratum][first:last] - before[stratum]]
                    rows, columns = np.divmod(at, window.width)
                    found.append([columns + window.col_off, rows + window.row_off, np.full(len(at), stratum)])
            before += pixels
            advance(1)
    columns, rows, of = np.concatenate(found, axis=1)
    return columns, rows, of
