"""Ridge regression on the statistics of many of CLIP's blocks, correcting what the class names say.

The last embedding has lost much of the texture that overhead classes differ by, and earlier blocks have not.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Self

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from skyshot.datasets.classes import ClassInfo, match_classes, require_names
from skyshot.datasets.labelled import Labelled
from skyshot.encoders.backbone import Backbone
from skyshot.encoders.image import Feature, ImageEncoder
from skyshot.encoders.second import open_second_encoder
from skyshot.imagery.chips import Chip
from skyshot.methods.base import LOGIT_SCALE, Features, LeftOut, Method, Scorer, Settings
from skyshot.methods.layer_probe import gate
from skyshot.methods.layer_probe.calibration import calibrate
from skyshot.methods.layer_probe.pieces import Standardiser
from skyshot.methods.layer_probe.ridge import Ridge
from skyshot.methods.layer_probe.self_training import self_train
from skyshot.methods.zero_shot import class_features
from skyshot.support.progress import progress

MAX_ANCHORS = 4096
ROWS_AT_ONCE = 64
# Views help most where images are few, which is also where they cost least.
PICTURE_BUDGET = 1000
USUAL_VIEWS = 4
REMEMBERED_IMAGES = 256
# The share of the training images' mean embedding that is taken off before names are scored.
NAME_CENTRING = 0.25
# How sure the probe is of a seen class when it has one example of each, and none can be left out.
ONE_SHOT_SURENESS = 0.35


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


class LayerProbe(Method):
    """Closed-form ridge regression on many of CLIP's blocks. Fits in seconds, with calibrated confidence."""

    settings_class = LayerProbeSettings
    uses_unlabelled = True
    scores_each_class_alone = False
    reads = ("layers", "embedding")
    settings: LayerProbeSettings
    weights: Tensor
    bias: Tensor
    name_weights: Tensor
    sharpness: Tensor
    mean_embedding: Tensor
    remembered: Tensor
    remembered_sureness: Tensor

    def __init__(self, backbone: Backbone, settings: LayerProbeSettings, seen: Sequence[ClassInfo]) -> None:
        super().__init__(backbone, settings, seen)
        self.second = open_second_encoder(settings.second_encoder) if settings.second_encoder else None
        widths = [width for encoder in self.encoders for width in (*self._widths(encoder), encoder.width)]
        self.standardiser = Standardiser(widths)
        for name, shape in {
            "weights": (sum(widths), len(seen)),
            "bias": (len(seen),),
            "name_weights": (backbone.width, len(seen)),
            "sharpness": (),
            "mean_embedding": (backbone.width,),
            "remembered": (REMEMBERED_IMAGES, backbone.width),
            "remembered_sureness": (REMEMBERED_IMAGES,),
        }.items():
            self.register_buffer(name, torch.zeros(shape))

    def placed(self) -> Self:
        """The probe's own arithmetic is small, and stays on the CPU."""
        return self

    def _widths(self, encoder: ImageEncoder) -> list[int]:
        skipped = self.settings.skip * encoder.pieces[-1].block
        return [piece.width for piece in encoder.pieces if piece.block > skipped]

    def assemble(self, found: Sequence[Mapping[Feature, Tensor]]) -> Features:
        parts = []
        for encoder, each in zip(self.encoders, found, strict=True):
            skipped = each["layers"].shape[1] - sum(self._widths(encoder))
            parts += [each["layers"][:, skipped:], each["embedding"]]
        return {"embedding": parts[1], "pieces": torch.cat(parts, dim=1)}

    def representation(self, features: Features) -> Tensor:
        return self.standardiser(features["pieces"].clone())

    def fit(self, data: Labelled, seed: int, unlabelled: Sequence[Chip] = ()) -> None:
        settings, targets = self.settings, torch.tensor(data.targets)
        images, turns = self._rows(data, seed)
        pictures = [
            (data.chips[image], replace(self.view, turn=turn))
            for image, turn in zip(images, turns, strict=True)
        ]
        targets, groups = targets[images], torch.tensor(data.independent_groups())[images]
        counts = targets.bincount()
        # A class of many images would otherwise win the close calls.
        balance = (counts.float().median() / counts)[targets].clamp(max=10)

        embeddings, anchors = torch.empty(len(pictures), self.backbone.width), min(len(pictures), MAX_ANCHORS)
        with progress("Encoding images", len(pictures)) as advance:

            def batches(first: int, last: int) -> Iterator[Tensor]:
                for start in range(first, last, ROWS_AT_ONCE):
                    rows = slice(start, min(start + ROWS_AT_ONCE, last))
                    features = self.features(pictures[rows])
                    embeddings[rows] = F.normalize(features["embedding"], dim=-1)
                    advance(len(features["pieces"]))
                    yield features["pieces"]

            pieces = torch.empty(anchors, len(self.weights))
            for rows, batch in zip(pieces.split(ROWS_AT_ONCE), batches(0, anchors), strict=True):
                rows.copy_(batch)
            self.standardiser.fit(pieces)
            others = map(self.standardiser, batches(anchors, len(pictures)))
            ridge = Ridge(self.standardiser(pieces), others, balance, settings.penalty)

        # The names give a first answer, and the regression learns what they get wrong.
        self.mean_embedding = balance @ embeddings / balance.sum()
        text = self._seen_text()
        one_hot, by_name = F.one_hot(targets).float(), (embeddings - self.mean_embedding) @ text.T
        probe, explained = ridge.left_out(torch.cat([one_hot, by_name], dim=1), groups).chunk(2, dim=1)
        unexplained = by_name - explained

        # An image can be judged only if its class has another group, and only by a label that a person gave.
        given = (torch.tensor(turns) == 0) & (torch.tensor(images) < len(data.chips) - data.guessed)
        groups_a_class = (
            torch.stack([targets, groups])[:, given].unique(dim=1)[0].bincount(minlength=len(counts))
        )
        judged = given & (groups_a_class[targets] > 1)
        weight, sharpness = calibrate(
            probe[judged], unexplained[judged], targets[judged], settings.name_weight
        )
        self.weights, bias = ridge.coefficients(one_hot - weight * by_name)
        self.name_weights, self.sharpness = weight * text.T.contiguous(), torch.tensor(sharpness)
        self.bias = bias - self.mean_embedding @ self.name_weights

        scores = probe + weight * unexplained
        self.left_out = LeftOut(torch.tensor(images)[judged], (sharpness * scores[judged]).softmax(dim=1))
        sureness = gate.sureness(scores, len(self.seen)).where(judged, ONE_SHOT_SURENESS)
        kept = given.nonzero()[:, 0]
        kept = kept[torch.arange(REMEMBERED_IMAGES) % len(kept)]
        self.remembered, self.remembered_sureness = embeddings[kept], sureness[kept]

    def _rows(self, data: Labelled, seed: int) -> tuple[list[int], list[int]]:
        """Each row's image and turn. The classes take turns, so that the first rows stand for them all."""
        labelled = len(data.chips) - data.guessed
        views = self.settings.views or min(USUAL_VIEWS, max(1, PICTURE_BUDGET // labelled))
        draw = torch.Generator().manual_seed(seed)
        ranked = sorted(
            (rank, rows[at])
            for rows in data.rows_by_class().values()
            for rank, at in enumerate(torch.randperm(len(rows), generator=draw).tolist())
        )
        rows = [
            (image, turn) for turn in range(views) for _, image in ranked if turn == 0 or image < labelled
        ]
        return [image for image, _ in rows], [turn for _, turn in rows]

    def _text(self, classes: Sequence[ClassInfo]) -> Tensor:
        if not classes:
            return torch.zeros(0, self.backbone.width)
        return class_features(self.backbone, classes, glossary=self.settings.glossary)

    def _seen_text(self) -> Tensor:
        """What sets each name apart from the others. A class without a name gets nothing."""
        text = torch.zeros(len(self.seen), self.backbone.width)
        named = [index for index, each in enumerate(self.seen) if each.name]
        text[named] = self._text([self.seen[index] for index in named])
        text[named] -= text[named].mean(dim=0)
        return text

    def scorer(self, classes: Sequence[ClassInfo]) -> Scorer:
        matches = match_classes(classes, self.seen)
        columns = [match for match in matches if match is not None]
        seen = [each for each, match in zip(classes, matches, strict=True) if match is not None]
        named = [each for each, match in zip(classes, matches, strict=True) if match is None]
        require_names(named, lambda each: each.description)

        def probe(features: Features) -> Tensor:
            by_name = F.normalize(features["embedding"], dim=-1) @ self.name_weights
            return (self.representation(features) @ self.weights + by_name + self.bias)[:, columns]

        def by_text(embedding: Tensor, text: Tensor) -> Tensor:
            return (
                LOGIT_SCALE * (F.normalize(embedding, dim=-1) - NAME_CENTRING * self.mean_embedding) @ text.T
            )

        if not named:
            return lambda features: self.sharpness * probe(features)
        named_text = self._text(named)
        if not seen:
            return lambda features: by_text(features["embedding"], named_text)
        seen_text = self._text(seen if all(each.name for each in seen) else [])

        def odds(embedding: Tensor, sureness: Tensor) -> Tensor:
            doubt = self.remembered_sureness.mean() - sureness
            return gate.named_odds(by_text(embedding, seen_text), by_text(embedding, named_text), doubt)

        # The remembered images are of all the seen classes, and say nothing of a choice among only some.
        whole = len(seen) == len(self.seen)
        correction = (
            gate.correction(odds(self.remembered, self.remembered_sureness), len(named) / len(classes))
            if whole
            else 0.0
        )
        order = torch.tensor([match is None for match in matches]).argsort(stable=True).argsort()

        def joint(features: Features) -> Tensor:
            embedding, scores = features["embedding"], probe(features)
            named_odds = odds(embedding, gate.sureness(scores, len(self.seen))) - correction
            return gate.share(self.sharpness * scores, by_text(embedding, named_text), named_odds)[:, order]

        return joint

    def guess(self, pool: Sequence[Chip], classes: Sequence[ClassInfo]) -> list[int] | None:
        features = self.features([(chip, self.view) for chip in pool])
        logits = self.scorer(classes)(features)
        among_pool = Standardiser(self.standardiser.widths)
        among_pool.mean, among_pool.scale = features["pieces"].mean(dim=0), self.standardiser.scale
        guesses = self_train(among_pool(features["pieces"]), logits)
        return None if guesses is None else guesses.tolist()
