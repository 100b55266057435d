import csv
import inspect
import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from miniature import COLOURS, chip
from PIL import Image
from rasters import write_raster

import skyshot
from skyshot.encoders.image import ImageEncoder
from skyshot.search import chips as chip_search
from skyshot.search import ranking
from skyshot.search.hits import Hits


def folders(hits):
    return [Path(hit.path).parent.name for hit in hits]


def rows(text):
    return list(csv.reader(io.StringIO(text)))


@pytest.fixture
def index(chips, mini):
    return skyshot.Index(chips / "train", backbone=mini)


@pytest.mark.parametrize("label", COLOURS)
def test_a_phrase_an_example_or_both_put_their_class_first(index, label):
    phrase, example = label.replace("_", " "), chip(label, 500)
    for hits in index.find(phrase), index.find(like=example), index.find(phrase, like=[example]):
        assert len(hits) == 24 and folders(hits)[:6] == [label] * 6


def test_several_examples_and_one_against(index, chips):
    both = [chip("forest", 500), chip("river", 500)]
    assert set(folders(index.find(like=both, top=12))) == {"forest", "river"}
    for unwanted, left in ("river", "forest"), ("forest", "river"):
        assert folders(index.find(like=both, unlike=chips / "test" / unwanted, top=6)) == [left] * 6


def test_the_command_writes_every_chip_best_first(cli, chips, mini, tmp_path):
    asked = "find", chips / "train", "--text", "river", "--backbone", mini
    printed = cli(*asked)
    head, *body = rows(printed.out)
    assert head == ["path", "score"] and "24 chips" in printed.err
    assert {path for path, _ in body} == set(map(str, (chips / "train").glob("*/*.png")))
    scores = [float(score) for _, score in body]
    assert scores == sorted(scores, reverse=True)
    assert cli(*asked, "--top", 3, "-o", tmp_path / "hits.csv").status == 0
    assert rows((tmp_path / "hits.csv").read_text()) == [head, *body[:3]]
    assert "--overwrite" in cli(*asked, "-o", tmp_path / "hits.csv").err
    assert cli(*asked, "-o", tmp_path / "hits.csv", "--overwrite").status == 0


@pytest.mark.parametrize("kept_whole", [0, 100])
def test_a_second_search_encodes_no_image(chips, mini, monkeypatch, kept_whole):
    monkeypatch.setattr(chip_search, "MOST_KEPT_WHOLE", kept_whole)
    first = skyshot.find(chips / "train", "beach", backbone=mini)
    monkeypatch.delattr(ImageEncoder, "encode")
    assert list(skyshot.find(chips / "train", "beach", backbone=mini)) == list(first)
    example = chips / "train" / "river" / "2.png"
    assert folders(skyshot.find(chips / "train", like=example, top=6, backbone=mini)) == ["river"] * 6


def test_the_order_of_the_inputs_changes_no_score(chips, mini):
    files = sorted((chips / "train").glob("*/*.png"))
    one, other = (
        {hit.path: hit.score for hit in skyshot.find(each, like=files[0], backbone=mini)}
        for each in (files, files[::-1])
    )
    assert one == pytest.approx(other, abs=0.01)


def test_images_in_memory_are_known_by_position(mini_resnet, tmp_path):
    images = [np.asarray(chip(label, seed)) for seed in range(4) for label in COLOURS]
    hits = skyshot.find(np.stack(images), like=chip("forest", 9), top=4, backbone=mini_resnet)
    assert sorted(hit.position for hit in hits) == [1, 5, 9, 13]
    hits.draw(tmp_path / "sheet.png")
    colours = np.asarray(Image.open(tmp_path / "sheet.png").convert("RGB"))
    assert np.median(colours, axis=(0, 1)) == pytest.approx(COLOURS["forest"], abs=15)


@pytest.mark.parametrize("labels", [["river"], ["river", "river"], ["forest", "river"]])
def test_the_smallest_collections_have_finite_scores(mini, labels):
    hits = skyshot.find([chip(label, 0) for label in labels], "river", like=chip("river", 1), backbone=mini)
    assert np.isfinite([hit.score for hit in hits]).all() and labels[hits[0].position] == "river"


def test_sixteen_bit_chips_share_one_stretch_with_their_example(mini, tmp_path):
    def write(path, label, seed):
        path.parent.mkdir(parents=True, exist_ok=True)
        return write_raster(path, np.asarray(chip(label, seed)).astype(np.uint16) * 12 + 1)

    for label in COLOURS:
        for seed in range(3):
            write(tmp_path / "all" / label / f"{seed}.tif", label, seed)
    example = write(tmp_path / "example.tif", "forest", 50)
    assert folders(skyshot.find(tmp_path / "all", like=example, top=3, backbone=mini)) == ["forest"] * 3


def test_a_broken_image_is_reported_and_the_rest_are_ranked(cli, chips, mini, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(chips / "train" / "river", tmp_path / "own"))
    Path("0.png").write_bytes(b"not a picture")
    Path("1.png").rename("=1.png")
    outcome = cli("find", ".", "--text", "river", "--backbone", mini)
    assert outcome.status == 1 and "0.png" in outcome.err and "1 of 6" in outcome.err
    assert sorted(row[0] for row in rows(outcome.out)[1:]) == ["./=1.png", *(f"{n}.png" for n in range(2, 6))]


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        ([], 2, "--text"),
        (["--unlike", "train/river"], 2, "--like"),
        (["--text", " "], 2, "words"),
        (["--like", "lost.png"], 1, "lost.png does not exist"),
        (["lost", "--text", "river"], 1, "lost does not exist"),
        (["--text", "river", "-o", "heat.tif"], 2, ".csv"),
        (["--like", __file__], 2, "only in a scene"),
    ],
)
def test_wrong_calls_are_refused(cli, chips, mini, monkeypatch, arguments, status, said):
    monkeypatch.chdir(chips)
    outcome = cli("find", "train", *arguments, "--backbone", mini)
    assert outcome.status == status and said in outcome.err and not outcome.out


@pytest.mark.parametrize(
    "public", [skyshot.find, skyshot.Index, skyshot.Index.find, Hits.save, Hits.draw, Hits.write_csv]
)
def test_every_parameter_is_documented(public):
    assert all(
        f"{name} : " in public.__doc__ for name in inspect.signature(public).parameters.keys() - {"self"}
    )


def test_a_chip_that_is_the_example_comes_first(index, chips):
    for file in sorted((chips / "train" / "beach").iterdir()):
        assert index.find(like=file)[0].path == index.find("beach", like=file)[0].path == str(file)


def test_the_only_chip_of_its_kind_is_not_buried(chips, mini):
    inputs = [*(chips / "train" / label for label in COLOURS if label != "river"), chip("river", 0)]
    index = skyshot.Index(inputs, backbone=mini)
    assert index.find("river")[0].position == index.find(like=chip("river", 1))[0].position == 18


def test_a_collection_longer_than_the_shortlist(index, monkeypatch):
    monkeypatch.setattr(ranking, "SHORTLIST", 4)
    for hits in index.find("forest"), index.find(like=chip("forest", 500)):
        assert folders(hits)[:6] == ["forest"] * 6
