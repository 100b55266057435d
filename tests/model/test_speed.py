"""`--speed fast` describes the first encoder, and nothing else."""

import json
import pickle

import numpy as np
import open_clip
import pytest
import torch
from heads import features_of
from hypothesis import given
from hypothesis import strategies as st
from miniature import chip
from rasters import LABELS, mosaic, read_map, write_raster

from skyshot import Classifier, UsageError
from skyshot.encoders.precision import precision
from skyshot.encoders.weights import find_weights
from skyshot.model.chip_model import ChipModel
from skyshot.model.recipe import Recipe


@pytest.mark.downloads
@precision("float32")
def test_fast_equals_open_clip_at_a_smaller_size():
    image = chip("forest", 0, (64, 64))
    folder = find_weights("ViT-B/16").file.parent
    model, _, preprocess = open_clip.create_model_and_transforms(f"local-dir:{folder}", force_image_size=160)
    # The others go first, and must not leave their features under the same key.
    *others, ours = (
        features_of(Recipe(speed=speed).encoder_specs(tile)[0], [image]).embedding
        for speed, tile in [("exact", 64), ("fast", 256), ("fast", 64)]
    )
    with torch.no_grad():
        torch.testing.assert_close(
            ours, model.eval().encode_image(preprocess(image)[None]), atol=1e-4, rtol=0
        )
    assert not torch.allclose(*others, atol=0.01)


def test_fast_is_the_default_only_where_it_was_measured():
    assert Recipe(speed=None).for_tile(64).speed == "fast"
    assert Recipe(speed="exact").for_tile(64).speed == "exact"
    assert Recipe(speed=None).for_tile(65).speed == "exact"
    assert Recipe("frogdognet", speed=None).for_tile(64).speed == "exact"
    assert Recipe(backbone="ViT-B/32", speed=None).for_tile(64).speed == "exact"


@pytest.mark.parametrize("method", ["layer-probe", "applenet", "maple"])
def test_a_model_keeps_its_speed(mini, chips, tmp_path, method):
    settings = {} if method == "layer-probe" else {"epochs": 1}
    exact, fast = (
        Classifier(method, backbone=mini, settings=settings, speed=speed).fit(chips)
        for speed in (None, "fast")
    )
    expected = fast.predict_proba(chips / "test")
    assert not np.allclose(expected, exact.predict_proba(chips / "test"), atol=1e-5)
    fast.save(tmp_path / "m")
    for copy in (Classifier.load(tmp_path / "m"), pickle.loads(pickle.dumps(fast))):
        np.testing.assert_array_equal(copy.predict_proba(chips / "test"), expected)


def test_wrong_speeds_are_refused(cli, mini, mini_resnet, chips, tmp_path):
    assert cli("fit", chips, "--backbone", mini, "--speed", "fast", "-o", tmp_path / "m").status == 0
    assert cli("predict", chips, "--model", tmp_path / "m", "--speed", "fast").status == 0
    other = cli("predict", chips, "--model", tmp_path / "m", "--speed", "exact")
    assert (other.status, other.out) == (2, "") and "fitted with --speed fast" in other.err
    with pytest.raises(UsageError, match="exact"):
        Classifier(backbone=mini, speed="quick").fit(chips)
    with pytest.raises(UsageError, match="needs a vision transformer"):
        Classifier(backbone=mini_resnet, speed="fast").fit(chips)


def test_a_benchmark_is_exact_unless_asked(cli, mini, chips, tmp_path):
    results = {}
    for name, option in {"exact": [], "fast": ["--speed", "fast"]}.items():
        shown = cli(
            "benchmark", "few-shot", chips, "--backbone", mini, "--shots", 2, *option, "-o", tmp_path / name
        )
        (results[name],) = json.loads((tmp_path / name).read_text())
        assert results[name]["speed"] == name and ("speed=fast" in shown.out) == bool(option)
    assert results["exact"]["mean"] != results["fast"]["mean"], "one must not resume from the other"


def by_name(mini, speed):
    return Classifier("zero-shot", backbone=mini, settings={"glossary": False}, speed=speed).with_classes(
        LABELS
    )


def test_a_fast_map_follows_the_stride_that_was_asked(mini, tmp_path, monkeypatch):
    scene, features, counts = write_raster(tmp_path / "s.tif", mosaic()), ChipModel.features, {}
    for speed in ("exact", "fast"):
        model, seen = by_name(mini, speed), []
        model.map(scene, tmp_path / "plain.tif", tile=32, overwrite=True)  # The pace is timed once.
        with monkeypatch.context() as patch:
            patch.setattr(
                ChipModel, "features", lambda *a, seen=seen, **k: seen.extend(a[1]) or features(*a, **k)
            )
            model.map(scene, tmp_path / f"{speed}.tif", tile=32, stride=8)
        counts[speed] = len(seen)
    assert counts == {"exact": 13 * 21, "fast": 13 * 21}
    assert (read_map(tmp_path / "exact.tif")[0] == read_map(tmp_path / "fast.tif")[0]).mean() > 0.85


@given(st.integers(20, 90), st.integers(20, 90), st.integers(1, 20))
def test_a_fast_map_leaves_no_pixel_out(mini, tmp_path, height, width, stride):
    scene = write_raster(tmp_path / "s.tif", np.asarray(chip("beach", 1, (width, height))))
    by_name(mini, "fast").map(scene, tmp_path / "map.tif", tile=30, stride=stride, overwrite=True)
    assert read_map(tmp_path / "map.tif").all()
