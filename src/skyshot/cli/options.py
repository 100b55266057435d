"""Arguments and options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

from skyshot.encoders.joining import members
from skyshot.encoders.precision import precision
from skyshot.support.errors import UsageError

if TYPE_CHECKING:
    from skyshot.datasets.classes import ClassSpec
    from skyshot.model.model import Model

DATA_HELP = (
    "Class folders, a folder with train/ and test/, a CSV of path,label, a CoOp split file, "
    "or a name that `skyshot datasets` lists."
)
Data = Annotated[Path, Argument(help=DATA_HELP)]
ModelFile = Annotated[
    Path | None, Option("--model", help="A fitted model. Without one, names alone classify.")
]
Backbone = Annotated[
    str | None,
    Option(help="ViT-B/16 (default), ViT-B/32, RN50, RN101, an open_clip hub id, a checkpoint, A+B or best."),
]
Classes = Annotated[
    str | None,
    Option(help="The classes to choose among: names with commas between, or a CSV of label,name."),
]
AddClasses = Annotated[str | None, Option(help="Classes to add to the model's, in the same forms.")]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a setting. `skyshot methods METHOD` lists them."),
]
MinConfidence = Annotated[
    float, Option(metavar="P", help="Give no label where the confidence, from 0 to 1, is lower.")
]
Bands = Annotated[
    str | None,
    Option(
        metavar="4,3,2", help="The bands for red, green and blue, or sentinel2, landsat8, landsat9, naip."
    ),
]
Scale = Annotated[str | None, Option(metavar="LOW,HIGH", help="The values to show as black and as white.")]
Nodata = Annotated[
    str | None, Option(metavar="VALUE|none", help="A scene's fill value, or none if every value is data.")
]
Crs = Annotated[
    str | None, Option("--crs", metavar="CRS", help="That of shapes which state none, such as EPSG:32633.")
]
AnyResolution = Annotated[
    bool, Option("--any-resolution", help="Accept chips of another size on the ground than the model's.")
]
Tile = Annotated[
    int | None,
    Option(
        min=1, metavar="PIXELS", help="With names alone, classify tiles of this side, and not each pixel."
    ),
]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Spread the work over this Dask cluster.")]
Speed = Annotated[
    str | None,
    Option(metavar="exact|fast", help="For names alone, which are exact by default. A model keeps its own."),
]
MultiLabel = Annotated[
    bool, Option("--multi-label", help="Let an image have any number of labels. A model keeps its kind.")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the output if it exists.")]


def _run_in(context: Context, name: str) -> str:
    context.with_resource(precision(name))
    return name


Precision = Annotated[
    str,
    Option(
        metavar="auto|float32",
        callback=_run_in,
        help="auto is the quickest arithmetic that keeps the answers.",
    ),
]
"""Holds for the whole command, which need not pass it on."""


def parse_settings(pairs: list[str] | None, option: str = "--set") -> dict[str, str]:
    settings = {}
    for pair in pairs or []:
        key, equals, value = pair.partition("=")
        if not equals:
            raise UsageError(f"{option} takes KEY=VALUE, not {pair!r}.")
        settings[key.strip().replace("-", "_")] = value
    return settings


def parse_sweeps(pairs: list[str] | None) -> dict[str, list[str]]:
    sweeps: dict[str, list[str]] = {}
    for pair in pairs or []:
        [(key, values)] = parse_settings([pair], "--sweep").items()
        sweeps.setdefault(key, []).extend(value.strip() for value in values.split(","))
    return sweeps


def parse_numbers(text: str, option: str) -> list[int]:
    try:
        return [int(word) for word in text.split(",")]
    except ValueError:
        raise UsageError(f"{option} takes whole numbers with commas between, not {text!r}.") from None


def weight_files(*backbones: str | None) -> list[str]:
    """The files that backbones may name, as in `ViT-B-32-gelu=FILE`."""
    return [name.rpartition("=")[2] for backbone in backbones if backbone for name in members(backbone)]


def open_model(
    file: Path | None,
    classes: ClassSpec | None,
    added: str | None,
    backbone: str | None,
    settings: list[str] | None,
    speed: str | None = None,
    *,
    multi_label: bool = False,
) -> Model:
    if file is None and classes is None:
        raise UsageError("Give a fitted model with --model, or the class names with --classes.")

    from skyshot.workflows.models import model_from_file, model_from_names

    if file is None:
        model = model_from_names(
            classes or "", backbone, parse_settings(settings), speed, multi_label=multi_label
        )
    else:
        model = model_from_file(file, backbone, parse_settings(settings), speed, multi_label=multi_label)
        model = model if classes is None else model.with_classes(classes)
    return model if added is None else model.adding_classes(added)
