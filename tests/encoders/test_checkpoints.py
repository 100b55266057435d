"""Checkpoints that come without a configuration."""

import io
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import open_clip
import pytest
import torch
from heads import features_of
from miniature import TEXT, VIT, chip
from open_clip.pretrained import _PRETRAINED
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from skyshot import Classifier, SkyshotError, UsageError
from skyshot.encoders.backbone import open_backbone
from skyshot.encoders.normalisation import recorded_normalisation
from skyshot.encoders.weights import find_weights, fingerprint_of
from skyshot.model.storage import _checksum

IMAGES = [chip("forest", 0), chip("river", 1)]
HALVES = {"mean": (0.5, 0.5, 0.5), "std": (0.5, 0.5, 0.5), "quick_gelu": True}


def embeddings(backbone):
    return features_of(backbone.name, IMAGES).embedding


@pytest.fixture
def bare_checkpoint(mini, tmp_path):
    """Saved as SkyCLIP's are, for an architecture that open_clip knows by name."""
    config = tmp_path / "Mini-8.json"
    config.write_text(json.dumps({"embed_dim": 64, "vision_cfg": VIT, "text_cfg": TEXT}))
    open_clip.add_model_config(config)
    weights = load_file(Path(mini, "open_clip_model.safetensors"))
    torch.save({"state_dict": {f"module.{k}": v for k, v in weights.items()}}, tmp_path / "epoch_20.pt")
    return tmp_path / "epoch_20.pt"


def test_the_activation_is_never_guessed(mini, bare_checkpoint):
    for name in (str(bare_checkpoint), f"Mini-8={bare_checkpoint}"):
        with pytest.raises(UsageError, match="activation"):
            open_backbone(name)
    quick, plain = (open_backbone(f"Mini-8-{kind}={bare_checkpoint}") for kind in ("quickgelu", "gelu"))
    torch.testing.assert_close(embeddings(quick), embeddings(open_backbone(mini)))
    assert not torch.allclose(embeddings(plain), embeddings(quick), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "file", "architecture", "quick"),
    [
        ("{}", "RemoteCLIP-RN50.pt", "RN50", True),
        ("{}", "RS5M_ViT-B-32.pt", "ViT-B-32", True),
        ("{}", "RS5M_ViT-H-14.pt", "ViT-H-14", False),
        ("SkyCLIP-ViT-L-14={}", "epoch_20.pt", "ViT-L-14", True),
        ("SkyCLIP-ViT-B-32={}", "epoch_20.pt", "ViT-B-32", False),
    ],
)
def test_remote_sensing_checkpoints_carry_their_activation(tmp_path, name, file, architecture, quick):
    (tmp_path / file).touch()
    weights = find_weights(name.format(tmp_path / file))
    assert (weights.architecture, weights.quick_gelu) == (architecture, quick)
    assert find_weights(weights.name) == weights
    assert architecture in open_clip.list_models()


def test_a_damaged_checkpoint_is_named(bare_checkpoint):
    bare_checkpoint.write_bytes(bare_checkpoint.read_bytes()[:5000])
    with pytest.raises(SkyshotError, match=r"epoch_20\.pt"):
        embeddings(open_backbone(f"Mini-8-gelu={bare_checkpoint}"))


@pytest.mark.parametrize(
    ("kind", "mean", "deviation"),
    [
        ("ViT-L-14-gelu:laion2b_s32b_b82k", 0.5, 0.5),
        ("ViT-L-14-gelu:datacomp_xl_s13b_b90k", 0.4815, 0.2686),
        ("ViT-L-14-quickgelu", 0.4815, 0.2686),
        ("SkyCLIP-ViT-L-14", 0.4815, 0.2686),
        ("ViT-B-32-gelu", 0.4815, 0.2686),
        ("ViT-S-16-gelu", 0.4815, 0.2686),
        ("ViT-B-16-SigLIP-gelu", 0.5, 0.5),
        ("MobileCLIP-S1-gelu", 0, 1),
        ("ViT-L-14-CLIPA-gelu", 0.485, 0.229),
    ],
)
def test_pixels_are_normalised_as_the_weights_were_trained(tmp_path, kind, mean, deviation):
    (tmp_path / "w.pt").touch()
    found = recorded_normalisation(find_weights(f"{kind}={tmp_path / 'w.pt'}"))
    assert (found["mean"][0], found["std"][0]) == pytest.approx((mean, deviation), abs=1e-4)


@pytest.mark.parametrize("kind", ["ViT-L-14-gelu", "ViT-L-14-gelu:laion2b"])
def test_a_normalisation_is_never_guessed(cli, chips, tmp_path, kind):
    (tmp_path / "w.pt").touch()
    result = cli("predict", chips, "--classes", "a,b", "--backbone", f"{kind}={tmp_path / 'w.pt'}")
    assert result.status == 2 and "laion2b_s32b_b82k" in result.err


def test_the_recorded_normalisation_reaches_the_tower(mini, bare_checkpoint, monkeypatch):
    monkeypatch.setitem(_PRETRAINED, "Mini-8", {"halves": HALVES})
    model, _, preprocess = open_clip.create_model_and_transforms(
        f"local-dir:{mini}", image_mean=HALVES["mean"], image_std=HALVES["std"]
    )
    expected = model.eval().encode_image(torch.stack([preprocess(image) for image in IMAGES]))
    ours = embeddings(open_backbone(f"Mini-8-quickgelu={bare_checkpoint}"))
    torch.testing.assert_close(ours, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("records", [{"halves": HALVES}, {"halves": HALVES, "usual": {"quick_gelu": True}}])
def test_a_released_model_keeps_the_normalisation_that_it_was_fitted_with(tmp_path, monkeypatch, records):
    shutil.unpack_archive(Path(__file__).parents[1] / "model" / "released-models.tar.xz", tmp_path)
    monkeypatch.chdir(tmp_path)
    config = json.loads(Path("backbone/open_clip_config.json").read_text())["model_cfg"]
    Path("Old-4.json").write_text(json.dumps(config))
    open_clip.add_model_config(tmp_path / "Old-4.json")
    monkeypatch.setitem(_PRETRAINED, "Old-4", records)
    # The released model, as it would be had its weights been given without their configuration.
    name, file = "format-2-probe.safetensors", Path("backbone/open_clip_model.safetensors")
    with safe_open(name, "pt") as stored:
        about, tensors = json.loads(stored.metadata()["skyshot"]), load_file(name)
    fingerprint = fingerprint_of(file, {"architecture": "Old-4-quickgelu"})
    text = json.dumps(about | {"backbone": {"name": f"Old-4-quickgelu={file}", "fingerprint": fingerprint}})
    save_file(tensors, "bare", {"skyshot": text, "sha256": _checksum(text, tensors)})

    then = json.loads(Path("answers.json").read_text())[name]
    Classifier.load("bare").save("saved again")
    for each in ("bare", "saved again"):
        found = Classifier.load(each).predict_proba(f"{then['data']}/test")
        np.testing.assert_allclose(found, then["probabilities"], atol=1e-3)


@pytest.mark.parametrize("module", [b"numpy._core.multiarray", b"numpy.core.multiarray"])
def test_a_numpy_scalar_beside_the_weights_is_passed_over(mini, bare_checkpoint, module):
    saved = torch.load(bare_checkpoint) | {"optimizer": {"lr": np.float64(1e-6)}, "epoch": np.int32(20)}
    torch.save(saved, buffer := io.BytesIO())
    with zipfile.ZipFile(buffer) as now, zipfile.ZipFile(bare_checkpoint, "w") as then:
        for name in now.namelist():  # NumPy 1 had another name for the module.
            then.writestr(name, now.read(name).replace(b"numpy._core.multiarray", module))
    loaded = open_backbone(f"Mini-8-quickgelu={bare_checkpoint}")
    torch.testing.assert_close(embeddings(loaded), embeddings(open_backbone(mini)))


def test_a_checkpoint_runs_no_code(bare_checkpoint, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return Path.mkdir, (tmp_path / "made",)

    torch.save(torch.load(bare_checkpoint) | {"lr": np.float64(1), "more": MakesFolder()}, bare_checkpoint)
    with pytest.raises(SkyshotError, match="Cannot load"):
        embeddings(open_backbone(f"Mini-8-quickgelu={bare_checkpoint}"))
    assert not (tmp_path / "made").exists()
