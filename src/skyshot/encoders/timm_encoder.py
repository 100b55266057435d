"""Any timm model as an image encoder."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from skyshot.encoders.image import Activations, EncoderSpec, ImageEncoder, Preprocessing
from skyshot.encoders.weights import check_fingerprint, download, existing_weights, fingerprint_of
from skyshot.support.errors import SkyshotError, first_line
from skyshot.support.files import protect

SIZE = 224


class TimmEncoder(ImageEncoder):
    def __init__(self, spec: EncoderSpec, fingerprint: str | None = None) -> None:
        """The weights are `timm/MODEL` or `timm/MODEL=FILE`, and must have any `fingerprint` given."""
        repository, _, file_name = spec.weights.partition("=")
        self.architecture = repository.removeprefix("timm/")
        self.file = existing_weights(file_name) if file_name else download(repository, "model.safetensors")
        spec = replace(spec, weights=f"{repository}={self.file}") if file_name else spec
        super().__init__(spec, fingerprint_of(self.file, [self.architecture, SIZE]))
        check_fingerprint(self.name, self.fingerprint, fingerprint)
        protect(self.file)

    def __reduce__(self) -> tuple[Any, ...]:
        return TimmEncoder, (self.spec, self.fingerprint)

    @cached_property
    def network(self) -> Any:
        import timm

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
    def preprocessing(self) -> Preprocessing:
        return Preprocessing(SIZE, self.network.pretrained_cfg["mean"], self.network.pretrained_cfg["std"])

    def activations(self, pixels: Tensor) -> Activations:
        network, prefixes = self.network, ()
        if not self.spec.inner_layers:
            final, maps = network.forward_features(pixels), ()
        elif not hasattr(network, "forward_intermediates"):
            raise SkyshotError(
                f"timm cannot give the inner layers of {self.architecture}. Choose a model that has "
                "forward_intermediates, such as a ViT, ConvNeXt, Swin or ResNet."
            )
        elif getattr(network, "num_prefix_tokens", 0):
            final, blocks = network.forward_intermediates(pixels, return_prefix_tokens=True)
            maps, prefixes = zip(*blocks, strict=True)
        else:
            final, maps = network.forward_intermediates(pixels)
        return Activations.from_intermediates(network.forward_head(final, pre_logits=True), maps, prefixes)
