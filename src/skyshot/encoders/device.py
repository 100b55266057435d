"""Where networks run, and how work is shared between cores."""

import os
import platform
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from itertools import chain, islice

import numpy as np
import torch

from skyshot.support.errors import UsageError

MAX_WORKERS = 8
LARGEST_BATCH = 128
# What a picture takes on its way through a tower up to ViT-L's size, with every block's tokens kept.
BYTES_A_PICTURE = 32e6


def best_device() -> torch.device:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    usable = [name for name, there in present.items() if there]
    chosen = os.environ.get("SKYSHOT_DEVICE") or usable[0]
    if chosen not in usable:
        raise UsageError(f"SKYSHOT_DEVICE is {chosen!r}, but this machine has only {', '.join(usable)}.")
    return torch.device(chosen)


def hardware() -> str:
    """This machine, in words."""
    device = best_device()
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    cpu = f"{os.cpu_count()} {platform.machine()} cores ({torch.backends.cpu.get_cpu_capability()})"
    return cpu if device.type == "cpu" else f"{cpu} with MPS"


@cache
def batch_size(device: torch.device) -> int:
    if device.type != "cuda":
        # On a CPU, a batch whose activations stay near the core is fastest.
        return 4 if device.type == "cpu" else 64
    # The jobs in flight share half of what is free, and the weights have the rest.
    share = torch.cuda.mem_get_info(device)[0] / 2 / _jobs_in_flight(device)
    return max(1, min(LARGEST_BATCH, int(share / BYTES_A_PICTURE)))


def upload(pixels: np.ndarray, device: torch.device) -> torch.Tensor:
    """From pinned memory, a copy to a GPU does not hold up the thread that asks for it."""
    tensor = torch.from_numpy(pixels)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def _jobs_in_flight(device: torch.device) -> int:
    cores = min(torch.get_num_threads(), MAX_WORKERS)
    return {"cpu": cores, "cuda": max(2, cores)}.get(device.type, 1)


def parallel_map[Job, Result](
    work: Callable[[Job], Result], jobs: Iterable[Job], device: torch.device
) -> Iterator[Result]:
    """Map in order, with a few jobs in flight and never all of them in memory.

    On a CPU, giving each core its own batch beats splitting every operation between cores. On CUDA,
    one job's decoding overlaps another's arithmetic. MPS is not safe between threads.
    """
    cores = torch.get_num_threads()
    jobs = iter(jobs)
    first = list(islice(jobs, _jobs_in_flight(device)))
    workers = len(first)
    if workers < 2:
        yield from map(work, chain(first, jobs))
        return

    def share_cores() -> None:
        torch.get_num_threads()  # Torch sets up a thread on its first call, which would undo the next line.
        torch.set_num_threads(max(1, cores // workers))

    pool = ThreadPoolExecutor(workers, initializer=share_cores)
    running: deque[Future[Result]] = deque()
    try:
        for job in chain(first, jobs):
            running.append(pool.submit(copy_context().run, work, job))
            if len(running) > 2 * workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)
