"""Tells a scene from a folder of chips, and opens the session for it."""

from pathlib import Path

from skyshot.datasets.classes import ClassSpec
from skyshot.datasets.shapes import CrsLike
from skyshot.imagery.contents import is_remote
from skyshot.imagery.options import ReadOptions
from skyshot.labelling.chip_session import ChipSession
from skyshot.labelling.scene_session import SceneSession
from skyshot.labelling.session import Session
from skyshot.search.inputs import are_scenes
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
    place = data if is_remote(data) else Path(data)
    if are_scenes([place]):
        return SceneSession(place, labels, classes, backbone, reading, field, crs)
    if field or crs or reading.nodata is not None:
        raise UsageError(
            f"`label_field=`, `crs=` and `nodata=` go with a scene, and {data} is a folder of chips."
        )
    return ChipSession(Path(data), Path(labels), classes, backbone, reading)
