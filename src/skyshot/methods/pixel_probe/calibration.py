"""What a pixel probe would say of its labels had they been left out, and the temperature that suits that."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

USUAL_TEMPERATURE, LOG_TEMPERATURE_SPREAD = 0.11, 0.25
# Many labels are seldom independent, so they count for no more than this many.
MOST_EVIDENCE = 200


def leave_out(
    targets: Tensor, inverse: Tensor, dual: Tensor, groups: Sequence[tuple[Tensor, Tensor]]
) -> Tensor:
    """Labels × classes of scores. They are NaN for a label whose class would have no other left."""
    classes, counts = dual.shape[1], targets.bincount()
    scores = torch.full((len(targets), classes), torch.nan)
    for judged, omitted in groups:
        # The judged labels come first among the omitted ones.
        if (targets[omitted] == targets[judged[0]]).sum() < counts[targets[judged[0]]]:
            errors = torch.linalg.solve(inverse[omitted[:, None], omitted], dual[omitted])[: len(judged)]
            scores[judged] = F.one_hot(targets[judged], classes) - 1 / classes - errors.float()
    return scores


def calibrate(left_out: Tensor, targets: Tensor, bias: Tensor) -> float:
    """The most probable temperature. The labels are weighted to the classes' shares in the scene."""
    judged = left_out[:, 0].isfinite()
    scores, targets = left_out[judged] + bias, targets[judged]
    shares = (bias / USUAL_TEMPERATURE).softmax(dim=0) / targets.bincount(minlength=len(bias))
    weights, logs = shares[targets] * min(len(targets), MOST_EVIDENCE), torch.linspace(-1.5, 1.5, 31)
    temperatures = USUAL_TEMPERATURE * logs.exp()
    losses = torch.stack(
        [F.cross_entropy(scores / each, targets, reduction="none") @ weights for each in temperatures]
    )
    return float(temperatures[(losses + (logs / LOG_TEMPERATURE_SPREAD) ** 2 / 2).argmin()])
