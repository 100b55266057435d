"""The choices that make a fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from skyshot.datasets.classes import ClassInfo
from skyshot.encoders.backbone import open_backbone
from skyshot.encoders.fast import SMALL_CHIP, FastEncoder
from skyshot.encoders.weights import DEFAULT_BACKBONE
from skyshot.imagery.chips import AS_STORED
from skyshot.imagery.rendering import Rendering
from skyshot.methods import DEFAULT_METHOD, method_named
from skyshot.methods.base import Method
from skyshot.methods.training import seeded
from skyshot.support.errors import UsageError, unknown

SPEEDS = ("exact", "fast")


@dataclass(frozen=True)
class Recipe:
    """Everything about a fit but its data."""

    method: str = DEFAULT_METHOD
    backbone: str = DEFAULT_BACKBONE
    settings: Mapping[str, Any] = field(default_factory=dict)
    shots: int | None = None
    seed: int = 1
    rendering: Rendering = AS_STORED
    """What the user said of bands and scale. The fit settles the rest."""
    speed: str | None = "exact"
    """None leaves it to the fit."""

    def __post_init__(self) -> None:
        # A wrong call is refused at once, before any download.
        self.full_settings()
        if not 0 <= self.seed < 2**32:
            raise UsageError(f"The seed must be from 0 to {2**32 - 1}, not {self.seed}.")
        if self.speed not in (None, *SPEEDS):
            raise unknown("speed", str(self.speed), SPEEDS)

    def for_tile(self, tile: int) -> "Recipe":
        """With a speed for chips of this side. Unasked, it is fast only where measured to cost little."""
        holds = (self.method, self.backbone) == (DEFAULT_METHOD, DEFAULT_BACKBONE) and tile <= SMALL_CHIP
        return replace(self, speed=self.speed or ("fast" if holds else "exact"))

    def full_settings(self) -> Any:
        return method_named(self.method).settings_class.parse(self.settings)

    def require_use_of_unlabelled(self) -> None:
        if not method_named(self.method).uses_unlabelled:
            raise UsageError(f"{self.method} cannot use unlabelled images. Choose {DEFAULT_METHOD} or dann.")

    def build(self, seen: Sequence[ClassInfo], tile: int | None = None) -> Method:
        """The method before it has learned anything."""
        backbone = open_backbone(self.backbone)
        with seeded(self.seed):
            method = method_named(self.method)(backbone, self.full_settings(), seen)
        if self.speed == "fast":
            method.first = FastEncoder(backbone, tile)
        return method.placed().eval()
