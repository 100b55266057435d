"""Compares a map with a reference."""

import os
from pathlib import Path

import numpy as np

from skyshot.assessment import notes
from skyshot.assessment.estimators import COMPLETE, UNKNOWN, Estimate, Estimator
from skyshot.assessment.matching import match_labels
from skyshot.assessment.reference import FITTED_ON, Reference, read_reference
from skyshot.assessment.result import Assessment, ClassAssessment, Confusion
from skyshot.assessment.strata import UNSURE, Strata, open_map
from skyshot.datasets.shapes import CrsLike
from skyshot.datasets.sources import ShapeSource, files_of
from skyshot.support.errors import UsageError
from skyshot.support.files import check_output
from skyshot.support.progress import log


def assess(
    map: str | os.PathLike[str],
    reference: ShapeSource,
    label_field: str | None = None,
    crs: CrsLike = None,
    report: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
) -> Assessment:
    """Estimate a map's accuracy and its classes' true areas, with 95% intervals, by Olofsson et al. 2014.

    The intervals hold for points that were drawn at random, over the map or within each of its classes.
    What the model was fitted on is left out and counted.

    Parameters
    ----------
    map : a raster of class codes.
    reference : the true classes, as points, lines or polygons in a file, FILE:LAYER or a GeoDataFrame, or as
        a raster of class codes.
    label_field : the shapes' column of labels, if it is not plain which.
    crs : the shapes' coordinate system, if they state none.
    report : an HTML page to write, which needs no other file.
    overwrite : whether to replace `report` if it exists.

    Returns
    -------
    The figures, with notes on how far they can be trusted. `summary()` gives them as a dictionary.
    """
    with open_map(map) as raster:
        inputs = [*raster.files, *files_of(reference)]
        if report is not None:
            if Path(report).suffix.lower() not in (".html", ".htm"):
                raise UsageError(f"A report's name must end in .html, and {report} does not.")
            check_output(Path(report), overwrite, inputs)
        strata = Strata.of(raster)
        truth = read_reference(reference, strata, label_field, crs)
        result = compare(strata, truth)
        for note in result.notes:
            log.warning(note)
        if report is not None:
            from skyshot.assessment.page import write_report

            write_report(result, strata, truth, Path(report))
    return result


def compare(strata: Strata, reference: Reference) -> Assessment:
    labels, classes, remarks = match_labels(reference, strata)
    seen, count = reference.seen._replace(classes=classes), len(labels)
    is_raster = reference.kind == "pixels"
    if is_raster:  # It is a census of the ground that it covers, and tells nothing of the rest.
        sizes, pixels = (np.bincount(seen.strata, each, count) for each in (seen.sizes, seen.pixels))
    else:
        sizes, pixels = (np.pad(each, (0, count - len(each))) for each in (strata.sizes, strata.pixels))
    estimator, covered = Estimator(seen, sizes, pixels), min(1.0, float(sizes.sum() / strata.sizes.sum()))
    units = pixels if is_raster else np.bincount(seen.strata, minlength=count)

    def scaled(estimate: Estimate, factor: float = 100) -> Estimate:
        return (estimate._replace(margin=None) if covered < COMPLETE else estimate).times(factor)

    def of_class(k: int) -> ClassAssessment:
        users, producers = scaled(estimator.users_accuracy(k)), scaled(estimator.producers_accuracy(k))
        area, on_earth = estimator.area(k), strata.hectares is not None
        share, in_pixels = scaled(area), scaled(area, pixels.sum())
        hectares = scaled(area, sizes.sum()) if on_earth else UNKNOWN
        return ClassAssessment(
            users_accuracy=users.value,
            users_accuracy_margin=users.margin,
            producers_accuracy=producers.value,
            producers_accuracy_margin=producers.margin,
            mapped_hectares=float(sizes[k]) if on_earth else None,
            hectares=hectares.value,
            hectares_margin=hectares.margin,
            mapped_share=float(100 * estimator.weights[k]),
            share=share.value,
            share_margin=share.margin,
            mapped_pixels=int(pixels[k]),
            pixels=in_pixels.value,
            pixels_margin=in_pixels.margin,
            n=int(units[k]),
        )

    rows, columns = range(len(strata.labels)), [k for k in range(count) if labels[k] != UNSURE]
    counts = np.zeros((count, count), np.int64)
    np.add.at(counts, (seen.strata, seen.classes), seen.pixels.clip(1).astype(np.int64))
    unsure = float(100 * estimator.weights[labels.index(UNSURE)]) if UNSURE in labels else 0.0
    if unsure:
        remarks.append(
            f"The map is unsure of {unsure:.3g}% of its ground. That counts as wrong, "
            "and its area goes to the classes that the reference finds there."
        )
    remarks += notes.on_leaving_out(reference)
    remarks += notes.on_a_raster(covered) if is_raster else notes.on_a_sample(reference, estimator, labels)
    accuracy = scaled(estimator.accuracy())
    return Assessment(
        accuracy=accuracy.value or 0.0,
        accuracy_margin=accuracy.margin,
        n=int(pixels.sum()) if is_raster else len(np.unique(seen.units)),
        classes={labels[k]: of_class(k) for k in columns},
        confusion=Confusion(
            strata.labels,
            [labels[k] for k in columns],
            counts[np.ix_(rows, columns)].tolist(),
            (100 * estimator.matrix[np.ix_(rows, columns)]).tolist(),
        ),
        unit=reference.kind,
        covered_share=round(100 * covered, 9),
        unsure_share=unsure,
        left_out_fitted_on=reference.left_out.get(FITTED_ON, 0),
        left_out=reference.left_out,
        notes=remarks,
    )
