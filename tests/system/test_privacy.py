"""Tests that the daemon connects only to its cameras and its broker."""

import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.helpers.brokers import TestBroker, needs_mosquitto, wait_until
from tests.helpers.commands import write_site
from tests.helpers.faulty_camera import serve_faulty_camera

REPOSITORY_ROOT = Path(__file__).parents[2]
BASE_ENVIRONMENT = {key: value for key, value in os.environ.items() if key != "ORT_DISABLE_TELEMETRY"}


@pytest.mark.parametrize("package", ["stillwatch", "stillwatch_trainer"])
def test_package_import_disables_telemetry_before_loading_onnxruntime(package):
    script = f"import os, sys, {package}; print(os.environ['ORT_DISABLE_TELEMETRY'], 'onnxruntime' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], env=BASE_ENVIRONMENT, text=True) == "1 False\n"


@pytest.mark.slow
@needs_mosquitto
@pytest.mark.skipif(
    os.geteuid() or not all(map(shutil.which, ("unshare", "ip", "strace"))), reason="needs root, iproute2 and strace"
)
def test_daemon_connects_only_to_broker_and_camera(square_directory, loop_clip, tmp_path):
    arguments = tmp_path, square_directory / "model", loop_clip
    command = ["unshare", "--net", sys.executable, "-m", "tests.system.test_privacy", *arguments]
    allowed_addresses = set(subprocess.check_output(command, cwd=REPOSITORY_ROOT, text=True).split())
    calls = re.findall(r'(?m)^(.*?)sin6?_port=htons\((\d+)\)[^}]*?"([^"]+)"', (tmp_path / "calls").read_text())
    # paho signals its network thread through a pair of loopback sockets.
    local_addresses = {f"{host}:{port}" for call, port, host in calls if "getsockname" in call}
    assert {f"{host}:{port}" for _, port, host in calls} - local_addresses == allowed_addresses


def _trace_daemon(directory, model_directory, clip):
    """Trace the daemon's socket calls inside the network namespace, and print the broker and camera addresses."""
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with TestBroker(directory) as broker, serve_faulty_camera(clip) as camera_url, broker.listen() as messages:
        site_path = write_site(directory, broker.url, yard={"source": camera_url, "model": model_directory})
        syscall_filter = "trace=connect,sendto,sendmsg,sendmmsg,getsockname"
        strace_command = ["strace", "-f", "--seccomp-bpf", "-e", syscall_filter, "-o", directory / "calls"]
        # Use a minimal environment, as systemd does, so that no inherited variable disables onnxruntime's telemetry.
        environment = {key: BASE_ENVIRONMENT[key] for key in ("PATH", "PYTHONPATH") if key in BASE_ENVIRONMENT}
        environment["HOME"] = str(directory)
        command = [*strace_command, "-D", sys.executable, "-m", "stillwatch", "run", "--site", site_path]
        with subprocess.Popen(command, env=environment) as process:
            try:
                wait_until(lambda: messages.get_payloads("yard/alert"))
                time.sleep(15)
            finally:
                process.terminate()
    print(*(url.split("/")[2] for url in (broker.url, camera_url)))


if __name__ == "__main__":
    _trace_daemon(*map(Path, sys.argv[1:]))
