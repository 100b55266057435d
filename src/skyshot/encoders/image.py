"""What every frozen image encoder shares: batching, precision and the feature cache."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from skyshot.encoders.arithmetic import arithmetic, precision
from skyshot.encoders.cache import Cache
from skyshot.encoders.device import batch_size, best_device, side_by_side, upload
from skyshot.imagery.chips import Chip
from skyshot.imagery.views import View
from skyshot.support.errors import SkyshotError
from skyshot.support.progress import progress

Feature = Literal["embedding", "layers"]
Picture = tuple[Chip, View]

# Raise this whenever the same key would give other numbers, so that old entries are never read.
FEATURE_VERSION = 1


class Piece(NamedTuple):
    """One stretch of the `layers` feature."""

    block: int
    statistic: str
    width: int


@dataclass(frozen=True)
class Tower:
    """An image network's input: its side in pixels, and its normalisation."""

    size: int
    mean: Sequence[float]
    std: Sequence[float]


class Activations(NamedTuple):
    embedding: Tensor
    patches: Sequence[Tensor]
    """Each block's patch tokens or feature map, as batch × positions × channels."""
    leading_tokens: Sequence[Tensor]
    """Each block's tokens before the patches, the class token first. Empty where there is none."""


class ImageEncoder(ABC):
    """Gives two features of a picture, from one pass.

    `embedding` is the network's output, not normalised. `layers` joins, for every block, its class token
    and the mean and standard deviation of its patch tokens.
    """

    def __init__(self, name: str, fingerprint: str) -> None:
        self.name = name
        self.fingerprint = fingerprint
        self.device = best_device()

    @abstractmethod
    def __reduce__(self) -> tuple[Any, ...]:
        """Copies and other processes `reopen` an encoder by name, instead of carrying its weights."""

    @property
    @abstractmethod
    def tower(self) -> Tower:
        """Loads the network if need be. Cached features never touch it."""

    @abstractmethod
    def activations(self, pixels: Tensor) -> Activations: ...

    @cached_property
    def _shapes(self) -> tuple[int, list[Piece]]:
        def measure() -> str:
            blank = torch.zeros(1, self.tower.size, self.tower.size, 3, device=self.device)
            embedding, pieces = self._pieces(blank)
            return json.dumps([embedding.shape[1], [(*key, each.shape[1]) for key, each in pieces.items()]])

        width, pieces = json.loads(Cache().remember(self.cache_key("shapes", ""), measure))
        return width, [Piece(*piece) for piece in pieces]

    @property
    def width(self) -> int:
        return self._shapes[0]

    @property
    def pieces(self) -> list[Piece]:
        return self._shapes[1]

    @property
    def block_widths(self) -> list[int]:
        return [piece.width for piece in self.pieces if piece.statistic == "mean"]

    def by_block(self, layers: Tensor, statistic: str) -> list[Tensor]:
        """One statistic of every block, out of the `layers` feature."""
        parts = zip(self.pieces, layers.split([piece.width for piece in self.pieces], dim=1), strict=True)
        return [part for piece, part in parts if piece.statistic == statistic]

    def cache_key(self, kind: str, content: str) -> str:
        return f"{FEATURE_VERSION}/{self.fingerprint}/{precision(self.device)}/{kind}/{content}"

    def features(
        self, pictures: Sequence[Picture], names: Sequence[Feature] = ("embedding",), cached: bool = True
    ) -> dict[Feature, Tensor]:
        """The named features on the CPU, one row a picture."""
        widths = {"embedding": self.width, "layers": sum(piece.width for piece in self.pieces)}
        rows = {name: np.empty((len(pictures), widths[name]), np.float32) for name in names}
        keys = [view.key(chip) for chip, view in pictures]
        cache = Cache()
        found = np.zeros(len(keys), int)
        for name in names if cached else ():
            for position, value in cache.get([self.cache_key(name, key) for key in keys]):
                rows[name][position] = np.frombuffer(value, np.float32)
                found[position] += 1
        missing: dict[str, list[int]] = {}
        for position in np.flatnonzero(found < len(names)).tolist():
            missing.setdefault(keys[position], []).append(position)
        if missing:
            _ = self.tower  # Loaded once, before the threads start.
            step, todo = batch_size(self.device), list(missing)
            batches = [todo[start : start + step] for start in range(0, len(todo), step)]

            def encode(batch: list[str]) -> dict[Feature, np.ndarray]:
                return self.encode(self.render([pictures[missing[key][0]] for key in batch]))

            with progress("Encoding images", len(todo)) as advance:
                for encoded, batch in zip(side_by_side(encode, batches, self.device), batches, strict=True):
                    for name in names:
                        for key, row in zip(batch, encoded[name], strict=True):
                            rows[name][missing[key]] = row
                    if cached:
                        # Both features are kept, so that another method finds its own already there.
                        cache.put(
                            {
                                self.cache_key(name, key): row.tobytes()
                                for name, values in encoded.items()
                                for key, row in zip(batch, values, strict=True)
                            }
                        )
                    advance(len(batch))
        return {name: torch.from_numpy(values) for name, values in rows.items()}

    def render(self, pictures: Sequence[Picture]) -> np.ndarray:
        return np.stack([view.render(chip, self.tower.size) for chip, view in pictures])

    def encode(self, pixels: np.ndarray) -> dict[Feature, np.ndarray]:
        """Both features of uint8 pictures, batch × size × size × 3, with no cache."""
        try:
            with torch.no_grad():
                found = self.run(upload(pixels, self.device))
            return {name: values.cpu().numpy() for name, values in found.items()}
        except torch.OutOfMemoryError:
            if len(pixels) == 1:
                raise
        # Out here, the failed pass has let go of its memory.
        first, second = map(self.encode, np.array_split(pixels, 2))
        return {name: np.concatenate([first[name], second[name]]) for name in first}

    def run(self, pixels: Tensor) -> dict[Feature, Tensor]:
        """As `encode`, from and to the device."""
        embedding, pieces = self._pieces(pixels)
        return {"embedding": embedding, "layers": torch.cat(list(pieces.values()), dim=1)}

    def normalise(self, pixels: Tensor) -> Tensor:
        mean, std = (torch.tensor(each, device=self.device) for each in (self.tower.mean, self.tower.std))
        return ((pixels / 255 - mean) / std).permute(0, 3, 1, 2).contiguous()

    def _pieces(self, pixels: Tensor) -> tuple[Tensor, dict[tuple[int, str], Tensor]]:
        with arithmetic(self.device):
            embedding, patches, leading_tokens = self.activations(self.normalise(pixels))
        pieces = {}
        for block, tokens in enumerate(patches, start=1):
            if leading_tokens:
                pieces[block, "class"] = leading_tokens[block - 1][:, 0].float()
            pieces[block, "mean"] = mean = tokens.float().mean(dim=1)
            pieces[block, "std"] = (tokens - mean[:, None]).square_().mean(dim=1).sqrt()
        return embedding.float(), pieces


def reopen(opener: Callable[[str], ImageEncoder], name: str, fingerprint: str) -> ImageEncoder:
    encoder = opener(name)
    if encoder.fingerprint != fingerprint:
        raise SkyshotError(
            f"{name} has other weights here than where the model was made. Copy the same ones."
        )
    return encoder
