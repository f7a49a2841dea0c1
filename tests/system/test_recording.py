"""Decodability of recordings and clips after an interruption or a late first key frame."""

import os
import resource
import signal
import subprocess
import sys

import pytest

from stillwatch.video.feed import OPEN_TIMEOUT_S
from stillwatch.video.files import open_clip
from tests.helpers.brokers import needs_mosquitto, wait_until
from tests.helpers.commands import get_error_message, run_daemon, run_stillwatch, write_site
from tests.helpers.faulty_camera import serve_faulty_camera

UNUSED_BROKER_URL = "mqtt://127.0.0.1:1"


def read_luma_planes(path):
    return [decoded_frame.frame.luma.tobytes() for decoded_frame in open_clip(path)]


@pytest.mark.parametrize("filename", ["a.mp4", pytest.param("a.mkv", marks=pytest.mark.slow)])
@pytest.mark.parametrize("stop_signal", [signal.SIGKILL, pytest.param(signal.SIGHUP, marks=pytest.mark.slow)])
def test_interrupted_recording_is_decodable(loop_clip, tmp_path, filename, stop_signal):
    sent_indices = []

    def record_timestamp_s(frame_index):
        sent_indices.append(frame_index)
        return frame_index / 10

    with serve_faulty_camera(loop_clip, get_timestamp_s=record_timestamp_s) as url:
        site_path = write_site(tmp_path, UNUSED_BROKER_URL, yard={"source": url})
        process = subprocess.Popen(
            [sys.executable, "-m", "stillwatch", "record", "--site", site_path, "--out", tmp_path / filename],
            preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
        )
        wait_until(lambda: sent_indices and sent_indices[-1] >= 35)
        process.send_signal(stop_signal)
        assert process.wait(10) == (0 if stop_signal == signal.SIGHUP else -stop_signal)
    assert len(list(open_clip(tmp_path / filename))) >= 25


@pytest.mark.parametrize("filename", ["a.mp4", pytest.param("a.mkv", marks=pytest.mark.slow)])
def test_full_disk_ends_recording_and_preserves_partial_file(loop_clip, tmp_path, filename):
    max_file_bytes = loop_clip.stat().st_size // 4
    with serve_faulty_camera(loop_clip) as url:
        site_path = write_site(tmp_path, UNUSED_BROKER_URL, yard={"source": url})
        arguments = "record", "--site", site_path, "--out", tmp_path / filename
        result = run_stillwatch(
            *arguments,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes)),
            env={**os.environ, "PYTHONDONTWRITEBYTECODE": "1"},
        )
    assert "is kept" in get_error_message(result)
    assert len(list(open_clip(tmp_path / filename))) >= 10


@pytest.mark.slow
@pytest.mark.parametrize("filename", ["a.mp4", "a.mkv"])
def test_stream_with_parameter_sets_only_in_late_keyframe_is_recorded(loop_clip, tmp_path, filename):
    with serve_faulty_camera(loop_clip, keyframe_delay_s=9) as url:
        site_path = write_site(tmp_path, UNUSED_BROKER_URL, yard={"source": url})
        result = run_stillwatch("record", "--site", site_path, "--minutes", 0.05, "--out", tmp_path / filename)
    assert result.returncode == 0, result.stderr
    recorded_planes = read_luma_planes(tmp_path / filename)
    assert len(recorded_planes) > 20
    assert recorded_planes == read_luma_planes(loop_clip)[: len(recorded_planes)]


@pytest.mark.slow
@needs_mosquitto
@pytest.mark.parametrize("keyframe_delay_s", [9, 40])
def test_late_keyframe_is_reported_and_clips_are_decodable(
    square_directory, loop_clip, tmp_path, broker, keyframe_delay_s
):
    with serve_faulty_camera(loop_clip, keyframe_delay_s=keyframe_delay_s) as url, broker.listen() as messages:
        camera = {"source": url, "model": square_directory / "model", "clips": {"after_s": 1}}
        site_path = write_site(tmp_path, broker.url, yard=camera)
        with run_daemon(site_path) as process:
            check_result = run_stillwatch("check", "--site", site_path)
            wait_until(lambda: messages.get_payloads("yard/alert"), timeout_s=40)
            process.terminate()
            process.wait(10)
    assert len(list(open_clip(min(tmp_path.glob("clips/yard/*.mp4"))))) > 10
    reasons = " ".join(state["reason"] or "" for state in messages.get_json_payloads("yard/state"))
    assert check_result.returncode == 0
    assert "down" not in reasons
    # A shorter delay elapses during FFmpeg's probing, while the camera is reported as starting.
    if keyframe_delay_s >= OPEN_TIMEOUT_S:
        assert "I-frame) interval" in reasons
        assert "I-frame) interval" in check_result.stdout
