"""The default configuration, end to end on real weights and the demo's own photographs."""

import numpy as np
import pytest
from PIL import Image

from skyshot import Classifier
from skyshot.demo import PHOTOS

# Model-labelled middles of 96-pixel chips of meadow.jpg. The first three of each class are fitted on.
PLACES = {
    "forest": [(2050, 320), (650, 2050), (1260, 1100), (2160, 2160), (2100, 420), (2060, 2160), (700, 2150)],
    "meadow": [(1210, 1950), (1560, 600), (110, 1500), (1120, 1680), (1210, 1850), (1120, 1780), (110, 1400)],
    "sagebrush": [(216, 650), (200, 370), (430, 280), (324, 850), (216, 750), (300, 370), (316, 650)],
}


@pytest.mark.downloads
@pytest.mark.parametrize("side", [64, 96])
def test_the_default_tells_cover_by_texture_where_mean_colour_cannot(side):
    photo, half = np.asarray(Image.open(PHOTOS / "meadow.jpg"), float), side // 2

    def chips(part):
        cut = [
            photo[y - half : y + half, x - half : x + half] for each in PLACES.values() for x, y in each[part]
        ]
        # Every chip gets the same mean colour, so only what it shows can tell the classes apart.
        return [(each - each.mean(axis=(0, 1)) + 128).clip(0, 255).astype(np.uint8) for each in cut]

    model = Classifier().fit(chips(slice(3)), np.repeat(list(PLACES), 3))
    assert model.score(chips(slice(3, None)), np.repeat(list(PLACES), 4)) >= 10 / 12
