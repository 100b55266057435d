"""The few kilobytes of a chip's features that a search reads. They depend on no other chip, and are kept."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from skyshot.features.extractor import Extractor
from skyshot.features.features import Features
from skyshot.imagery.chips import Chip
from skyshot.imagery.views import View
from skyshot.support.cache import Cache
from skyshot.support.progress import progress

BLOCK_DEPTHS = (6 / 12, 8 / 12, 10 / 12)
STATISTICS = ("class", "mean")
CHIPS_AT_ONCE = 256


@dataclass(frozen=True)
class Descriptors:
    extractor: Extractor
    keep_whole: bool
    """Whether the features that they are cut from go through the cache too, where a fit finds them."""

    @cached_property
    def widths(self) -> list[int]:
        """Of a descriptor's parts: some statistics of inner blocks, and then CLIP's embedding."""
        return [part.shape[1] for part in self._parts(self.extractor([]))]

    def __call__(self, chips: Sequence[Chip]) -> tuple[Tensor, Tensor]:
        """The chips' descriptors, and their unit embeddings."""
        cache, kind = Cache(), f"descriptor/{BLOCK_DEPTHS}/{STATISTICS}/{self.extractor.key}"
        keys = [f"{kind}/{chip.digest}" for chip in chips]
        table, missing = np.empty((len(chips), sum(self.widths)), np.float16), set(range(len(chips)))
        for at, value in cache.get(keys):
            table[at] = np.frombuffer(value, np.float16)
            missing.remove(at)
        todo = sorted(missing)
        with progress("Encoding images", len(todo)) as advance:
            for start in range(0, len(todo), CHIPS_AT_ONCE):
                batch = todo[start : start + CHIPS_AT_ONCE]
                features = self.extractor([(chips[at], View()) for at in batch], self.keep_whole)
                table[batch] = torch.cat(self._parts(features), dim=1).numpy()
                cache.put({keys[at]: table[at].tobytes() for at in batch})
                advance(len(batch))
        rows = torch.from_numpy(table).float()
        return rows, F.normalize(rows[:, -self.widths[-1] :], dim=1)

    def _parts(self, features: Features) -> list[Tensor]:
        parts = []
        for encoder, outputs in reversed([*zip(self.extractor.encoders, features.outputs, strict=True)]):
            layout = encoder.layout
            blocks = {round(depth * len(layout.block_widths)) for depth in BLOCK_DEPTHS}
            columns = outputs["layers"].split([piece.width for piece in layout.pieces] or [0], dim=1)
            parts += [
                values
                for piece, values in zip(layout.pieces, columns, strict=False)
                if piece.block in blocks and piece.statistic in STATISTICS
            ]
            parts.append(F.normalize(outputs["embedding"], dim=1))
        return parts
