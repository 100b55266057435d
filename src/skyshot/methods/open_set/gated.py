"""Lets named classes compete with seen ones, for a head whose training favours the seen."""

from collections.abc import Sequence

import torch
from torch import Tensor

from skyshot.datasets.classes import ClassInfo, match_classes
from skyshot.features.features import Features
from skyshot.methods import gate
from skyshot.methods.head import Head, Scorer
from skyshot.methods.open_set.prototypes import Prototypes, names_of

# The doubt is the log of how many times farther than usual an image lies from its likeliest seen class.
GATE = gate.Gate(start=-0.3, by_name=0.7, by_doubt=1.4, most_lost=0.6)


def gated_scorer(head: Head, prototypes: Prototypes, classes: Sequence[ClassInfo]) -> Scorer:
    """The head ranks each set of classes, and the gate shares the probability between the two."""
    scorer, matches = head.scorer(classes), match_classes(classes, head.seen)
    seen = [at for at, match in enumerate(matches) if match is not None]
    named = [at for at, match in enumerate(matches) if match is None]
    if not (seen and named and head.needs_gate):
        return scorer
    positions, order = torch.tensor([matches[at] for at in seen]), torch.tensor(seen + named).argsort()
    seen_text, named_text = prototypes.names[positions], names_of(head, [classes[at] for at in named])
    mean = prototypes.exemplars.mean(dim=0)

    def odds(embedding: Tensor, excess: Tensor) -> Tensor:
        by_seen, by_named = (gate.name_logits(embedding, mean, text) for text in (seen_text, named_text))
        return GATE.named_odds(by_seen, by_named, excess)

    # The exemplars are of all the seen classes, and say nothing of a choice among only some.
    training_odds = odds(prototypes.exemplars, prototypes.exemplar_excess)
    correction = (
        GATE.correction(training_odds, len(named) / len(classes)) if len(seen) == len(head.seen) else 0.0
    )

    def joint(features: Features) -> Tensor:
        logits = scorer(features)
        excess = prototypes.excess(head.signature(features), positions[logits[:, seen].argmax(dim=1)])
        named_odds = odds(features.embedding, excess) - correction
        return gate.share(logits[:, seen], logits[:, named], named_odds)[:, order]

    return joint
