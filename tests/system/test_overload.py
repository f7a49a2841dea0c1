"""Load shedding when ten cameras require 1.5 times the CPU time that is available to the daemon."""

import os
import signal
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.helpers.brokers import ReceivedMessages, needs_mosquitto, wait_until
from tests.helpers.cameras import needs_mediamtx
from tests.helpers.commands import run_daemon, write_site

pytestmark = [pytest.mark.slow, needs_mediamtx, needs_mosquitto]
OVERLOAD_FACTOR = 1.5


def read_cpu_time_s(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


def throttle_process(process, max_cores, duration_s):
    """Limit `process` to `max_cores` for `duration_s`, to simulate a slower board. Return its mean usage in cores."""
    start_s = time.monotonic()
    initial_cpu_time_s = read_cpu_time_s(process)
    while (elapsed_s := time.monotonic() - start_s) < duration_s:
        is_over_budget = read_cpu_time_s(process) - initial_cpu_time_s > max_cores * elapsed_s
        process.send_signal(signal.SIGSTOP if is_over_budget else signal.SIGCONT)
        time.sleep(0.02)
    return (read_cpu_time_s(process) - initial_cpu_time_s) / duration_s


@contextmanager
def run_cameras(directory, broker, camera, camera_count):
    """Run a daemon with `camera_count` copies of `camera`. Once all have started, yield (process, messages, names)."""
    names = [f"{directory.name}{index}" for index in range(camera_count)]
    directory.mkdir()
    site_path = write_site(directory, broker.url, **dict.fromkeys(names, camera))
    with broker.listen() as messages, run_daemon(site_path) as process:

        def has_started(name):
            states = messages.get_payloads(f"{name}/state")
            return bool(states) and "starting" not in states[-1]

        wait_until(lambda: all(map(has_started, names)))
        yield process, messages, names


def test_at_least_half_of_cameras_raise_events_and_blind_cameras_report_overload(
    square_directory, loop_clip, tmp_path, broker, rtsp_server
):
    rtsp_server.publish_clip(loop_clip)
    camera = {"source": rtsp_server.get_url(), "model": square_directory / "model"}
    # Calibrate with half of the cameras, so that the measurement does not saturate a machine that has other load.
    with run_cameras(tmp_path / "calibration", broker, camera, camera_count=5) as (process, messages, names):
        required_cores = 2 * throttle_process(process, os.cpu_count(), duration_s=12)
        has_dropped_frames = any(state["dropped"] for state in messages.get_json_payloads("state"))
        assert not has_dropped_frames, "frames were dropped during calibration; the machine's load is too high"
    allowed_cores = required_cores / OVERLOAD_FACTOR
    with run_cameras(tmp_path / "camera", broker, camera, camera_count=10) as (process, messages, names):
        throttle_process(process, allowed_cores, duration_s=30)
        start_index = len(messages)
        used_cores = throttle_process(process, allowed_cores, duration_s=36)
        steady_state_messages = ReceivedMessages(messages[start_index:])
    states = {name: steady_state_messages.get_json_payloads(f"{name}/state") for name in names}
    rates_fps = {name: min(state["analysed_fps"] for state in states[name]) for name in names}
    watched_names = [name for name in names if rates_fps[name] >= 3]
    print(f"Cores: {required_cores:.2f} required, {allowed_cores:.2f} allowed, {used_cores:.2f} used.", rates_fps)
    assert len(watched_names) >= 5
    for name in watched_names:
        events = steady_state_messages.get_json_payloads(f"{name}/events")
        kinds = [event["kind"] for event in events if event["phase"] == "start"]
        assert kinds.count("anomaly") >= 2
        assert "person_runs" in kinds
    blind_states = [state for name in names for state in states[name] if state["watching"] == "none"]
    assert all(state["reason"].startswith("overloaded") for state in blind_states)
