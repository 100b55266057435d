"""A frozen CLIP model, of which each part is built only when something is not in the cache."""

from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

import torch

from skyshot.encoders.device import best_device
from skyshot.encoders.plain_vit import QuickGELU, build_plain_vit, unfilled
from skyshot.encoders.weights import Weights, check_fingerprint, find_weights, fingerprint_of
from skyshot.support.errors import SkyshotError, first_line
from skyshot.support.files import protect

# What a pickled NumPy scalar names. SkyCLIP's training code saves one.
NUMPY_SCALAR = ("numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar", "numpy.dtype")


class Backbone:
    def __init__(self, weights: Weights, fingerprint: str) -> None:
        self.name, self.weights, self.fingerprint = weights.name, weights, fingerprint
        self.device = best_device()
        protect(weights.file)

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies and other processes open a backbone by name, instead of carrying its weights."""
        return open_backbone, (self.name, self.fingerprint)

    @cached_property
    def clip(self) -> Any:
        """Both towers, by open_clip."""
        clip = _build_clip(self.weights)
        if loaded := vars(self).get("plain_vit"):  # One copy of the image tower is enough.
            clip.visual.load_state_dict(loaded.state_dict(), assign=True)
        return clip.to(self.device)

    @cached_property
    def plain_vit(self) -> Any:
        """The image tower in open_clip's shape, or None if it is not a vision transformer of CLIP's kind."""
        if "clip" not in vars(self) and (alone := build_plain_vit(self.weights)):
            return alone.to(self.device)
        from open_clip.transformer import VisionTransformer

        visual = self.clip.visual
        is_plain = (
            isinstance(visual, VisionTransformer)
            and (visual.pool_type, visual.attn_pool) == ("tok", None)
            and has_plain_blocks(visual)
        )
        return visual if is_plain else None


def has_plain_blocks(tower: Any) -> bool:
    """Whether `run_block` can run this tower's blocks."""
    from open_clip.transformer import ResidualAttentionBlock

    return isinstance(tower.transformer.resblocks[-1], ResidualAttentionBlock)


class _Unread:
    """Stands in for something that a checkpoint holds beside its weights, so that none of its code runs."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def _build_clip(weights: Weights) -> Any:
    import open_clip

    try:
        with unfilled():
            model = open_clip.create_model(
                weights.architecture, load_weights=False, pretrained_text=False, quick_gelu=weights.quick_gelu
            )
        with torch.serialization.safe_globals([(_Unread, name) for name in NUMPY_SCALAR]):
            open_clip.load_checkpoint(model, str(weights.file), strict=True, weights_only=True)
    except Exception as error:  # Each checkpoint format and architecture fails in its own way.
        raise SkyshotError(
            f"Cannot load {weights.file} as {weights.name} ({first_line(error)}). "
            "Check the architecture, or delete the file and download it again."
        ) from error
    for module in list(model.modules()):
        if isinstance(getattr(module, "gelu", None), open_clip.transformer.QuickGELU):
            module.gelu = QuickGELU()
    return model.eval().requires_grad_(False)


_open: WeakValueDictionary[tuple[str, str, str], Backbone] = WeakValueDictionary()


def open_backbone(name: str, fingerprint: str | None = None) -> Backbone:
    """The backbone of this name, which must have any `fingerprint` given. Models that use it share it."""
    weights = find_weights(name)
    backbone = Backbone(weights, fingerprint_of(weights.file, weights.config))
    check_fingerprint(name, backbone.fingerprint, fingerprint)
    return _open.setdefault((backbone.name, backbone.fingerprint, backbone.device.type), backbone)
