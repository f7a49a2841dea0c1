"""`make test-home-assistant`: discovery, the blueprint and the documented automation in a real Home Assistant."""

import json
import re
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import pytest
import yaml

from stillwatch_trainer.loopback import HOST, find_free_port
from tests.helpers.brokers import wait_until
from tests.helpers.cameras import STREAMING_OPTIONS, transcode_for_streaming
from tests.helpers.clips import transcode
from tests.helpers.commands import add_detector, run_daemon, write_site
from tests.helpers.detectors import get_default_detector, make_tiny_detector
from tests.helpers.footage import ROOT as FOOTAGE

ROOT = Path(__file__).parents[2]
PYTHON = ROOT / ".venv-ha/bin/python"
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not PYTHON.exists(), reason="run make test-home-assistant")]
ZONE_NAME = """Tür "{{ 1 }}" 🚪"""


class HomeAssistantClient:
    def __init__(self, process, directory, port):
        self._process = process
        self._directory = directory
        self._port = port

    def get_history(self, entity):
        lines = map(json.loads, (self._directory / "states").read_text().split("\n")[:-1])
        return [(state, attributes) for name, state, attributes in lines if re.fullmatch(entity, name)]

    def wait_for_state(self, entity, *expected_states):
        wait_until(lambda: self.get_history(entity) and self.get_history(entity)[-1][0] in expected_states, 60)

    def fetch_image(self, entity):
        """Return the content type and bytes served at the image URL of `entity`."""
        attributes = wait_until(
            lambda: self.get_history(entity)[-1][0].startswith("20") and self.get_history(entity)[-1][1]
        )
        with urlopen(f"http://{HOST}:{self._port}{attributes['entity_picture']}") as response:
            return response.headers["Content-Type"], response.read()

    def get_notify_calls(self, tag_prefix, phone="phone"):
        return [call for _, call in self.get_history(phone) if call["data"]["tag"].startswith(tag_prefix)]

    def get_notifications(self):
        """Return the tag of each notification, with the bytes of its image."""
        options = [call["data"] for call in self.get_notify_calls("alert")]
        media_directory = self._directory / "media"
        return [
            (option["tag"], (media_directory / option["image"].removeprefix("/media/local/")).read_bytes())
            for option in options
        ]

    def call_service(self, *arguments):
        print(json.dumps(arguments), file=self._process.stdin, flush=True)


def write_automations(directory, cameras, problem_delay_s):
    """Install the blueprint for `cameras` and two phones, and the automation in the documentation."""
    shutil.copytree(ROOT / "home_assistant/blueprints", directory / "blueprints/automation")
    inputs = {
        "alert_entities": [f"event.porch_{camera}_alert" for camera in cameras],
        "problem_entities": [f"binary_sensor.porch_{camera}_problem" for camera in cameras],
        "phones": ["id of a deleted phone", "device id of Phone", "device id of Zoë's tablet"],
        "problem_delay": {"seconds": problem_delay_s},
        "media_directory": str(directory / "media"),
    }
    examples = re.findall(r"```yaml\n(alias:.*?)```", (ROOT / "docs/home-assistant.md").read_text(), re.S)
    automations = [{"use_blueprint": {"path": "stillwatch.yaml", "input": inputs}}, *map(yaml.safe_load, examples)]
    (directory / "automations.yaml").write_text(json.dumps(automations, ensure_ascii=False))


def get_logged_errors(directory):
    return re.findall(r".*(?:[Ee]rror|[Ii]nvalid|[Tt]emplate).*", (directory / "log").read_text())


@contextmanager
def run_home_assistant(directory, broker, cameras=("yard",), problem_delay_s=3600):
    write_automations(directory, cameras, problem_delay_s)
    port = find_free_port()
    (directory / "configuration.yaml").touch()
    command = [PYTHON, Path(__file__).with_name("driver.py"), directory, str(broker.port), str(port)]
    with (
        (directory / "states").open("w") as states_file,
        (directory / "log").open("w") as log_file,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=states_file, stderr=log_file, text=True) as process,
    ):
        try:
            client = HomeAssistantClient(process, directory, port)
            wait_until(lambda: client.get_history("started") or process.poll() is not None)
            assert process.poll() is None, (directory / "log").read_text()
            yield client
        finally:
            process.kill()


def test_entities_are_discovered_fire_once_and_recover_after_a_restart(
    square_directory, loop_clip, tmp_path, broker, rtsp_server
):
    zones = {ZONE_NAME: {"points": [[0, 0], [1, 0], [1, 1], [0, 1]]}}
    yard = {
        "source": rtsp_server.get_url(),
        "model": square_directory / "model",
        "zones": zones,
        "lines": {"door": {"points": [[0.5, 0], [0.5, 1]]}},
    }
    site = write_site(tmp_path, broker.url, {"commands": True}, yard=yard)
    with run_home_assistant(tmp_path, broker) as client, broker.listen() as messages:
        with run_daemon(site):
            client.wait_for_state("binary_sensor.porch_yard_problem", "on")
            client.wait_for_state("sensor.porch_yard_people", "unavailable")
            rtsp_server.publish_clip(loop_clip)
            client.wait_for_state("binary_sensor.porch_yard_problem", "off")
            client.wait_for_state("binary_sensor.porch_yard_tur.*occupancy", "on")
            wait_until(lambda: "Unusual movement" in str(client.get_history("phone")))
            content_type, gif = client.fetch_image("image.porch_yard_animation")
            assert content_type == "image/gif" and len(gif) < 1_000_000
            assert gif.decode("latin-1") in wait_until(lambda: messages.get_payloads("yard/animation"))
            client.wait_for_state("image.porch_yard_live_picture", "unknown")
            client.call_service("button", "press", {"entity_id": "button.porch_yard_show_live_picture"})
            wait_until(lambda: len({state for state, _ in client.get_history("image.porch_yard_live_picture")}) > 5)
            content_type, jpeg = client.fetch_image("image.porch_yard_live_picture")
            assert content_type == "image/jpeg" and jpeg.startswith(b"\xff\xd8")
            client.call_service("test", "people_at_home", {"count": 1})
            client.wait_for_state("switch.porch_yard_armed", "off")
            client.call_service("number", "set_value", {"entity_id": "number.porch_yard_sensitivity", "value": 1.5})
            client.wait_for_state("number.porch_yard_sensitivity", "1.5")
        client.wait_for_state("event.porch_yard_alert", "unavailable")
        # Everyone leaves while the device is off.
        client.call_service("test", "people_at_home", {"count": 0})
        with run_daemon(site) as process:
            client.wait_for_state("binary_sensor.porch_yard_problem", "off")
            client.wait_for_state("switch.porch_yard_armed", "on")
            write_site(tmp_path, broker.url, {"commands": True}, yard={**yard, "zones": {}})
            process.send_signal(signal.SIGHUP)
            client.wait_for_state("binary_sensor.porch_yard_tur.*occupancy", None)
            client.call_service("switch", "turn_off", {"entity_id": "switch.porch_yard_armed"})
            client.wait_for_state("switch.porch_yard_armed", "off")
        fired_ids = {
            attributes["id"] for _, attributes in client.get_history("event.porch_yard_alert") if "id" in attributes
        }
        assert fired_ids == {alert["id"] for alert in messages.get_json_payloads("yard/alert")}
        expected_notifications = []
        for topic, payload in messages:
            if topic.endswith("yard/snapshot"):
                snapshot = payload.encode("latin-1")
            elif topic.endswith("yard/alert"):
                expected_notifications.append((f"alert-{json.loads(payload)['id']}", snapshot))
        assert sorted(client.get_notifications()) == sorted(expected_notifications)
        assert not client.get_history("sensor.porch_yard_frames_(received|analysed)")
        totals = [int(state) for state, _ in client.get_history("sensor.porch_yard_door_in") if state.isdigit()]
        assert totals and totals == sorted(totals)
        assert any(state.startswith("20") for state, _ in client.get_history("image.porch_yard_snapshot"))
    assert not get_logged_errors(tmp_path)


def test_blueprint_serves_two_cameras_and_daily_counts_reset_at_midnight(
    square_directory, loop_clip, tmp_path, broker, rtsp_server
):
    camera = {
        "model": square_directory / "model",
        "animation": False,
        "zones": {ZONE_NAME: {"points": [[0, 0], [1, 0], [1, 1], [0, 1]]}},
        "lines": {"door": {"points": [[0.5, 0], [0.5, 1]], "alert": False}},
    }
    cameras = {name: camera | {"source": rtsp_server.get_url(name)} for name in ("yard", "gate")}
    site = write_site(tmp_path, broker.url, {"commands": True}, **cameras)
    web_url = f"http://{HOST}:{(web_port := find_free_port())}"
    web = json.dumps({"listen": f"{HOST}:{web_port}", "url": web_url})
    site.write_text(f"{site.read_text()}timezone: Asia/Tokyo\nweb: {web}\n")

    def set_clock(local_time):
        offset_s = datetime.fromisoformat(f"{local_time}+09:00").timestamp() - time.time()
        (tmp_path / "clock-step").write_text(str(offset_s))

    def wait_for_daily_counts(in_count, out_count):
        for name, count in {"in": in_count, "out": out_count, "net": in_count - out_count}.items():
            client.wait_for_state(f"sensor.porch_yard_door_{name}_today", str(count))

    def get_totals():
        return messages.get_json_payloads("yard/state")[-1]["lines"]["door"]

    def stream_until_crossing():
        """Stream until the line is crossed, wait until the camera is down, and return the line's totals."""
        initial_totals = get_totals()
        publisher = rtsp_server.publish_clip(loop_clip, "yard")
        wait_until(lambda: get_totals() != initial_totals)
        publisher.kill()
        client.wait_for_state("sensor.porch_yard_tur.*people", "unavailable")
        wait_until(lambda: messages.get_json_payloads("yard/state")[-1]["watching"] == "none")
        return get_totals()

    set_clock("2027-06-01T23:00")
    with run_home_assistant(tmp_path, broker, cameras, problem_delay_s=3) as client, broker.listen() as messages:
        with run_daemon(site):
            wait_for_daily_counts(0, 0)
            gate_publisher = rtsp_server.publish_clip(loop_clip, "gate")
            wait_until(lambda: any(call["title"] == "porch gate" for call in client.get_notify_calls("alert")))
            gate_publisher.kill()
            wait_until(lambda: "the camera is down" in str(client.get_notify_calls("problem-binary_sensor.porch_gate")))
            first_totals = stream_until_crossing()
            wait_for_daily_counts(first_totals["in"], first_totals["out"])
        client.wait_for_state("sensor.porch_yard_door_in_today", "unavailable")
        with run_daemon(site):
            wait_for_daily_counts(first_totals["in"], first_totals["out"])
            set_clock("2027-06-01T23:59:58")
            wait_for_daily_counts(0, 0)
            totals = stream_until_crossing()
            wait_for_daily_counts(totals["in"] - first_totals["in"], totals["out"] - first_totals["out"])

            calls = {call["title"]: call for call in client.get_notify_calls("alert")}
            for name, title, verdict in (("yard", "False", "no"), ("gate", "Right", "yes")):
                options = calls[f"porch {name}"]["data"]
                event_id = options["tag"].removeprefix("alert-")
                [action] = [button["action"] for button in options["actions"] if button["title"] == title]
                client.call_service("test", "tap_action", {"action": action.replace("verdict", "armed")})
                client.call_service("test", "tap_action", {"action": action})
                commands = wait_until(lambda name=name: messages.get_json_payloads(f"porch/{name}/set/verdict"))
                assert commands == [{"id": event_id, "verdict": verdict}]
        alerts = {f"alert-{alert['id']}": alert for alert in messages.get_json_payloads("/alert")}
        assert not messages.get_payloads("gate/set/armed")
        assert "line_crossed" not in {alert["kind"] for alert in alerts.values()}
        for phone in ("phone", "zoe_s_tablet"):
            calls = client.get_notify_calls("alert", phone)
            assert f"Person entered {ZONE_NAME}" in [call["message"] for call in calls]
            for call in calls:
                alert = alerts[call["data"]["tag"]]
                assert call["title"] == f"porch {alert['camera']}"
                assert call["message"].removesuffix(" (late)") == alert["summary"]
                assert call["data"]["url"] == call["data"]["clickAction"] == f"{web_url}/#/event/{alert['id']}"
        people_counts = [state for state, _ in client.get_history("sensor.porch_yard_tur.*people") if state.isdigit()]
        assert max(map(int, people_counts)) > 1
    assert not get_logged_errors(tmp_path)


def test_problem_is_notified_if_it_predates_the_automation_and_when_the_device_goes_offline(
    square_directory, loop_clip, tmp_path, broker, rtsp_server
):
    site = write_site(tmp_path, broker.url, yard={"source": rtsp_server.get_url(), "model": square_directory / "model"})
    with broker.listen() as messages, run_daemon(site) as process:
        wait_until(lambda: "the camera is down" in str(messages.get_payloads("yard/state")))
        with run_home_assistant(tmp_path, broker, problem_delay_s=10) as client:
            [call] = wait_until(lambda: client.get_notify_calls("problem"))
            assert call["title"] == "porch yard"
            assert call["message"].startswith("Not watching in full: the camera is down")
            rtsp_server.publish_clip(loop_clip)
            client.wait_for_state("binary_sensor.porch_yard_problem", "off")
            process.kill()
            wait_until(
                lambda: client.get_notify_calls("problem")[-1]["message"] == "Not watching: the device is offline"
            )
    assert not get_logged_errors(tmp_path)


def test_button_confirms_the_view_of_a_camera_with_no_model(loop_clip, tmp_path, broker, rtsp_server):
    make_tiny_detector(tmp_path / "detector")
    site = write_site(tmp_path, broker.url, {"commands": True}, yard={"source": rtsp_server.get_url()})
    flipped_clip = transcode(loop_clip, tmp_path / "flipped.mp4", transform=np.flipud, options=STREAMING_OPTIONS)
    publisher = rtsp_server.publish_clip(loop_clip)
    with run_home_assistant(tmp_path, broker) as client, run_daemon(add_detector(site, tmp_path / "detector")):
        client.wait_for_state("binary_sensor.porch_yard_problem", "off")
        publisher.kill()
        rtsp_server.publish_clip(flipped_clip)
        wait_until(lambda: "moved" in client.get_history("sensor.porch_yard_reason")[-1][0])
        client.call_service("button", "press", {"entity_id": "button.porch_yard_confirm_view"})
        client.wait_for_state("binary_sensor.porch_yard_problem", "off")


def test_detector_adds_vehicle_and_animal_entities(tmp_path, broker, rtsp_server):
    clips = {
        "road": FOOTAGE.parent / "cameras/cars-overhead/clip.mp4",
        "cellar": next(FOOTAGE.parent.glob("cameras/possum/*.mp4"), None),
    }
    if not all(clip and clip.exists() for clip in clips.values()):
        pytest.skip("the real-camera clips are not installed")
    zones = {"drive": {"points": [[0, 0], [1, 0], [1, 1], [0, 1]]}}
    site = write_site(
        tmp_path, broker.url, **{name: {"source": rtsp_server.get_url(name), "zones": zones} for name in clips}
    )
    site.write_text(site.read_text() + f"detector: {get_default_detector()}")
    with run_home_assistant(tmp_path, broker) as client, run_daemon(site):
        for name, kind in (("road", "vehicle"), ("cellar", "animal")):
            occupancy_entity = f"binary_sensor.porch_{name}_{kind}"
            count_entity = f"sensor.porch_{name}_{kind}s"
            client.wait_for_state(occupancy_entity, "unavailable")
            rtsp_server.publish_clip(transcode_for_streaming(clips[name], tmp_path / f"{name}.mp4"), name)
            client.wait_for_state(occupancy_entity, "on")
            wait_until(lambda entity=count_entity: "1" in [state for state, _ in client.get_history(entity)])
        assert "1" in [state for state, _ in client.get_history("sensor.porch_road_drive_vehicles")]
        assert "1" not in [state for state, _ in client.get_history("sensor.porch_road_drive_people")]
    assert not get_logged_errors(tmp_path)
