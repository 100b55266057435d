"""The catalogue, on small copies in the real layouts, and downloads from a server on loopback."""

import hashlib
import json
import shutil
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from miniature import chip

from skyshot import SkyshotError
from skyshot.benchmark.planning import plan_study
from skyshot.datasets.catalogue import catalogue
from skyshot.datasets.classes import base_half
from skyshot.datasets.layouts import open_dataset

LAYOUTS = {
    "patternnet": "PatternNet/images/{label}/{n}.jpg",
    "rsicd": "RSICD/RSICD_images/{label}_{n}.jpg",
    "resisc45": "NWPU-RESISC45/{label}/{n}.jpg",
    "mlrsnet": "Images/{label}/{n}.jpg",
    "rsicdv2": "{label}/{label}_{n}.jpg",
    "eurosat13": "ds/images/remote_sensing/otherDatasets/sentinel_2/tif/{label}/{n}.tif",
    "ucmerced": "UCMerced_LandUse/Images/{label}/{n}.tif",
    "fgsc23": "FGSC-23/train/{label}/{n}.jpg",
    "fgscr42": "FGSCR/{label}/{n}.bmp",
}


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.setenv("SKYSHOT_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("HF_ENDPOINT", "http://127.0.0.1:1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(tmp_path)
    return tmp_path / "data"


def lay_out(name, folder, count=lambda label: 1):
    for each in catalogue()[name].classes:
        for n in range(count(each.label)):
            file = folder / LAYOUTS[name].format(label=each.label, n=n)
            file.parent.mkdir(parents=True, exist_ok=True)
            chip("river", n, (8, 8)).save(file)
    return folder


@pytest.mark.parametrize(
    ("name", "count", "last_base", "first_new"),
    [
        ("patternnet", 38, "golf_course", "runway_marking"),
        ("rsicd", 30, "denseresidential", "school"),
        ("resisc45", 45, "mountain", "overpass"),
        ("mlrsnet", 46, "lake", "meadow"),
        ("rsicdv2", 16, "railway", "parking"),
        ("eurosat13", 10, "Industrial", "Pasture"),
        ("ucmerced", 21, "harbor", "intersection"),
        ("fgsc23", 23, "11", "12"),
        ("fgscr42", 42, "021.Independence-class_combat_ship", "022.Sacramento-class_support_ship"),
    ],
)
def test_a_name_opens_the_real_layout_in_the_papers_order(data, name, count, last_base, first_new):
    lay_out(name, data / name)
    train = open_dataset(name.upper()).train
    middle = len(base_half(train.classes))
    assert [each.label for each in train.classes[middle - 1 : middle + 1]] == [last_base, first_new]
    assert len(train.classes) == len(train.chips) == count and all(each.name for each in train.classes)
    for each, target in zip(train.chips, train.targets, strict=True):
        assert train.classes[target].label in (Path(each.name).parent.name, Path(each.name).stem[:-2])


def test_the_order_is_that_of_the_papers_split_file(real_data):
    split = json.loads((real_data / "rsicd" / "split.json").read_text())
    numbered = sorted({(number, name) for _, number, name in split["train"]})
    assert [name for _, name in numbered] == [each.label for each in catalogue()["rsicd"].classes]


def test_a_benchmark_on_a_path_takes_the_papers_halves(tmp_path):
    dataset = open_dataset(lay_out("resisc45", tmp_path / "mine", lambda label: 4) / "NWPU-RESISC45")
    assert dataset.train.classes[0].label == "airplane"
    assert [each.label for each in plan_study("base-to-new", dataset, {}).fitted[:2]] == ["runway", "lake"]


def test_fgscr_is_matched_by_name_and_drops_rare_new_classes(data):
    folder = lay_out(
        "fgscr42", data / "fgscr42", lambda label: 9 if "Kidd" in label or "Sand" in label else 10
    )
    (folder / "FGSCR" / "025.Megayacht").rename(folder / "FGSCR" / "99.Megayacht")
    classes = plan_study("base-to-new", open_dataset("FGSCR-42"), {}).test.classes
    assert len(classes) == 41 and not any("Sand" in each.label for each in classes)
    assert (classes[24].label, classes[24].primary) == ("99.Megayacht", "civil vessel")


def test_a_missing_or_partial_copy_says_what_to_do(cli, data):
    error = cli("fit", "rsicd", "-o", "m").err
    assert "RSICD_optimal" in error and str(data / "rsicd") in error
    shutil.rmtree(lay_out("ucmerced", data / "ucmerced") / "UCMerced_LandUse" / "Images" / "river")
    assert "differ from those of UC Merced Land Use: river" in cli("fit", "ucmerced", "-o", "m").err


def test_the_command_lists_and_describes(cli):
    listing = cli("datasets").out
    assert len(catalogue()) == 14 and all(name in listing for name in catalogue())
    assert all(cli("datasets", name).status == 0 for name in catalogue())
    assert "Helber" in cli("datasets", "EuroSAT").out
    assert cli("datasets", "eurosaat").status == 2


@pytest.fixture
def server(tmp_path, monkeypatch):
    body = Path(
        shutil.make_archive(tmp_path / "a", "zip", lay_out("ucmerced", tmp_path / "source"))
    ).read_bytes()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if state["ranges"] else 0
            state["starts"].append(start)
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", len(body) - start)
            self.end_headers()
            self.wfile.write(state["body"][start : state.pop("cut", None)])

        def log_message(self, *_):
            pass

    state = {"body": body, "starts": [], "ranges": True}
    with HTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{running.server_port}")
        monkeypatch.setitem(
            catalogue(), "ucmerced", replace(catalogue()["ucmerced"], md5=hashlib.md5(body).hexdigest())
        )
        yield state
        running.shutdown()


@pytest.mark.parametrize("ranges", [True, False])
def test_a_broken_download_resumes_or_starts_again(cli, server, data, ranges):
    server.update(cut=1000, ranges=ranges)
    assert "Run again to resume" in cli("datasets", "ucmerced", "--download").err
    assert not (data / "ucmerced").exists()
    assert len(open_dataset("ucmerced").train.chips) == len(open_dataset("ucmerced").train.classes) == 21
    assert server["starts"] == [0, 1000 if ranges else 0]


def test_a_wrong_checksum_leaves_nothing(server, data):
    server["body"] = server["body"][:-1] + b"!"
    with pytest.raises(SkyshotError, match="checksum"):
        open_dataset("ucmerced")
    assert [each for each in data.iterdir() if each.suffix != ".lock"] == []
