import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from miniature import chip
from PIL import Image

from skyshot.imagery.views import View


def test_a_long_chip_keeps_both_ends():
    ship = np.zeros((20, 200, 3), np.uint8)
    ship[:, :20, 0] = ship[:, -20:, 1] = 255
    assert View().render(Image.fromarray(ship), 32).max(axis=(0, 1)).tolist() == [255, 255, 0]
    assert View(framing="centre").render(Image.fromarray(ship), 32).max() == 0


def test_the_eight_views_are_the_symmetries_of_a_square():
    pixels = np.array(chip("river", 0))
    expected = {np.rot90(side, k).tobytes() for side in (pixels, pixels[::-1]) for k in range(4)}
    assert {
        View(symmetry=number).render(Image.fromarray(pixels), 32).tobytes() for number in range(8)
    } == expected


@given(st.integers(1, 300), st.integers(1, 300), st.integers(0, 99))
def test_a_random_crop_stays_inside_the_chip_and_repeats(width, height, number):
    pixels = np.random.default_rng(0).integers(200, 210, (height, width, 3), np.uint8)
    first, again = (View(crop=number).render(Image.fromarray(pixels), 16) for _ in range(2))
    assert first.shape == (16, 16, 3) and first.min() > 190
    np.testing.assert_array_equal(first, again)


def test_training_crops_of_a_long_chip_are_not_confined_to_a_short_piece():
    ramp = Image.fromarray(np.tile(np.arange(240, dtype=np.uint8)[None, :, None], (20, 1, 3)))
    assert min(np.ptp(View(crop=number, min_area=0.8).render(ramp, 32)) for number in range(10)) > 160
