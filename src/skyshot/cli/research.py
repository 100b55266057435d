"""The commands that compare methods."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Annotated, Any

from rich.console import Console
from typer import Argument, Option

from skyshot.cli import options
from skyshot.encoders.precision import precision
from skyshot.support.errors import UsageError
from skyshot.support.files import atomic, check_output, check_picture_name
from skyshot.support.progress import log

Methods = Annotated[list[str] | None, Option("--method", help="May be repeated.")]
Tables = Annotated[
    list[Path] | None,
    Option("--table", metavar="FILE", help="Write the table as .md, .csv or .tex. May be repeated."),
]
Plot = Annotated[Path | None, Option(metavar="FILE", help="Plot the results, as .png, .pdf or .svg.")]


def benchmark(
    protocol: Annotated[str, Argument(help="base-to-new, few-shot, cross-dataset or domain.")],
    data: options.Data,
    output: Annotated[Path, Option("--output", "-o", metavar="RESULTS.json", help="The results to write.")],
    targets: Annotated[
        list[Path] | None,
        Option("--target", metavar="DATA", help="Another data set to test on. May be repeated."),
    ] = None,
    match: Annotated[
        Path | None,
        Option(metavar="FILE", help="A CSV that pairs class names, with a column for each data set."),
    ] = None,
    methods: Methods = None,
    backbones: Annotated[list[str] | None, Option("--backbone", help="May be repeated.")] = None,
    shots: Annotated[
        list[int] | None, Option(min=1, help="Images a class; 16 by default. May be repeated.")
    ] = None,
    seeds: Annotated[str, Option(help="One run for each.")] = "1,2,3",
    classes: options.Classes = None,
    settings: options.Settings = None,
    sweeps: Annotated[
        list[str] | None, Option("--sweep", metavar="KEY=A,B,C", help="Try each value. May be repeated.")
    ] = None,
    transductive: Annotated[
        bool, Option("--transductive", help="Let the fit see the test images, without their labels.")
    ] = False,
    speed: Annotated[str, Option(metavar="exact|fast", help="fast shows CLIP smaller pictures.")] = "exact",
    asked: Annotated[
        str, Option("--precision", metavar="auto|float32", help="auto is quicker, and follows the processor.")
    ] = "float32",
    table_files: Tables = None,
    plot: Plot = None,
    bands: options.Bands = None,
    scale: options.Scale = None,
    scheduler: options.Scheduler = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Run a published protocol for every combination of method, backbone, shots and swept settings."""
    from skyshot.benchmark.grid import run_grid, variants
    from skyshot.benchmark.planning import check_protocol, name_targets, plan_study
    from skyshot.benchmark.results import save_results
    from skyshot.datasets.layouts import open_dataset
    from skyshot.imagery.options import ReadOptions
    from skyshot.model.recipe import Recipe

    swept, reading = options.parse_sweeps(sweeps), ReadOptions.parse(bands, scale)
    chosen = variants(methods or [Recipe.method], options.parse_settings(settings), swept)
    recipes = [
        Recipe(method, backbone, own, count, reading=reading, speed=speed)
        for (method, own), backbone, count in product(
            chosen, dict.fromkeys(backbones or [Recipe.backbone]), dict.fromkeys(shots or [16])
        )
    ]
    seed_list = list(dict.fromkeys(options.parse_numbers(seeds, "--seeds")))
    check_protocol(protocol, bool(targets), bool(match))
    given = [match, classes, *options.weight_files(*backbones or [])]
    _check_outputs([output], table_files, plot, overwrite, given)  # Before any download.
    with precision(asked):
        dataset, others = open_dataset(data), name_targets([open_dataset(each) for each in targets or []])
        files = [file for each in (dataset, *others.values()) for file in each.files]
        _check_outputs([output], table_files, plot, overwrite, files)
        study = plan_study(protocol, dataset, others, match, classes, transductive)
        results = run_grid(study, dataset, others, recipes, seed_list, list(swept), scheduler)
    save_results(results, output)
    _show(results, table_files, plot)
    if not (table_files or plot):
        log.info(f"`skyshot tables {output}` writes this as Markdown, CSV or LaTeX, or plots it.")


def tables(
    files: Annotated[list[Path], Argument(metavar="RESULTS.json...", help="What `skyshot benchmark` wrote.")],
    table_files: Tables = None,
    plot: Plot = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Show benchmark results as one table beside the published figures, or plot them."""
    from skyshot.benchmark.results import load_results

    _check_outputs([], table_files, plot, overwrite, files)
    _show([result for file in files for result in load_results(file)], table_files, plot)


def flops(
    methods: Methods = None,
    classes: Annotated[
        str | None, Option(help="Names, or a class file. PatternNet's base half by default, as in the paper.")
    ] = None,
    backbone: options.Backbone = None,
    table_files: Tables = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Count the operations that classify one image, as in FrogDogNet's table 5."""
    from skyshot.benchmark.flops import flops_sheet

    _check_outputs([], table_files, None, overwrite, [classes, *options.weight_files(backbone)])
    with precision("float32"):
        _show_sheet(flops_sheet(methods, classes, backbone), table_files)


def _check_outputs(
    others: list[Path],
    table_files: list[Path] | None,
    plot: Path | None,
    overwrite: bool,
    inputs: Sequence[Any],
) -> None:
    from skyshot.report.sheets import WRITERS

    for file in table_files or []:
        if file.suffix.lower() not in WRITERS:
            raise UsageError(f"A table's name must end in {', '.join(WRITERS)}, and {file} does not.")
    if plot:
        check_picture_name(plot)
    outputs = [*others, *(table_files or []), *([plot] if plot else [])]
    if len({file.resolve() for file in outputs}) < len(outputs):
        raise UsageError("Two outputs have the same name. Give each its own.")
    for file in outputs:
        check_output(file, overwrite, inputs)


def _show(results: list[dict[str, Any]], table_files: list[Path] | None, plot: Path | None) -> None:
    from skyshot.benchmark.results import results_sheet

    _show_sheet(results_sheet(results), table_files)
    if plot:
        from skyshot.benchmark.plots import draw_results

        draw_results(results, plot)


def _show_sheet(sheet: Any, table_files: list[Path] | None) -> None:
    from skyshot.report.sheets import WRITERS
    from skyshot.report.terminal import table

    headings, *rows = sheet.cells()
    # At its full width, since figures broken over lines cannot be read or pasted.
    Console(width=400).print(table(headings, rows))
    for file in table_files or []:
        with atomic(file) as draft:
            draft.write_text(WRITERS[file.suffix.lower()](sheet), encoding="utf-8")
