"""What the training images of each class are like, and how far from that they themselves lie."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from skyshot.datasets.classes import ClassInfo
from skyshot.features.features import Features
from skyshot.methods.background import background_features
from skyshot.methods.head import LOGIT_SCALE, Examples, Head
from skyshot.methods.zero_shot import class_features

MOST_A_CLASS, MOST_NEIGHBOURS, EXEMPLARS = 64, 64, 256
# An image's log distance to its own class is usually this much less than to another. That stands in where no
# image can be left out, and has a say where those left out are near copies of the rest.
USUAL_GAP, GAP_SAY = 0.87, 0.4
# A class of this many independent images is judged half by itself, and half by all the classes.
POOLING = 8
TINY = 1e-9


class Prototypes(NamedTuple):
    """A row for each seen class, unless it says otherwise. Distances are squared."""

    means: Tensor
    """Of the head's `signature`."""
    log_distances: Tensor
    """What to expect of a new image of the class."""
    names: Tensor
    """Zeros for a class without a name."""
    name_odds: Tensor
    """What to expect of `name_odds`."""
    background: Tensor
    """A row for each word. It is kept, so that a model answers alike whatever becomes of the word list."""
    exemplars: Tensor
    """The unit embeddings of some training images."""
    exemplar_excess: Tensor
    """Their `excess` when left out."""

    @staticmethod
    def none() -> Prototypes:
        """For a head that has seen no images."""
        return Prototypes(*(torch.zeros(0) for _ in Prototypes._fields))

    def excess(self, signatures: Tensor, positions: Tensor) -> Tensor:
        """The log of how many times farther than usual each image lies from one class."""
        return _log_distance(signatures, self.means[positions].float()) - self.log_distances[positions]


class _Class(NamedTuple):
    mean: Tensor
    scatter: Tensor
    groups: int
    left_out: Tensor
    """Each image's log distance from the mean of the other groups. Empty where there are none."""
    embeddings: Tensor


@torch.no_grad()
def fit_prototypes(head: Head, examples: Examples) -> Prototypes:
    if not head.learns:
        return Prototypes.none()
    members = examples.targets.argsort(stable=True).split(examples.targets.bincount().tolist())
    classes = [_describe(head, examples, rows[:: -(-len(rows) // MOST_A_CLASS)]) for rows in members]
    means, counts = (
        torch.stack([each.mean for each in classes]),
        torch.tensor([each.groups for each in classes]),
    )
    # A mean of few images is itself off centre, which lengthens every distance to it by this factor.
    slack = (1 + 1 / counts).log()

    neighbours = slice(MOST_NEIGHBOURS)
    apart = (
        torch.cdist(means, means[neighbours]) ** 2 + torch.stack([each.scatter for each in classes])[:, None]
    )
    by_gap = ((apart + TINY).log() - slack[neighbours])[torch.eye(*apart.shape) == 0].mean() - USUAL_GAP
    usual, judged = by_gap.expand(len(classes)), counts > 1
    if judged.any():
        own = _pooled(torch.stack([each.left_out.mean() for each in classes]), counts, judged)
        usual = own.maximum(own.lerp(by_gap, GAP_SAY))

    names, background = names_of(head, head.seen), background_features(head.space.text)
    odds = [
        name_odds(each.embeddings, name, background).mean() for each, name in zip(classes, names, strict=True)
    ]
    excess = [
        each.left_out - own if each.groups > 1 else torch.zeros(len(each.embeddings))
        for each, own in zip(classes, usual, strict=True)
    ]
    embeddings = torch.cat([each.embeddings for each in classes])
    kept = slice(None, None, -(-len(embeddings) // EXEMPLARS))
    return Prototypes(
        means.half(),
        usual + slack,
        names,
        _pooled(torch.stack(odds), counts, names.any(dim=1)),
        background,
        embeddings[kept].clone(),
        torch.cat(excess)[kept].clone(),
    )


def names_of(head: Head, classes: Sequence[ClassInfo]) -> Tensor:
    """Frozen CLIP's unit vector for each class, and zeros for one without a name."""
    names = torch.zeros(len(classes), head.space.width)
    if named := [at for at, each in enumerate(classes) if each.name]:
        glossary = getattr(head.settings, "glossary", False)
        names[named] = class_features(head.space.text, [classes[at] for at in named], glossary=glossary)
    return names


def name_odds(embeddings: Tensor, names: Tensor, background: Tensor) -> Tensor:
    """CLIP's log odds for each unit embedding's own name against all of the background."""
    return LOGIT_SCALE * (embeddings * names).sum(dim=1) - (
        LOGIT_SCALE * embeddings @ background.T
    ).logsumexp(dim=1)


def _describe(head: Head, examples: Examples, rows: Tensor) -> _Class:
    features: Features = head.adapt(examples.features[rows])
    signatures, groups = head.signature(features), examples.groups[rows]
    mean, count, left_out = signatures.mean(dim=0), len(groups.unique()), torch.zeros(0)
    if count > 1:
        others = F.normalize((groups[:, None] != groups).float(), p=1)
        left_out = _log_distance(signatures, others @ signatures) - torch.tensor(count / (count - 1)).log()
    scatter = (signatures - mean).square().sum(dim=1).mean()
    return _Class(mean, scatter, count, left_out, F.normalize(features.embedding, dim=1))


def _log_distance(one: Tensor, other: Tensor) -> Tensor:
    return ((one - other).square().sum(dim=1) + TINY).log()


def _pooled(values: Tensor, counts: Tensor, known: Tensor) -> Tensor:
    """Each class's value, drawn towards the mean of those `known`. The others get that mean."""
    overall = values[known].mean().nan_to_num()
    return overall + counts / (counts + POOLING) * (values - overall).where(known, 0)
