"""Sweeps, tables, plots, published figures and operation counts."""

import csv
import json
from pathlib import Path

import pytest
from PIL import Image

from skyshot.benchmark import published
from skyshot.benchmark.flops import flops_sheet
from skyshot.benchmark.grid import variants
from skyshot.benchmark.results import load_results, results_sheet
from skyshot.datasets.catalogue import catalogue
from skyshot.methods import METHODS
from skyshot.report.sheets import Estimate, Sheet, as_csv, as_latex, as_markdown

RELEASED = Path(__file__).with_name("released-results.json")


def test_a_sweep_runs_every_combination_and_fills_every_table(cli, chips, mini, tmp_path):
    files = [tmp_path / name for name in ("t.md", "t.csv", "t.tex")]
    result = cli(
        *("benchmark", "few-shot", chips, "--backbone", mini, "--shots", 2, "--seeds", "1,2"),
        *("--method", "layer-probe", "--method", "linear-probe", "-o", tmp_path / "r.json"),
        *("--sweep", "penalty=0.1,30", "--sweep", "glossary=true,false", "--plot", tmp_path / "p.png"),
        *(word for file in files for word in ("--table", file)),
    )
    results = json.loads((tmp_path / "r.json").read_text())
    found = [(each["settings"].get("penalty"), each["settings"].get("glossary")) for each in results]
    assert found == [(0.1, True), (0.1, False), (30, True), (30, False), (None, None)]
    errors = [f"{each['mean']['calibration_error']:.2f}" for each in results]
    assert errors[0] != errors[2]
    assert [row["calibration_error"] for row in csv.DictReader(files[1].read_text().splitlines())] == errors
    for text in (result.out, files[0].read_text(), files[2].read_text()):
        assert all(error in text for error in errors) and "penalty=30, glossary=false" in text
    assert len(Image.open(tmp_path / "p.png").getcolors(100_000)) > 50
    assert cli("tables", tmp_path / "r.json").out == result.out
    assert cli("tables", tmp_path / "r.json", "--table", files[0]).status == 2


def test_results_of_the_first_release_still_open(cli, tmp_path):
    result = cli("tables", RELEASED, "--plot", tmp_path / "p.svg")
    assert result.status == 0 and "33.91" in result.out


@pytest.mark.parametrize("text", ["", "{}", "[1]", '[{"format_version": 1}]', '[{"format_version": 9}]'])
def test_other_files_are_refused(cli, tmp_path, text):
    (tmp_path / "r.json").write_text(text)
    result = cli("tables", tmp_path / "r.json")
    assert result.status == 1 and "r.json" in result.err


def test_the_published_figure_stands_beside_the_same_experiment_only():
    [result] = load_results(RELEASED)

    def quoted(settings=(), **changes):
        changed = result | {"catalogue": "fgsc23", "settings": result["settings"] | dict(settings)} | changes
        headings, [row] = results_sheet([changed])
        return dict(zip(headings, row, strict=True)).get("published hm")

    assert quoted() == quoted({"epochs": 3}) == 29.02
    assert (quoted(shots=6), quoted(backbone="RN50")) == (25.33, 23.94)
    assert quoted({"prior": False}, catalogue="fgscr42") == 26.17
    assert (
        quoted({"prior": False})
        is quoted(shots=3)
        is quoted(catalogue=None)
        is quoted(transductive=True)
        is None
    )


def test_every_published_row_can_be_reached():
    for row in published._rows():
        assert row["data"] in catalogue()
        METHODS[row["method"]].settings_class.parse(published._pairs(row["settings"]))


def test_text_stays_text_in_every_table():
    sheet = Sheet(["=a|b", "x_y"], [["[<i>$5 & 3%\\", Estimate(-1.234, 0.5)], ["@c", ""]])
    assert as_markdown(sheet).splitlines()[::2] == [
        r"| =a\|b | x_y |",
        r"| \[\<i\>\$5 \& 3%\\ | -1.23 ± 0.50 |",
    ]
    assert as_csv(sheet) == "'=a|b,x_y,x_y std\n[<i>$5 & 3%\\,-1.23,0.50\n'@c,,\n"
    assert r"{}[\textless{}i\textgreater{}\$5 \& 3\%\textbackslash{} & -1.23 $\pm$ 0.50 \\" in as_latex(sheet)


def test_operations_are_those_of_vit_b_16():
    headings, [row] = flops_sheet(["cocoop"], "forest,river", None)
    counted = dict(zip(headings, row, strict=True))

    def tower(tokens, width):
        return 12 * tokens * (12 * width**2 + 2 * tokens * width) * 2 / 1e9

    image = tower(197, 768) + 196 * 768**2 * 2 / 1e9
    assert float(counted["image GFLOPs"]) == pytest.approx(image, rel=1e-3)
    assert float(counted["with padded prompts"]) == pytest.approx(image + 2 * tower(77, 512), rel=1e-3)
    assert tower(9, 512) < float(counted["scoring GFLOPs"]) < tower(11, 512)


def test_the_results_page_is_that_of_the_result_files(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    import results_page

    assert results_page.page() == results_page.PAGE.read_text(encoding="utf-8")


def test_the_glossary_is_left_out_unless_asked_for():
    assert variants(["zero-shot", "coop"], {}, {}) == [("zero-shot", {"glossary": False}), ("coop", {})]
    assert variants(["layer-probe"], {"glossary": True}, {}) == [("layer-probe", {"glossary": True})]
