"""The choices that make a fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from skyshot.datasets.classes import ClassInfo
from skyshot.encoders.backbone import open_backbone
from skyshot.encoders.weights import DEFAULT_BACKBONE
from skyshot.imagery.chips import AS_STORED
from skyshot.imagery.rendering import Rendering
from skyshot.methods import DEFAULT_METHOD, method_named
from skyshot.methods.base import Method
from skyshot.methods.training import seeded
from skyshot.support.errors import UsageError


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

    def __post_init__(self) -> None:
        # A wrong call is refused at once, before any download.
        self.full_settings()
        if not 0 <= self.seed < 2**32:
            raise UsageError(f"The seed must be from 0 to {2**32 - 1}, not {self.seed}.")

    def full_settings(self) -> Any:
        return method_named(self.method).settings_class.parse(self.settings)

    def require_use_of_unlabelled(self) -> None:
        if not method_named(self.method).uses_unlabelled:
            raise UsageError(f"{self.method} cannot use unlabelled images. Choose {DEFAULT_METHOD} or dann.")

    def build(self, seen: Sequence[ClassInfo]) -> Method:
        """The method before it has learned anything."""
        backbone = open_backbone(self.backbone)
        with seeded(self.seed):
            return method_named(self.method)(backbone, self.full_settings(), seen).placed().eval()
