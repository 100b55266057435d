"""A fitted pixel probe, and how it scores cells."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from skyshot.features.pixels.cells import Places
from skyshot.features.pixels.filters import LEAST_EXPONENT, CellFeatures
from skyshot.features.pixels.lattice import TOKEN_CELLS

GAMMA = 1.2
# A cell's probabilities flatten where it is less like every exemplar than this, in its filters or tokens.
FAMILIAR_FILTERS, FAMILIAR_TOKENS = 0.6, 0.4
# Few enough for their likenesses to stay in the processor's cache.
CELLS_AT_ONCE = 1024


class PixelProbe(NamedTuple):
    token_centre: Tensor
    token_weights: Tensor
    """Token width × classes."""
    anchors: Tensor
    """The filtered features of some labelled cells."""
    anchor_weights: Tensor
    exemplar_tokens: Tensor
    """The centred unit tokens of the first anchors: those that a label or a name vouches for."""
    bias: Tensor
    temperature: Tensor

    def among(self, columns: list[int]) -> PixelProbe:
        """The same probe for some of its classes."""
        weights = {
            name: getattr(self, name)[..., columns] for name in ("token_weights", "anchor_weights", "bias")
        }
        return self._replace(**weights)

    def token_scores(self, tokens: Tensor) -> Tensor:
        """The tokens' part of each class's score, and last their cosine with the nearest exemplar.

        That part is linear, so it is taken before the tokens are enlarged.
        """
        centred = tokens - self.token_centre
        nearest = (centred @ self.exemplar_tokens.T).amax(dim=-1) / centred.norm(dim=-1).clamp(min=1e-6)
        return torch.cat([centred @ self.token_weights, nearest[..., None]], dim=-1)

    def scores_at(self, places: Places, table: Tensor) -> Tensor:
        """Cells × classes, not smoothed."""
        context = places.blend(table @ self.token_weights) - self.token_centre @ self.token_weights
        return context + self._filter_scores(places.filtered.T)[0].T + self.bias

    def logits(self, token_scores: Tensor, features: CellFeatures) -> Tensor:
        """Classes × rows × columns of cells, from the `token_scores` of the tokens over them."""
        rows, columns = features.valid.shape
        grid = token_scores.permute(2, 0, 1)[None].contiguous()
        context = F.interpolate(grid, scale_factor=TOKEN_CELLS, mode="bilinear")[0, :, :rows, :columns]
        detail, nearest = self._filter_scores(features.values.flatten(1))
        scores = features.smooth(detail.view(-1, rows, columns).add_(context[:-1])).add_(
            self.bias[:, None, None]
        )
        familiar = (nearest.view(rows, columns) / FAMILIAR_FILTERS).clamp_(1e-2, 1)
        return scores.mul_(familiar * (context[-1] / FAMILIAR_TOKENS).clamp_(1e-2, 1) / self.temperature)

    def _filter_scores(self, filtered: Tensor) -> tuple[Tensor, Tensor]:
        """From features × cells: classes × cells, and each cell's likeness to the nearest exemplar."""
        left, right = _factors(self.anchors, filtered)
        scores, nearest = [], []
        for part in right.split(CELLS_AT_ONCE, dim=1):
            like = _exponential(left @ part)
            scores.append(self.anchor_weights.T @ like)
            nearest.append(like[: len(self.exemplar_tokens)].amax(dim=0))
        return torch.cat(scores, dim=1), torch.cat(nearest)


def likeness(anchors: Tensor, cells: Tensor) -> Tensor:
    """exp(-GAMMA × squared distance), from anchors × features and features × cells."""
    return _exponential(torch.mm(*_factors(anchors, cells)))


def _factors(anchors: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
    """With the two squared lengths as further features, one product gives the whole exponent."""
    left = [2 * anchors, -anchors.square().sum(1, keepdim=True), -anchors.new_ones(len(anchors), 1)]
    right = [cells, cells.new_ones(1, cells.shape[1]), cells.square().sum(0, keepdim=True)]
    return GAMMA * torch.cat(left, dim=1), torch.cat(right)


def _exponential(x: Tensor) -> Tensor:
    return x.clamp_(LEAST_EXPONENT, 0).exp_()
