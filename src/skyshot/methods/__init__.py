"""Features become class scores. One file a method, and one line here."""

from skyshot.methods.base import Method
from skyshot.methods.frogdognet import FrogDogNet
from skyshot.methods.layer_probe import LayerProbe
from skyshot.methods.ship_prompt import ShipPrompt
from skyshot.methods.zero_shot import ZeroShot
from skyshot.support.errors import unknown

METHODS: dict[str, type[Method]] = {
    "zero-shot": ZeroShot,
    "layer-probe": LayerProbe,
    "frogdognet": FrogDogNet,
    "ship-prompt": ShipPrompt,
}
DEFAULT_METHOD = "layer-probe"


def method_named(name: str) -> type[Method]:
    if name not in METHODS:
        raise unknown("method", name, METHODS)
    return METHODS[name]
