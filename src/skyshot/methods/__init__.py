"""Features become class scores. One file a method, and one line here."""

from skyshot.methods.applenet import APPLeNet
from skyshot.methods.base import Method
from skyshot.methods.clip_adapter import ClipAdapter
from skyshot.methods.clip_lora import ClipLora
from skyshot.methods.cocoop import CoCoOp
from skyshot.methods.coop import CoOp
from skyshot.methods.dann import Dann
from skyshot.methods.erm import Erm
from skyshot.methods.frogdognet import FrogDogNet
from skyshot.methods.kgcoop import KgCoOp
from skyshot.methods.layer_probe import LayerProbe
from skyshot.methods.linear_probe import LinearProbe
from skyshot.methods.maple import MaPLe
from skyshot.methods.prograd import ProGrad
from skyshot.methods.ship_prompt import ShipPrompt
from skyshot.methods.stylip import StyLIP
from skyshot.methods.tip_adapter import TipAdapter
from skyshot.methods.zero_shot import ZeroShot
from skyshot.support.errors import unknown

METHODS: dict[str, type[Method]] = {
    "zero-shot": ZeroShot,
    "layer-probe": LayerProbe,
    "frogdognet": FrogDogNet,
    "ship-prompt": ShipPrompt,
    "coop": CoOp,
    "cocoop": CoCoOp,
    "clip-adapter": ClipAdapter,
    "prograd": ProGrad,
    "kgcoop": KgCoOp,
    "maple": MaPLe,
    "applenet": APPLeNet,
    "stylip": StyLIP,
    "erm": Erm,
    "dann": Dann,
    "linear-probe": LinearProbe,
    "tip-adapter": TipAdapter,
    "clip-lora": ClipLora,
}
DEFAULT_METHOD = "layer-probe"


def method_named(name: str) -> type[Method]:
    if name not in METHODS:
        raise unknown("method", name, METHODS)
    return METHODS[name]
