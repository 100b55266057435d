"""An assessment as one HTML page that needs no other file."""

import base64
import io
from itertools import cycle
from pathlib import Path, PurePath

import numpy as np
from PIL import Image, ImageColor

from skyshot.assessment import statement
from skyshot.assessment.reference import Reference
from skyshot.assessment.result import Assessment
from skyshot.assessment.strata import UNSURE, Strata
from skyshot.datasets.shapes import as_crs
from skyshot.support.pages import write_page

PICTURE_SIDE, MOST_DOTS = 640, 3000
# For a map that has no palette of its own.
COLOURS = ("#4477aa", "#ee6677", "#228833", "#ccbb44", "#66ccee", "#aa3377", "#ee7733", "#332288", "#99ddaa")


def write_report(result: Assessment, strata: Strata, reference: Reference, path: Path) -> None:
    grid, colours = strata.grid, _colours(strata)
    areas = {label: statement.Area.of(each) for label, each in result.classes.items()}
    write_page(
        "assessment/page.html",
        path,
        result=result,
        statement=statement,
        # A page that is handed in should not tell its author's folders.
        map_name=strata.raster.path.name,
        reference_name=PurePath(reference.name).name,
        grid=grid,
        crs=grid.crs and (":".join(grid.crs.to_authority() or ()) or as_crs(grid.crs).name),
        knows_training=bool(strata.fitted_on),
        colours=colours,
        picture=_picture(strata, colours),
        dots=reference.places[:: len(reference.places) // MOST_DOTS + 1].round(1).tolist(),
        areas=areas,
        widest=max(max(area.mapped, (area.estimate or 0) + (area.margin or 0)) for area in areas.values()),
    )


def _colours(strata: Strata) -> dict[str, str]:
    own = {strata.labels[stratum]: strata.raster.colour(code) for code, stratum in strata.codes.items()}
    others = cycle(COLOURS)
    return {
        label: colour or ("#9a9a9a" if label == UNSURE else next(others)) for label, colour in own.items()
    }


def _picture(strata: Strata, colours: dict[str, str]) -> str:
    width, height = strata.grid.width, strata.grid.height
    step = max(1, max(width, height) / PICTURE_SIDE)
    columns, rows = np.meshgrid(*(np.arange(min(step, side) / 2, side, step) for side in (width, height)))
    palette = [ImageColor.getrgb(colours[label]) for label in strata.labels]
    # Nodata is -1, and so takes the last colour.
    shown = np.array([*palette, (255, 255, 255)], np.uint8)[strata.at(columns.ravel(), rows.ravel())]
    Image.fromarray(shown.reshape(*rows.shape, 3)).save(out := io.BytesIO(), "png")
    return f"data:image/png;base64,{base64.b64encode(out.getvalue()).decode()}"
