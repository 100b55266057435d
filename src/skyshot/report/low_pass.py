"""FrogDogNet's figure 1a: an image with only its lowest frequencies kept."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from skyshot.imagery.chips import Chip, require_usable, sample_rasters
from skyshot.imagery.display import fit_display
from skyshot.imagery.options import ReadOptions
from skyshot.report.figures import new_figure, plain, require_few, save_figure
from skyshot.support.errors import UsageError

LARGEST_SIDE = 1024


def low_pass(pixels: np.ndarray, keep: float) -> np.ndarray:
    """Keep this share of the frequencies along each axis of height × width × bands."""
    down, across = (abs(np.fft.fftfreq(side)) <= keep / 2 for side in pixels.shape[:2])
    spectrum = np.fft.fft2(pixels, axes=(0, 1)) * np.outer(down, across)[..., None]
    return np.fft.ifft2(spectrum, axes=(0, 1)).real


def draw_low_pass(chips: Sequence[Chip], options: ReadOptions, keep: float, path: Path) -> None:
    if not 0 < keep <= 1:
        raise UsageError(f"The share to keep must be above 0 and at most 1, not {keep}.")
    require_few(chips)
    display = fit_display(sample_rasters(chips), options)
    require_usable(chips, lambda chip: chip.picture(display))
    figure = new_figure(12, 3.2 * len(chips))
    for chip, row in zip(chips, figure.subplots(len(chips), 4, squeeze=False), strict=True):
        image = chip.picture(display)
        image.thumbnail((LARGEST_SIDE, LARGEST_SIDE))
        whole = np.asarray(image, float)
        versions = {
            plain(Path(chip.name).name, 30): whole,
            f"lowest {keep:.0%} of each axis": low_pass(whole, keep),
        }
        for (title, pixels), (left, right) in zip(versions.items(), row.reshape(2, 2), strict=True):
            left.imshow(pixels.round().clip(0, 255).astype(np.uint8))
            magnitude = np.log1p(abs(np.fft.fftshift(np.fft.fft2(pixels.mean(axis=2)))))
            right.imshow(magnitude, "magma", vmin=0)
            for axes, words in (left, title), (right, "its log magnitude spectrum"):
                axes.set_title(words, fontsize=10)
                axes.set_axis_off()
    save_figure(figure, path)
