"""How much say each encoder gets, by what predicts the left-out images best."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from skyshot.methods.layer_probe.ridge import Ridge, kernel_root

MOST_ROWS = 1024
# The candidates are equal shares, and each encoder with this many times the share of any other.
LEADS = (3.0, 9.0)
# Names follow the shares only this far. An encoder's mistakes by name are mended by the others'.
NAME_POWER = 0.25


def choose_shares(parts: Sequence[Tensor], targets: Tensor, groups: Tensor, penalty: float) -> Tensor:
    """Each part has one encoder's features at unit length. `targets` are 0 or 1, rows × classes."""
    count = len(parts)
    alike = (targets @ targets.T > 0) & (groups[:, None] != groups)
    if not (judged := alike.any(dim=1)).any():
        return torch.full((count,), 1 / count)
    roots = [kernel_root(part) for part in parts]

    def error(shares: Tensor) -> float:
        joined = torch.cat([share.sqrt() * root for share, root in zip(shares, roots, strict=True)], dim=1)
        left_out = Ridge(joined, (), torch.ones(len(joined)), penalty).left_out(targets, groups)
        return (left_out - targets)[judged].square().sum().item()

    candidates = torch.cat([torch.ones(1, count), *(1 + (lead - 1) * torch.eye(count) for lead in LEADS)])
    return min(F.normalize(candidates, p=1), key=error)


def name_factors(shares: Tensor) -> Tensor:
    """What each encoder's text features are multiplied by. They average one."""
    return shares**NAME_POWER / (shares**NAME_POWER).mean()
