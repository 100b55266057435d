import pickle

import numpy as np
import pytest
from miniature import COLOURS, chip
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV, cross_val_score

from skyshot import Classifier, SkyshotError, UsageError
from skyshot.datasets.classes import ClassInfo
from skyshot.imagery.search import images_under

LABELS = [label for label in COLOURS for _ in range(4)]
IMAGES = [chip(label, seed) for seed, label in enumerate(LABELS)]


@pytest.fixture
def model(mini):
    return Classifier("frogdognet", backbone=mini, settings={"epochs": 25, "views": 1})


def test_paths_images_and_arrays_are_the_same_input(model, chips):
    model.fit(IMAGES, LABELS)
    paths = images_under(chips / "test" / "river")
    images = [chip("river", seed) for seed in range(100, 105)]
    expected = model.predict_proba(paths)
    for form in (images, np.stack(images), np.array([str(path) for path in paths]), chips / "test" / "river"):
        np.testing.assert_array_equal(model.predict_proba(form), expected)
    assert model.predict(np.array(images[0])).tolist() == ["river"]
    assert model.predict([]).shape == (0,)


def test_works_with_scikit_learn(model):
    assert clone(model).get_params() == model.get_params()
    assert cross_val_score(model, IMAGES, LABELS, cv=2).mean() > 0.8
    search = GridSearchCV(model, {"settings__epochs": np.array([1, 25])}, cv=2, scoring="neg_log_loss")
    assert search.fit(IMAGES, LABELS).best_params_ == {"settings__epochs": 25}
    assert model.settings == {"epochs": 25, "views": 1}


def test_pickles_without_the_backbone(model):
    expected = model.fit(IMAGES, LABELS).predict_proba(IMAGES)
    assert len(pickle.dumps(model)) < 500_000
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(IMAGES), expected)


def test_numbers_are_not_scored_as_words_and_come_back_as_numbers(model, tmp_path):
    numbers = np.repeat([2, 10, 1, 30], 4)
    with pytest.raises(SkyshotError, match="no name"):
        model.fit(IMAGES, numbers)
    (tmp_path / "c.csv").write_text("label,name\n1,river\n2,beach\n10,forest\n30,tank\n")
    model.set_params(classes=tmp_path / "c.csv").fit(IMAGES, numbers).save(tmp_path / "m")
    loaded = Classifier.load(tmp_path / "m")
    assert loaded.classes_.tolist() == [1, 2, 10, 30]
    assert loaded.score(IMAGES, numbers) == 1
    assert loaded.add_classes(["quarry"]).classes_.tolist() == [1, 2, 10, 30, "quarry"]


def test_with_classes_leaves_the_original(model):
    other = model.fit(IMAGES, LABELS).with_classes(["solar farm", "quarry"])
    assert (other.classes_.tolist(), model.classes_.tolist()) == (["quarry", "solar farm"], list(COLOURS))


def test_names_alone_need_no_fit(mini):
    with pytest.raises(NotFittedError):
        Classifier(backbone=mini).predict(IMAGES)
    plain = Classifier("zero-shot", backbone=mini, settings={"glossary": False}).with_classes(COLOURS)
    assert plain.predict(IMAGES).tolist() == LABELS
    described = Classifier(backbone=mini).with_classes(COLOURS)
    assert not np.allclose(described.predict_proba(IMAGES), plain.predict_proba(IMAGES))


def test_a_coarser_level_sums_its_classes(model):
    groups = {"beach": "bare", "forest": "green", "river": "bare", "storage_tank": "bare"}
    classes = [
        ClassInfo(label, "", group.title() if label == "river" else group) for label, group in groups.items()
    ]
    fine = model.set_params(classes=classes).fit(IMAGES, LABELS).predict_proba(IMAGES)
    top = [dict(row) for row in model.predict_top(IMAGES, 5, "primary")]
    np.testing.assert_allclose([row["bare"] for row in top], fine[:, [0, 2, 3]].sum(axis=1))
    assert model.predict(IMAGES, level="primary").tolist() == [groups[label] for label in LABELS]
    with pytest.raises(UsageError, match="no secondary level"):
        model.predict(IMAGES, level="secondary")


@pytest.mark.parametrize("labels", [LABELS[1:], [None, *LABELS[1:]], [float("nan"), *LABELS[1:]], None])
def test_every_image_needs_a_label(model, labels):
    with pytest.raises(UsageError, match="label"):
        model.fit(IMAGES, labels)


def test_real_weights_tell_real_scenes_by_name(real_data):
    labels = ["airplane", "beach", "forest", "harbor"]
    images = [images_under(real_data / "ucmerced" / label)[0] for label in labels]
    assert Classifier().with_classes(labels).predict(images).tolist() == labels


def test_a_number_cannot_silently_come_to_mean_another_class(mini):
    named = [ClassInfo(str(number), label) for number, label in enumerate(COLOURS)]
    model = Classifier(backbone=mini, classes=named).fit(IMAGES, np.repeat(range(4), 4))
    for change in (model.with_classes, model.add_classes):
        with pytest.raises(SkyshotError, match="1 is 'quarry' here, and 'forest' in the model"):
            change([ClassInfo("1", "quarry"), ClassInfo("7", "town")])


def test_classes_must_differ_in_what_the_method_reads(mini):
    alike = [ClassInfo("A", "other", "military"), ClassInfo("B", "other", "civil")]
    with pytest.raises(SkyshotError, match="both named 'other'"):
        Classifier(backbone=mini).with_classes(alike).predict(IMAGES)
    ships = Classifier("ship-prompt", backbone=mini, settings={"epochs": 1, "prior": False}).fit(
        IMAGES, LABELS
    )
    assert not np.allclose(ships.with_classes(alike).predict_proba(IMAGES), 0.5, atol=1e-6)


def test_an_array_may_have_its_bands_first(mini):
    model, array = Classifier(backbone=mini).with_classes(COLOURS), np.array(IMAGES[0])
    assert np.array_equal(model.predict_proba(np.moveaxis(array, 2, 0)), model.predict_proba(array))


def test_training_images_are_known_under_another_scale(mini):
    deep = [np.array(image, np.uint16) * 10 for image in IMAGES]
    model = Classifier(backbone=mini).fit(deep[::2], LABELS[::2]).reading(scale=(0, 2550))
    assert model.evaluate(deep, LABELS)["left_out_fitted_on"] == 8


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["1", "2", "10", "b"], None),
        ([1, 2, 10, 3], None),
        (list(COLOURS), "label\nriver\nbeach\nstorage_tank\nforest"),
    ],
)
def test_scikit_learns_scorers_agree_that_a_perfect_model_is_perfect(mini, tmp_path, labels, classes):
    if classes:
        (tmp_path / "classes.csv").write_text(classes)
    truth = np.repeat(labels, 4)
    model = Classifier(backbone=mini, classes=classes and tmp_path / "classes.csv").fit(
        IMAGES[::2], truth[::2]
    )
    assert model.classes_.tolist() == np.unique(truth).tolist()
    for name in ("accuracy", "roc_auc_ovr", "roc_auc_ovo"):
        assert get_scorer(name)(model, IMAGES[1::2], truth[1::2]) == 1
    assert get_scorer("neg_log_loss")(model, IMAGES[1::2], truth[1::2]) > -0.3
