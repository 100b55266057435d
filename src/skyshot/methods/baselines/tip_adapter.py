"""Tip-Adapter (Zhang et al. 2022), in its form without training."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from skyshot.datasets.classes import ClassInfo, match_classes
from skyshot.features.features import Features
from skyshot.imagery.views import View
from skyshot.methods.head import Examples, FeatureSpace, Head, Scorer
from skyshot.methods.prompting import fixed_text, template_field, text_logits
from skyshot.methods.schedules import TrainingSettings
from skyshot.methods.settings import Settings
from skyshot.methods.training import bank_of_views

# The published search ranges, and the published start for when no image can be left out.
ALPHAS, BETAS = torch.linspace(0.1, 10, 20).tolist(), torch.linspace(0.1, 12, 40).tolist()
USUAL_ALPHA, USUAL_BETA = 2.0, 1.0
MOST_QUERIES = 1000


class TipAdapterSettings(Settings):
    views: int = TrainingSettings.field("views", 10)
    min_crop: float = TrainingSettings.field("min_crop", 0.5)
    alpha: float | None = Field(
        None, ge=0, description="the examples' weight; by default chosen by leave-one-out"
    )
    beta: float | None = Field(None, gt=0, description="how fast likeness fades; by default chosen likewise")
    template: str = template_field()


class TipAdapter(Head):
    """Zero-shot scores plus each image's likeness to the stored examples."""

    settings_class = TipAdapterSettings
    # Strictly it does, but the votes can leave a class without keys no probability to rank it by.
    scores_each_class_alone = False
    keys: Tensor
    targets: Tensor
    alpha_and_beta: Tensor

    def __init__(self, space: FeatureSpace, settings: TipAdapterSettings, seen: Sequence[ClassInfo]) -> None:
        super().__init__(space, settings, seen)
        self.register_buffer("keys", torch.zeros(0, space.width))
        self.register_buffer("targets", torch.zeros(0, dtype=torch.long))
        self.register_buffer("alpha_and_beta", torch.zeros(2))

    def training_views(self, targets: Sequence[int], seed: int) -> list[View]:
        return bank_of_views(self.view, self.settings)

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> Any:
        self.keys, self.targets = state_dict["keys"], state_dict["targets"]  # Their length is the data's.
        return super().load_state_dict(state_dict, strict, assign)

    def fit(self, examples: Examples, seed: int) -> None:
        views = examples.features[:].embedding.unflatten(0, (-1, len(examples.targets)))
        self.keys, self.targets = F.normalize(views.mean(dim=0), dim=-1), examples.targets
        self.alpha_and_beta = torch.tensor(self._search(views[0], examples.groups))

    def _votes(self, likeness: Tensor, beta: float | Tensor) -> Tensor:
        return torch.exp(-beta * (1 - likeness)) @ F.one_hot(self.targets, len(self.seen)).float()

    def _search(self, embeddings: Tensor, groups: Tensor) -> tuple[float, float]:
        """The α and β that label most shots rightly, each without its own key. Ties go by likelihood."""
        settings, rows = self.settings, torch.arange(0, len(groups), 1 + len(groups) // MOST_QUERIES)
        likeness = F.normalize(embeddings[rows], dim=-1) @ self.keys.T
        likeness[groups[rows, None] == groups] = -torch.inf
        left = self._votes(torch.where(likeness.isinf(), likeness, 1), 1.0)
        judged = left[torch.arange(len(rows)), self.targets[rows]] > 0
        if not judged.any():
            return USUAL_ALPHA if settings.alpha is None else settings.alpha, settings.beta or USUAL_BETA
        # An image's own class has lost a key, and would lose the vote for that alone.
        restored = self.targets.bincount() / left.clamp(min=1)
        zero_shot = text_logits(embeddings[rows], fixed_text(self.space.text, self.seen, settings.template))
        truth, trials = self.targets[rows][judged], []
        for beta in [settings.beta] if settings.beta else BETAS:
            votes = restored * self._votes(likeness, beta)
            for alpha in ALPHAS if settings.alpha is None else [settings.alpha]:
                logits = (zero_shot + alpha * votes)[judged]
                wrong = (logits.argmax(dim=1) != truth).sum().item()
                trials.append((wrong, F.cross_entropy(logits, truth).item(), alpha, beta))
        return min(trials)[2:]

    def scorer(self, classes: Sequence[ClassInfo]) -> Scorer:
        text, (alpha, beta) = (
            fixed_text(self.space.text, classes, self.settings.template),
            self.alpha_and_beta,
        )
        columns = [len(self.seen) if match is None else match for match in match_classes(classes, self.seen)]

        def logits(features: Features) -> Tensor:
            votes = self._votes(self.representation(features) @ self.keys.T, beta)
            return text_logits(features.embedding, text) + alpha * F.pad(votes, (0, 1))[:, columns]

        return logits
