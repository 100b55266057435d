"""The commands that draw images."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from skyshot.cli import options
from skyshot.support.files import check_output, check_picture_name
from skyshot.support.progress import log

Images = Annotated[list[Path], Argument(metavar="IMAGE...", help="Images, or folders to search.")]
Output = Annotated[Path, Option("--output", "-o", metavar="OUT.png", help="The picture to write.")]


def explain(
    images: Images,
    output: Output,
    model_file: options.ModelFile = None,
    label: Annotated[
        str | None, Option("--class", help="The class to explain. By default, the model's answer.")
    ] = None,
    classes: options.Classes = None,
    add_classes: options.AddClasses = None,
    bands: options.Bands = None,
    scale: options.Scale = None,
    any_resolution: options.AnyResolution = False,
    backbone: options.Backbone = None,
    settings: options.Settings = None,
    precision: options.Precision = "auto",
    overwrite: options.Overwrite = False,
) -> None:
    """Show where a model looks for a class, beside plain CLIP."""
    from skyshot.imagery.chips import Chip
    from skyshot.imagery.options import ReadOptions
    from skyshot.imagery.search import find_images
    from skyshot.model.chip_model import require_chip_model
    from skyshot.report.explanation import draw_explanation

    files = find_images(images)
    check_picture_name(output)
    check_output(output, overwrite, [*files, model_file, classes, add_classes])
    model = require_chip_model(
        options.open_model(model_file, classes, add_classes, backbone, settings), "explain"
    )
    draw_explanation(
        model.reading(ReadOptions.parse(bands, scale, any_resolution)), [*map(Chip, files)], label, output
    )
    log.info(f"Wrote {output}.")


def lowpass(
    images: Images,
    output: Output,
    keep: Annotated[float, Option(help="The share of the frequencies to keep along each axis.")] = 0.5,
    bands: options.Bands = None,
    scale: options.Scale = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Show images with only their lowest frequencies, as in FrogDogNet's figure 1a."""
    from skyshot.imagery.chips import Chip
    from skyshot.imagery.options import ReadOptions
    from skyshot.imagery.search import find_images
    from skyshot.report.low_pass import draw_low_pass

    files = find_images(images)
    check_picture_name(output)
    check_output(output, overwrite, files)
    draw_low_pass([*map(Chip, files)], ReadOptions.parse(bands, scale), keep, output)
    log.info(f"Wrote {output}.")
