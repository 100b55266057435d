"""Raster files and products, as GDAL reads them: a grid, its bands, and the nodata that they declare."""

import copy
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import rasterio
from rasterio.enums import MaskFlags, Resampling
from rasterio.windows import Window

from skyshot.imagery.bands import COLOURS, Bands, Layout, require_bands
from skyshot.imagery.ground import pixel_areas
from skyshot.imagery.products import Band, is_product, open_product
from skyshot.imagery.raster import EIGHT_BIT, REFLECTANCE, Raster, looks_like_alpha, units_of
from skyshot.support.errors import ImageError, first_line

GDAL_OPTIONS = {
    # GDAL's own default grows with the machine's memory, and a large scene would fill it.
    "GDAL_CACHEMAX": 128 * 2**20,
    # Otherwise a cut-off JPEG or PNG is padded and read as if whole.
    "GDAL_ERROR_ON_LIBJPEG_WARNING": "TRUE",
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO",
}
OPEN_FILES_A_THREAD = 16

_open = threading.local()

# Plain pictures are welcome. A filter for one block at a time would not be safe between threads.
warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning, module="rasterio")


@contextmanager
def reading(name: object) -> Iterator[None]:
    """The context in which to call GDAL: its options are set, and its errors name the file."""
    try:
        with rasterio.Env(**GDAL_OPTIONS):
            yield
    except (rasterio.errors.RasterioError, OSError) as error:
        cause = first_line(error.__cause__ or error)
        raise ImageError(f"{name} cannot be read as an image ({cause}). Replace or remove it.") from error


def close_files() -> None:
    """Close the files that this thread holds open. Windows cannot delete an open file."""
    for file in vars(_open).pop("files", {}).values():
        file.close()


class Source:
    """A raster file or a product, read a window at a time. Each thread and process opens its own files."""

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._token = uuid4()
        if not path.exists():
            raise ImageError(f"{path} does not exist. Check the path.")
        self.is_product = is_product(path)
        self.palette: np.ndarray | None = None
        self.alpha: Band | None = None
        with reading(path):
            names: Sequence[str | None]
            if self.is_product:
                self.bands, names = open_product(path)
                colours: Sequence[str] = ["undefined"] * len(names)
            else:
                self.bands, names, colours = self._open_file(str(path.absolute()))
            self._take_grid()
            first = self._file(next(iter(self.bands.values())).address)
            self.layout = Layout(colours, first.dtypes[0], names, self.metres)
            self.bands = {number: self._with_own_scale(band) for number, band in self.bands.items()}
            listed = [Path(file) for address in self._addresses() for file in self._file(address).files]
            self.files = [file for file in dict.fromkeys([path.absolute(), *listed]) if file.is_file()]

    @property
    def units(self) -> str:
        if all(band.to_reflectance for band in self.bands.values()):
            return REFLECTANCE
        return units_of(self.layout.dtype) if self.palette is None else EIGHT_BIT

    def only(self, numbers: Bands) -> "Source":
        """The same source with fewer bands to read, on the finest grid among them."""
        if self.palette is not None:
            return self
        require_bands(numbers, self.bands, self.name)
        fewer = copy.copy(self)
        fewer.bands = {number: self.bands[number] for number in numbers}
        with reading(self.name):
            fewer._take_grid()
        return fewer

    def read(self, window: Window, shape: tuple[int, int] | None = None, smooth: bool = True) -> Raster:
        """A window, resampled to `shape` (rows, columns) if one is given."""
        shape = shape or (window.height, window.width)
        resampling = Resampling.average if smooth else Resampling.nearest
        planes, masks, scaled = [], [], self.units == REFLECTANCE
        with reading(self.name):
            for band in self.bands.values():
                file = self._file(band.address)
                # A product's bands differ in resolution.
                place = Window(*(side * file.width / self.width for side in window.flatten()))
                plane = file.read(band.number, window=place, out_shape=shape, resampling=resampling)
                flags = file.mask_flag_enums[band.number - 1]
                if MaskFlags.all_valid not in flags and MaskFlags.alpha not in flags:
                    masks.append(file.read_masks(band.number, window=place, out_shape=shape) > 0)
                elif self.is_product:
                    masks.append(plane != 0)
                if scaled and band.to_reflectance:
                    plane = plane.astype(np.float32) * band.to_reflectance[0] + band.to_reflectance[1]
                planes.append(plane)
            # One band of a dark pixel may equal the nodata value. A product's bands have different edges.
            valid = (np.all if self.is_product else np.any)(masks, axis=0) if masks else np.ones(shape, bool)
            if self.alpha:
                valid &= file.read(self.alpha.number, window=place, out_shape=shape) > 0
        values, numbers = np.stack(planes, axis=-1), tuple(self.bands)
        if self.palette is not None:
            valid &= self.palette[planes[0], 3] > 0
            values, numbers = self.palette[planes[0], :3], (1, 2, 3)
        if values.dtype.kind == "f":
            valid &= np.isfinite(values).all(axis=-1)
        ground = self.metres and self.metres * (window.width * window.height) ** 0.5
        return Raster(values, None if valid.all() else valid, self.units, self.layout, numbers, ground)

    def _addresses(self) -> list[str]:
        return list(dict.fromkeys(band.address for band in self.bands.values()))

    def _file(self, address: str) -> Any:
        # The token keeps a new source from an old one's handle, since the file may have been replaced.
        files, key = vars(_open).setdefault("files", {}), (self._token, address)
        files[key] = files.pop(key, None) or rasterio.open(address)
        if len(files) > OPEN_FILES_A_THREAD:
            files.pop(next(iter(files))).close()
        return files[key]

    def _open_file(self, address: str) -> tuple[dict[int, Band], Sequence[str | None], Sequence[str]]:
        """A single file's bands by number, their names, and their colour interpretation."""
        file = self._file(address)
        if not file.count or "complex" in file.dtypes[0]:
            raise ImageError(f"{self.name} holds no plain bands. Save the ones you want as a GeoTIFF.")
        bands = {number: Band(address, number) for number in file.indexes}
        colours = [colour.name for colour in file.colorinterp]
        if colours[-1] == "alpha" and file.count > 1:
            thinned = file.read(file.count, out_shape=(min(file.height, 256), min(file.width, 256)))
            self.alpha = bands[file.count] if looks_like_alpha(thinned) else None
        if colours[0] == "palette":
            self.palette = np.zeros((np.iinfo(file.dtypes[0]).max + 1, 4), np.uint8)
            entries = file.colormap(1)
            self.palette[list(entries)] = list(entries.values())
            return {1: bands[1]}, (), COLOURS
        return bands, file.descriptions, colours

    def _take_grid(self) -> None:
        finest = self._file(max(self._addresses(), key=lambda address: self._file(address).width))
        self.width, self.height = finest.width, finest.height
        self.crs, self.transform = finest.crs, finest.transform
        self.unrectified = not self.crs and bool(finest.gcps[0] or finest.rpcs)
        middle = np.array([self.width // 2]), np.array([self.height // 2])
        area = pixel_areas(self.crs, self.transform, *middle)
        self.metres = None if area is None else float(np.sqrt(area[0]))

    def _with_own_scale(self, band: Band) -> Band:
        """A file's own scale means reflectance where it brings whole numbers down to about 1."""
        file = self._file(band.address)
        scale, offset = file.scales[band.number - 1], file.offsets[band.number - 1]
        own = units_of(file.dtypes[0]) == units_of("uint16") and 0 < scale <= 1e-3 and abs(offset) < 1
        return band._replace(to_reflectance=band.to_reflectance or ((scale, offset) if own else None))
