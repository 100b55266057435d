import csv
import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from skyshot import Classifier, UsageError
from skyshot.benchmark import protocols
from skyshot.methods import METHODS

QUICK = ["--method", "frogdognet", "--set", "epochs=25", "--set", "views=1"]


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.fixture
def model(cli, chips, mini, tmp_path):
    result = cli("fit", chips, "-o", tmp_path / "m.safetensors", "--backbone", mini, *QUICK)
    assert (result.status, result.out) == (0, "")
    assert "storage tank" in result.err
    return tmp_path / "m.safetensors"


def test_help_imports_nothing_heavy():
    script = "import sys, skyshot.cli; print(sorted({'torch', 'numpy', 'sklearn', 'PIL'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def test_predict_writes_csv(cli, chips, model):
    result = cli("predict", chips / "test", "--model", model, "--top", 2)
    assert result.status == 0 and result.out.startswith("path,label,confidence,label_2,confidence_2\n")
    assert [row["label"] for row in rows(result.out)] == [
        Path(row["path"]).parent.name for row in rows(result.out)
    ]
    assert len(rows(result.out)) == 20


def test_one_bad_file_costs_only_itself(cli, chips, model, tmp_path):
    folder = shutil.copytree(chips / "test" / "river", tmp_path / "in")
    for suffix in ("jpg", "png", "tif"):
        Image.open(folder / "100.png").save(cut := folder / f"0cut.{suffix}")
        cut.write_bytes(cut.read_bytes()[:-150])
    (folder / "empty.jpg").touch()
    header = (folder / "100.png").read_bytes()
    (folder / "short.png").write_bytes(header[:11] + b"\5" + header[12:])
    result = cli("predict", folder, "gone.png", "--model", model, "-o", tmp_path / "out.csv")
    assert result.status == 1
    assert all(
        name in result.err
        for name in ("0cut.jpg", "0cut.png", "0cut.tif", "empty.jpg", "short.png", "gone.png")
    )
    assert [row["label"] for row in rows((tmp_path / "out.csv").read_text())] == ["river"] * 5


def test_a_bad_training_image_stops_the_fit(cli, chips, mini, tmp_path):
    folder = shutil.copytree(chips / "train", tmp_path / "in")
    (folder / "river" / "bad.png").write_text("no image")
    result = cli("fit", folder, "-o", tmp_path / "m", "--backbone", mini)
    assert result.status == 1 and "bad.png" in result.err and not (tmp_path / "m").exists()


def test_labels_and_paths_stay_text_in_a_spreadsheet(cli, chips, mini, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(chips / "test" / "river" / "100.png", "=1+1.png")
    [row] = rows(cli("predict", "=1+1.png", "--classes", "=SUM(A1),@[b]", "--top", 2, "--backbone", mini).out)
    assert {row["label"], row["label_2"]} == {"'=SUM(A1)", "'@[b]"}
    assert row["path"] == "./=1+1.png"


def test_evaluate_leaves_out_what_was_fitted_on(cli, chips, model, tmp_path):
    folder = shutil.copytree(chips / "test", tmp_path / "mixed")
    Image.open(chips / "train" / "river" / "0.png").save(folder / "river" / "renamed.bmp")
    summary = json.loads(cli("evaluate", folder, "--model", model, "--json").out)
    assert (summary["n"], summary["left_out_fitted_on"], summary["accuracy"]) == (20, 1, 100)
    result = cli("evaluate", chips / "train", "--model", model)
    assert result.status == 1 and "fitted on all 24" in result.err


def test_evaluate_agrees_with_predict_at_every_level(cli, chips, mini, tmp_path):
    groups = {"beach": "dry", "forest": "dry", "river": "wet", "storage_tank": "built"}
    (tmp_path / "c.csv").write_text("label,primary\n" + "".join(f"{k},{v}\n" for k, v in groups.items()))
    common = ["--classes", tmp_path / "c.csv", "--backbone", mini]
    summary = json.loads(cli("evaluate", chips, "--json", *common).out)
    for key, level, truth in ("accuracy", [], str), ("primary_accuracy", ["--level", "primary"], groups.get):
        answers = rows(cli("predict", chips / "test", *common, *level).out)
        assert summary[key] == pytest.approx(
            5 * sum(r["label"] == truth(Path(r["path"]).parent.name) for r in answers)
        )


def test_no_file_is_replaced_unasked_and_no_input_ever(cli, chips, model, tmp_path):
    (tmp_path / "out.csv").write_text("mine")
    (tmp_path / "link").symlink_to(model)
    command, before = ["predict", chips / "test", "--model", model, "-o"], model.read_bytes()
    assert cli(*command, tmp_path / "out.csv").status == 2
    assert (tmp_path / "out.csv").read_text() == "mine"
    assert cli(*command, tmp_path / "link", "--overwrite").status == 2
    assert model.read_bytes() == before
    assert cli(*command, tmp_path / "out.csv", "--overwrite").status == 0
    assert len(rows((tmp_path / "out.csv").read_text())) == 20


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--method", "frogdog"], "Did you mean 'frogdognet'"),
        (["--method", "frogdognet", "--set", "epoch=3"], "Did you mean 'epochs'"),
        (["--method", "ship-prompt", "--set", "epochs=0"], "epochs cannot be '0'"),
        (["--method", "frogdognet", "--set", "lr=nan"], "lr cannot be"),
        (["--set", "epochs"], "KEY=VALUE"),
        (["--backbone", "ViT-B/17"], "Did you mean 'ViT-B/16'"),
        (["--classes", "river"], "at least two"),
        (["--classes", "gone.csv"], "does not exist"),
    ],
)
def test_a_wrong_call_exits_with_2(cli, chips, tmp_path, arguments, message):
    result = cli("fit", chips, "-o", tmp_path / "m", *arguments)
    assert result.status == 2 and message in result.err and not (tmp_path / "m").exists()


def test_base_to_new_agrees_with_fit_and_evaluate(cli, chips, mini, tmp_path, monkeypatch):
    command = ["benchmark", "base-to-new", chips, "--backbone", mini, "--shots", 6, "--seeds", "1,2", *QUICK]
    assert cli(*command, "-o", tmp_path / "r.json").status == 0
    [result] = json.loads((tmp_path / "r.json").read_text())
    assert (result["protocol"], result["method"], result["shots"]) == ("base-to-new", "frogdognet", 6)
    first, second = result["runs"]
    base, new = result["mean"]["base"], result["mean"]["new"]
    assert result["mean"]["hm"] == pytest.approx(2 * base * new / (base + new))
    assert result["std"]["new"] == pytest.approx(abs(first["new"] - second["new"]) / 2)

    cli(
        "fit",
        chips,
        "-o",
        tmp_path / "m",
        "--backbone",
        mini,
        "--shots",
        6,
        "--classes",
        "beach,forest",
        *QUICK,
    )

    def measure(classes):
        return json.loads(
            cli("evaluate", chips, "--model", tmp_path / "m", "--classes", classes, "--json").out
        )

    assert first["base"] == measure("beach,forest")["accuracy"]
    assert first["new"] == measure("river,storage_tank")["accuracy"]
    joint = measure("beach,forest,river,storage_tank")["per_class"]
    assert first["joint_new"] == pytest.approx((joint["river"] + joint["storage_tank"]) / 2)

    monkeypatch.setitem(
        protocols.PROTOCOLS, "base-to-new", lambda trial: pytest.fail("a finished run ran again")
    )
    cli(*command, "-o", tmp_path / "again.json")
    assert (tmp_path / "again.json").read_text() == (tmp_path / "r.json").read_text()


def test_few_shot_has_a_result_for_each_combination(cli, chips, mini, tmp_path):
    arguments = [
        "--method",
        "zero-shot",
        "--shots",
        1,
        "--shots",
        2,
        "--seeds",
        1,
        "--backbone",
        mini,
        *QUICK,
    ]
    assert cli("benchmark", "few-shot", chips, "-o", tmp_path / "r.json", *arguments).status == 0
    results = json.loads((tmp_path / "r.json").read_text())
    found = [(each["method"], each["shots"], len(each["runs"][0]["drawn"])) for each in results]
    assert found == [("zero-shot", 1, 4), ("zero-shot", 2, 8), ("frogdognet", 1, 4), ("frogdognet", 2, 8)]
    assert set(results[0]["mean"]) == {"accuracy", "calibration_error"}


def test_methods_and_cache(cli, model):
    assert all(name in cli("methods").out for name in METHODS)
    assert "350" in cli("methods", "frogdognet").out
    assert "\n0 entries" not in cli("cache").out
    assert "\n0 entries" in cli("cache", "--clear").out


def test_demo_leaves_a_picture_and_a_model(cli, mini, tmp_path):
    assert cli("demo", "--out", tmp_path, "--backbone", mini).status == 0
    assert Image.open(tmp_path / "demo.png").width > 1000
    assert cli("predict", tmp_path / "demo.png", "--model", tmp_path / "model.safetensors").status == 0
    assert cli("demo", "--out", tmp_path, "--backbone", mini).status == 2


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="this system has no named pipes")
def test_a_pipe_or_device_is_never_replaced(cli, chips, model, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    assert cli("predict", chips / "test", "--model", model, "-o", pipe, "--overwrite").status == 2
    with pytest.raises(UsageError, match="pipe"):
        Classifier.load(model).save(pipe)
    assert pipe.is_fifo()


def test_a_process_that_loads_open_clip_ends_without_noise(chips, mini):
    image = next(chips.rglob("*.png"))
    command = [sys.executable, "-m", "skyshot", "predict", image, "--classes", "a,b", "--backbone", mini]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
