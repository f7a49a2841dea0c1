"""The daemon and the `check` and `record` commands with live camera sources."""

import os
import signal
from urllib.parse import quote

import cv2
import numpy as np
import pytest

from stillwatch.video.files import open_clip
from stillwatch_trainer.loopback import find_free_port
from stillwatch_trainer.synthetic.crowds import create_escaping_crowd
from stillwatch_trainer.synthetic.figures import Appearance
from stillwatch_trainer.synthetic.scene import Scene
from tests.helpers.brokers import needs_mosquitto, wait_until
from tests.helpers.cameras import PASSWORD, install_fake_rpicam, needs_mediamtx, serve_mjpeg, transcode_for_streaming
from tests.helpers.commands import get_error_message, parse_messages, run_daemon, run_stillwatch, write_site
from tests.helpers.scripts import make_actor

pytestmark = [needs_mediamtx, needs_mosquitto]


def get_latest_state(messages, camera_name):
    return (messages.get_json_payloads(f"{camera_name}/state") or [{"watching": None, "reason": ""}])[-1]


def has_anomaly_alert(messages, camera_name):
    return any(alert["event_type"] == "anomaly" for alert in messages.get_json_payloads(f"{camera_name}/alert"))


def get_relative_times_s(events, kind):
    """Return the sorted `raised_s` of the events of `kind`, relative to the first of all `events`."""
    return sorted(event["raised_s"] - events[0]["raised_s"] for event in events if event["kind"] == kind)


def read_luma_planes(path):
    return [decoded_frame.frame.luma.tobytes() for decoded_frame in open_clip(path)]


@pytest.mark.slow
def test_rtsp_stream_produces_same_events_as_replay(square_directory, tmp_path, broker, rtsp_server):
    actors = create_escaping_crowd(6, 5, seed=2)
    for actor in actors:
        actor.path[:, 0] += 6
    clip = transcode_for_streaming(Scene(26, actors).save(tmp_path / "synthetic.mp4"), tmp_path / "clip.mp4")
    model_directory = square_directory / "model"
    replay_events = parse_messages(run_stillwatch("replay", clip, "--model", model_directory))
    site_path = write_site(tmp_path, broker.url, yard={"source": rtsp_server.get_url(), "model": model_directory})
    with broker.listen() as messages, run_daemon(site_path):
        wait_until(lambda: "is down" in get_latest_state(messages, "yard")["reason"])
        rtsp_server.publish_clip(clip)
        wait_until(lambda: len(rtsp_server.read_send_times()) > 270)
    live_events = messages.get_json_payloads("yard/events")
    live_phases = sorted((event["kind"], event["phase"]) for event in live_events)
    replay_phases = sorted((event["kind"], event["phase"]) for event in replay_events)
    assert live_phases == replay_phases
    for kind in {event["kind"] for event in live_events}:
        assert np.allclose(
            get_relative_times_s(live_events, kind), get_relative_times_s(replay_events, kind), atol=0.45
        )


def test_every_source_type_alerts_and_failing_cameras_report_reason(
    square_directory, loop_clip, tmp_path, broker, rtsp_server
):
    rtsp_server.publish_clip(loop_clip)
    model_settings = {"model": square_directory / "model"}
    with serve_mjpeg(loop_clip) as mjpeg_url, broker.listen() as messages:
        working_cameras = {
            "tcp": {"source": rtsp_server.get_url(), **model_settings},
            "udp": {"source": rtsp_server.get_url(password=quote(PASSWORD)), "transport": "UDP", **model_settings},
            "http": {"source": mjpeg_url, **model_settings},
            "pi": {"source": "rpicam", **model_settings},
        }
        failing_cameras = {
            "closed_port": {"source": f"rtsp://admin:{PASSWORD}@127.0.0.1:{find_free_port()}/a", **model_settings},
            "unauthorised": {"source": rtsp_server.get_url(password="wrong"), **model_settings},
            "usb": {"source": "/dev/video99", **model_settings},
            "missing_model": {"source": rtsp_server.get_url(), "model": tmp_path},
        }
        expected_reasons = {
            "closed_port": "Connection refused",
            "unauthorised": "password",
            "usb": "No such file",
            "missing_model": "No model",
        }
        site_path = write_site(tmp_path, broker.url, **working_cameras, **failing_cameras)
        with run_daemon(site_path, PATH=install_fake_rpicam(tmp_path, loop_clip)) as process:
            wait_until(lambda: all(has_anomaly_alert(messages, name) for name in working_cameras))
            for name, expected_reason in expected_reasons.items():
                assert expected_reason in get_latest_state(messages, name)["reason"]
            process.send_signal(signal.SIGTERM)
            assert process.wait(5) == 0
    output = (tmp_path / "daemon.log").read_text() + str(messages)
    assert PASSWORD not in output
    assert quote(PASSWORD) not in output


def test_alert_is_published_once_after_masked_snapshot_and_saves_clip(
    square_directory, loop_clip, tmp_path, broker, rtsp_server
):
    rtsp_server.publish_clip(loop_clip)
    camera = {"source": rtsp_server.get_url(), "model": square_directory / "model"}
    cameras = {
        "masked": {**camera, "privacy": [[[0, 0], [0.3, 0], [0.3, 0.3], [0, 0.3]]]},
        "recorded": {**camera, "clips": {"after_s": 1}},
    }
    with broker.listen() as messages, run_daemon(write_site(tmp_path, broker.url, **cameras)):
        wait_until(
            lambda: sum(event["kind"] == "person_runs" for event in messages.get_json_payloads("masked/events")) > 6
        )
        wait_until(lambda: has_anomaly_alert(messages, "masked") and has_anomaly_alert(messages, "recorded"))
    alert_kinds = sorted(alert["event_type"] for alert in messages.get_json_payloads("masked/alert"))
    assert alert_kinds == ["anomaly", "person_runs"]
    camera_messages = [
        (topic, payload) for topic, payload in messages if topic.endswith(("masked/alert", "masked/snapshot"))
    ]
    first_alert_index = [topic.endswith("alert") for topic, _ in camera_messages].index(True)
    topic, jpeg = camera_messages[first_alert_index - 1]
    assert topic.endswith("snapshot")
    image = cv2.imdecode(np.frombuffer(jpeg.encode("latin-1"), np.uint8), cv2.IMREAD_GRAYSCALE)
    assert np.median(image[:100, :140]) < 3 < np.median(image[200:])
    assert len(list(open_clip(min(tmp_path.glob("clips/recorded/*.mp4"))))) > 10


def test_check_reports_failures_and_record_copies_packets_without_reencoding(
    square_directory, loop_clip, tmp_path, broker, rtsp_server
):
    rtsp_server.publish_clip(loop_clip)
    valid_camera = {"source": rtsp_server.get_url(), "model": square_directory / "model"}
    invalid_camera = {"source": rtsp_server.get_url(password="wrong"), "model": "missing"}
    site_path = write_site(tmp_path, broker.url, yard=valid_camera, porch=invalid_camera)
    with broker.listen() as messages:
        result = run_stillwatch("check", "--site", site_path)
    assert "2 of the checks failed" in get_error_message(result)
    assert not messages.get_payloads("status")
    assert "ok    yard, camera: h264, 480x360, 10 frames" in result.stdout
    assert "username and password" in result.stdout

    output_path = tmp_path / "a.mp4"
    result = run_stillwatch("record", "--site", site_path, "--camera", "yard", "--minutes", 0.06, "--out", output_path)
    assert result.returncode == 0, result.stderr
    recorded_planes = read_luma_planes(output_path)
    assert len(recorded_planes) > 20
    assert set(recorded_planes) <= set(read_luma_planes(loop_clip))

    result = run_stillwatch("record", "--site", site_path, "--camera", "porch", "--out", tmp_path / "b.mp4")
    assert "Cannot read porch" in get_error_message(result)
    assert not (tmp_path / "b.mp4").exists()


@pytest.mark.slow
def test_record_active_omits_intervals_without_motion(square_directory, tmp_path, broker, rtsp_server):
    actors = create_escaping_crowd(6, 1, seed=2)
    for actor in actors:
        actor.path[:, 0] += 24
    clip = transcode_for_streaming(Scene(40, actors).save(tmp_path / "synthetic.mp4"), tmp_path / "clip.mp4")
    rtsp_server.publish_clip(clip)
    site_path = write_site(tmp_path, broker.url, yard={"source": rtsp_server.get_url()})
    result = run_stillwatch("record", "--site", site_path, "--active", "--minutes", 0.45, "--out", tmp_path / "a.mkv")
    result.check_returncode()
    frame_intervals_s = np.diff([frame.time_s for frame in open_clip(tmp_path / "a.mkv")])
    assert frame_intervals_s.max() > 5
    assert np.count_nonzero(frame_intervals_s > 0.2) == 1


@pytest.mark.slow
def test_local_camera_can_be_recorded_while_daemon_uses_it(square_directory, loop_clip, tmp_path, broker):
    search_path = install_fake_rpicam(tmp_path, loop_clip)
    site_path = write_site(tmp_path, broker.url, pi={"source": "rpicam", "model": square_directory / "model"})
    environment = {**os.environ, "PATH": search_path, "STATE_DIRECTORY": str(tmp_path)}
    output_path = tmp_path / "a.mp4"
    with broker.listen() as messages, run_daemon(site_path, PATH=search_path):
        wait_until(lambda: get_latest_state(messages, "pi")["watching"] == "full")
        result = run_stillwatch("record", "--site", site_path, "--minutes", 0.05, "--out", output_path, env=environment)
        assert result.returncode == 0, result.stderr
        assert "ok    pi, camera: in use" in run_stillwatch("check", "--site", site_path, env=environment).stdout
    assert 25 < len(list(open_clip(output_path))) < 45
    assert all("down" not in (state["reason"] or "") for state in messages.get_json_payloads("pi/state"))


@pytest.mark.slow
def test_loitering_track_persists_across_reconnection(square_directory, tmp_path, broker, rtsp_server):
    scene = Scene(8, [make_actor(Appearance(), 0, (0.0, 20.0), (1.0, 20.0), (0.0, 20.0), 9.0)])
    clip = transcode_for_streaming(scene.save(tmp_path / "synthetic.mp4"), tmp_path / "clip.mp4")
    camera = {
        "source": rtsp_server.get_url(),
        "model": square_directory / "model",
        "zones": {"all": {"points": [[0, 0], [1, 0], [1, 1], [0, 1]]}},
        "kinds": {"loitering": {"after_s": 12}},
    }
    publisher = rtsp_server.publish_clip(clip)
    with broker.listen() as messages, run_daemon(write_site(tmp_path, broker.url, yard=camera)):
        wait_until(lambda: get_latest_state(messages, "yard").get("zones") == {"all": 1})
        publisher.kill()
        wait_until(lambda: "is down" in (get_latest_state(messages, "yard")["reason"] or ""))
        rtsp_server.publish_clip(clip)
        wait_until(lambda: "loitering" in get_latest_state(messages, "yard")["active"])
    event_kinds = [event["kind"] for event in messages.get_json_payloads("yard/events")]
    assert event_kinds == ["person_seen", "zone_entered", "loitering"]
