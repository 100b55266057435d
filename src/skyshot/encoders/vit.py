"""Runs a vision transformer of CLIP's kind block by block, on its own grid of patches or a coarser one.

open_clip's `forward_intermediates` gives the same numbers, but its attention keeps the matrix products from
oneDNN, and it has no way in for prompts or low-rank updates. `benchmarks/second_paths.py` measures the gain.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from skyshot.encoders.blocks import run_block
from skyshot.encoders.image import Activations, Preprocessing
from skyshot.encoders.normalisation import Normalisation


class VisionTransformer:
    def __init__(self, visual: Any, input_scale: float = 1, pixels: Normalisation | None = None) -> None:
        """`visual` has open_clip's shape, and is never altered. `input_scale` shrinks its input.

        `pixels` overrides the mean and deviation that it states.
        """
        self.visual, self.blocks = visual, visual.transformer.resblocks
        self.positions, size = visual.positional_embedding, max(visual.image_size)
        self.width = self.positions.shape[1]
        if input_scale < 1:
            own = math.isqrt(len(self.positions) - 1)
            side = max(1, round(input_scale * own))
            grid = self.positions[1:].T.reshape(1, -1, own, own)
            coarse = F.interpolate(grid.cpu(), (side, side), mode="bicubic", antialias=True).to(grid.device)
            self.positions = torch.cat([self.positions[:1], coarse[0].flatten(1).T])
            size = side * visual.conv1.stride[0]
        pixels = pixels or visual.preprocess_cfg
        self.preprocessing = Preprocessing(size, pixels["mean"], pixels["std"])

    def tokens(self, pixels: Tensor) -> Tensor:
        """What the first block reads: the class token, then the patches."""
        patches = self.visual.conv1(pixels).flatten(2).mT
        first = self.visual.class_embedding.expand(patches.shape[0], 1, -1)
        return self.visual.ln_pre(torch.cat([first, patches], dim=1) + self.positions)

    def embedding(self, tokens: Tensor) -> Tensor:
        return self.visual.ln_post(tokens[:, 0]) @ self.visual.proj

    def activations(self, pixels: Tensor, last_patches: bool = True) -> Activations:
        """Without `last_patches`, the last block skips the patches. The embedding stays the same."""
        x, patches, classes = self.tokens(pixels), [], []
        for block in self.blocks:
            whole = last_patches or block is not self.blocks[-1]
            before, x = x, run_block(block, x, only=None if whole else slice(1))
            patches.append((x if whole else before)[:, 1:])
            classes.append(x[:, 0])
        return Activations(self.embedding(x), patches, classes)
