"""Rasters of any size, read a window at a time."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import rasterio
from rasterio.enums import MaskFlags, Resampling
from rasterio.windows import Window

from skyshot.imagery.bands import Bands, Layout, choose_bands
from skyshot.imagery.ground import pixel_areas
from skyshot.imagery.pixels import REFLECTANCE, Pixels, units_of
from skyshot.imagery.products import Band, is_product, product_bands
from skyshot.support.errors import ImageError, first_line
from skyshot.support.progress import log

GDAL_OPTIONS = {
    # GDAL's own default grows with the machine's memory, and a large scene would fill it.
    "GDAL_CACHEMAX": 128 * 2**20,
    # Otherwise a cut-off JPEG or PNG is padded and read as if whole.
    "GDAL_ERROR_ON_LIBJPEG_WARNING": "TRUE",
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO",
}
SAMPLE_SIDE = 1024
OPEN_FILES_A_THREAD = 6

_open = threading.local()

# Plain pictures are welcome. A filter for one block at a time would not be safe between threads.
warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning, module="rasterio")


@contextmanager
def reading(name: object) -> Iterator[None]:
    try:
        with rasterio.Env(**GDAL_OPTIONS):
            yield
    except (rasterio.errors.RasterioError, OSError) as error:
        cause = first_line(error.__cause__ or error)
        raise ImageError(f"{name} cannot be read as an image ({cause}). Replace or remove it.") from error


def close_files() -> None:
    """Those of this thread. Windows cannot delete a file that is open."""
    for file in vars(_open).pop("files", {}).values():
        file.close()


class Scene:
    """The red, green and blue of a raster or a product. Threads and processes each open their own files."""

    def __init__(self, path: Path, bands: Bands | str | None = None) -> None:
        self.name = str(path)
        self._token = uuid4()
        if not path.exists():
            raise ImageError(f"{path} does not exist. Check the path.")
        self.is_product = is_product(path)
        with reading(path):
            self.bands, count = (
                product_bands(path, bands) if self.is_product else ([Band(str(path.absolute()))], 0)
            )
            first = max((self._file(band.address) for band in self.bands), key=lambda file: file.width)
            self.width, self.height, self.crs, self.transform = (
                first.width,
                first.height,
                first.crs,
                first.transform,
            )
            if not first.count or "complex" in first.dtypes[0]:
                raise ImageError(f"{path} holds no plain bands. Save the ones you want as a GeoTIFF.")
            area = pixel_areas(
                self.crs, self.transform, np.array([self.width // 2]), np.array([self.height // 2])
            )
            self.metres = None if area is None else float(np.sqrt(area[0]))
            self.unrectified = not self.crs and bool(first.gcps[0] or first.rpcs)
            self.zero_is_nodata = self.is_product
            self.palette: np.ndarray | None = None
            self.alpha: int | None = None
            if self.is_product:
                self.layout = Layout(["undefined"] * count, first.dtypes[0], (), self.metres)
            else:
                self._choose_within(first, bands)
            self.bands = [band._replace(to_reflectance=self._scaling(band)) for band in self.bands]
            listed = [Path(file) for band in self.bands for file in self._file(band.address).files]
            self.files = [file for file in dict.fromkeys([path.absolute(), *listed]) if file.is_file()]
        scaled = all(band.to_reflectance for band in self.bands)
        self.units = (
            REFLECTANCE if scaled else units_of("uint8" if self.palette is not None else self.layout.dtype)
        )

    def _file(self, address: str) -> Any:
        # The token keeps a new scene from an old one's handle, since the file may have been replaced.
        files, key = vars(_open).setdefault("files", {}), (self._token, address)
        files[key] = files.pop(key, None) or rasterio.open(address)
        if len(files) > OPEN_FILES_A_THREAD:
            files.pop(next(iter(files))).close()
        return files[key]

    def _choose_within(self, file: Any, asked: Bands | str | None) -> None:
        colours = [colour.name for colour in file.colorinterp]
        self.layout = Layout(colours, file.dtypes[0], file.descriptions, self.metres)
        numbers = choose_bands(self.layout, asked, self.name)
        self.bands = [self.bands[0]._replace(number=number) for number in numbers]
        if colours[0] == "palette" and numbers == (1,):
            self.palette = np.zeros((np.iinfo(file.dtypes[0]).max + 1, 4), np.uint8)
            entries = file.colormap(1)
            self.palette[list(entries)] = list(entries.values())
        if colours[-1] == "alpha" and file.count not in numbers and asked != "naip":
            # GDAL marks any fourth 8-bit band as alpha, near infrared too. Real alpha is mostly opaque.
            alpha = file.read(file.count, out_shape=(min(file.height, 256), min(file.width, 256)))
            lit = alpha[alpha > 0]
            self.alpha = file.count if not lit.size or (lit == lit.max()).mean() > 0.5 else None

    def _scaling(self, band: Band) -> tuple[float, float] | None:
        """A file's own scale means reflectance where it brings whole numbers down to about 1."""
        file = self._file(band.address)
        scale, offset = file.scales[band.number - 1], file.offsets[band.number - 1]
        own = units_of(file.dtypes[0]) == units_of("uint16") and 0 < scale <= 1e-3 and abs(offset) < 1
        return band.to_reflectance or ((scale, offset) if own else None)

    def read(self, window: Window, shape: tuple[int, int] | None = None, smooth: bool = True) -> Pixels:
        """A window, resampled to `shape` (rows, columns) if one is given."""
        shape = shape or (window.height, window.width)
        planes, masks = [], []
        resampling = Resampling.average if smooth else Resampling.nearest
        with reading(self.name):
            for band in self.bands:
                file = self._file(band.address)
                # A product's bands differ in resolution.
                place = {"window": Window(*(side * file.width / self.width for side in window.flatten()))}
                plane = file.read(band.number, out_shape=shape, resampling=resampling, **place)
                flags = file.mask_flag_enums[band.number - 1]
                if MaskFlags.all_valid not in flags and MaskFlags.alpha not in flags:
                    masks.append(file.read_masks(band.number, out_shape=shape, **place) > 0)
                elif self.zero_is_nodata:
                    masks.append(plane != 0)
                if self.units == REFLECTANCE and band.to_reflectance:
                    plane = plane.astype(np.float32) * band.to_reflectance[0] + band.to_reflectance[1]
                planes.append(plane)
            # One band of a dark pixel may equal the nodata value. A product's bands have different edges.
            valid = (np.all if self.is_product else np.any)(masks, axis=0) if masks else np.ones(shape, bool)
            if self.alpha:
                valid &= file.read(self.alpha, out_shape=shape, **place) > 0
        values = np.stack(planes * (3 // len(planes)), axis=-1)
        if self.palette is not None:
            values, valid = self.palette[planes[0], :3], valid & (self.palette[planes[0], 3] > 0)
        if values.dtype.kind == "f":
            valid &= np.isfinite(values).all(axis=-1)
        ground = self.metres and self.metres * (window.width * window.height) ** 0.5
        return Pixels(values, None if valid.all() else valid, self.units, self.layout, ground)

    def sample(self, side: int = SAMPLE_SIDE) -> Pixels:
        """Check that this can be mapped, and return all of it, thinned to a size that fits in memory."""
        if self.unrectified:
            raise ImageError(
                f"{self.name} is placed by control points, not on a grid. Warp it first, with gdalwarp."
            )
        thinning = max(1, max(self.width, self.height) / side)
        shape = max(1, round(self.height / thinning)), max(1, round(self.width / thinning))
        sample = self.read(Window(0, 0, self.width, self.height), shape, smooth=False)
        black = np.asarray(~sample.values.any(axis=-1))
        if (
            sample.valid is None
            and self.palette is None
            and black.mean() > 0.01
            and black[[0, 0, -1, -1], [0, -1, 0, -1]].any()
        ):
            log.info(f"{self.name} declares no nodata, and has a black border. That is taken for nodata.")
            self.zero_is_nodata = True
            return replace(sample, valid=~black)
        return sample

    def valid(self, window: Window) -> np.ndarray:
        valid = self.read(window).valid
        return np.ones((window.height, window.width), bool) if valid is None else valid

    def window_at(self, column: int, row: int, side: int) -> Window:
        """A square from this corner, moved inside the scene, and cut only if the scene is smaller."""
        width, height = min(side, self.width), min(side, self.height)
        return Window(
            min(max(column, 0), self.width - width), min(max(row, 0), self.height - height), width, height
        )


@dataclass(frozen=True)
class Cutout:
    """A window of a scene, as the source of a chip."""

    scene: Scene
    window: Window
