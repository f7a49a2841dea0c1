"""Deployment lifecycle of one device. The tests share its state and must run in order."""

import json
import re
import shutil
import time
from http.cookiejar import CookieJar
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import HTTPCookieProcessor, ProxyHandler, Request, build_opener

import pytest

from stillwatch.config.site import load_site
from stillwatch.model.loader import load_model
from stillwatch.video.files import open_clip
from stillwatch_trainer.loopback import find_free_port
from tests.helpers.brokers import TestBroker, is_listening, wait_until
from tests.helpers.cameras import PASSWORD, RtspServer, needs_mediamtx, transcode_for_streaming
from tests.helpers.commands import write_site
from tests.helpers.detectors import get_default_detector
from tests.helpers.devices import SUDO_PASSWORD, Device, needs_containers

pytestmark = [pytest.mark.slow, needs_containers, needs_mediamtx]
REPOSITORY_ROOT = Path(__file__).parents[2]
CAMERA_NAME = 'Bob\'s "yard" $(id) 100%'
WEB_PASSWORD = "open $esame 42"


class Deployment:
    """A device with its broker, RTSP server and site directory. Names contain shell metacharacters to test quoting."""

    def __init__(self, directory, square_directory, device, broker, rtsp_server, messages):
        self.device = device
        self.broker = broker
        self.rtsp_server = rtsp_server
        self.messages = messages
        self.directory = directory / 'it\'s a "site" $HOME'
        shutil.copytree(square_directory / "model", self.directory / "the model")

    def write_site(self, extra_yaml="", **camera_overrides):
        """Write a site file with two cameras, of which only `CAMERA_NAME` has a model, and return its path."""
        source = self.rtsp_server.get_url()
        cameras = {
            CAMERA_NAME: {"source": source, "model": "the model", "clips": True, **camera_overrides},
            "new": {"source": source},
        }
        site_path = write_site(self.directory, self.broker.url, **cameras)
        site_path.write_text(site_path.read_text() + extra_yaml)
        return site_path

    def run_make(self, target, should_succeed=True, **variables):
        """Run `make target` and return its output, which must contain no password or traceback."""
        result = self.device.run_make(target, **variables)
        assert (result.returncode == 0) == should_succeed, result.stdout + self.device.run_shell("journalctl -n 30")
        assert PASSWORD not in result.stdout
        assert SUDO_PASSWORD not in result.stdout
        assert "Traceback" not in result.stdout
        return result.stdout

    def get_release_name(self):
        return self.device.run_shell("readlink /opt/stillwatch/current")

    def get_daemon_pid(self):
        return self.device.run_shell("systemctl show --value -p MainPID stillwatch")

    def get_release_and_pid(self):
        return self.get_release_name(), self.get_daemon_pid()

    def get_states(self):
        return self.messages.get_json_payloads(f"{CAMERA_NAME}/state")

    def get_events(self):
        return self.messages.get_json_payloads(f"{CAMERA_NAME}/events")

    def wait_for_new_events(self):
        self.messages.clear()
        wait_until(lambda: self.messages.get_payloads("status") != ["offline"] and self.get_events(), timeout_s=90)


@pytest.fixture(scope="module")
def deployment(tmp_path_factory, square_directory, loop_clip):
    directory = tmp_path_factory.mktemp("deploy")
    with (
        Device(directory) as device,
        TestBroker(directory) as broker,
        RtspServer(directory) as rtsp_server,
        broker.listen() as messages,
    ):
        rtsp_server.publish_clip(loop_clip)
        yield Deployment(
            directory, square_directory, device=device, broker=broker, rtsp_server=rtsp_server, messages=messages
        )


def test_deploy_to_fresh_system_produces_events_and_is_idempotent(deployment):
    assert "deployed" in deployment.run_make("deploy", SITE=deployment.write_site())
    deployment.wait_for_new_events()
    release_and_pid = deployment.get_release_and_pid()
    assert "unchanged" in deployment.run_make("deploy", SITE=deployment.write_site())
    assert deployment.get_release_and_pid() == release_and_pid
    assert "watching 1 of 2" in deployment.run_make("status")
    assert "watching full" in deployment.run_make("logs")


def test_service_is_hardened_and_does_not_leak_secrets(deployment):
    device = deployment.device
    assert float(re.search(r"level.*: ([\d.]+)", device.run_shell("systemd-analyze security stillwatch"))[1]) <= 2.0
    command = "runuser -u pi -- grep -rlsE 'p(@|%40)ss(#|%23)w' /etc /home /opt /run /tmp /var/lib /var/log /var/cache"
    assert device.run_shell(command) == ""
    diagnostics = device.run_shell("ps axeww; journalctl; systemctl show stillwatch")
    assert not re.search(r"p(@|%40)ss(#|%23)w|\$ecret", diagnostics)
    assert "modprobe@videodev.service" in device.run_shell("systemctl show -p After stillwatch")
    assert "scikit" not in device.run_shell("/opt/stillwatch/env-*/bin/pip list")


@pytest.mark.parametrize("fault", ["KILL", "STOP", "reboot"])
def test_service_restarts_after_fault(deployment, fault):
    old_pid = deployment.get_daemon_pid()
    if fault == "reboot":
        deployment.device.halt()
        deployment.device.boot()
    else:
        deployment.device.run_shell(f"systemctl kill -s {fault} stillwatch")
        wait_until(lambda: deployment.get_daemon_pid() not in (old_pid, "0"), timeout_s=90)
    deployment.wait_for_new_events()


def test_record_and_fetch_work_while_daemon_runs(deployment):
    deployment.run_make("record", CAMERA=CAMERA_NAME, MINUTES=0.06, OUT=deployment.directory / "foot age.mp4")
    assert len(list(open_clip(deployment.directory / "foot age.mp4"))) > 15
    deployment.run_make("fetch", OUT=deployment.directory / "clips")
    assert list(deployment.directory.glob("clips/*/*/*.mp4"))


def test_recording_can_be_fetched_after_connection_loss(deployment):
    device = deployment.device
    process = device.start_make("record", CAMERA=CAMERA_NAME, MINUTES=0.2, OUT=deployment.directory / "partial.mp4")
    wait_until(lambda: device.run_shell("find /var/lib/stillwatch -name '*partial.mp4' -size +30k"))
    device.run_shell("pkill -KILL -u pi sshd")
    assert "UNREACHABLE. The connection was lost" in process.communicate(timeout=120)[0]
    assert process.returncode != 0
    deployment.run_make("fetch", OUT=deployment.directory / "recovered")
    assert len(list(open_clip(next(deployment.directory.glob("recovered/*/_recordings/*partial.mp4"))))) > 5


def test_corrupt_model_failed_check_or_unhealthy_release_leaves_old_release_running(deployment, tmp_path):
    release_name, pid = deployment.get_release_and_pid()
    shutil.copytree(deployment.directory / "the model", deployment.directory / "corrupt")
    (deployment.directory / "corrupt/people.onnx").write_bytes(b"")
    assert "damaged" in deployment.run_make("deploy", should_succeed=False, SITE=deployment.write_site(model="corrupt"))

    for name in ("Makefile", "README.md", "pyproject.toml", "edge", "trainer", "deploy"):
        copy_path = shutil.copytree if (REPOSITORY_ROOT / name).is_dir() else shutil.copy
        copy_path(REPOSITORY_ROOT / name, tmp_path / name)
    (tmp_path / ".venv").symlink_to(REPOSITORY_ROOT / ".venv")
    (tmp_path / "edge/stillwatch/commands/check.py").write_text("raise SystemExit('broken')")
    output = deployment.run_make("deploy", should_succeed=False, SITE=deployment.write_site(), checkout=tmp_path)
    assert "nothing was switched" in output
    assert deployment.get_release_and_pid() == (release_name, pid)

    site_path = deployment.write_site(source=deployment.rtsp_server.get_url("nothing"))
    assert "rolled back" in deployment.run_make("deploy", should_succeed=False, SITE=site_path)
    assert deployment.get_release_name() == release_name
    deployment.wait_for_new_events()


def test_zone_or_detector_change_reloads_daemon_without_restart(deployment):
    pid = deployment.get_daemon_pid()
    zones = {"gate": {"points": [[0, 0], [1, 0], [1, 1]]}}
    messages = deployment.messages
    messages.clear()
    for change, extra_yaml in [("zone", ""), ("detector", f"detector: {get_default_detector()}")]:
        start_s = time.monotonic()
        output = deployment.run_make("deploy", SITE=deployment.write_site(extra_yaml, zones=zones))
        print(f"Deploying a new {change} took {time.monotonic() - start_s:.1f} s.")
        assert f"reloaded, watching {2 if change == 'detector' else 1} of 2" in output
        assert "gate" in deployment.get_states()[-1]["zones"]
        if change == "zone":
            assert "none" not in [state["watching"] for state in deployment.get_states()]
    wait_until(lambda: "person_seen" in [event["kind"] for event in messages.get_json_payloads("new/events")])
    assert deployment.get_daemon_pid() == pid
    assert not messages.get_payloads("status")


def test_systemctl_reload_fails_on_invalid_site_file_and_leaves_daemon_running(deployment):
    release_and_pid = deployment.get_release_and_pid()
    site_path = "/opt/stillwatch/current/secrets/site.yaml"
    reload_command = "systemctl reload stillwatch; echo $?"
    corrupt_command = f"sed -i s/zones/zoness/ {site_path}; chgrp stillwatch {site_path}"
    assert deployment.device.run_shell(f"{corrupt_command}; {reload_command}") == "1"
    assert "Did you mean zones" in deployment.run_make("logs")
    assert deployment.device.run_shell(f"sed -i s/zoness/zones/ {site_path}; {reload_command}") == "0"
    assert deployment.get_release_and_pid() == release_and_pid


def test_connection_loss_during_deploy_leaves_old_release_running(deployment):
    release_and_pid = deployment.get_release_and_pid()
    # Removing the detector forces a check on the device, which lasts long enough to interrupt the `prepare` step.
    process = deployment.device.start_make("deploy", SITE=deployment.write_site(sensitivity=1.1))
    wait_until(lambda: deployment.device.run_shell("pgrep -f '[d]evice.sh prepare' && pkill -KILL -u pi sshd"))
    assert "UNREACHABLE. The connection was lost" in process.communicate(timeout=120)[0]
    assert process.returncode != 0
    assert deployment.get_release_and_pid() == release_and_pid


def test_fleet_deploys_to_reachable_devices_and_rollback_preserves_sequence_numbers(deployment):
    old_release_name = deployment.get_release_name()
    fleet_path = deployment.write_site(sensitivity=1.2).with_name("fleet.yaml")
    hosts = f"pi@127.0.0.1:{find_free_port()}", deployment.device.host
    fleet_path.write_text("devices:" + "".join(f"\n- {{host: '{host}', site: site.yaml}}" for host in hosts))
    output = deployment.run_make("deploy", should_succeed=False, HOST="", FLEET=fleet_path)
    assert "UNREACHABLE" in output
    assert f"{deployment.device.host}: deployed" in output
    assert "Error 2" in output
    assert deployment.get_release_name() != old_release_name

    deployment.run_make("rollback")
    assert deployment.get_release_name() == old_release_name
    sequence_numbers = {event["seq"] for event in deployment.get_events()}
    assert sequence_numbers == set(range(min(sequence_numbers), max(sequence_numbers) + 1))
    assert deployment.device.run_shell("ls /opt/stillwatch").count("release-") == 2


def test_web_app_listens_with_deployed_password_and_refit_applies_its_verdicts(deployment, square_directory):
    port = find_free_port()
    url = f"http://127.0.0.1:{port}"
    (deployment.directory / "web password").write_text(f"{WEB_PASSWORD}\n")
    web_yaml = f"web: {{listen: '127.0.0.1:{port}', password_file: web password, url: '{url}'}}"
    assert f"The web app is at {url}" in deployment.run_make("deploy", SITE=deployment.write_site(web_yaml))
    assert deployment.device.run_shell(f"runuser -u pi -- grep -rlsF '{WEB_PASSWORD}' /home /opt /tmp /var") == ""
    wait_until(lambda: is_listening(port))
    client = build_opener(ProxyHandler({}), HTTPCookieProcessor(CookieJar()))
    with pytest.raises(HTTPError, match="401"):
        client.open(f"{url}/api/events")
    client.open(Request(f"{url}/login", urlencode({"password": WEB_PASSWORD}).encode(), {"Origin": url}))

    def find_ended_anomaly():
        entries = json.load(client.open(f"{url}/api/events?kind=anomaly"))["entries"]
        return next((entry for entry in entries if entry["duration_s"]), None)

    entry = wait_until(find_ended_anomaly, timeout_s=90)
    headers = {"Content-Type": "application/json", "Origin": url}
    client.open(Request(f"{url}/api/events/{entry['id']}/verdict", b'{"verdict": "no"}', headers))
    clip = transcode_for_streaming(square_directory / "ordinary.mp4", deployment.directory / "usual.mp4")
    deployment.rtsp_server.publish_clip(clip, "usual")
    shutil.copytree(deployment.directory / "the model", deployment.directory / "refitted")
    site_path = deployment.write_site(web_yaml, source=deployment.rtsp_server.get_url("usual"), model="refitted")
    deployment.run_make("deploy", SITE=site_path)
    output = deployment.run_make("refit", SITE=site_path, CAMERA=CAMERA_NAME, MINUTES=0.3)
    assert re.search(r"False: .* times the usual speed is now normal", output)
    assert load_model(deployment.directory / "refitted").manifest.crowd.baseline.exemptions
    shutil.rmtree(deployment.directory / "footage")


def test_refit_records_fits_and_deploys_camera_without_model(deployment, square_directory):
    clip = transcode_for_streaming(square_directory / "ordinary.mp4", deployment.directory / "ordinary.mp4")
    deployment.rtsp_server.publish_clip(clip, "ordinary")
    site_path = deployment.write_site(
        f"detector: {get_default_detector()}  # Shared by both cameras.",
        source=deployment.rtsp_server.get_url("ordinary"),
        model=None,
    )
    deployment.run_make("deploy", SITE=site_path)
    pid = deployment.get_daemon_pid()
    assert deployment.get_states()[-1]["anomaly"] is None

    assert "reloaded, watching 2 of 2" in deployment.run_make("refit", SITE=site_path, CAMERA=CAMERA_NAME, MINUTES=0.5)
    wait_until(lambda: deployment.get_states()[-1]["anomaly"] is not None)
    assert deployment.get_daemon_pid() == pid
    assert "# Shared by both cameras." in site_path.read_text()
    assert load_model(load_site(site_path).cameras[CAMERA_NAME].model).manifest.footage_s > 25
    assert len(list(deployment.directory.glob("footage/porch/*/*.mkv"))) == 1


def test_undeploy_removes_service_user_and_secrets(deployment):
    deployment.run_make("undeploy")
    command = "id stillwatch; pgrep -f '[-]m stillwatch'; "
    command += "find /etc /home /opt /run /var/lib /var/cache -name '*stillwatch*' ! -name '*.lock'"
    assert deployment.device.run_shell(command) == ""


@pytest.mark.skipif(not shutil.which("micromamba"), reason="micromamba is not installed")
def test_deploy_with_jetpack_6_python_and_pip_produces_events(
    square_directory, loop_clip, tmp_path, broker, rtsp_server
):
    with Device(tmp_path, should_emulate_jetpack=True) as device, broker.listen() as messages:
        rtsp_server.publish_clip(loop_clip)
        deployment = Deployment(
            tmp_path, square_directory, device=device, broker=broker, rtsp_server=rtsp_server, messages=messages
        )
        assert "deployed" in deployment.run_make("deploy", SITE=deployment.write_site())
        deployment.wait_for_new_events()
        pip_output = device.run_shell("cd /opt/stillwatch/env-*/bin; ./pip --version; ./pip freeze")
    assert re.match(r"pip 22\.0\.2 .*python 3\.10", pip_output)
    assert "onnxruntime==1.20" in pip_output
