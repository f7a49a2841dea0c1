"""Translation between the rules that the page shows and the keys of the site file that determine them.

A rule is the effective setting of one kind, for a camera or at one of its zones or lines. Its `mode` is `alert`,
`silent` or `off`. The page changes `cameras.<name>.kinds.<kind>.mode` and `<shape>.rules.<kind>.<field>`, which are not
keys of the file.
"""

from collections.abc import Iterator, Sequence

from stillwatch.config.site import Camera, ScheduledShape
from stillwatch.errors import StillwatchError
from stillwatch.vision.kinds import KINDS
from stillwatch_trainer.setup.changes import Change, YamlMapping, get_value

MODES = ("alert", "silent", "off")
RULE_KINDS = {"zones": ("zone_entered", "loitering"), "lines": ("line_crossed",)}
"""Kinds whose rule is shown with each shape. The first one's settings are stored on the shape itself."""
REQUIRED_SHAPE_GROUPS = {"zone_entered": "zones", "loitering": "zones", "line_crossed": "lines"}
"""Camera key that must hold at least one shape for each of these kinds to be raised."""


def get_mode(camera: Camera, kind: str, shape: ScheduledShape | None = None) -> str:
    """Return the effective mode of `kind` at `shape`, or for the camera if that is None."""
    settings = camera.resolve_kind_settings(kind, shape)
    if not settings.enabled:
        return "off"
    return "alert" if settings.alert else "silent"


def find_missing_shape(raw_camera: YamlMapping, kind: str) -> str | None:
    """Return a description of the shape that the camera lacks to raise `kind`, or None if it lacks none."""
    shapes_by_group = {
        group: list(shapes.values()) if isinstance(shapes := get_value(raw_camera, [group]), dict) else []
        for group in RULE_KINDS
    }
    if (group := REQUIRED_SHAPE_GROUPS.get(kind)) and not shapes_by_group[group]:
        return f"a {group.removesuffix('s')}"
    all_shapes = shapes_by_group["zones"] + shapes_by_group["lines"]
    if kind == "opposing_flow" and not any(get_value(shape, ["allowed"]) for shape in all_shapes):
        return "a zone or a line with an allowed direction"
    return None


def expand_rule_change(change: Change, site: YamlMapping) -> list[Change]:
    """Return the changes to keys of the file that implement `change`, or `[change]` if it is not about a rule."""
    match change.path:
        case ["cameras", camera_name, "kinds", kind, "mode"] if kind in KINDS:
            return list(_iter_kind_mode_changes(site, ["cameras", camera_name], kind, _parse_mode(change.value)))
        case ["cameras", _, group, _, "rules", kind, field] if kind in RULE_KINDS.get(group, ()):
            shape_path = change.path[:4]
            if field == "mode":
                return list(_iter_shape_mode_changes(site, shape_path, kind, _parse_mode(change.value)))
            return list(_iter_override_changes(shape_path, kind, field, change.value))
    return [change]


def _parse_mode(raw_value: object) -> str:
    if raw_value not in MODES:
        raise StillwatchError(f"mode must be one of: {', '.join(MODES)}.")
    return str(raw_value)


def _iter_kind_mode_changes(site: YamlMapping, camera_path: Sequence[str], kind: str, mode: str) -> Iterator[Change]:
    """Yield the changes that set a camera's `kind` to `mode`. An existing `alert` key is kept, with its comment."""
    kind_path = [*camera_path, "kinds", kind]
    should_alert = mode == "alert"
    has_alert_key = get_value(site, [*kind_path, "alert"]) is not None
    if mode != "off" and (has_alert_key or should_alert != KINDS[kind].should_alert):
        yield Change(path=[*kind_path, "alert"], value=should_alert)
    yield Change(path=[*kind_path, "enabled"], value=False if mode == "off" else None)


def _iter_shape_mode_changes(site: YamlMapping, shape_path: Sequence[str], kind: str, mode: str) -> Iterator[Change]:
    """Yield the changes that set `kind` to `mode` at one shape, whatever the camera's setting."""
    camera = Camera.model_validate(get_value(site, shape_path[:2]))
    settings = camera.get_kind_settings(kind)
    is_outside_zones = shape_path[2] == "zones" and settings.zones and shape_path[3] not in settings.zones
    is_enabled_by_camera = settings.enabled and not is_outside_zones
    is_enabled = mode != "off"
    if is_enabled:
        yield from _iter_override_changes(shape_path, kind, "alert", mode == "alert")
    override = None if is_enabled and is_enabled_by_camera else is_enabled
    yield Change(path=[*shape_path, "kinds", kind, "enabled"], value=override)


def _iter_override_changes(shape_path: Sequence[str], kind: str, key: str, value: object) -> Iterator[Change]:
    """Yield the changes that make `value` the effective `key` of `kind` at one shape. None restores the camera's."""
    kind_key_path = [*shape_path, "kinds", kind, key]
    if kind == RULE_KINDS[shape_path[2]][0]:
        yield Change.model_validate({"path": [*shape_path, key], "value": value})
        yield Change(path=kind_key_path)
    else:
        yield Change.model_validate({"path": kind_key_path, "value": value})
