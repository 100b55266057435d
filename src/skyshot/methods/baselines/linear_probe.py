"""The linear probe of the CLIP and CoOp papers."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from skyshot.datasets.classes import ClassInfo
from skyshot.methods.head import Examples, FeatureSpace, Head, Scorer
from skyshot.methods.settings import Settings

FOLDS = 4
LOG_C_RANGE = (-6, 6)


class LinearProbeSettings(Settings):
    c: float | None = Field(
        None, gt=0, description="the inverse of the L2 penalty; by default cross-validated on the shots"
    )

    @property
    def closed_set(self) -> bool:
        return True


class LinearProbe(Head):
    """Logistic regression on the embedding. Reads no names."""

    settings_class = LinearProbeSettings
    weights: Tensor
    bias: Tensor

    def __init__(self, space: FeatureSpace, settings: LinearProbeSettings, seen: Sequence[ClassInfo]) -> None:
        super().__init__(space, settings, seen)
        self.register_buffer("weights", torch.zeros(space.width, len(seen)))
        self.register_buffer("bias", torch.zeros(len(seen)))

    def fit(self, examples: Examples, seed: int) -> None:
        x = examples.first_view().embedding.double().numpy()
        y = examples.targets.numpy()
        fitted = _regression(
            x, y, self.settings.c or _cross_validated_c(x, y, _folds(y, examples.groups.numpy()))
        )
        # With two classes, scikit-learn gives only the second's logit.
        self.weights[:, -len(fitted.coef_) :] = torch.from_numpy(fitted.coef_.T)
        self.bias[-len(fitted.coef_) :] = torch.from_numpy(fitted.intercept_)

    def scorer(self, classes: Sequence[ClassInfo]) -> Scorer:
        columns = self.columns(classes)
        return lambda features: (features.embedding @ self.weights + self.bias)[:, columns]


def _regression(x: np.ndarray, y: np.ndarray, c: float) -> Any:
    from sklearn.linear_model import LogisticRegression

    # The search tries extreme penalties, and one image a class looks to scikit-learn like regression.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return LogisticRegression(alpha=1 / c, max_iter=1000).fit(x, y)


def _folds(targets: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each image's fold, or -1 where leaving it out would leave its class with none."""
    folds = np.full(len(targets), -1)
    for rows in (targets == target for target in np.unique(targets)):
        distinct, rank = np.unique(groups[rows], return_inverse=True)
        if len(distinct) > 1:
            folds[rows] = rank % FOLDS
    return folds


def _cross_validated_c(x: np.ndarray, y: np.ndarray, folds: np.ndarray) -> float:
    from scipy.optimize import minimize_scalar

    def held_out_loss(log_c: float) -> float:
        loss = 0.0
        for held in (folds == fold for fold in range(folds.max() + 1)):
            probabilities = _regression(x[~held], y[~held], 10**log_c).predict_proba(x[held])
            loss -= np.log(probabilities[np.arange(held.sum()), y[held]] + 1e-12).sum()
        return loss

    if folds.max() < 0:
        return 1.0
    return 10 ** minimize_scalar(held_out_loss, bounds=LOG_C_RANGE, options={"xatol": 0.2}).x
