"""One of CLIP's transformer blocks, opened up for the prompt tree and for methods that adapt a tower."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch.nn.functional as F
from torch import Tensor

from skyshot.encoders.arithmetic import layer_format, prepared
from skyshot.encoders.kernels import Bfloat16Linear, Int8Linear, attend_in_bfloat16
from skyshot.encoders.plain_vit import QUICK_GELU_SLOPE, QuickGELU

Layer = Callable[[Tensor], Tensor]
Update = Callable[[Tensor], Tensor]
"""From a block's normalised tokens to what is added to their queries, keys and values."""


class _Layers(NamedTuple):
    """The costly parts of a block, in one number format."""

    in_proj: Layer
    out_proj: Layer
    mlp: Layer
    attend: Callable[..., Tensor] = F.scaled_dot_product_attention


def run_block(
    block: Any,
    x: Tensor,
    attention_mask: Tensor | None = None,
    only: Tensor | slice | None = None,
    update: Update | None = None,
) -> Tensor:
    """`x` is batch × tokens × width. `only` names the tokens whose output is wanted, which saves the rest."""
    layers, normed = _layers(block), block.ln_1(x)
    projected = layers.in_proj(normed)
    if update:
        projected = projected + update(normed)
    queries, keys, values = projected.unflatten(2, (3, block.attn.num_heads, -1)).permute(2, 0, 3, 1, 4)
    if only is not None:
        x, queries, attention_mask = (
            x[:, only],
            queries[:, :, only],
            None if attention_mask is None else attention_mask[only],
        )
    attended = layers.attend(queries, keys, values, attention_mask)
    x = x + block.ls_1(layers.out_proj(attended.transpose(1, 2).flatten(2)))
    return x + block.ls_2(layers.mlp(block.ln_2(x)))


def _layers(block: Any) -> _Layers:
    attention = block.attn
    weight = attention.in_proj_weight
    if reduced := _REDUCED.get(layer_format(weight.shape[1])):
        return prepared(weight, reduced, block)
    return _Layers(
        partial(F.linear, weight=weight, bias=attention.in_proj_bias), attention.out_proj, block.mlp
    )


def _reduced(linear: Callable[..., Layer], attend: Callable[..., Tensor], block: Any) -> _Layers:
    attention, (first, gelu, second) = block.attn, block.mlp
    if isinstance(gelu, QuickGELU):  # It is swish between two factors, which go into the weights.
        widen = linear(first.weight * QUICK_GELU_SLOPE, first.bias * QUICK_GELU_SLOPE, "swish")
        mlp = _chain(widen, linear(second.weight / QUICK_GELU_SLOPE, second.bias))
    else:
        mlp = _chain(linear(first.weight, first.bias), gelu, linear(second.weight, second.bias))
    return _Layers(
        linear(attention.in_proj_weight, attention.in_proj_bias),
        linear(attention.out_proj.weight, attention.out_proj.bias),
        mlp,
        attend,
    )


_REDUCED = {
    "bfloat16": partial(_reduced, Bfloat16Linear, attend_in_bfloat16),
    "int8": partial(_reduced, Int8Linear, F.scaled_dot_product_attention),
}


def _chain(*layers: Layer) -> Layer:
    def run(x: Tensor) -> Tensor:
        for layer in layers:
            x = layer(x)
        return x

    return run
