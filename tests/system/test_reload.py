"""Reloading of the site file on SIGHUP, with RTSP streams and Mosquitto."""

import json
import signal
import time

import pytest

from tests.helpers.brokers import ReceivedMessages, TestBroker, needs_mosquitto, wait_until
from tests.helpers.cameras import needs_mediamtx
from tests.helpers.commands import run_daemon, write_site
from tests.helpers.detectors import get_default_detector

pytestmark = [pytest.mark.slow, needs_mosquitto, needs_mediamtx]
FULL_FRAME_ZONE = {"points": [[0, 0], [1, 0], [1, 1], [0, 1]]}


def get_latest_state(messages, camera_name):
    """Return the last state of `camera_name`, or an empty dict if there is none or it has been cleared."""
    payloads = messages.get_payloads(f"{camera_name}/state")
    return json.loads(payloads[-1]) if payloads and payloads[-1] else {}


def wait_until_watching(messages, *camera_names):
    wait_until(lambda: all(get_latest_state(messages, name).get("watching") == "full" for name in camera_names))


@pytest.fixture
def camera(square_directory, loop_clip, rtsp_server):
    rtsp_server.publish_clip(loop_clip)
    return {"source": rtsp_server.get_url(), "model": square_directory / "model"}


def test_new_zone_or_invalid_site_file_does_not_interrupt_watching(camera, tmp_path, broker):
    site_path = write_site(tmp_path, broker.url, yard=camera, shed=camera)
    with broker.listen() as messages, run_daemon(site_path) as process:
        wait_until_watching(messages, "yard", "shed")
        wait_until(lambda: get_latest_state(messages, "shed")["source_fps"])
        initial_dropped_count = get_latest_state(messages, "shed")["dropped"]
        start_index = len(messages)
        latencies_s = []
        for zone in ("gate", "path", "lawn"):
            write_site(tmp_path, broker.url, yard={**camera, "zones": {zone: FULL_FRAME_ZONE}}, shed=camera)
            process.send_signal(signal.SIGHUP)
            signal_time_s = time.monotonic()
            wait_until(lambda zone=zone: list(get_latest_state(messages, "yard")["zones"]) == [zone])
            latencies_s.append(round(time.monotonic() - signal_time_s, 2))
        print("Zone reload latencies in seconds:", latencies_s)
        new_messages = ReceivedMessages(messages[start_index:])
        assert {state["watching"] for state in new_messages.get_json_payloads("/state")} == {"full"}

        valid_text = site_path.read_text()
        site_path.write_text(valid_text.replace("zones", "zoness"))
        process.send_signal(signal.SIGHUP)
        wait_until(lambda: "Did you mean zones" in (get_latest_state(messages, "shed")["reason"] or ""))
        alert_count = len(messages.get_json_payloads("yard/alert"))
        wait_until(
            lambda: any("lawn" in alert["zones"] for alert in messages.get_json_payloads("yard/alert")[alert_count:])
        )
        site_path.write_text(valid_text)
        process.send_signal(signal.SIGHUP)
        wait_until_watching(messages, "yard", "shed")

        new_messages = ReceivedMessages(messages[start_index:])
        assert "none" not in {state["watching"] for state in new_messages.get_json_payloads("/state")}
        assert not new_messages.get_payloads("status")
        assert get_latest_state(messages, "shed")["dropped"] == initial_dropped_count
        process.terminate()
        assert process.wait(30) == 0
    for name in ("yard", "shed"):
        events = messages.get_json_payloads(f"{name}/events")
        assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
        assert len(events) == 2 * len({event["id"] for event in events})


def test_detector_only_camera_applies_new_zone_without_interruption(camera, tmp_path, broker):
    def write_settings(**settings):
        site_path = write_site(tmp_path, broker.url, yard={"source": camera["source"], **settings})
        site_path.write_text(site_path.read_text() + f"detector: {get_default_detector()}")
        return site_path

    with broker.listen() as messages, run_daemon(write_settings()) as process:
        wait_until_watching(messages, "yard")
        state_count = len(messages.get_payloads("yard/state"))
        write_settings(zones={"gate": FULL_FRAME_ZONE})
        process.send_signal(signal.SIGHUP)
        wait_until(lambda: "zone_entered" in [alert["kind"] for alert in messages.get_json_payloads("yard/alert")])
        assert "none" not in [state["watching"] for state in messages.get_json_payloads("yard/state")[state_count:]]


def test_reload_adds_and_removes_cameras_and_switches_broker(camera, rtsp_server, tmp_path, broker):
    unauthorised_camera = {**camera, "source": rtsp_server.get_url(password="wrong")}
    site_path = write_site(tmp_path, broker.url, yard=camera, shed=unauthorised_camera)
    with broker.listen("#") as messages, run_daemon(site_path) as process:

        def reload_site(url=broker.url, **cameras):
            write_site(tmp_path, url, **cameras)
            process.send_signal(signal.SIGHUP)

        def count_status_changes():
            return (tmp_path / "daemon.log").read_text().count("yard: watching")

        wait_until(
            lambda: "password" in str(get_latest_state(messages, "shed")) and messages.get_json_payloads("yard/events")
        )
        reload_site(shed=camera, gate=camera)
        wait_until_watching(messages, "shed", "gate")
        cleared_topics = ("yard/state", "stillwatch_porch_yard/config")
        wait_until(lambda: all(not messages.get_payloads(topic)[-1] for topic in cleared_topics))
        reload_site(yard=camera)
        wait_until_watching(messages, "yard")
        with TestBroker(tmp_path) as new_broker, new_broker.listen() as new_broker_messages:
            status_change_count = count_status_changes()
            reload_site(new_broker.url, yard=camera)
            wait_until(
                lambda: (
                    new_broker_messages.get_json_payloads("yard/events")
                    and messages.get_payloads("porch/status")[-1] == "offline"
                )
            )
            assert count_status_changes() == status_change_count
            site_path.write_text(site_path.read_text().replace("porch", "patio"))
            process.send_signal(signal.SIGHUP)
            wait_until(lambda: "Restart the daemon" in str(get_latest_state(new_broker_messages, "yard")))
    events = messages.get_json_payloads("yard/events") + new_broker_messages.get_json_payloads("yard/events")
    sequence_numbers = {event["seq"] for event in events}
    assert sequence_numbers == set(range(1, max(sequence_numbers) + 1))
