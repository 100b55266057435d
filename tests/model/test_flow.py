"""Features are a value: made once from one decoding, and enough for a head."""

import inspect
import sqlite3
import sys

import numpy as np
import pytest
import torch
from miniature import COLOURS, chip
from rasters import CELL, cell_points, mosaic, write_raster, write_shapes
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

from skyshot import Classifier
from skyshot.datasets.layouts import open_dataset
from skyshot.imagery import chips as chips_module
from skyshot.imagery.chips import Chip
from skyshot.imagery.search import images_under
from skyshot.methods.head import Examples
from skyshot.model.fitting import examples_for


def test_a_chip_is_decoded_once_for_all_views_and_encoders(mini, mini_resnet, chips, monkeypatch):
    names, read = [], chips_module.read_raster
    monkeypatch.setattr(
        chips_module, "read_raster", lambda source, name: names.append(name) or read(source, name)
    )
    Classifier(backbone=mini, settings={"second_encoder": mini_resnet}).fit(chips).evaluate(chips)
    assert len(names) == len(set(names)) == 44


def test_decoded_chips_stay_within_their_memory(monkeypatch):
    monkeypatch.setattr(chips_module, "DECODED_BYTES", 5 * 32 * 32 * 3)
    many = [Chip(chip("river", seed)) for seed in range(20)]
    assert len({each.digest for each in many}) == 20
    assert sum(each._raster is not None for each in many) == 5


def test_a_band_that_is_not_shown_is_part_of_a_chips_identity():
    first = np.dstack([chip("river", 0), np.zeros((32, 32, 2), np.uint8)])
    second = first + np.uint8([0, 0, 0, 0, 1])
    assert Chip(first).digest == Chip(first.copy()).digest != Chip(second).digest


def test_the_default_head_refits_from_memory_and_touches_no_file(mini, chips, monkeypatch):
    model, data = Classifier(backbone=mini).fit(chips).model_, open_dataset(chips).train
    lazy = examples_for(model.head, model.extractor, data, seed=1)
    examples, before, opened = Examples(lazy.features[:], lazy.targets, lazy.groups), model.head.tensors(), []
    model.head.weights = torch.zeros_like(model.head.weights)
    monkeypatch.setattr(sqlite3, "connect", lambda *_, **__: pytest.fail("the cache was opened"))
    watching = [True]
    sys.addaudithook(lambda event, arguments: watching and event == "open" and opened.append(arguments))
    model.head.fit(examples, seed=1)
    watching.clear()
    assert opened == []
    torch.testing.assert_close(model.head.tensors(), before)


def test_transform_gives_other_estimators_the_same_features_fitted_or_not(mini, chips):
    train, test = (images_under(chips / part) for part in ("train", "test"))
    plain = Classifier(backbone=mini)
    features = plain.transform(train)
    np.testing.assert_allclose(clone(plain).fit(chips).transform(train), features, atol=1e-6)
    other = LogisticRegression(alpha=0.01).fit(features, [file.parent.name for file in train])
    assert other.score(plain.transform(test), [file.parent.name for file in test]) == 1


def test_a_loaded_classifier_has_the_parameters_of_its_fit(mini, chips, tmp_path):
    given = {"bands": (3, 2, 1), "scale": (0, 250), "classes": ["beach", "quarry", "river"], "shots": 2}
    model = Classifier(backbone=mini, **given).fit(chips)
    model.save(tmp_path / "m")
    loaded = Classifier.load(tmp_path / "m")
    assert {key: loaded.get_params()[key] for key in given} == given
    np.testing.assert_allclose(clone(loaded).fit(chips).predict_proba(chips), model.predict_proba(chips))


def test_names_alone_keep_the_settings_that_apply(mini, chips):
    default, named = (
        Classifier(method, backbone=mini, settings=settings).with_classes(COLOURS).predict_proba(chips)
        for method, settings in [
            ("layer-probe", {"glossary": False, "penalty": 1}),
            ("zero-shot", {"glossary": False}),
        ]
    )
    np.testing.assert_array_equal(default, named)


def test_a_fit_on_a_scene_takes_unlabelled_images(mini, chips, tmp_path):
    scene, labels = (
        write_raster(tmp_path / "s.tif", mosaic(first_seed=900)),
        write_shapes(tmp_path / "a.gpkg", *cell_points()),
    )
    model = Classifier("dann", backbone=mini, settings={"epochs": 1})
    model.fit_scene(scene, labels, tile=CELL, unlabelled=chips / "test")
    assert model.evaluate(chips)["seen_unlabelled"] == 20


def test_every_public_parameter_is_documented():
    members = {name: getattr(Classifier, name) for name in vars(Classifier) if not name.startswith("_")}
    for name, member in {"Classifier": Classifier, **members}.items():
        if callable(member) and "_request" not in name:
            for parameter in set(inspect.signature(member).parameters) - {"self"}:
                assert f"\n{parameter} : " in inspect.getdoc(member), f"{name}({parameter})"
