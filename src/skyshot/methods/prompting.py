"""What the methods that learn a prompt have in common."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from skyshot.encoders.backbone import Backbone
from skyshot.encoders.prompt_tree import PromptTree
from skyshot.methods.base import LOGIT_SCALE, Features, Scorer

# Every image has its own pass through the text tower, so a batch is sized by its tokens.
TOKENS_AT_ONCE = 2048


def phrase_vectors(backbone: Backbone, phrase: str, count: int) -> Tensor:
    """The embeddings of a phrase's last `count` tokens, with zeros in front if it has fewer."""
    tokens = backbone.tokenizer.encode(phrase)[-count:]
    vectors = backbone.causal_text_tower().token_embedding.weight[tokens].cpu()
    return F.pad(vectors, (0, 0, count - len(tokens), 0))


def initial_context(backbone: Backbone, phrase: str, count: int) -> nn.Parameter:
    """Starts from the phrase, and from N(0, 0.02²) where the phrase does not reach."""
    vectors = phrase_vectors(backbone, phrase, count)
    return nn.Parameter(
        torch.where(vectors.any(dim=1, keepdim=True), vectors, 0.02 * torch.randn_like(vectors))
    )


def bottleneck(inputs: int, outputs: int) -> nn.Sequential:
    """Linear, ReLU, linear, through a sixteenth of the input's width."""
    hidden = max(1, inputs // 16)
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


def own_text_logits(image: Tensor, text: Tensor) -> Tensor:
    """Each image, batch × width, against the text features made for it, batch × classes × width."""
    return LOGIT_SCALE * torch.einsum("bd,bcd->bc", F.normalize(image, dim=-1), F.normalize(text, dim=-1))


def in_batches(tree: PromptTree, logits: Callable[[Features], Tensor]) -> Scorer:
    """A scorer whose memory does not grow with the number of images."""
    step = max(1, TOKENS_AT_ONCE // tree.nodes) * (1 if tree.device.type == "cpu" else 16)

    def score(features: Features) -> Tensor:
        starts = range(0, len(features["embedding"]), step)
        batches = (
            {name: all_[at : at + step].to(tree.device) for name, all_ in features.items()} for at in starts
        )
        return torch.cat([logits(batch).cpu() for batch in batches])

    return score
