"""From what a user gives as scenes to sources: files of one band each are stacked."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags

from skyshot.imagery.arrays import ArraySource, from_xarray, is_xarray
from skyshot.imagery.band_files import band_file
from skyshot.imagery.contents import Place, is_remote, name_of
from skyshot.imagery.ground import to_map
from skyshot.imagery.pictures import DAMAGE, from_picture, open_picture, unreadable
from skyshot.imagery.products import NOT_A_BAND
from skyshot.imagery.raster import MAX_CHIP_PIXELS
from skyshot.imagery.source import Source
from skyshot.imagery.sources import FileSource
from skyshot.support.errors import UsageError, some
from skyshot.support.progress import log

SceneLike = Any
"""A path, an http or https address, or an xarray DataArray."""

# Landsat's panchromatic band ends half a pixel inside the others.
MOST_PIXELS_APART = 0.6


def open_sources(scenes: Sequence[SceneLike]) -> list[Source]:
    if not scenes:
        raise UsageError("Give at least one scene.")
    sources: list[Source] = [from_xarray(each) for each in scenes if is_xarray(each)]
    places = dict.fromkeys(_place(each) for each in scenes if not is_xarray(each))
    opened = {place: _open(place) for place in places}
    for stack in _same_ground({place: each for place, each in opened.items() if each.layout.is_grey}):
        for place in stack[1:]:
            del opened[place]
        first = stack[0]
        scenes_of_stack = _by_scene(stack)
        sources += [FileSource(*files) for files in scenes_of_stack[1:]]
        opened[first] = FileSource(*scenes_of_stack[0])
    return [*opened.values(), *sources]


def _place(scene: object) -> Place:
    if is_remote(scene):
        return str(scene)
    try:
        return Path(scene)  # type: ignore[arg-type]
    except TypeError:
        raise UsageError(
            f"A scene is a path, an address or an xarray DataArray; not a {type(scene).__name__}."
        ) from None


def _open(place: Place) -> Source:
    """GDAL knows no AVIF, and follows no camera's orientation tag, as Pillow does for chips."""
    if not isinstance(place, Path) or not place.is_file():
        return FileSource(place)
    file = None if place.suffix.lower() == ".avif" else FileSource(place)
    # A world file places the pixels as they are stored, and no camera takes so many.
    if file and (
        not file.transform.is_identity or file.unrectified or file.width * file.height > MAX_CHIP_PIXELS
    ):
        return file
    try:
        if picture := open_picture(place):
            with picture:
                if not file or (
                    "exif" in picture.info and picture.getexif().get(ExifTags.Base.Orientation, 1) > 1
                ):
                    source = ArraySource.of(from_picture(picture, str(place)), str(place))
                    source.files, source.is_lossy = [place.absolute()], picture.format != "PNG"
                    return source
    except DAMAGE as error:
        raise unreadable(str(place), error) from error
    return file or FileSource(place)


def _same_ground(sources: dict[Place, Source]) -> list[list[Place]]:
    """The groups of two or more that have the same corners."""
    groups: list[list[Place]] = []
    corners, slack = np.empty((len(sources), 6)), np.empty(len(sources))
    for place, source in sources.items():
        across, down = np.array([0, source.width, 0]), np.array([0, 0, source.height])
        own, count = np.concatenate(to_map(source.transform, across, down)), len(groups)
        pixel = MOST_PIXELS_APART * abs(source.transform.determinant) ** 0.5
        near = np.abs(corners[:count] - own).max(axis=1) <= np.maximum(slack[:count], pixel)
        if found := [at for at in np.flatnonzero(near) if sources[groups[at][0]].crs == source.crs]:
            groups[found[0]].append(place)
        else:
            corners[count], slack[count] = own, pixel
            groups.append([place])
    # Pictures of one size that lie nowhere need not show one place, unless they are named as bands.
    return [
        group
        for group in groups
        if len(group) > 1 and (sources[group[0]].crs or all(band_file(name_of(each)) for each in group))
    ]


def _by_scene(places: list[Place]) -> list[list[Place]]:
    """One place may be given at several dates, and with its quality bands."""
    scenes: dict[str, list[Place]] = {}
    for place in places:
        if (found := band_file(name_of(place))) and not NOT_A_BAND.search(name_of(place)):
            scenes.setdefault(found.scene, []).append(place)
    stacks = [files for files in scenes.values() if len(files) > 1] or [places]
    for files in stacks:
        names = (Path(name_of(each)).name for each in files)
        log.info(f"Stacking {len(files)} files of one band each as one scene: {some(names, 3)}.")
    if left := [name_of(place) for place in places if not any(place in files for files in stacks)]:
        log.warning(f"Left out files that are not named as the scene's bands are: {some(left)}.")
    return stacks
