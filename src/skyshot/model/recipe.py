"""The choices that make a fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from skyshot.datasets.classes import ClassInfo
from skyshot.encoders.image import EncoderSpec, ImageEncoder
from skyshot.encoders.joining import has_text_tower, members
from skyshot.encoders.opening import encoder_spec, open_encoder
from skyshot.encoders.weights import DEFAULT_BACKBONE
from skyshot.features.extractor import Extractor
from skyshot.imagery.display import Display
from skyshot.imagery.options import DEFAULT_OPTIONS, ReadOptions
from skyshot.methods import DEFAULT_METHOD, method_named
from skyshot.methods.head import FeatureSpace, Head
from skyshot.methods.training import seeded
from skyshot.support.errors import UsageError, unknown

SPEEDS = ("exact", "fast")
# Chips up to this side are so magnified that fewer patches lose little of them.
SMALL_CHIP = 64
# At fast speed, the share of the tower's own side that pictures get.
SMALL_CHIPS_SCALE, LARGE_CHIPS_SCALE = 160 / 224, 192 / 224


@dataclass(frozen=True)
class Recipe:
    """Everything that a user asks of a fit, but its data."""

    method: str = DEFAULT_METHOD
    backbone: str = DEFAULT_BACKBONE
    settings: Mapping[str, Any] = field(default_factory=dict)
    shots: int | None = None
    seed: int = 1
    reading: ReadOptions = DEFAULT_OPTIONS
    speed: str | None = "exact"
    """A short way to describe the first encoder's input. None leaves it to the fit."""
    classes: Sequence[ClassInfo] | None = None
    """The classes that were asked for, where they are not simply the data's."""
    multi_label: bool = field(default=False, kw_only=True)
    """Whether an image may have any number of labels, in place of exactly one."""

    def __post_init__(self) -> None:
        # A wrong call is refused at once, before any download.
        self.full_settings()
        if not 0 <= self.seed < 2**32:
            raise UsageError(f"The seed must be from 0 to {2**32 - 1}, not {self.seed}.")
        if self.speed not in (None, *SPEEDS):
            raise unknown("speed", str(self.speed), SPEEDS)
        if len(names := members(self.backbone)) > 1 and not self.head_class.joins_encoders:
            raise UsageError(
                f"{self.method} adapts one encoder, and {self.backbone} joins {len(names)}. "
                f"Choose one of them, or the method {DEFAULT_METHOD}."
            )
        if len(names) > 1 and not has_text_tower(names[0]):
            raise UsageError(
                f"{self.backbone} has no text tower for class names. Join {DEFAULT_BACKBONE} too."
            )

    @property
    def first_encoder(self) -> str:
        """The backbone, or the first of those that it joins. Work by the pixel reads no other."""
        return members(self.backbone)[0]

    @property
    def head_class(self) -> type[Head]:
        return method_named(self.method, self.multi_label)

    def for_tile(self, tile: int | None) -> Recipe:
        """With a speed for chips of this side. Unasked, it is fast only where measured to cost little."""
        holds = (self.method, self.backbone) == (DEFAULT_METHOD, DEFAULT_BACKBONE) and _is_small(tile)
        return replace(self, speed=self.speed or ("fast" if holds else "exact"))

    def full_settings(self) -> Any:
        return self.head_class.settings_class.parse(self.settings)

    def require_use_of_unlabelled(self) -> None:
        if not self.head_class.uses_unlabelled:
            raise UsageError(f"{self.method} cannot use unlabelled images. Choose {DEFAULT_METHOD} or dann.")

    def encoder_specs(self, tile: int | None = None) -> list[EncoderSpec]:
        """The encoders for chips of this side."""
        (first, *others), inner_layers = members(self.backbone), "layers" in self.head_class.reads
        specs = [EncoderSpec(first)]
        if self.speed == "fast":
            scale = SMALL_CHIPS_SCALE if _is_small(tile) else LARGE_CHIPS_SCALE
            specs = [EncoderSpec(first, input_scale=scale, last_patches=False)]
        # Without a text tower, an encoder can tell nothing by names alone.
        joined = [name for name in others if self.head_class.learns or has_text_tower(name)]
        specs += [replace(encoder_spec(name), joined=True) for name in joined]
        if second := self.full_settings().second_weights:
            specs.append(replace(encoder_spec(second), inner_layers=inner_layers))
        return specs

    def extractor(self, display: Display, tile: int | None = None) -> Extractor:
        return self.extractor_of([*map(open_encoder, self.encoder_specs(tile))], display)

    def extractor_of(self, encoders: Sequence[ImageEncoder], display: Display) -> Extractor:
        return Extractor(encoders, display, self.head_class.reads, self.head_class.needs_float32)

    def new_head(self, extractor: Extractor, seen: Sequence[ClassInfo]) -> Head:
        """The head before it has learned anything."""
        space = FeatureSpace.of(extractor.encoders, extractor.outputs)
        with seeded(self.seed):
            head = self.head_class(space, self.full_settings(), seen)
        return head.to(head.device).eval()


def _is_small(tile: int | None) -> bool:
    return tile is not None and tile <= SMALL_CHIP
