"""Reads a vision transformer of CLIP's kind straight from its file, without open_clip.

Importing open_clip and loading the text tower would take most of the time of a short prediction.
`benchmarks/second_paths.py` measures the gain.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from skyshot.encoders.normalisation import OPENAI_PIXELS
from skyshot.encoders.weights import Weights
from skyshot.support.progress import quiet

MODEL_OPTIONS = {"embed_dim", "vision_cfg", "text_cfg", "quick_gelu"}
TOWER_OPTIONS = {"image_size", "layers", "width", "patch_size"}
QUICK_GELU_SLOPE = 1.702


def build_plain_vit(weights: Weights) -> Any:
    """The image tower alone, in open_clip's shape. None for any configuration or file but the plainest."""
    config = weights.config.get("model_cfg", {})
    vision = config.get("vision_cfg", {})
    is_plain = set(config) <= MODEL_OPTIONS and TOWER_OPTIONS <= set(vision) <= {*TOWER_OPTIONS, "head_width"}
    if not (is_plain and all(type(value) is int for value in vision.values())):
        return None
    try:
        with unfilled():
            visual = _plain_vit(**config)
        with safe_open(weights.file, "pt") as file:
            names = [name for name in file.keys() if name.startswith("visual.")]  # noqa: SIM118
            state = {name.removeprefix("visual."): file.get_tensor(name) for name in names}
    except SafetensorError, ValueError:  # open_clip reads other formats, and names what is wrong.
        return None
    if _shapes(state) != _shapes(visual.state_dict()):
        return None
    visual.load_state_dict(state)
    given = weights.config.get("preprocess_cfg") or {}
    visual.preprocess_cfg = {key: given.get(key) or usual for key, usual in OPENAI_PIXELS.items()}
    return visual.eval().requires_grad_(False)


def _plain_vit(embed_dim: int, vision_cfg: dict[str, Any], text_cfg: Any, quick_gelu: bool = False) -> Any:
    def block(width: int, heads: int) -> nn.Module:
        gelu = QuickGELU() if quick_gelu else nn.GELU()
        mlp = {"c_fc": nn.Linear(width, 4 * width), "gelu": gelu, "c_proj": nn.Linear(4 * width, width)}
        return _module(
            ln_1=nn.LayerNorm(width),
            attn=nn.MultiheadAttention(width, heads),
            ls_1=nn.Identity(),
            ln_2=nn.LayerNorm(width),
            mlp=nn.Sequential(OrderedDict(mlp)),
            ls_2=nn.Identity(),
        )

    def tower(image_size: int, layers: int, width: int, patch_size: int, head_width: int = 64) -> nn.Module:
        blocks = nn.ModuleList(block(width, width // head_width) for _ in range(layers))
        return _module(
            conv1=nn.Conv2d(3, width, patch_size, patch_size, bias=False),
            class_embedding=nn.Parameter(torch.empty(width)),
            positional_embedding=nn.Parameter(torch.empty((image_size // patch_size) ** 2 + 1, width)),
            ln_pre=nn.LayerNorm(width),
            transformer=_module(resblocks=blocks),
            ln_post=nn.LayerNorm(width),
            proj=nn.Parameter(torch.empty(width, embed_dim)),
            image_size=(image_size, image_size),
        )

    return tower(**vision_cfg)


def _shapes(state: dict[str, Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in state.items()}


def _module(**parts: Any) -> nn.Module:
    module = nn.Module()
    for name, part in parts.items():
        setattr(module, name, part)
    return module


class QuickGELU(nn.Module):
    """x·sigmoid(1.702x), in place where no gradient is needed: the temporaries cost a tenth of a pass."""

    def forward(self, x: Tensor) -> Tensor:
        if x.requires_grad:
            return F.silu(QUICK_GELU_SLOPE * x) / QUICK_GELU_SLOPE
        return F.silu(x.mul_(QUICK_GELU_SLOPE), inplace=True).div_(QUICK_GELU_SLOPE)


class _SkipInit(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if getattr(func, "__module__", None) == "torch.nn.init":
            return args[0] if args else kwargs["tensor"]
        return func(*args, **(kwargs or {}))


@contextmanager
def unfilled() -> Iterator[None]:
    """Build a network without drawing the random weights that a checkpoint is about to replace."""
    # The factory would warn that no weights were loaded.
    with quiet("open_clip.factory"), _SkipInit(), torch.random.fork_rng(devices=[]):
        yield
