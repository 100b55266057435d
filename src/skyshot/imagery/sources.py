"""Rasters as GDAL reads them: files, products, stacks of files and addresses."""

import re
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import rasterio
from rasterio.crs import CRS
from rasterio.enums import MaskFlags, Resampling
from rasterio.windows import Window

from skyshot.imagery.bands import COLOURS, Layout
from skyshot.imagery.contents import Band, Contents, Place, address_of, is_remote, name_of
from skyshot.imagery.products import is_product, open_band_files, open_product
from skyshot.imagery.raster import Raster, looks_like_alpha
from skyshot.imagery.source import Shape, Source, reflectance_scaling
from skyshot.imagery.stamps import TIMEOUT_SECONDS, address_stamp, file_stamp
from skyshot.support.errors import ImageError, first_line

GDAL_OPTIONS = {
    # GDAL's own default grows with the machine's memory, and a large scene would fill it.
    "GDAL_CACHEMAX": 128 * 2**20,
    # Otherwise a cut-off JPEG or PNG is padded and read as if whole.
    "GDAL_ERROR_ON_LIBJPEG_WARNING": "TRUE",
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO",
}
REMOTE_OPTIONS = {
    # Otherwise GDAL asks the server for a listing, and for a dozen sidecars.
    "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR",
    "GDAL_HTTP_MAX_RETRY": 3,
    "GDAL_HTTP_RETRY_DELAY": 1,
    "GDAL_HTTP_LOW_SPEED_TIME": TIMEOUT_SECONDS,
    "GDAL_HTTP_LOW_SPEED_LIMIT": 1,
    "CPL_VSIL_CURL_NON_CACHED": "/vsicurl/",
}
OPEN_FILES_A_THREAD = 16

_open = threading.local()

# Plain pictures are welcome. A filter for one block at a time would not be safe between threads.
warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning, module="rasterio")


@contextmanager
def reading(name: object, remote: bool = False) -> Iterator[None]:
    """The context in which to call GDAL: its options are set, and its errors name the file."""
    try:
        with rasterio.Env(**GDAL_OPTIONS, **(REMOTE_OPTIONS if remote else {})):
            yield
    except (rasterio.errors.RasterioError, OSError) as error:
        cause = first_line(error.__cause__ or error)
        cause = re.sub(r"\?\S+", "", cause) if remote else cause
        raise ImageError(f"{name} cannot be read as an image ({cause}). Replace or remove it.") from error


def close_files() -> None:
    """Close the files that this thread holds open. Windows cannot delete an open file."""
    for file in vars(_open).pop("files", {}).values():
        file.close()


class FileSource(Source):
    """Each thread and process opens its own files."""

    def __init__(self, place: Place, *others: Place) -> None:
        """Several places are the files of one band each of a single scene."""
        places = [place, *others]
        self.name = name_of(place) + (f" with {len(others)} more bands" if others else "")
        self._token, self._remote = uuid4(), [address_stamp(str(each)) for each in places if is_remote(each)]
        self.is_remote = bool(self._remote)
        paths = [each.absolute() for each in places if isinstance(each, Path)]
        if missing := [path for path in paths if not path.exists()]:
            raise ImageError(f"{missing[0] if others else place} does not exist. Check the path.")
        self._palette: np.ndarray | None = None
        with reading(self.name, self.is_remote):
            if others:
                contents = open_band_files(places, self.name)
            elif paths and is_product(paths[0]):
                contents = open_product(Path(place))
            else:
                contents = self._open_file(address_of(place))
            self.is_product = contents.is_product
            self.bands = {number: self._described(band) for number, band in contents.bands.items()}
            self._masks: dict[str, list[int]] = {}
            self._dtypes: dict[str, Sequence[str]] = {}
            listed = [file for address in self._by_file() for file in self._look_at(address)]
            self.files = [
                file for file in dict.fromkeys([*paths, *contents.metadata, *listed]) if file.is_file()
            ]
            colours = contents.colours or ["undefined"] * len(contents.names)
            self.layout = Layout(colours, "", contents.names, in_order=contents.in_order)
            self._take_grid(list(self.bands))

    def stamp(self) -> object:
        return self._remote, [file_stamp(file) for file in self.files]

    def stored(self, window: Window, shape: Shape | None = None, smooth: bool = False) -> Raster:
        shape = shape or (window.height, window.width)
        planes: dict[Band, np.ndarray] = {}
        valid = np.ones(shape, bool)
        with reading(self.name, self.is_remote):
            for address, bands in self._by_file().items():
                file, numbers = self._file(address), [band.number for band in bands]
                # rasterio reads bands of one type at a time.
                for dtype in {self._dtypes[address][number - 1] for number in numbers}:
                    alike = [band for band in bands if self._dtypes[address][band.number - 1] == dtype]
                    read = self._read(file, file.read, [each.number for each in alike], window, shape, smooth)
                    planes.update(zip(alike, read, strict=True))
                if masked := [number for number in self._masks[address] if number in numbers]:
                    valid &= self._read(file, file.read_masks, masked[:1], window, shape, False)[0] > 0
                if self.alpha:
                    valid &= self._read(file, file.read, [self.alpha], window, shape, False)[0] > 0
        if self._palette is not None:
            colours = self._palette[next(iter(planes.values()))]
            return self._raster(colours[..., :3], valid & (colours[..., 3] > 0))
        ordered = [planes[band] for band in self.bands.values()]
        return self._raster(np.moveaxis(np.stack(ordered), 0, 2), valid)

    def _read(
        self, file: Any, read: Any, numbers: list[int], window: Window, shape: Shape, smooth: bool
    ) -> Any:
        """Bands × rows × columns. A product's bands differ in resolution."""
        across, down = file.width / self.width, file.height / self.height
        if across < 1 and shape == (window.height, window.width):
            # GDAL's own choice of pixels would depend on where the window starts.
            rows = ((window.row_off + np.arange(window.height) + 0.5) * down).astype(int)
            columns = ((window.col_off + np.arange(window.width) + 0.5) * across).astype(int)
            coarse = read(numbers, window=((rows[0], rows[-1] + 1), (columns[0], columns[-1] + 1)))
            return coarse[:, rows - rows[0]][:, :, columns - columns[0]]
        place = Window(
            window.col_off * across, window.row_off * down, window.width * across, window.height * down
        )
        resampling = Resampling.average if smooth and self._palette is None else Resampling.nearest
        return read(numbers, window=place, out_shape=(len(numbers), *shape), resampling=resampling)

    def _by_file(self) -> dict[str, list[Band]]:
        files: dict[str, list[Band]] = {}
        for band in dict.fromkeys(self.bands.values()):
            files.setdefault(band.address, []).append(band)
        return files

    def _file(self, address: str) -> Any:
        # The token keeps a new source from an old one's handle, since the file may have been replaced.
        files, key = vars(_open).setdefault("files", {}), (self._token, address)
        files[key] = files.pop(key, None) or rasterio.open(address)
        if len(files) > OPEN_FILES_A_THREAD:
            files.pop(next(iter(files))).close()
        return files[key]

    def _open_file(self, address: str) -> Contents:
        file = self._file(address)
        if not file.count or "complex" in file.dtypes[0]:
            raise ImageError(f"{self.name} holds no plain bands. Save the ones you want as a GeoTIFF.")
        if file.driver == "GTiff" and len(pages := self._pages(address)) > 1:
            names = [self._file(page).descriptions[0] for page in pages]
            return Contents({number: Band(page) for number, page in enumerate(pages, 1)}, names)
        file = self._file(address)
        colours = [colour.name for colour in file.colorinterp]
        if colours[-1] == "alpha" and file.count > 1 and looks_like_alpha(_glimpse(file, file.count)):
            self.alpha = file.count
        if colours[0] == "palette":
            self._palette = np.zeros((np.iinfo(file.dtypes[0]).max + 1, 4), np.uint8)
            entries = file.colormap(1)
            self._palette[list(entries)] = list(entries.values())
            self._palette[np.arange(len(self._palette)) == file.nodata, 3] = 0
            return Contents(dict.fromkeys((1, 2, 3), Band(address)), (), COLOURS)
        return Contents(
            {number: Band(address, number) for number in file.indexes}, file.descriptions, colours
        )

    def _pages(self, address: str) -> list[str]:
        """A TIFF's pages of full size. Smaller ones are thumbnails."""
        file = self._file(address)
        shape, count = file.shape, len(file.tags(ns="SUBDATASETS")) // 2
        every = (f"GTIFF_DIR:{number + 1}:{address}" for number in range(count))
        pages = [page for page in every if self._file(page).shape == shape]
        if len(pages) > 1 and any(self._file(page).count > 1 for page in pages):
            raise ImageError(
                f"{self.name} holds {len(pages)} pages of several bands each. Save one by itself."
            )
        return pages

    def _described(self, band: Band) -> Band:
        """With what its own file says of it."""
        if self._palette is not None:
            return band
        file, index = self._file(band.address), band.number - 1
        own = reflectance_scaling(file.dtypes[index], file.scales[index], file.offsets[index])
        nodata = file.nodatavals[index]
        nodata = None if nodata is None or np.isnan(nodata) else nodata
        return band._replace(to_reflectance=own or band.to_reflectance, nodata=nodata)

    def _look_at(self, address: str) -> list[Path]:
        """Note a file's masks and types, and list the files that it is made of."""
        file = self._file(address)
        self._dtypes[address] = file.dtypes
        by_value = {MaskFlags.all_valid, MaskFlags.alpha, MaskFlags.nodata}
        self._masks[address] = [
            number for number, flags in enumerate(file.mask_flag_enums, 1) if by_value.isdisjoint(flags)
        ]
        return [Path(each) for each in _parts(file, set())]

    def _take_grid(self, numbers: Sequence[int]) -> None:
        with reading(self.name, self.is_remote):
            addresses = dict.fromkeys(self.bands[number].address for number in numbers)
            address = max(addresses, key=lambda each: self._file(each).width)
            file = self._file(address)
            if file.transform.is_identity:
                self.unrectified, crs = bool(file.gcps[0] or file.rpcs), None
            else:
                crs = file.crs or self._crs_beside(Path(address))
            compression = file.tags(ns="IMAGE_STRUCTURE").get("COMPRESSION", file.driver)
            self.is_lossy = bool(re.search("JPEG|WEBP|JXL", compression))
            self.has_overviews = bool(file.overviews(1)) and file.driver != "JPEG"
            dtype = self._dtypes[address][self.bands[numbers[0]].number - 1]
            self._place(file.shape, crs, file.transform, dtype if self._palette is None else "uint8")

    def _crs_beside(self, path: Path) -> CRS | None:
        """GDAL reads a picture's world file, and not the .prj that goes with it."""
        for file in (path.with_suffix(".prj"), path.with_suffix(".PRJ"), Path(f"{path}.prj")):
            if file.is_file():
                self.files = list(dict.fromkeys([*self.files, file]))
                try:
                    return CRS.from_user_input(
                        file.read_text("utf-8-sig").strip(), morph_from_esri_dialect=True
                    )
                except ValueError as error:
                    raise ImageError(f"{file} holds no coordinate system. Correct or remove it.") from error
        return None


def _glimpse(file: Any, number: int) -> np.ndarray:
    """Some pixels from all over a band, at a cost that does not grow with it."""
    if file.width * file.height <= 2048**2 or file.overviews(number):
        return np.asarray(file.read(number, out_shape=(min(file.height, 256), min(file.width, 256))))
    corners = [(file.width * x // 5, file.height * y // 5) for y in range(1, 5) for x in range(1, 5)]
    return np.concatenate([file.read(number, window=Window(x, y, 32, 32)).ravel() for x, y in corners])


def _parts(file: Any, seen: set[str]) -> list[str]:
    """The files of a raster, through VRTs of VRTs. One that is cut off is refused."""
    if file.driver in ("ENVI", "EHdr"):
        _require_whole(file)
    parts = [part for part in file.files if part not in seen]
    seen.update(parts)
    for part in parts[1:] if file.driver == "VRT" else ():
        path = Path(part)
        if path.is_file() and (path.suffix.lower() == ".vrt" or path.with_suffix(".hdr").is_file()):
            with rasterio.open(part) as inner:
                parts = parts + _parts(inner, seen)
    return parts


def _require_whole(file: Any) -> None:
    """GDAL reads the missing part of a raw file as zeros."""
    header, path = file.tags(ns="ENVI"), Path(file.name)
    bits = int(file.tags(1, ns="IMAGE_STRUCTURE").get("NBITS", 8 * np.dtype(file.dtypes[0]).itemsize))
    needed = int(header.get("header_offset", 0)) + file.width * file.height * file.count * bits // 8
    if header.get("file_compression", "0") == "0" and path.is_file() and path.stat().st_size < needed:
        raise ImageError(
            f"{path} is cut off: it has {path.stat().st_size:,} bytes, and its header describes {needed:,}. "
            "Copy or download it again."
        )
