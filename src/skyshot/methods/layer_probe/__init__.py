"""Ridge regression on the statistics of many of CLIP's blocks, correcting what the class names say.

The last embedding has lost much of the texture that overhead classes differ by, and earlier blocks have not.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from skyshot.datasets.classes import ClassInfo, match_classes, require_names
from skyshot.features.features import Features, FeatureTable
from skyshot.methods import gate
from skyshot.methods.head import Examples, FeatureSpace, LeftOut, Scorer
from skyshot.methods.layer_probe.base import LayerHead, LayerProbeSettings
from skyshot.methods.layer_probe.calibration import calibrate, one_shot_temperature
from skyshot.methods.layer_probe.pieces import Standardiser
from skyshot.methods.layer_probe.self_training import self_train

EXEMPLARS = 256
# The probe's top score for a seen class when it has one example of each, and none can be left out.
ONE_SHOT_TOP_SCORE = 0.35
# A class's usual top score counts this many images of the mean over all classes beside its own.
POOLING = 2
GATE = gate.Gate(start=-1.4, by_name=1.0, by_doubt=9.0, most_lost=0.22, fallback=1.0)


class LayerProbe(LayerHead):
    """Closed-form ridge regression on many of CLIP's blocks. Fits in seconds, with calibrated confidence."""

    uses_unlabelled = True
    needs_gate = False
    scores_each_class_alone = False
    temperature: Tensor
    mean_embedding: Tensor
    exemplars: Tensor
    """The embeddings of some training images."""
    exemplar_doubts: Tensor
    """How much lower than usual their top scores were when left out."""
    usual_top_scores: Tensor
    """Of each class's images when left out."""
    gate_weights: Tensor
    """They are kept, so that a model answers alike whatever becomes of `GATE`."""

    def __init__(self, space: FeatureSpace, settings: LayerProbeSettings, seen: Sequence[ClassInfo]) -> None:
        super().__init__(space, settings, seen)
        for name, shape in {
            "temperature": (),
            "mean_embedding": (space.width,),
            "exemplars": (EXEMPLARS, space.width),
            "exemplar_doubts": (EXEMPLARS,),
            "usual_top_scores": (len(seen),),
        }.items():
            self.register_buffer(name, torch.zeros(shape))
        self.register_buffer("gate_weights", torch.tensor(GATE))

    def fit(self, examples: Examples, seed: int) -> None:
        rows, count = _training_rows(examples, seed), len(examples.targets)
        images = rows % count
        targets, groups = examples.targets[images], examples.groups[images]
        counts = targets.bincount()
        # A class of many images would otherwise win the close calls.
        balance = (counts.float().median() / counts)[targets].clamp(max=10)
        one_hot = F.one_hot(targets).float()
        ridge, embeddings = self._regress(examples.features, rows, balance, one_hot, groups)

        # The names give a first answer, and the regression learns what they get wrong.
        self.mean_embedding = balance @ embeddings / balance.sum()
        text = self._seen_text()
        by_name = (embeddings - self.mean_embedding) @ text.T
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
        if not judged.any():
            temperature = one_shot_temperature(by_name[given], targets[given])
        self.weights, bias = ridge.coefficients(one_hot - weight * by_name)
        self.name_weights, self.temperature = weight * text.T.contiguous(), torch.tensor(temperature)
        self.bias = bias - self.mean_embedding @ self.name_weights

        scores = probe + weight * unexplained
        self.left_out = LeftOut(images[judged], (scores[judged] / temperature).softmax(dim=1))
        top_scores = gate.top_score(scores, len(self.seen)).where(judged, ONE_SHOT_TOP_SCORE)
        # Views of one image are no more evidence than the image.
        first = given & (rows < count)
        own, pooled = one_hot[first].T, POOLING * top_scores[first].mean()
        self.usual_top_scores = (own @ top_scores[first] + pooled) / (own.sum(dim=1) + POOLING)
        doubts = (self.usual_top_scores[scores.argmax(dim=1)] - top_scores).where(judged, 0)
        kept = given.nonzero()[:, 0]
        kept = kept[torch.arange(EXEMPLARS) % len(kept)]
        self.exemplars, self.exemplar_doubts = embeddings[kept], doubts[kept]

    def signature(self, features: Features) -> Tensor:
        """Not standardised, since that would hide how far off an image lies."""
        pieces = self._pieces(features).split(self.standardiser.widths, dim=1)
        return torch.cat([F.normalize(piece, dim=1) for piece in pieces], dim=1) / len(pieces) ** 0.5

    def doubt(self, features: Features, positions: Tensor) -> Tensor:
        own = self.scores(features).gather(1, positions[:, None])
        return self.usual_top_scores.mean() - gate.top_score(own, len(self.seen))

    def scorer(self, classes: Sequence[ClassInfo]) -> Scorer:
        matches = match_classes(classes, self.seen)
        columns = [match for match in matches if match is not None]
        seen = [each for each, match in zip(classes, matches, strict=True) if match is not None]
        named = [each for each, match in zip(classes, matches, strict=True) if match is None]
        require_names(named, lambda each: each.description)

        def probe(features: Features) -> Tensor:
            return self.scores(features)[:, columns]

        def by_text(embedding: Tensor, text: Tensor) -> Tensor:
            return gate.name_logits(embedding, self.mean_embedding, text)

        if not named:
            return lambda features: probe(features) / self.temperature
        named_text = self._text(named)
        if not seen:
            return lambda features: by_text(features.embedding, named_text)
        seen_text = self._text(seen if all(each.name for each in seen) else [])

        own_gate, usual = gate.Gate(*self.gate_weights.tolist()), self.usual_top_scores[columns]

        def odds(embedding: Tensor, doubt: Tensor) -> Tensor:
            return own_gate.named_odds(by_text(embedding, seen_text), by_text(embedding, named_text), doubt)

        # The exemplars are of all the seen classes, and say nothing of a choice among only some.
        whole = len(seen) == len(self.seen)
        correction = (
            own_gate.correction(odds(self.exemplars, self.exemplar_doubts), len(named) / len(classes))
            if whole
            else 0.0
        )
        order = torch.tensor([match is None for match in matches]).argsort(stable=True).argsort()

        def joint(features: Features) -> Tensor:
            embedding, every = features.embedding, self.scores(features)
            scores, by_named = every[:, columns], by_text(embedding, named_text)
            doubt = usual[scores.argmax(dim=1)] - gate.top_score(scores, len(self.seen))
            gated = gate.share(scores / self.temperature, by_named, odds(embedding, doubt) - correction)
            if own_gate.fallback and len(seen_text):
                by_names = torch.cat([by_text(embedding, seen_text), by_named], dim=1)
                doubt = self.usual_top_scores.mean() - gate.top_score(every, len(self.seen))
                gated = own_gate.with_fallback(gated, by_names, doubt)
            return gated[:, order]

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
