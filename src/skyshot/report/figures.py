"""What all pictures share."""

import warnings
from collections.abc import Sized
from pathlib import Path

from matplotlib.figure import Figure

from skyshot.support.errors import UsageError
from skyshot.support.files import atomic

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
