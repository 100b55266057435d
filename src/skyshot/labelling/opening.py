"""Tells a scene from a folder of chips, and opens the session for it."""

from pathlib import Path

from skyshot.datasets.classes import ClassSpec
from skyshot.datasets.shapes import CrsLike
from skyshot.imagery.band_files import band_file
from skyshot.imagery.contents import is_remote
from skyshot.imagery.options import ReadOptions
from skyshot.imagery.products import METADATA, NOT_A_BAND
from skyshot.imagery.search import is_image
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
    if not path.is_dir() or _is_product(path):
        return SceneSession(path, labels, classes, backbone, reading, field, crs)
    if field or crs or reading.nodata is not None:
        raise UsageError(
            f"`label_field=`, `crs=` and `nodata=` go with a scene, and {data} is a folder of chips."
        )
    return ChipSession(path, Path(labels), classes, backbone, reading)


def _is_product(folder: Path) -> bool:
    """It has a product's metadata, or no images but those that are named as the bands of one scene."""
    names = [each.name for each in folder.iterdir()]
    found = [band_file(name) for name in names if is_image(name) and not NOT_A_BAND.search(name)]
    scenes = {each and each.scene for each in found}
    return any(map(METADATA.search, names)) or (len(scenes) == 1 and None not in scenes)
