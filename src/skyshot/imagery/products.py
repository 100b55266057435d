"""Scenes that come as one file a band: a product's folder or archive, or such files given together."""

import math
import re
import tarfile
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from xml.etree import ElementTree

from skyshot.imagery.band_files import SENTINEL2, BandFile, band_file
from skyshot.imagery.contents import Band, Contents, Place, address_of, name_of
from skyshot.support.errors import ImageError, first_line

METADATA = re.compile(r"(?:^|/)MTD_MSIL(?:1C|2A)\.xml$|_MTL\.txt$", re.IGNORECASE)
# The order in which Sentinel-2's metadata counts its bands, from 0.
SENTINEL2_ORDER = ("1", "2", "3", "4", "5", "6", "7", "8", "8A", "9", "10", "11", "12")
# Masks and temperatures that are named as if they were bands.
NOT_A_BAND = re.compile(r"QI_DATA|MSK_|_ST_B|_VCID_|_62\.\w+$|_GM_B")
DAMAGE = (OSError, zipfile.BadZipFile, tarfile.TarError, ElementTree.ParseError, UnicodeDecodeError)


def is_product(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in (".zip", ".tar") or bool(METADATA.search(path.name))


def open_product(path: Path) -> Contents:
    """The finest file of each band, by the sensor's own numbers."""
    try:
        root, members, read = _open(path)
        metadata = [member for member in members if METADATA.search(member)]
        if len(metadata) > 1:
            raise ImageError(
                f"{path} holds {len(metadata)} products. Give each one's own folder or metadata file."
            )
        files = {
            f"{root}/{member}": found
            for member in members
            if member.lower().endswith((".jp2", ".tif", ".tiff")) and not NOT_A_BAND.search(member)
            if (found := band_file(member)) and (found.sensor or isinstance(found.band, str))
        }
        if not files:
            raise ImageError(f"{path} is no Sentinel-2 or Landsat product. Give the raster files themselves.")
        text = read(metadata[0]).decode() if metadata else ""
        return _contents(files, text, str(path), [Path(root, each) for each in metadata])
    except DAMAGE as error:
        raise ImageError(f"{path} is damaged ({first_line(error)}). Download it again.") from error


def open_band_files(places: Sequence[Place], name: str) -> Contents:
    """Files of one band each. Where their names do not tell the bands, these are numbered as given."""
    files = {address_of(place): found for place in places if (found := band_file(name_of(place)))}
    if len(files) < len(places):
        bands = {number: Band(address_of(place)) for number, place in enumerate(places, 1)}
        return Contents(bands, [None] * len(bands), in_order=False)
    metadata = _metadata_near(places[0]) if isinstance(places[0], Path) else []
    try:
        return _contents(files, metadata[0].read_text("utf-8") if metadata else "", name, metadata)
    except DAMAGE as error:
        raise ImageError(f"{metadata[0]} is damaged ({first_line(error)}). Download it again.") from error


def _metadata_near(file: Path) -> list[Path]:
    folder = file.absolute().parent
    landsat = [each for each in folder.glob("*_MTL.txt") if file.name.startswith(each.name[:-8])]
    product = next((each for each in folder.parents if each.suffix == ".SAFE"), folder)
    return landsat or list(product.glob("MTD_MSIL*.xml"))


def _contents(files: dict[str, BandFile], metadata: str, name: str, read: Sequence[Path]) -> Contents:
    numbered = {address: each for address, each in files.items() if isinstance(each.band, int)}
    sensors = {each.sensor for each in numbered.values()}
    sensor = sensors.pop() if len(sensors) == 1 else None
    by_band: dict[int | str, list[tuple[int, str]]] = {}
    for address, each in (numbered or files).items():
        metres = re.search(r"_(\d0)m\.\w+$", address)
        by_band.setdefault(each.band, []).append((int(metres[1]) if metres else 0, address))
    bands = {}
    for position, (band, found) in enumerate(sorted(by_band.items()), 1):
        (finest, address), *others = sorted(found)
        if others and others[0][0] == finest:
            raise ImageError(f"{name} must hold exactly one file of band {band}. Give one scene's files.")
        number = band if isinstance(band, int) else position
        scaling = _sentinel2_scaling if sensor == SENTINEL2 else _landsat_scaling
        known = sensor and number <= len(sensor)
        bands[number] = Band(address, 1, scaling(metadata, number, address) if known else None)
    if not numbered:
        return Contents(bands, [str(band) for band in sorted(by_band)], in_order=False)
    if sensor and max(bands) <= len(sensor):
        return Contents(bands, sensor, is_product=True, metadata=read)
    names = [f"B{number}" if number in bands else None for number in range(1, max(bands) + 1)]
    return Contents(bands, names, in_order=False)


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
