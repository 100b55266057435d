"""Reduced precision, on a tower just wide enough to get it."""

import gc
import json
import os
import subprocess
import sys
import weakref

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
from heads import features_of
from miniature import COLOURS, TEXT, VIT, chip, make_backbone
from safetensors.torch import save_file

from skyshot import Classifier, UsageError
from skyshot.encoders import arithmetic, kernels
from skyshot.encoders.arithmetic import number_format, without_int8
from skyshot.encoders.backbone import open_backbone
from skyshot.encoders.image import EncoderSpec
from skyshot.encoders.opening import open_encoder
from skyshot.encoders.precision import precision
from skyshot.encoders.text import TextEncoder

CPU = torch.device("cpu")
WIDE = {"width": 512, "layers": 2}
IMAGES = [chip(label, seed) for seed in range(2) for label in COLOURS][:7]


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return make_backbone(tmp_path_factory.mktemp("wide"), VIT | WIDE)


@pytest.fixture(params=["bfloat16", "int8"])
def reduced(request, monkeypatch):
    if number_format(CPU) not in ("bfloat16", request.param):
        pytest.skip(f"this processor has no {request.param}")
    monkeypatch.setattr(arithmetic, "_quickest_on_cpu", lambda: request.param)
    return request.param


def layers(spec, images=IMAGES, stored=False):
    return features_of(spec, images, stored=stored).outputs[0]["layers"]


def error(found, truth):
    return float((found - truth).norm() / truth.norm())


@pytest.mark.parametrize("last_patches", [True, False])
@pytest.mark.parametrize("options", [{}, {"ls_init_value": 0.5}])
def test_features_are_near_float32s_and_have_their_own_cache_entries(
    tmp_path, reduced, options, last_patches
):
    folder = make_backbone(tmp_path, VIT | WIDE | options, quick_gelu=not options)
    spec = EncoderSpec(folder, last_patches=last_patches)
    quick = layers(spec, stored=True)
    with precision("float32"):
        exact = layers(spec, stored=True)
    assert 1e-5 < error(quick, exact) < 0.01
    assert torch.equal(layers(spec, stored=True), quick)


@pytest.mark.parametrize("last_patches", [True, False])
def test_an_answer_ignores_its_batch(wide, reduced, last_patches):
    spec = EncoderSpec(wide, last_patches=last_patches)
    alone = torch.cat([layers(spec, [image]) for image in IMAGES])
    torch.testing.assert_close(layers(spec), alone, atol=1e-5, rtol=0)


def test_narrow_towers_names_and_training_stay_in_float32(mini, tmp_path, reduced):
    folder = make_backbone(tmp_path, VIT | WIDE, TEXT | {"layers": 1, "width": 512})
    encoder, pixels = open_encoder(EncoderSpec(folder)), torch.rand(1, 3, 32, 32, requires_grad=True)

    def results():
        with arithmetic.arithmetic(CPU):
            (gradient,) = torch.autograd.grad(encoder.activations(pixels).embedding.sum(), pixels)
        return layers(mini), TextEncoder(open_backbone(folder))._encode([("a river", "river")]), gradient

    with precision("float32"):
        exact = results()
    assert all(map(torch.equal, results(), exact, strict=True))


def test_a_model_moves_between_precisions(wide, chips, tmp_path, reduced):
    Classifier(backbone=wide, settings={"views": 1}).fit(chips).save(tmp_path / "m")
    model = Classifier.load(tmp_path / "m")
    quick = model.predict_proba(chips / "test")
    exact = model.set_params(precision="float32").predict_proba(chips / "test")
    assert 0 < np.abs(quick - exact).max() < 0.02


def test_ship_prompt_keeps_to_float32_as_fitted_and_as_loaded(wide, chips, tmp_path, monkeypatch):
    monkeypatch.setattr(arithmetic, "_quickest_on_cpu", lambda: "bfloat16")
    settings = {"views": 1, "epochs": 1, "prior_encoder": wide}
    fitted = Classifier("ship-prompt", backbone=wide, settings=settings).fit(chips)
    fitted.save(tmp_path / "m")
    models = fitted, Classifier.load(tmp_path / "m"), Classifier.load(tmp_path / "m")
    *automatic, exact = (
        model.set_params(precision=asked).predict_proba(IMAGES)
        for model, asked in zip(models, ("auto", "auto", "float32"), strict=True)
    )
    np.testing.assert_array_equal(automatic, [exact, exact])


def test_int8_can_be_declined(reduced):
    with without_int8(CPU):
        assert number_format(CPU) == {"int8": "float32"}.get(reduced, reduced)


def test_a_benchmark_is_in_float32_unless_asked(cli, wide, chips, tmp_path, reduced):
    results = {}
    for name, option in {"float32": [], "auto": ["--precision", "auto"]}.items():
        command = ["benchmark", "few-shot", chips, "--backbone", wide, "--shots", 1, "--seeds", 1]
        assert cli(*command, "--set", "views=1", *option, "-o", tmp_path / name).status == 0
        (results[name],) = json.loads((tmp_path / name).read_text())
        assert results[name]["precision"] == name
    assert results["float32"]["mean"] != results["auto"]["mean"], "one must not resume from the other"


def test_an_unknown_precision_is_refused():
    with pytest.raises(UsageError, match="auto, float32"), precision("int4"):
        pass


def test_reduced_weights_go_with_their_tower(tmp_path, reduced):
    encoder = open_encoder(EncoderSpec(make_backbone(tmp_path, VIT | WIDE)))
    encoder.encode(np.zeros((1, 32, 32, 3), np.uint8))
    weight = weakref.ref(encoder.vit.blocks[0].attn.in_proj_weight)
    del encoder
    gc.collect()
    assert weight() is None


def test_without_torchs_private_operators_auto_is_float32(monkeypatch):
    def removed(*arguments):
        raise AttributeError

    monkeypatch.setattr(kernels, "product", removed)
    monkeypatch.setattr(kernels, "_packed", removed)
    assert arithmetic._quickest_on_cpu.__wrapped__() == "float32"


def test_int8_keeps_the_first_token_and_the_mean_beside_outliers(reduced):
    draw = torch.Generator().manual_seed(0)
    x, weight, bias = (torch.randn(*shape, generator=draw) for shape in [(2, 197, 512), (64, 512), (64,)])
    x[..., 7] += 100  # As in CLIP, one channel is large in every token.
    found, truth = kernels.Int8Linear(weight, bias)(x), F.linear(x, weight, bias)
    assert error(found[:, 0], truth[:, 0]) < 3e-4
    assert error(found[:, 1:].mean(dim=1), truth[:, 1:].mean(dim=1)) < 3e-4
    assert error(found - found.mean(dim=1, keepdim=True), truth - truth.mean(dim=1, keepdim=True)) < 0.02


@pytest.mark.skipif(number_format(CPU) == "float32", reason="this processor has no int8")
def test_int8_does_not_overflow_on_avx2():
    """Rotated, these weights and inputs are all at their largest."""
    script = """
import timm
import torch
from skyshot.encoders.arithmetic import number_format
from skyshot.encoders.kernels import Int8Linear
x = torch.zeros(1, 1, 512)
x[..., ::32] = 1
y = Int8Linear(x[0].repeat(8, 1), torch.zeros(8))(x)
print(number_format(torch.device("cpu")), round(y.mean().item(), 2))
"""
    held = {**os.environ, "ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}
    result = subprocess.run([sys.executable, "-c", script], env=held, capture_output=True, text=True)
    assert result.stdout.split() == ["int8", "16.0"], result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="only GNU's OpenMP counts its spins")
@pytest.mark.parametrize(("given", "spins"), [({}, 3000), ({"OMP_WAIT_POLICY": "ACTIVE"}, 30_000_000_000)])
def test_threads_soon_give_up_their_cores_unless_told_otherwise(given, spins):
    clean = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    result = subprocess.run(
        [sys.executable, "-c", "import skyshot, torch"],
        env={**clean, **given, "OMP_DISPLAY_ENV": "VERBOSE"},
        capture_output=True,
        text=True,
    )
    assert f"GOMP_SPINCOUNT = '{spins}'" in result.stderr


def test_a_timm_tower_runs_in_bfloat16_and_not_in_int8(tmp_path, reduced):
    torch.manual_seed(0)
    architecture = "vit_medium_patch16_clip_224"
    save_file(timm.create_model(architecture, num_classes=0).state_dict(), tmp_path / "b.safetensors")
    encoder = open_encoder(EncoderSpec(f"timm/{architecture}={tmp_path / 'b.safetensors'}", "timm"))
    pixels = np.stack([image.resize((224, 224)) for image in IMAGES[:3]])
    quick = torch.from_numpy(encoder.encode(pixels)["layers"])
    with precision("float32"):
        exact = torch.from_numpy(encoder.encode(pixels)["layers"])
    assert (error(quick, exact) > 1e-5) == (reduced == "bfloat16") and error(quick, exact) < 0.02
    np.testing.assert_allclose(encoder.encode(pixels[:1])["layers"], quick[:1], atol=1e-4)
