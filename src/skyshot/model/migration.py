"""Brings the model files of earlier releases to today's format, with the same answers."""

import re
from dataclasses import asdict, replace
from typing import Any

import torch
from torch import Tensor

from skyshot.encoders.opening import open_encoder
from skyshot.methods.gate import Gate
from skyshot.model.recipe import Recipe

Tensors = dict[str, Tensor]

RELEASED_GATE = Gate(start=-0.3, by_name=0.7, by_doubt=7.0, most_lost=0.6)


def migrate(old: dict[str, Any], tensors: Tensors, moved: str | None) -> tuple[dict[str, Any], Tensors]:
    """From format 1 or 2, which differ only in `speed`. `moved` is the backbone's new place, if any."""
    speed, backbone, second = old.get("speed", "exact"), old["backbone"], old["second_encoder"]
    specs = Recipe(old["method"], moved or backbone["name"], old["settings"], speed=speed).encoder_specs(
        old["tile"]
    )
    specs = [
        replace(spec, openai_pixels=bool(re.match(r"[\w.-]+gelu=", stored["name"])))
        for spec, stored in zip(specs, (backbone, second), strict=False)
    ]
    if old["method"] == "layer-probe":
        tensors = _renamed(tensors)
        if second and (width := _repeated_embedding_width(tensors["standardiser.mean"])):
            pieces = len(open_encoder(specs[0]).layout.later_pieces(old["settings"]["skip"])) + 2
            tensors, specs[1] = _without_repeat(tensors, width, pieces), replace(specs[1], inner_layers=False)
        tensors["gains"] = torch.ones(len(specs))
    now, trained = old["rendering"], old["training_rendering"]
    trained_display = {key: trained[key] for key in ("bands", "scale")}
    new = {
        **{key: old[key] for key in ("skyshot_version", "method", "settings", "shots", "seed", "tile")},
        **{key: old[key] for key in ("classes", "seen_classes", "label_values")},
        "speed": speed,
        "reading": trained_display,
        "encoders": [
            {"spec": asdict(replace(spec, weights=stored["name"])), "fingerprint": stored["fingerprint"]}
            for spec, stored in zip(specs, (backbone, second), strict=False)
        ],
        "display": {key: now[key] for key in ("bands", "scale")},
        "imagery": {key: now[key] for key in ("units", "band_count", "grey", "ground")},
        **{
            key: {"digests": old[key], "display": trained_display}
            for key in ("training_images", "unlabelled_images")
        },
    }
    return new, tensors


def _renamed(tensors: Tensors) -> Tensors:
    renamed = dict(tensors)
    renamed["exemplars"], top_scores = renamed.pop("remembered"), renamed.pop("remembered_sureness")
    renamed["exemplar_doubts"] = top_scores.mean() - top_scores
    renamed["usual_top_scores"] = torch.full_like(tensors["bias"], top_scores.mean().item())
    renamed["gate_weights"] = torch.tensor(RELEASED_GATE)
    renamed["temperature"] = 1 / renamed.pop("sharpness")
    return renamed


def _repeated_embedding_width(mean: Tensor) -> int:
    """A second encoder that was no plain ViT gave three pieces: its embedding, zeros, and its embedding."""
    for width in (mean.flip(0) == 0).nonzero()[:, 0].tolist():
        first, zeros, last = mean[-3 * width :].tensor_split(3)
        if width and 3 * width < len(mean) and not zeros.any() and torch.allclose(first, last, atol=1e-5):
            return width
    return 0


def _without_repeat(tensors: Tensors, width: int, pieces: int) -> Tensors:
    """The same scores from the embedding alone. The `pieces` that remain are each a little longer."""
    tensors = dict(tensors)
    for name in ("standardiser.mean", "standardiser.scale"):
        tensors[name] = tensors[name][: -2 * width].clone()
    weights = tensors["weights"][: -2 * width].clone()
    weights[-width:] += tensors["weights"][-width:]
    tensors["weights"] = weights * (pieces / (pieces + 2)) ** 0.5
    return tensors
