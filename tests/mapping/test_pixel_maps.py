"""Pixel maps, against scenes whose every pixel has a known class."""

import pickle
import sqlite3
from types import SimpleNamespace

import numpy as np
import pyogrio
import pytest
import rasterio
import shapely
from affine import Affine
from miniature import COLOURS
from rasterio.warp import transform
from rasters import LABELS, TEN_METRES, UTM, placed, read_map, write_raster, write_shapes

from skyshot import Classifier, SkyshotError, UsageError
from skyshot.features.pixels.tokens import TokenEncoder
from skyshot.mapping.pixels import blocks, pixel_map
from skyshot.support.cache import Cache

ROWS, COLUMNS = np.mgrid[:150, :210]
# A disc, a diagonal strip seven pixels wide, and two halves: no tile could follow these.
TRUTH = np.select(
    [abs(ROWS - 0.6 * COLUMNS - 10) < 4, np.hypot(ROWS - 40, COLUMNS - 160) < 27, COLUMNS < 101], [2, 3, 0], 1
)
PAINTS = list(COLOURS.values())


def painted(truth=TRUTH, colours=PAINTS, spread=8):
    noise = np.random.default_rng(0).normal(0, spread, (*truth.shape, len(colours[0])))
    return np.array(colours)[truth] + noise


RGB = painted().clip(1, 254).astype(np.uint8)


def points(count=5, classes=range(4), truth=TRUTH):
    draw = np.random.default_rng(1)
    places = [(c, *each) for c in classes for each in draw.permutation(np.argwhere(truth == c))[:count]]
    return [shapely.Point(x + 0.5, y + 0.5) for _, y, x in places], [LABELS[c] for c, *_ in places]


def agreement(result, truth=TRUTH):
    return (np.asarray(result) == truth + 1).mean()


@pytest.fixture
def scene(tmp_path):
    return write_raster(tmp_path / "scene.tif", RGB)


@pytest.fixture
def labels(tmp_path):
    return write_shapes(tmp_path / "labels.gpkg", *points())


@pytest.fixture
def model(mini, scene, labels):
    return Classifier(backbone=mini).fit_scene(scene, labels)


@pytest.fixture
def encoded(monkeypatch):
    pictures, encode = [], TokenEncoder._encode
    monkeypatch.setattr(
        TokenEncoder, "_encode", lambda self, batch: pictures.extend(batch) or encode(self, batch)
    )
    return pictures


def test_the_commands_follow_outlines_to_the_pixel(cli, mini, scene, labels, tmp_path):
    fit = cli("fit", scene, "--labels", labels, "--backbone", mini, "-o", tmp_path / "m.safetensors")
    assert "a pixel model" in fit.err and "Leave-one-out accuracy" in fit.err
    command = ["map", scene, "--model", tmp_path / "m.safetensors", "--probabilities", tmp_path / "p.tif"]
    assert "--stride are passed over" in cli(*command, "--stride", 8, "-o", tmp_path / "map.tif").err
    (classes, confidence), shares = read_map(tmp_path / "map.tif"), read_map(tmp_path / "p.tif")
    assert agreement(classes) > 0.99 and (classes[TRUTH == 2] == 3).mean() > 0.97
    np.testing.assert_array_equal(shares.max(axis=0), confidence)
    assert abs(shares.sum(axis=0, dtype=int) - 100).max() <= 2


def test_fine_imagery_is_mapped_in_cells_of_two_pixels(mini, tmp_path):
    scene = write_raster(tmp_path / "s.tif", RGB[:-1, :-1], crs=None, transform=None)
    shapes, names = points(truth=TRUTH[:-1, :-1])
    rows = (f"{each.x},{each.y},{name}" for each, name in zip(shapes, names, strict=True))
    (tmp_path / "p.csv").write_text("\n".join(["x,y,label", *rows]))
    result = Classifier(backbone=mini).fit_scene(scene, tmp_path / "p.csv").map(scene)
    assert agreement(result.classes, TRUTH[:-1, :-1]) > 0.98


@pytest.mark.parametrize(
    "colours",
    [
        [(-22,), (-8,), (-15,), (2,)],
        # Only the fifth band tells the classes apart.
        [(50, 50, 50, 50, value) for value in (20, 35, 50, 65)],
        [tuple(50 + 10 * np.sin(np.arange(120) / 9 + shift)) for shift in range(4)],
    ],
    ids=["radar", "five", "hyperspectral"],
)
def test_every_band_is_read(mini, labels, tmp_path, colours):
    scene = write_raster(tmp_path / "s.tif", painted(colours=colours, spread=1).astype(np.float32))
    assert agreement(Classifier(backbone=mini).fit_scene(scene, labels).map(scene).classes) > 0.95


def test_bands_are_matched_by_name_and_others_refused(mini, labels, tmp_path):
    values, names = np.dstack([RGB, RGB[..., :1] // 2]).astype(np.uint16) * 9, ["red", "green", "blue", "nir"]
    scene = write_raster(tmp_path / "s.tif", values, attributes={"descriptions": names})
    other = write_raster(tmp_path / "o.tif", values[..., ::-1], attributes={"descriptions": names[::-1]})
    model = Classifier(backbone=mini).fit_scene(scene, labels)
    np.testing.assert_array_equal(model.map(other).confidence, model.map(scene).confidence)
    with pytest.raises(SkyshotError, match=r"reads 4 bands.*nir"):
        model.map(write_raster(tmp_path / "three.tif", values[..., :3]))


def test_lines_polygons_one_point_and_a_raster_all_serve_as_labels(mini, scene, tmp_path):
    shapes = [
        shapely.box(5, 80, 60, 140),
        shapely.Point(190, 90).buffer(12),
        shapely.LineString([(10, 16), (200, 130)]),
        shapely.Point(160, 40),
    ]
    truth = write_raster(tmp_path / "truth.tif", (TRUTH + 1).astype(np.uint8))
    for source in (write_shapes(tmp_path / "a.gpkg", shapes, LABELS), truth):
        assert agreement(Classifier(backbone=mini).fit_scene(scene, source).map(scene).classes) > 0.97


def test_labels_may_lie_on_several_scenes(mini, labels, scene, tmp_path):
    left = write_raster(tmp_path / "l.tif", RGB[:, :100])
    right = write_raster(tmp_path / "r.tif", RGB[:, 100:], transform=TEN_METRES @ Affine.translation(100, 0))
    assert agreement(Classifier(backbone=mini).fit_scene([left, right], labels).map(scene).classes) > 0.98


def test_the_map_does_not_depend_on_blocks_or_on_the_area(model, scene, tmp_path, monkeypatch):
    whole = model.map(scene)
    aoi = write_shapes(tmp_path / "aoi.gpkg", [shapely.box(37, 51, 171, 122)], crs=UTM)
    monkeypatch.setattr(pixel_map, "BLOCK_CELLS", 40)
    inside = (slice(51, 122), slice(37, 171))
    for part, place in (model.map(scene), ...), (model.map(scene, aoi=aoi), inside):
        assert (part.classes > 0).sum() == whole.classes[place].size
        assert (part.classes[place] == whole.classes[place]).mean() > 0.9999
        assert abs(part.confidence[place].astype(int) - whole.confidence[place]).max() <= 1


def test_a_cut_of_the_scene_gets_the_same_classes(model, scene, tmp_path):
    cut = write_raster(tmp_path / "cut.tif", RGB[32:, 64:], transform=TEN_METRES @ Affine.translation(64, 32))
    np.testing.assert_allclose(
        model.map(cut).confidence[32:, 32:].values, model.map(scene).confidence[64:, 96:].values, atol=1
    )


def test_nodata_and_masks_stay_unmapped_and_spoil_nothing(model, tmp_path):
    hole = (abs(ROWS - 100) < 35) & (COLUMNS > 120)
    scene = write_raster(tmp_path / "holes.tif", RGB * ~hole[..., None], nodata=0)
    mask = write_raster(tmp_path / "mask.tif", (COLUMNS < 33).astype(np.uint8))
    classes, hidden = model.map(scene, mask=mask).classes.values, hole | (COLUMNS < 33)
    np.testing.assert_array_equal(classes == 0, hidden)
    assert agreement(classes[~hidden], TRUTH[~hidden]) > 0.99


def test_finer_imagery_is_read_at_the_models_resolution(model, scene, tmp_path):
    fine = write_raster(
        tmp_path / "f.tif", RGB.repeat(2, 0).repeat(2, 1), transform=TEN_METRES @ Affine.scale(0.5)
    )
    assert agreement(model.map(fine).classes, TRUTH.repeat(2, 0).repeat(2, 1)) > 0.98
    coarse = write_raster(tmp_path / "c.tif", RGB[::2, ::2], transform=TEN_METRES @ Affine.scale(2))
    assert agreement(model.map(coarse).classes, TRUTH[::2, ::2]) > 0.97
    with pytest.raises(SkyshotError, match="far coarser"):
        model.map(write_raster(tmp_path / "far.tif", RGB, transform=TEN_METRES @ Affine.scale(9)))


def test_a_scene_is_encoded_once_and_kept_small(mini, tmp_path, encoded):
    scene = write_raster(tmp_path / "s.tif", RGB[:128, :192], crs=None, transform=None)
    (tmp_path / "p.csv").write_text("x,y,label\n20,100,beach\n190,90,forest\n")
    model = Classifier(backbone=mini).fit_scene(scene, tmp_path / "p.csv")
    for each in (model, model.add_classes(["river"]), Classifier(backbone=mini).with_classes(LABELS)):
        each.map(scene)
    assert len(encoded) == 2 * 3
    with sqlite3.connect(Cache().path) as db:
        (kept,) = db.execute("SELECT sum(size) FROM entries WHERE size > 5000").fetchone()
    assert kept == 3 * 128 * 192


def test_a_map_needs_no_cache(model, scene, monkeypatch, encoded):
    expected = model.map(scene)
    Cache().clear()
    monkeypatch.setenv("SKYSHOT_CACHE_GB", "0")
    encoded.clear()
    np.testing.assert_array_equal(model.map(scene).classes, expected.classes)
    assert len(encoded) == 5 * 7


def test_an_interrupted_map_resumes(model, scene, monkeypatch):
    monkeypatch.setattr(pixel_map, "BLOCK_CELLS", 80)
    expected, done = model.map(scene), []

    def counted(shared, job):
        done.append(job.window)
        if len(done) == 5:
            raise KeyboardInterrupt
        return blocks.paint_block(shared, job)

    monkeypatch.setattr(pixel_map, "paint_block", counted)
    with pytest.raises(KeyboardInterrupt):
        model.map(scene)
    np.testing.assert_array_equal(model.map(scene).confidence, expected.confidence)
    assert len(done) == 6 + 1


def test_survives_saving_and_pickling_with_classes_added_by_name(model, scene, tmp_path):
    model.save(tmp_path / "m")
    for copy in (Classifier.load(tmp_path / "m"), pickle.loads(pickle.dumps(model))):
        for change in (lambda each: each, lambda each: each.add_classes(["quarry"])):
            np.testing.assert_array_equal(
                change(copy).map(scene).confidence, change(model).map(scene).confidence
            )
    assert set(np.unique(model.with_classes(["river", "forest"]).map(scene).classes)) == {1, 2}


def test_chips_get_the_class_that_covers_most_of_them(model, tmp_path):
    corners = [(90, 10), (20, 140), (100, 60), (110, 75)]
    chips, cut = ([each[y : y + 40, x : x + 40] for y, x in corners] for each in (RGB, TRUTH))
    cover = np.array([np.bincount(each.ravel(), minlength=4) / 1600 for each in cut])
    np.testing.assert_allclose(model.predict_proba(chips), cover, atol=0.05)
    names = [LABELS[each] for each in cover.argmax(axis=1)]
    assert model.evaluate(chips, names, report=tmp_path / "r.html")["accuracy"] == 100
    assert model.add_classes(["quarry"]).predict_proba(chips).shape == (4, 5)
    for call in (lambda: model.export(tmp_path / "m.onnx"), lambda: model.explain(chips, tmp_path / "e.png")):
        with pytest.raises(UsageError, match="`tile=`"):
            call()


def test_methods_and_backbones_that_score_only_chips_map_tiles(mini, mini_resnet, scene, labels):
    for model in (Classifier("linear-probe", backbone=mini), Classifier(backbone=mini_resnet)):
        classes = model.fit_scene(scene, labels).map(scene).classes.values
        assert np.ptp(classes[:64, :64]) == 0


def test_the_review_finds_a_wrong_label_and_says_where_it_is(cli, mini, scene, tmp_path):
    shapes, names = points(10)
    labels = write_shapes(tmp_path / "a.gpkg", [*shapes, shapely.Point(30.5, 120.5)], [*names, "river"])
    cli("fit", scene, "--labels", labels, "--backbone", mini, "-o", tmp_path / "m.safetensors")
    about, _, (place,), columns = pyogrio.raw.read(tmp_path / "m.suspects.gpkg")
    assert [each[0] for each in columns[1:3]] == ["river", "beach"] and "41" in columns[0][0]
    x, y = transform(about["crs"], UTM, *shapely.get_coordinates(shapely.from_wkb(place)).T)
    assert ~TEN_METRES @ (x[0], y[0]) == pytest.approx((30.5, 120.5))


def test_neither_a_shapes_own_pixels_nor_its_neighbours_flatter_the_review(mini, tmp_path):
    """The labels mean nothing, but each could be guessed from one beside it."""
    from scipy.ndimage import gaussian_filter

    draw = np.random.default_rng(0)
    ground = gaussian_filter(draw.normal(0, 1, (256, 256, 3)), (3, 3, 0))
    scene = write_raster(tmp_path / "s.tif", (128 + 400 * ground).clip(1, 254).astype(np.uint8))
    places = [(x, y, LABELS[draw.integers(2)]) for x in range(16, 256, 32) for y in range(16, 256, 32)]
    shapes = [
        each for x, y, _ in places for each in (shapely.box(x, y, x + 3, y + 3), shapely.Point(x - 1, y))
    ]
    labels = write_shapes(tmp_path / "a.gpkg", shapes, np.repeat([name for *_, name in places], 2))
    assert Classifier(backbone=mini).fit_scene(scene, labels).review_.accuracy < 70


def test_the_map_records_where_the_model_was_fitted(model, scene, tmp_path):
    from skyshot.datasets.training_places import TAG, TrainingPlaces
    from skyshot.imagery.scenes import open_scenes

    model.map(scene, tmp_path / "map.tif")
    with rasterio.open(tmp_path / "map.tif") as file:
        places = TrainingPlaces.from_tag(file.tags()[TAG])
    found = places.contains(open_scenes([scene])[0][0], COLUMNS.ravel() + 0.5, ROWS.ravel() + 0.5)
    assert sorted(zip(COLUMNS.ravel()[found] + 0.5, ROWS.ravel()[found] + 0.5, strict=True)) == sorted(
        (each.x, each.y) for each in points()[0]
    )


def test_ground_that_is_unlike_every_class_gets_little_confidence(mini, scene, tmp_path):
    labels = write_shapes(tmp_path / "a.gpkg", *points(10, classes=range(3)))
    sure = Classifier(backbone=mini).fit_scene(scene, labels).map(scene).confidence.values > 80
    assert sure[TRUTH == 3].mean() < 0.1 and sure[TRUTH < 3].mean() > 0.7


def test_a_data_array_and_shapes_in_memory_give_the_files_map(mini, model, scene):
    import rioxarray

    shapes, names = points()
    features = [
        {
            "type": "Feature",
            "geometry": placed(each, "EPSG:4326").__geo_interface__,
            "properties": {"label": name},
        }
        for each, name in zip(shapes, names, strict=True)
    ]
    frame = SimpleNamespace(
        __geo_interface__={"type": "FeatureCollection", "features": features}, crs="EPSG:4326"
    )
    array = rioxarray.open_rasterio(scene)
    result = Classifier(backbone=mini).fit_scene(array, frame).map(array)
    np.testing.assert_array_equal(result.confidence, model.map(scene).confidence)
    assert result.rio.crs == UTM and result.rio.transform() == TEN_METRES


def test_a_joined_backbone_maps_pixels_with_its_first_encoder(
    model, mini, mini_resnet, scene, labels, caplog
):
    with caplog.at_level("INFO", "skyshot"):
        joined = Classifier(backbone=f"{mini}+{mini_resnet}").fit_scene(scene, labels)
    assert f"reads {mini} alone" in caplog.text
    assert joined.map(scene).equals(model.map(scene))
