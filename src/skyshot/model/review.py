"""What a fit's own images, left out in turn, say about it and about their labels."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from skyshot.methods.head import LeftOut

# A label is doubted when another class is this many times as likely.
DOUBT_RATIO = 10


class Suspect(NamedTuple):
    image: str
    label: str
    looks_like: str
    confidence: float


class Review:
    accuracy: float | None
    """In percent. None where no class has two independent images."""
    per_class: dict[str, float | None]
    confusions: list[tuple[str, str, int]]
    """A label, what it was taken for, and how often; the commonest first."""
    suspects: list[Suspect]
    """The images whose labels look wrong, the clearest case first."""
    coordinates: dict[str, tuple[float, float]]
    """Where each suspect of a pixel model lies, by its name."""
    in_degrees = False
    """Whether those are longitudes and latitudes, and not columns and rows."""

    def __init__(
        self, examples: Sequence[tuple[str, str]], labels: Sequence[str], left_out: LeftOut, unit: str
    ) -> None:
        """Each example is a name and a label. `unit` says what they are, in the plural."""
        self.unit, positions = unit, {label: at for at, label in enumerate(labels)}
        outcomes: Counter[tuple[str, str]] = Counter()
        self.suspects, self.coordinates = [], {}
        for row, chances in zip(left_out.rows.tolist(), left_out.probabilities.numpy(), strict=True):
            name, given, best = examples[row][0], positions[examples[row][1]], int(chances.argmax())
            outcomes[labels[given], labels[best]] += 1
            if chances[best] > DOUBT_RATIO * chances[given]:
                self.suspects.append(Suspect(name, labels[given], labels[best], float(chances[best])))
        self.suspects.sort(key=lambda suspect: -suspect.confidence)
        judged = Counter(given for given, _ in outcomes.elements())
        self.judged = judged.total()
        self.accuracy = (
            100 * sum(outcomes[label, label] for label in labels) / self.judged if judged else None
        )
        self.per_class = {
            label: 100 * outcomes[label, label] / judged[label] if judged[label] else None for label in labels
        }
        self.confusions = [
            (given, taken, n) for (given, taken), n in outcomes.most_common() if given != taken
        ]
