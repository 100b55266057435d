"""Images beside where plain CLIP and a model find their evidence for a class."""

from collections.abc import Sequence
from pathlib import Path

from skyshot.datasets.classes import clean_label
from skyshot.datasets.names import fold
from skyshot.imagery.chips import Chip
from skyshot.model.chip_model import ChipModel
from skyshot.model.occlusion import covered_copies, evidence
from skyshot.model.recipe import Recipe
from skyshot.report.figures import new_figure, plain, require_few, save_figure
from skyshot.support.errors import SkyshotError, unknown
from skyshot.support.progress import log, progress

# Falls in log odds smaller than this are noise, and are not blown up to full colour.
LEAST_RANGE = 0.25


def draw_explanation(model: ChipModel, chips: Sequence[Chip], label: str | None, path: Path) -> None:
    """For the class with this label or name, or else the one that the model gives each image."""
    require_few(chips)
    asked = None if label is None else _position(model, label)
    # The covered copies are pictures already.
    answers, models = model.probabilities(chips), {model.recipe.method: model.for_pictures()}
    if clip := _plain_clip(model):
        models = {"plain CLIP": clip, **models}
    figure = new_figure(3.3 * (len(models) + 1), 3.2 * len(chips) + 0.3)
    grid = figure.subplots(len(chips), len(models) + 1, squeeze=False)
    with progress("Explaining", len(chips)) as advance:
        for chip, answer, (first, *others) in zip(chips, answers, grid, strict=True):
            image, target = (
                chip.picture(model.display),
                int(answer.argmax()) if asked is None else asked,
            )
            copies, frame = covered_copies(image), (0, image.width, image.height, 0)
            first.imshow(image, extent=frame)
            first.set_title(plain(Path(chip.name).name, 30), fontsize=10)
            for axes, (name, each) in zip(others, models.items(), strict=True):
                cells, belief = (
                    evidence(each, copies, target),
                    each.score(each.features(copies[:1]))[0, target],
                )
                reach = max(abs(cells).max(), LEAST_RANGE)
                axes.imshow(image.convert("L"), cmap="gray", vmin=0, vmax=255, extent=frame)
                heat = axes.imshow(
                    cells, "bwr", vmin=-reach, vmax=reach, alpha=0.55, extent=frame, interpolation="bicubic"
                )
                figure.colorbar(heat, shrink=0.7).ax.tick_params(labelsize=8)
                shown = model.classes[target].name or model.classes[target].label
                axes.set_title(f"{name}\n{plain(shown, 28)}: {belief:.0%}", fontsize=10)
            advance(1)
    for axes in grid.flat:
        axes.set_axis_off()
    figure.supxlabel(
        "Fall in the class's log odds when a place is hidden. Red speaks for it, blue against.", size=9
    )
    save_figure(figure, path)


def _position(model: ChipModel, label: str) -> int:
    places = {
        fold(getattr(each, field)): at for field in ("name", "label") for at, each in enumerate(model.classes)
    }
    if not label or fold(clean_label(label)) not in places:
        raise unknown("class", label, [each.label for each in model.classes])
    return places[fold(clean_label(label))]


def _plain_clip(model: ChipModel) -> ChipModel | None:
    clip = ChipModel.from_names(
        model.classes, Recipe("zero-shot", model.extractor.encoders[0].name, {"glossary": False})
    )
    try:
        _ = clip.scorer
    except SkyshotError as error:
        log.warning(f"Plain CLIP is left out. {error}")
        return None
    return clip
