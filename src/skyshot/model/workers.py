"""Spreads jobs over the workers of a Dask cluster. They call the same functions as a local run."""

import pickle
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from typing import Any
from uuid import uuid4

from skyshot.encoders.precision import asked_precision, precision
from skyshot.support.errors import SkyshotError, UsageError, first_line
from skyshot.support.progress import log
from skyshot.support.version import work_key

JOBS_A_THREAD = 4
CONNECT_SECONDS = 15


def on_cluster[Shared, Job, Result](
    address: str, work: Callable[[Shared, Job], Result], shared: Shared, jobs: Iterable[Job]
) -> Iterator[Result]:
    """Results in order. Each worker unpacks `shared`, which holds the model, only once."""
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise UsageError(
            "`scheduler=` needs Dask. Install skyshot with its extra: pip install '.[dask]'."
        ) from None
    # A new key for every run: the same paths may hold other pixels by now.
    packed, key, asked = pickle.dumps(shared), uuid4().hex, asked_precision()
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise SkyshotError(
            f"No Dask scheduler answers at {address} ({first_line(error)}). Start one."
        ) from error
    with client:
        if not client.nthreads():
            log.warning(f"The scheduler at {address} has no workers yet. Waiting for one.")
        # As a task, it can be made again if every worker that holds it dies. Scattered data cannot.
        payload = client.submit(bytes, packed, key=f"skyshot-model-{key}")
        running: deque[Any] = deque()
        try:
            for job in jobs:
                # Packed by hand, since Dask would search tuples and lists for tasks of its own.
                task = pickle.dumps((work, job, asked))
                running.append(client.submit(_run, work_key(), key, payload, task, pure=False))
                while len(running) > JOBS_A_THREAD * max(1, sum(client.nthreads().values())):
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        except Exception as error:
            # A client that has lost its scheduler raises a class of its own only in later releases of Dask.
            if client.status == "running" and not isinstance(error, KilledWorker | CancelledError | OSError):
                raise
            raise SkyshotError(
                f"The cluster at {address} failed ({first_line(error)}). Run again."
            ) from error


_unpacked: dict[str, Any] = {}
_unpacking = threading.Lock()


def _run(version: str, key: str, packed: bytes, task: bytes) -> Any:
    if version != work_key():
        raise SkyshotError("A worker has another version of skyshot. Install the same one everywhere.")
    with _unpacking:
        if key not in _unpacked:
            _unpacked.clear()
            _unpacked[key] = pickle.loads(packed)
        shared = _unpacked[key]
    work, job, asked = pickle.loads(task)
    with precision(asked):
        return work(shared, job)
