"""The settings of training by gradient: how long, with which optimiser, and at what rate."""

import math
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import median_low
from typing import Literal, Self

import torch
from pydantic import Field

from skyshot.methods.settings import Settings


class LoopSettings(Settings):
    """The defaults are those of the CoOp protocol."""

    epochs: int | None = Field(
        50, ge=1, description="passes over the training images; None is the paper's number for the shots"
    )
    batch_size: int = Field(4, ge=1, description="images a step")
    lr: float = Field(2e-3, gt=0, description="learning rate")
    weight_decay: float = Field(5e-4, ge=0, description="weight decay")
    min_crop: float = Field(0.08, gt=0, le=1, description="the smallest share of an image that a crop keeps")

    def steps(self, images: int) -> int:
        """The steps of an epoch. The protocol drops the last partial batch, unless it is the only one."""
        return max(1, images // self.batch_size)

    def for_data(self, targets: Sequence[int]) -> Self:
        """The settings with a number of epochs."""
        usual = self.usual_epochs(median_low(Counter(targets).values()), self.steps(len(targets)))
        return self.model_copy(update={"epochs": self.epochs or usual})

    def usual_epochs(self, shots: int, steps_an_epoch: int) -> int:
        return 50 if shots == 1 else 100 if shots < 8 else 200

    @abstractmethod
    def optimiser(self, parameters: Iterable[torch.nn.Parameter]) -> torch.optim.Optimizer: ...

    @abstractmethod
    def rate(self, epoch: float) -> float:
        """The learning rate after this many epochs, whole or in part."""

    def cosine(self, epoch: float) -> float:
        return (1 + math.cos(math.pi * epoch / (self.epochs or 1))) / 2


class SgdSettings(LoopSettings):
    momentum: float = Field(0.9, ge=0, lt=1, description="momentum of SGD")
    schedule: Literal["cosine", "steps"] = Field(
        "cosine", description="cosine after one warm-up epoch, or a tenth at 60% and again at 80%"
    )
    warmup_lr: float = Field(1e-5, gt=0, description="learning rate of the warm-up epoch")

    def optimiser(self, parameters: Iterable[torch.nn.Parameter]) -> torch.optim.Optimizer:
        return torch.optim.SGD(parameters, self.lr, momentum=self.momentum, weight_decay=self.weight_decay)

    def rate(self, epoch: float) -> float:
        whole = int(epoch)
        if self.schedule == "steps":
            return self.lr * 0.1 ** sum(whole >= share * (self.epochs or 1) for share in (0.6, 0.8))
        return self.lr * self.cosine(whole - 1) if whole else self.warmup_lr


class TrainingSettings(SgdSettings):
    """For a frozen image tower, whose features of a few views can be kept."""

    views: int = Field(8, ge=1, description="cached views an image: itself, then random crops")
