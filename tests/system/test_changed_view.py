"""Recovery from a moved camera and a missing detector, with an RTSP stream and Mosquitto."""

import shutil
import signal
import time

import numpy as np
import pytest

from stillwatch.config.site import load_site
from stillwatch.daemon.references import ReferenceStore
from stillwatch.model.runner import Runner
from stillwatch.mqtt.link import Link, generate_client_id
from stillwatch.vision.detection.perspective_estimator import PerspectiveEstimator
from stillwatch.vision.settings import WatchSettings
from stillwatch.vision.view.tuning import ACCEPTANCE_DELAY_S
from stillwatch_trainer.synthetic.scene import Scene
from tests.helpers import commands
from tests.helpers.brokers import needs_mosquitto, wait_until
from tests.helpers.cameras import STREAMING_OPTIONS, needs_mediamtx
from tests.helpers.clips import transcode
from tests.helpers.commands import add_detector, get_error_message, run_daemon, run_stillwatch, write_site
from tests.helpers.detectors import make_tiny_detector

pytestmark = [pytest.mark.slow, needs_mosquitto, needs_mediamtx]
PRIVACY_MASKS = [[[0, 0], [0.3, 0], [0.3, 0.5], [0, 0.5]]]
PERSPECTIVE_SAMPLES = [(0.2, 0.5, 0.05, 0.2)]


def get_latest_state(messages):
    return (messages.get_json_payloads("yard/state") or [{}])[-1]


def wait_for_state(messages, watching, reason=""):
    def has_expected_state():
        state = get_latest_state(messages)
        return state.get("watching") == watching and reason in (state["reason"] or "")

    wait_until(has_expected_state, timeout_s=40)


def test_moved_camera_stays_degraded_and_publishes_no_image_until_confirmed(tmp_path, broker, rtsp_server, monkeypatch):
    timeout_patch = (
        f"from stillwatch.vision.view import tuning\ntuning.ACCEPTANCE_DELAY_S = {ACCEPTANCE_DELAY_S / 50}\n"
    )
    monkeypatch.setattr(commands, "CLOCK_STEP_SCRIPT", timeout_patch + commands.CLOCK_STEP_SCRIPT)
    monkeypatch.setenv("STATE_DIRECTORY", str(tmp_path))
    source_clip = Scene(2, size=(320, 240)).save(tmp_path / "scene.mp4")
    original_clip = transcode(source_clip, tmp_path / "original.mp4", options=STREAMING_OPTIONS)
    flipped_clip = transcode(source_clip, tmp_path / "flipped.mp4", transform=np.flipud, options=STREAMING_OPTIONS)
    make_tiny_detector(tmp_path / "detector")
    view_path = tmp_path / "views/porch.yard.json"

    def write_settings(should_accept_commands, cooldown_s):
        camera = {
            "source": rtsp_server.get_url(),
            "privacy": PRIVACY_MASKS,
            "kinds": {"view_changed": {"cooldown_s": cooldown_s}},
        }
        site_path = write_site(tmp_path, broker.url, {"commands": should_accept_commands}, yard=camera)
        return add_detector(site_path, tmp_path / "detector")

    def load_store():
        return ReferenceStore(view_path, None, 0)

    def send_command(command_name):
        with Link(load_site(site_path).mqtt, generate_client_id()) as link:
            link.publish(f"stillwatch/porch/yard/set/{command_name}", "PRESS")
            link.inbox.get(timeout=5)

    site_path = write_settings(should_accept_commands=True, cooldown_s=30)
    load_store().save_now(Runner(None, WatchSettings(), estimator=PerspectiveEstimator(PERSPECTIVE_SAMPLES)))
    publisher = rtsp_server.publish_clip(original_clip)
    with broker.listen() as messages:
        with run_daemon(site_path) as process:
            wait_until(lambda: load_store().memory.is_settled)
            publisher.kill()
            publisher = rtsp_server.publish_clip(flipped_clip)
            send_command("live")
            wait_until(lambda: messages.get_json_payloads("yard/alert"))
            wait_for_state(messages, "none", "moved")
            state_count = len(messages.get_json_payloads("yard/state"))
            write_settings(should_accept_commands=True, cooldown_s=31)
            process.send_signal(signal.SIGHUP)
            wait_for_state(messages, "degraded", "confirm the view")
            time.sleep(2)
            process.terminate()
            process.wait(10)
        assert "full" not in [state["watching"] for state in messages.get_json_payloads("yard/state")[state_count:]]
        assert not any(messages.get_payloads("yard/snapshot") + messages.get_payloads("yard/live"))
        result = run_stillwatch("record", "--site", site_path, "--out", tmp_path / "a.mkv", "--minutes", 0.02)
        assert "--confirm-view" in get_error_message(result)

        assert load_store().samples == PERSPECTIVE_SAMPLES
        write_settings(should_accept_commands=False, cooldown_s=31)
        messages.clear()
        with run_daemon(site_path) as process:
            wait_for_state(messages, "degraded", "confirm the view")
            assert "full" not in [state["watching"] for state in messages.get_json_payloads("yard/state")]
            assert run_stillwatch("confirm-view", "--site", site_path).returncode == 0
            wait_for_state(messages, "full")
            assert load_store().samples == []

            write_settings(should_accept_commands=True, cooldown_s=31)
            process.send_signal(signal.SIGHUP)
            wait_until(lambda: load_store().memory.is_settled)
            publisher.kill()
            rtsp_server.publish_clip(original_clip)
            wait_for_state(messages, "none", "moved")
            send_command("confirm_view")
            wait_for_state(messages, "full")
            send_command("live")
            wait_until(lambda: messages.get_payloads("yard/live"), timeout_s=10)


def test_reload_recovers_detector_after_files_are_restored(square_directory, loop_clip, tmp_path, broker, rtsp_server):
    detector_directory = tmp_path / "detector"
    make_tiny_detector(detector_directory)
    shutil.copytree(square_directory / "model", tmp_path / "saved-model")
    site_path = write_site(tmp_path, broker.url, yard={"source": rtsp_server.get_url(), "model": tmp_path / "model"})
    rtsp_server.publish_clip(loop_clip)
    with broker.listen() as messages, run_daemon(add_detector(site_path, detector_directory)) as process:
        # The daemon has already fingerprinted the detector, but loads it only after the camera's model.
        wait_for_state(messages, "none", "No model")
        detector_directory.rename(tmp_path / "saved-detector")
        (tmp_path / "saved-model").rename(tmp_path / "model")
        wait_for_state(messages, "degraded", "No detector")
        (tmp_path / "saved-detector").rename(detector_directory)
        process.send_signal(signal.SIGHUP)
        wait_for_state(messages, "full")
