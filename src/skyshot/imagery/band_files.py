"""Tells a band and a sensor from the name of a file that holds one band."""

import re
from typing import NamedTuple

# The names of each sensor's bands, by number. B8A has no number of its own, and counts as 13.
SENTINEL2 = (
    *("coastal", "blue", "green", "red", "rededge1", "rededge2", "rededge3"),
    *("nir", "nir09", "cirrus", "swir16", "swir22", "nir08"),
)
LANDSAT8 = ("coastal", "blue", "green", "red", "nir", "swir16", "swir22", "pan", "cirrus", "lwir11", "lwir12")
LANDSAT7 = ("blue", "green", "red", "nir", "swir16", "lwir", "swir22", "pan")

NUMBERED = re.compile(r"(?<![a-z0-9])(?:s[rt]_)?b(?:and)?[_ ]?(8a|\d{1,3})(?![a-z0-9])", re.IGNORECASE)
NAMED = re.compile(
    r"(?<![a-z0-9])(coastal|blue|green|red[_-]?edge\d?|red|nir\d*|swir\d*|lwir\d*|pan)(?![a-z0-9])",
    re.IGNORECASE,
)
# GRASS GIS numbers Landsat's bands 10, 20, ... 61, 62, 70.
IN_TENS = re.compile(r"(?<=[_.])([1-8])[0-2]?(?=\.[a-z0-9]+$)", re.IGNORECASE)
MISSION = re.compile(r"(?<![a-z])(?:L[COET]0?|l(?:and)?sat[ _-]?)([45789])", re.IGNORECASE)
RESOLUTION = re.compile(r"[_/\\]R?[126]0m(?![a-z])")


class BandFile(NamedTuple):
    band: int | str
    """Its number, or its common name."""
    sensor: tuple[str, ...] | None
    scene: str
    """The rest of the file's name, which the scene's other bands share."""


def band_file(path: str) -> BandFile | None:
    start = max(path.rfind("/"), path.rfind("\\")) + 1
    sensor = _sensor(path[start:])
    for pattern in (NUMBERED, NAMED, *([IN_TENS] if sensor in (LANDSAT7, LANDSAT8) else [])):
        if matches := list(pattern.finditer(path, start)):
            found = matches[-1]
            word = found[1].lower()
            band = 13 if word == "8a" else int(word) if word.isdigit() else word
            scene = RESOLUTION.sub("", f"{path[: found.start()]}*{path[found.end() :]}")
            return BandFile(band, sensor, scene) if band else None
    return None


def _sensor(name: str) -> tuple[str, ...] | None:
    if mission := MISSION.search(name):
        return LANDSAT8 if int(mission[1]) >= 8 else LANDSAT7
    if name.startswith("HLS.L30"):
        return LANDSAT8
    if re.search(r"(?i)modis|^M[OYC]D\d|aster|^AST_|sentinel[ _-]?[135]", name):
        return None
    marks = r"(?i:sentinel|(?<![a-z])S2[ABC]?_)|(?<![A-Za-z0-9])B(0\d|1[0-2]|8A)(?![A-Za-z0-9])"
    return SENTINEL2 if re.search(marks, name) else None
