"""A frozen CLIP model, built by open_clip only when something is not in the cache."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from skyshot.encoders.image import Activations, ImageEncoder, Tower
from skyshot.encoders.weights import Weights, find_weights, fingerprint_of
from skyshot.support.errors import SkyshotError, UsageError, first_line


class Backbone(ImageEncoder):
    def __init__(self, weights: Weights, fingerprint: str) -> None:
        super().__init__(weights.name, fingerprint)
        self.weights = weights

    @staticmethod
    def opener() -> Callable[[str], ImageEncoder]:
        return open_backbone

    @cached_property
    def clip(self) -> Any:
        import open_clip

        weights = self.weights
        try:
            with _unfilled():
                model = open_clip.create_model(
                    weights.architecture,
                    load_weights=False,
                    pretrained_text=False,
                    quick_gelu=weights.quick_gelu,
                )
            open_clip.load_checkpoint(model, str(weights.file), strict=True, weights_only=True)
        except Exception as error:  # Each checkpoint format and architecture fails in its own way.
            raise SkyshotError(
                f"Cannot load {weights.file} as {self.name} ({first_line(error)}). "
                "Check the architecture, or delete the file and download it again."
            ) from error
        for module in list(model.modules()):
            if type(getattr(module, "gelu", None)).__name__ == "QuickGELU":
                module.gelu = _QuickGELU()
        return model.eval().requires_grad_(False).to(self.device)

    @cached_property
    def tower(self) -> Tower:
        config = self.clip.visual.preprocess_cfg
        return Tower(int(np.max(config["size"])), config["mean"], config["std"])

    def activations(self, pixels: Tensor) -> Activations:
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

    def vision_transformer(self) -> Any:
        """The image tower, for a method that changes it from inside."""
        visual = self.clip.visual
        if not (
            hasattr(visual, "class_embedding")
            and (visual.pool_type, visual.attn_pool) == ("tok", None)
            and type(visual.transformer.resblocks[-1]).__name__ == "ResidualAttentionBlock"
        ):
            raise UsageError(
                f"This method adapts a vision transformer of CLIP's kind, and {self.name} is not one. "
                "Choose a backbone such as ViT-B/16, or another method."
            )
        return visual


class _QuickGELU(nn.Module):
    """x·sigmoid(1.702x), in place where no gradient is needed: the temporaries cost a tenth of a pass."""

    def forward(self, x: Tensor) -> Tensor:
        if x.requires_grad:
            return F.silu(1.702 * x) / 1.702
        return F.silu(x.mul_(1.702), inplace=True).div_(1.702)


class _SkipInit(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if getattr(func, "__module__", None) == "torch.nn.init":
            return args[0] if args else kwargs["tensor"]
        return func(*args, **(kwargs or {}))


@contextmanager
def _unfilled() -> Iterator[None]:
    """Build a network without drawing the random weights that a checkpoint is about to replace."""
    factory_log = logging.getLogger("open_clip.factory")
    level = factory_log.level
    factory_log.setLevel(logging.ERROR)  # It would warn that no weights were loaded.
    try:
        with _SkipInit(), torch.random.fork_rng(devices=[]):
            yield
    finally:
        factory_log.setLevel(level)


_open: WeakValueDictionary[tuple[str, str], Backbone] = WeakValueDictionary()


def open_backbone(name: str) -> Backbone:
    """The backbone of this name. Models that use the same one share it."""
    weights = find_weights(name)
    fingerprint = fingerprint_of(weights.file, weights.config)
    return _open.setdefault((weights.name, fingerprint), Backbone(weights, fingerprint))
