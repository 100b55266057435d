import csv
import json
import math
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pyogrio
import pytest
import rasterio
import rasterio.shutil
import shapely
from affine import Affine
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image
from rasterio.control import GroundControlPoint
from rasters import (
    CELL,
    LABELS,
    TEN_METRES,
    TRUTH,
    UTM,
    cell_points,
    mosaic,
    read_map,
    write_raster,
    write_shapes,
)

from skyshot import Classifier, SkyshotError
from skyshot.mapping.coverage import Coverage
from skyshot.mapping.maps import make_map
from skyshot.mapping.options import MapOptions
from skyshot.mapping.output import canvas
from skyshot.mapping.tiles import voting
from skyshot.model.chip_model import ChipModel
from skyshot.support.files import claim, unfinished_folder

PIXELS = np.maximum(mosaic(first_seed=900), 1)
CODES = (TRUTH + 1).repeat(CELL, axis=0).repeat(CELL, axis=1)


def by_name(backbone):
    # The miniature was taught the names, and not the glossary's descriptions.
    return Classifier("zero-shot", backbone=backbone, settings={"glossary": False}).with_classes(LABELS)


@pytest.fixture(scope="module")
def model(mini, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fit")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SKYSHOT_CACHE", str(folder))
        labels = write_shapes(folder / "a.gpkg", *cell_points())
        return Classifier(backbone=mini).fit_scene(
            write_raster(folder / "s.tif", mosaic()), labels, tile=CELL
        )


@pytest.fixture
def scene(tmp_path):
    return write_raster(tmp_path / "scene.tif", PIXELS)


@pytest.fixture
def mapped(model, tmp_path):
    def make(scenes, model=model, **options):
        model.map(scenes, tmp_path / "map.tif", overwrite=True, **options)
        return read_map(tmp_path / "map.tif")

    return make


@pytest.fixture
def encoded(monkeypatch):
    """The windows that reach the encoder."""
    windows, features = [], ChipModel.features

    def counted(model, chips, stored=True):
        windows.extend(chip for chip in chips if chip.name.endswith(".tif"))
        return features(model, chips, stored)

    monkeypatch.setattr(ChipModel, "features", counted)
    return windows


def test_agrees_with_predict_cell_for_cell(model, scene, mapped):
    chips = [PIXELS[y : y + CELL, x : x + CELL] for y in range(0, 128, CELL) for x in range(0, 192, CELL)]
    chances = model.predict_proba(chips).reshape(4, 6, -1)
    classes, confidence = mapped(scene)
    np.testing.assert_array_equal(classes, CODES)
    np.testing.assert_array_equal(classes[::CELL, ::CELL], chances.argmax(axis=2) + 1)
    np.testing.assert_allclose(confidence[::CELL, ::CELL], 100 * chances.max(axis=2), atol=0.51)


@given(st.integers(1, 100), st.integers(1, 100), st.integers(8, 40), st.floats(0.3, 1))
@example(65, 33, 32, 1)
@example(5, 90, 32, 0.4)
def test_blends_as_a_plain_sum_over_windows_and_covers_every_pixel(
    model, mapped, tmp_path, monkeypatch, width, height, tile, share
):
    monkeypatch.setattr(canvas, "BLOCK_ROWS", 37)
    monkeypatch.setattr(
        "skyshot.mapping.output.writer.draw_preview", lambda *arguments: arguments[-1].touch()
    )
    stride, pixels = round(tile * share), PIXELS[20 : 20 + height, 40 : 40 + width]
    classes, confidence = mapped(write_raster(tmp_path / "s.tif", pixels), tile=tile, stride=stride)
    tent = np.minimum(np.arange(1, tile + 1), np.arange(tile, 0, -1))
    weight = np.concatenate([np.full(stride, tent[at : at + stride].sum()) for at in range(0, tile, stride)])
    sums = np.zeros((height + 200, width + 200, 5))
    for top in range(0, max(height - tile, 0) + stride, stride):
        for left in range(0, max(width - tile, 0) + stride, stride):
            y, x = max(0, min(top, height - tile)), max(0, min(left, width - tile))
            top_four = dict(model.predict_top([pixels[y : y + tile, x : x + tile]], 4)[0])
            chances = [*map(top_four.get, model.classes_), 1]
            sums[top : top + len(weight), left : left + len(weight)] += (
                np.outer(weight, weight)[..., None] * chances
            )
    sums, total = sums[:height, :width, :4], sums[:height, :width, 4]
    np.testing.assert_allclose(confidence, 100 * sums.max(axis=2) / total, atol=0.52)
    chosen = np.take_along_axis(sums, classes[..., None] - 1, axis=2)[..., 0]
    np.testing.assert_allclose(chosen, sums.max(axis=2), rtol=1e-3)  # A tie may go either way.


def test_is_a_cog_on_the_scenes_grid_with_names_and_colours(model, tmp_path):
    turned = TEN_METRES @ Affine.rotation(20)
    truth = np.tile([[0, 3], [3, 0]], (9, 9))
    scene = write_raster(tmp_path / "s.tif", mosaic(truth)[:-3, :-7], transform=turned)
    model.add_classes(["<b>&=$x^$"]).map(scene, tmp_path / "map.tif")
    with rasterio.open(tmp_path / "map.tif") as file:
        assert (file.crs, file.transform, file.shape, file.nodata) == (UTM, turned, (573, 569), 0)
        assert file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert [each.name for each in file.colorinterp] == ["palette", "undefined"]
        assert (file.tags(1)["CLASS_3"], file.colormap(1)[3][:3]) == ("forest", (0x0B, 0x6E, 0x2E))
        whole = set(np.unique(file.read(1)))
    with rasterio.open(tmp_path / "map.tif", overview_level=0) as overview:
        assert overview.colorinterp[1].name != "alpha"
        assert {2, 5} <= set(np.unique(overview.read(1))) <= whole
    names = [each.text for each in ElementTree.parse(tmp_path / "map.tif.aux.xml").iter("Category")]
    styled = [each.get("label") for each in ElementTree.parse(tmp_path / "map.qml").iter("paletteEntry")]
    assert names[1:] == styled == ["<b>&=$x^$", *LABELS]
    assert Image.open(tmp_path / "map.tif.png").width > 1000


def test_more_classes_than_a_byte_holds(mini, scene, mapped):
    model = Classifier(backbone=mini).with_classes([f"class {n}" for n in range(255)])
    assert (mapped(scene, model, min_confidence=1)[0] == 256).all()


def test_what_is_left_out_stays_nodata_and_costs_nothing(tmp_path, mapped, encoded):
    pixels = PIXELS.copy()
    pixels[:40] = 0
    clouds = np.zeros((64, 96), np.uint8)
    clouds[48:] = 1
    mask = write_raster(tmp_path / "clouds.tif", clouds, transform=TEN_METRES @ Affine.scale(2), nodata=0)
    aoi = write_shapes(tmp_path / "aoi.gpkg", [shapely.box(-500, -500, 100, 500)], crs="EPSG:3857")
    classes, confidence = mapped(write_raster(tmp_path / "s.tif", pixels, nodata=0), aoi=aoi, mask=mask)
    expected = np.zeros_like(CODES)
    expected[40:96, :100] = CODES[40:96, :100]
    np.testing.assert_array_equal(classes, expected)
    np.testing.assert_array_equal(confidence > 0, expected > 0)
    assert len(encoded) == 2 * 4


@pytest.mark.parametrize(
    ("name", "clear", "cloud"), [("T33_SCL_20m.tif", 4, 9), ("LC09_QA_PIXEL.TIF", 21824, 22280)]
)
def test_the_sensors_quality_bands_serve_as_masks(scene, mapped, tmp_path, name, clear, cloud):
    mask = write_raster(tmp_path / name, np.where(CODES == 2, cloud, clear).astype(np.uint16))
    np.testing.assert_array_equal(mapped(scene, mask=mask)[0], CODES * (CODES != 2))


def test_a_tile_keeps_its_size_on_the_ground(model, mapped, tmp_path):
    fine = PIXELS.repeat(2, axis=0).repeat(2, axis=1)
    result = mapped(write_raster(tmp_path / "fine.tif", fine, transform=TEN_METRES @ Affine.scale(0.5)))
    np.testing.assert_array_equal(result[:, ::2, ::2], mapped(write_raster(tmp_path / "s.tif", PIXELS)))
    coarse = write_raster(tmp_path / "coarse.tif", PIXELS[:32, :32], transform=TEN_METRES @ Affine.scale(30))
    with pytest.raises(SkyshotError, match="far coarser"):
        mapped(coarse)
    with pytest.raises(SkyshotError, match=r"9\.6 km across.*320 m"):
        model.predict([coarse])
    assert model.reading(any_resolution=True).predict([coarse]).tolist() == ["beach"]


def test_a_deep_scene_is_fitted_and_mapped_and_never_mixed_up(mini, scene, mapped, tmp_path):
    deep = write_raster(tmp_path / "deep.tif", PIXELS.astype(np.uint16) * 12 + 300)
    labels = write_shapes(tmp_path / "a.gpkg", *cell_points())
    model = Classifier(backbone=mini).fit_scene(deep, labels, tile=CELL)
    np.testing.assert_array_equal(mapped(deep, model)[0], CODES)
    np.testing.assert_array_equal(mapped(deep, by_name(mini), tile=CELL)[0], CODES)
    for other in (scene, write_raster(tmp_path / "deeper.tif", PIXELS.astype(np.uint16) * 257)):
        with pytest.raises(SkyshotError, match="`scale="):
            mapped(other, model)
    with pytest.raises(SkyshotError, match="`scale="):
        mapped(deep)


def test_many_scenes_make_one_map(mapped, tmp_path):
    right = write_raster(tmp_path / "r.tif", PIXELS[:, 64:], transform=TEN_METRES @ Affine.translation(64, 0))
    np.testing.assert_array_equal(mapped([right, write_raster(tmp_path / "l.tif", PIXELS[:, :96])])[0], CODES)
    with rasterio.open(tmp_path / "map.tif") as file:
        assert file.transform == TEN_METRES


@pytest.mark.parametrize("name", ["map.gpkg", "map.geojson"])
def test_polygons(model, scene, tmp_path, name):
    model.map(scene, tmp_path / name)
    about, _, shapes, (codes, labels, *_) = pyogrio.raw.read(tmp_path / name, layer="map")
    assert about["crs"] == (UTM if name.endswith("gpkg") else "EPSG:4326")
    assert [LABELS[code - 1] for code in codes] == labels.tolist()
    areas = shapely.area(shapely.from_wkb(shapes))
    np.testing.assert_allclose(
        np.bincount(codes, areas)[1:] / areas.sum(), np.bincount(TRUTH.ravel()) / 24, rtol=1e-3
    )


def test_areas_in_metres_and_in_degrees(model, scene, tmp_path):
    hectares = [area.hectares for area in model.map(scene, tmp_path / "utm.tif")]
    assert hectares == pytest.approx(np.bincount(TRUTH.ravel()) * 10.24 / 0.9996**2, rel=1e-4)
    with (tmp_path / "utm.tif.csv").open() as table:
        assert [float(row["hectares"]) for row in csv.DictReader(table)] == pytest.approx(hectares, abs=1e-4)

    wide = write_raster(tmp_path / "w.tif", PIXELS, "EPSG:4326", Affine(0.1, 0, 0, 0, -0.5, 64))
    total = sum(area.hectares for area in model.map(wide, tmp_path / "degrees.tif", tile=CELL))
    # The area between the equator and a parallel of the WGS 84 ellipsoid, in closed form.
    e, s = 0.0818191908426, math.sin(math.radians(64))
    zone = 6_356_752.314**2 / 2 * (s / (1 - (e * s) ** 2) + math.atanh(e * s) / e) * math.radians(19.2)
    assert total == pytest.approx(zone / 10_000, rel=1e-4)


@pytest.fixture
def interrupt(model, scene, tmp_path, encoded, monkeypatch):
    """Stops a map of the scene before its last row of windows."""
    votes = voting._votes

    def failing(shared, job):
        if job.row == 3:
            raise KeyboardInterrupt
        return votes(shared, job)

    def run(**options):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(voting, "_votes", failing)
            model.map(scene, tmp_path / "new.tif", **options)
        assert not list(tmp_path.glob("*new*"))
        encoded.clear()

    return run


def test_an_interrupted_map_resumes_only_on_the_same_input(scene, mapped, encoded, interrupt):
    expected = mapped(scene)
    interrupt()
    np.testing.assert_array_equal(mapped(scene), expected)
    assert len(encoded) == 6 and not list(unfinished_folder().iterdir())
    interrupt()
    np.testing.assert_array_equal(mapped(write_raster(scene, PIXELS[::-1]))[0], CODES[::-1])


def test_a_map_starts_again_when_the_source_of_its_mask_has_changed(scene, mapped, tmp_path, interrupt):
    clouds = write_raster(tmp_path / "clouds.tif", (CODES == 1).astype(np.uint8))
    rasterio.shutil.copy(clouds, tmp_path / "mask.vrt", driver="VRT")
    interrupt(mask=tmp_path / "mask.vrt")
    write_raster(clouds, (CODES == 2).astype(np.uint8))
    np.testing.assert_array_equal(mapped(scene, mask=tmp_path / "mask.vrt")[0], CODES * (CODES != 2))


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"not a database" * 500,
        lambda data: data[:5000],
        lambda data: data[:4096] + bytes(len(data) - 4096),
        lambda data: data[:8180] + bytes([255] * 12) + data[8192:],
        lambda data: data.replace(b"checksum", b"check\xff\xfe)"),
    ],
)
def test_a_damaged_journal_is_done_again(scene, mapped, interrupt, caplog, damage):
    expected = mapped(scene)
    interrupt()
    (journal,) = unfinished_folder().glob("*/results.sqlite")
    journal.write_bytes(damage(journal.read_bytes()))
    np.testing.assert_array_equal(mapped(scene), expected)
    assert "damaged" in caplog.text


def test_a_second_run_on_the_same_output_is_refused_at_once(scene, mapped, tmp_path, encoded):
    with claim(tmp_path / "map.tif"), pytest.raises(SkyshotError, match="Another run is writing"):
        mapped(scene)
    assert not encoded


def test_nothing_that_described_the_old_map_outlives_it(scene, mapped, tmp_path):
    mapped(scene)
    before = set(tmp_path.iterdir())
    for ending in (".ovr", ".msk", ".vat.dbf"):
        write_raster(tmp_path / f"map.tif{ending}", np.zeros((64, 96, 2), np.uint8))
    mapped(scene)
    assert set(tmp_path.iterdir()) == before


def test_a_sliver_of_ground_is_not_confident_and_loses_to_a_full_view(mapped, scene, tmp_path):
    sliver = np.zeros_like(PIXELS)
    sliver[5, 5] = PIXELS[5, 70]
    partial = write_raster(tmp_path / "sliver.tif", sliver, nodata=0)
    assert mapped(partial)[1].max() == 1
    narrow = write_raster(tmp_path / "narrow.tif", PIXELS[:, 70:72])
    np.testing.assert_array_equal(mapped([partial, narrow, scene]), mapped(scene))


def test_no_block_outside_the_area_is_painted(mapped, scene, tmp_path, monkeypatch):
    monkeypatch.setattr(canvas, "BLOCK_ROWS", 32)
    monkeypatch.setattr(canvas, "BLOCK_COLUMNS", 32)
    painted, usable = [], Coverage.usable
    monkeypatch.setattr(Coverage, "usable", lambda own, block: painted.append(block) or usable(own, block))
    classes = mapped(scene, stride=16, aoi=write_shapes(tmp_path / "a.gpkg", [shapely.box(34, 34, 90, 60)]))[
        0
    ]
    assert np.count_nonzero(classes) == 56 * 26
    assert [block.flatten() for block in painted] == [(32, 32, 32, 32), (64, 32, 32, 32)]


def test_probabilities_and_a_minimum_area_from_the_command(cli, model, scene, tmp_path):
    model.save(tmp_path / "m")
    command = ["map", scene, "--model", tmp_path / "m", "-o", tmp_path / "map.tif", "--probabilities"]
    assert cli(*command, tmp_path / "map.tif").status == cli(*command, scene, "--overwrite").status == 2
    assert cli(*command, tmp_path / "p.tif", "--min-area", 11).status == 0
    chips = [PIXELS[y : y + CELL, x : x + CELL] for y in range(0, 128, CELL) for x in range(0, 192, CELL)]
    chances = read_map(tmp_path / "p.tif")[:, ::CELL, ::CELL].reshape(4, -1).T
    np.testing.assert_allclose(chances, 100 * model.predict_proba(chips), atol=0.51)
    # Two cells stand alone, with 10.24 hectares each.
    assert np.argwhere(read_map(tmp_path / "map.tif")[0, ::CELL, ::CELL] != TRUTH + 1).tolist() == [
        [2, 2],
        [3, 2],
    ]


def test_with_no_output_the_map_is_returned(model, scene, tmp_path):
    result = make_map(model._fitted(), [scene], None, MapOptions())
    np.testing.assert_array_equal(result.classes, CODES)
    assert result.attrs["labels"] == LABELS and list(tmp_path.iterdir()) == [scene]


def test_a_killed_process_resumes(cli, model, scene, mapped, tmp_path, encoded):
    model.save(tmp_path / "m")
    command = ["map", scene, "--model", tmp_path / "m", "-o", tmp_path / "new.tif"]
    script = (
        "import os, skyshot.cli, skyshot.mapping.journal as j; add = j.Journal.add\n"
        "j.Journal.add = lambda *given: os._exit(9) if given[2] == 2 else add(*given)\n"
        "skyshot.cli.main()"
    )
    assert subprocess.run([sys.executable, "-c", script, *command]).returncode == 9
    assert "with 12 windows done" in cli(*command).err and len(encoded) == 12
    np.testing.assert_array_equal(read_map(tmp_path / "new.tif"), mapped(scene))


def test_a_full_disk_loses_neither_the_old_map_nor_the_work(scene, mapped, tmp_path, encoded, monkeypatch):
    mapped(scene, tile=64)
    before, copy = {file: file.read_bytes() for file in tmp_path.iterdir()}, shutil.copyfile

    def full(source, target):
        if source.suffix == ".png":
            raise OSError(28, "No space left on device")
        copy(source, target)

    with monkeypatch.context() as patch, pytest.raises(SkyshotError, match="No space left"):
        patch.setattr(shutil, "copyfile", full)
        mapped(scene)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before
    encoded.clear()
    np.testing.assert_array_equal(mapped(scene)[0], CODES)
    assert encoded == []


def test_the_command_says_the_cost_first_and_protects_its_inputs(cli, mini, scene, tmp_path):
    command = ["map", scene, "--classes", ",".join(LABELS), "--backbone", mini, "--tile", CELL, "-o"]
    result = cli(*command, tmp_path / "map.tif")
    assert "tiles of 32 pixels (320 m)" in result.err and "24 windows to classify, in about" in result.err
    assert "storage_tank" in result.out
    for wrong in (
        [tmp_path / "map.tif"],
        [scene, "--overwrite"],
        ["a.jpg"],
        [tmp_path / "b.tif", "--stride", 33],
    ):
        assert cli(*command, *wrong).status == 2
    far = {"type": "Polygon", "coordinates": [[[16, 46], [16.1, 46], [16, 46.1], [16, 46]]]}
    (tmp_path / "far.geojson").write_text(json.dumps(far))
    result = cli(*command, tmp_path / "b.tif", "--aoi", tmp_path / "far.geojson")
    assert result.status == 1 and "outside --aoi" in result.err and not (tmp_path / "b.tif").exists()


def test_an_undeclared_black_border_is_nodata(mapped, tmp_path):
    wedge = np.add.outer(np.arange(128), np.arange(192)) < 50
    np.testing.assert_array_equal(
        mapped(write_raster(tmp_path / "s.tif", PIXELS * ~wedge[..., None]))[0], CODES * ~wedge
    )


def test_a_mask_hides_nothing_beyond_its_own_edge(scene, mapped, tmp_path, caplog):
    mask = write_raster(tmp_path / "A_SCL.tif", np.full((128, 64), 9, np.uint8))
    np.testing.assert_array_equal(mapped(scene, mask=mask)[0], CODES * (np.arange(192) >= 64))
    assert "does not reach 67%" in caplog.text


def test_masked_clouds_do_not_darken_the_scaling(mini, mapped, tmp_path):
    cloudy = np.where((CODES == 4)[..., None], 30_000, PIXELS.astype(np.uint16) * 10).astype(np.uint16)
    mask = write_raster(tmp_path / "clouds.tif", (CODES == 4).astype(np.uint8))
    names = by_name(mini)
    classes = mapped(write_raster(tmp_path / "s.tif", cloudy), names, tile=CELL, mask=mask)[0]
    np.testing.assert_array_equal(classes, CODES * (CODES != 4))


def test_a_polygon_that_crosses_itself_keeps_both_lobes(scene, mapped, tmp_path):
    aoi = write_shapes(tmp_path / "a.gpkg", [shapely.Polygon([(0, 0), (192, 128), (192, 0), (0, 128)])])
    assert (mapped(scene, aoi=aoi)[0] > 0).mean() == pytest.approx(0.5, abs=0.01)


def test_scenes_that_would_map_wrongly_are_refused(mini, model, mapped, tmp_path):
    names, deep = by_name(mini), PIXELS.astype(np.uint16) * 10
    points = [
        GroundControlPoint(row, column, 5e5 + column, 5e6 - row) for row in (0, 128) for column in (0, 192)
    ]
    reflectance = write_raster(tmp_path / "r.tif", deep, attributes={"scales": [1e-4] * 3})
    for scenes, used, message in [
        (write_raster(tmp_path / "pan.tif", PIXELS[..., 0]), model, "is grey.*`bands=.1.`"),
        (write_raster(tmp_path / "gcp.tif", PIXELS, transform=None, gcps=points), model, "gdalwarp"),
        (reflectance, names.reading(scale=(0, 3000)), "reflectance values from"),
    ]:
        with pytest.raises(SkyshotError, match=message):
            mapped(scenes, used)


def test_open_files_do_not_grow_with_the_scenes(mapped, tmp_path, monkeypatch):
    cells = [(y, x) for y in range(0, 128, CELL) for x in range(0, 192, CELL)]
    scenes = [
        write_raster(
            tmp_path / f"{y}-{x}.tif",
            PIXELS[y:, x:][:CELL, :CELL],
            transform=TEN_METRES @ Affine.translation(x, y),
        )
        for y, x in cells
    ]
    files, counts, real_open = [], [], rasterio.open

    def counted(*arguments, **options):
        files.append(real_open(*arguments, **options))
        counts.append(sum(not file.closed for file in files))
        return files[-1]

    monkeypatch.setattr(rasterio, "open", counted)
    np.testing.assert_array_equal(mapped(scenes)[0], CODES)
    assert max(counts) < 22
