"""Gives each patch that is too small the class of its largest neighbour.

GDAL's sieve keeps every patch of the map in memory, and leaves clusters of small ones as they are. Here a
round lets each small patch follow its largest neighbour, if that is larger than itself, and rounds go on
until none can. Ties go to the patch that starts first, so the blocks make no difference.
"""

from collections.abc import Iterator
from itertools import count

import numpy as np
import rasterio
from rasterio.windows import Window

from skyshot.imagery.ground import pixel_areas
from skyshot.mapping.output.areas import HECTARE
from skyshot.mapping.output.drafts import Draft, write_draft
from skyshot.mapping.output.grids import Grid
from skyshot.mapping.output.patches import Measures, Patches, Pieces
from skyshot.support.errors import UsageError
from skyshot.support.progress import progress

# Sizes are whole numbers, in these parts of the largest pixel.
PIXEL = 1024


class Sieve:
    def __init__(self, grid: Grid, hectares: float, name: str) -> None:
        areas = _row_areas(grid)
        if areas is None:
            raise UsageError(
                f"`min_area=` is in hectares, and {name} has no coordinate system that places all of it on "
                "Earth. Georeference it, or leave that out."
            )
        self.row_weights = np.maximum(1, np.round(PIXEL * areas / areas.max()))
        self.least = round(PIXEL * hectares * HECTARE / areas.max())

    def apply(self, original: Draft) -> Draft:
        """The classes and the confidence, in a new draft."""
        with rasterio.open(original.path) as file:
            draft, dtype = original, file.dtypes[0]
        for number in count():
            patches = Patches(draft, self.row_weights)
            outcome = self._outcome(patches)
            if outcome is None:
                break
            path = draft.path.with_name(f"sieved-{number % 2}.tif")
            draft = write_draft(path, draft.grid, 2, dtype, self._repainted(original, patches, outcome))
        return draft

    def _outcome(self, patches: Patches) -> np.ndarray | None:
        """The class that each patch on a block's edge ends with. None if no patch at all would change.

        A destination below `patches.count` is one of those patches. From there up, it is a class.
        """
        whole = patches.measures
        movers, neighbours = self._moves(whole, patches.contacts)
        offers, changes = [(movers, whole.sizes[neighbours], whole.first[neighbours], neighbours)], False
        with progress("Finding small patches", len(patches.draft.filled)) as advance:
            for block, pieces in patches.pieces():
                measures, movers, neighbours, destinations = self._follow(patches, block, pieces)
                changes |= bool(len(movers))
                outer = np.isin(movers, pieces.outer)
                movers, neighbours = destinations[movers[outer]], neighbours[outer]
                offers.append(
                    (movers, measures.sizes[neighbours], measures.first[neighbours], destinations[neighbours])
                )
                advance(1)
        movers, sizes, first, destinations = map(np.concatenate, zip(*offers, strict=True))
        if not (changes or len(movers)):
            return None
        leads = np.concatenate([whole.values.astype(np.int64), np.arange(2**16)]) + patches.count
        best = _best(movers, sizes, first)
        leads[movers[best]] = destinations[best]
        return _ends(leads) - patches.count

    def _follow(
        self, patches: Patches, block: Window, pieces: Pieces
    ) -> tuple[Measures, np.ndarray, np.ndarray, np.ndarray]:
        """A block's measures, its moves, and each piece's destination as far as the block tells."""
        measures = patches.measures_in(block, pieces)
        movers, neighbours = self._moves(measures, pieces.contacts)
        leads = np.arange(pieces.count)
        leads[movers] = neighbours
        leads[pieces.outer] = pieces.outer
        destinations = measures.values.astype(np.int64) + patches.count
        destinations[pieces.outer] = patches.of_outer(block)
        return measures, movers, neighbours, destinations[_ends(leads)]

    def _moves(self, measures: Measures, contacts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The small patches that have a larger neighbour, and the largest of each. Nodata takes no part."""
        values, sizes, first = measures
        one, other = np.concatenate([contacts, contacts[::-1]], axis=1)
        small = ((sizes < self.least) & (values > 0))[one]
        one, other = one[small], other[small]
        larger = (sizes[other] > sizes[one]) | ((sizes[other] == sizes[one]) & (first[other] < first[one]))
        allowed = larger & (values[other] > 0)
        one, other = one[allowed], other[allowed]
        best = _best(one, sizes[other], first[other])
        return one[best], other[best]

    def _repainted(
        self, original: Draft, patches: Patches, outcome: np.ndarray
    ) -> Iterator[tuple[Window, np.ndarray]]:
        with progress("Merging small patches", len(original.filled)) as advance:
            for (block, pieces), (_, (old, confidence)) in zip(
                patches.pieces(), original.read([1, 2]), strict=True
            ):
                new = pieces.spread(outcome[self._follow(patches, block, pieces)[-1]].astype(old.dtype))
                # The new class had at most what the old one left, and no more than the old one itself.
                doubted = np.minimum(confidence, 100 - confidence).clip(1, None)
                yield block, np.stack([new, np.where(new == old, confidence, doubted)])
                advance(1)


def _best(movers: np.ndarray, sizes: np.ndarray, first: np.ndarray) -> np.ndarray:
    """For each mover, the index of its largest offer."""
    order = np.lexsort((first, -sizes, movers))
    return order[np.diff(movers[order], prepend=-1) != 0]


def _ends(leads: np.ndarray) -> np.ndarray:
    """Where each chain of leads stops."""
    while not np.array_equal(further := leads[leads], leads):
        leads = further
    return leads


def _row_areas(grid: Grid) -> np.ndarray | None:
    """The square metres of a pixel in each row."""
    rows = np.linspace(0, grid.height - 1, min(grid.height, 1000))
    areas = pixel_areas(grid.crs, grid.transform, np.full_like(rows, grid.width // 2), rows)
    if areas is None or not grid.crs:
        return None
    if grid.crs.is_projected:
        # Where the grid is nearly true to scale, 100 pixels of 10 m are a hectare, as any GIS will say.
        nominal = abs(grid.transform.determinant) * grid.crs.linear_units_factor[1] ** 2
        if np.allclose(areas, nominal, rtol=0.01, atol=0):
            return np.full(grid.height, nominal)
    return np.interp(np.arange(grid.height), rows, areas)
