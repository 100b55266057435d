"""How soon the labelling page answers, in headless Chromium on the real command and weights.

python benchmarks/label_latency.py click    # from a click to the redrawn view, on the demo's photograph
python benchmarks/label_latency.py picture  # from the command to the picture of a 20,000-pixel scene
python benchmarks/label_latency.py chips    # a folder of 50,000 chips
"""

import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import rasterio
from affine import Affine
from PIL import Image

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from served_page import chromium, followed, on_screen, open_page, serving

PHOTOS = Path(__file__).parents[1] / "src" / "skyshot" / "demo" / "photos"
LABELS, CLICKS, VIEW, PANELS = 200, 23, (1500, 1000), (300, 50)
CLASSES = ["grass", "shadow", "shrubs", "tree"]
SIDE, CHIPS, DISTINCT_CHIPS = 20_000, 50_000, 100
# From each click to the frame after the map or the grid has followed it.
STOPWATCH = """() => {
    window.times = [];
    let start;
    addEventListener("click", (event) => (start = event.timeStamp), true);
    const stop = () => requestAnimationFrame(() => (start &&= void times.push(performance.now() - start)));
    let seen = document.querySelector("[data-version]").dataset.version;
    new MutationObserver(([{ target }]) => {
        if (seen !== target.dataset.version) stop();
        seen = target.dataset.version;
    }).observe(document.body, { subtree: true, attributeFilter: ["data-version"] });
}"""


def report(title, page):
    page.wait_for_timeout(200)
    times = np.array(page.evaluate("times")) / 1000
    print(
        f"{title}: median {median(times):.2f} s, from {times.min():.2f} to {times.max():.2f}, of {len(times)}"
    )


def click(browser, folder):
    from skyshot import Classifier

    scene, draw = PHOTOS / "meadow.jpg", np.random.default_rng(0)
    model = Classifier().with_classes(CLASSES)
    codes = model.map(scene).classes.values
    places = draw.integers(codes.shape, size=(LABELS, 2))
    # The labels are model-labelled: they stand for a user's only in number.
    rows = (f"{x},{y},{CLASSES[codes[y, x] - 1]}\n" for y, x in places)
    (folder / "labels.csv").write_text("x,y,label\n" + "".join(rows))
    with serving(scene, "--labels", folder / "labels.csv") as (_, address):
        page = open_page(browser, address, *np.add(VIEW, PANELS).tolist())
        page.evaluate("import('view').then(({ map }) => void map.setZoom(0, { animate: false }))")
        page.wait_for_selector("#map[data-version]")
        page.evaluate(STOPWATCH)
        corner = (np.array(codes.shape[::-1]) - VIEW) // 2
        for x, y in (corner + draw.integers(100, np.subtract(VIEW, 100), (CLICKS, 2))).tolist():
            if np.hypot(*(places - [y, x]).T).min() < 15:
                continue  # It would select a label.
            places = np.vstack([places, [y, x]])
            page.keyboard.press(str(codes[y, x]))
            with followed(page):
                page.mouse.click(*on_screen(page, x, y))
        report(f"A click, with {LABELS} labels and a view of {VIEW[0]} by {VIEW[1]}", page)


def picture(browser, folder):
    """The scene is tiled and has no overviews."""
    block = np.moveaxis(np.array(Image.open(PHOTOS / "meadow.jpg"))[:512, :512], 2, 0)
    place = {"crs": "EPSG:32633", "transform": Affine(1, 0, 500_000, 0, -1, 5_000_000)}
    layout = {"tiled": True, "blockxsize": 512, "blockysize": 512, "dtype": "uint8"}
    with rasterio.open(folder / "scene.tif", "w", "GTiff", SIDE, SIDE, 3, **place, **layout) as file:
        for _, window in file.block_windows():
            file.write(block[:, : window.height, : window.width], window=window)
    times = []
    for _ in range(3):
        start = time.perf_counter()
        with serving(folder / "scene.tif", "--labels", folder / "labels.gpkg") as (_, address):
            page = open_page(browser, address)
            page.wait_for_selector(".leaflet-tile-container:not(:has(img:not(.leaflet-tile-loaded))) img")
            times.append(time.perf_counter() - start)
            page.close()
    print(f"The picture of a scene of {SIDE:,} pixels a side: median {median(times):.1f} s of 3")


def chips(browser, folder):
    """The chips repeat, so that few need encoding. Each is still read and scored."""
    photo = Image.open(PHOTOS / "meadow.jpg")
    (folder / "chips").mkdir()
    for number in range(CHIPS):
        file, (row, column) = folder / "chips" / f"{number}.png", divmod(number, 10)
        if number < DISTINCT_CHIPS:
            photo.crop((180 * column, 180 * row, 180 * column + 64, 180 * row + 64)).save(file)
        else:
            file.hardlink_to(file.with_stem(str(number % DISTINCT_CHIPS)))
    start, classes = time.perf_counter(), ",".join(CLASSES)
    with serving(folder / "chips", "--labels", folder / "labels.csv", "--classes", classes) as (_, address):
        page = open_page(browser, address)
        page.wait_for_selector(".chip img")
        print(f"The first thumbnails of {CHIPS:,}: {time.perf_counter() - start:.1f} s")
        page.wait_for_selector("h3 .swatch")
        page.wait_for_selector("#status", state="hidden", timeout=0)
        print(f"All scored: {time.perf_counter() - start:.0f} s")
        page.evaluate(STOPWATCH)
        for turn in range(9):
            with followed(page):
                buttons = page.get_by_text("Confirm these")
                buttons.nth(turn % buttons.count()).click()
        report("Confirming a class's chips, to the grid of the next fit", page)


if __name__ == "__main__":
    with chromium() as launched, tempfile.TemporaryDirectory() as scratch:
        {"click": click, "picture": picture, "chips": chips}[sys.argv[1]](launched, Path(scratch))
