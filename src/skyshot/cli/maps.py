"""The command that makes maps."""

from pathlib import Path
from typing import Annotated

import rich
from typer import Argument, Option

from skyshot.cli import options
from skyshot.support.files import check_output
from skyshot.support.progress import log


def map_scenes(
    scenes: Annotated[
        list[Path], Argument(metavar="SCENE...", help="Rasters, or Sentinel-2 or Landsat products.")
    ],
    output: Annotated[
        Path, Option("--output", "-o", metavar="MAP", help="A .tif, .gpkg or .geojson to write.")
    ],
    model_file: options.ModelFile = None,
    classes: options.Classes = None,
    add_classes: options.AddClasses = None,
    tile: options.Tile = None,
    stride: Annotated[
        int | None, Option(min=1, metavar="PIXELS", help="The step; the tile by default.")
    ] = None,
    bands: options.Bands = None,
    scale: options.Scale = None,
    nodata: options.Nodata = None,
    aoi: Annotated[Path | None, Option(help="Map only inside these polygons.")] = None,
    mask: Annotated[
        Path | None, Option(help="Leave out these polygons, or where this raster is not 0.")
    ] = None,
    min_confidence: options.MinConfidence = 0,
    scheduler: options.Scheduler = None,
    backbone: options.Backbone = None,
    settings: options.Settings = None,
    speed: options.Speed = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Classify whole scenes into a georeferenced map."""
    from skyshot.imagery.options import ReadOptions
    from skyshot.mapping.maps import MapOptions, make_map
    from skyshot.mapping.output.files import output_files
    from skyshot.report.terminal import table

    files = output_files(output)
    for file in reversed(files.values()):
        check_output(file, overwrite, [*scenes, model_file, classes, add_classes])
    model = options.open_model(model_file, classes, add_classes, backbone, settings, speed).reading(
        ReadOptions.parse(bands, scale, nodata=nodata)
    )
    areas = make_map(
        model, scenes, output, MapOptions(tile, stride, aoi, mask, min_confidence, scheduler, overwrite)
    )
    rows = [
        (a.code, a.label, "" if a.hectares is None else f"{a.hectares:,.1f}", f"{a.share:.1%}") for a in areas
    ]
    rich.print(table(["code", "class", "hectares", "share"], rows))
    log.info(f"Wrote {output}, with a preview in {files['preview']} and the areas in {files['areas']}.")
