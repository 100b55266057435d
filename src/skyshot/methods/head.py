"""What every method is at heart: a head, which is fitted on features and turns features into class scores."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from skyshot.datasets.classes import ClassInfo, match_classes
from skyshot.encoders.clip_encoder import ClipEncoder
from skyshot.encoders.image import FeatureLayout, ImageEncoder, Output
from skyshot.encoders.text import JoinedText, TextEncoder
from skyshot.features.features import Features, FeatureTable, name_encoders
from skyshot.imagery.views import View
from skyshot.methods.settings import Settings
from skyshot.support.errors import UsageError, some

Scorer = Callable[[Features], Tensor]
"""From a batch of images' features to logits, images × classes. No row depends on another."""

LOGIT_SCALE = 100.0


@dataclass(frozen=True)
class FeatureSpace:
    """What a head is built for."""

    layouts: Sequence[FeatureLayout]
    """The shape of each encoder's features."""
    text: TextEncoder
    """Puts class names in the space of `Features.embedding`."""
    tower: ClipEncoder | None = None
    """The first encoder itself, only for a head that reads pixels."""
    name_encoders: int = 1

    @staticmethod
    def of(encoders: Sequence[ImageEncoder], outputs: Sequence[Output]) -> FeatureSpace:
        clips = [each for each in encoders[: name_encoders(encoders)] if isinstance(each, ClipEncoder)]
        backbones, layouts = [each.backbone for each in clips], [each.layout for each in encoders]
        text = JoinedText(backbones) if len(clips) > 1 else TextEncoder(backbones[0])
        return FeatureSpace(layouts, text, clips[0] if "pixels" in outputs else None, len(clips))

    @property
    def name_widths(self) -> list[int]:
        """Each encoder's part of the embedding that images and names share."""
        return [layout.width for layout in self.layouts[: self.name_encoders]]

    @property
    def width(self) -> int:
        return sum(self.name_widths)


@dataclass(frozen=True)
class Examples:
    """What a head is fitted on."""

    features: FeatureTable
    """Of every image in the first of the head's `training_views`, then in the second, and so on."""
    targets: Tensor
    """Each image's position among the seen classes. With several labels an image, a row of booleans."""
    groups: Tensor
    """Images that share a number are not independent, and are left out together."""
    guessed: int = 0
    """How many of the images, at the end, a model labelled."""
    unlabelled: FeatureTable | None = None
    key: str | None = None
    """Names the content, so that an interrupted training can resume. Without it, no checkpoint is kept."""

    def first_view(self) -> Features:
        """The images as prediction sees them."""
        return self.features[: len(self.targets)]


class LeftOut(NamedTuple):
    """What a fit would have said of some training images, had each been left out of it."""

    rows: Tensor
    probabilities: Tensor


class Head(nn.Module, ABC):
    """A head's `state_dict` is all that it learns. The frozen networks are no part of it."""

    settings_class: ClassVar[type[Settings]] = Settings
    reads: ClassVar[tuple[Output, ...]] = ("embedding",)
    learns: ClassVar[bool] = True
    uses_unlabelled: ClassVar[bool] = False
    needs_unlabelled: ClassVar[bool] = False
    scores_each_class_alone: ClassVar[bool] = True
    """Whether a class's logit is the same whatever other classes it competes with."""
    joins_encoders: ClassVar[bool] = False
    """Whether its backbone may be `A+B`."""
    needs_float32: ClassVar[bool] = False
    """Whether reduced precision would change too many of its labels."""
    needs_gate: ClassVar[bool] = True
    """Whether it leaves it to others to give named classes a fair chance beside the seen ones."""

    def __init__(self, space: FeatureSpace, settings: Any, seen: Sequence[ClassInfo]) -> None:
        super().__init__()
        self.space = space
        self.settings = settings
        self.seen = list(seen)
        self.left_out: LeftOut | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is built anew, and so on the device of the machine that opens it."""
        return restore_head, (type(self), self.space, self.settings, self.seen, self.tensors())

    @property
    def device(self) -> torch.device:
        """Where the head's tensors are. One that is solved in closed form stays on the CPU."""
        return torch.device("cpu")

    @property
    def view(self) -> View:
        """How an image is shown at prediction."""
        return View(framing="centre" if self.settings.preprocessing == "published" else "whole")

    @property
    def repeats_views(self) -> bool:
        """Whether the training views come up again, so that their features are worth storing."""
        return True

    def tensors(self) -> dict[str, Tensor]:
        """All that it learned, on the CPU."""
        return {name: tensor.detach().cpu().contiguous() for name, tensor in self.state_dict().items()}

    def training_views(self, targets: Sequence[int], seed: int) -> list[View]:
        """The views that it wants of images with these targets. The first is the one for prediction."""
        return [self.view]

    def adapt(self, features: Features) -> Features:
        """The features to score. They differ from the extractor's only where the image tower is changed."""
        return features

    def representation(self, features: Features) -> Tensor:
        """The vectors in which the head sees the images, for pictures of its feature space."""
        return F.normalize(features.embedding, dim=-1)

    def signature(self, features: Features) -> Tensor:
        """Unit vectors on the CPU, in which distance tells how unlike the training images an image is."""
        return F.normalize(features.embedding, dim=-1)

    def doubt(self, features: Features, positions: Tensor) -> Tensor:
        """How much less than usual each image scores for one seen class, if the head can tell."""
        return torch.zeros(len(features))

    def columns(self, classes: Sequence[ClassInfo]) -> list[int]:
        """Where each class stands among the seen ones, for a head that can score no others."""
        matches = match_classes(classes, self.seen)
        if new := [each.label for each, match in zip(classes, matches, strict=True) if match is None]:
            raise UsageError(
                f"This method cannot score new classes, and was not fitted on {some(new)}. "
                "Give images of them, or choose a method that reads names, such as layer-probe."
            )
        return [match for match in matches if match is not None]

    @abstractmethod
    def fit(self, examples: Examples, seed: int) -> None:
        """Learn the `seen` classes."""

    @abstractmethod
    def scorer(self, classes: Sequence[ClassInfo]) -> Scorer:
        """Prepare to choose among these classes, seen or not."""

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(dim=1)

    def pseudo_label(self, pool: FeatureTable, classes: Sequence[ClassInfo]) -> list[int] | None:
        """After a fit, targets for unlabelled images, if they are worth fitting on."""
        return None


class MultiLabelHead(Head):
    """Its logits are each class's own log odds of being in the image."""

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    @abstractmethod
    def thresholds(self, classes: Sequence[ClassInfo]) -> Tensor:
        """The probability from which each class's label is given."""


def restore_head(
    kind: type[Head],
    space: FeatureSpace,
    settings: Settings,
    seen: Sequence[ClassInfo],
    tensors: Mapping[str, Tensor],
) -> Head:
    with torch.random.fork_rng(devices=[]):
        head = kind(space, settings, seen)
    head.load_state_dict(tensors)
    return head.to(head.device).eval()
