"""The one loop that trains every method that learns by gradient, and resumes it after an interruption."""

import pickle
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from skyshot.features.features import Features
from skyshot.imagery.views import View
from skyshot.methods.head import Examples, Head
from skyshot.support.errors import SkyshotError
from skyshot.support.files import atomic, unfinished_folder
from skyshot.support.progress import log, progress
from skyshot.support.version import work_key

Loss = Callable[[Features, Tensor], Tensor]

# In half precision small gradients vanish unless the loss is scaled. A scale that grows would overflow now
# and then and skip a step, and a short fit has none to spare.
LOSS_SCALE = 256.0


class TrainedHead(Head):
    done = 0.0
    """The share of the training steps that are behind."""

    @property
    def device(self) -> torch.device:
        return self.space.text.device

    @property
    def repeats_views(self) -> bool:
        """Otherwise each epoch has fresh crops, as in published code."""
        return self.settings.preprocessing != "published"

    @abstractmethod
    def loss(self) -> Loss:
        """Prepare the loss of a batch's features and their positions among the seen classes."""

    def optimiser(self) -> torch.optim.Optimizer:
        return self.settings.optimiser(self.parameters())

    def training_views(self, targets: Sequence[int], seed: int) -> list[View]:
        if self.repeats_views:
            return bank_of_views(self.view, self.settings)
        epochs, view = (
            self.settings.for_data(targets).epochs,
            replace(self.view, min_area=self.settings.min_crop),
        )
        return [self.view, *(replace(view, crop=seed * epochs + epoch) for epoch in range(epochs))]

    def fit(self, examples: Examples, seed: int) -> None:
        device, targets, count = self.device, examples.targets, len(examples.targets)
        settings, steps = self.settings.for_data(targets.tolist()), self.settings.steps(count)
        loss_of, optimiser = self.loss(), self.optimiser()
        scaler = torch.amp.GradScaler(
            init_scale=LOSS_SCALE, growth_interval=2**31 - 1, enabled=device.type == "cuda"
        )
        features = examples.features[:] if self.repeats_views else examples.features
        checkpoint = _checkpoint_file(self, examples, seed)
        if first := _resume(checkpoint, self, optimiser) if checkpoint else 0:
            log.info(f"Resuming an interrupted fit after epoch {first} of {settings.epochs}.")
        self.train()
        with progress("Training", (settings.epochs - first) * steps) as advance:
            for epoch in range(first, settings.epochs):
                # Each epoch has its own seed, so that a resumed fit draws what an unbroken one would.
                with seeded(seed * 100_003 + epoch):
                    views = (
                        torch.randint(len(features) // count, (count,)) if self.repeats_views else epoch + 1
                    )
                    drawn = views * count + torch.arange(count)
                    for step, rows in enumerate(torch.randperm(count).split(settings.batch_size)[:steps]):
                        self.done = (epoch + step / steps) / settings.epochs
                        for group in optimiser.param_groups:
                            group["lr"] = settings.rate(epoch + step / steps)
                        batch = self.adapt(features[drawn[rows]].to(device))
                        loss = loss_of(batch, targets[rows].to(device))
                        if not loss.isfinite():
                            raise SkyshotError('Training diverged. Lower the rate: `settings={"lr": RATE}`.')
                        optimiser.zero_grad()
                        scaler.scale(loss).backward()
                        scaler.step(optimiser)
                        scaler.update()
                        advance(1)
                if checkpoint:
                    _keep(checkpoint, self, optimiser, epoch + 1)
        optimiser.zero_grad()
        self.eval()
        if checkpoint:
            with suppress(OSError):
                checkpoint.unlink()


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch for a block, and leave the caller's random state as it was."""
    with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
        torch.manual_seed(seed)
        yield


def bank_of_views(view: View, settings: Any) -> list[View]:
    """The image as it is, then some random crops.

    The crops do not depend on the seed, so that seeds, methods and ablations share them in the cache.
    """
    return [
        replace(view, min_area=settings.min_crop, crop=number or None) for number in range(settings.views)
    ]


def _checkpoint_file(head: Head, examples: Examples, seed: int) -> Path | None:
    if examples.key is None:
        return None
    return unfinished_folder() / f"fit-{work_key(type(head).__name__, head.settings, seed, examples.key)}.pt"


def _keep(checkpoint: Path, head: Head, optimiser: torch.optim.Optimizer, epochs: int) -> None:
    state = {"epochs": epochs, "head": head.state_dict(), "optimiser": optimiser.state_dict()}
    # A full or read-only cache must not cost the fit itself.
    with suppress(SkyshotError, RuntimeError), atomic(checkpoint) as draft:
        torch.save(state, draft)


def _resume(checkpoint: Path, head: Head, optimiser: torch.optim.Optimizer) -> int:
    """The number of epochs already done."""
    try:
        state = torch.load(checkpoint, map_location="cpu", weights_only=True)
    except OSError, RuntimeError, EOFError, pickle.UnpicklingError:
        return 0
    head.load_state_dict(state["head"])
    optimiser.load_state_dict(state["optimiser"])
    return state["epochs"]
