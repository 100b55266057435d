"""Finds the images among whatever else people keep in their folders."""

import os
from collections.abc import Iterable
from pathlib import Path

from skyshot.support.errors import SkyshotError, some
from skyshot.support.progress import log

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".gif", ".avif", ".ppm", ".pgm"),
    *(".tif", ".tiff", ".gtiff", ".jp2", ".j2k", ".vrt", ".img", ".ntf", ".nitf", ".bil", ".bip", ".bsq"),
)
# Files that may well be images, and that are not read as chips.
OTHER_SUFFIXES = (
    *(
        ".heic",
        ".heif",
        ".jxl",
        ".jxr",
        ".dng",
        ".cr2",
        ".nef",
        ".arw",
        ".psd",
        ".tga",
        ".exr",
        ".ecw",
        ".sid",
    ),
    *(".npy", ".npz", ".nc", ".h5", ".hdf", ".mat", ".dat", ".raw", ".pix", ".kea", ".rst", ".asc"),
)
SYSTEM_FOLDERS = ("__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information")


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in SYSTEM_FOLDERS


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def images_under(folder: Path) -> list[Path]:
    """Every image at any depth, in the same order on every system. Links to folders are followed once."""

    def refuse(error: OSError) -> None:
        raise SkyshotError(f"Cannot list {error.filename}: {error.strerror}. Check its permissions.")

    found, others, visited = [], [], {folder.resolve()}
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        names = [name for name in sorted(files) if not is_clutter(name)]
        found += [Path(parent, name) for name in names if is_image(name)]
        others += [name for name in names if name.lower().endswith(OTHER_SUFFIXES)]
        real = {Path(parent, name).resolve(): name for name in sorted(folders) if not is_clutter(name)}
        folders[:] = [name for place, name in real.items() if place not in visited]
        visited.update(real)
    if others:
        log.warning(
            f"Left out {len(others):,} files in {folder}, whose format is not read: {some(others, 3)}. "
            "If they are images, save them as TIFF or PNG."
        )
    return found


def find_images(inputs: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """Folders become their images. Anything else stays, to be read or reported in its turn."""
    found = []
    for path in map(Path, inputs):
        images = images_under(path) if path.is_dir() else [path]
        if not images:
            raise SkyshotError(f"{path} holds no images ({', '.join(IMAGE_SUFFIXES)}). Check the folder.")
        found += images
    return found
