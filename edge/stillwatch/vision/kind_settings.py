"""Settings of one kind of event, for a whole camera and for one of its zones or lines."""

from typing import Annotated, ClassVar

from pydantic import BeforeValidator, Field, field_validator, model_validator

from stillwatch.vision.kinds import KINDS, Label
from stillwatch.vision.schema import Name, SettingsModel, normalise_keys, to_lowercase

MAX_SHAPE_COUNT = 64
"""Maximum number of zones, lines or masks. It bounds the cost per frame, and is well above typical use."""

Sensitivity = Annotated[float, Field(ge=0.5, le=2)]
Cooldown = Annotated[float, Field(ge=0)]
Delay = Annotated[float, Field(ge=1, le=3000)]
Labels = Annotated[list[Annotated[Label, BeforeValidator(to_lowercase)]], Field(min_length=1, max_length=9)]


class KindSettings(SettingsModel):
    """A camera's settings for one kind of event. A field that is None takes its default from `KINDS`."""

    enabled: bool = True
    alert: bool | None = None
    zones: list[Name] = Field([], max_length=MAX_SHAPE_COUNT)
    sensitivity: Sensitivity = 1.0
    cooldown_s: Cooldown = 30.0
    after_s: Delay | None = None
    labels: Labels = ["person"]


class KindOverrides(SettingsModel):
    """A zone's or a line's settings for one kind of event. A field that is None is inherited."""

    enabled: bool | None = None
    alert: bool | None = None
    sensitivity: Sensitivity | None = None
    cooldown_s: Cooldown | None = None
    after_s: Delay | None = None
    labels: Labels | None = None


class Shape(SettingsModel):
    """Base class of zones and lines, with the settings that override the camera's."""

    OWN_KINDS: ClassVar[tuple[str, ...]]
    """Kinds that the shape raises. Its `labels` and `alert` apply only to these, so they cannot suppress a fall."""
    CONFIGURABLE_KINDS: ClassVar[tuple[str, ...]]
    """Valid keys of `kinds`."""

    labels: Labels | None = None
    alert: bool | None = None
    kinds: dict[str, KindOverrides] = {}

    @field_validator("kinds", mode="before")
    @classmethod
    def _normalise_kind_names(cls, raw_value: object) -> object:
        if isinstance(raw_value, list | str):
            raise ValueError(f"give each kind its settings, such as {{{cls.OWN_KINDS[0]}: {{alert: false}}}}")
        return normalise_keys(raw_value, KINDS)

    @model_validator(mode="after")
    def _validate_kinds(self) -> "Shape":
        for kind, overrides in self.kinds.items():
            if kind not in self.CONFIGURABLE_KINDS:
                raise ValueError(f"kinds.{kind} does not apply here. Use one of: {', '.join(self.CONFIGURABLE_KINDS)}")
            validate_kind_keys(kind, has_delay=bool(overrides.after_s), has_labels=bool(overrides.labels))
            if kind not in self.OWN_KINDS and (overrides.after_s or overrides.sensitivity):
                raise ValueError(f"kinds.{kind} has one after_s and sensitivity for the whole camera. Set them there")
        return self

    def get_overrides(self, kind: str) -> dict[str, object]:
        """Return the fields of `KindSettings` that this shape sets for `kind`. Its `kinds` take precedence."""
        kind_overrides = self.kinds.get(kind, ())
        shape_overrides = self._get_shape_overrides() if kind in self.OWN_KINDS else {}
        return {key: value for key, value in [*shape_overrides.items(), *kind_overrides] if value is not None}

    def _get_shape_overrides(self) -> dict[str, object]:
        return {"labels": self.labels, "alert": self.alert}


def validate_kind_keys(kind: str, *, has_delay: bool, has_labels: bool) -> None:
    """Raise `ValueError` if `after_s` or `labels` is set for a `kind` that does not accept it."""
    if has_delay and not KINDS[kind].after_s:
        supported_kinds = ", ".join(name for name, definition in KINDS.items() if definition.after_s)
        raise ValueError(f"kinds.{kind} has no after_s; only {supported_kinds} do")
    if has_labels and not KINDS[kind].has_labels:
        supported_kinds = ", ".join(name for name, definition in KINDS.items() if definition.has_labels)
        raise ValueError(f"kinds.{kind} has no labels; only {supported_kinds} do")
