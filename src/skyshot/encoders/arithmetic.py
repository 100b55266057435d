"""How the frozen networks multiply: in what precision, and with whose kernels."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

# Raise this whenever the same key would give other numbers, so that old entries are never read.
FEATURE_VERSION = 2


def precision(device: torch.device) -> str:
    return "mixed" if device.type == "cuda" else "float32"


def cache_key(fingerprint: str, device: torch.device, content: str) -> str:
    """The key of what some weights make of some content, in this device's precision."""
    return f"{FEATURE_VERSION}/{fingerprint}/{precision(device)}/{content}"


def arithmetic(device: torch.device) -> AbstractContextManager[Any]:
    """The context to run a tower in."""
    if torch.compiler.is_exporting():
        return nullcontext()
    if device.type == "cuda":
        return torch.autocast("cuda")
    if device.type == "cpu" and torch.backends.mkldnn.enabled and _one_dnn_pays():
        return _OneDnn()
    return nullcontext()


@cache
def _one_dnn_pays() -> bool:
    """Whether the processor has AVX-512, and this torch has a working oneDNN product.

    That operator is private, so a release may change it. Torch's own product is the way out.
    """
    if torch.backends.cpu.get_cpu_capability() != "AVX512":
        return False
    x, weight, bias = torch.arange(6.0).view(1, 2, 3), torch.arange(12.0).view(4, 3), torch.arange(4.0)
    try:
        return torch.allclose(_product(x, weight, bias), F.linear(x, weight, bias))
    except (AttributeError, RuntimeError):
        return False


class _OneDnn(TorchFunctionMode):
    """Sends frozen linear layers to oneDNN. Torch's default, MKL, leaves AVX-512 unused on AMD's cores."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is F.linear and len(args) == 3 and not args[1].requires_grad:
            return _FrozenLinear.apply(*args)
        return func(*args, **(kwargs or {}))


class _FrozenLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.weight = weight
        return _product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _product(gradient, ctx.weight.T, None), None, None


def _product(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
