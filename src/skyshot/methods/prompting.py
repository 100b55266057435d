"""What the methods that learn a prompt have in common."""

from abc import abstractmethod
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from skyshot.datasets.classes import ClassInfo, require_names
from skyshot.encoders.prompt_tree import Prompt, PromptTree, Slot
from skyshot.encoders.text import TextEncoder
from skyshot.features.features import Features
from skyshot.methods.head import LOGIT_SCALE, Scorer
from skyshot.methods.schedules import TrainingSettings
from skyshot.methods.training import Loss, TrainedHead

# Every image has its own pass through the text tower, so a batch is sized by its tokens.
TOKENS_AT_ONCE = 2048
# The CoOp protocol's hand-written prompt for satellite images.
HAND_TEMPLATE = "a centered satellite photo of {}."


def template_field(default: str = HAND_TEMPLATE) -> str:
    return Field(default, pattern=r"\{\}", description="the fixed prompt, with {} for the name")


class ContextSettings(TrainingSettings):
    context_tokens: int = Field(4, ge=1, le=70, description="M, the number of learned context vectors")
    context: str = Field(
        "a photo of a", description="the phrase that the context starts from; empty for random"
    )


class SharedPrompt(TrainedHead):
    """A method whose text features are the same for every image."""

    @abstractmethod
    def prompts(self, classes: Sequence[ClassInfo]) -> PromptTree: ...

    @abstractmethod
    def text_features(self, tree: PromptTree) -> Tensor:
        """Classes × width."""

    def loss(self) -> Loss:
        tree = self.prompts(self.seen)

        def loss(features: Features, targets: Tensor) -> Tensor:
            return F.cross_entropy(text_logits(features.embedding, self.text_features(tree)), targets)

        return loss

    def scorer(self, classes: Sequence[ClassInfo]) -> Scorer:
        text = self.text_features(self.prompts(classes))
        return lambda features: text_logits(features.embedding, text)


class ConditionedPrompt(TrainedHead):
    """A method that makes a prompt for each image, so that each has its own pass through the text tower."""

    context: Tensor

    @abstractmethod
    def logits(self, features: Features, tree: PromptTree) -> Tensor: ...

    def prompts(self, classes: Sequence[ClassInfo]) -> PromptTree:
        return context_then_name(self.space.text, len(self.context), classes)

    def loss(self) -> Loss:
        tree = self.prompts(self.seen)
        return lambda features, targets: F.cross_entropy(self.logits(features, tree), targets)

    def scorer(self, classes: Sequence[ClassInfo]) -> Scorer:
        tree = self.prompts(classes)
        return in_batches(tree, lambda features: self.logits(features, tree))


def context_then_name(
    text: TextEncoder, count: int, classes: Sequence[ClassInfo], between: str = ""
) -> PromptTree:
    require_names(classes)
    slots = [Slot(m) for m in range(count)]
    return text.tree([Prompt([*slots, f"{between} {each.name}."], each.label) for each in classes])


def fixed_text(text: TextEncoder, classes: Sequence[ClassInfo], template: str) -> Tensor:
    """Frozen CLIP's unit feature of one prompt for each class, on the encoder's device."""
    require_names(classes)
    return text.template_features(classes, [template])[0].to(text.device)


def phrase_vectors(text: TextEncoder, phrase: str, count: int) -> Tensor:
    """The embeddings of a phrase's last `count` tokens, with zeros in front if it has fewer."""
    tokens = text.tokenizer.encode(phrase)[-count:]
    vectors = text.causal_tower().token_embedding.weight[tokens].cpu()
    return F.pad(vectors, (0, 0, count - len(tokens), 0))


def initial_context(text: TextEncoder, phrase: str, count: int) -> nn.Parameter:
    """Starts from the phrase, and from N(0, 0.02²) where the phrase does not reach."""
    vectors = phrase_vectors(text, phrase, count)
    return nn.Parameter(
        torch.where(vectors.any(dim=1, keepdim=True), vectors, 0.02 * torch.randn_like(vectors))
    )


def bottleneck(inputs: int, outputs: int) -> nn.Sequential:
    """Linear, ReLU, linear, through a sixteenth of the input's width."""
    hidden = max(1, inputs // 16)
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


def text_logits(image: Tensor, text: Tensor) -> Tensor:
    """Images, batch × width, against classes × width. The logits are where the images are."""
    return LOGIT_SCALE * F.normalize(image, dim=-1) @ F.normalize(text, dim=-1).T.to(image.device)


def own_text_logits(image: Tensor, text: Tensor) -> Tensor:
    """Each image, batch × width, against the text features made for it, batch × classes × width."""
    return LOGIT_SCALE * torch.einsum("bd,bcd->bc", F.normalize(image, dim=-1), F.normalize(text, dim=-1))


def in_batches(tree: PromptTree, logits: Callable[[Features], Tensor]) -> Scorer:
    """A scorer whose memory does not grow with the number of images."""
    step = max(1, TOKENS_AT_ONCE // tree.nodes) * (1 if tree.device.type == "cpu" else 16)

    def score(features: Features) -> Tensor:
        if torch.compiler.is_exporting():  # A graph has no loops, and its caller chooses the batch.
            return logits(features.to(tree.device))
        batches = (features[at : at + step].to(tree.device) for at in range(0, len(features), step))
        return torch.cat([logits(batch).cpu() for batch in batches])

    return score
