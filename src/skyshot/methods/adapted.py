"""What the methods that change the image tower have in common.

Their changes are passed into each run of the shared frozen tower, which is never altered. Their features
depend on what was learned, so the cache holds none of them.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from skyshot.datasets.labelled import Labelled
from skyshot.encoders.arithmetic import arithmetic
from skyshot.encoders.blocks import Update, run_block
from skyshot.encoders.device import batch_size, side_by_side, upload
from skyshot.encoders.image import Picture
from skyshot.methods.base import Features
from skyshot.methods.prompting import SharedPrompt
from skyshot.methods.training import Batches


class AdaptedTower(SharedPrompt):
    @abstractmethod
    def embed(self, pixels: Tensor) -> Tensor:
        """The adapted embedding of normalised pixels."""

    def run_tower(
        self, pixels: Tensor, prompts: Sequence[Tensor] = (), updates: Sequence[Update] = ()
    ) -> Tensor:
        """The first prompt's tokens follow the patches, and each later one replaces them before a block."""
        vit = self.first.vit or self.backbone.vision_transformer()
        blocks = vit.blocks
        with arithmetic(self.backbone.device):
            x = vit.tokens(pixels)
            own = x.shape[1]
            for index, block in enumerate(blocks):
                if index < len(prompts):
                    added = prompts[index] if index else vit.visual.ln_pre(prompts[0])
                    x = torch.cat([x[:, :own], added.expand(x.shape[0], -1, -1)], dim=1)
                only = slice(1) if block is blocks[-1] else None
                x = run_block(block, x, None, only, updates[index] if updates else None)
            return vit.embedding(x).float()

    def read(self, pixels: Sequence[Tensor]) -> Features:
        return {"embedding": self.embed(self.first.normalise(pixels[0]))}

    def _embedding(self, pictures: Sequence[Picture]) -> Tensor:
        return self.read([upload(self.first.render(pictures), self.first.device)])["embedding"]

    def features(self, pictures: Sequence[Picture], cached: bool = True) -> Features:
        device = self.backbone.device
        batches = (
            pictures[at : at + batch_size(device)] for at in range(0, len(pictures), batch_size(device))
        )
        return {
            "embedding": torch.cat([*side_by_side(torch.no_grad()(self._embedding), batches, device)]).cpu()
        }

    def batches(self, data: Labelled, seed: int, epochs: int) -> Batches:
        def draw(epoch: int) -> Callable[[Tensor], Features]:
            return lambda rows: {
                "embedding": self._embedding(self.fresh_crops(data, rows, seed * epochs + epoch))
            }

        return draw
