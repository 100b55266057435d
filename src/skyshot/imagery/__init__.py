"""Files, arrays and raster windows become RGB chips."""
