"""What makes each paper's method that method."""

import math

import numpy as np
import open_clip
import pytest
import torch
from heads import embedded, new_head
from hypothesis import given
from hypothesis import strategies as st

from skyshot import Classifier
from skyshot.datasets.classes import ClassInfo, parse_classes
from skyshot.methods.frogdognet import FrogDogNetSettings, alignment_loss, fourier_filter
from skyshot.methods.ship_prompt import ShipPromptSettings, hierarchy_text

CLASSES = parse_classes("forest,river")


def test_350_coefficients_change_the_vector_and_512_do_not():
    x = torch.randn(3, 512, generator=torch.Generator().manual_seed(0))
    for keep in ("lowest", "largest"):
        torch.testing.assert_close(fourier_filter(x, 512, keep), x)
        assert (fourier_filter(x, 350, keep) - x).norm() > 0.1 * x.norm()


@given(st.integers(1, 512), st.integers(0, 256))
def test_the_filter_passes_exactly_the_low_frequencies(k, frequency):
    wave = torch.cos(2 * math.pi * frequency * torch.arange(512.0).double() / 512)
    torch.testing.assert_close(fourier_filter(wave, k), wave * (frequency <= k // 2))


def test_keeping_the_largest_ignores_frequency():
    waves = torch.cos(2 * math.pi * torch.tensor([[1.0], [200.0]]).double() * torch.arange(512) / 512)
    torch.testing.assert_close(fourier_filter(waves[0] + 3 * waves[1], 1, "largest"), 3 * waves[1])


def test_mixing_equals_the_papers_form_with_its_division(mini):
    method = new_head(CLASSES, "frogdognet", mini)
    x = torch.rand(5, 64) + 0.5
    tokens = x.reshape(5, 8, 8)
    attended = method.attention(tokens, tokens, tokens)[0].reshape(5, 64)
    torch.testing.assert_close(method.refine(x), 0.3 * (method.projection(x) * x) * attended / x + x)


def test_alignment_sums_over_dimensions_and_averages_the_rest():
    east, north = torch.eye(2)
    text, anchors = east.expand(3, 5, 2), torch.stack([east, north, north, -east])[:, None].expand(4, 5, 2)
    assert alignment_loss(text, anchors) == (0 + 2 + 2 + 4) / 4


def test_alignment_is_between_open_clips_text_features_as_they_come(mini):
    clip = open_clip.create_model(f"local-dir:{mini}").eval()
    phrases = ("a photo of a", "aerial photo of a", "satellite photo of a", "overhead photo of a")
    texts = torch.stack(
        [clip.encode_text(open_clip.tokenize([f"{phrase} {c.name}." for c in CLASSES])) for phrase in phrases]
    )
    batch = embedded(torch.ones(1, texts.shape[-1])), torch.tensor([0])
    without, with_it = (
        new_head(CLASSES, "frogdognet", mini, {"meta_net": False, "alignment": weight}).loss()(*batch)
        for weight in (0, 1)
    )
    expected = (texts[0] - texts).square().sum(dim=-1).mean()
    torch.testing.assert_close(with_it - without, expected, rtol=1e-3, atol=1e-3)


def test_the_context_starts_as_a_photo_of_a(mini):
    method = new_head(CLASSES, "frogdognet", mini)
    assert torch.equal(
        method.context, method.space.text.backbone.clip.token_embedding.weight[[320, 1125, 539, 320]]
    )


def test_schedules_are_the_papers():
    frog, ship = FrogDogNetSettings(), ShipPromptSettings()
    assert [frog.rate(epoch) for epoch in (0, 1, 26)] == pytest.approx([1e-5, 2e-3, 1e-3])
    assert [ship.rate(epoch) for epoch in (0, 59, 60, 79, 80)] == pytest.approx(
        [1e-3, 1e-3, 1e-4, 1e-4, 1e-5]
    )
    assert (frog.epochs, frog.weight_decay, ship.epochs, ship.weight_decay) == (50, 5e-4, 100, 1e-4)


@pytest.mark.parametrize(
    ("levels", "text"),
    [
        (
            ("military vessel", "destroyer", "ship"),
            "a photo of a ship, the primary type is military vessel, secondary type is destroyer, "
            "final type is Asagiri.",
        ),
        (("", "destroyer", ""), "a photo, the secondary type is destroyer, final type is Asagiri."),
        (("", "", ""), "a photo of a Asagiri."),
    ],
)
def test_the_prompt_holds_the_levels_there_are(levels, text):
    assert hierarchy_text(ClassInfo("11", "Asagiri", *levels)) == text


FROG_SWITCHES = {"projection": False, "attention": False, "attention_tokens": 1, "mix": 1, "fourier": False}
FROG_SWITCHES |= {"k": 100, "keep": "largest", "meta_net": False, "alignment": 0, "context_tokens": 8}
FROG_SWITCHES |= {"context": "aerial photo of a", "test_context": "satellite photo of a"}
SHIP_SWITCHES = {"hierarchy": False, "prior": False, "context_tokens": 4, "text_bias": 0, "image_bias": 0}


@pytest.mark.parametrize(
    ("method", "switches"), [("frogdognet", FROG_SWITCHES), ("ship-prompt", SHIP_SWITCHES)]
)
def test_every_ablation_switch_changes_the_result(mini, chips, method, switches, tmp_path):
    def result(**change):
        settings = {"epochs": 2, "views": 1, **({"prior_encoder": mini} if method == "ship-prompt" else {})}
        Classifier(method, backbone=mini, settings=settings | change).fit(chips).save(tmp_path / "m")
        return Classifier.load(tmp_path / "m").predict_proba(chips / "test")

    whole = result()
    assert [key for key, value in switches.items() if np.array_equal(result(**{key: value}), whole)] == []


def test_without_hierarchy_and_prior_ship_prompt_is_cocoop(mini):
    method = new_head(CLASSES, "ship-prompt", mini, {"hierarchy": False, "prior": False})
    shapes = {name: tuple(tensor.shape) for name, tensor in method.state_dict().items() if "bias" not in name}
    assert shapes == {"context": (16, 32), "remote_net.0.weight": (4, 64), "remote_net.2.weight": (32, 4)}
    assert method.prompts(CLASSES).nodes == 1 + 16 + 2 * 3


def test_the_fit_says_when_there_is_no_hierarchy(mini, chips, caplog):
    Classifier("ship-prompt", backbone=mini, settings={"epochs": 1, "prior": False}).fit(chips)
    assert "no full hierarchy" in caplog.text
