"""Static checks of the discovery config. `tests/home_assistant` runs it, with the blueprint."""

import json

import jinja2
import pytest

from stillwatch.config.site import Site
from stillwatch.daemon.status import CameraStatus
from stillwatch.mqtt.entities import build_device_config
from stillwatch.vision.kinds import LABELS
from stillwatch.vision.result import FrameResult


def build_components(camera=(), mqtt=(), **settings):
    cameras = {"yard": {"source": "a.mp4", **dict(camera)}}
    site = Site(device="porch", mqtt={"url": "mqtt://127.0.0.1", **dict(mqtt)}, cameras=cameras, **settings)
    return build_device_config(site, "yard")["components"]


def render_value(component, payload):
    return jinja2.Template(component["value_template"]).render(value_json=json.loads(payload))


def test_only_the_frame_rate_sensors_are_disabled_by_default():
    components = build_components()
    disabled_keys = {key for key, component in components.items() if not component.get("enabled_by_default", True)}
    assert disabled_keys == {"source_fps", "analysed_fps"}


def test_zone_has_separate_counts_of_people_and_vehicles():
    components = build_components({"zones": {"drive": {"points": [[0, 0], [1, 0], [1, 1]]}}}, detector="detector")
    status = CameraStatus("yard", list, lambda: None)
    status.set_layout(["drive"], {})
    counts = {"drive": {"person": 1, "vehicle": 2, "animal": 0}}
    status.record_result(FrameResult(watching="full", tracks=(), labels=LABELS, zone_labels=counts))
    state, readings = status.get_state()
    sensors = {component["name"]: component for component in components.values()}
    values = [render_value(sensors[name], state.build_payload(readings)) for name in ("drive people", "drive vehicles")]
    assert values == ["1", "2"]


def test_alert_entity_names_the_verdict_topic():
    attributes = json.loads(render_value(build_components(mqtt={"commands": True})["alert"], '{"id": "a"}'))
    assert attributes == {"id": "a", "verdict_topic": "stillwatch/porch/yard/set/verdict"}


@pytest.mark.parametrize("settings", [{}, {"history": False, "mqtt": {"commands": True}}])
def test_alert_entity_has_no_verdict_topic_if_verdicts_are_refused(settings):
    assert "value_template" not in build_components(**settings)["alert"]
