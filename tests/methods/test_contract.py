"""What every method promises."""

import numpy as np
import pytest
import torch
from heads import new_head
from miniature import COLOURS
from sklearn.metrics import log_loss

from skyshot import Classifier, SkyshotError
from skyshot.datasets.classes import ClassInfo
from skyshot.datasets.layouts import open_dataset
from skyshot.imagery.search import images_under
from skyshot.methods import METHODS, training
from skyshot.methods.baselines import adapted

LEARNING = [name for name, method in METHODS.items() if method.learns]
TRAINED = [name for name, method in METHODS.items() if issubclass(method, training.TrainedHead)]
CLOSED = ["erm", "dann", "linear-probe"]


class WithPool(Classifier):
    def fit(self, X):
        return super().fit(X, unlabelled=X / "test" if METHODS[self.method].needs_unlabelled else ())


def widened(model):
    return model if model.method in CLOSED else model.add_classes(["quarry"])


@pytest.fixture
def make(mini, mini_resnet):
    def make(method, backbone=mini, seed=1, **changes):
        quick = {"epochs": 4, "batch_size": 8, "views": 2, "prior_encoder": mini_resnet}
        fields = METHODS[method].settings_class.model_fields
        settings = {key: value for key, value in quick.items() if key in fields} | changes
        return WithPool(method, backbone=backbone, seed=seed, settings=settings)

    return make


@pytest.mark.parametrize("tower", ["mini", "mini_resnet"])
@pytest.mark.parametrize("method", LEARNING)
def test_learns(make, chips, method, tower, request):
    longer = {"epochs": 60, "lr": 0.02, "batch_size": 4} if method in TRAINED else {}
    if method in ("coop", "cocoop", "prograd", "kgcoop", "maple"):
        # The miniature's words are 25 times as long as CLIP's, so a context has far to go.
        longer |= {"lr": 3, "batch_size": 6} | ({"guidance": 0.1} if method == "kgcoop" else {})
    if method == "frogdognet":
        # At the paper's weight the prompts stay near the names, which mean nothing here.
        longer |= {"alignment": 0.02}
    # Names that mean nothing to the backbone, so that only learning can tell the classes apart.
    classes = [
        ClassInfo(label, name) for label, name in zip(COLOURS, ["one", "two", "cat", "dog"], strict=True)
    ]
    backbone = request.getfixturevalue(tower)
    if tower == "mini_resnet" and issubclass(METHODS[method], adapted.AdaptedTower):
        with pytest.raises(SkyshotError, match="adapts a vision transformer"):
            make(method, backbone).fit(chips)
        return
    before, after = (
        log_loss(
            np.repeat(range(4), 5), each.set_params(classes=classes).fit(chips).predict_proba(chips / "test")
        )
        for each in (make("zero-shot", backbone), make(method, backbone, **longer))
    )
    assert after < 0.75 * np.log(4) < before, "log 4 is the best that ignoring the image can do"


@pytest.mark.parametrize("method", METHODS)
def test_repeats_with_a_seed_and_leaves_the_callers_random_state(make, chips, method):
    state = torch.get_rng_state()
    first, again = (make(method).fit(chips).predict_proba(chips / "test") for _ in range(2))
    assert torch.equal(state, torch.get_rng_state())
    np.testing.assert_array_equal(first, again)
    if method in TRAINED:
        assert not np.allclose(first, make(method, seed=2).fit(chips).predict_proba(chips / "test"))


@pytest.mark.parametrize("method", METHODS)
def test_ignores_batch_neighbours(make, chips, method, monkeypatch):
    model, images = widened(make(method).fit(chips)), images_under(chips / "test")
    monkeypatch.setenv("SKYSHOT_CACHE", str(chips / "test" / "beach" / "100.png"))  # Unusable: no cache.
    alone = np.concatenate([model.predict_proba([image]) for image in images])
    np.testing.assert_allclose(model.predict_proba(images), alone, atol=1e-3)


@pytest.mark.parametrize("method", METHODS)
def test_scores_new_classes_by_their_names_or_says_that_it_cannot(make, chips, method):
    model = make(method).fit(chips)
    assert model.model_.head.settings.closed_set == (method in CLOSED)
    if method in CLOSED:
        with pytest.raises(SkyshotError, match=r"cannot score new classes.*quarry"):
            model.add_classes(["quarry"]).predict(chips / "test")
        return
    one, other = (
        model.with_classes(["quarry", name]).predict_proba(chips / "test") for name in ("sea", "town")
    )
    assert one.shape == (20, 2) and not np.allclose(one, other)
    np.testing.assert_allclose(one.sum(axis=1), 1)
    with pytest.raises(SkyshotError, match="'17' has no name"):
        model.with_classes(["quarry", "17"]).predict(chips / "test")


@pytest.mark.parametrize("method", [name for name, each in METHODS.items() if each.scores_each_class_alone])
def test_fewer_classes_in_another_order_keep_their_odds(make, chips, method):
    model = make(method).fit(chips)
    among_all = model.predict_proba(chips / "test")[:, [0, 2]]
    two = model.with_classes([ClassInfo("river", ""), ClassInfo("beach", "")]).predict_proba(chips / "test")
    np.testing.assert_allclose(two, among_all / among_all.sum(axis=1, keepdims=True), atol=1e-3)


@pytest.mark.parametrize("method", METHODS)
def test_survives_saving(make, chips, method, tmp_path):
    model = widened(make(method).fit(chips))
    model.save(tmp_path / "m.safetensors")
    loaded = Classifier.load(tmp_path / "m.safetensors")
    torch.testing.assert_close(
        loaded.model_.head.state_dict(), model.model_.head.state_dict(), atol=0, rtol=0
    )
    np.testing.assert_array_equal(loaded.predict_proba(chips / "test"), model.predict_proba(chips / "test"))


@pytest.mark.parametrize("method", TRAINED)
def test_every_learned_tensor_changes_and_no_frozen_one(make, chips, method, mini):
    # Without weight decay, only a gradient can move a tensor.
    model = make(method, weight_decay=0)
    start = new_head(open_dataset(chips).train.classes, method, mini, model.settings)
    frozen = {name: tensor.clone() for name, tensor in start.space.text.backbone.clip.state_dict().items()}
    trained = model.fit(chips).model_.head
    assert start.state_dict()
    assert [
        name for name, tensor in start.state_dict().items() if torch.equal(tensor, trained.state_dict()[name])
    ] == []
    torch.testing.assert_close(trained.space.text.backbone.clip.state_dict(), frozen, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("method", "preprocessing"), [*((name, "whole") for name in TRAINED), ("coop", "published")]
)
def test_an_interrupted_fit_goes_on_from_its_last_epoch(make, chips, method, preprocessing, monkeypatch):
    def fit(**changes):
        return make(method, preprocessing=preprocessing, **changes).fit(chips).predict_proba(chips / "test")

    settings_class = METHODS[method].settings_class
    unbroken, epochs, rate = fit(), [], settings_class.rate

    def watched(settings, epoch):
        epochs.extend([epoch] * epoch.is_integer())
        if epochs == [0, 1, 2]:
            raise KeyboardInterrupt
        return rate(settings, epoch)

    monkeypatch.setattr(settings_class, "rate", watched)
    with pytest.raises(KeyboardInterrupt):
        fit()
    fit(lr=0.003)
    assert epochs[3:] == [0, 1, 2, 3], "other settings must start afresh"
    np.testing.assert_array_equal(fit(), unbroken)
    assert epochs[7:] == [2, 3]
