"""Tells a scene from a folder of chips, and opens the session for it."""

from pathlib import Path

from skyshot.datasets.classes import ClassSpec
from skyshot.datasets.shapes import CrsLike
from skyshot.imagery.contents import is_remote
from skyshot.imagery.options import ReadOptions
from skyshot.imagery.products import METADATA
from skyshot.labelling.chip_session import ChipSession
from skyshot.labelling.scene_session import SceneSession
from skyshot.labelling.session import Session
from skyshot.support.errors import UsageError


def open_session(
    data: str,
    labels: str,
    classes: ClassSpec | None,
    backbone: str | None,
    reading: ReadOptions,
    field: str | None,
    crs: CrsLike,
) -> Session:
    if is_remote(data):
        return SceneSession(data, labels, classes, backbone, reading, field, crs)
    path = Path(data)
    if not path.is_dir() or _is_one_scene(path, labels):
        return SceneSession(path, labels, classes, backbone, reading, field, crs)
    if field or crs or reading.nodata is not None:
        raise UsageError(
            f"`label_field=`, `crs=` and `nodata=` go with a scene, and {data} is a folder of chips."
        )
    return ChipSession(path, Path(labels), classes, backbone, reading)


def _is_one_scene(folder: Path, labels: str) -> bool:
    """A product has its metadata. A folder of bands is told by the labels, which chips keep in a table."""
    is_table = Path(labels).suffix.lower() in (".csv", ".tsv", ".txt")
    return not is_table or any(METADATA.search(each.name) for each in folder.iterdir())
