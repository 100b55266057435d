"""Joins the statistics of many blocks into one vector, in which each has the same say."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

# Added to each variance, as a share of its piece's median, so that a few images cannot blow a dimension up.
VARIANCE_FLOOR = 0.05


class Standardiser(nn.Module):
    """Standardises each piece on the training images and scales it, so that the whole has unit length."""

    mean: Tensor
    scale: Tensor

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.widths = list(widths)
        self.register_buffer("mean", torch.zeros(sum(widths)))
        self.register_buffer("scale", torch.ones(sum(widths)))

    def fit(self, x: Tensor) -> None:
        self.mean = x.mean(dim=0)
        scales = []
        for piece, mean in zip(x.split(self.widths, dim=1), self.mean.split(self.widths), strict=True):
            variance = (piece - mean).square_().mean(dim=0)
            typical = variance.median() if variance.median() > 0 else variance.mean()
            scales.append((variance + VARIANCE_FLOOR * typical + 1e-12).rsqrt())
        self.scale = torch.cat(scales)

    def forward(self, x: Tensor) -> Tensor:
        """Works in place."""
        for piece in x.sub_(self.mean).mul_(self.scale).split(self.widths, dim=1):
            piece.div_(piece.norm(dim=1, keepdim=True).clamp(min=1e-12) * len(self.widths) ** 0.5)
        return x
