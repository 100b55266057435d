"""The bands and the resolution that a pixel model was fitted on, and how other imagery is matched to them."""

import math
from dataclasses import dataclass

from skyshot.features.pixels.lattice import Lattice
from skyshot.features.pixels.surface import Readable, Surface
from skyshot.features.pixels.tokens import TokenEncoder
from skyshot.imagery.display import Display
from skyshot.imagery.ground import distance
from skyshot.support.errors import ImageError, some

# From this size of pixel up, things are few pixels across, and CLIP is shown them magnified twice.
COARSE_METRES = 7.5
# Coarser imagery than this lacks the detail that the model learned.
MOST_COARSER = 4


@dataclass(frozen=True)
class PixelImagery:
    names: tuple[str, ...]
    """Of the bands that the filters read. Each is empty where the imagery gave none."""
    shown: tuple[int, ...]
    """The positions of red, green and blue among them."""
    stretch: tuple[float, float]
    """The values that were black and white."""
    metres: float | None
    """The side of a pixel."""

    @staticmethod
    def of(scene: Readable, units: str, display: Display) -> PixelImagery:
        shown, stretch = display.numbers(scene.layout, scene.name), display.stretch(units, scene.layout)
        assert stretch
        return PixelImagery(_names(scene), tuple(map(scene.numbers.index, shown)), stretch, scene.metres)

    def surface(self, scene: Readable, encoder: TokenEncoder, display: Display) -> Surface:
        """A scene or a chip as the model reads it."""
        lattice = self._lattice(scene, encoder.side)
        return Surface(
            scene, lattice, encoder, display, self._band_numbers(scene, display), self._to_own_units(display)
        )

    def _band_numbers(self, scene: Readable, display: Display) -> tuple[int, ...]:
        """Which bands of other imagery stand for the model's, in its order."""
        shown, numbers, names = display.numbers(scene.layout, scene.name), scene.numbers, _names(scene)
        if len(set(self.shown)) == len(self.names):
            return tuple(shown[self.shown.index(position)] for position in range(len(self.names)))
        if all(self.names) and len(set(self.names)) == len(self.names) and set(self.names) <= set(names):
            return tuple(numbers[names.index(each)] for each in self.names)
        if len(numbers) == len(self.names) and tuple(map(numbers.index, shown)) == self.shown:
            return numbers
        listed = f" ({some(self.names, 15)})" if all(self.names) else ""
        raise ImageError(
            f"The model reads {len(self.names)} bands{listed}, and the {len(numbers)} of {scene.name} "
            "do not match. Give the same bands, or fit with `tile=`, which reads only three."
        )

    def _to_own_units(self, display: Display) -> tuple[float, float]:
        """The gain and offset that take a display's black and white to the model's."""
        (low, high), (own_low, own_high) = display.scale or self.stretch, self.stretch
        gain = (own_high - own_low) / (high - low)
        return gain, own_low - gain * low

    def _lattice(self, scene: Readable, window_tokens: int) -> Lattice:
        """Cells keep their size on the ground, to the nearest power of two."""
        ratio = self.metres / scene.metres if self.metres and scene.metres else 1
        if ratio < 1 / MOST_COARSER / 1.05:
            raise ImageError(
                f"{scene.name} has pixels of {distance(scene.metres or 0)}, far coarser than the model's "
                f"{distance(self.metres or 0)}. Fit a model on such imagery."
            )
        samples = 1 if self.metres and self.metres >= COARSE_METRES else 2
        return Lattice(
            scene.width, scene.height, samples * 2.0 ** round(math.log2(ratio)), samples, window_tokens
        )


def _names(scene: Readable) -> tuple[str, ...]:
    names = dict(enumerate(scene.layout.names, start=1))
    return tuple((names.get(number) or "").strip().lower() for number in scene.numbers)
