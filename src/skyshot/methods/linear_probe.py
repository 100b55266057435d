"""The linear probe of the CLIP and CoOp papers."""

import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from skyshot.datasets.classes import ClassInfo
from skyshot.datasets.labelled import Labelled
from skyshot.encoders.backbone import Backbone
from skyshot.imagery.chips import Chip
from skyshot.methods.base import Method, Scorer, Settings

FOLDS = 4
LOG_C_RANGE = (-6, 6)


class LinearProbeSettings(Settings):
    c: float | None = Field(
        None, gt=0, description="the inverse of the L2 penalty; by default cross-validated on the shots"
    )

    @property
    def closed_set(self) -> bool:
        return True


class LinearProbe(Method):
    """Logistic regression on the embedding. Reads no names."""

    settings_class = LinearProbeSettings
    weights: Tensor
    bias: Tensor

    def __init__(self, backbone: Backbone, settings: LinearProbeSettings, seen: Sequence[ClassInfo]) -> None:
        super().__init__(backbone, settings, seen)
        self.register_buffer("weights", torch.zeros(backbone.width, len(seen)))
        self.register_buffer("bias", torch.zeros(len(seen)))

    def placed(self) -> Self:
        return self

    def fit(self, data: Labelled, seed: int, unlabelled: Sequence[Chip] = ()) -> None:
        x = self.features([(chip, self.view) for chip in data.chips])["embedding"].double().numpy()
        y = np.array(data.targets)
        fitted = _regression(x, y, self.settings.c or _cross_validated_c(x, y, _folds(data)))
        # With two classes, scikit-learn gives only the second's logit.
        self.weights[:, -len(fitted.coef_) :] = torch.from_numpy(fitted.coef_.T)
        self.bias[-len(fitted.coef_) :] = torch.from_numpy(fitted.intercept_)

    def scorer(self, classes: Sequence[ClassInfo]) -> Scorer:
        columns = self.columns(classes)
        return lambda features: (features["embedding"] @ self.weights + self.bias)[:, columns]


def _regression(x: np.ndarray, y: np.ndarray, c: float) -> Any:
    from sklearn.linear_model import LogisticRegression

    # The search tries extreme penalties, and one image a class looks to scikit-learn like regression.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return LogisticRegression(C=c, max_iter=1000).fit(x, y)


def _folds(data: Labelled) -> np.ndarray:
    """Each image's fold, or -1 where leaving it out would leave its class with none."""
    groups, folds = np.array(data.independent_groups()), np.full(len(data.chips), -1)
    for rows in data.rows_by_class().values():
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
