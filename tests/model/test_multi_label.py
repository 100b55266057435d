"""Several labels an image, on chips whose stripes show their classes."""

import csv
import io
import json
from itertools import combinations

import numpy as np
import pytest
import torch
from miniature import COLOURS, chip
from PIL import Image
from sklearn.base import clone
from sklearn.metrics import average_precision_score, f1_score
from sklearn.model_selection import cross_val_score

from skyshot import Classifier, SkyshotError, UsageError
from skyshot.datasets.layouts import open_dataset, open_multi_label_dataset
from skyshot.methods.multi_label.calibration import f1_thresholds, platt_scaling
from skyshot.model.occlusion import covered_copies, evidence

LABELS = list(COLOURS)
SETS = [list(each) for size in (1, 2) for each in combinations(LABELS, size)]
PLAIN_NAMES = {"glossary": False}


def striped(labels, seed):
    return Image.fromarray(np.hstack([chip(label, seed, (32 // len(labels), 32)) for label in labels]))


def sample(rounds, first=0):
    sets = SETS * rounds
    return [striped(own, first + n) for n, own in enumerate(sets)], sets


def matrix(sets):
    return np.array([[label in own for label in LABELS] for own in sets], int)


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    folder = tmp_path_factory.mktemp("striped")
    for part, (images, sets) in {"train": sample(3), "test": sample(2, 100)}.items():
        names = [f"{part}{n}.png" for n in range(len(sets))]
        for name, image in zip(names, images, strict=True):
            image.save(folder / name)
        lists = [f"{name},{';'.join(own)}" for name, own in zip(names, sets, strict=True)]
        marks = [",".join([name, *map(str, row)]) for name, row in zip(names, matrix(sets), strict=True)]
        (folder / f"{part}.csv").write_text("\n".join(["path,label", *lists]))
        (folder / f"{part}-columns.csv").write_text("\n".join([",".join(["path", *LABELS]), *marks]))
    return folder


@pytest.fixture(scope="module")
def model(mini):
    return Classifier(backbone=mini, multi_label=True, settings=PLAIN_NAMES).fit(*sample(3))


def test_gives_every_label_of_an_image(model, tmp_path):
    images, sets = sample(1, 100)
    assert model.predict(images) == sets
    np.testing.assert_allclose(model.predict_proba(images), matrix(sets), atol=0.2)
    assert model.score(images, sets) == 1
    assert model.predict(images, min_confidence=1) == [[]] * len(sets)
    model.save(tmp_path / "m")
    loaded = Classifier.load(tmp_path / "m")
    assert clone(loaded).multi_label
    np.testing.assert_array_equal(loaded.predict_proba(images), model.predict_proba(images))
    np.testing.assert_array_equal(loaded.thresholds_, model.thresholds_)


def test_labels_may_be_sets_text_numbers_or_a_matrix(mini):
    images, sets = sample(2)
    numbers = [[LABELS.index(label) for label in own] for own in sets]
    forms = [(map(set, sets), sets), (map(";".join, sets), sets), (numbers, numbers), (matrix(sets), numbers)]
    for given, expected in forms:
        assert Classifier(backbone=mini, multi_label=True).fit(images, given).predict(images) == expected


def test_a_class_is_unmoved_by_the_others_and_may_go_by_name(mini, model):
    images, sets = sample(1, 100)
    other = model.with_classes(["river", "quarry", "beach"])
    np.testing.assert_allclose(other.predict_proba(images)[:, [0, 2]], model.predict_proba(images)[:, [0, 2]])
    np.testing.assert_array_equal(other.thresholds_[[0, 2]], model.thresholds_[[0, 2]])

    names = Classifier(backbone=mini, multi_label=True, settings=PLAIN_NAMES).with_classes(LABELS)
    by_name = names.predict_proba(images)
    assert average_precision_score(matrix(sets), by_name) > 0.75
    shots, labels = sample(2)
    without = clone(model).fit(shots, [set(own) - {"river"} for own in labels]).add_classes(["river"])
    np.testing.assert_allclose(without.predict_proba(images)[:, 2], by_name[:, 2], atol=1e-5)


def test_one_image_a_class_is_enough(mini):
    images, sets = sample(1)
    fitted = Classifier(backbone=mini, multi_label=True).fit(images[:4], sets[:4])
    assert fitted.predict(sample(1, 100)[0][:4]) == sets[:4]


def test_random_labels_get_their_frequency_and_no_flattering_estimate(mini, caplog):
    caplog.set_level("INFO", "skyshot")
    images, truth = [chip("river", n) for n in range(160)], np.random.default_rng(0).random((120, 3)) < 0.3
    fitted = Classifier(backbone=mini, multi_label=True).fit(images[:120] * 2, np.vstack([truth, truth]))
    assert np.abs(fitted.predict_proba(images[120:]) - 0.3).mean() < 0.12
    assert float(caplog.text.split("mean average precision: ")[1].split("%")[0]) < 45


def test_calibration_recovers_known_curves_and_a_threshold_near_the_best():
    torch.manual_seed(0)
    scores, slopes, centres = torch.rand(4000, 2), torch.tensor([4.0, 14.0]), torch.tensor([0.8, 0.3])
    chances = (slopes * (scores - centres)).sigmoid()
    truth = chances.bernoulli().bool()
    found = platt_scaling(scores, truth, torch.ones(2, dtype=torch.bool))
    torch.testing.assert_close(found, (slopes, centres), rtol=0.12, atol=0.02)
    for own, p, threshold in zip(truth.T, chances.T, f1_thresholds(chances, truth), strict=True):
        best = max(f1_score(own, p >= cut) for cut in np.linspace(0.05, 0.95, 19))
        assert f1_score(own, p >= threshold) > best - 0.01


@pytest.mark.parametrize("layout", ["", "-columns"])
def test_fit_predict_and_evaluate_from_a_table(cli, mini, tables, tmp_path, layout):
    fit = ["fit", tables / f"train{layout}.csv", "-o", tmp_path / "m", "--backbone", mini]
    refusal = cli(*fit)
    assert refusal.status == 2 and "--multi-label" in refusal.err
    assert "Leave-one-out mean average precision: 100.0%" in cli(*fit, "--multi-label").err

    (row,) = csv.DictReader(io.StringIO(cli("predict", tables / "test4.png", "--model", tmp_path / "m").out))
    assert list(row) == ["path", "label", "confidence", *(f"p_{label}" for label in LABELS)]
    assert (row["label"], row["confidence"]) == ("beach;forest", min(row["p_beach"], row["p_forest"]))

    figures = json.loads(
        cli("evaluate", tables / f"test{layout}.csv", "--model", tmp_path / "m", "--json").out
    )
    assert [figures[key] for key in ("mean_average_precision", "f1", "n")] == [100, 100, 20]
    assert "fitted on all 30" in cli("evaluate", tables / "train.csv", "--model", tmp_path / "m").err


def test_names_alone_are_evaluated_as_scikit_learn_would(cli, mini, tables, tmp_path):
    shared = ["--backbone", mini, "--multi-label"]
    images = [tables / f"test{n}.png" for n in range(20)]
    rows = list(
        csv.DictReader(io.StringIO(cli("predict", *images, "--classes", ",".join(LABELS), *shared).out))
    )
    truth = matrix([SETS[int(row["path"].rpartition("test")[2][:-4]) % 10] for row in rows])
    given = matrix([row["label"].split(";") for row in rows])
    chances = [[float(row[f"p_{label}"]) for label in LABELS] for row in rows]
    page = tmp_path / "report.html"
    figures = json.loads(cli("evaluate", tables / "test.csv", "--json", "--report", page, *shared).out)
    assert figures["mean_average_precision"] == pytest.approx(
        100 * average_precision_score(truth, chances), abs=0.5
    )
    for key, average in {"f1": "micro", "macro_f1": "macro"}.items():
        assert figures[key] == pytest.approx(100 * f1_score(truth, given, average=average))
    assert f"{figures['mean_average_precision']:.1f}%</strong> mean average precision" in page.read_text()
    assert "mean of the classes" in cli("evaluate", tables / "test.csv", *shared).out


def test_a_class_that_the_data_never_names_is_not_scored(model):
    images, sets = sample(1, 100)
    assert model.add_classes(["a river"]).evaluate(images, sets) == model.evaluate(images, sets)


@pytest.mark.parametrize(
    "text",
    [
        "path,label\ntest0.png, b ; a;\ntest1.png,\ntest2.png,b",
        'file;labels\ntest0.png;"a;b"\ntest1.png;\ntest2.png;b',
        "test0.png,a\ntest1.png,\ntest2.png,b\ntest0.png,b",
        ",id,image,b,a,note\n0,0,test0.png,1.0,TRUE,x\n1,5,test1.png,0.0,false,\n2,9,test2.png,1.0,no,",
        "path\ta\tb\ntest0.png\t1\t1\ntest1.png\t\t\ntest2.png\t\t1",
    ],
)
def test_tables_as_people_write_them(tables, text):
    (tables / "other.csv").write_text(text)
    data = open_multi_label_dataset(tables / "other.csv").train
    assert [each.label for each in data.classes] == ["a", "b"]
    assert data.targets.tolist() == [[1, 1], [0, 0], [0, 1]]
    with pytest.raises(SkyshotError):
        open_dataset(tables / "other.csv")


@pytest.mark.parametrize("cell", ["", "2", "maybe"])
def test_a_mark_that_is_not_plain_is_refused(tables, cell):
    (tables / "other.csv").write_text(f"path,a,b\ntest0.png,1,0\ntest1.png,0,1\ntest2.png,{cell},1")
    with pytest.raises(SkyshotError, match=f"line 4 has '{cell}' under a"):
        open_multi_label_dataset(tables / "other.csv")


def test_what_makes_no_sense_is_refused(cli, mini, model, chips, tmp_path):
    images, sets = sample(1)
    single = Classifier(backbone=mini)
    calls = {
        "multi_label=True": [
            lambda: single.fit(images, sets),
            lambda: single.fit(images, map(";".join, sets)),
            lambda: Classifier("coop", backbone=mini, multi_label=True).fit(images, sets),
            lambda: clone(model).fit(images, sets, unlabelled=images),
            lambda: clone(model).fit_scene("scene.tif", "labels.csv"),
            lambda: model.map("scene.tif"),
        ],
        "level=": [lambda: model.predict(images, level="primary")],
        "cannot be one class": [lambda: model.with_classes(["forest;river", "beach"])],
    }
    for message, group in calls.items():
        for call in group:
            with pytest.raises(UsageError, match=message):
                call()
    single.fit(chips).save(tmp_path / "single")
    assert "fit again" in cli("predict", chips, "--model", tmp_path / "single", "--multi-label").err


def test_onnx_gives_the_same_probabilities_and_keeps_the_thresholds(model, tmp_path, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    onnxruntime, wider = pytest.importorskip("onnxruntime"), model.add_classes(["quarry"])
    wider.export(tmp_path / "m.onnx")
    session, images = onnxruntime.InferenceSession(tmp_path / "m.onnx"), sample(1, 100)[0]
    np.testing.assert_allclose(
        session.run(None, {"pixels": np.stack(images)})[0], wider.predict_proba(images), atol=1e-3
    )
    about = json.loads(session.get_modelmeta().custom_metadata_map["skyshot"])
    assert about["thresholds"] == wider.thresholds_.tolist()


def test_a_folder_named_for_two_classes_stands_for_both(tmp_path):
    for name in ("forest", "forest;river"):
        (tmp_path / name).mkdir()
        chip("forest", 0).save(tmp_path / name / "a.png")
    assert open_multi_label_dataset(tmp_path).train.targets.tolist() == [[1, 0], [1, 1]]
    with pytest.raises(UsageError, match="multi_label=True"):
        open_dataset(tmp_path)


def test_cross_validation_takes_a_matrix(model):
    images, sets = sample(3)
    assert cross_val_score(clone(model), images, matrix(sets), cv=3).min() > 0.95


def test_the_evidence_for_a_class_lies_on_its_own_stripe(model):
    copies = covered_copies(striped(["beach", "river"], 0))
    beach, river = (evidence(model.model_, copies, LABELS.index(label)) for label in ("beach", "river"))
    assert beach[:, :3].mean() > beach[:, 5:].mean() and river[:, :3].mean() < river[:, 5:].mean()
