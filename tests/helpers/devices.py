"""Minimal Debian container with systemd and sshd, reachable on loopback."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from stillwatch_trainer.loopback import HOST, find_free_port
from tests.helpers.brokers import is_listening, wait_until

needs_containers = pytest.mark.skipif(
    os.geteuid() or not all(map(shutil.which, ("mmdebstrap", "systemd-nspawn", "ssh"))),
    reason="needs root, mmdebstrap, systemd-container and openssh-client",
)
SUDO_PASSWORD = "it's a $ecret"
SHARED_PATHS = ("/etc/pip.conf", "/etc/resolv.conf", "/usr/local/share/ca-certificates")
"""Host paths that are copied into the container, so that it uses the same package sources as the host."""


def run_command(*command, **options):
    """Run `command` and return its stdout. Raise `CalledProcessError` if it fails."""
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


class Device:
    """Deployment target in `directory`. With `should_emulate_jetpack`, it has the Python and pip of JetPack 6."""

    def __init__(self, directory, should_emulate_jetpack=False):
        self._should_emulate_jetpack = should_emulate_jetpack
        self.directory = directory
        self.root = directory / "root"
        self.port = find_free_port()
        self.host = f"pi@{HOST}:{self.port}"
        self.key_path = directory / "the key"

    def __enter__(self):
        packages = "systemd,systemd-sysv,dbus,openssh-server,sudo,ca-certificates,procps"
        run_command("mmdebstrap", "--variant=minbase", f"--include={packages}", "bookworm", self.root)
        for path in filter(os.path.exists, SHARED_PATHS):
            run_command("cp", "-rLT", "--remove-destination", path, f"{self.root}{path}")
        run_command("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.key_path)
        script = "update-ca-certificates && useradd -m -G sudo pi && chpasswd && mkdir /home/pi/.ssh /root/.ssh -p"
        run_command("chroot", self.root, "sh", "-c", script, input=f"pi:{SUDO_PASSWORD}")
        for home_directory in ("home/pi", "root"):
            shutil.copy(f"{self.key_path}.pub", self.root / home_directory / ".ssh/authorized_keys")
        (self.root / "etc/ssh/sshd_config.d/test.conf").write_text(f"ListenAddress {HOST}:{self.port}\n")
        (self.directory / ".ssh").mkdir()
        if self._should_emulate_jetpack:
            self._install_jetpack_python()
        self.boot()
        return self

    def _install_jetpack_python(self):
        """Install Python 3.10 first on root's PATH, with pip 22.0.2 for new environments, as on Ubuntu 22.04."""
        prefix = "/usr/local/python3.10"
        options = ["--prefix", f"{self.root}{prefix}", "--relocate-prefix", prefix, "--channel", "conda-forge"]
        run_command("micromamba", "create", "--yes", "--always-copy", *options, "python=3.10")
        ensurepip_directory = Path(f"{self.root}{prefix}/lib/python3.10/ensurepip")
        run_command(sys.executable, "-m", "pip", "download", "--dest", ensurepip_directory / "_bundled", "pip==22.0.2")
        module_path = ensurepip_directory / "__init__.py"
        module_path.write_text(re.sub(r"(?m)^_PIP_VERSION = .*", '_PIP_VERSION = "22.0.2"', module_path.read_text()))
        wrapper_path = self.root / "usr/sbin/python3"
        wrapper_path.write_text(f'#!/bin/sh\nexec {prefix}/bin/python3.10 "$@"\n')
        wrapper_path.chmod(0o755)

    def __exit__(self, *_):
        self.halt()
        shutil.rmtree(self.root)

    def boot(self):
        command = ["systemd-nspawn", "-q", "-b", "--register=no", "--keep-unit", "--console=pipe", "-D", self.root]
        self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
        wait_until(lambda: is_listening(self.port), timeout_s=60)

    def halt(self):
        self._process.send_signal(signal.SIGTERM)
        self._process.wait(60)

    def run_shell(self, command):
        """Run `command` in the container as root, and return its stdout regardless of the exit status."""
        options = ["-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null"]
        options += ["-i", self.key_path, "-p", str(self.port)]
        return subprocess.run(["ssh", *options, f"root@{HOST}", command], capture_output=True, text=True).stdout.strip()

    def start_make(self, target, checkout=Path(__file__).parents[2], **variables):
        """Start `make target` in `checkout` with this device's host, key and sudo password. Return the process."""
        password_path = self.directory / "sudo"
        password_path.write_text(SUDO_PASSWORD + "\n")
        variables = {"HOST": self.host, "SSH_KEY": self.key_path, "SUDO_PASSWORD_FILE": password_path, **variables}
        command = [
            "make",
            "-s",
            "--old-file=.venv/has-deploy",
            "--old-file=.venv/has-trainer",
            target,
            *(f"{name}={value}" for name, value in variables.items()),
        ]
        environment = {**os.environ, "HOME": str(self.directory)}
        return subprocess.Popen(
            command, cwd=checkout, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )

    def run_make(self, target, **variables):
        """Run `make target` to completion. The result's `stdout` includes stderr."""
        process = self.start_make(target, **variables)
        output, _ = process.communicate()
        return subprocess.CompletedProcess(target, stdout=output, returncode=process.returncode)
