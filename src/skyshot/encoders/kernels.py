"""Frozen layers on oneDNN's kernels, in float32, bfloat16 and int8.

Torch's operators for these are private, so `arithmetic` tries each one before it relies on it.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

# How many channels one rotation mixes. More would round a little better, and cost more.
ROTATED_CHANNELS = 32
# A weight's second byte divides one step of its first into this many.
SUBSTEPS = 126


def product(x: Tensor, weight: Tensor, bias: Tensor | None, activation: str = "none") -> Tensor:
    """`F.linear`, and then "none", "gelu" or "swish" in the same pass."""
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, activation, [], "none")


class Bfloat16Linear:
    """Gives bfloat16. The sums are taken in float32."""

    def __init__(self, weight: Tensor, bias: Tensor | None, activation: str = "none") -> None:
        self.weight = torch.ops.mkldnn._reorder_linear_weight(weight.bfloat16(), 512)
        self.bias, self.activation = None if bias is None else bias.bfloat16(), activation

    def __call__(self, x: Tensor) -> Tensor:
        return product(x.bfloat16(), self.weight, self.bias, self.activation)


def attend_in_bfloat16(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None) -> Tensor:
    """In these steps it takes half as long as torch's fused attention, which goes through MKL."""
    queries, keys, values = (each.bfloat16().contiguous() for each in (queries, keys, values))
    scores = (queries * queries.shape[-1] ** -0.5) @ keys.mT
    if mask is not None:
        scores.masked_fill_(~mask, float("-inf"))
    return scores.softmax(dim=-1) @ values


class Int8Linear:
    """From and to float32, batch × tokens × width, with a scale for each token and each output.

    Plain rounding would move the features ten times as far as bfloat16 does. Two steps bring that to twice,
    with no calibration images. The first token and the mean of each picture's other tokens, which are what
    the features read, get a second byte, and the other tokens only depart from that mean. And a rotation
    spreads each outlier over its neighbouring channels (Ashkboos et al. 2024, QuaRot).
    """

    def __init__(self, weight: Tensor, bias: Tensor, activation: str = "none") -> None:
        self.bias, self.activation, self.rotation = bias, activation, _hadamard(ROTATED_CHANNELS)
        rotated = self._rotate(weight)
        # Without VNNI, two neighbouring products are added in 16 bits, and their sum must not overflow.
        steps = torch.maximum(_step(rotated), _step(rotated[:, ::2] + rotated[:, 1::2]))
        whole = rotated.div_(steps).round()
        self.high = _packed(whole, steps)
        self.low = _packed(rotated.sub_(whole).mul_(SUBSTEPS).round_(), steps / SUBSTEPS)

    def __call__(self, x: Tensor) -> Tensor:
        x = self._rotate(x)
        mean = x[:, 1:].sum(dim=1, keepdim=True) / max(1, x.shape[1] - 1)
        # Not in float32: the order of its sums follows the batch, and later rounding would magnify that.
        fine = torch.cat([x[:, :1], mean], dim=1)
        first_byte, first_steps = _round(fine.clone())
        second_byte, second_steps = _round(fine - first_byte * first_steps)
        tokens, steps = _round(x.sub_(mean))
        y = _whole_product(torch.cat([first_byte, second_byte, tokens], dim=1), self.high)
        of_first, of_second, y = y.tensor_split([2, 4], dim=1)
        of_first += _whole_product(first_byte, self.low)
        fine = of_first * first_steps + of_second * second_steps + self.bias
        torch.addcmul(fine[:, 1:], y, steps, out=y)
        y[:, 0] = fine[:, 0]
        return F.silu(y, inplace=True) if self.activation == "swish" else y

    def _rotate(self, x: Tensor) -> Tensor:
        return product(x.reshape(-1, ROTATED_CHANNELS), self.rotation, None).view(x.shape)


def _packed(whole: Tensor, steps: Tensor) -> tuple[Tensor, ...]:
    """Weights as oneDNN takes them: int8 in its own order, a step for each output, and zero points."""
    zeros = torch.zeros(len(steps), dtype=torch.long)
    return torch.ops.onednn.qlinear_prepack(whole.char(), None), steps[:, 0], zeros


def _round(x: Tensor) -> tuple[Tensor, Tensor]:
    """Int8 values, and each row's step. `x` is overwritten."""
    steps = _step(x)
    return x.div_(steps).round_().char(), steps


def _whole_product(x: Tensor, weights: tuple[Tensor, ...]) -> Tensor:
    # Unsigned, about 128: for signed input some processors get a kernel that is 1,000 times slower.
    unsigned = x.view(torch.uint8) ^ 128
    return torch.ops.onednn.qlinear_pointwise(
        unsigned, 1.0, 128, *weights, None, 1.0, 0, torch.float32, "none", [], ""
    )


def _step(x: Tensor) -> Tensor:
    """For each row, the step at which 127 reaches its largest value."""
    largest = torch.maximum(x.amax(dim=-1, keepdim=True), -x.amin(dim=-1, keepdim=True))
    return largest.clamp_(min=1e-20) / 127


def _hadamard(size: int) -> Tensor:
    matrix = torch.ones(1, 1)
    while len(matrix) < size:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return matrix / size**0.5
