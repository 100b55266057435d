"""What every method is: typed settings, the features that it reads, a fit, and a way to score classes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Self, get_args

import torch.nn.functional as F
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from torch import Tensor, nn

from skyshot.datasets.classes import ClassInfo, match_classes
from skyshot.datasets.labelled import Labelled
from skyshot.encoders.backbone import Backbone
from skyshot.encoders.fast import FastEncoder
from skyshot.encoders.image import Feature, ImageEncoder, Picture
from skyshot.imagery.chips import Chip
from skyshot.imagery.views import View
from skyshot.support.errors import UsageError, some, unknown

Features = dict[str, Tensor]
Scorer = Callable[[Features], Tensor]
"""From a batch of images' features to logits, images × classes. No row depends on another."""

LOGIT_SCALE = 100.0


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
    at_prediction: ClassVar[tuple[str, ...]] = ()
    """The settings that may change after the fit."""
    second_encoder_key: ClassVar[str | None] = None
    """The setting that names a second encoder. After the fit it may say where the same weights are now."""

    preprocessing: Literal["whole", "published"] = Field(
        "whole", description="published: a centre crop, and in training fresh random crops every epoch"
    )

    @property
    def closed_set(self) -> bool:
        """Whether the method scores only the classes that it was fitted on."""
        return False

    @classmethod
    def field(cls, name: str, default: Any) -> Any:
        """An inherited setting with another default, and the same bounds and description."""
        field = cls.model_fields[name]
        changed: Any = Field(default, description=field.description)
        changed.metadata = list(field.metadata)
        return changed

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """From values that may still be text, as on the command line."""
        for key in values:
            if key not in cls.model_fields:
                raise unknown("setting", key, cls.model_fields)
        try:
            optional = {key for key in values if type(None) in get_args(cls.model_fields[key].annotation)}
            unset: dict[str, Any] = {key: None for key in optional if str(values[key]).lower() == "none"}
            return cls(**{**values, **unset})
        except ValidationError as error:
            fault = error.errors()[0]
            raise UsageError(
                f"The setting {fault['loc'][0]} cannot be {fault['input']!r}. {fault['msg']}."
            ) from None


class LeftOut(NamedTuple):
    """What a fit would have said of some training images, had each been left out of it."""

    rows: Tensor
    probabilities: Tensor


class Method(nn.Module, ABC):
    """A method's `state_dict` is all that it learns. The frozen encoders are no part of it."""

    settings_class: ClassVar[type[Settings]] = Settings
    learns: ClassVar[bool] = True
    uses_unlabelled: ClassVar[bool] = False
    needs_unlabelled: ClassVar[bool] = False
    scores_each_class_alone: ClassVar[bool] = True
    """Whether a class's logit is the same whatever other classes it competes with."""
    reads: ClassVar[tuple[Feature, ...]] = ("embedding",)

    def __init__(self, backbone: Backbone, settings: Any, seen: Sequence[ClassInfo]) -> None:
        super().__init__()
        self.backbone = backbone
        self.settings = settings
        self.seen = list(seen)
        self.first: Backbone | FastEncoder = backbone
        """The backbone's image tower, at the model's speed."""
        self.second: ImageEncoder | None = None
        self.left_out: LeftOut | None = None

    def placed(self) -> Self:
        """The method with its tensors where they are used."""
        return self.to(self.backbone.device)

    @property
    def encoders(self) -> list[ImageEncoder]:
        return [self.first, self.second] if self.second else [self.first]

    @property
    def view(self) -> View:
        """How an image is shown at prediction."""
        return View(framing="centre" if self.settings.preprocessing == "published" else "whole")

    @property
    def encoder_keys(self) -> list[str]:
        """Equal keys mean that the same pictures give the same features."""
        return [encoder.cache_key("", "") for encoder in self.encoders]

    def features(self, pictures: Sequence[Picture], cached: bool = True) -> Features:
        return self.assemble([encoder.features(pictures, self.reads, cached) for encoder in self.encoders])

    def read(self, pixels: Sequence[Tensor]) -> Features:
        """As `features`, from each encoder's pictures on its device, in operations that can be exported."""
        found = [encoder.run(each) for encoder, each in zip(self.encoders, pixels, strict=True)]
        return self.assemble([{name: values.cpu() for name, values in each.items()} for each in found])

    def assemble(self, found: Sequence[Mapping[Feature, Tensor]]) -> Features:
        """What the scorer takes, from what the method `reads` of each encoder."""
        features: Features = {name: found[0][name] for name in self.reads}
        return {**features, "second": found[1]["embedding"]} if self.second else features

    def representation(self, features: Features) -> Tensor:
        """The vectors in which the method sees the images, for pictures of its feature space."""
        return F.normalize(features["embedding"], dim=-1)

    def columns(self, classes: Sequence[ClassInfo]) -> list[int]:
        """Where each class stands among the seen ones, for a method that can score no others."""
        matches = match_classes(classes, self.seen)
        if new := [each.label for each, match in zip(classes, matches, strict=True) if match is None]:
            raise UsageError(
                f"This method cannot score new classes, and was not fitted on {some(new)}. "
                "Give images of them, or choose a method that reads names, such as layer-probe."
            )
        return [match for match in matches if match is not None]

    @abstractmethod
    def fit(self, data: Labelled, seed: int, unlabelled: Sequence[Chip] = ()) -> None:
        """Learn from chips whose classes are `seen`."""

    @abstractmethod
    def scorer(self, classes: Sequence[ClassInfo]) -> Scorer:
        """Prepare to choose among these classes, seen or not."""

    def guess(self, pool: Sequence[Chip], classes: Sequence[ClassInfo]) -> list[int] | None:
        """After a fit, labels for unlabelled images that are worth fitting on, if there are any."""
        return None
