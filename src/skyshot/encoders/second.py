"""A second frozen image encoder beside CLIP: any timm model, or any backbone's image tower."""

from functools import cached_property
from pathlib import Path
from typing import Any

from torch import Tensor

from skyshot.encoders.backbone import open_backbone
from skyshot.encoders.image import Activations, ImageEncoder, Tower, reopen
from skyshot.encoders.weights import download, existing_weights, fingerprint_of
from skyshot.support.errors import SkyshotError, first_line
from skyshot.support.files import protect

DINO_V2 = "timm/vit_small_patch14_dinov2.lvd142m"
SIZE = 224


class TimmEncoder(ImageEncoder):
    def __init__(self, name: str, architecture: str, file: Path) -> None:
        super().__init__(name, fingerprint_of(file, [architecture, SIZE]))
        self.architecture, self.file = architecture, file
        protect(file)

    def __reduce__(self) -> tuple[Any, ...]:
        return reopen, (open_second_encoder, self.name, self.fingerprint)

    @cached_property
    def network(self) -> Any:
        import timm
        import torch

        try:
            fixed = timm.get_pretrained_cfg(self.architecture).fixed_input_size  # type: ignore[union-attr]
            with torch.random.fork_rng(devices=[]):
                network = timm.create_model(
                    self.architecture,
                    pretrained=True,
                    pretrained_cfg_overlay={"file": str(self.file), "custom_load": False},
                    num_classes=0,
                    **({"img_size": SIZE} if fixed else {}),  # type: ignore[arg-type]
                )
        except Exception as error:  # Each checkpoint format and architecture fails in its own way.
            raise SkyshotError(
                f"Cannot load {self.file} as {self.architecture} ({first_line(error)}). "
                "Check the architecture, or delete the file and download it again."
            ) from error
        return network.eval().requires_grad_(False).to(self.device)

    @cached_property
    def tower(self) -> Tower:
        return Tower(SIZE, self.network.pretrained_cfg["mean"], self.network.pretrained_cfg["std"])

    def activations(self, pixels: Tensor) -> Activations:
        network = self.network
        if type(network).__name__ != "VisionTransformer" or not network.has_class_token:
            final = network.forward_features(pixels)
            embedding = network.forward_head(final, pre_logits=True)
            return Activations(embedding, [embedding[:, None]], ())
        final, blocks = network.forward_intermediates(pixels, return_prefix_tokens=True, output_fmt="NLC")
        patches, leading_tokens = zip(*blocks, strict=True)
        return Activations(network.forward_head(final, pre_logits=True), patches, leading_tokens)


def open_second_encoder(name: str) -> ImageEncoder:
    """`timm/MODEL` or `timm/MODEL=FILE` is a timm model; every other name is a backbone's."""
    repository, _, file_name = name.partition("=")
    if not repository.startswith("timm/") or "siglip" in repository.lower():
        return open_backbone(name)
    file = existing_weights(file_name) if file_name else download(repository, "model.safetensors")
    return TimmEncoder(f"{repository}={file}" if file_name else name, repository.removeprefix("timm/"), file)
