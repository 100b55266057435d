"""The confidence falls for what is unlike every class, and named classes compete with seen ones."""

import csv
import io
from dataclasses import replace

import numpy as np
import pytest
import rasterio
import torch
from heads import embedded, new_head
from miniature import COLOURS, chip

from skyshot import Classifier
from skyshot.datasets.classes import classes_of
from skyshot.methods.head import Examples
from skyshot.methods.layer_probe.calibration import one_shot_temperature
from skyshot.methods.open_set.prototypes import fit_prototypes

KNOWN, STRANGER = ["beach", "forest", "storage_tank"], "river"
PLAIN_NAMES = {"glossary": False}


def sample(labels, count, first=0):
    listed = [label for label in labels for _ in range(count)]
    return [chip(label, first + n) for n, label in enumerate(listed)], listed


def confidences(model, images):
    return np.array([top[0][1] for top in model.predict_top(images, 1)])


@pytest.fixture(scope="module")
def model(mini):
    return Classifier(backbone=mini, settings=PLAIN_NAMES).fit(*sample(KNOWN, 6))


@pytest.mark.parametrize(
    ("method", "shots", "settings"),
    [("layer-probe", 6, {}), ("layer-probe", 2, {}), ("linear-probe", 6, {}), ("maple", 6, {"epochs": 1})],
)
def test_a_stranger_is_doubted_and_probabilities_still_sum_to_one(mini, method, shots, settings, tmp_path):
    Classifier(method, backbone=mini, settings=settings).fit(*sample(KNOWN, shots)).save(tmp_path / "m")
    model, known, strangers = (
        Classifier.load(tmp_path / "m"),
        sample(KNOWN, 5, 100)[0],
        sample([STRANGER], 5)[0],
    )
    np.testing.assert_allclose(model.predict_proba(strangers + known).sum(axis=1), 1)
    assert (confidences(model, strangers) < 0.75 * model.predict_proba(strangers).max(axis=1)).all()
    np.testing.assert_allclose(confidences(model, known), model.predict_proba(known).max(axis=1))
    assert (
        model.predict(strangers).tolist() == model.classes_[model.predict_proba(strangers).argmax(1)].tolist()
    )


def test_a_class_is_a_stranger_once_it_is_left_out_and_not_once_it_is_named(model):
    tanks, rivers = sample(["storage_tank"], 3, 100)[0], sample([STRANGER], 3)[0]
    assert (
        confidences(model.with_classes(["beach", "forest"]), tanks).max()
        < 0.3
        < 0.8
        < confidences(model, tanks).min()
    )
    assert (
        confidences(model, rivers).max()
        < 0.3
        < 0.6
        < confidences(model.add_classes([STRANGER]), rivers).min()
    )


def test_names_alone_doubt_what_the_background_names_better(mini, monkeypatch):
    model = Classifier(backbone=mini, settings=PLAIN_NAMES).with_classes(KNOWN).model_
    names = model.head.text_of(model.classes)
    # The miniature knows only four words, so its background is a direction apart from all the names.
    word = torch.linalg.svd(names).Vh[-1:]
    monkeypatch.setattr("skyshot.methods.open_set.ceiling.background_features", lambda text: word)
    known, strangers = embedded(names + 0.9 * word), embedded(names + 1.2 * word)
    np.testing.assert_allclose(model.confidences_of(known), model.score(known))
    assert model.confidences_of(strangers).max() < 0.1 < 0.8 < model.score(strangers).diagonal().min()


def test_the_table_and_the_least_confidence_follow_it(cli, model, tmp_path):
    model.save(tmp_path / "m")
    images = [chip("storage_tank", 99), chip(STRANGER, 99)]
    for n, image in enumerate(images):
        image.save(tmp_path / f"{n}.png")
    assert model.predict(images, min_confidence=0.3).tolist() == ["storage_tank", None]
    out = cli("predict", tmp_path, "--model", tmp_path / "m", "--min-confidence", 0.3).out
    rows = list(csv.DictReader(io.StringIO(out)))
    assert [row["label"] for row in rows] == ["storage_tank", ""]
    np.testing.assert_allclose(
        [float(row["confidence"]) for row in rows], confidences(model, images), atol=1e-4
    )


def test_a_map_of_tiles_has_each_tiles_confidence(model, tmp_path):
    images = [chip("storage_tank", 99), chip(STRANGER, 99)]
    grid = {"crs": "EPSG:32633", "transform": rasterio.Affine(1, 0, 5e5, 0, -1, 5e6)}
    with rasterio.open(tmp_path / "scene.tif", "w", "GTiff", 64, 32, 3, dtype="uint8", **grid) as file:
        file.write(np.hstack(images).transpose(2, 0, 1))
    model.map(
        tmp_path / "scene.tif", tmp_path / "map.tif", min_confidence=0.3, probabilities=tmp_path / "p.tif"
    )
    with rasterio.open(tmp_path / "map.tif") as painted, rasterio.open(tmp_path / "p.tif") as chances:
        classes, confidence = painted.read()[:, 16, [16, 48]]
        np.testing.assert_allclose(chances.read().sum(axis=0), 100, atol=2)
    assert classes.tolist() == [3, 4], "the third class, and unsure"
    np.testing.assert_allclose(confidence, 100 * confidences(model, images), atol=1)


@pytest.mark.parametrize(("shots", "copies"), [(2, 1), (3, 4), (200, 1)])
def test_the_usual_distance_is_that_of_new_images_however_few_or_copied_the_shots(mini, shots, copies):
    torch.manual_seed(0)
    head, centres = new_head(classes_of("0123456789"), "linear-probe", mini), 0.5 * torch.randn(10, 64)
    targets, fresh = torch.arange(10).repeat(shots), torch.arange(10).repeat(50)
    embeddings = (centres[targets] + torch.randn(len(targets), 64)).repeat(copies, 1)
    examples = Examples(
        embedded(embeddings), targets.repeat(copies), torch.arange(len(targets)).repeat(copies)
    )
    new = head.signature(embedded(centres[fresh] + torch.randn(len(fresh), 64)))
    assert abs(fit_prototypes(head, examples).excess(new, fresh).mean()) < 0.06


def test_the_gate_gives_a_named_class_its_images(mini):
    fitted = Classifier("tip-adapter", backbone=mini, settings={"alpha": 30, "views": 1}).fit(
        *sample(KNOWN, 6)
    )
    gated, test = fitted.add_classes([STRANGER]), sample(COLOURS, 5, 100)
    assert gated._with(replace(gated.model_, prototypes=None)).score(*test) == 0.75
    assert gated.score(*test) >= 0.95


def test_one_shot_is_surer_only_where_the_names_are_right():
    targets = torch.arange(10)
    right, wrong = (one_shot_temperature(torch.eye(10).roll(by, 0), targets) for by in (0, 1))
    assert right < wrong == one_shot_temperature(torch.zeros(10, 10), targets) == pytest.approx(0.1)
