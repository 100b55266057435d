"""The report page, explanations and the low-pass picture."""

import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from miniature import chip
from PIL import Image
from sklearn.metrics import precision_recall_fscore_support

from skyshot import Classifier
from skyshot.model.evaluation import wilson_interval
from skyshot.model.occlusion import covered_copies, evidence
from skyshot.report.low_pass import low_pass

HOSTILE = "<img src=x onerror=alert(1)> $a^{"


@pytest.fixture
def model(chips, mini, tmp_path):
    Classifier(backbone=mini).fit(chips).save(tmp_path / "m")
    return tmp_path / "m"


@pytest.fixture
def report(cli, chips, model, tmp_path):
    """Two rivers are filed as forest, and one class has a name that looks like markup."""
    folder = shutil.copytree(chips / "test", tmp_path / "data")
    for number in (100, 101):
        (folder / "river" / f"{number}.png").rename(folder / "forest" / f"stray{number}.png")
    classes = f"beach,forest,river,storage_tank,{HOSTILE}"
    result = cli(
        "evaluate", folder, "--model", model, "--classes", classes, "--json", "--report", tmp_path / "r.html"
    )
    assert json.loads(result.out)["accuracy"] == 90
    return tmp_path / "r.html"


def test_the_report_has_scikit_learns_figures_and_the_mistakes(report):
    page = report.read_text()
    truth, given = ["forest"] * 7 + ["river"] * 3, ["forest"] * 5 + ["river"] * 5
    for label, *figures, count in zip(
        ["forest", "river"], *precision_recall_fscore_support(truth, given, average=None), strict=True
    ):
        cells = [
            cell.strip() for cell in re.search(f"<tr><td>{label}<td>(.*?)</tr>", page, re.S)[1].split("<td>")
        ]
        assert [cells[at] for at in (1, 4, 2, 5)] == [str(count), *(f"{100 * each:.1f}" for each in figures)]
    assert sorted(re.findall(r"stray\d+", page)) == ["stray100", "stray101"]
    assert "69.9 to 97.2%" in page


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_report_stands_alone_in_a_browser(report, tmp_path):
    probe = (
        "<script>onload = () => document.title = [...document.images].map(i => i.naturalWidth > 0)</script>"
    )
    # The page's policy would block the probe too. Without it, escaping alone must keep a name as text.
    page = re.sub("<meta http-equiv.*>", probe, report.read_text())
    assert not re.search(r'(src|href)="(?!data:)', page)
    (alone := tmp_path / "alone.html").write_text(page)
    flags = (
        "--headless --disable-gpu --no-first-run --disable-background-networking --disable-component-update"
    )
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [
        "chromium",
        *flags.split(),
        f"--user-data-dir={tmp_path / 'profile'}",
        "--dump-dom",
        alone.as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    assert re.search("<title>(.*)</title>", dom)[1] == ",".join(["true"] * 5)
    assert "<td>&lt;img src=x onerror=alert(1)&gt;" in dom


def test_wilsons_interval_matches_newcombes_example():
    assert wilson_interval(np.arange(263) < 81) == pytest.approx((25.53, 36.62), abs=0.01)


@pytest.mark.parametrize("method", ["frogdognet", "cocoop", "maple", "erm", "zero-shot"])
def test_every_kind_of_method_has_a_report_and_an_explanation(chips, mini, tmp_path, method):
    model = Classifier(method, backbone=mini, settings={} if method == "zero-shot" else {"epochs": 1}).fit(
        chips
    )
    model.evaluate(chips, report=tmp_path / "r.html")
    assert "coloured by true class" in (tmp_path / "r.html").read_text()
    model.explain(chips / "test" / "river" / "100.png", tmp_path / "e.png", "storage tank")
    assert Image.open(tmp_path / "e.png").width > 1000


def test_the_evidence_lies_where_the_class_is(model):
    image = chip("beach", 7, (64, 64))
    image.paste(chip("river", 7, (24, 24)), (40, 0))
    fitted = Classifier.load(model).with_classes("beach,river").model_
    cells = evidence(fitted, covered_copies(image), 1)
    row, column = np.unravel_index(cells.argmax(), cells.shape)
    assert row < 3 and column > 4 and cells.max() > 0 > cells[4:, :4].mean()


def test_explain_refuses_what_it_cannot_do(cli, chips, model, tmp_path):
    image, out = chips / "test" / "river" / "100.png", tmp_path / "e.png"
    assert "Did you mean 'river'" in cli("explain", image, "--model", model, "-o", out, "--class", "rivr").err
    assert "at most 32" in cli("explain", chips, "--model", model, "-o", out).err
    assert cli("explain", image, "--model", model, "-o", image, "--overwrite").status == 2
    assert not out.exists()
    assert cli("explain", image, "--model", model, "-o", out).status == 0 and out.exists()


def test_the_low_pass_keeps_slow_waves_and_drops_fast_ones(cli, chips, tmp_path):
    down, across = np.mgrid[:40, :60, :1][:2] * 2 * np.pi
    slow, fast = np.cos(10 * down / 40) + np.sin(15 * across / 60), np.cos(11 * down / 40)
    np.testing.assert_allclose(low_pass(slow + fast, 0.5), slow, atol=1e-9)
    assert cli("lowpass", chips / "test" / "river", "-o", tmp_path / "l.png").status == 0
    assert Image.open(tmp_path / "l.png").height > 1500
