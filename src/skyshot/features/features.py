"""The features of some pictures, as a value that can be sliced, joined and moved."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from skyshot.encoders.image import ImageEncoder, Output
from skyshot.encoders.text import join_embeddings

Rows = slice | Sequence[int] | Tensor


@dataclass(frozen=True)
class Features:
    outputs: Sequence[Mapping[Output, Tensor]]
    """For each encoder, the outputs that were asked of it. Each has a row for every picture."""
    name_encoders: int = 1
    """How many of the encoders, from the first on, class names are compared with."""

    @property
    def embedding(self) -> Tensor:
        """What the class names are compared with."""
        own = [each["embedding"] for each in self.outputs[: self.name_encoders]]
        return join_embeddings(own) if len(own) > 1 else own[0]

    def __len__(self) -> int:
        return len(next(iter(self.outputs[0].values())))

    def __getitem__(self, rows: Rows) -> Features:
        index = rows if isinstance(rows, slice | Tensor) else list(rows)
        return self._each(lambda values: values[index])

    def to(self, device: torch.device | str) -> Features:
        return self._each(lambda values: values.to(device))

    def _each(self, change: Callable[[Tensor], Tensor]) -> Features:
        outputs = [{name: change(values) for name, values in each.items()} for each in self.outputs]
        return Features(outputs, self.name_encoders)


def name_encoders(encoders: Sequence[ImageEncoder]) -> int:
    return 1 + sum(each.spec.joins_names for each in encoders)


class FeatureTable(Protocol):
    """Features by row. `Features` is one, and others make each row when it is asked for."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: Rows) -> Features: ...
