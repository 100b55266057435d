"""The command that makes maps."""

from pathlib import Path
from typing import Annotated

import rich
from typer import Argument, Option

from skyshot.cli import options
from skyshot.support.progress import log


def map_scenes(
    scenes: Annotated[
        list[str], Argument(metavar="SCENE...", help="Rasters, or Sentinel-2 or Landsat products.")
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
    aoi: Annotated[str | None, Option(metavar="FILE[:LAYER]", help="Map only inside these polygons.")] = None,
    mask: Annotated[
        str | None,
        Option(metavar="FILE[:LAYER]", help="Leave out these polygons, or where this raster is not 0."),
    ] = None,
    crs: Annotated[
        str | None,
        Option("--crs", metavar="CRS", help="That of an area or mask that is a table of coordinates."),
    ] = None,
    probabilities: Annotated[
        Path | None, Option(metavar="OUT.tif", help="Also write each class's probability, a band a class.")
    ] = None,
    min_area: Annotated[
        float, Option(metavar="HECTARES", help="Merge smaller patches into their largest neighbour.")
    ] = 0,
    min_confidence: options.MinConfidence = 0,
    scheduler: options.Scheduler = None,
    backbone: options.Backbone = None,
    settings: options.Settings = None,
    speed: options.Speed = None,
    precision: options.Precision = "auto",
    overwrite: options.Overwrite = False,
) -> None:
    """Classify whole scenes into a georeferenced map."""
    from skyshot.imagery.options import ReadOptions
    from skyshot.mapping.maps import make_map
    from skyshot.mapping.options import MapOptions
    from skyshot.mapping.output.areas import show_hectares
    from skyshot.mapping.output.files import check_files, output_files
    from skyshot.report.terminal import table
    from skyshot.workflows.inputs import as_scenes

    asked = MapOptions(
        tile, stride, aoi, mask, min_confidence, scheduler, overwrite, probabilities, min_area, crs
    )
    files = output_files(output, probabilities)
    check_files(files, overwrite, [*scenes, model_file, classes, add_classes])
    model = options.open_model(model_file, classes, add_classes, backbone, settings, speed).reading(
        ReadOptions.parse(bands, scale, nodata=nodata)
    )
    areas = make_map(model, as_scenes(scenes), output, asked)
    rows = [(area.code, area.label, show_hectares(area.hectares), f"{area.share:.1%}") for area in areas]
    rich.print(table(["code", "class", "hectares", "share"], rows))
    log.info(f"Wrote {output}, with a preview in {files['preview']} and the areas in {files['areas']}.")
    if probabilities:
        log.info(f"Wrote {probabilities}, with each class's probability in percent.")
