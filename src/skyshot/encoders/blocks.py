"""One of CLIP's transformer blocks, opened up for the prompt tree and for methods that adapt a tower."""

from collections.abc import Callable
from typing import Any

import torch.nn.functional as F
from torch import Tensor

Update = Callable[[Tensor], Tensor]
"""From a block's normalised tokens to what is added to their queries, keys and values."""


def run_block(
    block: Any,
    x: Tensor,
    attention_mask: Tensor | None = None,
    only: Tensor | slice | None = None,
    update: Update | None = None,
) -> Tensor:
    """`x` is batch × tokens × width. `only` names the tokens whose output is wanted, which saves the rest."""
    attention, normed = block.attn, block.ln_1(x)
    projected = F.linear(normed, attention.in_proj_weight, attention.in_proj_bias)
    if update:
        projected = projected + update(normed)
    queries, keys, values = projected.unflatten(2, (3, attention.num_heads, -1)).permute(2, 0, 3, 1, 4)
    if only is not None:
        x, queries, attention_mask = (
            x[:, only],
            queries[:, :, only],
            None if attention_mask is None else attention_mask[only],
        )
    attended = F.scaled_dot_product_attention(queries, keys, values, attention_mask)
    x = x + block.ls_1(attention.out_proj(attended.transpose(1, 2).flatten(2)))
    return x + block.ls_2(block.mlp(block.ln_2(x)))
