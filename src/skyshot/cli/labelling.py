"""The command that opens the labelling page."""

from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from skyshot.cli import options
from skyshot.cli.flags import with_flags
from skyshot.support.progress import log


def label(
    data: Annotated[str, Argument(metavar="DATA", help="A scene, or a folder of chips.")],
    labels: Annotated[
        str,
        Option(
            metavar="FILE[:LAYER]",
            help="A .gpkg, .geojson or .csv for a scene, and a .csv for chips. It is made if it is missing.",
        ),
    ],
    classes: options.Classes = None,
    port: Annotated[int, Option(min=0, max=65535, metavar="P", help="By default, any that is free.")] = 0,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the page's address.")] = False,
    backbone: options.Backbone = None,
    crs: options.Crs = None,
    label_field: Annotated[str | None, Option(metavar="NAME", help="The column of labels.")] = None,
    bands: options.Bands = None,
    scale: options.Scale = None,
    nodata: options.Nodata = None,
    precision: options.Precision = "auto",
) -> None:
    """Label a scene or a folder of chips in the browser, and watch the model follow."""
    import threading
    import webbrowser

    from skyshot.imagery.options import ReadOptions
    from skyshot.labelling.opening import open_session
    from skyshot.labelling.server import Server, listen

    reading = ReadOptions.parse(bands, scale, nodata=nodata)
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        listener = stack.enter_context(listen(port))
        session = open_session(data, labels, classes, backbone, reading, label_field, crs)
        server = Server(stack.enter_context(closing(session)), listener, with_flags)
        print(server.address, flush=True)
        log.info(f"Each edit is saved to {Path(labels)} at once. Press Ctrl+C to stop.")
        if not no_browser:
            # A browser that runs in the terminal would hold up the server.
            threading.Thread(target=webbrowser.open, args=[server.address], daemon=True).start()
        server.run()
