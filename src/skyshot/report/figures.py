"""What all pictures share."""

from collections.abc import Sized
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.text import Text

from skyshot.report.fonts import drawable, families_for
from skyshot.support.errors import UsageError
from skyshot.support.files import atomic
from skyshot.support.text import visible

MOST_ROWS = 32


class _AnyScriptFigure(Figure):
    """Draws the letters that matplotlib's own font lacks with the system's fonts."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        for text in self.findobj(Text):
            if families := families_for(text.get_text()):
                text.set_fontfamily([*text.get_fontfamily(), *families])
        super().savefig(*arguments, **options)


def new_figure(width: float, height: float) -> Figure:
    return _AnyScriptFigure(figsize=(width, height), dpi=110, layout="constrained")


def save_figure(figure: Figure, path: Path) -> None:
    with atomic(path) as draft:
        figure.savefig(draft, format=path.suffix[1:].lower())


def require_few(images: Sized) -> None:
    if len(images) > MOST_ROWS:
        raise UsageError(
            f"A picture holds at most {MOST_ROWS} images, and there are {len(images):,}. Choose some."
        )


def plain(text: str, most: int = 40) -> str:
    """Text that matplotlib can draw, and will not take for mathematics or hide for its underscore."""
    text = drawable(visible(text).replace("\t", " "))
    short = text if len(text) <= most else f"{text[: most - 8]}…{text[-7:]}"
    return " " + short.replace("$", r"\$")
