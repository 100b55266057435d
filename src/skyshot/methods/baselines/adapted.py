"""What the methods that change the image tower have in common.

Their changes are passed into each run of the shared frozen tower, which is never altered. Their features
depend on what was learned, so the cache holds none of them.
"""

from abc import abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from skyshot.encoders.arithmetic import arithmetic, without_int8
from skyshot.encoders.blocks import Update, run_block
from skyshot.encoders.clip_encoder import ClipEncoder
from skyshot.encoders.device import batch_size, parallel_map
from skyshot.encoders.vit import VisionTransformer
from skyshot.features.features import Features
from skyshot.methods.prompting import SharedPrompt


class AdaptedTower(SharedPrompt):
    reads = ("pixels",)

    @property
    def encoder(self) -> ClipEncoder:
        assert self.space.tower
        return self.space.tower

    @property
    def vit(self) -> VisionTransformer:
        return self.encoder.require_vit()

    @property
    def repeats_views(self) -> bool:
        return False

    @abstractmethod
    def embed(self, pixels: Tensor) -> Tensor:
        """The adapted embedding of normalised pixels."""

    def run_tower(
        self, pixels: Tensor, prompts: Sequence[Tensor] = (), updates: Sequence[Update] = ()
    ) -> Tensor:
        """The first prompt's tokens follow the patches, and each later one replaces them before a block."""
        vit, blocks = self.vit, self.vit.blocks
        with without_int8(self.device), arithmetic(self.device):
            x = vit.tokens(pixels)
            own = x.shape[1]
            for index, block in enumerate(blocks):
                if index < len(prompts):
                    added = prompts[index] if index else vit.visual.ln_pre(prompts[0])
                    x = torch.cat([x[:, :own], added.expand(x.shape[0], -1, -1)], dim=1)
                only = slice(1) if block is blocks[-1] else None
                x = run_block(block, x, None, only, updates[index] if updates else None)
            return vit.embedding(x).float()

    def adapt(self, features: Features) -> Features:
        def embed(pixels: Tensor) -> Tensor:
            return self.embed(self.encoder.normalise(pixels.to(self.device)))

        pixels = features.outputs[0]["pixels"]
        if self.training or torch.compiler.is_exporting():
            return Features([{"embedding": embed(pixels)}])
        batches = parallel_map(torch.no_grad()(embed), pixels.split(batch_size(self.device)), self.device)
        return Features([{"embedding": torch.cat([*batches]).cpu()}])
