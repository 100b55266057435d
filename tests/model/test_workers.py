"""What reaches a worker, on a cluster of threads on loopback."""

import operator
import pickle

import pytest
import torch

from skyshot import Classifier, SkyshotError
from skyshot.encoders.device import parallel_map
from skyshot.encoders.precision import asked_precision, precision
from skyshot.methods.training import TrainedHead
from skyshot.model.workers import on_cluster

# Asks when it is advanced. A worker could not unpickle a function of this file.
ASKING = iter(asked_precision, None)


@pytest.fixture
def cluster():
    distributed = pytest.importorskip("distributed", reason="the dask extra is not installed")
    loopback = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **loopback) as cluster:
        yield cluster


def test_a_jobs_own_error_is_not_blamed_on_the_cluster(cluster):
    with pytest.raises(ZeroDivisionError):
        list(on_cluster(cluster.scheduler_address, operator.truediv, 1, [1, 0]))


def test_the_precision_reaches_workers_and_their_threads(cluster):
    torch.set_num_threads(2)
    try:
        for name in ("float32", "auto"):
            with precision(name):
                (asked,) = on_cluster(cluster.scheduler_address, operator.call, next, [ASKING])
                assert asked == name
                assert set(parallel_map(lambda _: asked_precision(), range(4), torch.device("cpu"))) == {name}
    finally:
        torch.set_num_threads(1)


def test_a_closed_client_is_named(cluster, monkeypatch):
    import distributed

    clients, connect = [], distributed.Client
    monkeypatch.setattr(distributed, "Client", lambda *a, **k: clients.append(connect(*a, **k)) or clients[0])

    def jobs():
        yield 1
        clients[0].close()
        yield 2

    with pytest.raises(SkyshotError, match="Run again"):
        list(on_cluster(cluster.scheduler_address, operator.add, 1, jobs()))


@pytest.mark.filterwarnings("ignore:.*meta parameter")
@pytest.mark.parametrize("method", ["coop", "frogdognet", "clip-adapter", "maple"])
def test_a_trained_head_lands_on_the_device_of_the_machine_that_opens_it(mini, chips, monkeypatch, method):
    head = Classifier(method, backbone=mini, shots=1, settings={"epochs": 1}).fit(chips).model_.head
    packed = pickle.dumps(head)
    # Torch's meta device stands in for a GPU. It holds no values, so the towers stay on the CPU.
    monkeypatch.setattr(TrainedHead, "device", torch.device("meta"))
    devices = {tensor.device.type for tensor in pickle.loads(packed).state_dict().values()}
    assert devices == {"meta"}
