"""The commands that compare methods."""

import json
from itertools import product
from pathlib import Path
from typing import Annotated

from rich.console import Console
from typer import Argument, Option

from skyshot.cli import options
from skyshot.support.files import atomic, check_output


def benchmark(
    protocol: Annotated[str, Argument(help="base-to-new or few-shot.")],
    data: options.Data,
    output: Annotated[Path, Option("--output", "-o", metavar="RESULTS.json", help="The results to write.")],
    methods: Annotated[list[str] | None, Option("--method", help="May be repeated.")] = None,
    backbones: Annotated[list[str] | None, Option("--backbone", help="May be repeated.")] = None,
    shots: Annotated[
        list[int] | None, Option(min=1, help="Images a class; 16 by default. May be repeated.")
    ] = None,
    seeds: Annotated[str, Option(help="One run for each.")] = "1,2,3",
    classes: options.Classes = None,
    settings: options.Settings = None,
    transductive: Annotated[
        bool, Option("--transductive", help="Let the fit see the test images, without their labels.")
    ] = False,
    bands: options.Bands = None,
    scale: options.Scale = None,
    scheduler: options.Scheduler = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Run a published protocol for every combination of method, backbone and shots."""
    from skyshot.benchmark.grid import run_grid, share_settings
    from skyshot.datasets.layouts import open_dataset
    from skyshot.imagery.rendering import Rendering
    from skyshot.model.recipe import Recipe
    from skyshot.report.tables import results_table

    own_settings = share_settings(methods or [Recipe.method], options.parse_settings(settings))
    rendering = Rendering.asked(bands, scale)
    combinations = product(own_settings, backbones or [Recipe.backbone], shots or [16])
    recipes = [
        Recipe(method, backbone, own_settings[method], count, rendering=rendering)
        for method, backbone, count in combinations
    ]
    seed_list = list(dict.fromkeys(options.parse_numbers(seeds, "--seeds")))
    dataset = open_dataset(data)
    check_output(output, overwrite, [*dataset.files, classes, *options.weight_files(*backbones or [])])
    results = run_grid(protocol, dataset, recipes, seed_list, classes, transductive, scheduler)
    with atomic(output) as draft:
        draft.write_text(json.dumps(results, indent=1) + "\n")
    # At its full width, since figures broken over lines cannot be read or pasted.
    Console(width=250).print(results_table(results))
