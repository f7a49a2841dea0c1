"""Serialisation of the draft for the page. Keys are listed explicitly, so that no secret is included by accident."""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from stillwatch.config.schedule import Period
from stillwatch.config.site import Camera, ScheduledShape, Site
from stillwatch.errors import StillwatchError
from stillwatch.model.loader import Model, load_model
from stillwatch.model.stages import get_capabilities
from stillwatch.vision.kinds import KINDS, TITLES, Capability
from stillwatch_trainer.setup.changes import YamlMapping, get_value
from stillwatch_trainer.setup.draft import Draft
from stillwatch_trainer.setup.identifiers import MASK_GROUPS, NAMED_GROUPS, KeyPath
from stillwatch_trainer.setup.logins import redact_address, serialise_login
from stillwatch_trainer.setup.rules import REQUIRED_SHAPE_GROUPS, RULE_KINDS, find_missing_shape, get_mode

MISSING_CAPABILITY_MESSAGES: dict[Capability, str] = {
    "tracks": "Needs the detector. Build it under Device.",
    "detector": "Needs the detector. Build it under Device.",
    "people": "Needs a model, fitted on footage of this camera with people in it.",
    "anomalies": "Needs a model, fitted on footage of this camera.",
}
BROKER_KEYS = {"protocol", "commands"}
CAMERA_KEYS = {"sensitivity", "animation", "rotate"}


def serialise_draft(draft: Draft) -> dict[str, object]:
    """Return the state of `draft` as JSON types, without secrets.

    Cameras, shapes and kinds are lists in the file's order, and each element has an `id`. The path of a `Change`
    therefore also locates a value in this state.
    """
    site = draft.current.site
    missing_keys = draft.current.missing_keys
    # Paths are taken from the raw values, since those in `site` have been resolved.
    raw_values = draft.values
    ids = draft.current.ids.get_ids_by_path()
    camera_names = [] if "cameras" in missing_keys else site.cameras
    cameras = [_serialise_camera(site, name, get_value(raw_values, ["cameras", name]), ids) for name in camera_names]
    broker = serialise_login(site.mqtt, site.mqtt.url.get_secret_value()) | site.mqtt.model_dump(include=BROKER_KEYS)
    broker["ca_file"] = get_value(raw_values, ["mqtt", "ca_file"])
    return {
        "revision": draft.revision,
        "unsaved_step_count": draft.unsaved_step_count,
        "notices": draft.notices,
        "file_error": draft.file_error,
        "path": str(draft.path),
        "missing_keys": missing_keys,
        "device": None if "device" in missing_keys else site.device,
        "timezone": site.timezone,
        "detector": get_value(raw_values, ["detector"]),
        "web": {"url": site.web and site.web.url},
        "mqtt": None if "mqtt" in missing_keys else broker,
        "cameras": cameras,
    }


def load_cached_model(directory: Path | None) -> Model | None:
    """Return the model in `directory`, or None if that is None. It is reloaded when the directory's mtime changes."""
    if not directory:
        return None
    return _load_model_version(directory, directory.stat().st_mtime_ns if directory.exists() else 0)


@lru_cache(32)
def _load_model_version(directory: Path, _mtime_ns: int) -> Model:
    return load_model(directory)


def _serialise_camera(site: Site, name: str, raw_camera: YamlMapping, ids: Mapping[KeyPath, str]) -> dict[str, object]:
    camera = site.cameras[name]
    path = ("cameras", name)
    model = None
    with suppress(StillwatchError, OSError):  # The model check reports the error.
        model = load_cached_model(camera.model)
    capabilities = get_capabilities(model, bool(site.detector))
    fields: dict[str, object] = {
        "id": ids[path],
        "name": name,
        **serialise_login(camera, camera.source.get_secret_value()),
        **camera.model_dump(mode="json", include=CAMERA_KEYS),
        "address": redact_address(get_value(raw_camera, ["source"])),
        "model": get_value(raw_camera, ["model"]),
        "ca_file": get_value(raw_camera, ["ca_file"]),
        "clips": bool(camera.clips),
        "is_attached": camera.is_attached,
        "uses_tls": camera.uses_tls,
        "verify_certificate": camera.verify_certificate,
        "schedule": _serialise_schedule(camera.schedule),
    }
    for group in NAMED_GROUPS:
        fields[group] = [
            {"id": ids[(*path, group, shape_name)], "name": shape_name} | _serialise_shape(camera, group, shape)
            for shape_name, shape in getattr(camera, group).items()
        ]
    for group in MASK_GROUPS:
        fields[group] = [
            {"id": ids[(*path, group, str(index))], "points": points}
            for index, points in enumerate(getattr(camera, group))
        ]
    zone_ids = {zone_name: ids[(*path, "zones", zone_name)] for zone_name in camera.zones}
    fields["kinds"] = [
        _serialise_kind(kind, camera, zone_ids) | _serialise_requirements(kind, raw_camera, capabilities)
        for kind in KINDS
    ]
    return fields


def _serialise_shape(camera: Camera, group: str, shape: ScheduledShape) -> dict[str, object]:
    return shape.model_dump(mode="json", include={"points", "allowed"}) | {
        "rules": {kind: _serialise_rule(camera, kind, shape) for kind in RULE_KINDS[group]},
        "other_kinds": [TITLES[kind] for kind in shape.kinds if kind not in RULE_KINDS[group]],
    }


def _serialise_rule(camera: Camera, kind: str, shape: ScheduledShape) -> dict[str, object]:
    """Return the effective settings of `kind` at `shape`. `schedule` is None if `inherited_schedule` applies."""
    settings = camera.resolve_kind_settings(kind, shape)
    return {
        "mode": get_mode(camera, kind, shape),
        "labels": settings.labels,
        "after_s": settings.after_s,
        "schedule": _serialise_schedule(settings.schedule if "schedule" in shape.get_overrides(kind) else None),
        "inherited_schedule": _serialise_schedule(camera.resolve_kind_settings(kind).schedule),
    }


def _serialise_kind(kind: str, camera: Camera, zone_ids: Mapping[str, str]) -> dict[str, object]:
    definition = KINDS[kind]
    settings = camera.resolve_kind_settings(kind)
    shapes: list[tuple[str, ScheduledShape]] = [*camera.zones.items(), *camera.lines.items()]
    return {
        "id": kind,
        "title": TITLES[kind],
        "should_alert_by_default": definition.should_alert,
        "mode": get_mode(camera, kind),
        "zones": None if definition.zone_anchor == "view" else [zone_ids[name] for name in settings.zones],
        "shape_group": REQUIRED_SHAPE_GROUPS.get(kind),
        "overriding_shapes": [name for name, shape in shapes if shape.get_overrides(kind)],
        "labels": settings.labels if definition.has_labels else None,
        "has_delay": bool(definition.after_s),
        "after_s": settings.after_s,
        "cooldown_s": settings.cooldown_s,
        "schedule": _serialise_schedule(camera.get_kind_settings(kind).schedule),
    }


def _serialise_requirements(kind: str, raw_camera: YamlMapping, capabilities: set[Capability]) -> dict[str, object]:
    """Return a message that names what the camera lacks to raise `kind`, and whether it lacks a shape."""
    capability = KINDS[kind].required_capability
    missing_shape = find_missing_shape(raw_camera, kind)
    message = f"Draw {missing_shape} first." if missing_shape else None
    if capability not in capabilities:
        message = MISSING_CAPABILITY_MESSAGES[capability]
    return {"unmet_requirement": message, "lacks_shape": bool(missing_shape)}


def _serialise_schedule(periods: list[Period] | None) -> list[dict[str, object]] | None:
    return None if periods is None else [period.model_dump() for period in periods]
