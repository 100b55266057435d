"""A picture of a map beside its imagery, with north up and a legend.

Pillow draws it, since importing matplotlib alone takes longer than a small map does.
"""

import math
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path

import numpy as np
from affine import Affine
from PIL import Image, ImageDraw, ImageFont
from rasterio import warp, windows
from rasterio.windows import Window

from skyshot.imagery.display import Display
from skyshot.imagery.ground import to_map
from skyshot.mapping.output.canvas import Canvas
from skyshot.mapping.output.drafts import Draft
from skyshot.mapping.output.grids import Grid, grid_of
from skyshot.mapping.output.legend import Entry
from skyshot.support.text import visible

WIDTH, MARGIN, TALLEST = 1320, 12, 860
PANEL = (WIDTH - 3 * MARGIN) // 2
OPACITY = 150
MOST_IN_LEGEND, LONGEST_TITLE, LINE, FONT_SIZE = 24, 40, 26, 15


def draw_preview(
    draft: Draft,
    canvases: Sequence[Canvas],
    display: Display,
    shares: Sequence[tuple[Entry, float]],
    path: Path,
) -> None:
    whole, extent = Window(0, 0, draft.grid.width, draft.grid.height), draft.extent
    # A small area of interest would be a speck in the whole scene, and a blur in its overview.
    closer = 4 * _pixels(extent) < _pixels(whole)
    reread = closer and len(canvases) == 1 and _pixels(extent) <= 4 * sum(map(_pixels, draft.filled))
    view = _north_up(draft.grid.part(extent if closer else whole))
    imagery = Image.new("RGBA", (view.width, view.height), "white")
    for canvas in canvases:
        imagery.alpha_composite(_imagery(canvas, extent if reread else None, display, view))
    palette = np.array([(0, 0, 0, 0), *((*entry.rgb, OPACITY) for entry, _ in shares)], np.uint8)
    painted = Image.alpha_composite(imagery, Image.fromarray(palette[_positions(draft, view)]))

    legend = _legend(shares)
    picture = Image.new("RGB", (WIDTH, view.height + legend.height + 3 * MARGIN), "white")
    for index, panel in enumerate((imagery, painted)):
        picture.paste(panel, (MARGIN + index * (PANEL + MARGIN) + (PANEL - view.width) // 2, MARGIN))
    picture.paste(legend, (0, view.height + 2 * MARGIN))
    picture.save(path, "png", compress_level=1)


def _pixels(window: Window) -> int:
    return window.width * window.height


def _north_up(grid: Grid) -> Grid:
    """A panel's pixels. A picture with no place on Earth stays as it is stored."""
    x, y = to_map(grid.transform, np.array([0, 1, 0, 1]) * grid.width, np.array([0, 0, 1, 1]) * grid.height)
    # Away from the equator, a degree of longitude is the shorter one.
    squeeze = max(0.05, math.cos(math.radians(y.mean()))) if grid.crs and grid.crs.is_geographic else 1
    across, down = np.ptp(x) * squeeze, np.ptp(y)
    zoom = min(PANEL / across, TALLEST / down)
    width, height = max(1, round(across * zoom)), max(1, round(down * zoom))
    plain = not grid.crs and grid.transform[:2] + grid.transform[3:5] == (1, 0, 0, 1)
    top, step = (y.min(), down / height) if plain else (y.max(), -down / height)
    return Grid(grid.crs, Affine(np.ptp(x) / width, 0, x.min(), 0, step, top), width, height)


def _positions(draft: Draft, view: Grid) -> np.ndarray:
    centres = np.meshgrid(np.arange(view.width) + 0.5, np.arange(view.height) + 0.5)
    columns, rows = (
        np.floor(each).astype(int).ravel()
        for each in to_map(~draft.grid.transform @ view.transform, *centres)
    )
    order = np.argsort(rows, kind="stable")
    rows, columns, shown = rows[order], columns[order], np.zeros(len(order), np.uint16)
    for block, positions in draft.read(1):
        near = slice(*np.searchsorted(rows, block.toranges()[0]))
        y, x = rows[near] - block.row_off, columns[near] - block.col_off
        inside = (x >= 0) & (x < block.width)
        shown[order[near][inside]] = positions[y[inside], x[inside]]
    return shown.reshape(view.height, view.width)


def _imagery(canvas: Canvas, window: Window | None, display: Display, view: Grid) -> Image.Image:
    """A scene's overview, or a window of it, as it lies in the view."""
    scene, raster, grid = canvas.scene, canvas.overview, grid_of(canvas.scene)
    if window:
        thinning = max(1, max(windows.shape(window)) / TALLEST)
        shape = math.ceil(window.height / thinning), math.ceil(window.width / thinning)
        raster, grid = scene.read(window, shape), grid.part(window)
    rows, columns = raster.values.shape[:2]
    valid = np.ones((rows, columns), bool) if raster.valid is None else raster.valid
    if not valid.any():
        return Image.new("RGBA", (view.width, view.height))
    picture = np.dstack([display.render(raster, scene.name), valid * np.uint8(255)])
    own = grid.transform @ Affine.scale(grid.width / columns, grid.height / rows)
    if grid.crs == view.crs:
        size, back = (view.width, view.height), (~own @ view.transform)[:6]
        return Image.fromarray(picture).transform(
            size, Image.Transform.AFFINE, back, Image.Resampling.BILINEAR
        )
    moved = np.zeros((4, view.height, view.width), np.uint8)
    warp.reproject(
        np.moveaxis(picture, 2, 0),
        moved,
        own,
        src_crs=grid.crs,
        dst_transform=view.transform,
        dst_crs=view.crs,
    )
    return Image.fromarray(np.dstack(list(moved)))


def _legend(shares: Sequence[tuple[Entry, float]]) -> Image.Image:
    largest = sorted((pair for pair in shares if pair[1]), key=lambda pair: -pair[1])[:MOST_IN_LEGEND]
    texts = [
        _runs(f"{_short(entry.title)}, {f'{share:.0%}' if share >= 0.005 else '<1%'}")
        for entry, share in largest
    ]
    widest = 2 * LINE + max(sum(font.getlength(text) for text, font in runs) for runs in texts)
    across = min(len(texts), max(1, int((WIDTH - 2 * MARGIN) // widest)))
    picture = Image.new("RGB", (WIDTH, LINE * math.ceil(len(texts) / across)), "white")
    draw = ImageDraw.Draw(picture)
    for index, ((entry, _), runs) in enumerate(zip(largest, texts, strict=True)):
        x, y = max(MARGIN, (WIDTH - across * widest) / 2) + index % across * widest, index // across * LINE
        draw.rectangle((x, y + 5, x + LINE - 6, y + LINE - 7), entry.colour, "black")
        for text, font in runs:
            draw.text((x + LINE, y + LINE - 8), text, "black", font, anchor="ls")
            x += font.getlength(text)
    return picture


def _short(title: str) -> str:
    title = visible(title)
    return title if len(title) <= LONGEST_TITLE else f"{title[: LONGEST_TITLE - 8]}…{title[-7:]}"


def _runs(text: str) -> list[tuple[str, ImageFont.FreeTypeFont]]:
    """The parts of a text, each with a font that has its letters."""
    if text.isascii():
        return [(text, _font(None))]
    from skyshot.report.fonts import drawable, families_for

    parts = groupby(drawable(text), lambda letter: next(iter(families_for(letter)), None))
    return [("".join(letters), _font(family)) for family, letters in parts]


@cache
def _font(family: str | None) -> ImageFont.FreeTypeFont:
    """By default matplotlib's own, which is found without importing it."""
    if family:
        from matplotlib.font_manager import FontProperties, findfont

        return ImageFont.truetype(findfont(FontProperties([family])), FONT_SIZE)
    package = find_spec("matplotlib")
    assert package and package.origin
    return ImageFont.truetype(Path(package.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", FONT_SIZE)
