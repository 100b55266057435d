import pytest

from skyshot import SkyshotError, UsageError
from skyshot.datasets.classes import ClassInfo, check_classes, classes_of, match_classes, parse_classes
from skyshot.datasets.names import readable_name


@pytest.mark.parametrize(
    ("label", "name"),
    [
        ("AnnualCrop", "annual crop"),
        ("storage_tank", "storage tank"),
        ("baseballfield", "baseball field"),
        ("mobilehomepark", "mobile home park"),
        ("sparseresidential", "sparse residential"),
        ("footballField", "football field"),
        ("farmland", "farmland"),
        ("airport", "airport"),
        ("chaparral", "chaparral"),
        ("011.Asagiri-class_destroyer", "asagiri-class destroyer"),
        ("Forêt_dense", "forêt dense"),
        ("港口", "港口"),
        ("17", ""),
        ("-1.5", ""),
        ("1_2", ""),
    ],
)
def test_labels_become_readable(label, name):
    assert readable_name(label) == name


def test_listed_classes_are_sorted_with_numbers_as_numbers():
    assert [each.label for each in parse_classes("river, 10,forest ,2,")] == ["2", "10", "forest", "river"]


CLEAN = "label,name,primary\nWB2,open water,wet\n17,forêt,dry\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        "```csv\n" + CLEAN.replace("open water", "open\xa0water") + "```\n",
        "sep=;\n" + CLEAN.replace(",", ";"),
        "My classes, 2026\n\n Label , NAME ,Primary\n,,\n WB2 , open water ,wet\n\n17,fore\u0302t,dry\n,,\n",
        'primary,notes,name,label,\n"wet","a, b","open water","WB2",\ndry,,forêt,17',
    ],
)
def test_a_class_file_as_people_save_it(tmp_path, text):
    (tmp_path / "c.csv").write_bytes(text.encode())
    expected = [ClassInfo("WB2", "open water", "wet"), ClassInfo("17", "forêt", "dry")]
    assert parse_classes(tmp_path / "c.csv") == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"label,colour\na,green\n", "line 2: The colour of 'a' is 'green'.*#rrggbb"),
        (CLEAN.encode("utf-16")[:-1], "cut off"),
        (b"label,code\na,0\n", "line 2: The code of 'a' is 0.*from 1 to 65,534"),
        (b"label,code\na,65535\n", "from 1 to 65,534"),
        (b"label,code\na,1.5\n", "whole number"),
        (b"label,code\na,7\nb,7.0\n", "'a' and 'b' both have the code 7"),
        (b"id,text\n1,a\n", "no header row with the columns label"),
        (b"label,title\n1,a\n2,b\n", "no column called name"),
        (b"label,name\n", "no rows"),
        (b"label,name\n1,a\n1,b\n", "line 3 describes the label '1' a second time"),
        (b"label,name\n1,sea, or lake\n", "line 2 has more cells"),
        (b"label,name\n,sea\n", "line 2 has no label"),
        (b'label,name\n1,"sea\n2,lake\n3,pond\n', "quotation marks"),
    ],
)
def test_an_unclear_class_file_is_refused_with_its_cause(tmp_path, content, message):
    (tmp_path / "c.csv").write_bytes(content)
    with pytest.raises(SkyshotError, match=message):
        parse_classes(tmp_path / "c.csv")


@pytest.mark.parametrize("value", ["classes.csv", "lists/ships", "a,b.txt"])
def test_a_missing_file_is_not_taken_for_names(value):
    with pytest.raises(UsageError, match="does not exist"):
        parse_classes(value)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["forest"], "at least two"),
        (["Forest", "forest"], "read the same"),
        (["a", "b" * 501], "limit of 500"),
        ([f"c{n}" for n in range(10_001)], "limit of 10,000"),
    ],
)
def test_impossible_lists_are_refused(labels, message):
    with pytest.raises(SkyshotError, match=message):
        check_classes(parse_classes(labels))


def test_ship_hierarchies_are_built_in():
    assert len(parse_classes("FGSC-23")) == 23
    # Copies of FGSCR-42 number their folders differently.
    renumbered = [f"{99 - n:03}{each.label[3:]}" for n, each in enumerate(parse_classes("FGSCR-42"))]
    assert classes_of(renumbered)[16] == ClassInfo(
        "083.Lzumo-class_helicopter_destroyer",
        "Izumo-class helicopter destroyer",
        "military vessel",
        "landing ship",
        "ship",
    )


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_the_encodings_that_excel_saves(tmp_path, encoding):
    (tmp_path / "c.csv").write_bytes("label\tname\r\nœ\tforêt – sèche\r\nß\tGewässer\r\n".encode(encoding))
    assert parse_classes(tmp_path / "c.csv") == [ClassInfo("œ", "forêt – sèche"), ClassInfo("ß", "Gewässer")]


def test_a_class_file_gives_colours_and_codes(tmp_path):
    (tmp_path / "c.csv").write_text("label,Color,code\nforest,#1B7837,311\nriver,,65534.0\nsand,#ffee00,\n")
    found = [(each.colour, each.code) for each in parse_classes(tmp_path / "c.csv")]
    assert found == [("#1b7837", 311), ("", 65534), ("#ffee00", None)]


def test_a_number_matches_however_it_is_written():
    written = [ClassInfo(label, "") for label in ("2.0", "01", "1.10", "10")]
    assert match_classes(written, [ClassInfo(label, "") for label in ("1", "2", "1.1")]) == [1, 0, None, None]
