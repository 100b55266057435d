"""The chips that each class was given, as one picture."""

from pathlib import Path

import numpy as np
from PIL import Image

from skyshot.datasets.labelled import Labelled
from skyshot.imagery.display import Display
from skyshot.report.figures import new_figure, plain, save_figure

THUMBNAIL, GAP = 96, 4
MOST_CHIPS, MOST_CLASSES = 16, 100


def draw_contact_sheet(data: Labelled, display: Display, path: Path) -> None:
    """A row for each class, with chips from all over its list."""
    by_class, step = sorted(data.rows_by_class().items())[:MOST_CLASSES], THUMBNAIL + GAP
    across = min(MOST_CHIPS, max(len(rows) for _, rows in by_class))
    sheet = Image.new("RGB", (across * step, len(by_class) * step), "white")
    for down, (_, rows) in enumerate(by_class):
        for place, at in enumerate(np.linspace(0, len(rows) - 1, min(across, len(rows))).round().astype(int)):
            thumbnail = data.chips[rows[at]].picture(display).resize((THUMBNAIL, THUMBNAIL))
            sheet.paste(thumbnail, (place * step, down * step))
    figure = new_figure(2.5 + 0.9 * across, 0.2 + 0.9 * len(by_class))
    axes = figure.subplots()
    axes.imshow(sheet)
    titles = [plain(f"{data.classes[target].label} ({len(rows)})") for target, rows in by_class]
    axes.set(xticks=[], yticks=(np.arange(len(titles)) + 0.5) * step, yticklabels=titles, frame_on=False)
    save_figure(figure, path)
