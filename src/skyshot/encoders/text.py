"""A backbone's text tower as an encoder."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from skyshot.datasets.classes import ClassInfo
from skyshot.encoders.arithmetic import arithmetic, cache_key
from skyshot.encoders.backbone import Backbone, has_plain_blocks
from skyshot.encoders.prompt_tree import Prompt, PromptTree
from skyshot.encoders.tokenizer import open_tokenizer
from skyshot.support.cache import Cache
from skyshot.support.errors import SkyshotError
from skyshot.support.progress import progress

PROMPTS_AT_ONCE = 512
MOST_IN_MEMORY = 20_000


class TextEncoder:
    def __init__(self, backbone: Backbone) -> None:
        self.backbone, self.name, self.device = backbone, backbone.name, backbone.device
        self._known: dict[str, np.ndarray] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return TextEncoder, (self.backbone,)

    @cached_property
    def tokenizer(self) -> Any:
        return open_tokenizer(self.backbone.weights)

    @property
    def _tower(self) -> Any:
        return getattr(self.backbone.clip, "text", self.backbone.clip)

    @cached_property
    def is_causal(self) -> bool:
        """Whether the tower is of CLIP's own kind, which the prompt tree can run."""
        from open_clip import SimpleTokenizer

        tower = self._tower
        return (
            isinstance(self.tokenizer, SimpleTokenizer)
            and getattr(tower, "attn_mask", None) is not None
            and getattr(tower, "cls_emb", None) is None
            and getattr(tower, "text_pool_type", getattr(tower, "pool_type", None)) == "argmax"
            and has_plain_blocks(tower)
        )

    def causal_tower(self) -> Any:
        """The tower, for a method that learns a prompt."""
        if not self.is_causal:
            raise SkyshotError(
                f"Prompts cannot be learned for {self.name}, whose text tower is not of CLIP's causal kind. "
                "Choose another backbone, or a method that learns no prompt."
            )
        return self._tower

    def tree(self, prompts: Sequence[Prompt]) -> PromptTree:
        return PromptTree(self.causal_tower(), self.tokenizer, prompts)

    def template_features(
        self, classes: Sequence[ClassInfo], templates: Sequence[str], unit: bool = True
    ) -> Tensor:
        """Features, templates × classes × width. In a template, `{}` stands for the class's name."""
        texts = [(form.replace("{}", each.name), each.label) for form in templates for each in classes]
        return self.features(texts, unit).unflatten(0, (len(templates), len(classes)))

    def features(self, texts: Sequence[tuple[str, str]], unit: bool = True) -> Tensor:
        """Features on the CPU, at `unit` length or the tower's. Each text has a class to name if refused."""
        known = dict(self._known)
        if missing := [pair for pair in texts if pair[0] not in known]:
            known |= self._load(missing)
            self._known = known if len(known) <= MOST_IN_MEMORY else {}
        features = torch.from_numpy(np.stack([known[text] for text, _ in texts]))
        return F.normalize(features, dim=-1) if unit else features

    def _load(self, texts: Sequence[tuple[str, str]]) -> dict[str, np.ndarray]:
        """From the cache, and through the tower for what the cache lacks."""
        fingerprint = self.backbone.fingerprint
        keys = [cache_key(fingerprint, self.device, f"text/{text}", "text") for text, _ in texts]
        cache = Cache()
        rows = {position: np.frombuffer(value, np.float32) for position, value in cache.get(keys)}
        missing = [position for position in range(len(texts)) if position not in rows]
        with progress("Reading class names", len(missing)) as advance:
            for start in range(0, len(missing), PROMPTS_AT_ONCE):
                batch = missing[start : start + PROMPTS_AT_ONCE]
                rows.update(zip(batch, self._encode([texts[at] for at in batch]).cpu().numpy(), strict=True))
                cache.put({keys[at]: rows[at].tobytes() for at in batch})
                advance(len(batch))
        return {texts[position][0]: row for position, row in rows.items()}

    @torch.no_grad()
    def _encode(self, texts: Sequence[tuple[str, str]]) -> Tensor:
        if self.is_causal:
            return self.tree([Prompt([text], owner) for text, owner in texts])()[0]
        # Other towers, such as SigLIP's, look both ways and see their padding, so they run as published.
        for text, owner in texts:
            # Their tokenizers cut a long text silently. Then one more word changes nothing.
            if torch.equal(*self.tokenizer([text, f"{text} more"])):
                raise SkyshotError(f"The prompt for {owner!r} is too long for {self.name}. Shorten the name.")
        tokens = self.tokenizer([text for text, _ in texts]).to(self.device)
        with arithmetic(self.device, "text"):
            return torch.cat([self.backbone.clip.encode_text(batch) for batch in tokens.split(32)]).float()


class JoinedText(TextEncoder):
    """Several text towers side by side. A cosine in their joint space is the mean of those in each."""

    def __init__(self, backbones: Sequence[Backbone]) -> None:
        super().__init__(backbones[0])
        self.parts = [TextEncoder(each) for each in backbones]

    def __reduce__(self) -> tuple[Any, ...]:
        return JoinedText, ([each.backbone for each in self.parts],)

    def features(self, texts: Sequence[tuple[str, str]], unit: bool = True) -> Tensor:
        return join_embeddings([each.features(texts) for each in self.parts])


def join_embeddings(embeddings: Sequence[Tensor]) -> Tensor:
    """Unit vectors in which each encoder has the same say."""
    return torch.cat([F.normalize(each, dim=-1) for each in embeddings], dim=-1) / len(embeddings) ** 0.5
