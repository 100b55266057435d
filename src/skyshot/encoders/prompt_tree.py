"""Runs many prompts through CLIP's text tower as one tree.

The tower is causal, so a token's state depends only on the tokens before it. Padding is therefore wasted,
and prompts that start alike can share their start. The prompts go into a trie, whose nodes run as one
sequence: each node has its own position, and attends to its ancestors alone.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from skyshot.encoders.arithmetic import arithmetic
from skyshot.encoders.blocks import Update, run_block
from skyshot.support.errors import SkyshotError

# Attention is quadratic in a group's nodes, so a large tree is cut into groups of about this many.
GROUP_NODES = 256
# Above this many tokens in a training step, activations are recomputed instead of stored.
STORED_TOKENS = 2048


@dataclass(frozen=True)
class Slot:
    """The place of a learned vector in a prompt. Prompts share it only if they name the same index."""

    index: int


@dataclass(frozen=True)
class Prompt:
    parts: Sequence[str | Slot]
    owner: str
    """The class to name if the prompt is refused."""


@dataclass(frozen=True)
class _Group:
    tokens: Tensor
    """A word's number, or -1 - index for a slot."""
    positions: Tensor
    attention_mask: Tensor
    """Nodes × nodes: whether the second is the first or one of its ancestors."""
    ends: Tensor


class PromptTree:
    def __init__(self, tower: Any, tokenizer: Any, prompts: Sequence[Prompt]) -> None:
        self.tower, self.device = tower, tower.positional_embedding.device
        sequences = [tokenize(tokenizer, prompt) for prompt in prompts]
        distinct = sorted(set(sequences))
        self.groups = list(_grow(distinct, self.device))
        rank = {sequence: index for index, sequence in enumerate(distinct)}
        self.order = torch.tensor([rank[sequence] for sequence in sequences], device=self.device)
        self.nodes = sum(len(group.tokens) for group in self.groups)

    def __call__(
        self, learned: Tensor | None = None, deep: Sequence[Tensor] = (), updates: Sequence[Update] = ()
    ) -> Tensor:
        """Text features, batch × prompts × width, from the slots' vectors, batch × slots × token width.

        With nothing learned, the batch is one. Each of `deep`, slots × token width, overwrites the slots
        before one more block, from the second on. `updates` has one entry a block.
        """
        if learned is None:
            learned = self.tower.positional_embedding.new_zeros(
                1, 1, self.tower.positional_embedding.shape[1]
            )
        recompute = torch.is_grad_enabled() and learned.shape[0] * self.nodes > STORED_TOKENS
        encode = partial(checkpoint, self._encode, use_reentrant=False) if recompute else self._encode
        features = [encode(group, learned, deep, updates) for group in self.groups]
        return torch.cat(features, dim=1)[:, self.order]

    def _encode(
        self, group: _Group, learned: Tensor, deep: Sequence[Tensor], updates: Sequence[Update]
    ) -> Tensor:
        tower, blocks = self.tower, self.tower.transformer.resblocks
        is_slot, slots = (group.tokens < 0)[:, None], (-1 - group.tokens).clamp(min=0)
        words = tower.token_embedding(group.tokens.clamp(min=0))
        x = torch.where(is_slot, learned[:, slots], words) + tower.positional_embedding[group.positions]
        with arithmetic(self.device, "text"):
            for index, block in enumerate(blocks):
                if 0 < index <= len(deep):
                    x = torch.where(is_slot, deep[index - 1][slots], x)
                # Only the end tokens are read, so only they pass through the last block.
                only = group.ends if block is blocks[-1] else None
                x = run_block(block, x, group.attention_mask, only, updates[index] if updates else None)
            x = tower.ln_final(x)
            projection = tower.text_projection
            if projection is not None:
                x = projection(x) if callable(projection) else x @ projection
        return x.float()


def tokenize(tokenizer: Any, prompt: Prompt) -> tuple[int, ...]:
    body: list[int] = []
    for part in prompt.parts:
        body += [-1 - part.index] if isinstance(part, Slot) else tokenizer.encode(part)
    if len(body) + 2 > tokenizer.context_length:
        raise SkyshotError(
            f"The prompt for {prompt.owner!r} is too long: {len(body) + 2} tokens, where "
            f"the backbone reads {tokenizer.context_length}. Shorten the class's name or the context."
        )
    if set(body) & set(tokenizer.all_special_ids):
        raise SkyshotError(f"The prompt for {prompt.owner!r} holds one of CLIP's own markers. Remove it.")
    return (tokenizer.sot_token_id, *body, tokenizer.eot_token_id)


def _grow(sequences: Sequence[tuple[int, ...]], device: torch.device) -> Iterator[_Group]:
    """Sorted sequences that share a start are neighbours, so consecutive ones make the best groups."""
    nodes: dict[tuple[int, ...], int] = {}
    paths: list[list[int]] = []
    for count, sequence in enumerate(sequences, start=1):
        paths.append([nodes.setdefault(sequence[:end], len(nodes)) for end in range(1, len(sequence) + 1)])
        if len(nodes) >= GROUP_NODES or count == len(sequences):
            attention_mask = torch.zeros(len(nodes), len(nodes), dtype=torch.bool)
            for path in map(torch.tensor, paths):
                attention_mask[path[:, None], path] = torch.ones(
                    len(path), len(path), dtype=torch.bool
                ).tril()
            yield _Group(
                tokens=torch.tensor([start[-1] for start in nodes], device=device),
                positions=torch.tensor([len(start) - 1 for start in nodes], device=device),
                attention_mask=attention_mask.to(device),
                ends=torch.tensor([path[-1] for path in paths], device=device),
            )
            nodes, paths = {}, []
