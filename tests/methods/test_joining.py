import shutil

import numpy as np
import open_clip
import pytest
import timm
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from miniature import COLOURS, chip, make_backbone, make_folders
from safetensors.torch import save_file

from skyshot import Classifier, SkyshotError, UsageError
from skyshot.datasets.classes import parse_classes
from skyshot.encoders import joining
from skyshot.encoders.joining import members
from skyshot.methods.layer_probe.shares import choose_shares

LABELS = [label for label in COLOURS for _ in range(4)]
TRAIN, TEST = ([chip(label, first + n) for n, label in enumerate(LABELS)] for first in (0, 500))


@pytest.fixture(scope="module")
def no_text(tmp_path_factory):
    file = tmp_path_factory.mktemp("timm") / "b.safetensors"
    torch.manual_seed(0)
    save_file(timm.create_model("test_convnext", num_classes=0).state_dict(), file)
    return f"timm/test_convnext={file}"


def test_names_are_split_at_plus_signs_outside_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "c++").mkdir()
    (tmp_path / "c++" / "a+b.pt").touch()
    assert members("c++") == ["c++"]
    assert members("RN50+ViT-B-32-gelu=c++/a+b.pt+c++") == ["RN50", "ViT-B-32-gelu=c++/a+b.pt", "c++"]
    assert members("timm/resnet18+RN50+RN50") == ["RN50", "timm/resnet18"]
    assert members("best+RN50") == ["ViT-B/16", "timm/ViT-B-16-SigLIP2", "RN50"]
    make_backbone(tmp_path / "best")
    assert members("best") == ["best"]


def test_by_names_the_logits_are_the_mean_of_open_clips(mini, mini_resnet):
    logits, prompts = 0, [f"a {info.name}" for info in parse_classes(list(COLOURS))]
    for name in (mini, mini_resnet):
        clip, _, prepare = open_clip.create_model_and_transforms(f"local-dir:{name}")
        with torch.no_grad():
            images = clip.eval().encode_image(torch.stack([*map(prepare, TEST)]), normalize=True)
            text = clip.encode_text(open_clip.tokenize(prompts), normalize=True)
        logits += 50 * images @ text.T
    model = Classifier("zero-shot", backbone=f"{mini}+{mini_resnet}", settings={"template": "a {}"})
    found = model.with_classes(list(COLOURS)).predict_proba(TEST)
    np.testing.assert_allclose(found, logits.softmax(dim=1), atol=1e-3)


@given(st.integers(2, 4), st.integers(0, 3), st.integers(0, 99))
def test_the_encoder_that_tells_the_classes_apart_leads(count, useful, seed):
    torch.manual_seed(seed)
    truth, parts = torch.arange(60) % 3, list(torch.randn(count, 60, 200))
    parts[useful % count] += 0.5 * torch.randn(3, 200)[truth]
    parts, targets = [F.normalize(each) for each in parts], F.one_hot(truth).float()
    shares = choose_shares(parts, targets, torch.arange(60), 0.1)
    assert shares[useful % count] > 0.5 and shares.sum() == pytest.approx(1)
    # Where each class is one group, nothing can be left out.
    assert choose_shares(parts, targets, truth, 0.1).tolist() == pytest.approx([1 / count] * count)


def test_a_joined_model_is_saved_whole_and_can_move(mini, mini_resnet, no_text, tmp_path):
    copy = shutil.copytree(mini_resnet, tmp_path / "copy")
    model = Classifier(backbone=f"{no_text}+{mini}+{copy}", settings={"glossary": False})
    model.fit(TRAIN[4:], LABELS[4:]).add_classes([LABELS[0]]).save(tmp_path / "m")
    expected = model.add_classes([LABELS[0]]).predict_proba(TEST)
    loaded = Classifier.load(tmp_path / "m")
    assert loaded.backbone == f"{mini}+{copy}+{no_text}" and loaded.score(TEST, LABELS) >= 0.9
    np.testing.assert_array_equal(loaded.predict_proba(TEST), expected)

    shutil.rmtree(copy)
    moved = Classifier.load(tmp_path / "m", backbone=f"{mini}+{mini_resnet}+{no_text}")
    np.testing.assert_array_equal(moved.predict_proba(TEST), expected)
    with pytest.raises(UsageError, match="joins 3 encoders"):
        Classifier.load(tmp_path / "m", backbone=mini)
    with pytest.raises(SkyshotError, match="other weights"):
        Classifier.load(tmp_path / "m", backbone=f"{mini_resnet}+{mini}+{no_text}")


def test_several_labels_and_search_read_a_joined_backbone(mini, mini_resnet, cli, chips):
    both = f"{mini}+{mini_resnet}"
    model = Classifier(backbone=both, multi_label=True).fit(TRAIN, [[label] for label in LABELS])
    assert [list(each) for each in model.predict(TEST)] == [[label] for label in LABELS]
    like = next((chips / "train" / "river").iterdir())
    found = cli("find", chips / "test", "--text", "river", "--like", like, "--top", 3, "--backbone", both)
    assert found.out.count("/river/") == 3


@pytest.mark.parametrize(
    ("method", "backbone", "message"),
    [
        ("coop", "best", "coop adapts one encoder"),
        ("layer-probe", "RN50+", "lacks a name"),
        ("layer-probe", "timm/resnet18+timm/resnet50", "no text tower"),
    ],
)
def test_what_cannot_be_joined_is_refused_before_any_download(method, backbone, message):
    with pytest.raises(UsageError, match=message):
        Classifier(method, backbone=backbone).fit(TRAIN, LABELS)


def test_only_a_poor_fit_suggests_best(cli, mini, mini_resnet, tmp_path, monkeypatch):
    monkeypatch.setattr(joining, "BEST", (mini, mini_resnet))
    data = make_folders(tmp_path / "data", 6)

    def suggests(backbone):
        outcome = cli("fit", data, "-o", tmp_path / "m", "--backbone", backbone, "--overwrite")
        assert outcome.status == 0
        return "--backbone best" in outcome.err

    assert not suggests(mini)
    for one, other in (("river", "forest"), ("forest", "river")):
        for file in sorted((data / one).glob("[!x]*"))[:3]:
            file.rename(data / other / f"x{file.name}")
    assert suggests(mini) and not suggests("best")
    assert Classifier.load(tmp_path / "m").backbone == f"{mini}+{mini_resnet}"
