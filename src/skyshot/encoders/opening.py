"""From an encoder's description to the encoder."""

from skyshot.encoders.backbone import open_backbone
from skyshot.encoders.clip_encoder import ClipEncoder
from skyshot.encoders.image import EncoderSpec, ImageEncoder
from skyshot.encoders.joining import has_text_tower
from skyshot.encoders.timm_encoder import TimmEncoder


def encoder_spec(name: str) -> EncoderSpec:
    return EncoderSpec(name, "open_clip" if has_text_tower(name) else "timm")


def open_encoder(spec: EncoderSpec) -> ImageEncoder:
    """Downloads the weights if need be, but does not load them yet."""
    return TimmEncoder(spec) if spec.library == "timm" else ClipEncoder(open_backbone(spec.weights), spec)
