"""A colour for each class that suits its name, as a reader of maps expects water to be blue."""

import colorsys
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import count

from skyshot.datasets.classes import ClassInfo

# The usual words, in the singular, with their colour.
EXPECTED = {
    "water sea lake ocean reservoir lagoon waterbody bay": "#1f5fbf",
    "river stream pond canal creek pool waterway": "#56b4e9",
    "wetland marsh swamp bog mangrove peat fen": "#2aa198",
    "forest wood woodland woody tree canopy conifer coniferous deciduous evergreen rainforest": "#0b6e2e",
    "meadow grass pasture range lawn prairie steppe savanna savannah herbaceous park": "#b5e04a",
    "vegetation vegetated green greenery": "#4caf50",
    "shrub scrub bush brush sagebrush heath chaparral moor tundra": "#9c9a3c",
    "crop farm field agriculture agricultural arable cultivated paddy rice wheat maize corn": "#f2c230",
    "orchard vineyard plantation": "#b8860b",
    "urban residential town city village settlement built builtup developed artificial": "#d7263d",
    "building house housing roof rooftop": "#d7263d",
    "industrial industry commercial factory": "#8e44ad",
    "road highway freeway motorway street roadway": "#ff7f0e",
    "pavement paved impervious asphalt concrete parking runway": "#5f6470",
    "rail railway railroad": "#4a3b52",
    "car vehicle truck": "#ffe800",
    "sand sandy beach desert dune": "#e8d3a2",
    "bare barren soil dirt rock gravel quarry": "#b98d5f",
    "burn burned burnt shadow": "#33261d",
    "snow ice glacier": "#dff3fb",
    "cloud": "#f4f4f4",
}
WORDS = {word: colour for words, colour in EXPECTED.items() for word in words.split()}
# Where the last word that is known would mislead.
PHRASES = {
    "low vegetation": "grass",
    "high vegetation": "tree",
    "sparse vegetation": "bare",
    "flooded vegetation": "wetland",
    "herbaceous vegetation": "grass",
    "car park": "parking",
    "industrial building": "industrial",
    "snow field": "snow",
    "ice field": "ice",
}
# From a plural or a compound, such as "cities" or "shrublands", to its word.
ENDINGS = (("$", ""), ("s$", ""), ("es$", ""), ("ies$", "y"), ("(lands?|ed|cover|bodies)$", ""))
OTHERS = ("#e377c2", "#17becf", "#8c564b", "#3b2f8f", "#00876c", "#ffb3a7", "#6b6b00", "#c5b0d5", "#222222")
UNSURE_COLOUR = "#9a9a9a"
# Colours that are nearer than this, in levels of red, green and blue, look alike on a map.
LEAST_DISTANCE = 40

Rgb = tuple[int, ...]


def choose_colours(classes: Sequence[ClassInfo]) -> list[str]:
    """A class's own colour comes first, then the one that its name suggests, then a shade of that."""
    colours = [each.colour.lower() for each in classes]
    taken = {_rgb(colour) for colour in (*colours, UNSURE_COLOUR) if colour}
    expected = [_expected(each.name) or _expected(each.label) for each in classes]
    for offer in (lambda colour: [_rgb(colour)], _shades):
        for index, wish in enumerate(expected):
            if wish and not colours[index] and (free := _first_free(offer(wish), taken)):
                colours[index] = free
    others, spread = map(_rgb, OTHERS), _spread()
    return [colour or _first_free(others, taken) or _hex(next(spread)) for colour in colours]


def _expected(name: str) -> str | None:
    """In English the last noun is the thing itself: a forest road is a road, and a road by a forest too."""
    text = " ".join(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))
    text = re.sub(r"\b(non|not|no) \w+| (with|without|by|in|on|near|and|or) .*", "", text)
    for phrase, word in PHRASES.items():
        text = re.sub(rf"\b{phrase}s?\b", word, text)
    for word in reversed(text.split()):
        stems = (re.sub(ending, stem, word) for ending, stem in ENDINGS)
        if colour := next((WORDS[stem] for stem in stems if stem in WORDS), None):
            return colour
    return None


def _first_free(offers: Iterable[Rgb], taken: set[Rgb]) -> str:
    """Take the first colour that looks like none so far, if there is one."""
    for offer in offers:
        if all(math.dist(offer, other) >= LEAST_DISTANCE for other in taken):
            taken.add(offer)
            return _hex(offer)
    return ""


def _shades(colour: str) -> list[Rgb]:
    """The same hue, lighter and darker, and then duller too."""
    hue, light, saturation = colorsys.rgb_to_hls(*(part / 255 for part in _rgb(colour)))
    lights = [light + step for step in (0.2, -0.15, 0.35, -0.3, 0.5) if 0.1 < light + step < 0.92]
    return [
        _bytes(colorsys.hls_to_rgb(hue, each, saturation * kept)) for kept in (1, 0.45) for each in lights
    ]


def _spread() -> Iterator[Rgb]:
    """Steps of the golden angle keep neighbours apart."""
    for step in count(1):
        yield _bytes(
            colorsys.hsv_to_rgb(step * 0.618034 % 1, 0.45 + 0.25 * (step % 3), 0.95 - 0.3 * (step % 2))
        )


def _bytes(parts: Iterable[float]) -> Rgb:
    return tuple(round(255 * part) for part in parts)


def _rgb(colour: str) -> Rgb:
    return tuple(bytes.fromhex(colour[1:]))


def _hex(colour: Rgb) -> str:
    return "#" + bytes(colour).hex()
