import itertools
import subprocess
import sys
from pathlib import Path

import pytest

from skyshot.support.errors import SkyshotError
from skyshot.support.files import atomic, atomic_set, check_output

OTHER_RUN = """
import sys, pathlib, skyshot.support.files as files
path = pathlib.Path(sys.argv[1])
files.check_output(path, True)
with files.atomic(path) as draft:
    draft.write_text("theirs")
"""


def contents(folder):
    return {file.name: file.read_text() for file in folder.iterdir()}


def replace_all(paths, stale=()):
    for path in paths:
        check_output(path, True)
    with atomic_set(paths, stale) as drafts:
        for draft in drafts:
            draft.write_text("new")


@pytest.fixture(params=["links", "no links"])
def disk(request, monkeypatch):
    def refuse(*_):
        raise PermissionError(1, "Operation not permitted")

    if request.param == "no links":
        monkeypatch.setattr(Path, "hardlink_to", refuse)


@pytest.mark.parametrize("overwrite", [False, True])
def test_two_runs_on_one_output_keep_both_results(tmp_path, overwrite, disk):
    path = tmp_path / "out.csv"
    if overwrite:
        path.write_text("old")
    check_output(path, overwrite)
    subprocess.run([sys.executable, "-c", OTHER_RUN, path], check=True)
    with pytest.raises(SkyshotError, match="another run") as error, atomic(path) as draft:
        draft.write_text("ours")
    (kept,) = tmp_path.glob("out-*.csv")
    assert contents(tmp_path) == {"out.csv": "theirs", kept.name: "ours"} and str(kept) in str(error.value)


def test_a_name_that_is_taken_at_the_last_instant_is_not_replaced(tmp_path, monkeypatch):
    link = Path.hardlink_to
    monkeypatch.setattr(Path, "hardlink_to", lambda name, file: (name.write_text("theirs"), link(name, file)))
    with pytest.raises(SkyshotError, match="another run"):
        replace_all([tmp_path / "map.tif", tmp_path / "map.qml"])
    assert (tmp_path / "map.tif").read_text() == "theirs"
    assert len({file.stem for file in tmp_path.glob("map-*")}) == 1 and len(contents(tmp_path)) == 3


@pytest.mark.parametrize("existing", [(), ("a.tif",), ("a.tif", "a.qml", "a.csv", "a.ovr")])
def test_files_are_replaced_all_or_none_whichever_step_fails(tmp_path, monkeypatch, existing, disk):
    for name in existing:
        (tmp_path / name).write_text("old")
    before, paths = contents(tmp_path), [tmp_path / name for name in ("a.tif", "a.qml", "a.csv")]

    def failing(real, steps, bad):
        def step(*arguments):
            # A kill at this moment would leave no new file beside an old one.
            assert len({file.read_text() for file in tmp_path.glob("a.*")}) <= 1
            if next(steps) == bad:
                raise KeyboardInterrupt
            return real(*arguments)

        return step

    for bad in itertools.count():
        with monkeypatch.context() as patch:
            steps = itertools.count()
            for name in ("replace", "hardlink_to"):
                patch.setattr(Path, name, failing(getattr(Path, name), steps, bad))
            try:
                replace_all(paths, [tmp_path / "a.ovr"])
                break
            except KeyboardInterrupt:
                assert contents(tmp_path) == before
    assert bad >= 3 and contents(tmp_path) == {path.name: "new" for path in paths}
