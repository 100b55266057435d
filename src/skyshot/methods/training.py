"""The one loop that trains every method that learns by gradient, and resumes it after an interruption."""

import pickle
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from skyshot.datasets.labelled import Labelled
from skyshot.encoders.image import Picture
from skyshot.imagery.chips import Chip
from skyshot.methods.base import Features, Method
from skyshot.support.errors import SkyshotError
from skyshot.support.files import atomic, unfinished_folder
from skyshot.support.progress import log, progress
from skyshot.support.version import work_key

Loss = Callable[[Features, Tensor], Tensor]
Batches = Callable[[int], Callable[[Tensor], Features]]
"""From an epoch, and then from rows of the training images, to the features of one view of each."""

# In half precision small gradients vanish unless the loss is scaled. A scale that grows would overflow now
# and then and skip a step, and a short fit has none to spare.
LOSS_SCALE = 256.0


class TrainedMethod(Method):
    done = 0.0
    """The share of the training steps that are behind."""

    @abstractmethod
    def loss(self) -> Loss:
        """Prepare the loss of a batch's features and their positions among the seen classes."""

    def optimiser(self) -> torch.optim.Optimizer:
        return self.settings.optimiser(self.parameters())

    def batches(self, data: Labelled, seed: int, epochs: int) -> Batches:
        if self.settings.preprocessing == "published":
            return lambda epoch: (
                lambda rows: self.features(self.fresh_crops(data, rows, seed * epochs + epoch), cached=False)
            )
        count, views = len(data.chips), self.settings.views
        bank = self.features(bank_of_views(self, data.chips))

        def draw(epoch: int) -> Callable[[Tensor], Features]:
            chosen = torch.randint(views, (count,)) * count + torch.arange(count)
            return lambda rows: {name: values[chosen[rows]] for name, values in bank.items()}

        return draw

    def fresh_crops(self, data: Labelled, rows: Tensor, number: int) -> list[Picture]:
        view = replace(self.view, min_area=self.settings.min_crop, crop=number)
        return [(data.chips[row], view) for row in rows.tolist()]

    def fit(self, data: Labelled, seed: int, unlabelled: Sequence[Chip] = ()) -> None:
        device, targets = self.backbone.device, torch.tensor(data.targets)
        settings, steps = self.settings.for_data(data.targets), self.settings.steps(len(targets))
        loss_of, optimiser = self.loss(), self.optimiser()
        scaler = torch.amp.GradScaler(
            init_scale=LOSS_SCALE, growth_interval=2**31 - 1, enabled=device.type == "cuda"
        )
        batches = self.batches(data, seed, settings.epochs)
        checkpoint = _checkpoint_file(self, data, seed, unlabelled)
        if first := _resume(checkpoint, self, optimiser):
            log.info(f"Resuming an interrupted fit after epoch {first} of {settings.epochs}.")
        self.train()
        with progress("Training", (settings.epochs - first) * steps) as advance:
            for epoch in range(first, settings.epochs):
                # Each epoch has its own seed, so that a resumed fit draws what an unbroken one would.
                with seeded(seed * 100_003 + epoch):
                    features_of = batches(epoch)
                    for step, rows in enumerate(
                        torch.randperm(len(targets)).split(settings.batch_size)[:steps]
                    ):
                        self.done = (epoch + step / steps) / settings.epochs
                        for group in optimiser.param_groups:
                            group["lr"] = settings.rate(epoch + step / steps)
                        batch = {name: values.to(device) for name, values in features_of(rows).items()}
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


def bank_of_views(method: Method, chips: Sequence[Chip]) -> list[Picture]:
    """Every chip as it is, then every chip's first crop, and so on.

    The crops do not depend on the seed, so that seeds, methods and ablations share them in the cache.
    """
    view = replace(method.view, min_area=method.settings.min_crop)
    return [
        (chip, replace(view, crop=number or None))
        for number in range(method.settings.views)
        for chip in chips
    ]


def _checkpoint_file(method: Method, data: Labelled, seed: int, unlabelled: Sequence[Chip]) -> Path:
    images = data.content(), [chip.digest for chip in unlabelled]
    key = work_key(type(method).__name__, method.settings, seed, method.encoder_keys, images)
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
    return state["epochs"]
