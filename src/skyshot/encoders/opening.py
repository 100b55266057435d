"""From an encoder's description to the encoder."""

from skyshot.encoders.backbone import open_backbone
from skyshot.encoders.clip_encoder import ClipEncoder
from skyshot.encoders.image import EncoderSpec, ImageEncoder
from skyshot.encoders.timm_encoder import TimmEncoder


def second_encoder_spec(name: str) -> EncoderSpec:
    """`timm/MODEL` or `timm/MODEL=FILE` is a timm model. Every other name is a backbone's."""
    repository = name.partition("=")[0]
    is_timm = repository.startswith("timm/") and "siglip" not in repository.lower()
    return EncoderSpec(name, "timm" if is_timm else "open_clip")


def open_encoder(spec: EncoderSpec) -> ImageEncoder:
    """Downloads the weights if need be, but does not load them yet."""
    return TimmEncoder(spec) if spec.library == "timm" else ClipEncoder(open_backbone(spec.weights), spec)
