"""A collection of chips, ready to be searched."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from skyshot.datasets.shapes import CrsLike
from skyshot.datasets.sources import source_name
from skyshot.imagery.chips import Check, Chip, find_faults, require_usable, sample_rasters
from skyshot.imagery.display import fit_display
from skyshot.methods.head import FeatureSpace
from skyshot.methods.layer_probe.pieces import Standardiser
from skyshot.model.fitting import profile_of
from skyshot.model.recipe import Recipe
from skyshot.search.descriptors import Descriptors
from skyshot.search.hits import ChipHits
from skyshot.search.phrases import Phrases
from skyshot.search.query import is_shapes
from skyshot.search.ranking import Projection, Ranker
from skyshot.support.errors import SkyshotError, UsageError
from skyshot.support.progress import log, progress
from skyshot.workflows.inputs import as_chips, files_of

WIDTH, LOGIT_SCALE = 64, 40
SAMPLE, CHIPS_AT_ONCE = 4096, 64
# All of an encoder's outputs for more chips than this would push the descriptors out of the cache.
MOST_KEPT_WHOLE = 10_000


class ChipCollection:
    def __init__(self, chips: Sequence[Chip], recipe: Recipe) -> None:
        self.skipped: list[str] = []
        self.positions = np.arange(len(chips))
        """Of the usable chips among those that were given."""
        self.given, self.chips, self.files = chips, chips, files_of(chips)
        self._drop_unusable(lambda chip: chip.summary)
        self.display = fit_display(sample_rasters(self.chips), recipe.reading)
        self.imagery = profile_of(self.chips, self.display).relaxed(recipe.reading)
        self._drop_unusable(partial(self.imagery.check_chip, display=self.display, is_training=True))

        extractor = recipe.extractor(self.display)
        self.describe = Descriptors(extractor, len(chips) <= MOST_KEPT_WHOLE)
        table = torch.empty(len(self.chips), sum(self.describe.widths), dtype=torch.half)
        with progress("Encoding images", len(table)) as advance:
            for start in range(0, len(table), CHIPS_AT_ONCE):
                batch = self.chips[start : start + CHIPS_AT_ONCE]
                table[start : start + len(batch)] = self.describe(batch)
                advance(len(batch))
        # The sample must not depend on the order in which the chips were given.
        sample = table[sorted(range(len(table)), key=lambda at: self.chips[at].digest)[:SAMPLE]].float()
        self.standardiser = Standardiser(self.describe.widths)
        self.standardiser.fit(sample)
        self.projection = Projection.fit(self.standardiser(sample), WIDTH)
        self.ranker = Ranker(
            torch.cat([self._appearance(rows).half() for rows in table.split(SAMPLE)]),
            table[:, : self.describe.widths[0]].clone(),
            Phrases(FeatureSpace.of(extractor.encoders, extractor.outputs).text),
            LOGIT_SCALE,
        )

    @property
    def description(self) -> str:
        return f"Ranking {len(self.chips):,} chips, each as a whole."

    def appearance_of(self, example: Any, crs: CrsLike) -> Tensor:
        """A row for an image, or for each image of a folder."""
        if is_shapes(example):
            raise UsageError(
                f"{source_name(example)} is not an image, and shapes are examples only in a scene. "
                "Give an image or a folder of images."
            )
        chips = as_chips(example)
        require_usable(chips, partial(self.imagery.check_chip, display=self.display, is_training=True))
        return self._appearance(self.describe(chips))

    def hits(self, scores: Tensor, top: int | None, inputs: list[Path]) -> ChipHits:
        ranked, order = (each[:top].numpy() for each in scores.sort(descending=True, stable=True))
        return ChipHits(self.given, ranked, self.positions[order], [*self.files, *inputs], self.display)

    def _appearance(self, descriptors: Tensor) -> Tensor:
        return self.projection(self.standardiser(descriptors.float()))

    def _drop_unusable(self, check: Check) -> None:
        faults = find_faults(self.chips, check)
        if all(faults):
            raise SkyshotError(f"No image can be searched. {faults[0]}")
        for chip, fault in zip(self.chips, faults, strict=True):
            if fault:
                log.error(str(fault))
                self.skipped.append(chip.name)
        kept = [at for at, fault in enumerate(faults) if not fault]
        self.chips, self.positions = [self.chips[at] for at in kept], self.positions[kept]
