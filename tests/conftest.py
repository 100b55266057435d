import contextlib
import io
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from hypothesis import HealthCheck, settings
from miniature import RESNET, make_backbone, make_folders

from skyshot.cli import main

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("SKYSHOT_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("SKYSHOT_DATA", str(tmp_path_factory.getbasetemp() / "no-data"))
    monkeypatch.setenv("COLUMNS", "200")


@pytest.fixture(scope="session", autouse=True)
def one_thread():
    # Miniature networks are faster on one thread, by far on a busy machine.
    torch.set_num_threads(1)


@pytest.fixture(scope="session")
def mini(tmp_path_factory):
    return make_backbone(tmp_path_factory.mktemp("mini-vit"), taught=True)


@pytest.fixture(scope="session")
def mini_resnet(tmp_path_factory):
    return make_backbone(tmp_path_factory.mktemp("mini-resnet"), RESNET, taught=True)


@pytest.fixture(scope="session")
def chips(tmp_path_factory):
    """Four classes, with six training and five test images each. Tests must not change it."""
    folder = tmp_path_factory.mktemp("chips")
    make_folders(folder / "train", 6)
    make_folders(folder / "test", 5, first_seed=100)
    return folder


@pytest.fixture(scope="session")
def real_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the samples of real data sets are not beside this checkout")
    return folder


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli():
    """Runs the command line in this process. Anything that would be a traceback fails the test."""

    def run(*arguments):
        out, err = io.StringIO(), io.StringIO()
        with (
            contextlib.redirect_stdout(out),
            contextlib.redirect_stderr(err),
            pytest.raises(SystemExit) as end,
        ):
            main([str(argument) for argument in arguments])
        return Outcome(end.value.code or 0, out.getvalue(), err.getvalue())

    return run
