import csv
import inspect
import json
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pyogrio
import pytest
import rasterio
import rasters
import shapely
from affine import Affine
from class_maps import CORNER, UTM, write_classes
from pyproj import Geod

import skyshot
from skyshot.datasets.grids import PlainGrid
from skyshot.datasets.training_places import TAG, TrainingPlaces

EQUAL_AREA = "EPSG:3035"
LEGEND = {3: "forest", 20: "water"}
# Water is truly the last 30 columns, and is mapped in the last 20.
MAPPED, TRUTH = np.full((2, 100, 100), 3)
MAPPED[:, 80:], TRUTH[:, 70:] = 20, 20


def table(path, rows, transform=CORNER):
    """Labelled shapes in pixels, written in the map's coordinates."""
    transform = transform.to_shapely()
    lines = [f'"{shapely.affinity.affine_transform(shape, transform).wkt}",{label}' for shape, label in rows]
    path.write_text("\n".join(["wkt,label", *lines]), encoding="utf-8")
    return path


def lattice(legend=LEGEND):
    """A hundred points, ten in each column of ten pixels."""
    return [
        (shapely.Point(x + 0.5, y + 0.5), legend[TRUTH[y, x]])
        for x in range(5, 100, 10)
        for y in range(5, 100, 10)
    ]


@pytest.fixture
def run(tmp_path):
    def assess(rows, codes=MAPPED, legend=LEGEND, **options):
        path = write_classes(tmp_path / "map.tif", codes, legend, EQUAL_AREA, **options)
        return skyshot.assess(path, table(tmp_path / "reference.csv", rows), crs=EQUAL_AREA)

    return assess


def fitted_on(*shapes):
    return {TAG: TrainingPlaces.of_shapes(shapes, PlainGrid("scene", EQUAL_AREA, CORNER, 100, 100)).to_tag()}


def test_the_example_of_olofsson_et_al(tmp_path, cli):
    labels = ["deforestation", "gain", "forest", "non-forest"]
    counts = [[66, 0, 5, 4], [0, 55, 8, 12], [1, 0, 153, 11], [2, 1, 9, 313]]
    heights = [50, 37.5, 800, 1612.5]
    codes = np.repeat(np.arange(1, 5, dtype="uint8"), (np.array(heights) * 4000).astype(int)).reshape(
        2500, 4000
    )
    path = write_classes(tmp_path / "map.tif", codes, dict(enumerate(labels, 1)), EQUAL_AREA, compress="zstd")
    rows = [
        (shapely.Point(at + 0.5, y + 0.5), label)
        for y, row in zip((10, 60, 500, 2000), counts, strict=True)
        for at, label in enumerate(np.repeat(labels, row))
    ]
    outcome = cli(
        "assess", path, "--reference", table(tmp_path / "p.csv", rows), "--crs", EQUAL_AREA, "--json"
    )
    result = json.loads(outcome.out)

    def column(key):
        return [round(result["classes"][label][key]) for label in labels]

    assert (result["n"], result["confusion"]["counts"], result["notes"]) == (640, counts, [])
    assert (round(result["accuracy"]), round(result["accuracy_margin"])) == (95, 2)
    assert column("mapped_hectares") == [18_000, 13_500, 288_000, 580_500]
    assert column("hectares") == [21_158, 11_686, 285_770, 581_386]
    assert column("hectares_margin") == [6_158, 3_756, 15_510, 16_282]
    assert (column("users_accuracy"), column("users_accuracy_margin")) == ([88, 73, 93, 96], [7, 10, 4, 2])
    assert column("producers_accuracy") == [75, 85, 93, 96]
    assert column("producers_accuracy_margin") == [21, 25, 3, 2]


def test_what_cannot_be_used_is_counted(run):
    codes = MAPPED.copy()
    codes[0] = 0
    at = shapely.Point
    extra = [
        (at(1, 1), ""),
        (at(2, 2), "Unsure"),
        (at(3.5, 0.5), "forest"),
        (at(-50, 5), "water"),
        lattice()[50],
    ]
    result = run(lattice() + extra, codes, tags=fitted_on(at(5.9, 5.1), shapely.box(10, 0, 20, 20)))
    assert result.n == 97 and result.left_out_fitted_on == 3
    reasons = ["without a label", "marked unsure", "on nodata", "outside the map", "repeated"]
    assert result.left_out == {"fitted on": 3, **dict.fromkeys(reasons, 1)}


def test_unsure_ground_is_wrong_and_goes_to_its_true_class(run):
    codes = MAPPED.copy()
    codes[:, 70:80] = 21
    result = run(lattice(), codes, LEGEND | {21: "unsure"})
    assert list(result.classes) == ["forest", "water"]
    assert (result.accuracy, result.unsure_share) == pytest.approx((90, 10))
    assert (result.classes["water"].mapped_hectares, result.classes["water"].hectares) == pytest.approx(
        (180, 270)
    )


def test_a_label_that_the_map_lacks_is_a_class_that_it_missed(run):
    rows = lattice({3: "Forest ", 20: "WATER"})
    result = run([(shape, "forrest") for shape, _ in rows[:10]] + rows[10:])
    missed = result.classes["forrest"]
    assert result.accuracy == pytest.approx(80)
    assert (missed.users_accuracy, missed.producers_accuracy, missed.mapped_hectares) == (None, 0, 0)
    assert missed.hectares == pytest.approx(90)
    assert "forrest (misspelt for forest?)" in result.notes[0]


def test_numbers_are_the_maps_codes_only_if_they_look_so(run):
    assert run(lattice({3: "3", 20: "20.0"})).accuracy == pytest.approx(90)
    with pytest.raises(skyshot.SkyshotError, match="do not look like the map's codes"):
        run(lattice({3: "20", 20: "3"}))


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (lattice({3: "", 20: ""}), "100 without a label. Fill in"),
        (lattice({3: "wood", 20: "lake"}), "is a class of"),
        ([(shapely.Point(500, 500), "forest")], "1 outside the map"),
    ],
)
def test_a_reference_that_tells_nothing_is_refused(run, rows, words):
    with pytest.raises(skyshot.SkyshotError, match=words):
        run(rows)


@pytest.mark.parametrize(("in_water", "hectares"), [(0, None), (2, 270)])
def test_too_few_points_give_no_interval(run, in_water, hectares):
    result = run(lattice()[: 80 + in_water])
    assert result.accuracy_margin is None
    assert result.classes["water"].hectares == pytest.approx(hectares)
    assert all(each.hectares_margin is None for each in result.classes.values())
    assert result.classes["forest"].users_accuracy_margin > 0
    assert "cannot support" in result.notes[-1]


def test_points_chosen_by_their_true_class_are_doubted(run):
    rows = [(shape, "crop") for shape, _ in lattice()[:30]] + lattice()[40:]
    assert "chosen by their true class" in run(rows).notes[-1]


def test_a_polygon_counts_as_one_however_many_pixels_it_has(run):
    points = run(lattice())
    polygons = run(
        [(shapely.box(p.x - 0.5, p.y - 0.5, p.x + 1.5, p.y + 1.5), label) for p, label in lattice()]
    )
    assert (polygons.n, polygons.unit, np.sum(polygons.confusion.counts)) == (100, "polygons", 400)
    assert polygons.accuracy_margin == pytest.approx(points.accuracy_margin * (1 - 400 / 10_000) ** 0.5)
    few = run([(shapely.box(0, 0, 60, 60), "forest"), (shapely.box(72, 0, 100, 60), "water")])
    assert (few.n, few.accuracy_margin) == (2, None)


def test_many_points_in_few_pixels_are_still_a_sample(run):
    coarse = run(lattice(), MAPPED[::20, ::20], transform=CORNER @ Affine.scale(20))
    assert coarse.accuracy_margin == pytest.approx(run(lattice()).accuracy_margin)


def test_lines_and_slivers_count_and_training_pixels_are_cut_out(run):
    rows = [
        (shapely.LineString([(75.5, 0.5), (84.5, 0.5)]), "water"),
        (shapely.box(5.1, 50.1, 5.3, 50.3), "forest"),
        (shapely.box(10, 10, 20, 20), "forest"),
        (shapely.box(30, 10, 32, 12), "forest"),
    ]
    result = run(rows, tags=fitted_on(shapely.box(15, 0, 40, 40)))
    assert result.confusion.counts == [[51, 5], [0, 5]]
    assert (result.n, result.left_out) == (3, {"fitted on": 1})


def test_polygons_that_cover_the_map_are_exact(run):
    water = run([(shapely.box(0, 0, 70, 100), "forest"), (shapely.box(70, 0, 100, 100), "water")]).classes[
        "water"
    ]
    assert (water.hectares, water.hectares_margin) == pytest.approx((270, 0))


def test_a_raster_is_matched_by_label_on_its_own_grid(tmp_path):
    path = write_classes(
        tmp_path / "map.tif", MAPPED, LEGEND, EQUAL_AREA, tags=fitted_on(shapely.Point(0, 0))
    )
    coarse = np.where(TRUTH[::2, ::2] == 3, 20, 3)
    (tmp_path / "legend.csv").write_text("code,label\n20,forest\n3,water\n")
    truth = write_classes(tmp_path / "t.tif", coarse, None, EQUAL_AREA, CORNER @ Affine.scale(2))
    result = skyshot.assess(path, truth)
    assert result.confusion.counts == [[6999, 1000], [0, 2000]]
    assert (result.left_out_fitted_on, result.accuracy_margin) == (1, 0)
    assert result.classes["water"].hectares == pytest.approx(270)

    write_classes(truth, coarse[:25], None, EQUAL_AREA, CORNER @ Affine.scale(2))
    half = skyshot.assess(path, truth)
    assert (round(half.covered_share), half.accuracy_margin) == (50, None)
    assert half.classes["water"].hectares == pytest.approx(135)


def test_areas_in_degrees_are_those_of_the_ellipsoid(tmp_path):
    degrees = Affine(0.1, 0, 10, 0, -0.1, 70)
    path, truth = (
        write_classes(tmp_path / name, codes.T, LEGEND, "EPSG:4326", degrees)
        for name, codes in {"map.tif": MAPPED, "truth.tif": TRUTH}.items()
    )
    water = skyshot.assess(path, truth).classes["water"]
    for north, hectares in {62: water.mapped_hectares, 63: water.hectares}.items():
        metres = Geod(ellps="WGS84").geometry_area_perimeter(shapely.box(10, 60, 20, north).segmentize(0.01))[
            0
        ]
        assert hectares == pytest.approx(metres / 10_000, rel=1e-5)


def test_a_picture_has_pixels_and_no_hectares(tmp_path, cli):
    path = write_classes(tmp_path / "map.tif", MAPPED, LEGEND, crs=None)
    points = table(tmp_path / "p.csv", lattice(), Affine.identity())
    water = json.loads(cli("assess", path, "--reference", points, "--json").out)["classes"]["water"]
    assert water["mapped_hectares"] is water["hectares"] is water["hectares_margin"] is None
    assert (water["mapped_pixels"], water["pixels"], water["share"]) == pytest.approx((2000, 3000, 30))
    assert "3,000 ± 583" in cli("assess", path, "--reference", points, "--report", tmp_path / "a.html").out


def test_the_page_stands_alone_and_labels_stay_text(tmp_path, cli):
    legend = {3: "<script>alert(1)</script>", 20: "[bold]水 & {{ 7 }}"}
    path, page = write_classes(tmp_path / "map.tif", MAPPED, legend), tmp_path / "page.html"
    arguments = "assess", path, "--reference", table(tmp_path / "p.csv", lattice(legend)), "--crs", UTM
    outcome = cli(*arguments, "--report", page)
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = (
        lambda tag, pairs: tags.append((tag, dict(pairs))),
        texts.append,
    )
    parser.feed(page.read_text(encoding="utf-8"))
    assert all(label in texts and label in outcome.out for label in legend.values())
    assert "90.0 ± 5.8%" in texts and "270 ± 53" in " ".join(texts)
    assert "script" not in dict(tags) and str(tmp_path) not in "".join(texts)
    assert all(each.get("href", each.get("src", "data:")).startswith("data:") for _, each in tags)
    assert "--overwrite" in cli(*arguments, "--report", page).err


def test_a_real_truth_agrees_with_itself(real_data):
    folder = real_data / "land-cover" / "north-carolina"
    result = skyshot.assess(folder / "truth.tif", folder / "points-1.csv")
    assert (result.accuracy, result.n) == pytest.approx((100, 50))
    assert result.classes["water"].mapped_hectares == pytest.approx(1785 * 28.5**2 / 10_000, rel=1e-3)


def test_the_functions_are_documented_and_need_no_torch():
    for function in skyshot.sample, skyshot.assess:
        assert all(
            f"\n{name} : " in inspect.getdoc(function) for name in inspect.signature(function).parameters
        )
    code = "import sys, skyshot.assessment.page; from skyshot import assess, sample; "
    code += "sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_map_of_skyshots_is_sampled_and_assessed(tmp_path, cli, mini):
    scene, path = rasters.write_raster(tmp_path / "scene.tif", rasters.mosaic()), tmp_path / "map.tif"
    classes = ",".join(rasters.LABELS)
    assert not cli(
        "map", scene, "--classes", classes, "--backbone", mini, "--tile", rasters.CELL, "-o", path
    ).status
    assert not cli("sample", path, "-o", tmp_path / "p.gpkg").status
    points = shapely.from_wkb(pyogrio.raw.read(tmp_path / "p.gpkg")[2])
    with rasterio.open(path) as file:
        labels = [file.tags(1)[f"CLASS_{code}"] for code, _ in file.sample(shapely.get_coordinates(points))]
    filled = table(tmp_path / "p.csv", zip(points, labels, strict=True), Affine.identity())
    result = skyshot.assess(path, filled, crs=rasters.UTM, report=tmp_path / "page.html")
    assert (result.accuracy, result.n) == pytest.approx((100, 500))
    for row in csv.DictReader((tmp_path / "map.tif.csv").read_text().splitlines()):
        assert result.classes[row["label"]].mapped_hectares == pytest.approx(float(row["hectares"]), abs=1e-3)
