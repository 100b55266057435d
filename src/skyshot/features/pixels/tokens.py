"""CLIP's patch tokens of a window, compressed to 768 bytes each and kept in the cache.

The compression depends on nothing but the encoder, so every model reuses them. Model files hold weights on
these numbers, so a change here needs a new format version.
"""

import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from skyshot.encoders.arithmetic import arithmetic
from skyshot.encoders.blocks import run_block
from skyshot.encoders.clip_encoder import ClipEncoder
from skyshot.encoders.device import upload
from skyshot.encoders.image import EncoderSpec, ImageEncoder
from skyshot.imagery.raster import pixels_digest
from skyshot.support.cache import Cache

# A token is a random projection of some inner blocks, and then what the patch means among words.
CONTEXT, MEANING = 1024, 512
WIDTH = CONTEXT + MEANING
BLOCK_DEPTHS = (2 / 6, 3 / 6, 4 / 6, 5 / 6)
# The best even step for sixteen levels of a unit normal.
STEP = 0.335

# The tower is loaded only when the cache lacks a window, and then by one thread.
_loading = threading.Lock()


@dataclass(frozen=True)
class TokenEncoder:
    encoder: ClipEncoder

    @staticmethod
    def of(encoders: Sequence[ImageEncoder]) -> TokenEncoder:
        """The first of them, at its own input size."""
        assert isinstance(encoders[0], ClipEncoder)
        return TokenEncoder(ClipEncoder(encoders[0].backbone, EncoderSpec(encoders[0].name)))

    @cached_property
    def side(self) -> int:
        """Of a window, in tokens. Zero where the tower is not a vision transformer of CLIP's kind."""

        def measure() -> str:
            vit = self.encoder.vit
            return str(math.isqrt(len(vit.positions) - 1) if vit else 0)

        return int(Cache().remember(self.encoder.cache_key("tokens a side", ""), measure))

    def __call__(self, pictures: Sequence[np.ndarray]) -> list[Tensor]:
        """For each square RGB picture, side × side × WIDTH. Only those that the cache lacks are encoded."""
        keys = [self.encoder.cache_key("tokens", pixels_digest(each)) for each in pictures]
        store = Cache()
        codes = {at: np.frombuffer(value, np.uint8) for at, value in store.get(keys)}
        if missing := [at for at in range(len(keys)) if at not in codes]:
            with _loading:
                self.encoder.require_vit()
            codes.update(zip(missing, self._encode(np.stack([pictures[at] for at in missing])), strict=True))
            store.put({keys[at]: codes[at].tobytes() for at in missing})
        return [_unpack(codes[at]) for at in range(len(keys))]

    @torch.no_grad()
    def _encode(self, pictures: np.ndarray) -> np.ndarray:
        encoder, vit = self.encoder, self.encoder.require_vit()
        pixels, size = upload(pictures, encoder.device).float(), encoder.preprocessing.size
        if pixels.shape[1] != size:
            resized = F.interpolate(
                pixels.movedim(3, 1), size, mode="bicubic", antialias=pixels.shape[1] > size
            )
            pixels = resized.clamp(0, 255).movedim(1, 3)
        *blocks, last = vit.blocks
        wanted = {min(max(1, round(depth * len(vit.blocks))), len(blocks)) for depth in BLOCK_DEPTHS}
        with arithmetic(encoder.device):
            x, kept = vit.tokens(encoder.normalise(pixels)), []
            for number, block in enumerate(blocks, start=1):
                x = run_block(block, x)
                if number in wanted:
                    kept.append(F.layer_norm(x[:, 1:].float(), x.shape[-1:]))
            attended = _attend_to_like(last, x)[:, 1:].float()
            joined = torch.cat(kept, dim=-1)
            context = F.linear(joined, _signs(joined.shape[-1], CONTEXT, joined.device), None).float()
        meaning = as_meaning(vit.visual.ln_post(attended) @ vit.visual.proj)
        scaled = [F.normalize(part, dim=-1) * part.shape[-1] ** 0.5 for part in (context, meaning)]
        levels = ((torch.cat(scaled, dim=-1) / STEP).floor().clamp(-8, 7) + 8).byte()
        return (levels[..., : WIDTH // 2] << 4 | levels[..., WIDTH // 2 :]).cpu().numpy()


def as_meaning(embeddings: Tensor) -> Tensor:
    """Image or text embeddings in the last MEANING numbers of a token."""
    return embeddings @ _rotation(embeddings.shape[-1]).to(embeddings.device)


def _attend_to_like(block: Any, x: Tensor) -> Tensor:
    """The block's attention with no residual and no MLP, and each token attending to those like itself.

    As it was trained, the last block mixes the whole picture into every patch.
    """
    attention = block.attn
    projected = F.linear(block.ln_1(x), attention.in_proj_weight, attention.in_proj_bias)
    parts = projected.unflatten(2, (3, attention.num_heads, -1)).permute(2, 0, 3, 1, 4)
    attended = torch.stack([F.scaled_dot_product_attention(each, each, parts[2]) for each in parts]).sum(
        dim=0
    )
    return attention.out_proj(attended.transpose(1, 2).flatten(2))


def _unpack(codes: np.ndarray) -> Tensor:
    side = math.isqrt(codes.size * 2 // WIDTH)
    codes = codes.reshape(side, side, -1)
    return torch.from_numpy(np.concatenate([codes >> 4, codes & 15], axis=-1)).float().sub_(7.5).mul_(STEP)


@cache
def _signs(inputs: int, outputs: int, device: torch.device | None = None) -> Tensor:
    """Outputs × inputs of ±1, from the generator whose stream NumPy has frozen."""
    signs = np.random.RandomState(0).randint(2, size=(inputs, outputs)) * 2 - 1
    return torch.from_numpy(signs).float().T.contiguous().to(device)


@cache
def _rotation(inputs: int) -> Tensor:
    """Keeps angles, which names need, and spreads the outlying channels over all."""
    side = max(inputs, MEANING)
    q, r = torch.linalg.qr(_signs(side, side).T.double())
    return (q * r.diag().sign())[:inputs, :MEANING].float()
