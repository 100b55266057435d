import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from miniature import COLOURS, chip
from sklearn.linear_model import Ridge as Reference

from skyshot import Classifier, UsageError
from skyshot.datasets.classes import ClassInfo
from skyshot.methods import layer_probe
from skyshot.methods.gate import Gate
from skyshot.methods.layer_probe import GATE, base
from skyshot.methods.layer_probe.calibration import calibrate
from skyshot.methods.layer_probe.ridge import Ridge
from skyshot.methods.layer_probe.self_training import self_train


def sample(counts, first=0):
    labels = [label for label, count in zip(COLOURS, counts, strict=True) for _ in range(count)]
    return [chip(label, first + n) for n, label in enumerate(labels)], labels


TEST = sample([10] * 4, first=500)
PLAIN_NAMES = {"glossary": False}  # The miniature was taught the names, and not the descriptions.


def reference_fit(x, y, weights, penalty):
    """The kernel's constant is a feature of ones, penalised like the rest."""
    model = Reference(penalty, fit_intercept=False).fit(np.c_[x, np.ones(len(x))], y, weights.numpy())
    return lambda rows: model.predict(np.c_[rows, np.ones(len(rows))])


@given(st.integers(4, 40), st.integers(2, 5), st.booleans(), st.integers(0, 99))
def test_ridge_and_its_left_out_predictions_equal_scikit_learns(rows, group_count, low_rank, seed):
    torch.manual_seed(seed)
    # With few features, a few anchors span them all, so the low-rank solver is exact too.
    rows, features, anchors = (rows + 20, 3, 12) if low_rank else (rows, 60, rows)
    x, y = torch.nn.functional.normalize(torch.randn(rows, features)), torch.randn(rows, 2)
    weights, groups = 0.5 + torch.rand(rows), torch.randperm(rows) % group_count
    ridge = Ridge(x[:anchors], x[anchors:].split(7), weights, 0.5)
    slope, intercept = ridge.coefficients(y)
    np.testing.assert_allclose(x @ slope + intercept, reference_fit(x, y, weights, 0.5)(x), atol=0.02)
    left_out = ridge.left_out(y, groups)
    for group in groups.unique():
        out = groups == group
        expected = reference_fit(x[~out], y[~out], weights[~out], 0.5)(x[out])
        np.testing.assert_allclose(left_out[out], expected, atol=0.03)


def test_calibration_finds_the_true_temperature_and_weight():
    torch.manual_seed(0)
    probe, names = 0.1 * torch.randn(5000, 6), 0.02 * torch.randn(5000, 6)
    targets = torch.distributions.Categorical(logits=20 * (probe + 3 * names)).sample()
    assert calibrate(probe, names, targets, None) == (3, pytest.approx(1 / 20, rel=0.1))


@pytest.mark.parametrize("counts", [(1, 1, 1, 1), (1, 30, 2, 8)])
def test_fits_one_shot_and_uneven_classes(mini, counts):
    model = Classifier(backbone=mini).fit(*sample(counts))
    assert model.score(*TEST) == 1
    assert model.review_.per_class["beach"] is None
    assert (model.review_.accuracy is None) == (max(counts) == 1)


def test_more_images_than_anchors(mini, monkeypatch):
    monkeypatch.setattr(base, "MAX_ANCHORS", 10)
    model = Classifier(backbone=mini, settings={"name_weight": 0}).fit(*sample([30, 3, 3, 3]))
    assert (model.score(*TEST), model.review_.accuracy) == (1, 100)


def test_numbers_need_no_names_and_are_not_read(mini):
    images, labels = sample([3] * 4)
    index = np.unique(labels, return_inverse=True)[1]
    one, other = (Classifier(backbone=mini).fit(images, numbers) for numbers in (index, 17 * index + 100))
    np.testing.assert_array_equal(one.predict_proba(TEST[0]), other.predict_proba(TEST[0]))
    assert one.predict(TEST[0]).tolist() == np.repeat(range(4), 10).tolist()


def test_neither_views_nor_copies_flatter_the_estimate(mini):
    images = [chip("river", n) for n in range(40)]
    labels = np.random.default_rng(0).permutation(np.arange(40) % 2).tolist()
    model = Classifier(backbone=mini, settings={"views": 8}).fit(images * 2, labels * 2)
    assert 25 <= model.review_.accuracy <= 70
    assert model.predict_proba([chip("river", n) for n in range(50, 90)]).max(axis=1).mean() < 0.75


def test_the_fit_points_at_a_wrong_label(cli, chips, mini, tmp_path):
    folder = shutil.copytree(chips / "train", tmp_path / "in")
    chip("river", 77).save(folder / "forest" / "stray.png")
    report = cli("fit", folder, "-o", tmp_path / "m", "--backbone", mini).err
    assert "Leave-one-out accuracy: 96.0% of 25" in report and "forest taken for river: 1" in report
    assert "Labels that look wrong (1)" in report and "stray.png: labelled forest, looks like river" in report


@pytest.mark.parametrize("named", COLOURS)
def test_seen_and_named_classes_compete_together(mini, named):
    model = Classifier(backbone=mini, settings=PLAIN_NAMES).fit(
        *sample([0 if label == named else 6 for label in COLOURS])
    )
    assert model.add_classes([named]).score(*TEST) >= 0.9


def test_seen_classes_with_codes_for_names_are_not_lost_to_a_named_one(mini, monkeypatch):
    codes = [ClassInfo(label, f"wb{n}") for n, label in enumerate(COLOURS)]

    def kept(**gate):
        monkeypatch.setattr(layer_probe, "GATE", GATE._replace(**gate))
        model = Classifier(backbone=mini, classes=codes).fit(*sample([6] * 4)).add_classes(["a river"])
        return model.predict(TEST[0]) == TEST[1]

    assert kept()[np.array(TEST[1]) != "river"].all()
    # The name does describe the rivers, so only the gate's correction keeps them, and only just.
    assert kept(fallback=0).mean() >= 0.8 > kept(fallback=0, most_lost=5).mean()


def test_doubtful_images_stay_unlabelled(cli, mini, tmp_path):
    model = Classifier(backbone=mini).fit(*sample([6] * 4))
    clear, blend = (
        chip("river", 99),
        np.mean([chip("river", 99), chip("forest", 99)], axis=0).astype(np.uint8),
    )
    least = model.predict_proba([clear, blend]).max(axis=1).mean()
    assert model.predict([clear, blend], min_confidence=least).tolist() == ["river", None]
    model.save(tmp_path / "m")
    clear.save(tmp_path / "a.png")
    command = ["predict", tmp_path / "a.png", "--model", tmp_path / "m", "--min-confidence"]
    assert "a.png,,0." in cli(*command, 1).out and "a.png,river,0." in cli(*command, least).out
    assert cli(*command, 80).status == 2


def test_a_second_encoder_is_read_and_saved(mini, mini_resnet, tmp_path):
    settings = {"second_encoder": mini_resnet}
    plain, both = (
        Classifier(backbone=mini, settings=each).fit(*sample([2] * 4)) for each in (None, settings)
    )
    both.save(tmp_path / "m")
    np.testing.assert_array_equal(
        Classifier.load(tmp_path / "m").predict_proba(TEST[0]), both.predict_proba(TEST[0])
    )
    assert not np.allclose(plain.predict_proba(TEST[0]), both.predict_proba(TEST[0]))


def made_up_pool(counts):
    """Five clear clusters, whose names are right about three times in four."""
    torch.manual_seed(0)
    truth = torch.arange(5).repeat_interleave(torch.tensor(counts))
    features = torch.randn(5, 200)[truth] + torch.randn(len(truth), 200)
    logits = 1.7 * torch.eye(5)[truth] + torch.randn(len(truth), 5)
    return torch.nn.functional.normalize(features - features.mean(dim=0)), logits, truth


def test_self_training_mends_a_pool_of_all_classes():
    features, logits, truth = made_up_pool([40] * 5)
    assert (logits.argmax(dim=1) == truth).float().mean() < 0.8
    assert (self_train(features, logits) == truth).float().mean() > 0.97


@pytest.mark.parametrize("counts", [[99, 0, 0, 0, 0], [50, 50, 0, 0, 0], [180, 5, 5, 5, 5]])
@pytest.mark.parametrize("names_help", [True, False])
def test_self_training_declines_a_pool_of_few_classes(counts, names_help):
    features, logits, _ = made_up_pool(counts)
    assert self_train(features, logits if names_help else torch.randn_like(logits)) is None


def test_self_training_declines_a_short_class_list():
    features, logits, _ = made_up_pool([40, 40, 40, 0, 0])
    assert self_train(features, logits[:, :3]) is None


def test_unlabelled_images_teach_named_classes_only_when_asked(mini, caplog):
    shots, pool = sample([4, 4, 4, 0]), sample([12] * 4, first=200)[0]
    plain, taught, declined = (
        Classifier(backbone=mini, classes=list(COLOURS), settings=PLAIN_NAMES).fit(*shots, unlabelled=each)
        for each in ([], pool, pool[:12] * 9)
    )
    assert [len(each.model_.head.seen) for each in (plain, taught, declined)] == [3, 4, 3]
    assert (taught.score(*TEST), taught.review_.judged) == (1, 12)
    pool_labels = sample([12] * 4)[1]
    assert [each.evaluate(pool, pool_labels)["seen_unlabelled"] for each in (plain, taught)] == [0, 48]
    assert "were not used" in caplog.text
    with pytest.raises(UsageError, match="cannot use unlabelled"):
        Classifier("frogdognet", backbone=mini).fit(*shots, unlabelled=pool)


def test_calibration_of_a_large_fit_sees_every_class():
    torch.manual_seed(0)
    targets = torch.arange(50_000) % 10
    # Two classes are easy and eight are guesswork. Every fifth row would hold only the two.
    probe = 0.05 * torch.randn(50_000, 10) + torch.eye(10)[targets] * (targets % 5 == 0)[:, None]
    assert calibrate(probe, torch.zeros_like(probe), targets, 0)[1] > 1 / 8


def test_a_wholly_doubted_image_is_left_to_the_names():
    gate = Gate(start=0, by_name=1, by_doubt=1, most_lost=0.2, fallback=1)
    gated, by_names = (
        torch.tensor([[0.9, 0.1]]).log().expand(2, 2),
        torch.tensor([[0.2, 0.8]]).log().expand(2, 2),
    )
    mixed = gate.with_fallback(gated, by_names, doubt=torch.tensor([-2.0, 3.0])).exp()
    np.testing.assert_allclose(mixed, [[0.9, 0.1], [0.2, 0.8]], atol=1e-4)
