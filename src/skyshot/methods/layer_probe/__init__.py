"""Ridge regression on the statistics of many of CLIP's blocks, correcting what the class names say.

The last embedding has lost much of the texture that overhead classes differ by, and earlier blocks have not.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from skyshot.datasets.classes import ClassInfo, match_classes, require_names
from skyshot.encoders.image import FeatureLayout
from skyshot.features.features import Features, FeatureTable
from skyshot.imagery.views import View
from skyshot.methods.head import LOGIT_SCALE, Examples, FeatureSpace, Head, LeftOut, Scorer
from skyshot.methods.layer_probe import gate
from skyshot.methods.layer_probe.calibration import calibrate
from skyshot.methods.layer_probe.pieces import Standardiser
from skyshot.methods.layer_probe.ridge import Ridge
from skyshot.methods.layer_probe.self_training import self_train
from skyshot.methods.settings import Settings
from skyshot.methods.zero_shot import class_features
from skyshot.support.progress import progress

MAX_ANCHORS = 4096
ROWS_AT_ONCE = 64
# Views help most where images are few, which is also where they cost least.
PICTURE_BUDGET = 1000
USUAL_VIEWS = 4
EXEMPLARS = 256
# The share of the training images' mean embedding that is taken off before names are scored.
NAME_CENTRING = 0.25
# The probe's top score for a seen class when it has one example of each, and none can be left out.
ONE_SHOT_TOP_SCORE = 0.35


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


class LayerProbe(Head):
    """Closed-form ridge regression on many of CLIP's blocks. Fits in seconds, with calibrated confidence."""

    settings_class = LayerProbeSettings
    uses_unlabelled = True
    scores_each_class_alone = False
    reads = ("layers", "embedding")
    settings: LayerProbeSettings
    weights: Tensor
    bias: Tensor
    name_weights: Tensor
    temperature: Tensor
    mean_embedding: Tensor
    exemplars: Tensor
    """The embeddings of some training images."""
    exemplar_top_scores: Tensor
    """Their top scores when left out."""

    def __init__(self, space: FeatureSpace, settings: LayerProbeSettings, seen: Sequence[ClassInfo]) -> None:
        super().__init__(space, settings, seen)
        widths = [width for layout in space.layouts for width in (*self._widths(layout), layout.width)]
        self.standardiser = Standardiser(widths)
        for name, shape in {
            "weights": (sum(widths), len(seen)),
            "bias": (len(seen),),
            "name_weights": (space.width, len(seen)),
            "temperature": (),
            "mean_embedding": (space.width,),
            "exemplars": (EXEMPLARS, space.width),
            "exemplar_top_scores": (EXEMPLARS,),
        }.items():
            self.register_buffer(name, torch.zeros(shape))

    def _widths(self, layout: FeatureLayout) -> list[int]:
        return [piece.width for piece in layout.later_pieces(self.settings.skip)]

    def _pieces(self, features: Features, out: Tensor | None = None) -> Tensor:
        """The later blocks' statistics and the embedding of every encoder, joined."""
        parts = []
        for layout, each in zip(self.space.layouts, features.outputs, strict=True):
            skipped = each["layers"].shape[1] - sum(self._widths(layout))
            parts += [each["layers"][:, skipped:], each["embedding"]]
        return torch.cat(parts, dim=1, out=out)

    def representation(self, features: Features) -> Tensor:
        return self.standardiser(self._pieces(features))

    def training_views(self, targets: Sequence[int], seed: int) -> list[View]:
        count = self.settings.views or min(USUAL_VIEWS, max(1, PICTURE_BUDGET // len(targets)))
        return [replace(self.view, symmetry=symmetry) for symmetry in range(count)]

    def fit(self, examples: Examples, seed: int) -> None:
        rows, count = _training_rows(examples, seed), len(examples.targets)
        images = rows % count
        targets, groups = examples.targets[images], examples.groups[images]
        counts = targets.bincount()
        # A class of many images would otherwise win the close calls.
        balance = (counts.float().median() / counts)[targets].clamp(max=10)
        ridge, embeddings = self._regress(examples.features, rows, balance)

        # The names give a first answer, and the regression learns what they get wrong.
        self.mean_embedding = balance @ embeddings / balance.sum()
        text = self._seen_text()
        one_hot, by_name = F.one_hot(targets).float(), (embeddings - self.mean_embedding) @ text.T
        probe, explained = ridge.left_out(torch.cat([one_hot, by_name], dim=1), groups).chunk(2, dim=1)
        unexplained = by_name - explained

        # An image can be judged only if its class has another group, and only by a label that a person gave.
        given = rows < count - examples.guessed
        groups_a_class = (
            torch.stack([targets, groups])[:, given].unique(dim=1)[0].bincount(minlength=len(counts))
        )
        judged = given & (groups_a_class[targets] > 1)
        weight, temperature = calibrate(
            probe[judged], unexplained[judged], targets[judged], self.settings.name_weight
        )
        self.weights, bias = ridge.coefficients(one_hot - weight * by_name)
        self.name_weights, self.temperature = weight * text.T.contiguous(), torch.tensor(temperature)
        self.bias = bias - self.mean_embedding @ self.name_weights

        scores = probe + weight * unexplained
        self.left_out = LeftOut(images[judged], (scores[judged] / temperature).softmax(dim=1))
        top_scores = gate.top_score(scores, len(self.seen)).where(judged, ONE_SHOT_TOP_SCORE)
        kept = given.nonzero()[:, 0]
        kept = kept[torch.arange(EXEMPLARS) % len(kept)]
        self.exemplars, self.exemplar_top_scores = embeddings[kept], top_scores[kept]

    def _regress(self, table: FeatureTable, rows: Tensor, weights: Tensor) -> tuple[Ridge, Tensor]:
        """The factorised regression on these rows, and their unit embeddings. Only the anchors are held."""
        embeddings, anchors = torch.empty(len(rows), self.space.width), min(len(rows), MAX_ANCHORS)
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
            others = map(self.representation, batches(anchors, len(rows)))
            return Ridge(self.standardiser(pieces), others, weights, self.settings.penalty), embeddings

    def _text(self, classes: Sequence[ClassInfo]) -> Tensor:
        if not classes:
            return torch.zeros(0, self.space.width)
        return class_features(self.space.text, classes, glossary=self.settings.glossary)

    def _seen_text(self) -> Tensor:
        """What sets each name apart from the others. A class without a name gets nothing."""
        text = torch.zeros(len(self.seen), self.space.width)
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
            by_name = F.normalize(features.embedding, dim=-1) @ self.name_weights
            return (self.representation(features) @ self.weights + by_name + self.bias)[:, columns]

        def by_text(embedding: Tensor, text: Tensor) -> Tensor:
            return (
                LOGIT_SCALE * (F.normalize(embedding, dim=-1) - NAME_CENTRING * self.mean_embedding) @ text.T
            )

        if not named:
            return lambda features: probe(features) / self.temperature
        named_text = self._text(named)
        if not seen:
            return lambda features: by_text(features.embedding, named_text)
        seen_text = self._text(seen if all(each.name for each in seen) else [])

        def odds(embedding: Tensor, top_score: Tensor) -> Tensor:
            doubt = self.exemplar_top_scores.mean() - top_score
            return gate.named_odds(by_text(embedding, seen_text), by_text(embedding, named_text), doubt)

        # The exemplars are of all the seen classes, and say nothing of a choice among only some.
        whole = len(seen) == len(self.seen)
        correction = (
            gate.correction(odds(self.exemplars, self.exemplar_top_scores), len(named) / len(classes))
            if whole
            else 0.0
        )
        order = torch.tensor([match is None for match in matches]).argsort(stable=True).argsort()

        def joint(features: Features) -> Tensor:
            embedding, scores = features.embedding, probe(features)
            named_odds = odds(embedding, gate.top_score(scores, len(self.seen))) - correction
            return gate.share(scores / self.temperature, by_text(embedding, named_text), named_odds)[:, order]

        return joint

    def pseudo_label(self, pool: FeatureTable, classes: Sequence[ClassInfo]) -> list[int] | None:
        features = pool[:]
        logits, pieces = self.scorer(classes)(features), self._pieces(features)
        among_pool = Standardiser(self.standardiser.widths)
        among_pool.mean, among_pool.scale = pieces.mean(dim=0), self.standardiser.scale
        guesses = self_train(among_pool(pieces), logits)
        return None if guesses is None else guesses.tolist()


def _training_rows(examples: Examples, seed: int) -> Tensor:
    """The rows to fit on. The classes alternate, so that the first rows stand for them all."""
    count, draw = len(examples.targets), torch.Generator().manual_seed(seed)
    by_class: dict[int, list[int]] = {}
    for image, target in enumerate(examples.targets.tolist()):
        by_class.setdefault(target, []).append(image)
    ranked = sorted(
        (rank, images[at])
        for images in by_class.values()
        for rank, at in enumerate(torch.randperm(len(images), generator=draw).tolist())
    )
    order = torch.tensor([image for _, image in ranked])
    labelled = order[order < count - examples.guessed]
    return torch.cat(
        [order, *(view * count + labelled for view in range(1, len(examples.features) // count))]
    )
