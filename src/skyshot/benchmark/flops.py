"""Counts the operations that each method runs to classify one image."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from skyshot.datasets.classes import base_half, check_classes, parse_classes
from skyshot.imagery.chips import Chip
from skyshot.imagery.display import Display
from skyshot.methods.prompting import ConditionedPrompt
from skyshot.model.chip_model import ChipModel
from skyshot.model.recipe import Recipe
from skyshot.report.sheets import Sheet

# FrogDogNet's table 5, on PatternNet's base half with ViT-B/16.
PUBLISHED = {"cocoop": 192.352, "applenet": 192.376, "frogdognet": 192.361}
HEADINGS = [
    "method",
    "learned values",
    "image GFLOPs",
    "scoring GFLOPs",
    "total GFLOPs",
    "with padded prompts",
]


def gigaflops(work: Callable[[], Any]) -> float:
    """Of matrix products and convolutions, with a multiplication and an addition counted as two."""
    formulas: dict[Any, Any] = {}
    if hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        formulas[torch.ops.mkldnn._linear_pointwise] = lambda x, weight, *_, **__: 2 * np.prod(x) * weight[0]
    # The counter cannot see inside fused attention.
    with (
        torch.no_grad(),
        sdpa_kernel(SDPBackend.MATH),
        FlopCounterMode(display=False, custom_mapping=formulas) as counter,
    ):
        work()
    return float(counter.get_total_flops()) / 1e9


def flops_sheet(methods: Sequence[str] | None, classes: str | None, backbone: str | None) -> Sheet:
    """Work that is done once for a list of classes, and not for each image, is left out."""
    chosen = parse_classes(classes) if classes else base_half(parse_classes("patternnet"))
    check_classes(chosen)
    rows = [_row(Recipe(name, backbone or Recipe.backbone), chosen) for name in methods or PUBLISHED]
    if classes or backbone not in (None, Recipe.backbone):
        return Sheet(HEADINGS, rows)
    return Sheet([*HEADINGS, "published"], [[*row, str(PUBLISHED.get(row[0], ""))] for row in rows])


def _row(recipe: Recipe, classes: Sequence[Any]) -> list[Any]:
    extractor = recipe.extractor(Display())
    head = recipe.new_head(extractor, classes)
    model, chips = (
        ChipModel(recipe=recipe, extractor=extractor, head=head, classes=list(classes)),
        [Chip(np.zeros((224, 224, 3), np.uint8))],
    )
    features, scorer = model.features(chips, stored=False), model.scorer
    image, scoring = (
        gigaflops(lambda: model.features(chips, stored=False)),
        gigaflops(lambda: scorer(features)),
    )
    padded = image + scoring
    if isinstance(head, ConditionedPrompt):
        text = head.space.text
        tokens = text.tokenizer([each.name for each in classes]).to(text.device)
        tree = head.prompts(classes)
        padded += gigaflops(lambda: text.backbone.clip.encode_text(tokens)) - gigaflops(
            lambda: tree(head.context[None])
        )
    learned = sum(tensor.numel() for tensor in head.state_dict().values())
    return [recipe.method, learned, *(f"{each:.3f}" for each in (image, scoring, image + scoring, padded))]
