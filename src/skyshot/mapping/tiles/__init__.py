"""Maps of tiles: a scene is cut into windows, and each is classified as a chip."""
