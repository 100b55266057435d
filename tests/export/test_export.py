import json
import os

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from miniature import COLOURS, chip
from PIL import Image

from skyshot import Classifier, SkyshotError
from skyshot.export import graph
from skyshot.imagery.views import View
from skyshot.methods import METHODS

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
onnxruntime = pytest.importorskip("onnxruntime")


def blends(size):
    """Chips between two classes, whose probabilities are far from 0 and 1."""
    labels = list(COLOURS)
    pairs = zip(labels, labels[1:] + labels[:1], strict=True)
    return np.stack([Image.blend(chip(one, 7, size), chip(other, 7, size), 0.5) for one, other in pairs])


@given(st.integers(1, 90), st.integers(1, 90), st.sampled_from(["whole", "centre"]))
def test_resizing_is_pillows(height, width, framing):
    # Pillow may take the two passes in either order, which matters only where one overshoots black or white.
    pixels = np.random.default_rng(height).integers(50, 206, (height, width, 3), np.uint8)
    ours = graph.squared(torch.from_numpy(pixels)[None], 32, framing == "centre")[0].numpy()
    gap = np.abs(ours - View(framing=framing).render(Image.fromarray(pixels), 32))
    assert gap.max() <= 2 and gap.mean() < 0.5


@pytest.mark.parametrize(
    ("method", "speed", "changes"),
    [
        ("layer-probe", "fast", {}),
        ("frogdognet", "exact", {"preprocessing": "published", "k": 100}),
        ("ship-prompt", "exact", {}),
    ],
)
def test_onnx_runtime_answers_as_the_model(cli, mini, mini_resnet, chips, tmp_path, method, speed, changes):
    quick = {"epochs": 5, "lr": 0.05, "views": 1, "prior_encoder": mini_resnet}
    settings = {key: quick[key] for key in quick if key in METHODS[method].settings_class.model_fields}
    model = Classifier(method, backbone=mini, speed=speed, settings=settings | changes).fit(chips)
    model.save(tmp_path / "m")
    result = cli("export", tmp_path / "m", "--add-classes", "quarry", "-o", tmp_path / "out" / "m.onnx")
    assert (result.status, result.out) == (0, ""), result.err
    (file,) = (tmp_path / "out").iterdir()
    assert b"skyshot/" not in file.read_bytes(), "no path of the machine that exported it"

    session, model = onnxruntime.InferenceSession(file), model.add_classes(["quarry"])
    assert json.loads(session.get_modelmeta().custom_metadata_map["labels"]) == model.classes_.tolist()
    own = (24, 24) if speed == "fast" else (32, 32)
    # Any other size is resized, which may round a pixel the other way.
    for pixels, gap in ((blends(own), 1e-4), (blends((70, 41))[:1], 0.02), (blends((20, 25)), 0.02)):
        (probabilities,) = session.run(["probabilities"], {"pixels": pixels})
        np.testing.assert_allclose(probabilities, model.predict_proba(list(pixels)), atol=gap)
    assert cli("export", tmp_path / "m", "-o", tmp_path / "m", "--overwrite").status == 2


def test_a_file_that_answers_otherwise_is_not_kept(mini, chips, tmp_path, monkeypatch):
    right = graph.squared
    monkeypatch.setattr(graph, "squared", lambda *arguments: 255 - right(*arguments))
    with pytest.raises(SkyshotError, match="differ from the model's"):
        Classifier("linear-probe", backbone=mini).fit(chips).export(tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())
