"""FrogDogNet: Fourier frequency retained visual prompt output guidance. Equation numbers are the paper's."""

from collections.abc import Sequence
from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from skyshot.datasets.classes import ClassInfo
from skyshot.encoders.prompt_tree import PromptTree
from skyshot.features.features import Features
from skyshot.methods.head import FeatureSpace
from skyshot.methods.prompting import (
    ConditionedPrompt,
    ContextSettings,
    bottleneck,
    initial_context,
    own_text_logits,
    phrase_vectors,
)
from skyshot.methods.training import Loss
from skyshot.support.errors import UsageError

PAPER_WIDTH = 512
ALIGNMENT_TEMPLATES = (
    "a photo of a {}.",
    "aerial photo of a {}.",
    "satellite photo of a {}.",
    "overhead photo of a {}.",
)


class FrogDogNetSettings(ContextSettings):
    at_prediction = ("test_context",)

    test_context: str = Field("", description="another phrase to stand for it at prediction (figure 6)")
    projection: bool = Field(True, description="use the projection network")
    attention: bool = Field(True, description="use the self-attention block")
    attention_tokens: int = Field(8, ge=1, description="the pieces of an embedding that attend to each other")
    attention_heads: int = Field(4, ge=1, description="heads of the self-attention block")
    mix: float = Field(0.3, ge=0, description="λ, the weight of those two blocks")
    fourier: bool = Field(True, description="use the Fourier filter block")
    k: int = Field(
        350, ge=1, le=PAPER_WIDTH, description="coefficients kept of 512; other widths keep that share"
    )
    keep: Literal["lowest", "largest"] = Field("lowest", description="which coefficients to keep")
    meta_net: bool = Field(True, description="condition the context on the image")
    alignment: float = Field(0.5, ge=0, description="Λ, the weight of the prompt alignment loss")
    unit_alignment: bool = Field(False, description="take that loss at unit length, which is far weaker")


class FrogDogNet(ConditionedPrompt):
    """A prompt conditioned on the Fourier-filtered image embedding, held near remote-sensing prompts."""

    settings_class = FrogDogNetSettings
    settings: FrogDogNetSettings

    def __init__(self, space: FeatureSpace, settings: FrogDogNetSettings, seen: Sequence[ClassInfo]) -> None:
        super().__init__(space, settings, seen)
        d = space.width
        self.context = initial_context(space.text, settings.context, settings.context_tokens)
        if not settings.meta_net:
            return
        self.meta_net = bottleneck(d, self.context.numel())
        if settings.projection:  # Equations 6 to 9.
            self.projection = nn.Sequential(
                nn.Linear(d, d), nn.GELU(), nn.Linear(d, 2 * d), nn.GELU(), nn.Linear(2 * d, d), nn.ReLU()
            )
        if settings.attention:  # Equations 10 and 11.
            if d % (settings.attention_tokens * settings.attention_heads):
                raise UsageError(
                    f"attention_tokens × attention_heads must divide the embedding's width, {d}."
                )
            width = d // settings.attention_tokens
            self.attention = nn.MultiheadAttention(width, settings.attention_heads, batch_first=True)

    def refine(self, f: Tensor) -> Tensor:
        """Equations 12 and 13, with the division by f cancelled. A block that is off leaves the product."""
        settings = self.settings
        if not (settings.projection or settings.attention):
            return f
        gate = self.projection(f) if settings.projection else 1.0
        attended = f
        if settings.attention:
            # Within one image: attending across the batch would make a label depend on its neighbours.
            tokens = f.unflatten(1, (settings.attention_tokens, -1))
            attended = self.attention(tokens, tokens, tokens, need_weights=False)[0].flatten(1)
        return f + settings.mix * gate * attended

    def filtered(self, embedding: Tensor) -> Tensor:
        """ψ, the output of the Fourier filter block."""
        settings, psi = self.settings, self.refine(F.normalize(embedding, dim=-1))
        if not settings.fourier:
            return psi
        return fourier_filter(psi, round(settings.k * psi.shape[1] / PAPER_WIDTH), settings.keep)

    def contexts(self, embedding: Tensor) -> Tensor:
        """Equations 14 and 15: each image's context, batch × M × token width. Equation 16 adds the name."""
        if not self.settings.meta_net:
            return self.context[None]
        return self.context + self.meta_net(self.filtered(embedding)).unflatten(1, self.context.shape)

    def representation(self, features: Features) -> Tensor:
        return (
            self.filtered(features.embedding) if self.settings.meta_net else super().representation(features)
        )

    def loss(self) -> Loss:
        tree, unit = self.prompts(self.seen), self.settings.unit_alignment
        anchors = self.space.text.template_features(self.seen, ALIGNMENT_TEMPLATES, unit).to(tree.device)

        def loss(features: Features, targets: Tensor) -> Tensor:
            text = tree(self.contexts(features.embedding))
            text = F.normalize(text, dim=-1) if unit else text
            cross_entropy = F.cross_entropy(own_text_logits(features.embedding, text), targets)  # 17, 18
            return cross_entropy + self.settings.alignment * alignment_loss(text, anchors)  # 20

        return loss

    def logits(self, features: Features, tree: PromptTree) -> Tensor:
        settings, contexts = self.settings, self.contexts(features.embedding)
        if settings.test_context:
            trained, tested = (
                phrase_vectors(self.space.text, phrase, settings.context_tokens).to(tree.device)
                for phrase in (settings.context, settings.test_context)
            )
            contexts = contexts + (tested - trained)
        return own_text_logits(features.embedding, tree(contexts))


def fourier_filter(x: Tensor, k: int, keep: str = "lowest") -> Tensor:
    """Keep k two-sided Fourier coefficients of each row, which are k // 2 + 1 bins of the real transform."""
    spectrum = torch.view_as_real(torch.fft.rfft(x))  # ONNX has no complex numbers.
    if keep == "lowest":
        rank = torch.arange(spectrum.shape[-2], device=x.device)
    else:
        rank = spectrum.norm(dim=-1).argsort(descending=True).argsort()
    return torch.fft.irfft(torch.view_as_complex(spectrum * (rank <= k // 2)[..., None]), n=x.shape[-1])


def alignment_loss(text: Tensor, anchors: Tensor) -> Tensor:
    """Equation 19, from batch × classes × width to the frozen prompts' templates × classes × width."""
    return (text[:, None] - anchors).square().sum(dim=-1).mean()
