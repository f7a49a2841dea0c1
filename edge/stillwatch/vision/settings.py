"""Per-camera settings that can change without a new fit. Points are in fractions of the image."""

import unicodedata
from collections.abc import Sequence
from typing import Annotated, Literal

import cv2
import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from stillwatch.vision.events import Event
from stillwatch.vision.kind_settings import MAX_SHAPE_COUNT, KindSettings, Sensitivity, Shape, validate_kind_keys
from stillwatch.vision.kinds import KINDS
from stillwatch.vision.schema import Name, SettingsModel, normalise_keys, suggest_name, to_lowercase

MAX_POINT_COUNT = 200
"""Maximum number of vertices in a polygon. It bounds the cost per frame, and is well above typical use."""
HEADINGS = {"left": (-1, 0), "right": (1, 0), "up": (0, -1), "down": (0, 1)}


def rotate_points(points: Sequence[Sequence[float]], degrees: int) -> list[tuple[float, float]]:
    """Return where `points` lie after the image is rotated clockwise by `degrees`, a multiple of 90."""
    rotated_points = [(x, y) for x, y in points]
    for _ in range(degrees // 90 % 4):
        rotated_points = [(round(1 - y, 9), x) for x, y in rotated_points]
    return rotated_points


def _validate_area(points: list[tuple[float, float]]) -> list[tuple[float, float]]:
    if cv2.contourArea(cv2.convexHull(np.array(points, np.float32))) < 1e-6:
        raise ValueError("its points lie on one line. Give the corners of an area")
    return points


def _validate_fraction(fraction: float) -> float:
    if not 0 <= fraction <= 1:
        raise ValueError("points are fractions of the image, from 0 to 1. Divide pixels by its width and height")
    return fraction


Fraction = Annotated[float, AfterValidator(_validate_fraction)]
Point = tuple[Fraction, Fraction]
Polygon = Annotated[list[Point], Field(min_length=3, max_length=MAX_POINT_COUNT), AfterValidator(_validate_area)]


class Zone(Shape):
    """Polygon in which entry, loitering and opposing flow are detected."""

    OWN_KINDS = ("zone_entered", "loitering", "opposing_flow")
    CONFIGURABLE_KINDS = tuple(
        name for name, kind in KINDS.items() if not (kind.entities or name in ("line_crossed", "view_changed"))
    )
    """All kinds but those of lines, and those that cover the whole view or a whole visit."""

    points: Polygon
    allowed: tuple[float, float] | None = None
    """Allowed direction of movement, as a vector (x, y) with y pointing down."""

    @field_validator("allowed", mode="before")
    @classmethod
    def _parse_heading(cls, raw_value: object) -> object:
        if isinstance(raw_value, str) and raw_value.lower() not in HEADINGS:
            raise ValueError("write left, right, up, down, or a step such as [1, -0.5]")
        return HEADINGS[raw_value.lower()] if isinstance(raw_value, str) else raw_value

    @field_validator("allowed")
    @classmethod
    def _validate_direction(cls, direction: tuple[float, float]) -> tuple[float, float]:
        if not any(direction):
            raise ValueError("[0, 0] is no direction. Give a step such as [1, 0]")
        return direction


class Line(Shape):
    """Line segment whose crossings are counted."""

    OWN_KINDS = ("line_crossed", "opposing_flow")
    CONFIGURABLE_KINDS = OWN_KINDS

    points: tuple[Point, Point]
    allowed: Annotated[Literal["in", "out"], BeforeValidator(to_lowercase)] | None = None
    """Allowed crossing direction. `in` is towards the right-hand side, facing from the first point to the second."""

    @model_validator(mode="after")
    def _validate_length(self) -> "Line":
        if self.points[0] == self.points[1]:
            raise ValueError("its two points are the same. Move one")
        return self


_DEFAULT_KIND_SETTINGS = KindSettings()


class WatchSettings(SettingsModel):
    """Enabled kinds, zones, lines and masks of one camera."""

    sensitivity: Sensitivity = 1.0
    """Divisor of the detection thresholds."""
    ignore: list[Polygon] = Field([], max_length=MAX_SHAPE_COUNT)
    privacy: list[Polygon] = Field([], max_length=MAX_SHAPE_COUNT)
    """Polygons that are filled with black in every image that leaves the device."""
    zones: dict[Name, Zone] = Field({}, max_length=MAX_SHAPE_COUNT)
    lines: dict[Name, Line] = Field({}, max_length=MAX_SHAPE_COUNT)
    kinds: dict[str, KindSettings] = {}

    @field_validator("kinds", mode="before")
    @classmethod
    def _normalise_kind_names(cls, raw_value: object) -> object:
        return normalise_keys(raw_value, KINDS)

    @field_validator("zones", "lines", mode="before")
    @classmethod
    def _validate_shape_names(cls, raw_value: object) -> object:
        return validate_distinct_names(raw_value)

    @model_validator(mode="after")
    def _validate_kinds(self) -> "WatchSettings":
        for kind, settings in self.kinds.items():
            validate_kind_keys(kind, has_delay=bool(settings.after_s), has_labels="labels" in settings.model_fields_set)
            for name in settings.zones:
                if name not in self.zones:
                    raise ValueError(
                        f"kinds.{kind} names a zone {name!r} that is not defined. {suggest_name(name, self.zones)}"
                    )
        if "loitering" in self.kinds and self.kinds["loitering"].enabled and not self.zones:
            raise ValueError("kinds.loitering needs a zone. Add one under zones")
        return self

    def get_kind_settings(self, kind: str) -> KindSettings:
        """Return the settings of `kind`, or the defaults if the site file has none."""
        return self.kinds.get(kind, _DEFAULT_KIND_SETTINGS)

    def resolve_kind_settings(self, kind: str, shape: Shape | None = None) -> KindSettings:
        """Return the effective settings of `kind` at `shape`, one of this camera's zones or lines, or else elsewhere.

        Each field comes from the first that sets it of: the shape's `kinds`, the shape, the camera's `kinds`, and the
        defaults. `alert` is never None. At a zone, `enabled` accounts for the kind's `zones`, which is then empty.
        """
        settings = self.get_kind_settings(kind)
        values = self._get_kind_defaults(kind) | {key: value for key, value in settings if value is not None}
        overrides = shape.get_overrides(kind) if shape else {}
        if isinstance(shape, Zone) or "enabled" in overrides:
            is_in_zones = not settings.zones or any(self.zones[name] is shape for name in settings.zones)
            values |= {"enabled": settings.enabled and is_in_zones, "zones": []}
        return settings.model_copy(update=values | overrides)

    def _get_kind_defaults(self, kind: str) -> dict[str, object]:
        return {"alert": KINDS[kind].should_alert, "after_s": KINDS[kind].after_s}

    def find_event_shapes(self, event: Event) -> list[Shape | None]:
        """Return the shapes whose settings apply to `event`, or `[None]` if only the camera's apply.

        These are its line, the zone that raised it, or those of its zones that override a setting of its kind.
        """
        if "line" in event.detail:
            return [self.lines.get(str(event.detail["line"]))]
        zones = [self.zones[name] for name in event.zones if name in self.zones]
        return [zone for zone in zones if event.kind in (*zone.OWN_KINDS, *zone.kinds)] or [None]

    def get_sensitivity(self, kind: str, shape: Shape | None = None) -> float:
        """Return the product of the camera's sensitivity and that of `kind` at `shape`."""
        overrides = shape.kinds.get(kind) if shape else None
        return self.sensitivity * ((overrides and overrides.sensitivity) or self.get_kind_settings(kind).sensitivity)

    def get_delay_s(self, kind: str) -> float:
        """Return the camera's delay before `kind` is raised: its `after_s` divided by its sensitivity."""
        return (self.get_kind_settings(kind).after_s or KINDS[kind].after_s or 0.0) / self.get_sensitivity(kind)

    def should_alert(self, kind: str, shape: Shape | None = None) -> bool:
        """Return True if events of `kind` at `shape` trigger an alert."""
        return bool(self.resolve_kind_settings(kind, shape).alert)


def validate_distinct_names(raw_value: object) -> object:
    """Return `raw_value`, or raise `ValueError` if two of its keys are equal after NFC normalisation."""
    if isinstance(raw_value, dict) and len({unicodedata.normalize("NFC", name) for name in raw_value}) < len(raw_value):
        raise ValueError("two names differ only in how an accent is stored. Rename one")
    return raw_value
