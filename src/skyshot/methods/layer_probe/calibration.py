"""Chooses the names' weight and the temperature from left-out predictions."""

import torch
import torch.nn.functional as F
from torch import Tensor

# What to expect before any evidence, and how far evidence may pull: with one shot a class there is none.
USUAL_NAME_WEIGHT, NAME_WEIGHT_SPREAD = 6.0, 1.5
USUAL_TEMPERATURE, LOG_TEMPERATURE_SPREAD = 0.1, 0.4
NAME_WEIGHTS = (0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 8.0, 10.0)
# How much surer than usual a fit of one shot a class is where names alone get every shot right.
ONE_SHOT_SHARPENING = 1.2
MAX_SCORES = 100_000


def calibrate(
    probe: Tensor, names: Tensor, targets: Tensor, name_weight: float | None
) -> tuple[float, float]:
    """The name weight w and temperature T that make softmax((probe + w · names) / T) likeliest."""
    # Drawn at random, since the rows come in a cycle of the classes.
    rows = torch.randperm(len(probe), generator=torch.Generator().manual_seed(0))[
        : MAX_SCORES // probe.shape[1] + 100
    ]
    probe, names, targets = probe[rows], names[rows], targets[rows]
    logs = torch.linspace(-2.5, 2, 91)
    temperatures = USUAL_TEMPERATURE / logs.exp()
    candidates = []
    for weight in NAME_WEIGHTS if name_weight is None else (name_weight,):
        logits = (probe + weight * names).T / temperatures[:, None, None]
        loss = F.cross_entropy(logits, targets.expand(len(logs), -1), reduction="none").sum(dim=1)
        loss += ((weight - USUAL_NAME_WEIGHT) / NAME_WEIGHT_SPREAD) ** 2 / 2 + (
            logs / LOG_TEMPERATURE_SPREAD
        ) ** 2 / 2
        candidates.append((loss.min().item(), weight, temperatures[loss.argmin()].item()))
    return min(candidates)[1:]


def one_shot_temperature(by_name: Tensor, targets: Tensor) -> float:
    """With no image to leave out, the names tell how easy the classes are: they saw none of the shots."""
    above_chance = (by_name.argmax(dim=1) == targets).float().mean().item() - 1 / by_name.shape[1]
    return USUAL_TEMPERATURE / (1 + ONE_SHOT_SHARPENING * max(0.0, above_chance) ** 2)
