"""Features as a value, and the extractor that makes them from rasters."""
