"""Turns a tiled GeoTIFF of class and confidence into a Cloud-Optimised one."""

import struct
from pathlib import Path

import rasterio.shutil

EXTRA_SAMPLES_TAG = 338


def to_cog(source: Path, path: Path) -> None:
    # An average of two class codes would be a third class.
    options = {"overview_resampling": "nearest", "compress": "deflate", "bigtiff": "if_safer"}
    rasterio.shutil.copy(source, path, driver="COG", num_threads="all_cpus", **options)
    _unmark_alpha(path)


def _unmark_alpha(path: Path) -> None:
    """GDAL marks any band beside a palette as alpha, and then fades the map by its confidence.

    No option stops that, and changing it through GDAL would undo the COG layout. So the one value that says
    so is set to "unspecified" in place, in the directory of the image and of each overview.
    """
    with path.open("r+b") as file:
        order = "<" if file.read(2) == b"II" else ">"

        def read(kind: str) -> int:
            return struct.unpack(order + kind, file.read(struct.calcsize(order + kind)))[0]

        big = read("H") == 43
        offset_kind, count_kind, offset_size = ("Q", "Q", 8) if big else ("I", "H", 4)
        file.seek(offset_size)
        while directory := read(offset_kind):
            file.seek(directory)
            for _ in range(read(count_kind)):
                # An entry is a tag, a type, a count, and the value itself where it fits.
                tag, _, _ = read("H"), read("H"), read(offset_kind)
                if tag == EXTRA_SAMPLES_TAG:
                    file.write(bytes(offset_size))
                else:
                    read(offset_kind)
