"""Files, products and arrays become rasters, and rasters become the pictures that encoders see."""
