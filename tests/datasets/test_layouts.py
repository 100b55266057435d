import json
import random
import shutil

import pytest
from miniature import chip, make_folders

from skyshot import SkyshotError
from skyshot.datasets.classes import parse_classes
from skyshot.datasets.layouts import open_dataset


def listing(data):
    return [
        (chip.source.name, data.classes[t].label) for chip, t in zip(data.chips, data.targets, strict=True)
    ]


@pytest.fixture
def folder(tmp_path):
    return make_folders(tmp_path / "data", 2, labels=["river", "forest"])


EXPECTED = [("0.png", "forest"), ("1.png", "forest"), ("0.png", "river"), ("1.png", "river")]


def test_clutter_changes_nothing(folder):
    for name in (".DS_Store", "Thumbs.db", "river/._0.png", "river/0.png.aux.xml", "__MACOSX/river/0.png"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(b"\0")
    (folder / ".ipynb_checkpoints").mkdir()
    (folder / "river" / "loop").symlink_to(folder / "river")
    assert listing(open_dataset(folder).train) == EXPECTED


def test_upper_case_extensions_and_accents(folder):
    (folder / "forest" / "0.png").rename(folder / "forest" / "0.PNG")
    (folder / "forest").rename(folder / "fore\u0302t")
    assert listing(open_dataset(folder).train)[:2] == [("0.PNG", "forêt"), ("1.png", "forêt")]


def test_train_and_test_folders(chips):
    dataset = open_dataset(chips)
    assert (len(dataset.train.chips), len(dataset.test.chips)) == (24, 20)


def test_a_class_may_be_called_train(folder):
    (folder / "river").rename(folder / "train")
    assert [each.label for each in open_dataset(folder).train.classes] == ["forest", "train"]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("path,label\n", "{1}/{0},{1}\n"),
        ("", "{1}/{0},{1}\n"),
        ("\ufeffField survey\r\n\r\nLabel; Path \r\n", "{1} ; .\\{1}\\{0}\r\n;\r\n"),
    ],
)
def test_a_label_table_as_people_save_it(folder, header, row):
    (folder / "labels.csv").write_bytes((header + "".join(row.format(*each) for each in EXPECTED)).encode())
    assert listing(open_dataset(folder / "labels.csv").train) == EXPECTED


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("gone.png,a", r"line 2: gone\.png does not exist"),
        ("river/0.png,a\nriver/0.png,b", "both 'a' and 'b'"),
    ],
)
def test_a_wrong_label_table_is_refused(folder, rows, message):
    (folder / "labels.csv").write_text(f"path,label\n{rows}")
    with pytest.raises(SkyshotError, match=message):
        open_dataset(folder / "labels.csv")


def test_a_split_file_orders_the_classes(folder):
    rows = [[[f"river/{n}.png", 0, "river"], [f"forest/{n}.png", 1, "forest"]] for n in range(2)]
    (folder / "split.json").write_text(json.dumps({"train": rows[0], "val": [], "test": rows[1]}))
    for source in (folder, folder / "split.json"):
        dataset = open_dataset(source)
        assert [each.label for each in dataset.train.classes] == ["river", "forest"]
        assert listing(dataset.test) == [("1.png", "river"), ("1.png", "forest")]


def test_a_class_file_in_the_folder_names_and_orders(folder):
    (folder / "classes.csv").write_text("label,name\nRiver,a stream\nforest,woods\nquarry,\n")
    train = open_dataset(folder).train
    assert [(c.label, c.name) for c in train.classes] == [
        ("river", "a stream"),
        ("forest", "woods"),
        ("quarry",) * 2,
    ]
    assert listing(train) == EXPECTED
    shutil.copytree(folder / "river", folder / "lake")
    with pytest.raises(SkyshotError, match="lacks the labels lake"):
        open_dataset(folder)


def test_an_empty_class_is_refused(folder):
    (folder / "lake").mkdir()
    with pytest.raises(SkyshotError, match="lake holds no images"):
        open_dataset(folder)


def test_a_misspelt_class_does_not_drop_its_images(chips):
    with pytest.raises(SkyshotError, match="'forest' and the classes have 'forrest'"):
        open_dataset(chips).train.narrowed(parse_classes("beach,forrest,river"))


def test_the_draw_is_coops(chips):
    train = open_dataset(chips).train
    random.seed(3)
    expected = [
        chip for start in range(0, 24, 6) for chip in random.sample(train.chips[start : start + 6], 2)
    ]
    assert train.few_shot(2, 3).chips == expected


def test_a_short_class_keeps_what_it_has(folder, caplog):
    chip("river", 5).save(folder / "river" / "5.png")
    assert len(open_dataset(folder).train.few_shot(3, 1).chips) == 5
    assert "forest (2)" in caplog.text


def test_unsplit_data_is_split_without_overlap(tmp_path):
    train, test = open_dataset(make_folders(tmp_path, 10)).train.split()
    assert (len(train.chips), len(test.chips), set(train.chips) & set(test.chips)) == (20, 12, set())


def test_real_layouts(real_data):
    rsicd, ships = open_dataset(real_data / "rsicd"), open_dataset(real_data / "fgsc23")
    assert [each.name for each in rsicd.test.classes[:3]] == ["center", "farmland", "baseball field"]
    assert (len(ships.test.chips), ships.test.classes[10].name) == (825, "submarine")
    assert open_dataset(real_data / "eurosat").train.classes[-1].name == "sea or lake"


def labels_of(source):
    return [each.label for each in open_dataset(source).train.classes]


def test_a_class_called_train_may_have_folders_of_its_own(folder):
    make_folders(folder / "train", 1, labels=["beach", "river"])
    assert labels_of(folder) == ["forest", "river", "train"]
    shutil.rmtree(folder / "river")
    with pytest.raises(SkyshotError, match="may be a class like forest, or hold the classes beach, river"):
        open_dataset(folder)
    make_folders(folder / "test", 1, labels=["beach", "river"])
    assert labels_of(folder) == ["beach", "river"]


def test_a_split_file_that_overrides_the_folders_is_announced(folder, caplog):
    (folder / "split.json").write_text(json.dumps({"train": [["river/0.png", 0, "water"]]}))
    assert labels_of(folder) == ["water"]
    assert "not the folders: 1 to train on, 0 to test on, and 3 left out" in caplog.text


def test_one_number_is_one_class(folder):
    rows = "river/0.png,1\nriver/1.png,1.0\nforest/0.png,1.1\nforest/1.png,1.10\n"
    (folder / "labels.csv").write_text(rows)
    assert [label for _, label in listing(open_dataset(folder / "labels.csv").train)] == [
        "1",
        "1",
        "1.1",
        "1.10",
    ]
