"""A model from pixels to probabilities, in tensor operations alone."""

import torch
from torch import Tensor, nn

from skyshot.model.chip_model import ChipModel


class Graph(nn.Module):
    def __init__(self, model: ChipModel) -> None:
        super().__init__()
        self.extractor, self.head, self.scorer = model.extractor, model.head, model.scorer

    def forward(self, pixels: Tensor) -> Tensor:
        """From uint8 RGB, batch × height × width × 3, of any size."""
        centre = self.head.view.framing == "centre"
        pictures = [
            squared(pixels, encoder.preprocessing.size, centre) for encoder in self.extractor.encoders
        ]
        return self.head.probabilities(self.scorer(self.head.adapt(self.extractor.run(pictures))))


def squared(pixels: Tensor, size: int, centre: bool) -> Tensor:
    """What `View.render` gives. As in Pillow, each of the two passes ends in whole values from 0 to 255."""
    height, width = (torch.scalar_tensor(side, device=pixels.device) for side in pixels.shape[1:3])
    x = pixels.permute(0, 3, 1, 2).float()
    for side in (width, height):
        scaled = (size * side / height.minimum(width)).floor() if centre else torch.full_like(side, size)
        places = torch.arange(size, device=x.device) + ((scaled - size) / 2).round()
        x = (x @ _bicubic(x.shape[-1], places, side / scaled) + 0.5).floor().clamp(0, 255).mT
    return x.permute(0, 2, 3, 1)


def _bicubic(length: int, places: Tensor, spacing: Tensor) -> Tensor:
    """Old pixels × new pixels. The kernel is Keys's with a = -1/2, widened where the picture shrinks."""
    old = torch.arange(length, device=places.device)[:, None] + 0.5
    t = (old - (places + 0.5) * spacing).abs() / spacing.clamp(min=1)
    weights = torch.where(t < 1, (1.5 * t - 2.5) * t * t + 1, -0.5 * (t - 1) * (t - 2) ** 2 * (t < 2))
    return weights / weights.sum(dim=0)
