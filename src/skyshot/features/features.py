"""The features of some pictures, as a value that can be sliced, joined and moved."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from skyshot.encoders.image import Output

Rows = slice | Sequence[int] | Tensor


@dataclass(frozen=True)
class Features:
    outputs: Sequence[Mapping[Output, Tensor]]
    """For each encoder, the outputs that were asked of it. Each has a row for every picture."""

    @property
    def embedding(self) -> Tensor:
        """The first encoder's embedding, which the class names are compared with."""
        return self.outputs[0]["embedding"]

    def __len__(self) -> int:
        return len(next(iter(self.outputs[0].values())))

    def __getitem__(self, rows: Rows) -> "Features":
        index = rows if isinstance(rows, slice | Tensor) else list(rows)
        return self._each(lambda values: values[index])

    def to(self, device: torch.device | str) -> "Features":
        return self._each(lambda values: values.to(device))

    def _each(self, change: Callable[[Tensor], Tensor]) -> "Features":
        return Features([{name: change(values) for name, values in each.items()} for each in self.outputs])


class FeatureTable(Protocol):
    """Features by row. `Features` is one, and others make each row when it is asked for."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: Rows) -> Features: ...
