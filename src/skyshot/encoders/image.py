"""What every frozen image encoder is: a description, an input, and the activations of its blocks."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from skyshot.encoders.arithmetic import arithmetic, cache_key
from skyshot.encoders.device import best_device, upload
from skyshot.encoders.memory import is_out_of_memory
from skyshot.encoders.precision import precision
from skyshot.support.cache import Cache

Output = Literal["embedding", "layers", "pixels"]
"""The network's own output, not normalised; the statistics of its blocks; or the picture that it is shown."""


@dataclass(frozen=True)
class EncoderSpec:
    """An image encoder, described by data."""

    weights: str
    """A backbone's name, or a timm model's."""
    library: Literal["open_clip", "timm"] = "open_clip"
    input_scale: float = 1.0
    """The side of its pictures, as a share of the side that it was trained on."""
    last_patches: bool = True
    """Whether the patch tokens pass through the last block. The embedding does not need them to."""
    inner_layers: bool = True
    """Whether its blocks are read, and not only its embedding."""
    openai_pixels: bool = False
    """Whether a bare checkpoint gets OpenAI's mean and deviation whatever its own, as in earlier releases."""
    joined: bool = False
    """Whether it is a later part of the backbone, as B is in `A+B`, and not a method's own second encoder."""

    @property
    def joins_names(self) -> bool:
        """Whether class names are compared with its embedding as well as the first encoder's."""
        return self.joined and self.library == "open_clip"


class Piece(NamedTuple):
    """One stretch of the `layers` output."""

    block: int
    statistic: str
    width: int


@dataclass(frozen=True)
class FeatureLayout:
    """The shape of an encoder's outputs.

    `layers` joins, for every block, its class token and the mean and standard deviation of its patch tokens.
    """

    width: int
    """Of the embedding."""
    pieces: Sequence[Piece]

    @property
    def block_widths(self) -> list[int]:
        return [piece.width for piece in self.pieces if piece.statistic == "mean"]

    def later_pieces(self, skip: float) -> list[Piece]:
        """Those that remain when this share of the early blocks is left out."""
        return [piece for piece in self.pieces if piece.block > skip * len(self.block_widths)]

    def width_of(self, output: Output) -> int:
        return self.width if output == "embedding" else sum(piece.width for piece in self.pieces)

    def by_block(self, layers: Tensor, statistic: str) -> list[Tensor]:
        """One statistic of every block."""
        parts = zip(self.pieces, layers.split([piece.width for piece in self.pieces], dim=1), strict=True)
        return [part for piece, part in parts if piece.statistic == statistic]


@dataclass(frozen=True)
class Preprocessing:
    """An image network's input: its side in pixels, and its normalisation."""

    size: int
    mean: Sequence[float]
    std: Sequence[float]


class Activations(NamedTuple):
    embedding: Tensor
    patches: Sequence[Tensor]
    """Each block's patch tokens or feature map, as batch × positions × channels."""
    class_tokens: Sequence[Tensor]
    """Each block's class token. Empty where the network has none."""

    @staticmethod
    def from_intermediates(
        embedding: Tensor, maps: Sequence[Tensor], prefixes: Sequence[Tensor]
    ) -> Activations:
        """From `forward_intermediates`, in timm and open_clip alike: NCHW maps and prefix tokens."""
        return Activations(
            embedding, [each.flatten(2).mT for each in maps], [each[:, 0] for each in prefixes]
        )


class ImageEncoder(ABC):
    """Gives a picture's embedding and the statistics of its blocks, from one pass."""

    def __init__(self, spec: EncoderSpec, fingerprint: str) -> None:
        self.spec, self.name, self.fingerprint = spec, spec.weights, fingerprint
        self.device = best_device()

    @property
    @abstractmethod
    def preprocessing(self) -> Preprocessing:
        """Loads the network if need be. Cached features never touch it."""

    @abstractmethod
    def activations(self, pixels: Tensor) -> Activations:
        """Of normalised pixels, batch × 3 × size × size."""

    def cache_key(self, kind: str, content: str) -> str:
        spec = self.spec
        variant = f"{spec.input_scale:.3f},{spec.last_patches:d},{spec.inner_layers:d},{spec.openai_pixels:d}"
        return cache_key(self.fingerprint, self.device, f"{variant}/{kind}/{content}")

    @cached_property
    def layout(self) -> FeatureLayout:
        def measure() -> str:
            size = self.preprocessing.size
            embedding, pieces = self._pieces(torch.zeros(1, size, size, 3, device=self.device))
            return json.dumps([embedding.shape[1], [(*key, each.shape[1]) for key, each in pieces.items()]])

        with precision("float32"):  # It is the same in every precision.
            width, pieces = json.loads(Cache().remember(self.cache_key("layout", ""), measure))
        return FeatureLayout(width, [Piece(*piece) for piece in pieces])

    def encode(self, pixels: np.ndarray) -> dict[Output, np.ndarray]:
        """The embedding and layers of uint8 pictures, batch × size × size × 3."""
        try:
            with torch.no_grad():
                found = self.run(upload(pixels, self.device))
            return {name: values.cpu().numpy() for name, values in found.items()}
        except RuntimeError as error:
            if len(pixels) == 1 or not is_out_of_memory(error):
                raise
        # Out here, the failed pass has let go of its memory.
        first, second = map(self.encode, np.array_split(pixels, 2))
        return {name: np.concatenate([first[name], second[name]]) for name in first}

    def run(self, pixels: Tensor) -> dict[Output, Tensor]:
        """As `encode`, from and to the device."""
        embedding, pieces = self._pieces(pixels)
        return {"embedding": embedding, "layers": torch.cat([*pieces.values()] or [embedding[:, :0]], dim=1)}

    def normalise(self, pixels: Tensor) -> Tensor:
        """From uint8 pictures to the network's input."""
        wanted = self.preprocessing
        mean, std = (torch.tensor(each, device=self.device) for each in (wanted.mean, wanted.std))
        return ((pixels / 255 - mean) / std).permute(0, 3, 1, 2).contiguous()

    def _pieces(self, pixels: Tensor) -> tuple[Tensor, dict[tuple[int, str], Tensor]]:
        with arithmetic(self.device):
            embedding, patches, class_tokens = self.activations(self.normalise(pixels))
        pieces = {}
        for block, tokens in enumerate(patches if self.spec.inner_layers else (), start=1):
            if class_tokens:
                pieces[block, "class"] = class_tokens[block - 1].float()
            pieces[block, "mean"] = mean = tokens.float().mean(dim=1)
            pieces[block, "std"] = (tokens - mean[:, None]).square_().mean(dim=1).sqrt()
        return embedding.float(), pieces
