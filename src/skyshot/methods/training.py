"""The one loop that trains every method that learns by gradient, and resumes it after an interruption."""

import math
import pickle
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from skyshot.datasets.labelled import Labelled
from skyshot.methods.base import Features, Method, Settings
from skyshot.support.errors import SkyshotError
from skyshot.support.files import atomic, unfinished_folder
from skyshot.support.progress import log, progress
from skyshot.support.version import work_key

Loss = Callable[[Features, Tensor], Tensor]


class TrainingSettings(Settings):
    """The defaults are those of the CoOp protocol."""

    epochs: int = Field(50, ge=1, description="passes over the training images")
    batch_size: int = Field(4, ge=1, description="images a step")
    lr: float = Field(2e-3, gt=0, description="learning rate of SGD")
    momentum: float = Field(0.9, ge=0, lt=1, description="momentum of SGD")
    weight_decay: float = Field(5e-4, ge=0, description="weight decay of SGD")
    schedule: Literal["cosine", "steps"] = Field(
        "cosine", description="cosine after one warm-up epoch, or a tenth at 60% and again at 80%"
    )
    warmup_lr: float = Field(1e-5, gt=0, description="learning rate of the warm-up epoch")
    views: int = Field(8, ge=1, description="cached views an image: itself, then random crops")
    min_crop: float = Field(0.08, gt=0, le=1, description="the smallest share of an image that a crop keeps")

    def rate(self, epoch: int) -> float:
        if self.schedule == "steps":
            return self.lr * 0.1 ** sum(epoch >= share * self.epochs for share in (0.6, 0.8))
        if epoch == 0:
            return self.warmup_lr
        return self.lr * (1 + math.cos(math.pi * (epoch - 1) / self.epochs)) / 2


class TrainedMethod(Method):
    @abstractmethod
    def loss(self) -> Loss:
        """Prepare the loss of a batch's features and their positions among the seen classes."""

    def optimiser(self) -> torch.optim.Optimizer:
        settings = self.settings
        return torch.optim.SGD(
            self.parameters(), settings.lr, momentum=settings.momentum, weight_decay=settings.weight_decay
        )

    def fit(self, data: Labelled, seed: int) -> None:
        settings, device = self.settings, self.backbone.device
        loss_of, optimiser = self.loss(), self.optimiser()
        scaler = torch.amp.GradScaler(enabled=device.type == "cuda")
        features_of = _epoch_features(self, data, seed)
        targets = torch.tensor(data.targets)
        checkpoint = _checkpoint_file(self, data, seed)
        first = _resume(checkpoint, self, optimiser)
        # The protocol drops the last partial batch, unless it is the only one.
        steps = max(1, len(targets) // settings.batch_size)
        self.train()
        with progress("Training", (settings.epochs - first) * steps) as advance:
            for epoch in range(first, settings.epochs):
                for group in optimiser.param_groups:
                    group["lr"] = settings.rate(epoch)
                # Each epoch has its own seed, so that a resumed fit draws what an unbroken one would.
                with seeded(seed * 100_003 + epoch):
                    features = features_of(epoch)
                    for rows in torch.randperm(len(targets)).split(settings.batch_size)[:steps]:
                        batch = {name: values[rows].to(device) for name, values in features.items()}
                        loss = loss_of(batch, targets[rows].to(device))
                        if not loss.isfinite():
                            raise SkyshotError("Training diverged. Lower the learning rate with --set lr=...")
                        optimiser.zero_grad()
                        scaler.scale(loss).backward()
                        scaler.step(optimiser)
                        scaler.update()
                        advance(1)
                _keep(checkpoint, self, optimiser, epoch + 1)
        optimiser.zero_grad()
        self.eval()
        with suppress(OSError):
            checkpoint.unlink()


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch for a block, and leave the caller's random state as it was."""
    with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
        torch.manual_seed(seed)
        yield


def _epoch_features(method: Method, data: Labelled, seed: int) -> Callable[[int], Features]:
    """A function that gives one view of every image for an epoch."""
    settings, count = method.settings, len(data.chips)
    view = replace(method.view, min_area=settings.min_crop)
    if settings.preprocessing == "published":
        return lambda epoch: method.features(
            [(chip, replace(view, crop=seed * settings.epochs + epoch)) for chip in data.chips], cached=False
        )
    # The crops do not depend on the seed, so that seeds, methods and ablations share them.
    views = [replace(view, crop=number or None) for number in range(settings.views)]
    bank = method.features([(chip, view) for view in views for chip in data.chips])

    def draw(epoch: int) -> Features:
        rows = torch.randint(len(views), (count,)) * count + torch.arange(count)
        return {name: values[rows] for name, values in bank.items()}

    return draw


def _checkpoint_file(method: Method, data: Labelled, seed: int) -> Path:
    key = work_key(type(method).__name__, method.settings, seed, method.encoder_keys, data.content())
    return unfinished_folder() / f"fit-{key}.pt"


def _keep(checkpoint: Path, method: Method, optimiser: torch.optim.Optimizer, epochs: int) -> None:
    state = {"epochs": epochs, "method": method.state_dict(), "optimiser": optimiser.state_dict()}
    # A full or read-only cache must not cost the fit itself.
    with suppress(SkyshotError, RuntimeError), atomic(checkpoint) as draft:
        torch.save(state, draft)


def _resume(checkpoint: Path, method: Method, optimiser: torch.optim.Optimizer) -> int:
    """The number of epochs already done."""
    try:
        state = torch.load(checkpoint, map_location="cpu", weights_only=True)
    except (OSError, RuntimeError, EOFError, pickle.UnpicklingError):
        return 0
    method.load_state_dict(state["method"])
    optimiser.load_state_dict(state["optimiser"])
    log.info(f"Resuming an interrupted fit after epoch {state['epochs']} of {method.settings.epochs}.")
    return state["epochs"]
