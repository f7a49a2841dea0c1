"""Comparison of a camera's settings with its capabilities."""

from collections.abc import Collection, Iterator

from stillwatch.vision.geometry import RASTER_SIZE, rasterise_polygons
from stillwatch.vision.kinds import KINDS, Capability
from stillwatch.vision.settings import Line, WatchSettings, Zone

REMEDIES: dict[Capability, str] = {
    "tracks": "add a detector to the site file",
    "detector": "add a detector to the site file",
    "people": "fit a model on footage with people in it",
    "anomalies": "fit a model",
}


def get_kinds_requiring_fit(capabilities: Collection[Capability]) -> list[str]:
    """Return the kinds whose required capability is missing from `capabilities` and is provided by a fit."""
    return [
        name
        for name, kind in KINDS.items()
        if kind.required_capability in ("people", "anomalies") and kind.required_capability not in capabilities
    ]


def find_unsupported_settings(settings: WatchSettings, capabilities: Collection[Capability]) -> Iterator[str]:
    """Yield a warning, with its remedy, for each of `settings` that requires a capability not in `capabilities`."""
    if (settings.zones or settings.lines) and "tracks" not in capabilities:
        yield f"its zones and lines are not watched: {REMEDIES['tracks']}"
    for name, kind_settings in settings.kinds.items():
        default_capability = KINDS[name].required_capability
        required_capability = default_capability if kind_settings.labels == ["person"] else "detector"
        if kind_settings.enabled and required_capability not in capabilities:
            qualifier = "" if required_capability == default_capability else " for its labels"
            yield f"{name} is not watched{qualifier}: {REMEDIES[required_capability]}"
    if "tracks" not in capabilities:
        return
    for name, shape in _list_shapes(settings):
        label_lists = [shape.labels, *(overrides.labels for overrides in shape.kinds.values())]
        if "detector" not in capabilities and any(set(labels or ()) - {"person"} for labels in label_lists):
            yield f"the {name} is not watched for its labels: {REMEDIES['detector']}"
        for kind, overrides in shape.kinds.items():
            capability = KINDS[kind].required_capability
            if (overrides.enabled or overrides.alert) and capability not in capabilities:
                yield f"{kind} is not watched at the {name}: {REMEDIES[capability]}"


def find_ineffective_settings(settings: WatchSettings) -> Iterator[str]:
    """Yield a warning for each fully masked zone or line, and for each kind that is set to alert but cannot occur."""
    watched_mask = 1 - rasterise_polygons(settings.ignore, RASTER_SIZE)
    for name, shape in _list_shapes(settings):
        shape_mask = rasterise_polygons([shape.points], RASTER_SIZE)
        if shape_mask.any() and not (shape_mask & watched_mask).any():
            yield f"the {name} lies under an ignore mask: move one of them"

    for name, shape in _list_shapes(settings):
        for kind, overrides in shape.kinds.items():
            is_expected = overrides.enabled is None and overrides.alert is not False
            if is_expected and not settings.resolve_kind_settings(kind, shape).enabled:
                yield f"kinds.{kind} of the {name} is turned off by the camera's: add enabled: true to it"

    has_direction = any(shape.allowed for shapes in (settings.zones, settings.lines) for shape in shapes.values())
    requirements = [
        ("zone_entered", bool(settings.zones), "a zone"),
        ("line_crossed", bool(settings.lines), "a line"),
        ("opposing_flow", has_direction, "a zone or a line with an allowed direction"),
    ]
    for name, is_satisfied, requirement in requirements:
        is_enabled = name in settings.kinds and settings.kinds[name].enabled
        if is_enabled and settings.should_alert(name) and not is_satisfied:
            yield f"kinds.{name} requires {requirement}: add one"


def _list_shapes(settings: WatchSettings) -> list[tuple[str, Zone | Line]]:
    """Return each zone and line, with a description such as "zone porch"."""
    zones: list[tuple[str, Zone | Line]] = [(f"zone {name}", zone) for name, zone in settings.zones.items()]
    return zones + [(f"line {name}", line) for name, line in settings.lines.items()]
