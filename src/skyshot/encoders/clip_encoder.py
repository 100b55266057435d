"""A backbone's image tower as an encoder."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor

from skyshot.encoders.backbone import Backbone
from skyshot.encoders.image import Activations, EncoderSpec, ImageEncoder, Preprocessing
from skyshot.encoders.normalisation import Normalisation, recorded_normalisation
from skyshot.encoders.vit import VisionTransformer
from skyshot.support.errors import UsageError


class ClipEncoder(ImageEncoder):
    def __init__(self, backbone: Backbone, spec: EncoderSpec) -> None:
        super().__init__(replace(spec, weights=backbone.name), backbone.fingerprint)
        self.backbone = backbone

    def __reduce__(self) -> tuple[Any, ...]:
        return ClipEncoder, (self.backbone, self.spec)

    @cached_property
    def _normalisation(self) -> Normalisation:
        """Empty where the tower's own is right."""
        weights = self.backbone.weights
        return recorded_normalisation(weights) if weights.is_bare and not self.spec.openai_pixels else {}

    @cached_property
    def vit(self) -> VisionTransformer | None:
        """The tower with its blocks opened up, if it is a vision transformer of CLIP's kind."""
        pixels = self._normalisation  # It may refuse, and need not wait for the weights to load.
        if visual := self.backbone.plain_vit:
            return VisionTransformer(visual, self.spec.input_scale, pixels)
        if self.spec.input_scale != 1 or not self.spec.last_patches:
            raise UsageError(
                f'`speed="fast"` needs a vision transformer of CLIP\'s kind, and {self.name} is not one. '
                "Choose exact, or a backbone such as ViT-B/16."
            )
        return None

    def require_vit(self) -> VisionTransformer:
        """The tower, for a method that changes it from inside."""
        if not self.vit:
            raise UsageError(
                f"This method adapts a vision transformer of CLIP's kind, and {self.name} is not one. "
                "Choose a backbone such as ViT-B/16, or another method."
            )
        return self.vit

    @cached_property
    def preprocessing(self) -> Preprocessing:
        if self.vit:
            return self.vit.preprocessing
        config = self.backbone.clip.visual.preprocess_cfg | self._normalisation
        return Preprocessing(int(np.max(config["size"])), config["mean"], config["std"])

    def activations(self, pixels: Tensor) -> Activations:
        if self.vit:
            return self.vit.activations(pixels, self.spec.last_patches)
        visual = self.backbone.clip.visual
        out = visual.forward_intermediates(pixels, output_extra_tokens=hasattr(visual, "class_embedding"))
        prefixes = out.get("image_intermediates_prefix", ())
        return Activations.from_intermediates(out["image_features"], out["image_intermediates"], prefixes)
