"""Fits a pixel probe on labelled cells, on class names, or on both, beside a sample of the scene."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from skyshot.features.pixels.cells import WALKS, Cells, Sample
from skyshot.features.pixels.tokens import CONTEXT, MEANING
from skyshot.methods.head import LOGIT_SCALE
from skyshot.methods.pixel_probe.calibration import USUAL_TEMPERATURE, calibrate, leave_out
from skyshot.methods.pixel_probe.probe import PixelProbe, likeness

ANCHORS = 192
# Of the kernel: the shares of a token's two parts, and the weight of the filters beside them.
TOKEN_SHARES, FILTER_WEIGHT = (2 / 3, 1 / 3), 0.8
PENALTY = 0.5
# With more labels a class than this, the model's own guesses add nothing.
SELF_TRAINING_UP_TO = 30
MOST_GUESSES, LEAST_GUESSES = 128, 16
# No class is taken to be rarer than this much of an even share.
LEAST_SHARE = 0.2
# With none of the scene's mean taken off, one name takes all. With all of it, the classes come out equal.
NAME_CENTRING = 0.5
# How many labels a class its name is worth where nothing is labelled.
NAME_WORTH = 10
# Beside up to this many labels a class, a name is worth one more, if the names rank the labels well enough.
NAMES_HELP_UP_TO, LEAST_AGREEMENT = 4, 0.7


class LabelledCells(NamedTuple):
    cells: Cells
    targets: Tensor


class Fit(NamedTuple):
    probe: PixelProbe
    left_out: Tensor | None
    """Each label's probabilities, had its group been left out. Rows that cannot be judged are NaN."""


def fit_probe(
    labelled: LabelledCells,
    sample: Sample,
    classes: int,
    names: Tensor | None = None,
    groups: Sequence[tuple[Tensor, Tensor]] = (),
    penalty: float = PENALTY,
) -> Fit:
    """`names` has a row for each class, and is needed where some class has no label. It helps few labels.

    Each of `groups` is some labels to judge, and all that must be left out with them.
    """
    targets, seen = labelled.targets, labelled.targets.unique().tolist()
    worth = len(targets) / len(seen) if seen else NAME_WORTH
    regression = _Regression(sample, classes, penalty).adding(labelled, worth)
    if named := [target for target in range(classes) if target not in seen]:
        assert names is not None
        guessed = _guess(sample, _name_logits(sample, names), named, 0.5)
        regression = regression.adding(guessed, 0.5 * worth)
    if (
        seen
        and worth <= NAMES_HELP_UP_TO
        and names is not None
        and _agreement(labelled, sample, names) >= LEAST_AGREEMENT
    ):
        regression = regression.adding(_guess(sample, _name_logits(sample, names), seen, 0.5), 1)
    probe, inverse, dual = regression.solve()
    scores = probe.scores_at(sample.cells, sample.tokens)
    bias = _share_bias(scores, worth)

    left_out = leave_out(targets, inverse, dual, groups)
    # Guessed labels agree with each other, so they cannot calibrate.
    temperature = USUAL_TEMPERATURE / (0.7 if seen else 0.5) if named else calibrate(left_out, targets, bias)
    judged = (left_out / temperature).softmax(dim=1) if groups else None
    if not named and worth <= SELF_TRAINING_UP_TO:
        smoothed = _over_walks(probe.scores_at(sample.walks, sample.tokens))
        guessed = _guess(sample, (smoothed + bias) / USUAL_TEMPERATURE, range(classes), 1, LEAST_GUESSES)
        probe = regression.adding(guessed, worth).solve(len(dual))[0]
        # Its scores are larger for its own guesses, and it is no surer for that.
        growth = _magnitude(probe.scores_at(sample.cells, sample.tokens)) / _magnitude(scores)
        bias, temperature = bias * growth, temperature * growth
    return Fit(probe._replace(bias=probe.bias + bias, temperature=torch.tensor(temperature)), judged)


class _Regression(NamedTuple):
    sample: Sample
    classes: int
    penalty: float
    parts: tuple[tuple[LabelledCells, float], ...] = ()

    def adding(self, labelled: LabelledCells, worth: float) -> _Regression:
        """With more labels, of which each class weighs as much as `worth` plain ones."""
        return self._replace(parts=(*self.parts, (labelled, worth)))

    def solve(self, vouched: int | None = None) -> tuple[PixelProbe, Tensor, Tensor]:
        """The probe, and the kernel's inverse and the dual weights, which leaving labels out needs.

        Only the first `vouched` cells, by default all, may make other cells seem familiar.
        """
        cells = Cells.joined([labelled.cells for labelled, _ in self.parts])
        targets = torch.cat([labelled.targets for labelled, _ in self.parts])
        penalties = torch.cat([self.penalty * t.bincount()[t] / worth for (_, t), worth in self.parts])
        centre, variances = self.sample.token_centre, self.sample.token_variance.split([CONTEXT, MEANING])
        shares = zip(variances, TOKEN_SHARES, strict=True)
        scale = torch.cat([(share / (part.sum() + 1)).sqrt().expand(len(part)) for part, share in shares])
        tokens = (cells.tokens - centre) * scale
        order = torch.randperm(len(targets), generator=torch.Generator().manual_seed(0))
        trusted = order < (vouched or len(order))
        order = torch.cat([order[trusted], order[~trusted]])[:ANCHORS]
        anchors, exemplars = (
            cells.filtered[order],
            F.normalize(cells.tokens[order[: int(trusted.sum())]] - centre),
        )
        # Nyström's method, which is exact up to ANCHORS labels and bounds the cost of a map.
        like, among = (likeness(anchors.double(), each.T.double()) for each in (cells.filtered, anchors))
        spanned = FILTER_WEIGHT * torch.linalg.solve(among + 1e-3 * torch.eye(len(anchors)), like)
        kernel = tokens @ tokens.T + like.T @ spanned + 1 + penalties.diag()
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel))
        dual = inverse @ (F.one_hot(targets, self.classes).double() - 1 / self.classes)
        weights = scale[:, None] * (tokens.T @ dual.float())
        rest = (spanned @ dual).float(), exemplars, dual.sum(dim=0).float(), torch.tensor(USUAL_TEMPERATURE)
        return PixelProbe(centre, weights, anchors, *rest), inverse, dual


def _name_logits(sample: Sample, names: Tensor) -> Tensor:
    meanings = sample.tokens[:, CONTEXT:] - NAME_CENTRING * sample.token_centre[CONTEXT:]
    return _over_walks(sample.walks.blend(meanings @ names.T)) * LOGIT_SCALE / MEANING**0.5


def _agreement(labelled: LabelledCells, sample: Sample, names: Tensor) -> float:
    """How often a label's own name fits its cell better than another name does."""
    if not names.any(dim=1).all():
        return 0
    cosines = (labelled.cells.tokens[:, CONTEXT:] - NAME_CENTRING * sample.token_centre[CONTEXT:]) @ names.T
    return float(
        (cosines < cosines.gather(1, labelled.targets[:, None])).sum() / (cosines.numel() - len(cosines))
    )


def _guess(
    sample: Sample, logits: Tensor, wanted: Sequence[int], share: float, least: int = 0
) -> LabelledCells:
    """For each wanted class, some of the sample's cells, from the surest `share` of those that it wins."""
    confidence, rows, targets = logits.log_softmax(dim=1), [], []
    wins = confidence.argmax(dim=1).bincount(minlength=logits.shape[1])
    most = min(MOST_GUESSES, 16 * MOST_GUESSES // len(wanted))
    for target in wanted:
        count = max(min(least, len(sample)), int(share * wins[target]))
        surest = confidence[:, target].topk(count).indices
        rows.append(surest[torch.linspace(0, count - 1, min(count, most)).long()])
        targets.append(torch.full_like(rows[-1], target))
    return LabelledCells(sample.take(torch.cat(rows)), torch.cat(targets))


def _share_bias(scores: Tensor, labels_a_class: float) -> Tensor:
    """What to add to the scores for the classes' shares in the scene. More steps of EM erase rare classes."""
    temperature, log_shares = 0.3 * _magnitude(scores), torch.zeros(scores.shape[1])
    for _ in range(3):
        shares = (scores / temperature + log_shares).softmax(dim=1).mean(dim=0)
        log_shares = shares.clamp(min=LEAST_SHARE / len(shares)).log()
    return temperature * log_shares * labels_a_class / (labels_a_class + 2)


def _over_walks(scores: Tensor) -> Tensor:
    return scores.unflatten(0, (-1, WALKS)).mean(dim=1)


def _magnitude(scores: Tensor) -> float:
    return float(scores.square().sum(dim=1).mean().sqrt()) + 1e-6
