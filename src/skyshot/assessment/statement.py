"""An assessment's figures as text, with no more digits than their margins warrant."""

import math
from typing import NamedTuple

from skyshot.assessment.result import Assessment, ClassAssessment


class Area(NamedTuple):
    """In hectares, or in pixels where the map is not on the Earth."""

    mapped: float
    estimate: float | None
    margin: float | None

    @staticmethod
    def of(figures: ClassAssessment) -> Area:
        if figures.mapped_hectares is None:
            return Area(figures.mapped_pixels, figures.pixels, figures.pixels_margin)
        return Area(figures.mapped_hectares, figures.hectares, figures.hectares_margin)


def with_margin(value: float | None, margin: float | None, decimals: int = 1) -> str:
    if value is None:
        return "–"
    return f"{value:,.{decimals}f}" + (f" ± {margin:,.{decimals}f}" if margin else "")


def area_unit(result: Assessment) -> str:
    return "pixels" if next(iter(result.classes.values())).mapped_hectares is None else "ha"


def headline(result: Assessment) -> str:
    """What follows the overall accuracy."""
    basis = f"from {result.n:,} reference {result.unit if result.n > 1 else result.unit[:-1]}"
    if result.accuracy_margin is None:
        return f"{basis}, which cannot support an interval."
    return f"{basis}. Each ± is half a 95% interval." if result.accuracy_margin else f"{basis}."


def confusion_table(result: Assessment) -> tuple[list[str], list[list[str]]]:
    """Columns go by their class's number, so that they fit a terminal."""
    confusion = result.confusion
    numbers = {label: str(number) for number, label in enumerate(confusion.columns, start=1)}
    counts = dict(zip(confusion.rows, confusion.counts, strict=True))
    rows = [
        [numbers.get(label, ""), label, *(f"{count:,}" for count in counts.get(label, [0] * len(numbers)))]
        for label in numbers | counts
    ]
    return ["", "map \\ reference", *numbers.values()], rows


def class_table(result: Assessment) -> tuple[list[str], list[list[str]]]:
    """The headings, and a row for each class."""
    unit, rows = area_unit(result), []
    for label, each in result.classes.items():
        area = Area.of(each)
        # Two digits of the margin, or else three of the area.
        finest = area.margin or max(area.mapped, area.estimate or 0) / 10
        decimals = min(6, max(0, 1 - math.floor(math.log10(finest)))) if finest and unit == "ha" else 0
        rows.append(
            [
                label,
                f"{each.n:,}",
                with_margin(each.users_accuracy, each.users_accuracy_margin),
                with_margin(each.producers_accuracy, each.producers_accuracy_margin),
                with_margin(area.mapped, None, decimals),
                with_margin(area.estimate, area.margin, decimals),
            ]
        )
    return ["class", result.unit, "user's %", "producer's %", f"mapped {unit}", f"estimated {unit}"], rows
