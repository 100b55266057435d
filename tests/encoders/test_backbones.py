import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import open_clip
import pytest
import timm
import torch
from heads import features_of
from miniature import VIT, chip, make_backbone
from safetensors.torch import save_file

from skyshot import Classifier, SkyshotError
from skyshot.encoders import arithmetic
from skyshot.encoders.backbone import open_backbone
from skyshot.encoders.clip_encoder import ClipEncoder
from skyshot.encoders.image import EncoderSpec
from skyshot.encoders.opening import encoder_spec, open_encoder
from skyshot.encoders.precision import precision
from skyshot.encoders.prompt_tree import Prompt
from skyshot.encoders.text import TextEncoder
from skyshot.encoders.tokenizer import open_tokenizer
from skyshot.encoders.weights import OPENAI, Weights
from skyshot.imagery.views import View

IMAGES = [chip("forest", 0, (50, 37)), chip("river", 1, (64, 64)), chip("beach", 2, (31, 90))]


def embeddings(backbone):
    return features_of(backbone.name, IMAGES, View(framing="centre")).embedding


def assert_equals_open_clip(backbone, name):
    model, _, preprocess = open_clip.create_model_and_transforms(name)
    texts = ["a photo of a forest.", "a photo of a storage tank.", "衛星写真"]
    with torch.no_grad():
        image = model.eval().encode_image(torch.stack([preprocess(image) for image in IMAGES]))
        text = model.encode_text(open_clip.tokenize(texts))
    torch.testing.assert_close(embeddings(backbone), image, atol=1e-4, rtol=0)
    tree = TextEncoder(backbone).tree([Prompt([each], each) for each in texts])
    torch.testing.assert_close(tree()[0], text, atol=1e-4, rtol=0)


def test_miniatures_equal_open_clip(mini, mini_resnet, tmp_path):
    for folder in (mini, mini_resnet, make_backbone(tmp_path, quick_gelu=False)):
        assert_equals_open_clip(open_backbone(folder), f"local-dir:{folder}")


@pytest.mark.downloads
@pytest.mark.parametrize("name", ["ViT-B/16", "RN50"])
@precision("float32")
def test_real_weights_equal_open_clip(name):
    assert_equals_open_clip(open_backbone(name), f"hf-hub:{OPENAI[name]}")


@pytest.mark.parametrize(
    "option", [{"ls_init_value": 0.5}, {"pool_type": "avg"}, {"norm_kwargs": {"eps": 0.1}}]
)
def test_unusual_vision_transformers_equal_open_clip(tmp_path, option):
    folder = make_backbone(tmp_path, VIT | option)
    assert_equals_open_clip(open_backbone(folder), f"local-dir:{folder}")


def test_a_prediction_does_not_import_what_it_does_not_need(mini, chips, tmp_path):
    Classifier(backbone=mini).fit(chips).save(tmp_path / "m")
    command = [sys.executable, "-X", "importtime", "-m", "skyshot", "predict", chips / "test", "--model", "m"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "torch" in imported and len(result.stdout.splitlines()) == 21
    assert not imported & {"open_clip", "timm", "sklearn", "scipy", "matplotlib", "torch._dynamo"}


@pytest.mark.parametrize(
    "full",
    [
        torch.OutOfMemoryError("CUDA out of memory."),
        RuntimeError("MPS backend out of memory (MPS allocated: 8.90 GB, max allowed: 9.07 GB)."),
        RuntimeError("Invalid buffer size: 14.40 GB"),
    ],
)
def test_a_batch_too_large_for_the_device_is_split(cli, mini, chips, monkeypatch, full):
    backbone, pixels = open_encoder(EncoderSpec(mini)), np.stack([chip("river", seed) for seed in range(7)])
    whole, activations, room = backbone.encode(pixels), ClipEncoder.activations, 2

    def cramped(encoder, batch):
        if len(batch) > room:
            raise full
        return activations(encoder, batch)

    monkeypatch.setattr(ClipEncoder, "activations", cramped)
    torch.testing.assert_close(backbone.encode(pixels), whole, atol=1e-4, rtol=0)
    room = 0
    result = cli("predict", chips, "--backbone", mini, "--classes", "a,b")
    assert result.status == 1 and "ran out of memory" in result.err
    full = RuntimeError("Another fault.")
    with pytest.raises(RuntimeError, match="Another fault"):
        cli("predict", chips, "--backbone", mini, "--classes", "a,b")


def test_the_image_tower_is_held_once(tmp_path):
    backbone = open_backbone(make_backbone(tmp_path))
    assert backbone.plain_vit.proj.data_ptr() == backbone.clip.visual.proj.data_ptr()


def test_a_wrong_configuration_is_named(tmp_path):
    config = Path(make_backbone(tmp_path), "open_clip_config.json")
    config.write_text(config.read_text().replace('"head_width": 16, ', ""))
    with pytest.raises(SkyshotError, match="Cannot load"):
        embeddings(open_backbone(str(tmp_path)))


def test_layer_statistics_are_those_of_each_block(mini):
    model, _, preprocess = open_clip.create_model_and_transforms(f"local-dir:{mini}")
    pieces = []
    for block in model.visual.transformer.resblocks:
        block.register_forward_hook(
            lambda _, __, x: pieces.extend([x[:, 0], x[:, 1:].mean(1), x[:, 1:].std(1, correction=0)])
        )
    model.eval().encode_image(preprocess(IMAGES[1])[None])
    ours = features_of(mini, IMAGES[1:2]).outputs[0]["layers"]
    torch.testing.assert_close(ours, torch.cat(pieces, dim=1), atol=1e-4, rtol=0)


@pytest.mark.parametrize("architecture", ["test_vit", "test_resnet"])
def test_a_timm_checkpoint_serves_as_second_encoder(tmp_path, architecture):
    model = timm.create_model(
        architecture, num_classes=0, **({"img_size": 224} if "vit" in architecture else {})
    )
    save_file(model.state_dict(), tmp_path / "b.safetensors")
    config = {**timm.data.resolve_model_data_config(model), "input_size": (3, 224, 224), "crop_pct": 1.0}
    config["interpolation"] = "bicubic"
    expected = model.eval()(torch.stack([timm.data.create_transform(**config)(image) for image in IMAGES]))
    spec = encoder_spec(f"timm/{architecture}={tmp_path / 'b.safetensors'}")
    features = features_of(spec, IMAGES, View(framing="centre"))
    torch.testing.assert_close(features.embedding, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("architecture", "blocks", "prefix_tokens", "channel_axis"),
    [
        ("test_convnext", "stages", 0, 1),
        ("swin_tiny_patch4_window7_224", "layers", 0, -1),
        ("vit_small_patch16_dinov3", "blocks", 5, -1),
        ("test_vit2", "blocks", 1, -1),
    ],
)
def test_any_timm_model_gives_the_statistics_of_its_own_blocks(
    tmp_path, architecture, blocks, prefix_tokens, channel_axis
):
    model = timm.create_model(
        architecture, num_classes=0, **({"img_size": 224} if "vit" in architecture else {})
    ).eval()
    save_file(model.state_dict(), tmp_path / "b.safetensors")
    spec, outputs = encoder_spec(f"timm/{architecture}={tmp_path / 'b.safetensors'}"), []
    encoder, pixels = open_encoder(spec), np.array(chip("river", 0, (224, 224)))[None]
    for block in getattr(model, blocks):
        block.register_forward_hook(
            lambda _, __, x: outputs.append(x.movedim(channel_axis, -1).flatten(1, -2))
        )
    embedding, found = model(encoder.normalise(torch.from_numpy(pixels)).cpu()), encoder.encode(pixels)
    np.testing.assert_allclose(found["embedding"], embedding.detach(), atol=1e-3)
    means, deviations = (
        encoder.layout.by_block(torch.from_numpy(found["layers"]), name) for name in ("mean", "std")
    )
    assert len(outputs) > 3
    for tokens, mean, deviation in zip(
        outputs, means[-len(outputs) :], deviations[-len(outputs) :], strict=True
    ):
        torch.testing.assert_close(mean, tokens[:, prefix_tokens:].mean(dim=1), atol=1e-3, rtol=0)
        torch.testing.assert_close(
            deviation, tokens[:, prefix_tokens:].std(dim=1, correction=0), atol=1e-3, rtol=0
        )


def test_the_towers_run_without_torchs_private_operator(mini, monkeypatch):
    def removed(*arguments, **options):
        raise AttributeError("_linear_pointwise")

    expected = features_of(mini, IMAGES, stored=False).embedding
    monkeypatch.setattr(arithmetic, "product", removed)
    monkeypatch.setattr(arithmetic, "_one_dnn_pays", arithmetic._one_dnn_pays.__wrapped__)
    torch.testing.assert_close(features_of(mini, IMAGES, stored=False).embedding, expected, atol=1e-4, rtol=0)


def test_every_frozen_layer_of_a_block_goes_to_one_dnn(mini, monkeypatch):
    weights = []

    def product(x, weight, bias):
        weights.append(weight)
        return x @ weight.T + bias

    monkeypatch.setattr(arithmetic, "product", product)
    monkeypatch.setattr(arithmetic, "_one_dnn_pays", lambda: True)
    monkeypatch.setenv("SKYSHOT_DEVICE", "cpu")
    features_of(mini, IMAGES[:1], stored=False)
    assert len(set(map(id, weights))) == 4 * len(open_backbone(mini).clip.visual.transformer.resblocks)


def test_no_network_gives_one_clear_message(tmp_path, chips):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}", "HF_HUB_CACHE": str(tmp_path)}
        hub["HF_HUB_ETAG_TIMEOUT"] = "2000000000"  # More than the system can wait for.
        command = [sys.executable, "-m", "skyshot", "predict", chips, "--classes", "a,b"]
        result = subprocess.run(command, env={**os.environ, **hub}, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (1, "")
    assert "refused" in result.stderr
    assert result.stderr.startswith("Error: Cannot download") and result.stderr.count("\n") == 1
    assert "--backbone" in result.stderr


@pytest.mark.downloads
def test_siglip_reads_names_without_transformers(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    weights = Weights("ViT-B-16-SigLIP2-gelu=w.pt", Path("w.pt"), "ViT-B-16-SigLIP2", False, {})
    short, long = open_tokenizer(weights)(["A photo of a Storage_tank.", "river " * 100]).tolist()
    # What open_clip's tokenizer gives through transformers.
    assert short == [235250, 2686, 576, 476, 7387, 9948, 1] + [0] * 57
    assert (len(long), long[-1]) == (64, 1)
