"""How the frozen networks multiply: in what number format, and with whose kernels."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache, partial
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from skyshot.encoders.kernels import Bfloat16Linear, Int8Linear, attend_in_bfloat16, product
from skyshot.encoders.precision import asked_precision, precision

NumberFormat = Literal["float32", "bfloat16", "int8", "mixed"]
Tower = Literal["image", "text"]

# Raise this whenever the same key would give other numbers, so that old entries are never read.
FEATURE_VERSION = 3
# A narrower layer has less to gain, and fewer channels over which its rounding errors cancel.
NARROWEST_REDUCED = 512

_running: ContextVar[NumberFormat] = ContextVar("number format", default="float32")


def number_format(device: torch.device, tower: Tower = "image") -> NumberFormat:
    """What the precision that was asked for means on this device."""
    if asked_precision() == "float32":
        return "float32"
    if device.type == "cuda":
        return "mixed"
    # Prompts are learned through the text tower, and a name's error would be in every image's score.
    return _quickest_on_cpu() if _has_one_dnn(device) and tower == "image" else "float32"


def without_int8(device: torch.device) -> AbstractContextManager[None]:
    """The context for work that reads the embedding alone, of whose labels int8 would change 2%."""
    return precision("float32") if number_format(device) == "int8" else nullcontext()


def cache_key(fingerprint: str, device: torch.device, content: str, tower: Tower = "image") -> str:
    """The key of what some weights make of some content, in this run's number format."""
    return f"{FEATURE_VERSION}/{fingerprint}/{number_format(device, tower)}/{content}"


def arithmetic(device: torch.device, tower: Tower = "image") -> AbstractContextManager[Any]:
    """The context to run a tower in. On a CPU, a layer in reduced precision still gives float32."""
    if torch.compiler.is_exporting():
        return nullcontext()
    chosen = number_format(device, tower)
    if chosen == "mixed":
        return torch.autocast("cuda")
    return _on_cpu(chosen) if _has_one_dnn(device) else nullcontext()


def layer_format(width: int) -> NumberFormat:
    """The format for one layer of the tower that is running. Training stays in float32."""
    if torch.compiler.is_exporting() or torch.is_grad_enabled() or width < NARROWEST_REDUCED:
        return "float32"
    return _running.get()


_prepared = WeakTensorKeyDictionary()
_preparing = threading.Lock()


def prepared[Prepared](weight: Tensor, prepare: Callable[..., Prepared], *arguments: Any) -> Prepared:
    """`prepare(*arguments)`, made once and kept for as long as the frozen `weight` lives."""
    with _preparing:
        forms = _prepared.setdefault(weight, {})
        if prepare not in forms:
            forms[prepare] = prepare(*arguments)
        return forms[prepare]


def _has_one_dnn(device: torch.device) -> bool:
    return device.type == "cpu" and bool(torch.backends.mkldnn.enabled)


@contextmanager
def _on_cpu(chosen: NumberFormat) -> Iterator[None]:
    _reuse_freed_memory()
    token = _running.set(chosen)
    try:
        with _OneDnn() if _one_dnn_pays() else nullcontext():
            yield
    finally:
        _running.reset(token)


@cache
def _reuse_freed_memory() -> None:
    """Glibc keeps freed memory up to twice the largest block that it has seen freed, within 32 MB.

    With less, a layer's temporaries go back to the system, and fetching them again costs a tenth of a pass.
    """
    torch.empty(31 << 20, dtype=torch.uint8)


@cache
def _quickest_on_cpu() -> NumberFormat:
    """Bfloat16 where the processor has it: it is nearly as quick as careful int8, and nearer to float32."""
    instructions = torch.backends.cpu.get_cpu_capability()
    if instructions == "AVX512" and _works(_native_bfloat16):
        return "bfloat16"
    return "int8" if instructions in ("AVX2", "AVX512") and _works(Int8Linear) else "float32"


def _native_bfloat16(weight: Tensor, bias: Tensor) -> Bfloat16Linear:
    if not torch.cpu._is_avx512_bf16_supported():
        raise RuntimeError("oneDNN would emulate bfloat16, more slowly than float32.")
    return Bfloat16Linear(weight, bias)


@cache
def _one_dnn_pays() -> bool:
    return torch.backends.cpu.get_cpu_capability() == "AVX512" and _works(
        lambda weight, bias: partial(product, weight=weight, bias=bias)
    )


def _works(layer: Callable[[Tensor, Tensor], Callable[[Tensor], Tensor]]) -> bool:
    """Whether a kind of linear layer gives the right answer. A release of torch may change its operators."""
    x, weight = torch.arange(2 * 4 * 64.0).sin().view(2, 4, 64), torch.arange(8 * 64.0).cos().view(8, 64)
    expected = F.linear(x, weight, bias := torch.arange(8.0))
    try:
        return bool((layer(weight, bias)(x) - expected).norm() < 0.02 * expected.norm())
    except AttributeError, RuntimeError:
        return False


class _OneDnn(TorchFunctionMode):
    """Sends frozen linear layers to oneDNN. Torch's default, MKL, leaves AVX-512 unused on AMD's cores."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        own = _linear if func is F.linear else _attention if func is F.scaled_dot_product_attention else func
        return own(*args, **(kwargs or {}))


def _attention(query: Tensor, key: Tensor, value: Tensor, *others: Any, **options: Any) -> Tensor:
    is_plain = not others and not any(torch.is_tensor(each) or each for each in options.values())
    if is_plain and query.ndim == 4 and layer_format(query.shape[1] * query.shape[3]) == "bfloat16":
        return attend_in_bfloat16(query, key, value).float()
    return F.scaled_dot_product_attention(query, key, value, *others, **options)


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if weight.requires_grad or (bias is not None and bias.requires_grad):
        return F.linear(input, weight, bias)
    # Towers that `run_block` cannot run, such as SigLIP's and timm's. A view of a weight would not be kept.
    if isinstance(weight, torch.nn.Parameter) and layer_format(min(weight.shape)) == "bfloat16":
        return prepared(weight, Bfloat16Linear, weight, bias)(input).float()
    return _FrozenLinear.apply(input, weight, bias)


class _FrozenLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.weight = weight
        return product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return product(gradient, ctx.weight.T, None), None, None
