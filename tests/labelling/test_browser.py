"""The page in headless Chromium, on the real command."""

import csv
import re
import shutil
import subprocess
import sys

import pytest
import rasterio
import shapely
from miniature import make_folders
from painted_scene import LABELS, PLACES, truth, write_scene
from playwright.sync_api import expect
from served_page import chromium, followed, on_screen, open_page, serving

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
expect.set_options(timeout=60_000)
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def picture(tmp_path):
    """With no coordinate system, so that the label file is in its pixels."""
    return write_scene(tmp_path / "a <b>&.tif", georeferenced=False)


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def shapes(path):
    return [(row["label"], shapely.from_wkt(row["wkt"])) for row in rows(path)]


def click(page, place):
    page.mouse.click(*on_screen(page, *place))


def drag(page, start, end):
    page.mouse.move(*on_screen(page, *start))
    page.mouse.down()
    page.mouse.move(*on_screen(page, *end), steps=4)
    page.mouse.up()


def middle(page):
    return page.evaluate("import('view').then(({ map, pixel }) => pixel(map.getCenter()))")


def test_a_scene_is_labelled_and_mapped(browser, picture, tmp_path, mini):
    labels = tmp_path / "labels.csv"
    with serving(picture, "--labels", labels, "--backbone", mini) as (_, address):
        page = open_page(browser, address)
        keys = page.keyboard
        expect(page.locator("#prompt")).to_contain_text("Name the classes")
        for label in LABELS:
            keys.type(f"{label}\n")
        expect(page.locator(".figure")).to_have_text([re.compile(r"^3\d%$")] * 3)
        keys.press("Escape")

        for key, label in enumerate(LABELS, start=1):
            keys.press(str(key))
            with followed(page):
                click(page, PLACES[label])
        assert shapes(labels) == [(label, shapely.Point(PLACES[label])) for label in LABELS]

        with followed(page):
            drag(page, PLACES["beach"], (270.5, 40.5))
        assert shapes(labels)[2][1].distance(shapely.Point(270.5, 40.5)) < 1
        with followed(page):
            keys.type("1a")
            for corner in (10, 100), (60, 100), (60, 150):
                click(page, corner)
            keys.press("Enter")
        with followed(page):
            keys.type("2l")
            drag(page, (120, 20), (120, 70))
        (_, area), (_, line) = shapes(labels)[3:]
        assert (area.area, line.length) == pytest.approx((1250, 50), rel=0.05)

        keys.press("p")
        click(page, PLACES["river"])
        with followed(page):
            keys.press("3")
        assert shapes(labels)[1][0] == "beach"
        click(page, PLACES["forest"])
        with followed(page):
            keys.press("Delete")
        for shortcut, count in ("Control+z", 5), ("Control+Shift+z", 4), ("Control+z", 5), ("Control+z", 5):
            with followed(page):
                keys.press(shortcut)
            assert len(rows(labels)) == count
        assert all(label == truth(shape.centroid.x) for label, shape in shapes(labels))

        keys.press("h")
        expect(page.locator(".leaflet-model-pane")).to_have_css("opacity", "0")
        keys.press("s")
        expect(page.locator("#prompt")).to_contain_text("middle of the ring")
        asked = middle(page)
        with followed(page):
            keys.press(str(LABELS.index(truth(asked[0])) + 1))
        label, point = shapes(labels)[-1]
        assert label == truth(asked[0]) and point.distance(shapely.Point(asked)) < 1
        keys.press("Escape")

        keys.type("/river\n")
        expect(page.locator("#prompt")).to_contain_text("Hit 1 of")
        assert truth(middle(page)[0]) == "river"
        keys.press("Escape")

        page.click("#write-map")
        keys.press("Enter")
        expect(page.locator("#job")).to_contain_text("Wrote")
        with rasterio.open(tmp_path / "labels-map.tif") as file:
            assert [sorted(LABELS)[code - 1] for code in file.read(1)[50, [50, 150, 250]]] == list(LABELS)
        assert not page.faults


def test_two_tabs_agree_names_stay_text_and_a_killed_server_loses_nothing(browser, picture, tmp_path, mini):
    labels = tmp_path / "labels.csv"
    with serving(picture, "--labels", labels, "--backbone", mini) as (process, address):
        one, other = open_page(browser, address), open_page(browser, address)
        one.keyboard.type(f"{MARKUP}\n")
        expect(other.locator(".name span")).to_have_text([MARKUP])
        expect(other.locator(".title")).to_have_text(picture.name)
        click(one, PLACES["forest"])
        click(other, PLACES["river"])
        expect(one.locator(".name small")).to_have_text("2 labels")
        process.kill()
        assert sorted(shape.x for _, shape in shapes(labels)) == [40.5, 150.5]
        expect(one.locator("#problem")).to_contain_text("connection to skyshot is lost")
        click(one, PLACES["beach"])
        expect(one.locator("#error")).to_contain_text("Not saved")
        assert not one.locator("img[src=x]").count() and not one.faults


@pytest.mark.skipif(sys.platform != "linux", reason="another process's file size is limited only on Linux")
def test_a_disk_that_takes_no_more_shows_on_the_page(browser, picture, tmp_path, mini):
    import resource

    labels = tmp_path / "labels.csv"
    labels.write_text("x,y,label\n5,5,forest\n")
    with serving(picture, "--labels", labels, "--backbone", mini, stderr=subprocess.DEVNULL) as (
        process,
        address,
    ):
        page = open_page(browser, address)
        _, most = resource.prlimit(process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (labels.stat().st_size, most))
        click(page, PLACES["forest"])
        expect(page.locator("#error")).to_contain_text("free disk space")
        expect(page.locator(".name small")).to_have_text("1 label")
        assert labels.read_text() == "x,y,label\n5,5,forest\n"


def test_a_sample_is_answered_with_the_map_hidden(browser, picture, tmp_path, mini):
    labels = tmp_path / "sample.csv"
    labels.write_text("id,x,y,label\n1,250.5,20.5,\n2,30.5,90.5,\n3,150.5,150.5,\n")
    with serving(picture, "--labels", labels, "--classes", ",".join(LABELS), "--backbone", mini) as (
        _,
        address,
    ):
        page = open_page(browser, address)
        for done in range(3):
            expect(page.locator("#sample-count")).to_have_text(f"{done} of 3")
            expect(page.locator("#prompt")).to_contain_text("middle of the ring")
            page.keyboard.press(str(sorted(LABELS).index(truth(middle(page)[0])) + 1))
        expect(page.locator("#prompt")).to_have_text("Every point has an answer.")
        assert (
            labels.read_text()
            == "id,x,y,label\n1,250.5,20.5,beach\n2,30.5,90.5,forest\n3,150.5,150.5,river\n"
        )
        assert page.evaluate("import('session').then(({ state }) => state.loading)") is None
        assert not page.faults


def test_chips_are_confirmed_and_corrected_many_at_once(browser, tmp_path, mini):
    folder, labels = make_folders(tmp_path / "chips", 4, labels=LABELS), tmp_path / "labels.csv"
    with serving(folder, "--labels", labels, "--classes", ",".join(LABELS), "--backbone", mini) as (
        _,
        address,
    ):
        page = open_page(browser, address)
        expect(page.locator("h3 span")).to_have_text(sorted(LABELS))
        with followed(page):
            page.get_by_text("Confirm these 4").first.click()
        assert [(row["path"].split("/")[1], row["label"]) for row in rows(labels)] == [("beach", "beach")] * 4
        with followed(page):
            for key in ("ArrowRight", "Shift+ArrowRight", "3"):
                page.keyboard.press(key)
        assert [(row["path"].split("/")[1], row["label"]) for row in rows(labels)[4:]] == [
            ("forest", "river")
        ] * 2
        page.get_by_text("Labelled", exact=True).click()
        expect(page.locator("h3 small")).to_have_text(["4 chips", "2 chips"])
        page.wait_for_load_state()
        expect(page.locator(".chip img").first).to_have_js_property("naturalWidth", 32)
        page.keyboard.type("/river\n")
        expect(page.locator("h3 span")).to_have_text(["Best for “river”"])
        expect(page.locator(".chip").first).to_have_attribute("title", re.compile("^river/"))
        page.click("#save-model")
        page.keyboard.press("Enter")
        expect(page.locator("#job")).to_contain_text("Wrote")
        assert (tmp_path / "labels.safetensors").exists() and not page.faults
