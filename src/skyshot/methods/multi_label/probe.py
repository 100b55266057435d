"""The layer probe with one regression for each class, on whether the image shows it."""

from collections.abc import Sequence

import torch
from pydantic import Field
from torch import Tensor

from skyshot.datasets.classes import ClassInfo, match_classes, require_names
from skyshot.features.features import Features
from skyshot.methods.background import background_features
from skyshot.methods.head import Examples, FeatureSpace, LeftOut, MultiLabelHead, Scorer
from skyshot.methods.layer_probe.base import LayerHead, LayerProbeSettings
from skyshot.methods.multi_label.calibration import f1_thresholds, platt_scaling
from skyshot.methods.multi_label.names import NAME_THRESHOLD, name_logits


class MultiLabelProbeSettings(LayerProbeSettings):
    # Things within an image show in later blocks than its texture does.
    skip: float = LayerProbeSettings.field("skip", 0.5)
    penalty: float = LayerProbeSettings.field("penalty", 0.3)
    name_weight: float = Field(4.0, ge=0, description="how much class names count")


class MultiLabelProbe(MultiLabelHead, LayerHead):
    """Closed-form ridge regression on CLIP's later blocks, calibrated class by class."""

    settings_class = MultiLabelProbeSettings
    settings: MultiLabelProbeSettings
    seen_thresholds: Tensor

    def __init__(
        self, space: FeatureSpace, settings: MultiLabelProbeSettings, seen: Sequence[ClassInfo]
    ) -> None:
        super().__init__(space, settings, seen)
        self.register_buffer("seen_thresholds", torch.zeros(len(seen)))

    def fit(self, examples: Examples, seed: int) -> None:
        count = len(examples.targets)
        order = torch.randperm(count, generator=torch.Generator().manual_seed(seed))
        rows = torch.cat([view * count + order for view in range(len(examples.features) // count)])
        truth, groups = examples.targets[rows % count], examples.groups[rows % count]
        ridge, embeddings = self._regress(
            examples.features, rows, torch.ones(len(rows)), truth.float(), groups
        )

        # The names give a first answer, and the regression learns what they get wrong.
        mean, text = embeddings.mean(dim=0), self.settings.name_weight * self._apart(self.seen).T
        by_name = (embeddings - mean) @ text
        weights, bias = ridge.coefficients(truth.float() - by_name)
        scores = (ridge.left_out(truth.float() - by_name, groups) + by_name)[:count]

        truth, groups = truth[:count], groups[:count]
        judged = torch.tensor(
            [min(len(groups[own].unique()), len(groups[~own].unique())) > 1 for own in truth.T]
        )
        slopes, centres = platt_scaling(scores, truth, judged)
        self.weights, self.name_weights = (slopes * weights).contiguous(), (slopes * text).contiguous()
        self.bias = slopes * (bias - mean @ text - centres)
        probabilities = (slopes * (scores - centres)).sigmoid()
        self.seen_thresholds = f1_thresholds(probabilities, truth).where(judged, NAME_THRESHOLD)
        self.left_out = LeftOut(order, probabilities.where(judged, torch.nan))

    def _apart(self, classes: Sequence[ClassInfo]) -> Tensor:
        """What sets each name apart from the background. A class without a name gets nothing."""
        text = torch.zeros(len(classes), self.space.width)
        if named := [at for at, each in enumerate(classes) if each.name]:
            background = self._by_share(background_features(self.space.text)).mean(dim=0)
            text[named] = self._text([classes[at] for at in named]) - background
        return text

    def _columns(self, classes: Sequence[ClassInfo]) -> tuple[list[int], list[ClassInfo]]:
        """Where each class stands among the seen ones and then the others, and those others."""
        columns: list[int] = []
        named: list[ClassInfo] = []
        for each, match in zip(classes, match_classes(classes, self.seen), strict=True):
            columns.append(len(self.seen) + len(named) if match is None else match)
            named += [each] * (match is None)
        return columns, named

    def scorer(self, classes: Sequence[ClassInfo]) -> Scorer:
        columns, named = self._columns(classes)
        require_names(named, lambda each: each.description)
        text = self._apart(named)

        def logits(features: Features) -> Tensor:
            by_name = [name_logits(features.embedding, text)] if named else []
            return torch.cat([self.scores(features), *by_name], dim=1)[:, columns]

        return logits

    def thresholds(self, classes: Sequence[ClassInfo]) -> Tensor:
        columns, named = self._columns(classes)
        return torch.cat([self.seen_thresholds, torch.full((len(named),), NAME_THRESHOLD)])[columns]
