"""The whole job on two aerial photographs: three classes from a few chips, and a fourth by name alone."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from PIL import Image

from skyshot.datasets.classes import parse_classes
from skyshot.datasets.labelled import Labelled
from skyshot.imagery.chips import Chip
from skyshot.model.model import Model, Recipe
from skyshot.model.storage import save_model
from skyshot.support.files import atomic, check_output
from skyshot.support.progress import log

PHOTOS = Path(__file__).parent / "photos"
TILE = 192
COLOURS = {"forest": "#0b6e2e", "meadow": "#f2e13a", "road": "#e8262d", "sagebrush": "#9a6fd6"}
# Model-labelled chip centres in meadow.jpg, in pixels. No road is labelled.
EXAMPLES = {
    "forest": [(2050, 320), (2160, 2160), (650, 2050), (1260, 1100)],
    "meadow": [(1210, 1950), (1120, 1680), (1560, 600), (110, 1500)],
    "sagebrush": [(216, 650), (324, 850), (200, 370), (430, 280)],
}


def run_demo(folder: Path, backbone: str | None, overwrite: bool) -> None:
    model_file, picture = folder / "model.safetensors", folder / "demo.png"
    for output in (model_file, picture):
        check_output(output, overwrite)
    photos = [Chip(PHOTOS / name).image() for name in ("meadow.jpg", "road.jpg")]
    examples = [(label, x - TILE // 2, y - TILE // 2) for label, spots in EXAMPLES.items() for x, y in spots]
    classes = parse_classes(list(COLOURS))
    data = Labelled.of(
        [_cut(photos[0], x, y) for _, x, y in examples], [each[0] for each in examples], classes
    )
    log.info(f"Fitting on {len(examples)} chips of {', '.join(EXAMPLES)}. Roads are known by name alone.")
    model = Model.fit(data, Recipe(backbone=backbone or Recipe.backbone))
    save_model(model, model_file)

    figure = Figure(figsize=(13, 7), layout="constrained")
    for axes, photo in zip(figure.subplots(1, 2), photos, strict=True):
        corners = [
            (x, y) for y in range(0, photo.height - TILE, TILE) for x in range(0, photo.width - TILE, TILE)
        ]
        answers = model.probabilities([_cut(photo, x, y) for x, y in corners]).argmax(axis=1)
        axes.imshow(photo)
        axes.set_axis_off()
        for corner, answer in zip(corners, answers, strict=True):
            axes.add_patch(
                Rectangle(corner, TILE, TILE, facecolor=COLOURS[classes[answer].label], alpha=0.45)
            )
    handles = [Patch(color=colour, label=label) for label, colour in COLOURS.items()]
    figure.legend(handles=handles, loc="outside lower center", ncols=len(handles))
    with atomic(picture) as draft:
        figure.savefig(draft)
    log.info(f"Wrote {picture} and {model_file}.")


def _cut(photo: Image.Image, x: int, y: int) -> Chip:
    return Chip(photo.crop((x, y, x + TILE, y + TILE)))
