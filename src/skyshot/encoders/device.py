"""Where networks run, and how work is shared between cores."""

import os
import platform
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from itertools import chain, islice
from typing import TypeVar

import torch

from skyshot.support.errors import UsageError

Job = TypeVar("Job")
Result = TypeVar("Result")

MAX_WORKERS = 8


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


def batch_size(device: torch.device) -> int:
    # On a CPU, a batch whose activations stay near the core is fastest.
    return 4 if device.type == "cpu" else 64


def side_by_side(
    work: Callable[[Job], Result], jobs: Iterable[Job], device: torch.device
) -> Iterator[Result]:
    """Map in order, with a few jobs in flight and never all of them in memory.

    On a CPU, giving each core its own batch beats splitting every operation between cores. On CUDA,
    one job's decoding overlaps another's arithmetic. MPS is not safe between threads.
    """
    cores = torch.get_num_threads()
    jobs = iter(jobs)
    first = list(islice(jobs, {"cpu": min(cores, MAX_WORKERS), "cuda": 3}.get(device.type, 1)))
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
