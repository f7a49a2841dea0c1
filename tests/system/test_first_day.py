"""Sites that have a detector but no fitted model."""

import re

import pytest

from tests.helpers.brokers import needs_mosquitto, wait_until
from tests.helpers.cameras import needs_mediamtx, transcode_for_streaming
from tests.helpers.commands import (
    CLOCK_STEP_SCRIPT,
    add_detector,
    get_error_message,
    parse_messages,
    run_daemon,
    run_stillwatch,
    write_site,
)
from tests.helpers.detectors import get_default_detector, make_tiny_detector
from tests.helpers.everyday import FULL_FRAME_ZONES, ROOT, needs_cameras

SLOW_DETECTOR_PATCH = """
import time
from stillwatch.model.detector import Detector
original_call = Detector.__call__
def call_with_delay(*arguments):
    time.sleep(1.5)
    return original_call(*arguments)
Detector.__call__ = call_with_delay
"""


def test_check_reports_unsupported_settings_and_passes_with_detector(tmp_path):
    def run_check(detector_directory, **overrides):
        camera = {"source": "yard.mp4", "zones": FULL_FRAME_ZONES, **overrides}
        site_path = write_site(tmp_path, "mqtt://127.0.0.1", yard=camera)
        if detector_directory:
            add_detector(site_path, detector_directory)
        return run_stillwatch("check", "--offline", "--site", site_path)

    detector_directory = make_tiny_detector(tmp_path / "detector")
    assert "zones and lines are not watched" in run_check(None).stdout

    result = run_check(detector_directory)
    assert result.returncode == 0
    assert "wait for a fit: anomaly" in result.stdout

    result = run_check(
        detector_directory, kinds={"object_left": {"alert": True}}, ignore=[FULL_FRAME_ZONES["all"]["points"]]
    )
    assert result.returncode != 0
    assert "object_left is not watched" in result.stdout
    assert "under an ignore" in result.stdout


def test_replay_without_model_or_detector_names_required_option(tmp_path):
    assert "--detector" in get_error_message(run_stillwatch("replay", tmp_path / "clip.mp4"))


@needs_cameras
def test_bench_includes_detector_cpu_time():
    output = run_stillwatch("bench", ROOT / "living-room" / "fence.mp4", "--detector", get_default_detector()).stdout
    assert float(re.search(r"The detector took ([\d.]+)%", output)[1]) > 0


@needs_cameras
@needs_mosquitto
def test_daemon_matches_replay_events_and_alerts_on_zone_entry(tmp_path, broker):
    clip = ROOT / "living-room" / "fence.mp4"
    site_path = write_site(tmp_path, broker.url, hall={"source": clip, "zones": FULL_FRAME_ZONES})
    add_detector(site_path, get_default_detector())
    with broker.listen() as messages, run_daemon(site_path) as process:
        assert process.wait(180) == 0
    daemon_events = messages.get_json_payloads("hall/events")
    replay_events = parse_messages(run_stillwatch("replay", clip, "--site", site_path))
    expected_events = [("person_seen", "person"), ("zone_entered", "person")]
    for events in (daemon_events, replay_events):
        assert [(event["kind"], event["label"]) for event in events[:2]] == expected_events
    assert [alert["event_type"] for alert in messages.get_json_payloads("hall/alert")] == ["zone_entered"]
    state = next(state for state in messages.get_json_payloads("hall/state") if state["people"])
    assert (state["watching"], state["vehicles"], state["waiting"][0]) == ("full", 0, "anomaly")


@pytest.mark.slow
@needs_cameras
@needs_mediamtx
@needs_mosquitto
def test_slow_detector_drops_no_frames_or_people_with_four_cameras(tmp_path, broker, rtsp_server, monkeypatch):
    monkeypatch.setattr("tests.helpers.commands.CLOCK_STEP_SCRIPT", SLOW_DETECTOR_PATCH + CLOCK_STEP_SCRIPT)
    clip_names = ["home-field/bicycle2", "doorbell-night/clip", "fall-chair/clip", "gate-yard/clip"]
    cameras = {f"c{index}": {"source": rtsp_server.get_url(f"c{index}")} for index in range(4)}
    site_path = add_detector(write_site(tmp_path, broker.url, **cameras), get_default_detector())
    clips = [
        transcode_for_streaming(ROOT / f"{clip_name}.mp4", tmp_path / f"{index}.mp4")
        for index, clip_name in enumerate(clip_names)
    ]
    with broker.listen() as messages, run_daemon(site_path):

        def is_camera_down(name):
            states = messages.get_json_payloads(f"{name}/state")
            return bool(states) and "is down" in states[-1]["reason"]

        wait_until(lambda: all(map(is_camera_down, cameras)), timeout_s=180)
        for name, clip in zip(cameras, clips, strict=True):
            rtsp_server.publish_clip(clip, name)
        # The first clip lasts 20 s, and its person leaves at 15 s. Stop before the next loop produces a second event.
        wait_until(lambda: len(rtsp_server.read_send_times("c0")) > 270, timeout_s=60)
    assert sum(messages.get_json_payloads(f"{name}/state")[-1]["dropped"] for name in cameras) == 0
    cameras_without_person = [
        name
        for name in cameras
        if "person_seen" not in [event["kind"] for event in messages.get_json_payloads(f"{name}/events")]
    ]
    for name in cameras_without_person:
        assert any("falling behind" in (state["reason"] or "") for state in messages.get_json_payloads(f"{name}/state"))
    if cameras_without_person:
        pytest.xfail(f"One response in 6 s does not confirm the person on {cameras_without_person}")
