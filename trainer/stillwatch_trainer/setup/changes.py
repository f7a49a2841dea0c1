"""Edits to the parsed contents of a site file, including the updates of dependent keys."""

import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import BaseModel, Field, JsonValue, TypeAdapter

from stillwatch.config.schedule import Schedule
from stillwatch.config.site import Camera
from stillwatch.errors import StillwatchError
from stillwatch.vision.kinds import TITLES
from stillwatch.vision.settings import HEADINGS, rotate_points

YamlMapping = dict[str, Any]
"""Unvalidated contents of a site file, or of one mapping in it, as `parse_yaml` returns them."""
ZONE_KINDS = ("zone_entered", "loitering")
"""Kinds that occur only in a zone."""


class Change(BaseModel):
    """An edit that renames the key at `path` to `name`, or else sets it to `value`. If both are None, it is removed."""

    path: list[str] = Field(min_length=1, max_length=7)
    value: JsonValue = None
    name: str | None = None
    is_new: bool = False
    """True if the edit creates a shape called `name`, whose id is the last key of `path`. See `IdRegistry`."""

    def apply_to(self, site: YamlMapping) -> list[str]:
        """Modify `site` in place, and return a notice for each side effect."""
        if self.name is not None:
            _rename_key(site, self.path, self.name)
        elif self.path[::2] == ["cameras", "rotate"] and len(self.path) == 3:
            return _set_rotation(site, self.path[:2], self.value)
        elif self.path[-1] == "schedule" and isinstance(self.value, list):
            _set_value(site, self.path, _preserve_period_syntax(self.value, get_value(site, self.path)))
        else:
            _set_value(site, self.path, self.value)
        is_zone = len(self.path) == 4 and self.path[::2] == ["cameras", "zones"]
        return list(self._update_kind_zones(site)) if is_zone and self.value is None else []

    def _update_kind_zones(self, site: YamlMapping) -> Iterator[str]:
        """Propagate a zone's rename or removal to the camera's kinds, and yield a notice for each disabled kind."""
        camera_path = self.path[:2]
        old_name = self.path[3]
        has_zones = bool(get_value(site, [*camera_path, "zones"]))
        for kind in map(str.lower, list(get_value(site, [*camera_path, "kinds"]) or ())):
            kind_path = [*camera_path, "kinds", kind]
            old_zones = get_value(site, [*kind_path, "zones"])
            if not old_zones:
                continue
            new_zones = [self.name if normalise_name(zone) == old_name else zone for zone in old_zones]
            _set_value(site, [*kind_path, "zones"], [zone for zone in new_zones if zone])
            # With an empty zone list, the kind would alert in the other zones or in the whole view.
            if not any(new_zones) and (has_zones or kind not in ZONE_KINDS):
                _set_value(site, [*kind_path, "enabled"], False)
                yield f"“{TITLES[kind]}” is now off, since {old_name} was its only zone."


def get_value(site: YamlMapping, path: Sequence[str]) -> Any:
    """Return the value at `path` in `site`, or None if it is absent."""
    value: Any = site
    for depth in range(len(path)):
        value = value.get(_resolve_key(value, path, depth)) if isinstance(value, dict) else None
    return value


def normalise_name(name: str) -> str:
    """Return `name` in NFC, as a validated site holds it."""
    return unicodedata.normalize("NFC", name)


def _is_user_defined_key(path: Sequence[str], depth: int) -> bool:
    """Return True if `path[depth]` is the name of a camera, zone or line rather than the key of a setting."""
    return (depth == 1 and path[0] == "cameras") or (depth == 3 and path[2] in ("zones", "lines"))


def _resolve_key(mapping: YamlMapping, path: Sequence[str], depth: int) -> str:
    """Return the key of `mapping` that matches `path[depth]`, or `path[depth]` if none does.

    Settings match case-insensitively, and user-defined names after Unicode normalisation.
    """
    normalise_key = normalise_name if _is_user_defined_key(path, depth) else str.lower
    return next((key for key in mapping if normalise_key(key) == normalise_key(path[depth])), path[depth])


def _set_value(mapping: YamlMapping, path: Sequence[str], value: object, depth: int = 0) -> None:
    """Set the key at `path` to `value`. If `value` is None, remove the key and any parent that becomes empty."""
    key = _resolve_key(mapping, path, depth)
    if depth + 1 < len(path):
        child = mapping[key] if isinstance(mapping.get(key), dict) else {}
        _set_value(child, path, value, depth + 1)
        value = child or None
    if value is None:
        mapping.pop(key, None)
    else:
        mapping[key] = value


def _rename_key(site: YamlMapping, path: Sequence[str], new_name: str) -> None:
    if get_value(site, path) is None:
        raise StillwatchError(f"{path[-1]} no longer exists.")
    if normalise_name(new_name) == normalise_name(path[-1]):
        return
    if get_value(site, [*path[:-1], new_name]) is not None:
        raise StillwatchError(f"The name {new_name} is already in use. Choose another.")
    parent = get_value(site, path[:-1])
    old_key = _resolve_key(parent, path, len(path) - 1)
    entries = [(new_name if key == old_key else key, value) for key, value in parent.items()]
    parent.clear()
    parent.update(entries)


def _set_rotation(site: YamlMapping, camera_path: Sequence[str], value: object) -> list[str]:
    """Set a camera's `rotate` to `value`, and rotate its shapes with the image so that masked regions stay masked."""
    old_camera = Camera.model_validate(get_value(site, camera_path))
    _set_value(site, [*camera_path, "rotate"], value)
    degrees = (Camera.model_validate(get_value(site, camera_path)).rotate - old_camera.rotate) % 360
    if not degrees:
        return []

    def rotate_shape(points: Sequence[Sequence[float]]) -> list[list[float]]:
        return [list(point) for point in rotate_points(points, degrees)]

    for group in ("ignore", "privacy"):
        if polygons := getattr(old_camera, group):
            _set_value(site, [*camera_path, group], [rotate_shape(points) for points in polygons])
    for group in ("zones", "lines"):
        for name, shape in getattr(old_camera, group).items():
            _set_value(site, [*camera_path, group, name, "points"], rotate_shape(shape.points))
    for name, zone in old_camera.zones.items():
        if zone.allowed:
            origin, tip = rotate_points([(0, 0), zone.allowed], degrees)
            direction = (round(tip[0] - origin[0], 9), round(tip[1] - origin[1], 9))
            allowed = next((heading for heading, vector in HEADINGS.items() if vector == direction), list(direction))
            _set_value(site, [*camera_path, "zones", name, "allowed"], allowed)
    return ["The camera's model was fitted on the earlier rotation. Fit it again."] if old_camera.model else []


def _preserve_period_syntax(periods: Sequence[object], raw_schedule: object) -> list[object]:
    """Return `periods`, with each one that is also in `raw_schedule` replaced by its representation there."""
    parse_schedule = TypeAdapter(Schedule).validate_python
    raw_periods = raw_schedule if isinstance(raw_schedule, list) else []
    raw_periods_by_value = {parse_schedule([raw_period])[0]: raw_period for raw_period in raw_periods}
    return [raw_periods_by_value.get(parse_schedule([period])[0], period) for period in periods]
