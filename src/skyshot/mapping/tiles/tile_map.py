"""All that is particular to a map of tiles."""

from collections.abc import Sequence
from functools import partial

from skyshot.mapping.coverage import Coverage
from skyshot.mapping.journal import Journal
from skyshot.mapping.options import MapOptions
from skyshot.mapping.output.canvas import Painter
from skyshot.mapping.tiles.grid import choose_grid
from skyshot.mapping.tiles.painting import paint
from skyshot.mapping.tiles.voting import collect_votes
from skyshot.model.chip_model import ChipModel


class TileMap:
    def __init__(self, model: ChipModel, coverages: Sequence[Coverage], options: MapOptions) -> None:
        self.model, self.options = model, options
        self.scenes = [
            (each, choose_grid(model, each.scene, options.tile, options.stride)) for each in coverages
        ]
        self.key = [grid for _, grid in self.scenes]
        """What the journal's content depends on, beside the model and the inputs."""
        _ = model.scorer, model.ceiling  # A class that cannot be scored is refused before any work.

    def painters(self, journal: Journal) -> list[Painter]:
        """Classify what the journal lacks, and return each scene's painter."""
        options = self.options
        collect_votes(self.model, self.scenes, journal, options.scheduler)
        shared = journal, len(self.model.classes), options.min_confidence, bool(options.probabilities)
        return [partial(paint, *shared, index, *scene) for index, scene in enumerate(self.scenes)]
