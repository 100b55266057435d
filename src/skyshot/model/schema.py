"""The model file's metadata, as a typed schema."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, field_serializer

from skyshot.datasets.classes import ClassInfo
from skyshot.encoders.image import EncoderSpec
from skyshot.imagery.display import Display
from skyshot.imagery.options import ReadOptions
from skyshot.imagery.profile import ImageryProfile
from skyshot.model.pixel_imagery import PixelImagery

FORMAT_VERSION = 3


class Record(BaseModel):
    # A key that is not known may change the answers, so it is refused and not passed over.
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, ser_json_inf_nan="constants")


class StoredEncoder(Record):
    spec: EncoderSpec
    fingerprint: str
    """Of the weights file and its configuration."""


class StoredImages(Record):
    digests: frozenset[str]
    display: Display

    @field_serializer("digests")
    def _in_order(self, digests: frozenset[str]) -> list[str]:
        return sorted(digests)


class StoredPixels(Record):
    """What only a pixel model has."""

    imagery: PixelImagery
    probe_classes: list[ClassInfo]


class Metadata(Record):
    format_version: Literal[3] = 3
    skyshot_version: str

    # What was asked of the fit.
    method: str
    settings: dict[str, Any]
    shots: int | None
    seed: int
    speed: Literal["exact", "fast"]
    reading: ReadOptions
    asked_classes: list[ClassInfo] | None = None
    multi_label: bool = False

    # The extractor, and the imagery that suits it.
    encoders: list[StoredEncoder]
    display: Display
    imagery: ImageryProfile
    tile: int | None
    pixels: StoredPixels | None = None

    # The head's classes. Its tensors are the file's.
    classes: list[ClassInfo]
    seen_classes: list[ClassInfo]
    label_values: dict[str, bool | int | float]

    training_images: StoredImages
    unlabelled_images: StoredImages
    training_places: str = ""
