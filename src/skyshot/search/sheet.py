"""The contact sheet of a search's hits."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from skyshot.imagery.display import Display
from skyshot.report.figures import new_figure, save_figure
from skyshot.search.heat_map import HIT_PLACES, Peak

THUMBNAIL, GAP, CAPTION = 168, 6, 18
SHOWN_PLACES = 7


def draw_sheet(pictures: Iterable[Image.Image], scores: Sequence[float], path: Path) -> None:
    """In rows, each under its rank and score."""
    across = min(len(scores), 5 if len(scores) <= 25 else 10)
    width, height = THUMBNAIL + GAP, THUMBNAIL + GAP + CAPTION
    sheet = Image.new("RGB", (across * width, math.ceil(len(scores) / across) * height), "white")
    figure = new_figure(sheet.width / 110, sheet.height / 110)
    axes = figure.subplots()
    for at, (picture, score) in enumerate(zip(pictures, scores, strict=True)):
        left, top = at % across * width + GAP // 2, at // across * height + CAPTION
        sheet.paste(ImageOps.pad(picture, (THUMBNAIL, THUMBNAIL), color="white"), (left, top))
        axes.text(left, top - 4, f"{at + 1}.  score {score:.2f}", fontsize=8)
    axes.imshow(sheet)
    axes.set_axis_off()
    save_figure(figure, path)


def surroundings(peak: Peak, display: Display) -> Image.Image:
    """A hit's square, outlined in the middle of the ground around it. White is where there are no data."""
    scene, around = peak.heat_map.scene, peak.square(SHOWN_PLACES)
    raster = scene.read(inside := around.intersection(scene.whole))
    pixels = display.render(raster, scene.name)
    if raster.valid is not None:
        pixels = np.where(raster.valid[..., None], pixels, np.uint8(255))
    picture = Image.new("RGB", (around.width, around.height), "white")
    picture.paste(Image.fromarray(pixels), (inside.col_off - around.col_off, inside.row_off - around.row_off))
    picture = picture.resize((THUMBNAIL, THUMBNAIL))
    margin = THUMBNAIL * (SHOWN_PLACES - HIT_PLACES) / SHOWN_PLACES / 2
    ImageDraw.Draw(picture).rectangle([margin] * 2 + [THUMBNAIL - margin] * 2, outline="yellow", width=2)
    return picture
