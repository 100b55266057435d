"""Runs `skyshot label` as a user does, and drives its page in headless Chromium."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextmanager
def serving(*arguments, **options):
    """Yield the process and its address. SKYSHOT_COMMAND names another installation, such as a wheel's."""
    command = (
        [os.environ["SKYSHOT_COMMAND"]]
        if "SKYSHOT_COMMAND" in os.environ
        else [sys.executable, "-m", "skyshot"]
    )
    command += ["label", *map(str, arguments), "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process, process.stdout.readline().strip()
        finally:
            process.kill()


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)


def open_page(browser, address, width=1366, height=768):
    """Its `faults` are the errors of its scripts, and its requests to any other host."""
    page = browser.new_page(viewport={"width": width, "height": height}, reduced_motion="reduce")
    page.faults, own = [], (address.partition("/?")[0], "data:")
    page.set_default_timeout(120_000)
    page.on("pageerror", lambda error: page.faults.append(str(error)))
    page.on("console", lambda note: "Content Security" in note.text and page.faults.append(note.text))
    page.on("request", lambda request: request.url.startswith(own) or page.faults.append(request.url))
    page.goto(address)
    page.wait_for_selector("#saved:not(:empty)")
    return page


def on_screen(page, column, row):
    """Where a pixel of the scene is in the window."""
    return page.evaluate(
        """async (pixel) => {
            const { map, place } = await import("view");
            const at = map.latLngToContainerPoint(place(pixel));
            const box = map.getContainer().getBoundingClientRect();
            return [box.left + at.x, box.top + at.y];
        }""",
        [column, row],
    )


def version(page):
    return page.evaluate("import('session').then((session) => session.state.version)")


@contextmanager
def followed(page):
    """Wait until the block's edit is saved, and the map or the grid has followed it."""
    before = version(page)
    yield
    older = "".join(f":not([data-version='{each}'])" for each in range(max(0, before - 20), before + 1))
    page.wait_for_selector(f"[data-version]{older}", state="attached")
