"""What all pictures share, and the contact sheet of a fit's chips."""

import warnings
from collections.abc import Sized
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from skyshot.datasets.labelled import Labelled
from skyshot.imagery.rendering import Rendering
from skyshot.support.errors import UsageError
from skyshot.support.files import atomic

THUMBNAIL, GAP = 96, 4
MOST_CHIPS, MOST_CLASSES = 16, 100
MOST_ROWS = 32

# A name in a script that the font lacks shows as boxes, which says as much as this warning would.
warnings.filterwarnings("ignore", message="Glyph .* missing from font")


def new_figure(width: float, height: float) -> Figure:
    return Figure(figsize=(width, height), dpi=110, layout="constrained")


def save_figure(figure: Figure, path: Path) -> None:
    with atomic(path) as draft:
        figure.savefig(draft, format=path.suffix[1:].lower())


def require_few(images: Sized) -> None:
    if len(images) > MOST_ROWS:
        raise UsageError(
            f"A picture holds at most {MOST_ROWS} images, and there are {len(images):,}. Choose some."
        )


def plain(text: str, most: int = 40) -> str:
    """Text that matplotlib will not take for mathematics, or hide for starting with an underscore."""
    short = text if len(text) <= most else f"{text[: most - 8]}…{text[-7:]}"
    return " " + short.replace("$", r"\$")


def draw_contact_sheet(data: Labelled, rendering: Rendering, path: Path) -> None:
    """A row for each class, with chips from all over its list."""
    by_class, step = sorted(data.rows_by_class().items())[:MOST_CLASSES], THUMBNAIL + GAP
    across = min(MOST_CHIPS, max(len(rows) for _, rows in by_class))
    sheet = Image.new("RGB", (across * step, len(by_class) * step), "white")
    for down, (_, rows) in enumerate(by_class):
        for place, at in enumerate(np.linspace(0, len(rows) - 1, min(across, len(rows))).round().astype(int)):
            thumbnail = data.chips[rows[at]].shown(rendering).image().resize((THUMBNAIL, THUMBNAIL))
            sheet.paste(thumbnail, (place * step, down * step))
    figure = new_figure(2.5 + 0.9 * across, 0.2 + 0.9 * len(by_class))
    axes = figure.subplots()
    axes.imshow(sheet)
    titles = [plain(f"{data.classes[target].label} ({len(rows)})") for target, rows in by_class]
    axes.set(xticks=[], yticks=(np.arange(len(titles)) + 0.5) * step, yticklabels=titles, frame_on=False)
    save_figure(figure, path)
