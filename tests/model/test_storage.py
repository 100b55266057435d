import json
import os
import subprocess
import sys

import numpy as np
import pytest
from miniature import make_backbone
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from skyshot import Classifier, SkyshotError, UsageError


@pytest.fixture
def saved(tmp_path, chips):
    backbone = make_backbone(tmp_path / "weights")
    model = Classifier("frogdognet", backbone=backbone, settings={"epochs": 2, "views": 1}).fit(chips)
    model.save(tmp_path / "m.safetensors")
    return model, tmp_path / "m.safetensors"


def test_a_new_process_gives_the_same_probabilities(saved, chips, tmp_path):
    model, file = saved
    script = (
        "import sys, skyshot; print(skyshot.Classifier.load(sys.argv[1]).predict_proba(sys.argv[2]).tolist())"
    )
    environment = {**os.environ, "SKYSHOT_CACHE": str(tmp_path / "empty")}
    printed = subprocess.check_output([sys.executable, "-c", script, file, chips / "test"], env=environment)
    np.testing.assert_allclose(json.loads(printed), model.predict_proba(chips / "test"), atol=1e-5)


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[:-100],
        lambda content: content[:-3] + b"\1\2\3",
        lambda content: content.replace(b"forest", b"desert"),
    ],
)
def test_a_damaged_file_is_refused(saved, damage):
    _, file = saved
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(SkyshotError, match=r"m\.safetensors is damaged"):
        Classifier.load(file)


def test_a_newer_file_asks_for_an_upgrade(saved):
    _, file = saved
    about = json.loads(safe_open(file, "pt").metadata()["skyshot"]) | {"format_version": 99}
    save_file(load_file(file), file.with_name("newer"), {"skyshot": json.dumps(about)})
    with pytest.raises(SkyshotError, match=r"version 99.*Upgrade"):
        Classifier.load(file.with_name("newer"))


def test_other_weights_under_the_same_name_are_refused_and_moved_ones_found(saved, tmp_path, chips):
    model, file = saved
    expected = model.predict_proba(chips / "test")
    (tmp_path / "weights").rename(tmp_path / "moved")
    make_backbone(tmp_path / "weights", seed=5)
    with pytest.raises(SkyshotError, match="other weights"):
        Classifier.load(file)
    moved = Classifier.load(file, backbone=str(tmp_path / "moved"))
    np.testing.assert_array_equal(moved.predict_proba(chips / "test"), expected)


def test_no_output_replaces_the_weights_that_a_model_names(cli, saved, chips, tmp_path):
    (model, file), weights = saved, tmp_path / "weights" / "open_clip_model.safetensors"
    before = weights.read_bytes()
    assert cli("predict", chips, "--model", file, "-o", weights, "--overwrite").status == 2
    with pytest.raises(UsageError, match="one of the inputs"):
        model.save(weights)
    assert weights.read_bytes() == before


def test_only_prediction_settings_change_after_the_fit(saved, chips):
    model, file = saved
    changed = Classifier.load(file, settings={"test_context": "satellite photo of a"})
    assert not np.allclose(changed.predict_proba(chips / "test"), model.predict_proba(chips / "test"))
    with pytest.raises(UsageError, match="k cannot change"):
        Classifier.load(file, settings={"k": 10})


def test_a_failed_write_keeps_the_old_file(saved, monkeypatch):
    model, file = saved
    before = file.read_bytes()

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(SkyshotError, match="No space left"):
        model.add_classes(["quarry"]).save(file)
    assert file.read_bytes() == before
    assert sorted(each.name for each in file.parent.iterdir()) == ["m.safetensors", "weights"]


def test_a_second_encoder_is_found_from_any_folder_and_after_a_move(mini, chips, tmp_path, monkeypatch):
    make_backbone(tmp_path / "b")
    monkeypatch.chdir(tmp_path)
    Classifier(backbone=mini, settings={"second_encoder": "b"}).fit(chips).save("m")
    monkeypatch.chdir(chips)
    expected = Classifier.load(tmp_path / "m").predict_proba("test")
    moved = {"second_encoder": str((tmp_path / "b").rename(tmp_path / "c"))}
    np.testing.assert_array_equal(
        Classifier.load(tmp_path / "m", settings=moved).predict_proba("test"), expected
    )
