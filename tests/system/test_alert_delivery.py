"""Alert delivery by the daemon, with a real stream and Mosquitto: outages, arming and packet size limits."""

import io
import time

import av
import cv2
import numpy as np
import pytest
from paho.mqtt.publish import single

from stillwatch_trainer.loopback import HOST
from tests.helpers.brokers import TestBroker, needs_mosquitto, wait_until
from tests.helpers.cameras import needs_mediamtx, transcode_for_streaming
from tests.helpers.clips import transcode
from tests.helpers.commands import add_detector, run_daemon, write_site
from tests.helpers.detectors import get_default_detector
from tests.helpers.everyday import FULL_FRAME_ZONES, needs_cameras
from tests.helpers.everyday import ROOT as CAMERA_ROOT

pytestmark = [pytest.mark.slow, needs_mosquitto, needs_mediamtx]


def decode_jpeg(payload):
    return cv2.imdecode(np.frombuffer(payload.encode("latin-1"), np.uint8), cv2.IMREAD_COLOR)


def test_open_event_alerts_after_a_long_outage_and_a_dropped_alert_starts_no_cooldown(
    square_directory, loop_clip, rtsp_server, tmp_path
):
    covered_clip = transcode(
        square_directory / "escape.mp4", tmp_path / "grey.mp4", transform=lambda bgr: np.full_like(bgr, 120)
    )
    rtsp_server.publish_clip(transcode_for_streaming(covered_clip, tmp_path / "covered.mp4"), "covered")
    rtsp_server.publish_clip(loop_clip, "yard")
    broker = TestBroker(tmp_path)
    site = write_site(
        tmp_path,
        broker.url,
        covered={"source": rtsp_server.get_url("covered"), "model": square_directory / "model"},
        yard={
            "source": rtsp_server.get_url("yard"),
            "model": square_directory / "model",
            "kinds": {"anomaly": {"cooldown_s": 300}},
        },
    )
    log_path = tmp_path / "daemon.log"
    with run_daemon(site):
        wait_until(lambda: all(text in log_path.read_text() for text in ("covered: view_changed", "yard: anomaly")))
        time.sleep(32)
        with broker, broker.listen() as messages:
            wait_until(
                lambda: (
                    messages.get_payloads("covered/alert") and "anomaly" in str(messages.get_payloads("yard/alert"))
                ),
                30,
            )
    [alert] = messages.get_json_payloads("covered/alert")
    assert (alert["kind"], alert["late"]) == ("view_changed", True)
    assert np.median(decode_jpeg(messages.get_payloads("covered/snapshot")[0])) == pytest.approx(120, abs=10)
    assert [alert["kind"] for alert in messages.get_json_payloads("yard/alert")].count("anomaly") == 1
    first_anomaly = next(event for event in messages.get_json_payloads("yard/events") if event["kind"] == "anomaly")
    assert any(first_anomaly["id"] in line and "did not alert" in line for line in log_path.read_text().splitlines())


def test_person_already_in_a_zone_alerts_when_the_camera_is_armed(square_directory, rtsp_server, tmp_path, broker):
    yard = {"source": rtsp_server.get_url(), "model": square_directory / "model", "zones": FULL_FRAME_ZONES}
    site = write_site(tmp_path, broker.url, {"commands": True}, yard=yard)
    with broker.listen() as messages, run_daemon(site):
        wait_until(lambda: messages.get_payloads("status"))
        single("stillwatch/porch/yard/set/armed", "OFF", hostname=HOST, port=broker.port)
        wait_until(lambda: not messages.get_json_payloads("yard/state")[-1]["armed"])
        rtsp_server.publish_clip(transcode_for_streaming(square_directory / "ordinary.mp4", tmp_path / "ordinary.mp4"))
        wait_until(lambda: "zone_entered" in messages.get_json_payloads("yard/state")[-1]["active"])
        earlier_ids = {event["id"] for event in messages.get_json_payloads("yard/events")}
        assert not messages.get_payloads("yard/alert")
        single("stillwatch/porch/yard/set/armed", "ON", hostname=HOST, port=broker.port)
        alert = wait_until(lambda: messages.get_json_payloads("yard/alert"), 10)[0]
    assert alert["id"] in earlier_ids
    assert (alert["kind"], alert["late"]) == ("zone_entered", False)


@pytest.mark.parametrize("max_packet_size", [131072, 12000])
def test_images_fit_the_announced_maximum_packet_size(
    square_directory, loop_clip, rtsp_server, tmp_path, max_packet_size
):
    rtsp_server.publish_clip(loop_clip)
    with (
        TestBroker(tmp_path, f"allow_anonymous true\nmax_packet_size {max_packet_size}") as broker,
        broker.listen() as messages,
        run_daemon(
            write_site(
                tmp_path, broker.url, yard={"source": rtsp_server.get_url(), "model": square_directory / "model"}
            )
        ),
    ):
        wait_until(lambda: messages.get_payloads("yard/animation") or "offline" in messages.get_payloads("status"))
        assert messages.get_payloads("status") == ["online"]
    assert messages.get_payloads("yard/alert")
    assert all(decode_jpeg(payload).size for payload in messages.get_payloads("yard/snapshot"))
    with av.open(io.BytesIO(messages.get_payloads("yard/animation")[0].encode("latin-1"))) as gif:
        assert len(list(gif.decode(video=0))) >= 12


@needs_cameras
def test_vehicle_does_not_suppress_the_person_who_gets_out(tmp_path, broker):
    kinds = {"zone_entered": {"labels": ["person", "vehicle"]}}
    yard = {"source": CAMERA_ROOT / "car-park/getout.mp4", "zones": FULL_FRAME_ZONES, "kinds": kinds}
    site = add_detector(write_site(tmp_path, broker.url, yard=yard), get_default_detector())
    with broker.listen() as messages, run_daemon(site) as process:
        assert process.wait(180) == 0
    assert [alert["label"] for alert in messages.get_json_payloads("yard/alert")] == ["vehicle", "person"]
