"""The Python interface of a search."""

import os
from collections.abc import Sequence
from typing import Any

import torch

from skyshot.datasets.shapes import CrsLike
from skyshot.encoders.precision import precision as precision_of_run
from skyshot.encoders.weights import DEFAULT_BACKBONE
from skyshot.imagery.options import ReadOptions
from skyshot.model.recipe import Recipe
from skyshot.search.chips import ChipCollection
from skyshot.search.hits import Hits, PathLike
from skyshot.search.inputs import are_scenes
from skyshot.search.places import PlaceCollection
from skyshot.search.query import checked_query, example_files
from skyshot.support.progress import log
from skyshot.workflows.inputs import as_chips, as_scenes


class Index:
    """Chips, or the places of a scene, encoded once and held in memory for any number of searches.

    Parameters
    ----------
    inputs : chips, as files, folders, PIL images or arrays. Or scenes, as rasters, products, addresses or
        xarray DataArrays. One file alone is a scene, and so are several of over 1024 × 1024 pixels each.
    backbone : a short name, an open_clip hub id, a checkpoint, "A+B" or "best".
    bands : the bands for red, green and blue, such as (4, 3, 2), or a sensor. From the files by default.
    scale : the values to show as black and white. Fixed on the inputs by default.
    nodata : the value that marks a scene's fill, or "none" if every value is data. Found by default.
    precision : "auto", the quickest arithmetic that keeps the answers, or "float32".
    """

    def __init__(
        self,
        inputs: Any,
        *,
        backbone: PathLike = DEFAULT_BACKBONE,
        bands: str | Sequence[int] | None = None,
        scale: str | Sequence[float] | None = None,
        nodata: float | str | None = None,
        precision: str = "auto",
    ) -> None:
        recipe = Recipe(backbone=os.fspath(backbone), reading=ReadOptions.parse(bands, scale, nodata=nodata))
        given = as_scenes(inputs)
        self._collection: ChipCollection | PlaceCollection
        self._precision = precision
        with precision_of_run(precision):
            if are_scenes(given):
                self._collection = PlaceCollection(given, recipe)
            else:
                if nodata is not None:
                    log.warning("`nodata=` is for scenes, and these are chips. Passed over.")
                self._collection = ChipCollection([chip for each in given for chip in as_chips(each)], recipe)
        log.info(self._collection.description)

    def __len__(self) -> int:
        """How many chips or places are searched."""
        return len(self._collection.ranker.appearance)

    @property
    def skipped(self) -> list[str]:
        """The chips that could not be read, and are not searched."""
        return list(self._collection.skipped)

    def find(
        self,
        text: str | Sequence[str] | None = None,
        *,
        like: Any = None,
        unlike: Any = None,
        top: int | None = None,
        crs: CrsLike = None,
    ) -> Hits[Any]:
        """The hits, best first. Only an example that was never seen before is encoded.

        Parameters
        ----------
        text : a phrase, or several that describe the same thing.
        like : one or more examples of it: images or folders of them. In a scene, also shapes: a GIS file,
            "FILE:LAYER", a table of coordinates, a GeoDataFrame or a Shapely geometry.
        unlike : examples of what is not wanted, in the same forms.
        top : how many hits. By default every chip, or 20 places.
        crs : the coordinate system of shapes that state none.
        """
        phrases, liked, unliked = checked_query(text, like, unlike, top)
        collection = self._collection
        nothing = torch.empty(0, collection.ranker.appearance.shape[1])
        with precision_of_run(self._precision):
            wanted, unwanted = (
                torch.cat([nothing, *(collection.appearance_of(each, crs) for each in examples)])
                for examples in (liked, unliked)
            )
            scores = collection.ranker.scores(phrases, wanted, unwanted)
        return collection.hits(scores, top, example_files([*liked, *unliked]))


def find(
    inputs: Any,
    text: str | Sequence[str] | None = None,
    *,
    like: Any = None,
    unlike: Any = None,
    top: int | None = None,
    crs: CrsLike = None,
    backbone: PathLike = DEFAULT_BACKBONE,
    bands: str | Sequence[int] | None = None,
    scale: str | Sequence[float] | None = None,
    nodata: float | str | None = None,
    precision: str = "auto",
) -> Hits[Any]:
    """Rank chips, or places in a scene, by phrases, by examples or by both. For many queries, use `Index`.

    Parameters
    ----------
    inputs : chips, as files, folders, PIL images or arrays. Or scenes, as rasters, products, addresses or
        xarray DataArrays. One file alone is a scene, and so are several of over 1024 × 1024 pixels each.
    text : a phrase, or several that describe the same thing.
    like : one or more examples of it: images or folders of them. In a scene, also shapes: a GIS file,
        "FILE:LAYER", a table of coordinates, a GeoDataFrame or a Shapely geometry.
    unlike : examples of what is not wanted, in the same forms.
    top : how many hits. By default every chip, or 20 places.
    crs : the coordinate system of shapes that state none.
    backbone : a short name, an open_clip hub id, a checkpoint, "A+B" or "best".
    bands : the bands for red, green and blue, such as (4, 3, 2), or a sensor. From the files by default.
    scale : the values to show as black and white. Fixed on the inputs by default.
    nodata : the value that marks a scene's fill, or "none" if every value is data. Found by default.
    precision : "auto", the quickest arithmetic that keeps the answers, or "float32".
    """
    phrases, liked, unliked = checked_query(text, like, unlike, top)
    index = Index(inputs, backbone=backbone, bands=bands, scale=scale, nodata=nodata, precision=precision)
    return index.find(phrases, like=liked, unlike=unliked, top=top, crs=crs)
