"""What the layer probes share: their settings, their features, and the regression on those."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import ClassVar

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from skyshot.datasets.classes import ClassInfo
from skyshot.features.features import Features, FeatureTable
from skyshot.imagery.views import View
from skyshot.methods.head import FeatureSpace, Head
from skyshot.methods.layer_probe.pieces import Standardiser
from skyshot.methods.layer_probe.ridge import Ridge
from skyshot.methods.layer_probe.shares import MOST_ROWS, choose_shares, name_factors
from skyshot.methods.settings import Settings
from skyshot.methods.zero_shot import class_features
from skyshot.support.progress import progress

MAX_ANCHORS = 4096
ROWS_AT_ONCE = 64
# Views help most where images are few, which is also where they cost least.
PICTURE_BUDGET = 1000
USUAL_VIEWS = 4
# The first encoder's early blocks give the texture, so a CLIP joined to it leaves out more of its own.
JOINED_SKIP = 0.5


class LayerProbeSettings(Settings):
    second_encoder_key = "second_encoder"

    views: int | None = Field(
        None, ge=1, le=8, description="flips and turns an image; by default up to 4, within 1,000 pictures"
    )
    skip: float = Field(0.25, ge=0, le=1, description="the share of early blocks to leave out")
    penalty: float = Field(0.1, ge=0.001, description="λ of the ridge regression, on unit-length features")
    name_weight: float | None = Field(
        None, ge=0, description="how much class names count; by default chosen by leave-one-out"
    )
    glossary: bool = Field(True, description="add built-in, model-written descriptions to common class names")
    second_encoder: str = Field("", description="a timm model or backbone whose blocks are read too")


class LayerHead(Head):
    """Scores that are linear in the blocks' statistics and in the unit embedding."""

    settings_class: ClassVar[type[Settings]] = LayerProbeSettings
    reads = ("layers", "embedding")
    joins_encoders = True
    settings: LayerProbeSettings
    weights: Tensor
    bias: Tensor
    name_weights: Tensor
    gains: Tensor
    """Each encoder's say in the regression, as a multiple of its share of the pieces."""

    def __init__(self, space: FeatureSpace, settings: LayerProbeSettings, seen: Sequence[ClassInfo]) -> None:
        super().__init__(space, settings, seen)
        self.piece_widths = [self._piece_widths(position) for position in range(len(space.layouts))]
        widths = [width for own in self.piece_widths for width in own]
        self.standardiser = Standardiser(widths)
        self.register_buffer("weights", torch.zeros(sum(widths), len(seen)))
        self.register_buffer("bias", torch.zeros(len(seen)))
        self.register_buffer("name_weights", torch.zeros(space.width, len(seen)))
        self.register_buffer("gains", torch.ones(len(space.layouts)))

    def _piece_widths(self, encoder: int) -> list[int]:
        """Of the later blocks' statistics, and then of the embedding."""
        layout, least = self.space.layouts[encoder], JOINED_SKIP * (0 < encoder < self.space.name_encoders)
        return [*(piece.width for piece in layout.later_pieces(max(least, self.settings.skip))), layout.width]

    def _pieces(self, features: Features, out: Tensor | None = None) -> Tensor:
        """The later blocks' statistics and the embedding of every encoder, joined."""
        parts = []
        for widths, each in zip(self.piece_widths, features.outputs, strict=True):
            skipped = each["layers"].shape[1] - sum(widths[:-1])
            parts += [each["layers"][:, skipped:], each["embedding"]]
        return torch.cat(parts, dim=1, out=out)

    def representation(self, features: Features) -> Tensor:
        return self._weighted(self.standardiser(self._pieces(features)))

    def training_views(self, targets: Sequence[int], seed: int) -> list[View]:
        count = self.settings.views or min(USUAL_VIEWS, max(1, PICTURE_BUDGET // len(targets)))
        return [replace(self.view, symmetry=symmetry) for symmetry in range(count)]

    def scores(self, features: Features) -> Tensor:
        """Images × seen classes."""
        by_name = F.normalize(features.embedding, dim=-1) @ self.name_weights
        return self.representation(features) @ self.weights + by_name + self.bias

    def _by_encoder(self, standardised: Tensor) -> Sequence[Tensor]:
        return standardised.split([sum(own) for own in self.piece_widths], dim=1)

    @property
    def _piece_shares(self) -> Tensor:
        """Each encoder's share of the pieces, and so of the standardised features' squared length."""
        return torch.tensor([len(own) for own in self.piece_widths]) / len(self.standardiser.widths)

    def _weighted(self, standardised: Tensor) -> Tensor:
        """Works in place."""
        if len(self.gains) > 1:
            for part, gain in zip(self._by_encoder(standardised), self.gains, strict=True):
                part.mul_(gain.sqrt())
        return standardised

    def _regress(
        self, table: FeatureTable, rows: Tensor, weights: Tensor, targets: Tensor, groups: Tensor
    ) -> tuple[Ridge, Tensor]:
        """The factorised regression on these rows, and their unit embeddings. Only the anchors are held."""
        # Twice as many anchors as features span them all, and more would only cost.
        anchors = len(rows) if len(rows) <= MAX_ANCHORS else min(MAX_ANCHORS, 2 * len(self.weights))
        embeddings = torch.empty(len(rows), self.space.width)
        pieces = torch.empty(anchors, len(self.weights))
        with progress("Fitting", len(rows)) as advance:

            def batches(first: int, last: int) -> Iterator[Features]:
                for start in range(first, last, ROWS_AT_ONCE):
                    span = slice(start, min(start + ROWS_AT_ONCE, last))
                    features = table[rows[span]]
                    embeddings[span] = F.normalize(features.embedding, dim=-1)
                    advance(len(features))
                    yield features

            for out, features in zip(pieces.split(ROWS_AT_ONCE), batches(0, anchors), strict=True):
                self._pieces(features, out)
            self.standardiser.fit(pieces)
            self.standardiser(pieces)
            if len(self.gains) > 1:
                parts = [F.normalize(part, dim=1) for part in self._by_encoder(pieces[:MOST_ROWS])]
                first = slice(len(parts[0]))
                shares = choose_shares(parts, targets[first], groups[first], self.settings.penalty)
                self.gains = shares / self._piece_shares
            others = map(self.representation, batches(anchors, len(rows)))
            return Ridge(self._weighted(pieces), others, weights, self.settings.penalty), embeddings

    def _text(self, classes: Sequence[ClassInfo]) -> Tensor:
        if not classes:
            return torch.zeros(0, self.space.width)
        return self._by_share(class_features(self.space.text, classes, glossary=self.settings.glossary))

    def _by_share(self, text: Tensor) -> Tensor:
        factors = name_factors((self.gains * self._piece_shares)[: self.space.name_encoders])
        return text * factors.repeat_interleave(torch.tensor(self.space.name_widths))

    def _seen_text(self) -> Tensor:
        """What sets each name apart from the others. A class without a name gets nothing."""
        text = torch.zeros(len(self.seen), self.space.width)
        named = [index for index, each in enumerate(self.seen) if each.name]
        text[named] = self._text([self.seen[index] for index in named])
        text[named] -= text[named].mean(dim=0)
        return text
