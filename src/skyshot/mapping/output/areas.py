"""How much ground each class covers."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from skyshot.imagery.ground import pixel_areas
from skyshot.mapping.output.drafts import Draft
from skyshot.mapping.output.legend import Entry
from skyshot.report.predictions import as_text

HECTARE = 10_000


@dataclass(frozen=True)
class ClassArea:
    code: int
    label: str
    pixels: int
    share: float
    """Of all that has a class, from 0 to 1."""
    hectares: float | None
    """None where the scene is not georeferenced."""


def measure(draft: Draft, legend: Sequence[Entry]) -> list[ClassArea]:
    counts, metres, measured = np.zeros(len(legend), np.int64), np.zeros(len(legend)), True
    for block, positions in draft.read(1):
        part = draft.filled[block]
        rows = np.arange(*part.toranges()[0])
        # In degrees, a pixel's area changes from row to row.
        by_row = np.stack(
            [np.bincount(positions[row - block.row_off], minlength=len(legend) + 1) for row in rows]
        )
        middle = np.full_like(rows, part.col_off + part.width // 2)
        row_areas = pixel_areas(draft.grid.crs, draft.grid.transform, middle, rows)
        counts += by_row.sum(axis=0)[1:]
        measured = measured and row_areas is not None
        metres += 0 if row_areas is None else row_areas @ by_row[:, 1:]
    shares = metres / metres.sum() if measured else counts / counts.sum()
    return [
        ClassArea(
            entry.code, entry.label, int(count), float(share), float(area / HECTARE) if measured else None
        )
        for entry, count, share, area in zip(legend, counts, shares, metres, strict=True)
    ]


def write_areas(areas: Sequence[ClassArea], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as out:
        writer = csv.writer(out, lineterminator="\n")
        writer.writerow(["code", "label", "pixels", "hectares", "percent"])
        for area in areas:
            hectares = "" if area.hectares is None else f"{area.hectares:.4f}"
            writer.writerow(
                [area.code, as_text(area.label), area.pixels, hectares, f"{100 * area.share:.2f}"]
            )


def show_hectares(hectares: float | None) -> str:
    """Three significant digits, since no classified area is truer than that."""
    if not hectares:
        return "" if hectares is None else "0"
    rounded = f"{hectares:.2e}"
    return f"{float(rounded):,.{max(0, 2 - int(rounded.partition('e')[2]))}f}"
