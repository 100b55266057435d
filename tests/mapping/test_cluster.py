"""A real scheduler and two worker processes on loopback."""

import json
import os
import subprocess
import sys
import time

import numpy as np
import pytest
from rasters import TRUTH, mosaic, read_map, write_raster

from skyshot.mapping.journal import Journal
from skyshot.support.cache import Cache

distributed = pytest.importorskip("distributed", reason="the dask extra is not installed")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    environment = {
        **os.environ,
        "SKYSHOT_CACHE": str(folder),
        "SKYSHOT_DEVICE": "cpu",
        "OMP_NUM_THREADS": "1",
    }
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=0, **loopback) as scheduler,
        distributed.Client(scheduler) as client,
    ):
        command = [sys.executable, "-m", "distributed.cli.dask_worker", scheduler.scheduler_address]
        options = ["--nthreads=1", "--no-nanny", "--no-dashboard", "--host=127.0.0.1"]
        workers = [subprocess.Popen([*command, *options], cwd=folder, env=environment) for _ in range(2)]
        try:
            client.wait_for_workers(2, timeout=120)
            yield scheduler.scheduler_address, workers, client
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


def test_predict_and_benchmark_give_the_local_result(cli, cluster, mini, chips, tmp_path, monkeypatch):
    monkeypatch.chdir(chips)
    remote = ["--scheduler", cluster[0]]
    cli("fit", ".", "-o", tmp_path / "m", "--backbone", mini)
    predict = ["predict", *["test"] * 8, "gone.png", "--model", tmp_path / "m"]
    there, here = cli(*predict, *remote), cli(*predict)
    assert (there.status, there.out) == (1, here.out) and "gone.png" in there.err

    benchmark = ["benchmark", "base-to-new", ".", "--backbone", mini, "--shots", 2, "-o"]
    assert cli(*benchmark, tmp_path / "there.json", *remote).status == 0
    Cache().clear()
    cli(*benchmark, tmp_path / "here.json")
    assert json.loads((tmp_path / "there.json").read_text()) == json.loads(
        (tmp_path / "here.json").read_text()
    )


def test_a_pixel_map_gives_the_local_result(cli, cluster, mini, tmp_path):
    scene = write_raster(tmp_path / "s.tif", mosaic())
    command = ["map", scene, "--classes", "beach,forest,river", "--backbone", mini, "-o"]
    assert cli(*command, tmp_path / "there.tif", "--scheduler", cluster[0]).status == 0
    cli(*command, tmp_path / "here.tif")
    np.testing.assert_array_equal(read_map(tmp_path / "there.tif"), read_map(tmp_path / "here.tif"))


def test_map_gives_the_local_result_even_if_a_worker_dies(cli, cluster, mini, tmp_path, monkeypatch):
    address, workers, client = cluster
    scene = write_raster(tmp_path / "s.tif", mosaic(np.tile(TRUTH, (3, 3))))
    command = [
        "map",
        scene,
        "--classes",
        "beach,forest,river",
        "--backbone",
        mini,
        "--tile",
        32,
        "--stride",
        24,
        "-o",
    ]
    cli(*command, tmp_path / "here.tif")
    assert cli(*command, tmp_path / "both.tif", "--scheduler", address).status == 0
    add = Journal.add

    def add_then_kill(journal, scene, row, *rest):
        if row == 4:
            workers[0].kill()
            time.sleep(0.1)
        add(journal, scene, row, *rest)

    monkeypatch.setattr(Journal, "add", add_then_kill)
    assert cli(*command, tmp_path / "one.tif", "--scheduler", address).status == 0
    assert len(client.nthreads()) == 1
    for name in ("both.tif", "one.tif"):
        np.testing.assert_array_equal(read_map(tmp_path / name), read_map(tmp_path / "here.tif"))
