import json
import zipfile
from types import SimpleNamespace

import numpy as np
import pyogrio
import pytest
import shapely
from affine import Affine
from rasterio.crs import CRS
from rasters import TEN_METRES, UTM, placed, write_shapes

from skyshot import SkyshotError
from skyshot.datasets.vectors import place_labels


def grid(transform=TEN_METRES, crs=UTM):
    return SimpleNamespace(
        name="scene", crs=crs and CRS.from_string(crs), transform=transform, width=200, height=100
    )


PICTURE = grid(Affine.identity(), None)
POINTS, LABELS = [shapely.Point(10.5, 20.5), shapely.Point(150.5, 80.5)], ["forêt", "rivière"]
EXPECTED = [(10.5, 20.5, "forêt"), (150.5, 80.5, "rivière")]


def read(source, on=None, **options):
    (features,) = place_labels(source, [on or grid()], **options).features
    return [(round(each.geometry.x, 1), round(each.geometry.y, 1), each.label) for each in features]


def table(path, header, row, crs="EPSG:4326", encoding="utf-8"):
    places = [placed(point, crs).coords[0] for point in POINTS]
    rows = [row.format(x=x, y=y, label=label) for (x, y), label in zip(places, LABELS, strict=True)]
    path.write_bytes("\r\n".join([header, *rows]).encode(encoding))
    return path


def collection(shapes, records, ids=None):
    features = [
        {"type": "Feature", "geometry": shape and shape.__geo_interface__, "properties": record, "id": number}
        for shape, record, number in zip(shapes, records, ids or range(len(shapes)), strict=True)
    ]
    return {"type": "FeatureCollection", "features": features}


def geojson(path, *content):
    path.write_text(json.dumps(collection(*content)))
    return path


@pytest.mark.parametrize(
    ("header", "row", "encoding"),
    [
        ("lon,lat,cover", "{x},{y},{label}", "utf-8"),
        ("OBJECTID,Cover,POINT_X,POINT_Y,POINT_Z", "1,{label},{x},{y},0", "cp1252"),
        ("Latitude (°N)\tLongitude (deg)\tn\tClass", "{y}\t{x}\t3\t{label}", "utf-16"),
        ("decimalLatitude;decimalLongitude;label;long name", "{y};{x};{label};a", "utf-8-sig"),
        ("WKT,class", "POINT Z ({x} {y} 7),{label}", "utf-8"),
        ("geom,class", "SRID=4326;POINT({x} {y}),{label}", "utf-8"),
        ("geometry,x,y,lon,lat,label", "Point,0,0,{x},{y},{label}", "utf-8"),
    ],
)
def test_ordinary_tables(tmp_path, header, row, encoding):
    assert read(table(tmp_path / "a.csv", header, row, encoding=encoding)) == EXPECTED


@pytest.mark.parametrize(
    "header", ["Easting (m),Northing (m),label", "E,N,label", "UTM_X,UTM_Y,label", "lon,lat,label"]
)
def test_projected_coordinates_need_their_crs(tmp_path, header):
    file = table(tmp_path / "a.csv", header, "{x},{y},{label}", "EPSG:3035")
    assert read(file, crs="EPSG:3035") == EXPECTED
    with pytest.raises(SkyshotError, match=r'line 2.*`crs="EPSG:32633"`'):
        read(file)
    with pytest.raises(SkyshotError, match="not a coordinate system"):
        read(file, crs="UTM")


def test_degrees_minutes_and_seconds(tmp_path):
    (tmp_path / "a.csv").write_text("lat;lon;label\n10°30′36″S;20.25 W;a\n")
    assert read(tmp_path / "a.csv", grid(Affine(0.01, 0, -21, 0, -0.01, -10), "EPSG:4326")) == [(75, 51, "a")]


def write_workbook(path, sheets):
    for name, (x, y) in sheets.items():
        columns = [np.array(x), np.array(y), np.array([1.0, 2.0])]
        pyogrio.raw.write(path, None, columns, ["x", "y", "class"], layer=name, append=path.exists())
    return path


def test_a_workbook_and_its_sheets(tmp_path):
    file = write_workbook(tmp_path / "a.xlsx", {"new": ([1.5, 2.5], [3.5, 4.5])})
    assert read(file, PICTURE) == [(1.5, 3.5, "1"), (2.5, 4.5, "2")]
    write_workbook(file, {"old": ([5.5, 6.5], [3.5, 4.5])})
    with pytest.raises(SkyshotError, match="several sheets: new, old"):
        read(file, PICTURE)
    last = place_labels(f"{file}:old", [PICTURE]).features[0][-1]
    assert (last.geometry.x, last.name) == (6.5, f"{file}:old, row 3")
    with zipfile.ZipFile(file, "w"):
        pass
    with pytest.raises(SkyshotError, match="cannot be read as a workbook"):
        read(file)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b,label\n1,2,c", "no header row with longitude and latitude"),
        ("lon,lat\n15,45", "no column of labels"),
        ("lon,lat,cover,notes\n15,45,a,b", "`label_field=`: cover, notes"),
        ("lon,lat,label\n15,n/a,a", "line 2: '15' and 'n/a' are not"),
        ("lon,longitude,lat,label\n15,16,45,a", "lon and longitude could each be"),
        ("wkt,label\nPOINT(15),a", "line 2.*is not WKT"),
        ('lon,lat,label\n15,45,"a\n15,45,b', "quotation marks"),
    ],
)
def test_an_unclear_table_is_refused_with_its_cause(tmp_path, content, message):
    (tmp_path / "a.csv").write_text(content)
    with pytest.raises(SkyshotError, match=message):
        read(tmp_path / "a.csv")


def test_a_long_polygon_on_a_picture(tmp_path):
    circle = shapely.Point(50, 50).buffer(40, quad_segs=2000)
    (tmp_path / "a.csv").write_text(f'wkt,label\n"{circle.wkt}",a')
    assert place_labels(tmp_path / "a.csv", [PICTURE]).features[0][0].geometry.area == pytest.approx(
        circle.area
    )


@pytest.mark.filterwarnings("ignore:'crs' was not provided")
@pytest.mark.parametrize("name", ["a.shp", "a.gpkg"])
def test_shapes_without_a_crs_on_a_picture(tmp_path, name):
    for on, transform in [
        (PICTURE, Affine.identity()),
        (PICTURE, Affine.scale(1, -1)),
        (grid(crs=None), TEN_METRES),
    ]:
        wkb = shapely.to_wkb([shapely.Point(transform @ (point.x, point.y)) for point in POINTS])
        pyogrio.raw.write(tmp_path / name, wkb, [np.array(LABELS, object)], ["class"], geometry_type="Point")
        assert read(tmp_path / name, on) == EXPECTED
    assert read(tmp_path / name, crs=UTM) == EXPECTED
    with pytest.raises(SkyshotError, match="scene has no coordinate system"):
        read(write_shapes(tmp_path / "b.geojson", POINTS, LABELS), PICTURE)


@pytest.mark.parametrize(
    ("encoding", "labels"), [("UTF-8", LABELS), ("UTF-8", ["森林", "вода"]), ("cp1252", ["cœur", "rivière"])]
)
def test_a_shapefile_without_its_cpg(tmp_path, encoding, labels):
    wkb, values = shapely.to_wkb([placed(point, UTM) for point in POINTS]), [np.array(labels, object)]
    pyogrio.raw.write(
        tmp_path / "a.shp", wkb, values, ["catégorie"], crs=UTM, geometry_type="Point", encoding=encoding
    )
    (tmp_path / "a.cpg").unlink()
    assert [label for *_, label in read(tmp_path / "a.shp", field="catégorie")] == labels


def test_fields_that_differ_in_case_are_one(tmp_path):
    shapes = [placed(point, "EPSG:4326") for point in POINTS]
    assert (
        read(geojson(tmp_path / "a.geojson", shapes, [{"class": "forêt"}, {"Class": "rivière"}])) == EXPECTED
    )
    file = geojson(tmp_path / "a.geojson", shapes, [{"class": "a", "Class": "forêt"}, {"Class": "rivière"}])
    with pytest.raises(SkyshotError, match="feature 0 is both 'a' and 'forêt'"):
        read(file)
    assert read(file, field="Class") == EXPECTED


def test_one_number_is_one_class(tmp_path):
    (tmp_path / "a.csv").write_text("x,y,label\n1,1,1\n2,2,1.0\n3,3,01\n4,4,1.5\n")
    assert place_labels(tmp_path / "a.csv", [PICTURE]).labels == ["1", "1", "1", "1.5"]


def test_features_are_named_as_a_gis_shows_them(tmp_path):
    shapes = [placed(point, "EPSG:4326") for point in POINTS]
    sources = {
        write_shapes(tmp_path / "a.shp", POINTS, LABELS): ["feature 0", "feature 1"],
        write_shapes(tmp_path / "a.gpkg", POINTS, LABELS): ["feature 1", "feature 2"],
        geojson(tmp_path / "a.geojson", shapes, [{"class": 1}] * 2, [40, 7]): ["feature 40", "feature 7"],
        table(tmp_path / "a.csv", "Survey\r\n\r\nlon,lat,label", "{x},{y},{label}"): ["line 4", "line 5"],
    }
    for file, names in sources.items():
        assert [each.name for each in place_labels(file, [grid()]).features[0]] == [
            f"{file}, {n}" for n in names
        ]


def test_a_frame_in_memory_on_two_scenes(caplog):
    shapes = [*(placed(point, "EPSG:3857") for point in [*POINTS, shapely.Point(-5, 0)]), None]
    content = collection(shapes, [{"class": label} for label in "abbb"], ["w", "x", "y", "z"])
    frame = SimpleNamespace(__geo_interface__=content, crs="EPSG:3857")
    halves = [grid(TEN_METRES @ Affine.scale(0.5)), grid(TEN_METRES @ Affine.translation(100, 0))]
    labels = place_labels(frame, halves)
    (west,), (east,) = labels.features
    assert [west.geometry.coords[0], east.geometry.coords[0]] == [(21, 41), (50.5, 80.5)]
    assert east.name.endswith("row x")
    labels.account_for([west, east])
    assert "Left out 2 of 4 labels: 1 outside the scene, 1 without a geometry" in caplog.text


@pytest.mark.parametrize(
    ("other", "areas"),
    [
        (shapely.box(10, 10, 20, 20), {"a": 1500, "b": 100}),
        (shapely.box(20, 0, 40, 40), {"a": 800, "b": 800}),
        (shapely.box(30, 0, 70, 40), {"a": 1200, "b": 1200}),
        (shapely.box(0, 0, 40, 40), {}),
        (shapely.Point(5.2, 5.2), {"a": 1599, "b": 0}),
        (shapely.box(40, 0, 80, 40), {"a": 1600, "b": 1600}),
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_no_ground_has_two_classes(other, areas, order, caplog):
    content = collection(
        [shapely.box(0, 0, 40, 40), other][::order], [{"class": "a"}, {"class": "b"}][::order]
    )
    assert {each.label: each.geometry.area for each in place_labels(content, [PICTURE]).features[0]} == areas
    assert ("overlap" in caplog.text) == (areas.get("a") != 1600)


def test_one_point_with_two_labels_is_left_out():
    content = collection([POINTS[0], *POINTS], [{"class": label} for label in "abc"])
    assert place_labels(content, [PICTURE]).left_out == dict.fromkeys((0, 1), "overlapped by another class")
