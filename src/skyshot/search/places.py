"""The places of some scenes, ready to be searched. A place is what one of a pixel map's tokens covers."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from skyshot.datasets.placing import to_pixels
from skyshot.datasets.shapes import CrsLike, read_shapes
from skyshot.encoders.image import EncoderSpec
from skyshot.encoders.opening import open_encoder
from skyshot.encoders.text import TextEncoder
from skyshot.features.pixels.surface import InMemory, WindowIndex
from skyshot.features.pixels.tokens import CONTEXT, MEANING, TokenEncoder, as_meaning
from skyshot.imagery.chips import Chip
from skyshot.imagery.display import Display
from skyshot.imagery.matching import open_for_fit
from skyshot.imagery.opening import SceneLike
from skyshot.imagery.raster import EIGHT_BIT
from skyshot.model.pixel_imagery import PixelImagery
from skyshot.model.recipe import Recipe
from skyshot.search.heat_map import HeatMap
from skyshot.search.hits import PlaceHits
from skyshot.search.phrases import Phrases
from skyshot.search.place_grid import place_side, tokens_at, touched, windows_of, with_data
from skyshot.search.query import is_shapes
from skyshot.search.ranking import Projection, Ranker
from skyshot.support.errors import SkyshotError, UsageError, some
from skyshot.support.progress import log, progress
from skyshot.workflows.inputs import as_chips

# A token says less of its meaning than a whole chip does, so the background is softer.
WIDTH, LOGIT_SCALE = 128, 15
SAMPLE_WINDOWS = 48
USUAL_TOP = 20


class PlaceCollection:
    skipped: Sequence[str] = ()

    def __init__(self, scenes: Sequence[SceneLike], recipe: Recipe) -> None:
        self.encoder = TokenEncoder.of([open_encoder(EncoderSpec(recipe.first_encoder))])
        if not self.encoder.side:
            raise UsageError(
                f"Places in a scene need a vision transformer of CLIP's kind, and {recipe.backbone} is not "
                'one. Choose another, such as `backbone="ViT-B/16"`.'
            )
        # Opened as for a pixel map, so that the windows are the same pictures and their tokens are found.
        self.opened = opened = open_for_fit(scenes, recipe.reading, all_bands=True)
        self.files = [file for scene in opened.scenes for file in scene.files]
        pixels = PixelImagery.of(opened.scenes[0], opened.overviews[0].units, opened.display)
        self.pixels = replace(pixels, names=("",) * 3, shown=(0, 1, 2))  # Tokens see no other band.
        self.surfaces = [self.pixels.surface(each, self.encoder, opened.display) for each in opened.scenes]

        masks = [*map(with_data, self.surfaces)]
        count = sum(int(mask.sum()) for mask in masks)
        if not count:
            raise SkyshotError(f"{opened.scenes[0].name} holds nothing but nodata. Check `nodata=`.")
        self.rows, start = [], 0
        """For each scene, a grid of its places' rows in the ranker's tables. Without data, a place has -1."""
        for mask in masks:
            self.rows.append(torch.where(mask, start + mask.flatten().cumsum(0).view_as(mask) - 1, -1))
            start += int(mask.sum())

        windows = [windows_of(mask, self.encoder.side) for mask in masks]
        total = sum(map(len, windows))
        step = math.ceil(total / SAMPLE_WINDOWS)
        with progress("Encoding the scene", total + sum(len(each[::step]) for each in windows)) as advance:
            sample = [tokens for _, tokens in self._tokens([each[::step] for each in windows], advance)]
            self.projection = Projection.fit(torch.cat(sample), WIDTH)
            appearance = torch.empty(count, self.projection.axes.shape[1], dtype=torch.half)
            meaning = torch.empty(count, MEANING, dtype=torch.half)
            for rows, tokens in self._tokens(windows, advance):
                appearance[rows] = self.projection(tokens).half()
                meaning[rows] = F.normalize(tokens[:, CONTEXT:], dim=1).half()
        phrases = Phrases(TextEncoder(self.encoder.encoder.backbone), as_meaning)
        self.ranker = Ranker(appearance, meaning, phrases, LOGIT_SCALE)

    @property
    def description(self) -> str:
        names = [each.name for each in self.opened.scenes]
        return (
            f"Searching {some(names, 3)} as {'scenes' if names[1:] else 'a scene'}, at "
            f"{len(self.ranker.appearance):,} places. To rank images as whole chips, give their folder."
        )

    def appearance_of(self, example: Any, crs: CrsLike) -> Tensor:
        """A row for each shape or image: the mean of the places that it covers."""
        covered = self._under(example, crs) if is_shapes(example) else map(self._of_chip, as_chips(example))
        return F.normalize(torch.stack([each.mean(dim=0) for each in covered]), dim=1)

    def hits(self, scores: Tensor, top: int | None, inputs: list[Path]) -> PlaceHits:
        maps = [
            HeatMap.smoothed(scene, torch.where(rows >= 0, scores[rows], torch.nan), place_side(surface))
            for scene, surface, rows in zip(self.opened.scenes, self.surfaces, self.rows, strict=True)
        ]
        return PlaceHits(maps, top or USUAL_TOP, [*self.files, *inputs], self.opened.display)

    def _tokens(
        self, windows: list[list[WindowIndex]], advance: Callable[[int], None]
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """The rows and the tokens of the places in some windows of each scene."""
        for surface, rows, own in zip(self.surfaces, self.rows, windows, strict=True):
            for found in tokens_at(surface, rows, own):
                yield found
                advance(1)

    def _under(self, source: Any, crs: CrsLike) -> list[Tensor]:
        shapes = read_shapes(source, crs)
        found: dict[int, list[Tensor]] = {}
        for scene, surface, rows in zip(self.opened.scenes, self.surfaces, self.rows, strict=True):
            in_places = to_pixels(shapes, scene).moved(partial(np.multiply, 1 / place_side(surface)))
            for owner, shape in in_places.by_owner().items():
                if len(own := touched(shape, rows)):
                    found.setdefault(owner, []).append(own)
        if not found:
            raise SkyshotError(
                f"No shape of {shapes.name} lies on the data of {some(s.name for s in self.opened.scenes)}. "
                "Check its coordinate system, and that longitude and latitude are not swapped."
            )
        if left := len(shapes.geometries) - len(found):
            log.warning(f"Left out {left} of the shapes of {shapes.name}: outside the scene, or on nodata.")
        return [self.ranker.appearance[torch.cat(own)].float() for own in found.values()]

    def _of_chip(self, chip: Chip) -> Tensor:
        display, summary = self.opened.display, chip.summary
        scene = self.opened.scenes[0]
        if summary.is_picture and (scene.units != EIGHT_BIT or len(scene.layout.colours) != 3):
            # A screenshot of the scene has been through a display already.
            display = Display()
        else:
            self.opened.profile.check_chip(chip, display, is_training=True)
        source = InMemory(chip.name, chip.raster, chip.raster.ground)
        surface = self.pixels.surface(source, self.encoder, display)
        mask = with_data(surface, least=0)
        found = tokens_at(surface, mask.long() - 1, windows_of(mask, self.encoder.side))
        return torch.cat([self.projection(tokens) for _, tokens in found])
