"""The labels that look wrong, as a layer of points."""

import warnings
from pathlib import Path

import numpy as np
import pyogrio
import shapely

from skyshot.model.review import Review
from skyshot.support.files import atomic


def write_suspects(review: Review | None, path: Path) -> None:
    """A GeoPackage. It is written even when empty, so that none is left from an earlier fit."""
    suspects = review.suspects if review else []
    points = [shapely.Point(review.coordinates[each.image]).wkb for each in suspects] if review else []
    columns = {
        "feature": np.array([each.image for each in suspects], object),
        "label": np.array([each.label for each in suspects], object),
        "looks_like": np.array([each.looks_like for each in suspects], object),
        "confidence": np.array([each.confidence for each in suspects], float),
    }
    # pyogrio warns of a layer with no coordinate system, as a plain picture's is.
    with atomic(path) as draft, warnings.catch_warnings(action="ignore", category=UserWarning):
        pyogrio.raw.write(
            draft,
            np.array(points, object),
            list(columns.values()),
            list(columns),
            layer="suspects",
            driver="GPKG",
            geometry_type="Point",
            crs="EPSG:4326" if review and review.in_degrees else None,
            dataset_options={"VERSION": "1.2"},
        )
