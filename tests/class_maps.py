"""Small rasters of classes for tests."""

import numpy as np
import rasterio
from affine import Affine

UTM = "EPSG:32633"
CORNER = Affine(30, 0, 500_000, 0, -30, 5_000_000)


def write_classes(path, codes, legend=None, crs=UTM, transform=CORNER, nodata=0, tags=None, **options):
    codes = np.asarray(codes)
    codes = codes.astype("uint16") if codes.dtype == np.int64 else codes
    height, width = codes.shape
    place = {"crs": crs, "transform": transform} if crs else {}
    with rasterio.open(
        path, "w", "GTiff", width, height, 1, dtype=codes.dtype, nodata=nodata, **place, **options
    ) as out:
        out.write(codes, 1)
        out.update_tags(1, **{f"CLASS_{code}": label for code, label in (legend or {}).items()})
        out.update_tags(**tags or {})
    return path
