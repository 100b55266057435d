"""Sentinel-2 and Landsat products as they are downloaded: a folder or archive with one file a band."""

import math
import re
import tarfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from skyshot.support.errors import ImageError, first_line
from skyshot.support.progress import log

SENTINEL2_BAND = re.compile(r"(?:^|[/_])B(0[1-9]|1[0-2]|8A)(?:_(\d0)m)?\.(?:jp2|tiff?)$", re.IGNORECASE)
LANDSAT_BAND = re.compile(r"(?:^|/)L[COET]0?([45789])[^/]*?(?<!_ST)_B(\d+)\.tiff?$", re.IGNORECASE)
METADATA = re.compile(r"(?:^|/)MTD_MSIL(?:1C|2A)\.xml$|_MTL\.txt$", re.IGNORECASE)
# The order in which Sentinel-2's metadata counts its bands, from 0.
SENTINEL2_ORDER = ("1", "2", "3", "4", "5", "6", "7", "8", "8A", "9", "10", "11", "12")
# The names of each sensor's bands, by number. B8A has no number of its own, and counts as 13.
SENTINEL2_NAMES = (
    *("coastal", "blue", "green", "red", "rededge1", "rededge2", "rededge3"),
    *("nir", "nir09", "cirrus", "swir16", "swir22", "nir08"),
)
LANDSAT8_NAMES = (
    *("coastal", "blue", "green", "red", "nir", "swir16"),
    *("swir22", "pan", "cirrus", "lwir11", "lwir12"),
)
LANDSAT7_NAMES = ("blue", "green", "red", "nir", "swir16", "lwir", "swir22", "pan")


class Band(NamedTuple):
    address: str
    """What GDAL opens."""
    number: int = 1
    """Its number in that file."""
    to_reflectance: tuple[float, float] | None = None
    """A scale and an offset."""


def is_product(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in (".zip", ".tar") or bool(METADATA.search(path.name))


def is_band_file(path: Path) -> bool:
    return bool(SENTINEL2_BAND.search(path.name) or LANDSAT_BAND.search(path.name))


def open_product(path: Path) -> tuple[dict[int, Band], tuple[str, ...]]:
    """The finest file of each band by the sensor's own numbers, and the names of all the sensor's bands."""
    try:
        root, members, read = _open(path)
        metadata = [member for member in members if METADATA.search(member)]
        if len(metadata) > 1:
            raise ImageError(
                f"{path} holds {len(metadata)} products. Give each one's own folder or metadata file."
            )
        text = read(metadata[0]).decode() if metadata else ""
        files: dict[int, list[tuple[int, str]]] = {}
        mission = None
        for member in members:
            if found := LANDSAT_BAND.search(member):
                mission = int(found[1])
                files.setdefault(int(found[2]), []).append((0, member))
            elif (found := SENTINEL2_BAND.search(member)) and "QI_DATA" not in member:
                files.setdefault(13 if found[1].upper() == "8A" else int(found[1]), []).append(
                    (int(found[2] or 0), member)
                )
        if not files:
            raise ImageError(f"{path} is no Sentinel-2 or Landsat product. Give the raster files themselves.")
        bands = {}
        for number in sorted(files):
            finest, *others = sorted(files[number])
            if others and others[0][0] == finest[0]:
                raise ImageError(f"{path} must hold exactly one file of band {number}. Check the download.")
            if mission:
                scaling = _landsat_scaling(text, number, finest[1])
            else:
                scaling = _sentinel2_scaling(text, number, f"{root}/{finest[1]}")
            bands[number] = Band(f"{root}/{finest[1]}", 1, scaling)
        if not any(band.to_reflectance for band in bands.values()):
            log.warning(
                f"{path} lacks its metadata file, so its values are taken as stored. Their scale and offset "
                "may differ from another date's: put MTD_MSIL*.xml or *_MTL.txt beside the bands."
            )
        return (
            bands,
            SENTINEL2_NAMES if mission is None else LANDSAT8_NAMES if mission >= 8 else LANDSAT7_NAMES,
        )
    except (
        OSError,
        zipfile.BadZipFile,
        tarfile.TarError,
        ElementTree.ParseError,
        UnicodeDecodeError,
    ) as error:
        raise ImageError(f"{path} is damaged ({first_line(error)}). Download it again.") from error


def _open(path: Path) -> tuple[str, list[str], Callable[[str], bytes]]:
    """GDAL's address of the product, the files in it, and a way to read one."""
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            members = archive.namelist()
        return (
            f"/vsizip/{path.absolute()}",
            _tidy(members),
            lambda name: zipfile.Path(path, name).read_bytes(),
        )
    if path.suffix.lower() == ".tar":
        with tarfile.open(path) as tar:
            streams = {name.removeprefix("./"): tar.extractfile(name) for name in tar.getnames()}
            texts = {
                name: stream.read() for name, stream in streams.items() if stream and METADATA.search(name)
            }
        return f"/vsitar/{path.absolute()}", _tidy(list(streams)), texts.__getitem__
    folder = (path if path.is_dir() else path.parent).absolute()
    # Several Landsat products may share a folder, and then a metadata file picks its own.
    pattern = f"{path.name[:-8]}*" if path.name.upper().endswith("_MTL.TXT") else "*"
    members = [file.relative_to(folder).as_posix() for file in folder.rglob(pattern)]
    return str(folder), _tidy(members), lambda name: (folder / name).read_bytes()


def _tidy(members: list[str]) -> list[str]:
    return [member for member in members if not Path(member).name.startswith(".")]


def _sentinel2_scaling(text: str, number: int, address: str) -> tuple[float, float] | None:
    """Since processing baseline 04.00, of January 2022, stored values carry an offset of 1,000."""
    if not text:
        baseline = re.search(r"_MSIL\w\w_\w+?_N(0\d{3})_", address)
        return (1e-4, -0.1 if int(baseline[1]) >= 400 else 0.0) if baseline else None
    scale, offset = 1e-4, 0.0
    band_id = SENTINEL2_ORDER.index("8A" if number == 13 else str(number))
    for element in ElementTree.fromstring(text).iter():
        tag = element.tag.rpartition("}")[2]
        if tag in ("QUANTIFICATION_VALUE", "BOA_QUANTIFICATION_VALUE"):
            scale = 1 / float(element.text or "")
        if tag.endswith("_ADD_OFFSET") and element.get("band_id") == str(band_id):
            offset = float(element.text or "")
    return scale, offset * scale


def _landsat_scaling(text: str, number: int, file: str) -> tuple[float, float] | None:
    # A level-2 file also lists the level-1 factors, under the same keys.
    level2 = re.search(r"GROUP = (LEVEL2_SURFACE_REFLECTANCE_PARAMETERS)(.*?)END_GROUP = \1", text, re.DOTALL)
    values = dict(re.findall(r"(\w+) = ([-+.\dEe]+)\s", level2[2] if level2 else text))
    keys = f"REFLECTANCE_MULT_BAND_{number}", f"REFLECTANCE_ADD_BAND_{number}"
    if not all(key in values for key in keys):
        return (2.75e-5, -0.2) if re.search(r"_L2S[PR]_.*_02_.*_SR_B", file) else None
    sun = 1.0 if level2 else math.sin(math.radians(float(values.get("SUN_ELEVATION", 90))))
    return float(values[keys[0]]) / sun, float(values[keys[1]]) / sun
