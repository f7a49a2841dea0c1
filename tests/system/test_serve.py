"""`stillwatch-trainer serve` in a subprocess, with a real broker and a real RTSP server."""

import os
import signal
import urllib.error

import pytest
import yaml

from stillwatch.config.site import load_site
from stillwatch_trainer.loopback import HOST, find_free_port
from stillwatch_trainer.serve.health_check import is_server_healthy
from tests.helpers.brokers import wait_until
from tests.helpers.cameras import needs_mediamtx
from tests.helpers.commands import get_error_message, run_trainer, write_site
from tests.helpers.serve import AppClient, build_serve_command, list_process_tree, read_link, run_server

pytestmark = pytest.mark.slow
ZONE = {"points": [[0.1, 0.3], [0.9, 0.3], [0.9, 0.9], [0.1, 0.9]]}


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


def save_change(client, **change):
    state = client.fetch_json("settings/state")
    state = client.fetch_json("settings/change", {"revision": state["revision"], "changes": [change]})
    client.fetch_json("settings/save", {"revision": state["revision"]})


def list_entries(client, query=""):
    """Return the history's entries, or an empty list while the daemon is starting."""
    try:
        return client.fetch_json(f"api/events?{query}")["entries"]
    except urllib.error.HTTPError as error:
        with error:
            assert error.code == 404
        return []


@needs_mediamtx
def test_saves_apply_at_once_and_rename_keeps_history(
    directory, tmp_path, broker, rtsp_server, loop_clip, square_directory
):
    rtsp_server.publish_clip(loop_clip)
    write_site(directory, broker.url, yard={"source": rtsp_server.get_url(), "model": square_directory / "model"})
    log_path = tmp_path / "serve.log"
    with broker.listen() as messages, run_server(build_serve_command(directory), find_free_port(), log_path) as process:
        client = AppClient(read_link(log_path))
        wait_until(lambda: messages.get_payloads("porch/yard/state"), 300)
        save_change(client, path=["cameras", "yard", "zones", "gate"], value=ZONE)
        first_entry = wait_until(lambda: list_entries(client, "zone=gate"), 300)[-1]
        save_change(client, path=["device"], value="barn")
        wait_until(lambda: messages.get_payloads("barn/yard/alert"), 300)
        assert client.fetch_json(f"api/events/{first_entry['id']}")["zones"] == ["gate"]
        assert "Another server is using" in get_error_message(run_trainer("serve", directory, "--port=0"))
        process.terminate()
        assert process.wait(60) == 0


@needs_mediamtx
def test_fit_applies_verdict_while_camera_keeps_watching(
    directory, tmp_path, broker, rtsp_server, loop_clip, square_directory
):
    rtsp_server.publish_clip(loop_clip)
    site_path = write_site(
        directory, broker.url, yard={"source": rtsp_server.get_url(), "model": square_directory / "model"}
    )
    log_path = tmp_path / "serve.log"
    with run_server([*build_serve_command(directory), "--fit-minutes=0.4"], find_free_port(), log_path) as process:
        client = AppClient(read_link(log_path))
        entry = wait_until(lambda: list_entries(client, "kind=anomaly"), 300)[-1]
        client.fetch_json(f"api/events/{entry['id']}/verdict", {"verdict": "no"})
        [camera_id] = client.fetch_json("settings/state")["fits"]
        client.fetch_json("settings/fit", {"camera_id": camera_id})
        progress_samples = []
        fit_priorities = set()

        def poll_progress():
            progress = client.fetch_json("settings/state")["fits"][camera_id]
            progress_samples.append(progress)
            if progress["message"] == "Analysing the footage." and not fit_priorities:
                fit_priorities.update(
                    os.getpriority(os.PRIO_PROCESS, pid) for pid in list_process_tree(process.pid)[1:]
                )
                assert client.fetch_json("api/cameras")["cameras"][0]["watching"] != "none"
            return progress["state"] != "running" and progress

        result = wait_until(poll_progress, 1800)
        assert result["state"] == "done", result
        assert "False: " in result["message"]
        assert 19 in fit_priorities
        for message in ("Recording for 0.4 min.", "Analysing the footage."):
            assert len({sample["percent"] for sample in progress_samples if sample["message"] == message}) > 1
        assert load_site(site_path).cameras["yard"].model == directory / "models/yard"
        wait_until(lambda: "Reloaded. New or changed cameras: yard." in log_path.read_text())


def test_health_fails_until_site_is_corrected(directory, tmp_path, broker):
    write_site(
        directory, broker.url, mqtt={"username": "a", "password_file": "password"}, yard={"source": "absent.mp4"}
    )
    port = find_free_port()
    log_path = tmp_path / "serve.log"
    with broker.listen() as messages, run_server(build_serve_command(directory), port, log_path) as process:
        wait_until(lambda: not is_server_healthy(port))
        assert "No camera is watched. A broker's password_file is missing" in log_path.read_text()
        write_site(directory, broker.url, yard={"source": f"rtsp://{HOST}:{port}/none"})
        process.send_signal(signal.SIGHUP)
        wait_until(lambda: messages.get_payloads("porch/yard/state") and is_server_healthy(port))


def test_address_of_one_time_link_becomes_web_url(tmp_path):
    log_path = tmp_path / "serve.log"
    with run_server(build_serve_command(tmp_path / "new"), find_free_port(), log_path):
        client = AppClient(read_link(log_path), referrer="http://nas.local:8099/welcome?token=a")
        assert client.fetch_json("settings/state")["notices"] == ["Alerts will link to this app's address."]
    assert yaml.safe_load((tmp_path / "new/site.yaml").read_text()) == {"web": {"url": "http://nas.local:8099"}}
