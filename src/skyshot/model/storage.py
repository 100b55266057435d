"""The model file: learned tensors and JSON metadata in one safetensors file."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from skyshot.encoders.image import ImageEncoder
from skyshot.encoders.joining import members
from skyshot.encoders.opening import open_encoder
from skyshot.methods.head import FeatureSpace, restore_head
from skyshot.methods.open_set.prototypes import Prototypes
from skyshot.model.chip_model import PROTOTYPES, ChipModel, chip_model_class
from skyshot.model.known_images import KnownImages
from skyshot.model.migration import migrate
from skyshot.model.model import Model
from skyshot.model.pixel_model import PixelModel, parts_of
from skyshot.model.recipe import Recipe
from skyshot.model.schema import FORMAT_VERSION, Metadata, StoredEncoder, StoredImages, StoredPixels
from skyshot.support.errors import SkyshotError, UsageError, first_line
from skyshot.support.files import atomic
from skyshot.support.version import VERSION


def save_model(model: Model, path: str | os.PathLike[str]) -> None:
    text, tensors = _content(model)
    with atomic(Path(path)) as draft:
        draft.write_bytes(save(tensors, {"skyshot": text, "sha256": _checksum(text, tensors)}))


def model_digest(model: Model) -> str:
    """Equal for models that answer alike."""
    return _checksum(*_content(model)) + model.extractor.key


def load_model(
    path: str | os.PathLike[str], backbone: str | None = None, settings: Mapping[str, Any] | None = None
) -> Model:
    """`backbone` says where the same weights are now. `settings` changes those that act at prediction."""
    about, tensors = _read(Path(path), backbone)
    recipe = _recipe(path, about, backbone, settings or {})
    encoders = _encoders(path, about, recipe, backbone)
    shared: dict[str, Any] = {
        "recipe": recipe,
        "extractor": recipe.extractor_of(encoders, about.display),
        "classes": about.classes,
        "imagery": about.imagery,
        "places": about.training_places,
        "fitted_on": KnownImages(**dict(about.training_images)),
        "adapted_to": KnownImages(**dict(about.unlabelled_images)),
        "label_values": about.label_values,
    }
    if about.pixels:
        classes: dict[str, Any] = {
            "labelled_classes": about.seen_classes,
            "probe_classes": about.pixels.probe_classes,
        }
        return PixelModel(**shared, **classes, **parts_of(tensors), pixels=about.pixels.imagery)
    own = [tensors.pop(PROTOTYPES + name) for name in Prototypes._fields if PROTOTYPES + name in tensors]
    space = FeatureSpace.of(encoders, recipe.head_class.reads)
    head = restore_head(recipe.head_class, space, recipe.full_settings(), about.seen_classes, tensors)
    return chip_model_class(recipe)(
        **shared, head=head, tile=about.tile, prototypes=Prototypes(*own) if own else None
    )


def _content(model: Model) -> tuple[str, dict[str, Tensor]]:
    recipe, encoders = model.recipe, model.extractor.encoders
    tile, pixels = model.tile if isinstance(model, ChipModel) else None, None
    if isinstance(model, PixelModel):
        pixels = StoredPixels(imagery=model.pixels, probe_classes=model.probe_classes)
    about = Metadata(
        skyshot_version=VERSION,
        method=recipe.method,
        settings=recipe.full_settings().model_dump(),
        shots=recipe.shots,
        seed=recipe.seed,
        speed="fast" if recipe.speed == "fast" else "exact",
        reading=recipe.reading,
        asked_classes=None if recipe.classes is None else list(recipe.classes),
        multi_label=recipe.multi_label,
        encoders=[StoredEncoder(spec=each.spec, fingerprint=each.fingerprint) for each in encoders],
        display=model.extractor.display,
        imagery=model.imagery,
        tile=tile,
        pixels=pixels,
        classes=model.classes,
        seen_classes=model.seen,
        label_values=dict(model.label_values),
        training_images=StoredImages(**vars(model.fitted_on)),
        unlabelled_images=StoredImages(**vars(model.adapted_to)),
        training_places=model.places,
    )
    return json.dumps(about.model_dump()), model.tensors()


def _recipe(path: object, about: Metadata, backbone: str | None, changes: Mapping[str, Any]) -> Recipe:
    own = _backbone_names(about)
    second = [each.spec.weights for each in about.encoders[len(own) :]]
    try:
        asked = about.shots, about.seed, about.reading, about.speed, about.asked_classes
        stored = Recipe(
            about.method, backbone or "+".join(own), about.settings, *asked, multi_label=about.multi_label
        )
    except UsageError as error:
        raise SkyshotError(f"{path} needs a newer skyshot: {error} Upgrade skyshot.") from error
    settings_class = stored.head_class.settings_class
    moved = {settings_class.second_encoder_key or "": second[0]} if second else {}
    changeable = [*settings_class.at_prediction, *moved]
    if fixed := [key for key in changes if key not in changeable]:
        raise UsageError(
            f"{fixed[0]} cannot change after the fit. These can: {', '.join(changeable) or 'none'}."
        )
    return replace(stored, settings={**stored.settings, **moved, **changes})


def _backbone_names(about: Metadata) -> list[str]:
    first, *others = (each.spec for each in about.encoders)
    return [first.weights, *(each.weights for each in others if each.joined)]


def _encoders(path: object, about: Metadata, recipe: Recipe, moved: str | None) -> list[ImageEncoder]:
    own = _backbone_names(about)
    # A model may have had no use for the last of the encoders that it was given.
    names = members(moved)[: len(own)] if moved else own
    if len(names) < len(own):
        raise UsageError(f"{path} joins {len(own)} encoders. Give them all, as in {'+'.join(own)}.")
    places = [(name, "`backbone=`") for name in names]
    if second := recipe.full_settings().second_weights:
        key = recipe.head_class.settings_class.second_encoder_key
        places.append((second, f'`settings={{"{key}": NAME}}`'))
    return [_encoder(path, stored, *place) for stored, place in zip(about.encoders, places, strict=False)]


def _encoder(path: object, stored: StoredEncoder, name: str, argument: str) -> ImageEncoder:
    encoder = open_encoder(replace(stored.spec, weights=name))
    if encoder.fingerprint != stored.fingerprint:
        raise SkyshotError(
            f"{path} was fitted on other weights than those now found as {encoder.name}. "
            f"Give the original {stored.spec.weights} with {argument}, or fit the model again."
        )
    return encoder


def _read(path: Path, backbone: str | None) -> tuple[Metadata, dict[str, Tensor]]:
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
    if about["format_version"] < FORMAT_VERSION:
        about, tensors = migrate(about, tensors, backbone)
    try:
        return Metadata.model_validate(about), tensors
    except ValidationError as error:
        key = ".".join(map(str, error.errors()[0]["loc"]))
        raise SkyshotError(f"{path} holds a {key} that this skyshot cannot read. Upgrade skyshot.") from error


def _checksum(text: str, tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(text.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name}{tuple(tensor.shape)}".encode() + tensor.numpy().tobytes())
    return digest.hexdigest()
