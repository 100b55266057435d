"""The model file: learned tensors and JSON metadata in one safetensors file."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from skyshot.datasets.classes import ClassInfo
from skyshot.imagery.rendering import Rendering
from skyshot.model.model import Model
from skyshot.model.recipe import Recipe
from skyshot.support.errors import SkyshotError, UsageError, first_line
from skyshot.support.files import atomic
from skyshot.support.version import VERSION

FORMAT_VERSION = 2


def save_model(model: Model, path: str | os.PathLike[str]) -> None:
    text, tensors = _content(model)
    with atomic(Path(path)) as draft:
        draft.write_bytes(save(tensors, {"skyshot": text, "sha256": _checksum(text, tensors)}))


def model_digest(model: Model) -> str:
    """Equal for models that answer alike."""
    return _checksum(*_content(model)) + "".join(model.method.encoder_keys)


def _content(model: Model) -> tuple[str, dict[str, Tensor]]:
    method, recipe = model.method, model.recipe
    backbone, second = method.backbone, method.second
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in method.state_dict().items()}
    about = {
        "format_version": FORMAT_VERSION,
        "skyshot_version": VERSION,
        "method": recipe.method,
        "settings": method.settings.model_dump(),
        "shots": recipe.shots,
        "seed": recipe.seed,
        "speed": recipe.speed,
        "backbone": {
            "name": backbone.name,
            "activation": "quick_gelu" if backbone.weights.quick_gelu else "gelu",
            "fingerprint": backbone.fingerprint,
        },
        "second_encoder": second and {"name": second.name, "fingerprint": second.fingerprint},
        "classes": [asdict(each) for each in model.classes],
        "seen_classes": [asdict(each) for each in method.seen],
        "label_values": dict(model.label_values),
        "rendering": asdict(model.rendering),
        "training_rendering": asdict(recipe.rendering),
        "tile": model.tile,
        "unlabelled_images": sorted(model.adapted_to),
        "training_images": sorted(model.fitted_on),
    }
    return json.dumps(about), tensors


def load_model(
    path: str | os.PathLike[str], backbone: str | None = None, settings: Mapping[str, Any] | None = None
) -> Model:
    """`backbone` says where the same weights are now. `settings` changes those that act at prediction."""
    about, tensors = _read(Path(path))
    try:
        stored = Recipe(about["method"], about["backbone"]["name"], about["settings"])
    except UsageError as error:
        raise SkyshotError(f"{path} needs a newer skyshot: {error} Upgrade skyshot.") from error
    settings_class, second = type(stored.full_settings()), about["second_encoder"]
    moved = {settings_class.second_encoder_key or "": second["name"]} if second else {}
    changeable = [*settings_class.at_prediction, *moved]
    if fixed := [key for key in settings or {} if key not in changeable]:
        raise UsageError(
            f"{fixed[0]} cannot change after the fit. These can: {', '.join(changeable) or 'none'}."
        )
    rendering, trained = map(
        TypeAdapter(Rendering).validate_python, (about["rendering"], about["training_rendering"])
    )
    chosen = {**stored.settings, **moved, **(settings or {})}
    recipe = Recipe(
        stored.method,
        backbone or stored.backbone,
        chosen,
        about["shots"],
        about["seed"],
        trained,
        about["speed"],
    )
    method = recipe.build([ClassInfo(**each) for each in about["seen_classes"]], about["tile"])
    options = ["--backbone", *(f"--set {key}=..." for key in moved)]
    for encoder, fitted, option in zip(method.encoders, (about["backbone"], second), options, strict=False):
        if encoder.fingerprint != fitted["fingerprint"]:
            raise SkyshotError(
                f"{path} was fitted on other weights than those now found as {encoder.name}. "
                f"Give the original {fitted['name']} with {option}, or fit the model again."
            )
    method.load_state_dict(tensors)
    classes = [ClassInfo(**each) for each in about["classes"]]
    fitted_on, adapted_to = frozenset(about["training_images"]), frozenset(about["unlabelled_images"])
    return Model(
        recipe, method, classes, rendering, about["tile"], fitted_on, about["label_values"], adapted_to
    )


def _read(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    if not path.is_file():
        raise SkyshotError(
            f"The model file {path} does not exist. Check the path, or make one with `skyshot fit`."
        )
    remedy = "Copy it again, or fit the model again."
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            about = json.loads(metadata["skyshot"])
            if about["format_version"] > FORMAT_VERSION:
                raise SkyshotError(
                    f"{path} has format version {about['format_version']}, newer than this skyshot's "
                    f"{FORMAT_VERSION}. Upgrade skyshot."
                )
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (KeyError, TypeError) as error:
        raise SkyshotError(f"{path} is not a skyshot model. Make one with `skyshot fit`.") from error
    except (SafetensorError, OSError, json.JSONDecodeError) as error:
        raise SkyshotError(
            f"{path} is damaged or is not a model file ({first_line(error)}). {remedy}"
        ) from error
    if metadata.get("sha256") != _checksum(metadata["skyshot"], tensors):
        raise SkyshotError(f"{path} is damaged: its content does not match its checksum. {remedy}")
    if about["format_version"] == 1:
        about["speed"] = "exact"
    return about, tensors


def _checksum(text: str, tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(text.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name}{tuple(tensor.shape)}".encode() + tensor.numpy().tobytes())
    return digest.hexdigest()
