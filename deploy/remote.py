"""SSH sessions with devices, through pyinfra's SSH connector."""

import getpass
import io
import shlex
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from gevent.lock import Semaphore
from paramiko import SSHException
from pyinfra.api import Config, Inventory, State
from pyinfra.api.exceptions import PyinfraError

from deploy.fleet import HOST_PATTERN, Target
from stillwatch.config.site_path import read_password
from stillwatch.errors import StillwatchError

DEVICE_SCRIPT_PATH = Path(__file__).with_name("device.sh")
UPLOAD_DIRECTORY = ".stillwatch-upload"
"""Directory for uploads, relative to the SSH user's home directory and accessible only to that user."""
SUPPORTED_SYSTEMS = {"debian": ("12", "13"), "ubuntu": ("22.04", "24.04", "26.04")}
"""Versions with Python 3.10 to 3.14, by os-release ID. Raspberry Pi OS reports Debian; JetPack 6, Ubuntu 22.04."""
SYSTEM_INFO_COMMAND = """. /etc/os-release; echo "$ID"; echo "$VERSION_ID"
dpkg --print-architecture 2>/dev/null || uname -m; test -d /run/systemd/system && echo systemd || echo none"""
CONNECTION_ERRORS = (OSError, EOFError, SSHException, PyinfraError)
_PROMPT_LOCK = Semaphore()


class UnreachableError(StillwatchError):
    """Failure to log in to a device, or loss of the connection."""


def check_system(name: str, version: str, architecture: str, init_system: str) -> None:
    """Raise `StillwatchError` unless the OS `name` and `version`, `architecture` and `init_system` are supported."""
    if architecture not in ("arm64", "amd64", "aarch64", "x86_64"):
        raise StillwatchError(
            f"The device's architecture is {architecture}, for which onnxruntime and Numba are not built. "
            "Install a 64-bit operating system."
        )
    if version not in SUPPORTED_SYSTEMS.get(name, ()):
        raise StillwatchError(
            f"The device runs {name} {version}. Install 64-bit Raspberry Pi OS or Debian (12, 13), JetPack 6, or "
            "Ubuntu (22.04, 24.04, 26.04)."
        )
    if init_system != "systemd":
        raise StillwatchError(
            "The device was not booted with systemd. Deploy to the device itself, not to a container on it."
        )


class RemoteSession:
    """Open SSH session with `target`. `host` is the connected pyinfra host."""

    def __init__(self, target: Target, host: Any) -> None:
        self._target = target
        self._host = host
        self._upload_directory = f"{UPLOAD_DIRECTORY}/{uuid.uuid4().hex[:8]}"
        self._sudo_prefix: str | None = None
        self._sudo_password: str | None = None

    def detect_system(self) -> str:
        """Return the device's OS, version, architecture and init system, without modifying the device.

        Raise `StillwatchError` if the system is unsupported.
        """
        _, lines = self._run_shell(SYSTEM_INFO_COMMAND)
        fields = lines[-4:]
        padding = ["unknown"] * (4 - len(fields))
        check_system(*fields, *padding)
        return " ".join(fields)

    def run_step(self, *arguments: str) -> list[str]:
        """Run device.sh as root with `arguments`, the first being the step's name, and return its stdout lines."""
        command = self._prepare_command(arguments)
        is_successful, lines = self._run_shell(command, stdin=self._sudo_password)
        if not is_successful:
            raise self._build_step_error(arguments[0], lines)
        return lines

    def download_output(self, path: Path, *arguments: str) -> None:
        """Run device.sh as root with `arguments`, and save its stdout to `path`."""
        stdin, stdout, stderr = self._host.connector.client.exec_command(self._prepare_command(arguments))
        stdin.write(f"{self._sudo_password}\n" if self._sudo_password else "")
        stdin.close()
        with path.open("wb") as file:
            shutil.copyfileobj(stdout, file)
        if stdout.channel.recv_exit_status():
            raise self._build_step_error(arguments[0], stderr.read().decode(errors="replace").splitlines())

    def upload_file(self, content: IO[bytes], filename: str) -> None:
        """Upload `content` as `filename` in this session's upload directory."""
        self._host.put_file(content, f"{self._upload_directory}/{filename}")

    def remove_uploads(self, should_remove_all: bool = False) -> None:
        """Delete this session's uploads, or those of all sessions if `should_remove_all` is True."""
        if self._sudo_prefix is not None:
            directory = UPLOAD_DIRECTORY if should_remove_all else self._upload_directory
            self._run_shell(f"rm -rf {directory}; rmdir {UPLOAD_DIRECTORY}")

    def _prepare_command(self, arguments: tuple[str, ...]) -> str:
        """Return the command line that runs device.sh with `arguments`. The first call uploads the script."""
        if self._sudo_prefix is None:
            self._sudo_prefix = self._detect_sudo_prefix()
            # Delete stale bundles of interrupted sessions, because they contain secrets.
            self._run_shell(
                f"umask 077; find {UPLOAD_DIRECTORY} -name bundle.tar -mmin +60 -delete; "
                f"mkdir -p {self._upload_directory}"
            )
            self.upload_file(io.BytesIO(DEVICE_SCRIPT_PATH.read_bytes()), DEVICE_SCRIPT_PATH.name)
        return f"{self._sudo_prefix} bash {self._upload_directory}/{DEVICE_SCRIPT_PATH.name} {shlex.join(arguments)}"

    def _build_step_error(self, step: str, lines: list[str]) -> Exception:
        """Return the exception for the failed `step` with output `lines`: `EOFError` if the connection was lost."""
        errors = [line.removeprefix("error: ") for line in lines if line.startswith("error: ")]
        if not errors and not self._host.connector.client.get_transport().is_active():
            return EOFError(f"during {step}")
        return StillwatchError((errors or lines or [f"Step {step} failed with no output. Run the command again."])[-1])

    def _detect_sudo_prefix(self) -> str:
        """Return the command prefix that grants root, and obtain the sudo password if one is required."""
        if self._is_command_successful('test "$(id -u)" = 0'):
            return ""
        if not self._is_command_successful("command -v sudo"):
            raise StillwatchError("sudo is not installed on the device. Install it, or log in as root.")
        if self._is_command_successful("sudo -k -n true 2>/dev/null"):
            return "sudo -n"
        # The password is sent on stdin, because pyinfra's sudo support exposes it in the device's process list.
        if password_path := self._target.sudo_password_file:
            self._sudo_password = read_password(password_path, "sudo_password_file")
        else:
            self._sudo_password = _prompt_for_password(self._target.host)
        if not self._is_command_successful("sudo -k -S -p '' true 2>/dev/null", stdin=self._sudo_password):
            raise StillwatchError("sudo rejected the password or the user. Check both.")
        return "sudo -k -S -p ''"

    def _is_command_successful(self, command: str, stdin: str | None = None) -> bool:
        is_successful, _ = self._run_shell(command, stdin)
        return is_successful

    def _run_shell(self, command: str, stdin: str | None = None) -> tuple[bool, list[str]]:
        """Run `command`, and return (True, stdout lines) or (False, stdout and stderr lines)."""
        is_successful, output = self._host.run_shell_command(command, _stdin=stdin)
        return is_successful, output.stdout_lines if is_successful else output.output_lines


def _prompt_for_password(host: str) -> str:
    if not sys.stdin.isatty():
        raise StillwatchError("sudo requires a password. Set SUDO_PASSWORD_FILE, or run the command in a terminal.")
    with _PROMPT_LOCK:
        return getpass.getpass(f"sudo password for {host}: ")


@contextmanager
def open_session(target: Target) -> Iterator[RemoteSession]:
    """Yield a session with `target`, and delete its uploads on exit. Connection errors raise `UnreachableError`."""
    address = HOST_PATTERN.fullmatch(target.host)
    assert address
    ssh_options = {
        "ssh_user": address["user"],
        "ssh_port": int(address["port"]) if address["port"] else None,
        "ssh_key": str(target.ssh_key) if target.ssh_key else None,
    }
    inventory = Inventory(([(address["name"], {key: value for key, value in ssh_options.items() if value})], {}))
    State(inventory, Config(CONNECT_TIMEOUT=15))
    host = inventory.get_host(address["name"])
    try:
        host.connect(show_errors=False, raise_exceptions=True)
    except CONNECTION_ERRORS as error:
        cause = str(error).replace("[Errno None] ", "")
        ssh_command = f"ssh ssh://{target.host}" if address["port"] else f"ssh {target.host}"
        raise UnreachableError(
            f"Cannot log in ({cause}). Check that the device is on, and that `{ssh_command}` needs no password."
        ) from None
    # Without keepalives, reads would block indefinitely if the device lost power.
    host.connector.client.get_transport().set_keepalive(15)
    session = RemoteSession(target, host)
    try:
        yield session
    except CONNECTION_ERRORS as error:
        if isinstance(error, OSError) and error.filename:
            raise
        raise UnreachableError(f"The connection was lost ({error}). Run the command again.") from None
    finally:
        with suppress(*CONNECTION_ERRORS):
            session.remove_uploads()
            host.disconnect()
