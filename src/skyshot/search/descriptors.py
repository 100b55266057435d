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

STATISTICS = ("mean", "std")


@dataclass(frozen=True)
class Descriptors:
    """The embedding, and some statistics of the patches of each encoder's last block."""

    extractor: Extractor
    keep_whole: bool
    """Whether the features that they are cut from go through the cache too, where a fit finds them."""

    @cached_property
    def widths(self) -> list[int]:
        """Of a descriptor's parts. The first is the embedding that phrases are compared with."""
        return [part.shape[1] for part in self._parts(self.extractor([]))]

    def __call__(self, chips: Sequence[Chip]) -> Tensor:
        cache, kind = Cache(), f"descriptor/{STATISTICS}/{self.extractor.key}"
        keys = [f"{kind}/{chip.digest}" for chip in chips]
        table, missing = np.empty((len(chips), sum(self.widths)), np.float16), set(range(len(chips)))
        for at, value in cache.get(keys):
            table[at] = np.frombuffer(value, np.float16)
            missing.remove(at)
        if todo := sorted(missing):
            features = self.extractor([(chips[at], View()) for at in todo], self.keep_whole)
            table[todo] = torch.cat(self._parts(features), dim=1).numpy()
            cache.put({keys[at]: table[at].tobytes() for at in todo})
        return torch.from_numpy(table)

    def _parts(self, features: Features) -> list[Tensor]:
        parts = [F.normalize(features.embedding, dim=1)]
        for encoder, outputs in zip(self.extractor.encoders, features.outputs, strict=True):
            if encoder.layout.pieces:
                parts += [encoder.layout.by_block(outputs["layers"], each)[-1] for each in STATISTICS]
        return parts
