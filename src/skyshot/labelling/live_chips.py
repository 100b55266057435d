"""A model of chips that is fitted again after each edit, and its answers for a folder of any size.

Features stay in the cache, and only each chip's answer is in memory. After a fit the most doubtful chips are
scored again first, since the page shows those, and the rest follow a batch at a time.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import median

import numpy as np

from skyshot.datasets.classes import ClassInfo
from skyshot.datasets.labelled import Labelled
from skyshot.imagery.chips import Chip, find_faults, sample_rasters
from skyshot.imagery.display import fit_display
from skyshot.model.chip_model import ChipModel
from skyshot.model.fitting import fit_model, profile_of
from skyshot.model.recipe import Recipe
from skyshot.support.errors import ImageError
from skyshot.workflows.models import NAMES_METHOD

SAMPLED, ENCODED_AT_ONCE, SCORED_AT_ONCE = 200, 16, 512
UNSEEN, UNREADABLE = -1, -2


class LiveChips:
    def __init__(self, chips: Sequence[Chip], recipe: Recipe) -> None:
        self.chips, self.order = chips, np.random.default_rng(0).permutation(len(chips))
        some = [chips[at] for at in self.order[:SAMPLED].tolist()]
        faults = find_faults(some, lambda chip: chip.summary)
        if not (sound := [chip for chip, fault in zip(some, faults, strict=True) if not fault]):
            raise ImageError(str(faults[0]))
        # Fixed for the folder and with one view of each chip, so that no edit calls for any encoding.
        self.display = fit_display(sample_rasters(sound), recipe.reading)
        self.imagery = profile_of(sound, self.display)
        self.tile = round(median((chip.summary.width * chip.summary.height) ** 0.5 for chip in sound))
        self.recipe = replace(recipe.for_tile(self.tile), settings={"views": 1})
        self.extractor = self.recipe.extractor(self.display, self.tile)
        self.model: ChipModel | None = None
        self.fits = 0
        self.scored_by = np.full(len(chips), UNSEEN)
        """For each chip, the number of the fit that its answer comes from."""
        self.answers, self.margins = np.full(len(chips), "", object), np.zeros(len(chips))
        self.confidence = np.zeros(len(chips))
        self.faults: list[str] = []
        self._just_fitted = False

    def fit(self, labels: Mapping[int, str], classes: Sequence[ClassInfo]) -> None:
        """From the labels of chips by position. Until two classes have some, the names alone decide."""
        self.model, self.fits, self._just_fitted = None, self.fits + 1, True
        usable = self._usable(np.array(list(labels), int)).tolist()
        data = Labelled.of((self.chips[at] for at in usable), (labels[at] for at in usable), classes)
        if len(data.present()) > 1:
            self.model = fit_model(data, self.recipe, display=self.display, imagery=self.imagery)
        elif len(classes) > 1:
            recipe = replace(self.recipe, method=NAMES_METHOD, settings={})
            head = recipe.new_head(self.extractor, [])
            model = ChipModel(recipe=recipe, extractor=self.extractor, head=head, classes=list(classes))
            model.check_classes()
            self.model = model

    def step(self) -> bool:
        """Score some chips again, and encode some new ones. Returns whether there was anything to do."""
        if not self.model:
            return False
        stale = np.flatnonzero((self.scored_by >= 0) & (self.scored_by < self.fits))
        ranks = self.margins if self._just_fitted else self.scored_by + self.margins / 2
        self._score(stale[ranks[stale].argsort(kind="stable")[:SCORED_AT_ONCE]])
        just_fitted, self._just_fitted = self._just_fitted and len(stale) > 0, False
        unseen = self.order[self.scored_by[self.order] == UNSEEN]
        if not just_fitted:
            self._score(self._usable(unseen[:ENCODED_AT_ONCE]))
        return bool(len(stale) or len(unseen))

    def progress(self) -> tuple[int, int]:
        """How many chips have been looked at, and how many lack the newest model's answer."""
        left = (self.scored_by != UNREADABLE) & (self.scored_by < self.fits)
        return int((self.scored_by != UNSEEN).sum()), int(left.sum()) if self.model else 0

    def _usable(self, rows: np.ndarray) -> np.ndarray:
        unseen = rows[self.scored_by[rows] == UNSEEN]
        faults = find_faults(
            [self.chips[at] for at in unseen], lambda chip: self.imagery.check_chip(chip, self.display)
        )
        for at, fault in zip(unseen, faults, strict=True):
            if fault:
                self.scored_by[at] = UNREADABLE
                self.faults.append(str(fault))
        return rows[self.scored_by[rows] != UNREADABLE]

    def _score(self, rows: np.ndarray) -> None:
        if self.model and len(rows):
            chances = self.model.classify([self.chips[at] for at in rows])
            second, best = np.sort(chances, axis=1)[:, -2:].T
            self.answers[rows] = [self.model.classes[at].label for at in chances.argmax(axis=1)]
            self.confidence[rows], self.margins[rows], self.scored_by[rows] = best, best - second, self.fits

    def doubtful_first(self, label: str, labelled: Sequence[int]) -> np.ndarray:
        """The chips that are taken for a class and have no label. The newest fit's answers come first."""
        mine = self.answers == label
        mine[list(labelled)] = False
        rows = np.flatnonzero(mine)
        return rows[np.lexsort((self.margins[rows], self.scored_by[rows] != self.fits))]
