"""The commands that prove a map."""

import json
from pathlib import Path
from typing import Annotated

import rich
from typer import Argument, Option

from skyshot.cli import options
from skyshot.support.progress import log

MOST_MATRIX_COLUMNS = 12

Map = Annotated[Path, Argument(metavar="MAP", help="A raster of classes, such as `skyshot map` writes.")]


def sample(
    map_file: Map,
    output: Annotated[
        Path, Option("--output", "-o", metavar="POINTS", help="A .gpkg, .geojson or .csv to write.")
    ],
    points: Annotated[
        int | None, Option(metavar="N", help="How many; by default 500, or 75 a class if that is more.")
    ] = None,
    seed: Annotated[int, Option(metavar="S", help="Another seed gives other points.")] = 0,
    overwrite: options.Overwrite = False,
) -> None:
    """Draw random points in each class of a map, to be labelled."""
    from skyshot.assessment import sampling
    from skyshot.report.terminal import table

    classes = sampling.sample(map_file, output, points, seed, overwrite)
    rich.print(table(["class", "share", "points"], [(c.label, f"{c.share:.1f}%", c.points) for c in classes]))
    log.info(
        f"Wrote {sum(each.points for each in classes):,} points to {output}. Fill in their labels in order, "
        "from the imagery and without looking at the map, and then run `skyshot assess`."
    )


def assess(
    map_file: Map,
    reference: Annotated[
        str, Option(metavar="FILE", help="The true classes: labelled points or polygons, or a raster.")
    ],
    label_field: Annotated[
        str | None, Option(metavar="NAME", help="The column of labels, if it is not plain which.")
    ] = None,
    crs: Annotated[
        str | None, Option("--crs", metavar="CRS", help="The coordinate system of shapes that state none.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print the figures as JSON.")] = False,
    report: Annotated[Path | None, Option(metavar="OUT.html", help="Write them as one page too.")] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Estimate a map's accuracy and true areas, with 95% intervals."""
    from skyshot.assessment import assessing, statement
    from skyshot.report.terminal import table

    result = assessing.assess(map_file, reference, label_field, crs, report, overwrite)
    if as_json:
        print(json.dumps(result.summary(), indent=2))
    else:
        if len(result.classes) <= MOST_MATRIX_COLUMNS:
            rich.print(table(*statement.confusion_table(result)), "")
        else:
            log.info("The confusion matrix is too wide to print. `report=` and `json=True` give it.")
        rich.print(table(*statement.class_table(result)))
        accuracy = statement.with_margin(result.accuracy, result.accuracy_margin)
        print(f"\nOverall accuracy {accuracy}%, {statement.headline(result)}")
    if report:
        log.info(f"Wrote {report}.")
