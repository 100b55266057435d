"""What a reader must know to trust an assessment's figures."""

from collections.abc import Iterator

import numpy as np

from skyshot.assessment.estimators import COMPLETE, FEWEST_UNITS, MOST_THIN, Estimator
from skyshot.assessment.reference import Reference
from skyshot.support.errors import some

# Fewer classes have the same count too often by chance.
FEWEST_EVEN_CLASSES = 3


def on_leaving_out(reference: Reference) -> Iterator[str]:
    if reference.left_out:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in reference.left_out.items())
        reasons = reasons.replace("fitted on", "that the model was fitted on")
        yield f"Left out {sum(reference.left_out.values()):,} of the reference's {reference.kind}: {reasons}."
    if reference.pixels_fitted_on:
        yield f"Left out {reference.pixels_fitted_on:,} pixels in all, because the model was fitted on them."


def on_a_raster(covered: float) -> Iterator[str]:
    if covered < COMPLETE:
        yield (
            f"The reference covers {covered:.1%} of the map, and all figures, areas too, are for that ground "
            "alone. It is no random sample, so it cannot support an interval for the whole map."
        )
    else:
        yield "The reference covers the map, so there is no sampling error. Its own errors are not counted."


def on_a_sample(reference: Reference, estimator: Estimator, labels: list[str]) -> Iterator[str]:
    kind, names = reference.kind, np.array(labels, object)
    if kind != "points":
        yield (
            f"The pixels of one shape are not independent, so the intervals count {kind}, not pixels. "
            "They hold only for shapes placed at random: those drawn on clear examples flatter a map."
        )
    counts = np.unique(estimator.seen.classes, return_counts=True)[1]
    even_by_map = np.ptp(estimator.units[estimator.sampled].round()) == 0
    if kind == "points" and len(counts) >= FEWEST_EVEN_CLASSES and not np.ptp(counts) and not even_by_map:
        yield (
            f"Every reference class has {counts[0]:,} points, as if they were chosen by their true class. "
            "If so, all figures are biased, and the intervals do not hold. Draw points with `skyshot sample`."
        )
    if (few := estimator.thin & estimator.sampled).any():
        uneven = "" if kind == "points" else ", allowing for their sizes,"
        yield f"Under {FEWEST_UNITS} {kind}{uneven} lie in what is mapped as {some(names[few], 10)}."
    if (none := estimator.thin & ~estimator.sampled).any():
        yield (
            f"No {kind} lie in what is mapped as {some(names[none], 10)}, "
            "so the overall accuracy is that of the rest."
        )
    if estimator.slack > MOST_THIN:
        lacking = "areas, nor an interval" if estimator.unsampled > MOST_THIN else "an interval for areas or"
        yield (
            f"That is {estimator.slack:.0%} of the map, so the sample cannot support {lacking} "
            "for the overall accuracy. Draw more points with `skyshot sample`."
        )
    elif estimator.slack:
        yield (
            "The sample cannot support an interval for those classes. "
            f"Their ground, {100 * estimator.slack:.2g}% of the map, is added to the other margins."
        )
