"""The live model, and what it writes, against the truth and against the commands."""

import base64
import csv
import io
import shutil
from contextlib import closing

import numpy as np
import pytest
import rasterio
import torch
from miniature import make_folders
from painted_scene import HEIGHT, LABELS, PLACES, WIDTH, truth
from PIL import Image

from skyshot.encoders.precision import asked_precision, precision
from skyshot.features.pixels.surface import Surface
from skyshot.labelling import live_map
from skyshot.labelling.chip_session import ChipSession
from skyshot.labelling.files.table import ConflictError
from skyshot.labelling.session import ExistsError
from skyshot.model.storage import load_model, model_digest
from skyshot.support.errors import UsageError


def view(session, box=(0, 0, WIDTH, HEIGHT)):
    session.load().wait()
    while "encoding" in (answer := session.view("", *box)):
        pass
    return answer


def positions(answer):
    return np.array(Image.open(io.BytesIO(base64.b64decode(answer["map"]["image"].partition(",")[2]))))


def labelled(session, rows=(20, 90, 160)):
    for label, (column, _) in PLACES.items():
        for row in rows:
            session.add("", label, [(column, row)])
    return session


def finished(session):
    session.job.wait()
    return session.job.status, session.job.message


def test_names_alone_give_a_map_with_areas(open_scene):
    answer = view(open_scene())
    assert dict(answer["map"]["shares"]) == pytest.approx(dict.fromkeys(LABELS, 1 / 3), abs=0.05)
    assert answer["map"]["hectares"] == pytest.approx(300 * 190 * 4 / 10_000, rel=0.01)
    assert [sorted(LABELS)[code - 1] for code in positions(answer)[50, [50, 150, 250]]] == list(LABELS)


def test_the_view_the_model_and_the_map_are_what_the_commands_give(open_scene, scene, tmp_path, cli, mini):
    session = open_scene(classes=None)
    for label in LABELS:
        session.add_class("", label)
    labelled(session).add("", "forest", [(5, 5), (30, 5), (30, 40)], "area")
    session.save_model("", "page.safetensors")
    assert finished(session)[0] == "done"
    session.write_map("", "page.tif")
    assert finished(session)[0] == "done"

    fit = "fit", scene, "--labels", tmp_path / "labels.gpkg", "--backbone", mini, "-o"
    cli(*fit, tmp_path / "listed.safetensors", "--classes", tmp_path / "labels.gpkg.classes.csv")
    cli(*fit, tmp_path / "plain.safetensors")
    cli("map", scene, "--model", tmp_path / "plain.safetensors", "-o", tmp_path / "plain.tif")
    assert model_digest(load_model(tmp_path / "page.safetensors")) == model_digest(
        load_model(tmp_path / "listed.safetensors")
    )
    with rasterio.open(tmp_path / "page.tif") as page, rasterio.open(tmp_path / "plain.tif") as plain:
        np.testing.assert_array_equal(page.read(), plain.read())
        np.testing.assert_array_equal(positions(view(session)), plain.read(1))
        np.testing.assert_array_equal(
            positions(view(session, (70, 30, 230, 120))), plain.read(1)[30:120, 70:230]
        )


def test_a_wrong_label_is_pointed_out(open_scene):
    session = labelled(open_scene(), rows=(10, 50, 90, 130, 170))
    session.add("", "beach", [(85, 110)])
    review = view(session)["review"]
    assert review["suspects"] == [
        {"key": session.current().labels[-1].key, "label": "beach", "looks": "forest"}
    ]
    assert review["accuracy"] == pytest.approx(100 * 15 / 16)


def test_suggestions_lead_to_the_ground_that_no_label_is_like(open_scene):
    session = open_scene(classes="forest,beach")
    for label in ("forest", "beach"):
        session.add("", label, [PLACES[label]])
    session.load().wait()
    passed, places = [], []
    for _ in range(3):
        number, *place = session.suggest("", passed)["place"]
        passed.append(number)
        places.append(tuple(place))
    assert truth(places[0][0]) == "river"
    assert len(set(places)) == 3


def test_only_the_middle_of_a_large_view_is_mapped(open_scene, monkeypatch):
    monkeypatch.setattr(live_map, "MOST_CELLS", 150 * 100 // 4)
    painted = view(open_scene())["map"]
    assert not painted["whole"]
    assert painted["window"] == pytest.approx((75, 50, 150, 100), abs=2)


@pytest.mark.parametrize("most_pixels", [0, 10**6], ids=["by the cell", "by the pixel"])
def test_a_view_is_the_same_on_any_number_of_cores(open_scene, monkeypatch, most_pixels):
    monkeypatch.setattr(live_map, "MOST_PIXELS", most_pixels)
    session, box, cores = labelled(open_scene()), (11, 7, WIDTH, HEIGHT - 4), torch.get_num_threads()
    whole = positions(view(session, box))
    monkeypatch.setattr(live_map, "THINNEST_STRIP", 8)
    torch.set_num_threads(3)
    try:
        np.testing.assert_array_equal(positions(view(session, box)), whole)
    finally:
        torch.set_num_threads(cores)


def test_a_cancelled_map_leaves_no_file(open_scene, tmp_path):
    session = labelled(open_scene())
    with session.lock:  # The job cannot get past reading the labels before it is cancelled.
        session.write_map("", "map.tif")
        session.cancel("")
    assert finished(session)[0] == "cancelled"
    assert not list(tmp_path.glob("*map*"))


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("../map.tif", "without a folder"),
        ("scene.tif", "inputs"),
        ("labels.gpkg", "inputs"),
        ("a.png", "end in"),
    ],
)
def test_an_output_replaces_no_input_and_stays_beside_the_labels(open_scene, name, reason):
    with pytest.raises(UsageError, match=reason):
        open_scene().write_map("", name, overwrite=True)


def test_an_older_output_is_replaced_only_when_asked(open_scene, tmp_path):
    (tmp_path / "map.tif").write_text("old")
    with pytest.raises(ExistsError):
        open_scene().write_map("", "map.tif")


def test_tiles_show_the_scenes_pixels_in_any_bands(open_scene, scene):
    picture = open_scene().picture
    tile = np.array(Image.open(io.BytesIO(picture.tile(0, 0, 0))))
    with rasterio.open(scene) as file:
        np.testing.assert_array_equal(tile[:190, :WIDTH, :3], np.moveaxis(file.read(), 0, 2)[:190])
    assert tile[:190, :WIDTH, 3].all() and not tile[190:, :, 3].any() and not tile[:, WIDTH:, 3].any()
    river = np.array(Image.open(io.BytesIO(picture.tile(1, 0, 0, [3, 2, 1]))))[20:60, 60:90].mean(axis=(0, 1))
    assert river[:3].argmax() == 0


@pytest.fixture
def chip_session(tmp_path, mini):
    make_folders(tmp_path / "chips", 5, labels=LABELS)
    (tmp_path / "chips" / "cut off.png").write_text("not a picture")
    (tmp_path / "labels.csv").write_text("note,File,label\nmine,chips/river/0.png,river\n")
    with closing(ChipSession(tmp_path / "chips", tmp_path / "labels.csv", ",".join(LABELS), mini)) as session:
        yield session


def grid(session, show="open"):
    while (state := session.state())["fit"]["version"] != state["version"] or state["left"]:
        session.wait(state["revision"], 1)
    assert not state["fit"]["failure"]
    return {group["label"]: group["chips"] for group in session.grid("", show, 100, {})["groups"]}


def test_chips_are_grouped_by_name_and_confirmed_into_a_table_that_fit_reads(
    chip_session, tmp_path, cli, mini
):
    session, groups = chip_session, grid(chip_session)
    assert {label: {each["name"].split("/")[0] for each in own} for label, own in groups.items()} == {
        label: {label} for label in LABELS
    }
    assert sum(map(len, groups.values())) == 14
    assert "cut off.png" in session.state()["notes"][0]

    session.set_labels("", [(each["chip"], None, label) for label, own in groups.items() for each in own[:2]])
    assert sum(map(len, grid(session).values())) == 8
    for own in grid(session).values():
        margins = session.live.margins[[each["chip"] for each in own]]
        assert (np.diff(margins) >= 0).all()
    assert (
        (tmp_path / "labels.csv")
        .read_text()
        .startswith("note,File,label\nmine,chips/river/0.png,river\n,chips/")
    )

    session.save_model("", "page.safetensors")
    assert finished(session)[0] == "done"
    session.write_table("", "page.csv")
    assert "1 chips could not be read" in finished(session)[1]
    model = tmp_path / "fit.safetensors"
    cli("fit", tmp_path / "labels.csv", "--backbone", mini, "-o", model)
    predicted = cli("predict", tmp_path / "chips", "--model", model).out
    assert (tmp_path / "page.csv").read_text() == predicted
    assert all(f"/{row['label']}/" in row["path"] for row in csv.DictReader(predicted.splitlines()))


def test_a_chip_that_another_tab_labelled_is_not_overwritten(chip_session):
    chip_session.set_labels("one", [(2, None, "beach")])
    with pytest.raises(ConflictError):
        chip_session.set_labels("other", [(3, None, "forest"), (2, None, "forest")])
    assert [each.text for each in chip_session.current().labels] == ["river", "beach"]


def test_a_chips_name_is_no_formula_in_the_table(tmp_path, mini, chips):
    shutil.copy(chips / "train" / "river" / "0.png", tmp_path / "=1+1.png")
    with closing(ChipSession(tmp_path, tmp_path / "labels.csv", "river", mini)) as session:
        session.set_labels("", [(0, None, "river")])
        assert session.current().labels[0].target == 0
    assert (tmp_path / "labels.csv").read_text() == "path,label\n./=1+1.png,river\n"


def found(session, **query):
    if "hits" not in session.find("", **query):
        assert finished(session)[0] == "done"
    return session.find("", **query)["hits"]


def test_a_search_finds_places_by_a_phrase_and_by_a_label(open_scene):
    session = open_scene()
    session.add("", "beach", [PLACES["beach"]])
    assert truth(found(session, text="river")[0][0]) == "river"
    assert truth(found(session, like=session.current().labels[0].key)[0][0]) == "beach"


def test_a_search_finds_chips_that_have_no_label(chip_session):
    [given] = chip_session.current().labels
    for query in {"text": "river"}, {"like": [given.target]}:
        names = {each["name"] for each in found(chip_session, **query)[:4]}
        assert names == {f"river/{number}.png" for number in (1, 2, 3, 4)}


def test_work_on_other_threads_reports_progress_and_keeps_the_precision(open_scene, monkeypatch):
    asked, tokens = set(), Surface.tokens
    monkeypatch.setattr(Surface, "tokens", lambda *given: asked.add(asked_precision()) or tokens(*given))
    with precision("float32"):
        session = labelled(open_scene())
    view(session)
    session.save_model("", "model.safetensors")
    assert finished(session)[0] == "done" and asked == {"float32"}
    assert session.loading.done == session.loading.total > 0


def test_several_labels_a_chip_do_not_become_one_class(chip_session, tmp_path):
    with pytest.raises(UsageError, match="parts labels"):
        chip_session.add_class("", "forest;river")
    (tmp_path / "labels.csv").write_text("path,label\nchips/river/0.png,forest;river\n")
    assert "several labels" in chip_session.state()["problem"]
