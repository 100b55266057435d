"""One protocol on its data, ready to run any recipe here or on a worker."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from skyshot.benchmark.protocols import PROTOCOLS, Metrics, Part, Trial
from skyshot.datasets.classes import ClassInfo
from skyshot.datasets.labelled import Labelled
from skyshot.encoders.device import hardware
from skyshot.encoders.precision import asked_precision
from skyshot.imagery.chips import require_usable, sample_rasters
from skyshot.imagery.display import fit_display
from skyshot.methods.schedules import LoopSettings
from skyshot.model.fitting import profile_of
from skyshot.model.recipe import Recipe
from skyshot.support.errors import SkyshotError, UsageError, some
from skyshot.support.progress import log
from skyshot.support.version import work_key


class Run(NamedTuple):
    metrics: Metrics
    hardware: str


@dataclass(frozen=True)
class Study:
    protocol: str
    train: Labelled
    fitted: list[ClassInfo]
    """The classes whose shots the fit sees."""
    test: Labelled
    targets: Mapping[str, Part]
    transductive: bool
    _draws: dict[tuple[int, int], Labelled] = field(default_factory=dict)

    def check(self, recipe: Recipe) -> None:
        """Refuse a recipe that the protocol cannot run, before any of the grid does."""
        if self.transductive:
            recipe.require_use_of_unlabelled()
        scored = (
            each
            for test in (self.test, *(part.test for part in self.targets.values()))
            for each in test.classes
        )
        if recipe.head_class.needs_unlabelled and not self.transductive:
            for name in (name for name, part in self.targets.items() if not part.spare):
                log.info(
                    f"{name} has no training part, so {recipe.method} adapts to one half to score the other."
                )
        if recipe.full_settings().closed_set and (
            new := [each.label for each in scored if each not in self.fitted]
        ):
            raise UsageError(
                f"{recipe.method} cannot score new classes, and here {self.protocol} gives it no images of "
                f"{some(new)}. It runs under few-shot and domain, with training images of every class."
            )

    def shots(self, recipe: Recipe) -> Labelled:
        """Every method gets the same images from the same seed. They are drawn over all classes."""
        if recipe.shots is None:
            return self.train
        if (draw := (recipe.shots, recipe.seed)) not in self._draws:
            self._draws[draw] = self.train.few_shot(*draw)
        return self._draws[draw]

    def epochs(self, recipe: Recipe) -> int | None:
        """How many the fit runs, where it trains by gradient. The settings may leave that to the shots."""
        settings = recipe.full_settings()
        if not isinstance(settings, LoopSettings):
            return None
        return settings.for_data(self.shots(recipe).among(self.fitted).targets).epochs

    def trial(self, recipe: Recipe) -> Trial:
        drawn = self.shots(recipe)
        shots = drawn.among(self.fitted).among(self.train.classes)
        display = fit_display(sample_rasters(drawn.chips), recipe.reading)
        check = partial(profile_of(drawn.chips, display).check_chip, display=display)
        require_usable(shots.chips, check)
        fitted_on = {chip.digest for chip in shots.chips}
        uses_spare = recipe.head_class.needs_unlabelled and not self.transductive

        def unseen(part: Part) -> Part:
            """Copies of the shots leave the test for every method alike, even one that learns nothing."""
            test, spare = part.test, list(part.spare if uses_spare else ())
            require_usable(test.chips + spare, check)
            test = test.take([row for row, chip in enumerate(test.chips) if chip.digest not in fitted_on])
            if not test.chips:
                raise SkyshotError(
                    "All the test images of a data set are copies of the shots. Give other ones."
                )
            taken = fitted_on | {chip.digest for chip in test.chips}
            return Part(test, [chip for chip in spare if chip.digest not in taken])

        source = unseen(Part(self.test, self.train.among(self.fitted).chips))
        targets = {name: unseen(part) for name, part in self.targets.items()}
        return Trial(shots, source, targets, replace(recipe, shots=None), display, self.transductive)

    def key(self, recipe: Recipe) -> str:
        """Equal for runs that would give the same figures."""
        trial = self.trial(recipe)
        extractor = recipe.extractor(trial.display)
        recipe.new_head(
            extractor, trial.shots.present()
        )  # A wrong pair of method and backbone is refused now.
        chosen = self.protocol, self.transductive, recipe.method, recipe.full_settings(), recipe.seed
        parts = [
            (name, part.test.content(), [chip.digest for chip in part.spare])
            for name, part in [("", trial.source), *trial.targets.items()]
        ]
        # A worker may make more of `auto` than this machine does.
        return work_key(chosen, asked_precision(), extractor.key, trial.shots.content(), parts)

    def run(self, recipe: Recipe) -> Run:
        return Run(PROTOCOLS[self.protocol](self.trial(recipe)), hardware())
