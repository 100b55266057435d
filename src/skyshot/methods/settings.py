"""The typed settings that every method has."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from skyshot.support.errors import UsageError, unknown


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
    at_prediction: ClassVar[tuple[str, ...]] = ()
    """The settings that may change after the fit."""
    second_encoder_key: ClassVar[str | None] = None
    """The setting that names a second encoder. After the fit it may say where the same weights are now."""

    preprocessing: Literal["whole", "published"] = Field(
        "whole", description="published: a centre crop, and in training fresh random crops every epoch"
    )

    @property
    def closed_set(self) -> bool:
        """Whether the method scores only the classes that it was fitted on."""
        return False

    @property
    def second_weights(self) -> str | None:
        """The second encoder's name, if the method has one."""
        return getattr(self, self.second_encoder_key) or None if self.second_encoder_key else None

    @classmethod
    def field(cls, name: str, default: Any) -> Any:
        """An inherited setting with another default, and the same bounds and description."""
        field = cls.model_fields[name]
        changed: Any = Field(default, description=field.description)
        changed.metadata = list(field.metadata)
        return changed

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """From values that may still be text, as on the command line."""
        for key in values:
            if key not in cls.model_fields:
                raise unknown("setting", key, cls.model_fields)
        try:
            optional = {key for key in values if type(None) in get_args(cls.model_fields[key].annotation)}
            unset: dict[str, Any] = {key: None for key in optional if str(values[key]).lower() == "none"}
            return cls(**{**values, **unset})
        except ValidationError as error:
            fault = error.errors()[0]
            raise UsageError(
                f"The setting {fault['loc'][0]} cannot be {fault['input']!r}. {fault['msg']}."
            ) from None
