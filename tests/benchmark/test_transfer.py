"""The protocols with targets, and the table that pairs class names."""

import json
import shutil

import pytest
from miniature import make_folders

from skyshot import Classifier
from skyshot.benchmark import protocols
from skyshot.benchmark.matching import find_matches
from skyshot.datasets.classes import ClassInfo


@pytest.fixture
def target(tmp_path):
    """Forest under its own name, two classes under others, and no storage tanks."""
    folder = make_folders(tmp_path / "abroad", 4, first_seed=200, labels=("beach", "forest", "river"))
    (folder / "beach").rename(folder / "sandy_shore")
    (folder / "river").rename(folder / "Stream")
    return folder


@pytest.fixture
def run(cli, chips, mini, tmp_path):
    def run(protocol, *arguments, table=None, status=0):
        if table is not None:
            (tmp_path / "match.csv").write_bytes(table.encode())
            arguments = (*arguments, "--match", tmp_path / "match.csv")
        out = tmp_path / "r.json"
        result = cli(
            "benchmark",
            protocol,
            chips,
            "--backbone",
            mini,
            "--shots",
            3,
            "--seeds",
            1,
            "-o",
            out,
            "--overwrite",
            *arguments,
        )
        assert result.status == status, result.err
        return result.err if status else json.loads(out.read_text())

    return run


@pytest.mark.parametrize(
    "table",
    [
        "source,target\nbeach,sandy_shore\nriver,Stream\n",
        "beach,sandy_shore\nriver,Stream\n",
        "\ufeffPairs;\r\nours;theirs\r\n\r\n Beach ;sandy shore\r\nriver;stream\r\nstorage_tank;\r\n",
        "a,b,\nbeach,sandy_shore,\nriver,Stream,\n",
        "elsewhere,abroad,{source}\nx,sandy_shore,beach\ny,Stream,river\n",
    ],
)
def test_domain_fits_and_scores_the_shared_classes(run, target, chips, table):
    [result] = run("domain", "--target", target, table=table.format(source=chips.name))
    assert result["mean"] == {"source": 100, "abroad": 100}
    assert result["classes"] == sorted(result["targets"]["abroad"]["classes"]) == ["beach", "forest", "river"]


def test_the_table_decides_what_is_right(run, target):
    [result] = run("domain", "--target", target, table="a,b\nriver,sandy_shore\nbeach,Stream\n")
    assert result["mean"]["abroad"] == pytest.approx(100 / 3)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (None, "fewer than two classes"),
        ("a,b\nbeach,sandy_shor\n", "line 2: abroad has no class 'sandy_shor'"),
        ("bech,sandy_shore\nriver,Stream\n", "no class 'bech'"),
        ("a,b\nbeach,sandy_shore\n,forest\n", "fewer than two classes"),
        ("a,b\nbeach,Stream\nriver,Stream\n", "to a second class"),
        ("a,b,c\nbeach,Stream,x\n", "no column for abroad"),
        ("beach\nriver\n", "two columns"),
    ],
)
def test_a_table_that_cannot_be_followed_is_refused(run, target, table, message):
    assert message in run("domain", "--target", target, table=table, status=1)


def test_cross_dataset_agrees_with_the_api(run, target, chips, mini):
    [result] = run("cross-dataset", "--target", target, "--method", "coop", "--set", "epochs=3")
    model = Classifier("coop", backbone=mini, shots=3, settings={"epochs": 3}).fit(chips)
    assert result["mean"] == {
        "source": model.evaluate(chips)["accuracy"],
        "abroad": model.with_classes("forest,sandy_shore,Stream").evaluate(target)["accuracy"],
    }


@pytest.mark.parametrize("code", ["", "WB"])
def test_equal_codes_are_not_the_same_class(cli, mini, tmp_path, code):
    for name, seed, labels in ("a", 0, ["beach", "forest"]), ("b", 50, ["forest", "beach"]):
        folder = make_folders(tmp_path / name, 10, seed, labels)
        for number, label in enumerate(labels):
            (folder / label).rename(folder / f"{code}{number}")
        (folder / "classes.csv").write_text(f"label,name\n{code}0,{labels[0]}\n{code}1,{labels[1]}\n")
    cli(
        "benchmark",
        "domain",
        tmp_path / "a",
        "--target",
        tmp_path / "b",
        "--backbone",
        mini,
        "-o",
        tmp_path / "r.json",
    )
    assert json.loads((tmp_path / "r.json").read_text())[0]["mean"]["b"] == 100


def test_a_code_or_a_shared_name_pairs_only_what_is_the_same():
    source = [ClassInfo("WB1", "lake"), ClassInfo("a", "tanker", "civil"), ClassInfo("b", "tanker", "navy")]
    target = [ClassInfo("WB1", "quarry"), ClassInfo("x", "tanker", "navy"), ClassInfo("a", "tanker")]
    assert find_matches("s", source, {"t": target}, None) == {"t": {"x": source[2], "a": source[1]}}


def test_classes_are_paired_by_the_names_that_the_user_gave(run, target, tmp_path):
    (tmp_path / "names.csv").write_text("label,name\nforest,forest\nriver,stream\n")
    [result] = run("domain", "--target", target, "--classes", tmp_path / "names.csv")
    assert result["classes"] == ["forest", "river"] and result["mean"]["abroad"] == 100


def test_results_say_how_many_epochs_the_shots_led_to(run):
    [result] = run("few-shot", "--method", "clip-adapter", "--set", "epochs=None", "--set", "views=1")
    assert (result["settings"]["epochs"], result["epochs"]) == (None, 100)


def test_no_fit_sees_an_image_that_it_is_scored_on(run, target, chips, monkeypatch):
    shutil.copytree(chips / "train" / "forest", target / "forest", dirs_exist_ok=True)
    evaluate, scored = protocols.evaluate, []

    def watched(model, test):
        digests = {chip.digest for chip in test.chips}
        assert not digests & (model.fitted_on.digests | model.adapted_to.digests)
        scored.append((len(digests), bool(model.adapted_to.digests)))
        return evaluate(model, test)

    monkeypatch.setattr(protocols, "evaluate", watched)
    run(
        "domain", "--target", target, "--method", "zero-shot", "--method", "dann", table="beach,sandy_shore\n"
    )
    assert scored == [(10, False), (11, False), (10, True), (6, True), (5, True)]


@pytest.mark.parametrize(
    ("protocol", "arguments", "message"),
    [
        ("domain", [], "--target"),
        ("base-to-new", ["--method", "coop", "--method", "erm"], "erm cannot score new classes"),
        ("few-shot", ["--sweep", "penalty=1,-1"], "penalty cannot be '-1'"),
        ("few-shot", ["--sweep", "penalty=1,2", "--set", "penalty=3"], "both set and swept"),
        ("few-shot", ["--sweep", "k=1,2"], "Unknown setting 'k'"),
        ("few-shot", ["--table", "t.docx"], "must end in"),
    ],
)
def test_a_wrong_call_is_refused_before_any_run(run, protocol, arguments, message):
    error = run(protocol, *arguments, status=2)
    assert message in error and "Run 1" not in error
