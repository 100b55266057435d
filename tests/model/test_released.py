"""Model files that the releases wrote open with the answers that those releases gave."""

import json
import lzma
import shutil
from pathlib import Path

import numpy as np
import pytest
from miniature import chip

from skyshot import Classifier, SkyshotError

FIRST = ["probe", "deep", "ship"]
FILES = [f"format-1-{name}" for name in FIRST] + [
    f"format-2-{name}" for name in (*FIRST, "pooled", "frog", "tip", "maple")
]


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """Miniature weights, chips, the models that were fitted on them, and their probabilities."""
    folder = tmp_path_factory.mktemp("released")
    shutil.unpack_archive(Path(__file__).with_name("released-models.tar.xz"), folder)
    return folder


@pytest.mark.parametrize("name", FILES)
def test_keeps_its_answers_and_knows_its_training_images(released, name, tmp_path, monkeypatch):
    monkeypatch.chdir(released)
    then = json.loads(Path("answers.json").read_text())[f"{name}.safetensors"]
    Classifier.load(f"{name}.safetensors").save(tmp_path / "saved again")
    for file in (f"{name}.safetensors", tmp_path / "saved again"):
        model = Classifier.load(file)
        np.testing.assert_allclose(
            model.predict_proba(f"{then['data']}/test"), then["probabilities"], atol=1e-3
        )
        assert model.evaluate(then["data"])["n"] == 3
        with pytest.raises(SkyshotError, match="fitted on all 9"):
            model.evaluate(f"{then['data']}/train")


@pytest.mark.downloads
def test_a_model_on_real_weights_keeps_its_answers(tmp_path):
    packed = Path(__file__).with_name("released-model.safetensors.xz")
    (tmp_path / "old").write_bytes(lzma.decompress(packed.read_bytes()))
    # Its chips are small enough that a new fit would be fast.
    model = Classifier.load(tmp_path / "old").set_params(precision="float32")
    probabilities = model.predict_proba([chip("river", 5), chip("storage_tank", 5)])
    np.testing.assert_allclose(
        probabilities, [[0.14776, 0.03541, 0.81683], [0.22214, 0.02861, 0.74925]], atol=1e-3
    )
