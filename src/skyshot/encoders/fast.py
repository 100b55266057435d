"""A backbone's image tower at `--speed fast`, which does less arithmetic.

Stored models hold only the word "fast", so a change to what it means needs a new format version.
"""

from functools import cached_property
from typing import Any

from torch import Tensor

from skyshot.encoders.backbone import Backbone
from skyshot.encoders.cache import Cache
from skyshot.encoders.image import Activations, ImageEncoder, Tower
from skyshot.encoders.vit import VisionTransformer
from skyshot.support.errors import UsageError

# Chips up to this side are so magnified that fewer patches lose little of them.
SMALL_CHIP = 64
# The share of the tower's own side that pictures get.
SMALL_CHIPS_SHARE, LARGE_CHIPS_SHARE = 160 / 224, 192 / 224


class FastEncoder(ImageEncoder):
    """Sees smaller pictures, and passes only the class token through the last block."""

    def __init__(self, backbone: Backbone, tile: int | None) -> None:
        """`tile` is the side of the training chips, if there are any."""
        super().__init__(backbone.name, backbone.fingerprint)
        self.backbone, self.tile = backbone, tile
        self.share = SMALL_CHIPS_SHARE if tile and tile <= SMALL_CHIP else LARGE_CHIPS_SHARE
        # A backbone with no fast form is refused before any work, and others are not loaded twice for that.
        Cache().remember(self.cache_key("size", ""), lambda: str(self.tower.size))
        self._shapes = backbone._shapes

    def __reduce__(self) -> tuple[Any, ...]:
        return FastEncoder, (self.backbone, self.tile)

    def cache_key(self, kind: str, content: str) -> str:
        return super().cache_key(f"fast@{self.share:.3f}/{kind}", content)

    @cached_property
    def vit(self) -> VisionTransformer:
        if not self.backbone.vit:
            raise UsageError(
                f"--speed fast needs a vision transformer of CLIP's kind, and {self.name} is not one. "
                "Choose exact, or a backbone such as ViT-B/16."
            )
        return VisionTransformer(self.backbone.vit.visual, self.share)

    @property
    def tower(self) -> Tower:
        return self.vit.tower

    def activations(self, pixels: Tensor) -> Activations:
        return self.vit.activations(pixels, last_patches=False)
