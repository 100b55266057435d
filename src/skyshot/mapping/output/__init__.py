"""The writers: painted scenes become a GeoTIFF or polygons, with a legend, areas and a preview."""
