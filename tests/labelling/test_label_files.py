"""An edit lands where `fit` reads it, and changes nothing else."""

import json
import subprocess
import sys
from subprocess import PIPE

import numpy as np
import pyogrio
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from painted_scene import CRS, PLACES, on_map, write_scene
from pyproj import Transformer

from skyshot.datasets.vectors import place_labels
from skyshot.labelling.files.table import ConflictError
from skyshot.support.errors import SkyshotError, UsageError

SQUARE = [(10, 10), (50, 10), (50, 50), (10, 50)]
GIS = """
import sqlite3, sys
db = sqlite3.connect(sys.argv[1], isolation_level=None)
for statement in sys.stdin:
    print(db.execute(statement).fetchall())
"""
to_degrees = Transformer.from_crs(CRS, "EPSG:4326", always_xy=True).transform


def as_fit_reads(session):
    file = session.file
    features = place_labels(file.table.source, [session.scene], file.field, file.crs).features[0]
    return [(each.label, *np.round(each.geometry.centroid.coords[0], 2).tolist()) for each in features]


def key(session, at):
    return session.current().labels[at].key


def write_layer(path, shapes, fields, kind="Point", **options):
    columns = [np.array(values, object if isinstance(values[0], str) else None) for values in fields.values()]
    pyogrio.raw.write(
        path, shapely.to_wkb(shapes), columns, list(fields), geometry_type=kind, crs=CRS, **options
    )


@pytest.mark.parametrize(
    ("name", "georeferenced"),
    [
        ("a.gpkg", True),
        ("a.gpkg:mine", True),
        ("a.geojson", True),
        ("a.csv", True),
        ("a.gpkg", False),
        ("a.csv", False),
    ],
)
def test_a_new_file_takes_every_edit(open_scene, tmp_path, name, georeferenced):
    session = open_scene(name, on=write_scene(tmp_path / "own.tif", georeferenced))
    session.add("", "river", [(150.2, 100.9)])
    session.add("", "forest", SQUARE, "area")
    session.add("", "beach", [(210, 20), (290, 20)], "line")
    assert as_fit_reads(session) == [("river", 150.5, 100.5), ("forest", 30, 30), ("beach", 250, 20)]
    session.move("", key(session, 1), (20, 20), (25, 120))
    session.relabel("", key(session, 0), "beach")
    session.delete("", key(session, 2))
    assert as_fit_reads(session) == [("beach", 150.5, 100.5), ("forest", 35, 130)]


def test_a_geopackage_keeps_its_columns_layers_and_index(open_scene, tmp_path):
    path, points = tmp_path / "a.gpkg", shapely.points([on_map(*each) for each in PLACES.values()])
    write_layer(path, points, {"Class": list(PLACES), "depth": [1.5, 2.5, 3.5]}, layer="training")
    write_layer(path, points[:1], {"owner": ["Ann"]}, layer="parcels")
    session = open_scene("a.gpkg:training")
    session.relabel("", key(session, 0), "river")
    session.delete("", key(session, 1))
    session.undo("")
    session.add("", "beach", [(280, 20)])

    _, ids, _, (labels, depths) = pyogrio.raw.read(path, layer="training", return_fids=True)
    assert (ids.tolist(), labels.tolist()) == ([1, 2, 3, 4], ["river", "river", "beach", "beach"])
    np.testing.assert_array_equal(depths, [1.5, 2.5, 3.5, np.nan])
    assert pyogrio.raw.read(path, layer="parcels")[3][0].tolist() == ["Ann"]
    near = (*on_map(275, 25), *on_map(285, 15))
    assert pyogrio.raw.read(path, layer="training", bbox=near, return_fids=True)[1].tolist() == [4]
    assert pyogrio.read_info(path, layer="training")["features"] == 4


@pytest.mark.parametrize("kind", ["Point", "MultiPolygon", "LineString", "Point Z"])
def test_a_layer_of_one_kind_gets_only_that_kind(open_scene, tmp_path, kind):
    point = shapely.Point(on_map(*PLACES["beach"]))
    first = {
        "Point": point,
        "Point Z": shapely.force_3d(point),
        "MultiPolygon": shapely.MultiPolygon([point.buffer(5)]),
        "LineString": point.buffer(5).exterior.intersection(point.buffer(9)),
    }[kind]
    write_layer(tmp_path / "a.gpkg", [first], {"label": ["beach"]}, kind)
    session = open_scene("a.gpkg")
    session.add("", "river", [PLACES["river"]])
    session.add("", "forest", SQUARE, "area")
    shapes = shapely.from_wkb(pyogrio.raw.read(tmp_path / "a.gpkg")[2])
    assert {(each.geom_type, each.has_z) for each in shapes} == {(first.geom_type, first.has_z)}
    _, river, *forest = as_fit_reads(session)
    assert river == ("river", *PLACES["river"])
    assert forest and all(label == "forest" and 10 < x < 50 and 10 < y < 50 for label, x, y in forest)


def test_a_column_of_numbers_stays_one(open_scene, tmp_path):
    write_layer(tmp_path / "a.gpkg", shapely.points([on_map(5, 5)]), {"class": [7]})
    session = open_scene("a.gpkg", classes=None)
    session.add_class("", "12")
    session.add("", "12", [PLACES["river"]])
    with pytest.raises(UsageError, match="holds numbers"):
        session.add_class("", "water")
    assert pyogrio.raw.read(tmp_path / "a.gpkg")[3][0].tolist() == [7, 12]


def test_a_spreadsheets_table_keeps_its_form(open_scene, tmp_path):
    x, y = on_map(*PLACES["forest"])
    old = f'Survey 2024\r\n\r\nNote;Easting;Northing;Class;Note\r\n"près; là";{x};{y};forêt;b\r\n'
    (tmp_path / "a.csv").write_bytes(old.encode("cp1252"))
    session = open_scene("a.csv", classes="river", crs=CRS)
    session.add("", "river", [PLACES["river"]])
    assert (tmp_path / "a.csv").read_bytes().decode() == f"\ufeff{old};500301.0;4999799.0;river;\r\n"


def test_geojson_keeps_its_members_and_its_ids(open_scene, tmp_path):
    def feature(number, label):
        shape = {"type": "Point", "coordinates": [*to_degrees(*on_map(*PLACES[label]))]}
        return {"type": "Feature", "id": number, "geometry": shape, "properties": {"label": label, "by": [1]}}

    content = {
        "type": "FeatureCollection",
        "name": "mine",
        "features": [feature(9, "forest"), feature(0, "river")],
    }
    (tmp_path / "a.geojson").write_text(json.dumps(content))
    session = open_scene("a.geojson")
    session.add("", "beach", [PLACES["beach"]])
    session.rename_class("", "forest", "wood")
    written = json.loads((tmp_path / "a.geojson").read_text())
    assert written["features"].pop()["id"] == 10
    content["features"][0]["properties"]["label"] = "wood"
    assert written == content


def test_a_picture_keeps_the_axes_that_qgis_gave_its_labels(open_scene, tmp_path):
    (tmp_path / "a.csv").write_text("x,y,label\n40.5,-60.5,forest\n")
    open_scene("a.csv", on=write_scene(tmp_path / "own.tif", False)).add("", "river", [PLACES["river"]])
    assert (tmp_path / "a.csv").read_text().splitlines()[-1] == "150.5,-100.5,river"


@pytest.mark.parametrize("name", ["a.gpkg", "a.geojson", "a.csv"])
def test_two_editors_overwrite_nothing(open_scene, name):
    one, other = open_scene(name), open_scene(name)
    one.add("", "forest", [PLACES["forest"]])
    other.add("", "river", [PLACES["river"]])
    seen = key(one, 0)
    other.relabel("", seen, "beach")
    for stale in (lambda: one.delete("", seen), lambda: one.undo("")):
        with pytest.raises(ConflictError):
            stale()
    assert as_fit_reads(one) == [("beach", *PLACES["forest"]), ("river", *PLACES["river"])]


def test_an_edit_by_a_gis_that_holds_the_file_open_is_seen_and_kept(open_scene, tmp_path):
    write_layer(
        tmp_path / "a.gpkg", shapely.points([on_map(5, 5)]), {"label": ["forest"]}, SPATIAL_INDEX="NO"
    )
    session = open_scene("a.gpkg")
    with subprocess.Popen(
        [sys.executable, "-uc", GIS, tmp_path / "a.gpkg"], stdin=PIPE, stdout=PIPE, text=True
    ) as gis:

        def run(statement):
            print(statement, file=gis.stdin, flush=True)
            return gis.stdout.readline().strip()

        run("PRAGMA journal_mode = WAL")
        session.current()
        run("UPDATE a SET label = 'marsh'")
        assert [each["label"] for each in session.state()["classes"] if each["count"]] == ["marsh"]
        session.add("", "river", [PLACES["river"]])
        assert run("SELECT label FROM a") == "[('marsh',), ('river',)]"
        assert [label for label, *_ in as_fit_reads(session)] == ["marsh", "river"]


def test_a_tab_undoes_only_its_own_edits(open_scene):
    session = open_scene()
    session.add("one", "forest", [PLACES["forest"]])
    session.add("other", "river", [PLACES["river"]])
    session.undo("one")
    assert as_fit_reads(session) == [("river", *PLACES["river"])]


@pytest.mark.parametrize("name", ["a.gpkg", "a.geojson", "a.csv"])
def test_any_edits_can_be_undone_and_redone(open_scene, name):
    session = open_scene(name)
    for label, place in PLACES.items():
        session.add("first", label, [place])

    def content():
        snapshot = session.current()
        return (
            sorted((each.text, each.target.wkt) for each in snapshot.labels),
            snapshot.rows,
            snapshot.classes,
        )

    @settings(max_examples=8)
    @given(st.lists(st.tuples(st.integers(0, 6), st.integers(0, 99)), min_size=1, max_size=4))
    def check(steps):
        states = [content()]
        for turn, (step, number) in enumerate(steps):
            snapshot = session.current()
            if not snapshot.labels:
                break
            label, one = (each[number % len(each)] for each in (snapshot.classes, snapshot.labels))
            action, *arguments = [
                (session.add, label.label, [(number, number)]),
                (session.relabel, one.key, label.label),
                (session.delete, one.key),
                (session.move, one.key, (5, 5), (6, 7)),
                (session.rename_class, label.label, f'new, "{turn}"'),
                (session.delete_class, label.label),
                (session.recolour_class, label.label, f"#0000{number:02}"),
            ][step]
            action("", *arguments)
            states.append(content())
        for step, expected in (
            (session.undo, states[-2::-1]),
            (session.redo, states[1:]),
            (session.undo, states[-2::-1]),
        ):
            for state in expected:
                step("")
                assert content() == state

    check()


def test_classes_keep_their_keys_and_colours_for_the_next_run(open_scene):
    session = open_scene(classes=None)
    for label in ("water", "beach"):
        session.add_class("", label)
    session.recolour_class("", "beach", "#ABCDEF")
    again = open_scene(classes=None)
    assert [(each["label"], each["colour"]) for each in again.state()["classes"]] == [
        ("water", "#1f5fbf"),
        ("beach", "#abcdef"),
    ]
    assert [each.label for each in again.current().classes] == ["beach", "water"]


@pytest.mark.parametrize(("label", "reason"), [(" ", "1 to 500"), ("Forest", "already"), ("=1+1", "formula")])
def test_a_bad_class_name_is_refused(open_scene, label, reason):
    with pytest.raises(UsageError, match=reason):
        open_scene().add_class("", label)


def test_a_failed_write_changes_neither_file(open_scene, tmp_path, monkeypatch):
    session = open_scene("a.csv")
    session.add("", "forest", [PLACES["forest"]])
    before = {file.name: file.read_bytes() for file in tmp_path.iterdir()}

    def full(changes):
        raise SkyshotError("No space left on device")

    monkeypatch.setattr(session.file.table, "apply", full)
    with pytest.raises(SkyshotError):
        session.rename_class("", "forest", "wood")
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_a_damaged_file_is_reported_and_not_replaced(open_scene, tmp_path):
    session = open_scene("a.geojson")
    (tmp_path / "a.geojson").write_text('{"features": [')
    assert "not a GeoJSON" in session.state()["problem"]
    with pytest.raises(SkyshotError):
        session.add("", "forest", [PLACES["forest"]])
    assert (tmp_path / "a.geojson").read_text() == '{"features": ['


def test_a_sample_keeps_a_point_whose_answer_is_deleted(open_scene, tmp_path):
    write_layer(tmp_path / "a.gpkg", shapely.points([on_map(5, 5), on_map(9, 9)]), {"label": ["river", ""]})
    session = open_scene("a.gpkg")
    session.delete("", key(session, 0))
    assert pyogrio.raw.read(tmp_path / "a.gpkg")[3][0].tolist() == ["", ""]


@pytest.mark.parametrize("place", [(-1, 5), (300, 5), (5, 195)])
def test_a_click_on_no_data_is_refused(open_scene, place):
    with pytest.raises(UsageError, match="no data there"):
        open_scene().add("", "forest", [place])


def test_two_layers_of_a_file_keep_their_classes_apart(open_scene):
    open_scene("a.gpkg:cover")
    assert [each.label for each in open_scene("a.gpkg:use", "farm,town").current().classes] == [
        "farm",
        "town",
    ]


def test_a_class_files_codes_and_names_go_with_labels_that_are_numbers(open_scene, tmp_path):
    (tmp_path / "given.csv").write_text("label,name,code\n2,river,20\n1,forest,10\n")
    session = open_scene(classes=tmp_path / "given.csv")
    assert [each["name"] for each in session.state()["classes"]] == ["river", "forest"]
    assert [(each.label, each.code) for each in session.current().classes] == [("2", 20), ("1", 10)]
