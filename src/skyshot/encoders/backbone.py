"""A frozen CLIP model, of which each part is built only when something is not in the cache."""

from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from torch import Tensor

from skyshot.encoders.building import build_clip, build_plain_vit
from skyshot.encoders.image import Activations, ImageEncoder, Tower, reopen
from skyshot.encoders.vit import VisionTransformer
from skyshot.encoders.weights import Weights, find_weights, fingerprint_of
from skyshot.support.errors import SkyshotError, UsageError, first_line
from skyshot.support.files import protect


class Backbone(ImageEncoder):
    def __init__(self, weights: Weights, fingerprint: str) -> None:
        super().__init__(weights.name, fingerprint)
        self.weights = weights
        protect(weights.file)

    def __reduce__(self) -> tuple[Any, ...]:
        return reopen, (open_backbone, self.name, self.fingerprint)

    @cached_property
    def clip(self) -> Any:
        clip = build_clip(self.weights)
        if loaded := vars(self).get("vit"):  # One copy of the image tower is enough.
            clip.visual.load_state_dict(loaded.visual.state_dict(), assign=True)
        return clip.to(self.device)

    @cached_property
    def vit(self) -> VisionTransformer | None:
        """The image tower, if it is a vision transformer of CLIP's kind."""
        if "clip" not in vars(self) and (plain := build_plain_vit(self.weights)):
            return VisionTransformer(plain.to(self.device))
        visual = self.clip.visual
        is_plain = (
            hasattr(visual, "class_embedding")
            and (visual.pool_type, visual.attn_pool) == ("tok", None)
            and type(visual.transformer.resblocks[-1]).__name__ == "ResidualAttentionBlock"
        )
        return VisionTransformer(visual) if is_plain else None

    @cached_property
    def tower(self) -> Tower:
        if self.vit:
            return self.vit.tower
        config = self.clip.visual.preprocess_cfg
        return Tower(int(np.max(config["size"])), config["mean"], config["std"])

    def activations(self, pixels: Tensor) -> Activations:
        if self.vit:
            return self.vit.activations(pixels)
        visual = self.clip.visual
        if hasattr(visual, "class_embedding"):
            out = visual.forward_intermediates(pixels, output_fmt="NLC", output_extra_tokens=True)
            return Activations(
                out["image_features"], out["image_intermediates"], out["image_intermediates_prefix"]
            )
        out = visual.forward_intermediates(pixels)
        return Activations(
            out["image_features"], [grid.flatten(2).mT for grid in out["image_intermediates"]], ()
        )

    @cached_property
    def tokenizer(self) -> Any:
        import open_clip

        try:
            return open_clip.get_tokenizer(self.weights.tokenizer)
        except Exception as error:  # Some come from the hub, through the transformers package.
            raise SkyshotError(
                f"Cannot load the tokenizer of {self.name} ({first_line(error)}). "
                "It may need the network, and `pip install transformers`."
            ) from error

    @cached_property
    def has_causal_text(self) -> bool:
        """Whether the text tower is of CLIP's own kind, which the prompt tree can run."""
        tower = getattr(self.clip, "text", self.clip)
        return (
            type(self.tokenizer).__name__ == "SimpleTokenizer"
            and getattr(tower, "attn_mask", None) is not None
            and getattr(tower, "cls_emb", None) is None
            and getattr(tower, "text_pool_type", getattr(tower, "pool_type", None)) == "argmax"
            and type(tower.transformer.resblocks[-1]).__name__ == "ResidualAttentionBlock"
        )

    def causal_text_tower(self) -> Any:
        if not self.has_causal_text:
            raise SkyshotError(
                f"Prompts cannot be learned for {self.name}, whose text tower is not of CLIP's causal kind. "
                "Choose another backbone, or a method that learns no prompt."
            )
        return getattr(self.clip, "text", self.clip)

    def vision_transformer(self) -> VisionTransformer:
        """The image tower, for a method that changes it from inside."""
        if not self.vit:
            raise UsageError(
                f"This method adapts a vision transformer of CLIP's kind, and {self.name} is not one. "
                "Choose a backbone such as ViT-B/16, or another method."
            )
        return self.vit


_open: WeakValueDictionary[tuple[str, str], Backbone] = WeakValueDictionary()


def open_backbone(name: str) -> Backbone:
    """The backbone of this name. Models that use the same one share it."""
    weights = find_weights(name)
    fingerprint = fingerprint_of(weights.file, weights.config)
    return _open.setdefault((weights.name, fingerprint), Backbone(weights, fingerprint))
