"""Ridge regression in the span of some anchor rows, with leave-out predictions at almost no cost.

Where every row is an anchor, this is exact ridge regression. With more rows than anchors it is the Nyström
approximation, whose memory grows with rows × anchors and never with rows × features.
"""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.linalg import cholesky, solve, solve_triangular

# Keeps the factorisation sound in float32 when images repeat. Features have unit length.
JITTER = 1e-3
BLOCK = 256


class Ridge:
    def __init__(self, anchors: Tensor, others: Iterable[Tensor], weights: Tensor, penalty: float) -> None:
        """The rows are the anchors, then the batches of `others`. `weights` has one entry a row."""
        self.anchors, self.root_weights = anchors, weights.sqrt()[:, None]
        count = len(anchors)
        # The constant in the kernel is the intercept. Centred targets would leak a left-out row's label.
        self.basis = cholesky(_lower_gram(anchors) + 1 + JITTER * torch.eye(count))
        rows = torch.empty(len(weights), count)
        rows[:count] = self.basis
        for batch in others:
            rows[count : count + len(batch)] = _divide(batch @ anchors.T + 1, self.basis)
            count += len(batch)
        rows *= self.root_weights
        self.factor = cholesky(_lower_gram(rows.T) + penalty * torch.eye(len(anchors)))
        for batch in rows.split(4096):
            batch.copy_(_divide(batch, self.factor))
        # The hat matrix, which takes weighted targets to their fitted values, is whitened @ whitened.T.
        self.whitened = rows

    def coefficients(self, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Weights, features × outputs, and an intercept for each output."""
        dual = self.whitened.T @ (self.root_weights * targets)
        for triangle in (self.factor, self.basis):
            dual = solve_triangular(triangle.T, dual, upper=True)
        return self.anchors.T @ dual, dual.sum(dim=0)

    def left_out(self, targets: Tensor, groups: Tensor) -> Tensor:
        """For each row, what a fit without any row of its group would predict."""
        weighted = self.root_weights * targets
        errors = weighted - self.whitened @ (self.whitened.T @ weighted)
        order, sizes = groups.argsort(), groups.unique(return_counts=True)[1]
        size_of_row = sizes.repeat_interleave(sizes)
        for size in sizes.unique().tolist():
            for rows in order[size_of_row == size].reshape(-1, size).split(max(1, BLOCK // size)):
                errors[rows] = _without_own_fit(self.whitened[rows], errors[rows])
        return targets - errors / self.root_weights


def kernel_root(x: Tensor) -> Tensor:
    """A square matrix whose rows have the same products with each other as those of `x`."""
    return cholesky(_lower_gram(x) + JITTER * torch.eye(len(x)))


def _without_own_fit(u: Tensor, errors: Tensor) -> Tensor:
    """(I - u uᵀ)⁻¹ errors for a batch of groups, through the smaller of the two possible systems."""
    _, rows, anchors = u.shape
    if rows == 1:
        return errors / (1 - u.square().sum(dim=2, keepdim=True))
    if rows <= anchors:
        return solve(torch.eye(rows) - u @ u.mT, errors)
    return errors + u @ solve(torch.eye(anchors) - u.mT @ u, u.mT @ errors)


def _divide(rows: Tensor, lower: Tensor) -> Tensor:
    return solve_triangular(lower.T, rows, upper=True, left=False)


def _lower_gram(x: Tensor) -> Tensor:
    """x xᵀ on and below the diagonal, which is all that Cholesky reads and half the work."""
    gram = torch.zeros(len(x), len(x))
    for start in range(0, len(x), BLOCK):
        end = start + BLOCK
        gram[start:end, :end] = x[start:end] @ x[:end].T
    return gram
