"""Home Assistant discovery config: one device with its entities for each camera."""

import json
from importlib.metadata import version
from typing import Any

from stillwatch.config.paths import slugify
from stillwatch.config.site import Site
from stillwatch.mqtt.topics import Leaf, Topics
from stillwatch.vision.kinds import KINDS

Config = dict[str, Any]
MAX_STATE_LENGTH = 255
"""Maximum length in characters of a Home Assistant state."""
FRAME_RATE_SENSOR: Config = {"unit_of_measurement": "fps", "state_class": "measurement", "enabled_by_default": False}
"""Config of the frame rate sensors, which are disabled because each change would fill Home Assistant's recorder."""
DIAGNOSTICS: dict[str, tuple[str, Config]] = {
    "source_fps": ("Frames received", FRAME_RATE_SENSOR),
    "analysed_fps": ("Frames analysed", FRAME_RATE_SENSOR),
    "dropped": ("Frames dropped", {"state_class": "total_increasing"}),
    "lost": ("Events lost", {"state_class": "total_increasing"}),
    "watching": ("Watching", {"device_class": "enum", "options": ["full", "degraded", "none"]}),
}
DAILY_COUNTS = {
    "in": ("in today", "total_increasing"),
    "out": ("out today", "total_increasing"),
    "net": ("net today", "measurement"),
}
"""Name and state class of a line's daily sensors. Home Assistant takes a fall of `total_increasing` for a reset."""


def get_device_id(device: str, camera: str) -> str:
    """Return the Home Assistant device identifier of `camera` on `device`."""
    return f"stillwatch_{slugify(device)}_{slugify(camera)}"


def build_device_config(site: Site, camera: str) -> Config:
    """Return the discovery message of one camera."""
    topics = Topics(site.device)
    device_id = get_device_id(site.device, camera)
    software_version = version("stillwatch")
    return {
        "device": {
            "identifiers": [device_id],
            "name": f"{site.device} {camera}",
            "manufacturer": "stillwatch",
            "sw_version": software_version,
        },
        "origin": {"name": "stillwatch", "sw_version": software_version},
        "components": {
            key: {"unique_id": f"{device_id}_{key}", "availability": [{"topic": topics.status}], **component}
            for key, component in _build_components(site, camera, topics).items()
        },
    }


def _build_components(site: Site, camera: str, topics: Topics) -> dict[str, Config]:
    settings = site.cameras[camera]
    state_topic = topics.get_camera_topic(camera, "state")

    def build_state_entity(platform: str, name: str, expression: str, **extra_config: object) -> Config:
        return {
            "platform": platform,
            "name": name,
            "state_topic": state_topic,
            "value_template": f"{{{{ {expression} }}}}",
            **extra_config,
        }

    def build_availability(condition: str) -> Config:
        """Return a config that makes an entity unavailable, rather than "clear", unless `condition` is true."""
        state_availability = {
            "topic": state_topic,
            "value_template": f"{{{{ 'online' if {condition} else 'offline' }}}}",
        }
        return {"availability": [{"topic": topics.status}, state_availability], "availability_mode": "all"}

    def build_binary_sensor(name: str, condition: str, device_class: str, **extra_config: object) -> Config:
        return build_state_entity(
            "binary_sensor", name, f"'ON' if {condition} else 'OFF'", device_class=device_class, **extra_config
        )

    def build_image_entity(name: str, leaf: Leaf, content_type: str) -> Config:
        return {
            "platform": "image",
            "name": name,
            "image_topic": topics.get_camera_topic(camera, leaf),
            "content_type": content_type,
        }

    people_availability = build_availability("value_json.people is not none")
    anomaly_availability = build_availability("value_json.anomaly is not none")
    # Alerts and the problem sensor stay available, since they report that a camera is blind.
    components: dict[str, Config] = {
        "alert": {
            "platform": "event",
            "name": "Alert",
            "state_topic": topics.get_camera_topic(camera, "alert"),
            "event_types": list(KINDS),
        },
        "snapshot": build_image_entity("Snapshot", "snapshot", "image/jpeg"),
        "problem": build_binary_sensor(
            "Problem",
            "value_json.watching != 'full'",
            "problem",
            json_attributes_topic=state_topic,
            json_attributes_template="{{ {'reason': value_json.reason} | tojson }}",
        ),
        "reason": build_state_entity(
            "sensor", "Reason", f"(value_json.reason or 'OK')[:{MAX_STATE_LENGTH}]", entity_category="diagnostic"
        ),
        "anomaly": build_state_entity(
            "sensor", "Anomaly score", "value_json.anomaly", state_class="measurement", **anomaly_availability
        ),
    }
    if site.accepts_verdicts:
        # The blueprint's notification buttons publish to this attribute's topic.
        verdict_topic = _to_jinja_literal(topics.get_camera_topic(camera, "set/verdict"))
        components["alert"]["value_template"] = f"{{{{ dict(value_json, verdict_topic={verdict_topic}) | tojson }}}}"
    for kind, kind_spec in KINDS.items():
        if not kind_spec.entities or (kind_spec.required_capability == "detector" and not site.detector):
            continue
        key, count_key = kind_spec.entities
        expression = f"value_json.{count_key}"
        availability = build_availability(f"value_json.{count_key} is not none")
        components[key] = build_binary_sensor(
            key.title(), f"{expression} or '{kind}' in value_json.active", "occupancy", **availability
        )
        components[count_key] = build_state_entity(
            "sensor", count_key.title(), expression, state_class="measurement", **availability
        )
    for key, (name, extra_config) in DIAGNOSTICS.items():
        components[key] = (
            build_state_entity("sensor", name, f"value_json.{key}", entity_category="diagnostic") | extra_config
        )
    for zone in settings.zones:
        condition = f"value_json.zones.get({_to_jinja_literal(zone)})"
        components[f"zone_{slugify(zone)}"] = build_binary_sensor(
            f"{zone} occupancy", condition, "occupancy", **people_availability
        )
        for count_key in ("people", "vehicles") if site.detector else ("people",):
            expression = f"value_json.get('zone_counts', {{}}).get({_to_jinja_literal(zone)}, {{}}).get('{count_key}')"
            components[f"{count_key}_in_zone_{slugify(zone)}"] = build_state_entity(
                "sensor", f"{zone} {count_key}", expression, state_class="measurement", **people_availability
            )
    for line in settings.lines:
        for direction in ("in", "out"):
            total_expression = f"value_json.lines.get({_to_jinja_literal(line)}, {{}}).get('{direction}')"
            components[f"line_{slugify(line)}_{direction}"] = build_state_entity(
                "sensor", f"{line} {direction}", total_expression, state_class="total_increasing", **people_availability
            )
        # Today's counts stay available, since a camera that is dark at night has still counted the day.
        for key, (name, state_class) in DAILY_COUNTS.items():
            expression = f"value_json.get('lines_today', {{}}).get({_to_jinja_literal(line)}, {{}}).get('{key}')"
            components[f"today_{key}_{slugify(line)}"] = build_state_entity(
                "sensor", f"{line} {name}", expression, state_class=state_class
            )
    if settings.animation:
        components["animation"] = build_image_entity("Animation", "animation", "image/gif")
    if site.mqtt.commands:
        components["live"] = build_image_entity("Live picture", "live", "image/jpeg")
        components["show_live"] = {
            "platform": "button",
            "name": "Show live picture",
            "command_topic": topics.get_camera_topic(camera, "set/live"),
        }
        if not settings.model:
            components["confirm_view"] = {
                "platform": "button",
                "name": "Confirm view",
                "command_topic": topics.get_camera_topic(camera, "set/confirm_view"),
                "entity_category": "config",
            }
        components["armed"] = build_state_entity(
            "switch",
            "Armed",
            "'ON' if value_json.armed else 'OFF'",
            command_topic=topics.get_camera_topic(camera, "set/armed"),
        )
        components["sensitivity"] = build_state_entity(
            "number",
            "Sensitivity",
            "value_json.sensitivity",
            command_topic=topics.get_camera_topic(camera, "set/sensitivity"),
            min=0.5,
            max=2,
            step=0.05,
            entity_category="config",
        )
    return components


def _to_jinja_literal(text: str) -> str:
    """Return `text` as a Jinja string literal. Non-ASCII stays unescaped, as Jinja does not join surrogate pairs."""
    return json.dumps(text, ensure_ascii=False)
