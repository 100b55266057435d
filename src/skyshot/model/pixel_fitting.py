"""From scenes, labelled pixels and a recipe to a pixel model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from skyshot.datasets.classes import ClassInfo, check_classes
from skyshot.datasets.pixel_labels import Mark, PixelLabels
from skyshot.datasets.training_places import TrainingPlaces
from skyshot.encoders.image import EncoderSpec
from skyshot.encoders.joining import members
from skyshot.encoders.opening import open_encoder
from skyshot.encoders.text import TextEncoder
from skyshot.features.extractor import Extractor
from skyshot.features.pixels.cells import Cells, draw_sample, features_at
from skyshot.features.pixels.lattice import TOKEN_CELLS
from skyshot.features.pixels.surface import Readable
from skyshot.features.pixels.tokens import TokenEncoder
from skyshot.imagery.display import Display
from skyshot.imagery.profile import ImageryProfile
from skyshot.imagery.raster import Raster
from skyshot.methods.head import LeftOut
from skyshot.methods.pixel_probe.fitting import NAMES_HELP_UP_TO, LabelledCells, fit_probe
from skyshot.model.pixel_imagery import PixelImagery
from skyshot.model.pixel_model import PixelModel, name_meanings, penalty_of
from skyshot.model.recipe import Recipe
from skyshot.model.review import Review
from skyshot.support.progress import log

# Labels within this many cells of each other share tokens, so one cannot judge the other.
NEAR = 2 * TOKEN_CELLS
PIXEL_METHODS = ("layer-probe", "zero-shot")
NO_LABELS = PixelLabels([], TrainingPlaces())


class PixelFitter:
    """Holds what does not depend on the labels, so that a fit after the first takes a moment."""

    def __init__(
        self,
        scenes: Sequence[Readable],
        overviews: Sequence[Raster],
        display: Display,
        imagery: ImageryProfile,
        recipe: Recipe,
    ) -> None:
        kept = {key: value for key, value in recipe.settings.items() if key != "second_encoder"}
        self.recipe, self.imagery = (
            replace(recipe, backbone=recipe.first_encoder, speed="exact", settings=kept),
            replace(imagery, ground=None),
        )
        self.extractor = Extractor([open_encoder(EncoderSpec(recipe.first_encoder))], display)
        encoder = TokenEncoder.of(self.extractor.encoders)
        self.text = TextEncoder(encoder.encoder.backbone)
        self.pixels = PixelImagery.of(scenes[0], overviews[0].units, display)
        self.surfaces = [self.pixels.surface(scene, encoder, display) for scene in scenes]
        self.sample, self.filters = draw_sample(self.surfaces, overviews)
        self._known: dict[tuple[int, ...], Cells] = {}

    def fit(self, labels: PixelLabels, classes: Sequence[ClassInfo]) -> PixelModel:
        """Classes without labels are found by their names. Every label must be of one of the classes."""
        classes, marks = list(classes), labels.marks if self.recipe.head_class.learns else []
        check_classes(classes)
        positions = {each.label: at for at, each in enumerate(classes)}
        cells, owners = self._cells(marks)
        targets = torch.tensor([positions[mark.label] for mark in marks], dtype=torch.long)[owners]
        present, among_seen = targets.unique(return_inverse=True)
        seen, features = [classes[target] for target in present.tolist()], self._features(cells)
        reads_names = seen != classes or (
            len(targets) <= NAMES_HELP_UP_TO * len(seen) and all(each.name for each in seen)
        )
        names = name_meanings(self.text, classes, seen, self.recipe) if reads_names else None
        chosen = len(classes), names, _groups(cells, owners), penalty_of(self.recipe)
        probe, left_out = fit_probe(LabelledCells(features, targets), self.sample, *chosen)
        return PixelModel(
            recipe=self.recipe,
            extractor=self.extractor,
            classes=classes,
            imagery=self.imagery,
            places=labels.places.to_tag() if marks else "",
            review=None if left_out is None else _review(marks, owners, classes, left_out),
            pixels=self.pixels,
            filters=self.filters,
            labelled=LabelledCells(features, among_seen),
            labelled_classes=seen,
            probe=probe,
            probe_classes=classes,
        )

    def _cells(self, marks: Sequence[Mark]) -> tuple[np.ndarray, Tensor]:
        """The scene, row and column of each distinct cell of each mark, and that mark's position."""
        rows = [
            (owner, mark.scene, *cell)
            for owner, mark in enumerate(marks)
            for cell in sorted(
                {*map(tuple, ((mark.pixels + 0.5) // self.surfaces[mark.scene].lattice.cell).tolist())}
            )
        ]
        table = np.array(rows, np.int64).reshape(-1, 4)
        return table[:, 1:], torch.from_numpy(table[:, 0])

    def _features(self, cells: np.ndarray) -> Cells:
        keys = [tuple(cell) for cell in cells.tolist()]
        for number, surface in enumerate(self.surfaces):
            if new := sorted({key for key in keys if key[0] == number and key not in self._known}):
                found = features_at(surface, torch.tensor(new)[:, 1:], self.filters, self.sample.token_centre)
                # At the precision that the model file keeps, so that a saved model answers alike.
                found = found._replace(tokens=found.tokens.half().float())
                self._known |= {key: found.take(torch.tensor([at])) for at, key in enumerate(new)}
        return Cells.joined([self.sample.take(torch.arange(0)), *(self._known[key] for key in keys)])


def works_by_the_pixel(recipe: Recipe) -> bool:
    """Whether the method and the backbone can make a pixel model. Others score only whole chips."""
    if recipe.method not in PIXEL_METHODS:
        return False
    encoder = TokenEncoder.of([open_encoder(EncoderSpec(first := recipe.first_encoder))])
    if not encoder.side:
        log.info(f"{first} is not a vision transformer of CLIP's kind, so it classifies tiles.")
    elif len(members(recipe.backbone)) > 1:
        log.info(f"A pixel model reads {first} alone. With `tile=`, all of {recipe.backbone} is read.")
    return bool(encoder.side)


def _groups(cells: np.ndarray, owners: Tensor) -> list[tuple[Tensor, Tensor]]:
    """For each mark, its own cells, and those with all that lie near them."""
    if not len(cells):
        return []
    places = cells * [2 * NEAR, 1, 1]  # Cells of other scenes are never near.
    near, groups = KDTree(places).query_ball_point(places, NEAR), []
    for own in torch.arange(len(owners)).split(owners.unique(return_counts=True)[1].tolist()):
        others = {row for at in own.tolist() for row in near[at]} - set(own.tolist())
        groups.append((own, torch.tensor([*own.tolist(), *sorted(others)])))
    return groups


def _review(marks: Sequence[Mark], owners: Tensor, classes: Sequence[ClassInfo], left_out: Tensor) -> Review:
    """A mark is judged by the mean over its cells."""
    means = torch.zeros(len(marks), len(classes)).index_add_(0, owners, left_out) / owners.bincount()[:, None]
    judged = means[:, 0].isfinite().nonzero()[:, 0]
    examples = [(mark.name, mark.label) for mark in marks]
    return Review(examples, [each.label for each in classes], LeftOut(judged, means[judged]), "labels")
