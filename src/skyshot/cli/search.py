"""The command that searches."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from skyshot.cli import options
from skyshot.support.errors import SkyshotError
from skyshot.support.progress import log


def find(
    inputs: Annotated[
        list[str], Argument(metavar="INPUT...", help="Chips or folders of chips, or one or more scenes.")
    ],
    text: Annotated[list[str] | None, Option(metavar="PHRASE", help="What to look for, in words.")] = None,
    like: Annotated[
        list[str] | None,
        Option(metavar="EXAMPLE", help="An image of it, or a folder. In a scene, also a file of shapes."),
    ] = None,
    unlike: Annotated[
        list[str] | None, Option(metavar="EXAMPLE", help="An example of what is not wanted.")
    ] = None,
    top: Annotated[
        int | None, Option(min=1, metavar="N", help="How many hits; every chip, or 20 places, by default.")
    ] = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="OUT", help="A .csv. For a scene, also a .gpkg or a .tif heat map."),
    ] = None,
    backbone: options.Backbone = None,
    bands: options.Bands = None,
    scale: options.Scale = None,
    nodata: options.Nodata = None,
    crs: options.Crs = None,
    precision: options.Precision = "auto",
    overwrite: options.Overwrite = False,
) -> None:
    """Rank chips, or places in a scene, by a phrase or by examples."""
    from skyshot.encoders.weights import DEFAULT_BACKBONE
    from skyshot.mapping.output.files import check_files
    from skyshot.search.hits import output_files
    from skyshot.search.index import Index
    from skyshot.search.inputs import are_scenes
    from skyshot.search.query import checked_query, example_files
    from skyshot.workflows.inputs import as_scenes

    _, liked, unliked = checked_query(text, like, unlike, top)
    is_scene = are_scenes(as_scenes(inputs))
    files = output_files(output, int(is_scene)) if output else {}
    check_files(files, overwrite, [*inputs, *example_files(liked + unliked), *options.weight_files(backbone)])
    backbone = backbone or DEFAULT_BACKBONE
    index = Index(inputs, backbone=backbone, bands=bands, scale=scale, nodata=nodata, precision=precision)
    hits = index.find(text, like=liked, unlike=unliked, top=top, crs=crs)
    if output:
        hits.save(output, overwrite)
        log.info(f"Wrote {output}" + (f", with a contact sheet in {files['sheet']}." if is_scene else "."))
    else:
        hits.write_csv(sys.stdout)
        if is_scene:
            log.info("With -o, the hits come with a contact sheet.")
    if skipped := len(index.skipped):
        raise SkyshotError(f"{skipped} of {skipped + len(index)} images could not be read, and have no row.")
