"""A model that gives every pixel its own class."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from skyshot.datasets.classes import ClassInfo, match_classes, require_names
from skyshot.encoders.text import TextEncoder
from skyshot.features.pixels.cells import Cells, Sample, draw_sample
from skyshot.features.pixels.filters import Filters
from skyshot.features.pixels.surface import InMemory, Readable, Surface
from skyshot.features.pixels.tokens import MEANING, TokenEncoder, as_meaning
from skyshot.imagery.chips import Chip
from skyshot.imagery.raster import Raster
from skyshot.methods.pixel_probe.fitting import PENALTY, LabelledCells, fit_probe
from skyshot.methods.pixel_probe.probe import PixelProbe
from skyshot.methods.pixel_probe.scoring import context_of, token_scores
from skyshot.methods.zero_shot import OVERHEAD_TEMPLATES, class_features
from skyshot.model.model import Model
from skyshot.model.pixel_imagery import PixelImagery
from skyshot.model.recipe import Recipe

# A chip's answer is the share that each class covers. This much of the mean probability keeps it from 0.
SOFTENING = 1e-3
# A large chip is scored in squares of this many cells.
CHIP_BLOCK = 512


@dataclass(frozen=True, kw_only=True)
class PixelModel(Model):
    pixels: PixelImagery
    filters: Filters
    labelled: LabelledCells
    """Kept so that classes can be added by name. The targets count among `labelled_classes`."""
    labelled_classes: list[ClassInfo]
    probe: PixelProbe
    probe_classes: list[ClassInfo]

    @property
    def seen(self) -> list[ClassInfo]:
        return self.labelled_classes

    @cached_property
    def encoder(self) -> TokenEncoder:
        return TokenEncoder.of(self.extractor.encoders)

    @cached_property
    def names(self) -> Tensor:
        """The classes among the tokens' meanings."""
        return name_meanings(TextEncoder(self.encoder.encoder.backbone), self.classes, self.seen, self.recipe)

    @cached_property
    def own_probe(self) -> PixelProbe | None:
        """The probe for the model's classes. None where some must first be found in the imagery by name."""
        matches = match_classes(self.classes, self.probe_classes)
        columns = [
            match
            for each, match in zip(self.classes, matches, strict=True)
            if match is not None
            and (self.probe_classes[match] in self.seen or self.probe_classes[match] == each)
        ]
        return self.probe.among(columns) if len(columns) == len(self.classes) else None

    def tensors(self) -> dict[str, Tensor]:
        cells, targets = self.labelled
        parts = {
            "filters": self.filters._asdict(),
            "probe": self.probe._asdict(),
            "labelled": {"tokens": cells.tokens.half(), "filtered": cells.filtered, "targets": targets},
        }
        return {
            f"{part}.{name}": tensor.contiguous()
            for part, own in parts.items()
            for name, tensor in own.items()
        }

    def check_classes(self) -> None:
        _ = self.own_probe or self.names

    def surface(self, source: Readable) -> Surface:
        """A scene as this model reads it."""
        return self.pixels.surface(source, self.encoder, self.display)

    def probe_for(self, surfaces: Sequence[Surface], overviews: Sequence[Raster]) -> PixelProbe:
        """The probe that maps these scenes."""
        return self.own_probe or self.with_names(draw_sample(surfaces, overviews, self.filters)[0])

    def with_names(self, sample: Sample) -> PixelProbe:
        """A probe fitted on the model's labels, and on where the other classes' names fit a sample."""
        matches = match_classes(self.seen, self.classes)
        targets = torch.tensor([-1 if each is None else each for each in matches], dtype=torch.long)[
            self.labelled.targets
        ]
        kept = LabelledCells(self.labelled.cells.take(targets >= 0), targets[targets >= 0])
        return fit_probe(kept, sample, len(self.classes), self.names, penalty=penalty_of(self.recipe)).probe

    def check(self, chip: Chip) -> None:
        super().check(chip)
        self._chip_surface(chip)

    def classify(self, chips: Sequence[Chip]) -> np.ndarray:
        return np.stack([self._cover(chip) for chip in chips])

    def _cover(self, chip: Chip) -> np.ndarray:
        raster = chip.raster
        surface, probe = self._chip_surface(chip), self.own_probe
        # A chip's answer must not depend on other chips, so each is its own sample.
        probe = probe or self.with_names(draw_sample([surface], [raster], self.filters)[0])
        lattice, wins, sums = surface.lattice, torch.zeros(len(self.classes)), torch.zeros(len(self.classes))
        for index in product(*lattice.whole.coarsened(CHIP_BLOCK)):
            block = lattice.square(index[0], index[1], CHIP_BLOCK)
            span = context_of(lattice, lattice.pixels(block))
            features, own = surface.cell_features(self.filters, span), block.within(span)
            logits = probe.logits(token_scores(surface, probe, span), features)[:, *own][
                :, features.valid[own]
            ]
            wins += logits.argmax(dim=0).bincount(minlength=len(wins))
            sums += logits.softmax(dim=0).sum(dim=1)
        return F.normalize(wins.double() + SOFTENING * sums, p=1, dim=0).numpy()

    def _chip_surface(self, chip: Chip) -> Surface:
        raster = chip.raster
        source = InMemory(chip.name, raster, None if self.recipe.reading.any_resolution else raster.ground)
        return self.surface(source)


def parts_of(tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    """A pixel model's learned fields, from what `tensors` gave."""
    cells = Cells(tensors["labelled.tokens"].float(), tensors["labelled.filtered"])
    return {
        "filters": Filters(*(tensors[f"filters.{name}"] for name in Filters._fields)),
        "probe": PixelProbe(*(tensors[f"probe.{name}"] for name in PixelProbe._fields)),
        "labelled": LabelledCells(cells, tensors["labelled.targets"]),
    }


def penalty_of(recipe: Recipe) -> float:
    """The method's `penalty` setting acts in proportion."""
    field = recipe.head_class.settings_class.model_fields.get("penalty")
    return PENALTY * recipe.full_settings().penalty / field.default if field else PENALTY


def name_meanings(
    text: TextEncoder, classes: Sequence[ClassInfo], seen: Sequence[ClassInfo], recipe: Recipe
) -> Tensor:
    """A row a class, of zeros where it has no name. The bare name counts for as much as all its phrasings."""
    require_names(
        [each for each, match in zip(classes, match_classes(classes, seen), strict=True) if match is None],
        lambda each: each.description,
    )
    rows, template = (
        [at for at, each in enumerate(classes) if each.name],
        getattr(recipe.full_settings(), "template", ""),
    )
    named = [classes[row] for row in rows]
    phrased = class_features(text, named, [template] if template else OVERHEAD_TEMPLATES, glossary=False)
    bare = 0 if template else text.template_features(named, ["{}"])[0]
    meanings = torch.zeros(len(classes), MEANING)
    meanings[rows] = as_meaning(F.normalize(phrased + bare, dim=1))
    return meanings
