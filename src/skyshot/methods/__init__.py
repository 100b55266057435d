"""The heads, which turn features into class scores. One file a method, and one line here."""

from skyshot.methods.baselines.applenet import APPLeNet
from skyshot.methods.baselines.clip_adapter import ClipAdapter
from skyshot.methods.baselines.clip_lora import ClipLora
from skyshot.methods.baselines.cocoop import CoCoOp
from skyshot.methods.baselines.coop import CoOp
from skyshot.methods.baselines.dann import Dann
from skyshot.methods.baselines.erm import Erm
from skyshot.methods.baselines.kgcoop import KgCoOp
from skyshot.methods.baselines.linear_probe import LinearProbe
from skyshot.methods.baselines.maple import MaPLe
from skyshot.methods.baselines.prograd import ProGrad
from skyshot.methods.baselines.stylip import StyLIP
from skyshot.methods.baselines.tip_adapter import TipAdapter
from skyshot.methods.frogdognet import FrogDogNet
from skyshot.methods.head import Head
from skyshot.methods.layer_probe import LayerProbe
from skyshot.methods.multi_label.names import MultiLabelNames
from skyshot.methods.multi_label.probe import MultiLabelProbe
from skyshot.methods.ship_prompt import ShipPrompt
from skyshot.methods.zero_shot import ZeroShot
from skyshot.support.errors import UsageError, unknown

METHODS: dict[str, type[Head]] = {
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
MULTI_LABEL_METHODS: dict[str, type[Head]] = {"layer-probe": MultiLabelProbe, "zero-shot": MultiLabelNames}
DEFAULT_METHOD = "layer-probe"


def method_named(name: str, multi_label: bool = False) -> type[Head]:
    if name not in METHODS:
        raise unknown("method", name, METHODS)
    if multi_label and name not in MULTI_LABEL_METHODS:
        raise UsageError(
            f"{name} gives each image one label. With `multi_label=True`, "
            f"choose {' or '.join(MULTI_LABEL_METHODS)}."
        )
    return (MULTI_LABEL_METHODS if multi_label else METHODS)[name]
