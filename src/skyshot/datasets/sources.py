"""What an argument for shapes or a mask stands for: a file, a layer of one, or an object in memory."""

import os
from pathlib import Path
from typing import Any, Protocol

import rasterio

from skyshot.imagery.search import is_image
from skyshot.imagery.sources import reading
from skyshot.support.errors import SkyshotError

# The other files that a format keeps beside the one that is named.
PARTS = {
    ".shp": (".shx", ".dbf", ".prj", ".cpg"),
    ".tab": (".dat", ".map", ".id"),
    ".mif": (".mid",),
    ".gml": (".xsd",),
    ".gpkg": (".gpkg-wal",),  # Edits wait there while a GIS has the file open.
}


class HasGeoInterface(Protocol):
    """A GeoDataFrame, a GeoSeries or a Shapely geometry. Its `crs` is used if it has one."""

    @property
    def __geo_interface__(self) -> Any: ...


ShapeSource = str | os.PathLike[str] | HasGeoInterface
"""FILE, FILE:LAYER, or shapes in memory."""


def source_name(source: ShapeSource) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else f"the {type(source).__name__}"


def split_layer(source: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """The file and the layer of FILE:LAYER. Either may hold colons of its own."""
    text = os.fspath(source)
    for cut in [len(text), *(at for at in range(len(text) - 1, 1, -1) if text[at] == ":")]:
        if os.path.exists(text[:cut]):  # noqa: PTH110 - unlike Path.exists, it allows text too long for a path
            return Path(text[:cut]), text[cut + 1 :] or None
    raise SkyshotError(f"{text} does not exist. Check the path.")


def raster_path(source: ShapeSource) -> Path | None:
    """The file, where the argument names a raster."""
    return Path(source) if isinstance(source, str | os.PathLike) and is_image(os.fspath(source)) else None


def files_of(source: ShapeSource | None) -> list[Path]:
    """Every file that labels, an area or a mask consists of. Shapes in memory have none."""
    if not isinstance(source, str | os.PathLike):
        return []
    path = split_layer(source)[0].absolute()
    if path.is_dir():
        return sorted(file for file in path.iterdir() if file.is_file())
    if raster_path(source):
        return _raster_files(path)
    parts = PARTS.get(path.suffix.lower(), ())
    beside = (path.with_suffix(suffix) for part in parts for suffix in (part, part.upper()))
    return [path, *(file for file in beside if file.is_file())]


def _raster_files(path: Path) -> list[Path]:
    """GDAL lists a VRT's sources, but not always what those consist of."""
    files = [path.resolve()]
    for file in files:
        if is_image(file.name):
            with reading(file), rasterio.open(file) as raster:
                listed = dict.fromkeys(Path(name).resolve() for name in raster.files)
            files += [each for each in listed if each not in files and each.is_file()]
    return files
