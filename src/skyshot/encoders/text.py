"""Text features of fixed prompts, through the cache."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from skyshot.datasets.classes import ClassInfo
from skyshot.encoders.backbone import Backbone
from skyshot.encoders.cache import Cache
from skyshot.encoders.prompt_tree import Prompt, PromptTree
from skyshot.support.errors import SkyshotError
from skyshot.support.progress import progress

PROMPTS_AT_ONCE = 512


def template_features(backbone: Backbone, classes: Sequence[ClassInfo], templates: Sequence[str]) -> Tensor:
    """Unit features, templates × classes × width. In a template, `{}` stands for the class's name."""
    texts = [(template.replace("{}", each.name), each.label) for template in templates for each in classes]
    return text_features(backbone, texts).unflatten(0, (len(templates), len(classes)))


def text_features(backbone: Backbone, texts: Sequence[tuple[str, str]]) -> Tensor:
    """Unit features on the CPU. Each text comes with the class to name if it is refused."""
    cache, keys = Cache(), [backbone.cache_key("text", text) for text, _ in texts]
    rows = {position: np.frombuffer(value, np.float32) for position, value in cache.get(keys)}
    missing = [position for position in range(len(texts)) if position not in rows]
    with progress("Reading class names", len(missing)) as advance:
        for start in range(0, len(missing), PROMPTS_AT_ONCE):
            batch = missing[start : start + PROMPTS_AT_ONCE]
            rows.update(zip(batch, _encode(backbone, [texts[at] for at in batch]).cpu().numpy(), strict=True))
            cache.put({keys[at]: rows[at].tobytes() for at in batch})
            advance(len(batch))
    return F.normalize(torch.from_numpy(np.stack([rows[at] for at in range(len(texts))])), dim=-1)


@torch.no_grad()
def _encode(backbone: Backbone, texts: Sequence[tuple[str, str]]) -> Tensor:
    if backbone.has_causal_text:
        return PromptTree(backbone, [Prompt([text], owner) for text, owner in texts])()[0]
    # Other towers, such as SigLIP's, look both ways and see their padding, so they run as published.
    tokenizer = backbone.tokenizer
    for text, owner in texts:
        # Their tokenizers cut a long text silently. Then one more word changes nothing.
        if torch.equal(*tokenizer([text, f"{text} more"])):
            raise SkyshotError(f"The prompt for {owner!r} is too long for {backbone.name}. Shorten the name.")
    tokens = tokenizer([text for text, _ in texts]).to(backbone.device)
    return torch.cat([backbone.clip.encode_text(batch) for batch in tokens.split(32)]).float()
