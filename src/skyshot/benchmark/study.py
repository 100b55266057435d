"""One protocol on one data set, ready to run any recipe here or on a worker."""

from dataclasses import dataclass, field, replace

from skyshot.benchmark.protocols import PROTOCOLS, Metrics, Trial
from skyshot.datasets.labelled import Labelled
from skyshot.imagery.chips import fix_rendering, require_readable
from skyshot.model.recipe import Recipe
from skyshot.support.version import work_key


@dataclass(frozen=True)
class Study:
    protocol: str
    train: Labelled
    test: Labelled
    transductive: bool
    _draws: dict[tuple[int, int], Labelled] = field(default_factory=dict)

    def shots(self, recipe: Recipe) -> Labelled:
        """Every method gets the same images from the same seed."""
        if recipe.shots is None:
            return self.train
        if (draw := (recipe.shots, recipe.seed)) not in self._draws:
            self._draws[draw] = self.train.few_shot(*draw)
        return self._draws[draw]

    def trial(self, recipe: Recipe) -> Trial:
        rendering = fix_rendering(self.shots(recipe).chips, recipe.rendering)
        shots, test = self.shots(recipe).shown(rendering), self.test.shown(rendering)
        require_readable(shots.chips + test.chips)
        return Trial(shots, test, replace(recipe, shots=None, rendering=rendering), self.transductive)

    def key(self, recipe: Recipe) -> str:
        """Equal for runs that would give the same figures."""
        trial = self.trial(recipe)
        method = recipe.build(trial.shots.present())
        chosen = self.protocol, self.transductive, recipe.method, method.settings, recipe.seed
        return work_key(chosen, method.encoder_keys, trial.shots.content(), trial.test.content())

    def run(self, recipe: Recipe) -> Metrics:
        return PROTOCOLS[self.protocol](self.trial(recipe))
