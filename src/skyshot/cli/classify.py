"""The commands that fit and use a model."""

import json
import sys
from pathlib import Path
from typing import Annotated

import rich
from typer import Argument, Option

from skyshot.cli import options
from skyshot.support.errors import SkyshotError, UsageError
from skyshot.support.files import atomic, check_output
from skyshot.support.progress import console, log


def demo(
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the results.")] = Path("skyshot-demo"),
    backbone: options.Backbone = None,
    precision: options.Precision = "auto",
    overwrite: options.Overwrite = False,
) -> None:
    """Fit on a few points of an aerial photograph, and map it and another."""
    from skyshot.demo import run_demo

    run_demo(out, backbone, overwrite)


def fit(
    data: Annotated[
        list[str],
        Argument(metavar="DATA | SCENE...", help=f"{options.DATA_HELP} With --labels, one or more scenes."),
    ],
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The model file to write.")],
    method: Annotated[str | None, Option(help="`skyshot methods` lists them, and marks the default.")] = None,
    shots: Annotated[int | None, Option(min=1, help="Draw this many images a class, instead of all.")] = None,
    seed: Annotated[int, Option(help="Decides the draw and the training.")] = 1,
    backbone: options.Backbone = None,
    classes: options.Classes = None,
    settings: options.Settings = None,
    unlabelled: Annotated[
        list[Path] | None, Option(metavar="INPUT", help="Learn from these images too. May be repeated.")
    ] = None,
    speed: Annotated[
        str | None,
        Option(
            metavar="exact|fast",
            help="fast shows CLIP smaller pictures. The default method uses it on chips up to 64 pixels.",
        ),
    ] = None,
    labels: Annotated[
        str | None,
        Option(metavar="FILE[:LAYER]", help="Points, lines, polygons or a raster of classes on the scenes."),
    ] = None,
    crs: options.Crs = None,
    label_field: Annotated[str | None, Option(metavar="NAME", help="Their column of labels.")] = None,
    tile: Annotated[
        int | None, Option(min=1, metavar="PIXELS", help="Classify tiles of this side, and not each pixel.")
    ] = None,
    bands: options.Bands = None,
    scale: options.Scale = None,
    nodata: options.Nodata = None,
    precision: options.Precision = "auto",
    multi_label: options.MultiLabel = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Fit a model on labelled images, or on a scene and shapes drawn on it."""
    from skyshot.datasets.layouts import open_dataset, open_multi_label_dataset
    from skyshot.imagery.chips import Chip
    from skyshot.imagery.options import ReadOptions
    from skyshot.imagery.search import find_images
    from skyshot.model.recipe import Recipe
    from skyshot.model.storage import save_model
    from skyshot.report.tables import classes_table, could_do_better, review_lines
    from skyshot.workflows.fitting import MultiLabelTraining, Training, training_on_chips, training_on_scene

    chosen = method or Recipe.method, backbone or Recipe.backbone, options.parse_settings(settings)
    recipe = Recipe(
        *chosen, shots, seed, ReadOptions.parse(bands, scale, nodata=nodata), speed, multi_label=multi_label
    )
    pool, sheet = find_images(unlabelled or []), output.with_suffix(".chips.png")
    training: Training | MultiLabelTraining
    if labels:
        training = training_on_scene(data, labels, label_field, tile, recipe, crs)
    elif tile or label_field or nodata or crs or len(data) > 1:
        raise UsageError("Several scenes, --tile, --label-field, --crs and --nodata go with --labels.")
    else:
        dataset = open_multi_label_dataset(data[0]) if multi_label else open_dataset(data[0])
        training = training_on_chips(dataset.train, recipe, dataset.files)
    suspects = output.with_suffix(".suspects.gpkg") if training.by_the_pixel else None
    for file in filter(None, (output, sheet if labels else None, suspects)):
        check_output(file, overwrite, [*training.files, *pool, classes, *options.weight_files(backbone)])
    training = training.among(classes)
    console.print(classes_table(training.data, shots))
    log.info("To change what a label is read as, give a CSV of label,name with --classes.")
    model = training.fit([Chip(file) for file in pool])
    save_model(model, output)
    if model.review:
        log.info("\n".join(review_lines(model.review)))
    if could_do_better(model):
        log.info("A fit with --backbone best may do better. It takes two to four times as long.")
    if labels and isinstance(training, Training):
        from skyshot.report.contact_sheet import draw_contact_sheet

        draw_contact_sheet(
            training.data.few_shot(shots, seed) if shots else training.data, model.display, sheet
        )
        log.info(f"{sheet} shows the chips that each class was given.")
    if suspects:
        from skyshot.report.suspects import write_suspects

        write_suspects(model.review, suspects)
        if model.review and model.review.suspects:
            log.info(f"{suspects} has the labels that look wrong, as points.")
    log.info(f"Wrote {output}, {'a pixel model' if suspects else f'at --speed {model.recipe.speed}'}.")


def predict(
    inputs: Annotated[list[Path], Argument(metavar="INPUT...", help="Images, or folders to search.")],
    model_file: options.ModelFile = None,
    classes: options.Classes = None,
    add_classes: options.AddClasses = None,
    top: Annotated[int, Option(min=1, help="Give this many of the likeliest answers.")] = 1,
    level: Annotated[
        str | None, Option(help="Answer at this level of a hierarchy: primary or secondary.")
    ] = None,
    min_confidence: options.MinConfidence = 0,
    bands: options.Bands = None,
    scale: options.Scale = None,
    any_resolution: options.AnyResolution = False,
    multi_label: options.MultiLabel = False,
    scheduler: options.Scheduler = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="A CSV to write, not standard output.")
    ] = None,
    backbone: options.Backbone = None,
    settings: options.Settings = None,
    speed: options.Speed = None,
    precision: options.Precision = "auto",
    overwrite: options.Overwrite = False,
) -> None:
    """Label images, as CSV."""
    from skyshot.imagery.chips import Chip
    from skyshot.imagery.options import ReadOptions
    from skyshot.imagery.search import find_images

    files = find_images(inputs)
    if output:
        check_output(
            output, overwrite, [*files, model_file, classes, add_classes, *options.weight_files(backbone)]
        )
    model = options.open_model(
        model_file, classes, add_classes, backbone, settings, speed, multi_label=multi_label
    )
    model = model.reading(ReadOptions.parse(bands, scale, any_resolution))

    from skyshot.report.predictions import columns_for, write_predictions

    chips, columns = [Chip(file) for file in files], columns_for(model, top, level, min_confidence)
    if output is None:
        failed = write_predictions(model, chips, sys.stdout, columns, scheduler)
    else:
        with (
            atomic(output) as draft,
            draft.open("w", encoding="utf-8", errors="surrogateescape", newline="") as out,
        ):
            failed = write_predictions(model, chips, out, columns, scheduler)
            if failed == len(chips):
                raise SkyshotError(f"No image could be read, so {output} was not written.")
    if failed:
        raise SkyshotError(f"{failed} of {len(chips)} images could not be classified, and have no row.")


def evaluate(
    data: options.Data,
    model_file: options.ModelFile = None,
    classes: options.Classes = None,
    as_json: Annotated[bool, Option("--json", help="Print the figures as JSON.")] = False,
    report: Annotated[
        Path | None, Option(metavar="OUT.html", help="Write a page of figures and charts.")
    ] = None,
    multi_label: options.MultiLabel = False,
    bands: options.Bands = None,
    scale: options.Scale = None,
    any_resolution: options.AnyResolution = False,
    backbone: options.Backbone = None,
    settings: options.Settings = None,
    speed: options.Speed = None,
    precision: options.Precision = "auto",
    overwrite: options.Overwrite = False,
) -> None:
    """Measure accuracy on labelled images. Those that the model was fitted on are left out."""
    from skyshot.datasets.classes import parse_classes
    from skyshot.datasets.layouts import open_dataset, open_multi_label_dataset
    from skyshot.imagery.options import ReadOptions
    from skyshot.report.tables import evaluation_table, multi_label_table
    from skyshot.workflows.evaluating import measure

    model = None
    if model_file:
        model = options.open_model(model_file, None, None, backbone, settings, speed, multi_label=multi_label)
        multi_label = model.recipe.multi_label
    dataset = open_multi_label_dataset(data) if multi_label else open_dataset(data)
    test = dataset.test or dataset.train
    if report:
        check_output(
            report, overwrite, [*dataset.files, model_file, classes, *options.weight_files(backbone)]
        )
    if model is None:
        names = test.classes if classes is None else parse_classes(classes, test.classes)
        model = options.open_model(None, names, None, backbone, settings, speed, multi_label=multi_label)
    elif classes is not None:
        model = model.with_classes(classes, test.classes)
    summary = measure(
        model.reading(ReadOptions.parse(bands, scale, any_resolution)), test, dataset.name, report
    )
    if as_json:
        print(json.dumps(summary, indent=2))
    else:
        rich.print(multi_label_table(summary) if multi_label else evaluation_table(summary))


def export(
    model_file: Annotated[Path, Argument(metavar="MODEL", help="A fitted model.")],
    output: Annotated[Path, Option("--output", "-o", metavar="OUT.onnx", help="The file to write.")],
    classes: options.Classes = None,
    add_classes: options.AddClasses = None,
    backbone: options.Backbone = None,
    settings: options.Settings = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write a model as one ONNX file, from pixels to probabilities."""
    check_output(output, overwrite, [model_file, classes, add_classes, *options.weight_files(backbone)])

    from skyshot.export.onnx_file import export_model
    from skyshot.model.chip_model import require_chip_model

    model = options.open_model(model_file, classes, add_classes, backbone, settings)
    export_model(require_chip_model(model, "export"), output)
    log.info(f"Wrote {output}, and checked it against the model in ONNX Runtime.")
