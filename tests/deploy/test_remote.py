"""Error handling of `RemoteSession`."""

import subprocess
import sys

import pytest

# Runs in a subprocess, because importing pyinfra monkey-patches the standard library.
PASSWORD_REQUIRED_SCRIPT = """
import sys
from types import SimpleNamespace
from deploy.fleet import Target
from deploy.remote import RemoteSession

def run_shell_command(command, _stdin):
    return command == "command -v sudo", SimpleNamespace(stdout_lines=[], output_lines=[])

target = Target(host="porch", sudo_password_file=sys.argv[1])
try:
    RemoteSession(target, SimpleNamespace(run_shell_command=run_shell_command)).run_step("status")
except Exception as error:
    print(type(error).__name__, error)
"""


@pytest.mark.parametrize("filename", ["hunter2", "utf-16.txt"])
def test_unreadable_sudo_password_file_error_omits_filename(tmp_path, pytestconfig, filename):
    (tmp_path / "utf-16.txt").write_text("hunter2", "utf-16")
    command = [sys.executable, "-c", PASSWORD_REQUIRED_SCRIPT, tmp_path / filename]
    output = subprocess.check_output(command, cwd=pytestconfig.rootpath, text=True)
    assert output.startswith("StillwatchError A sudo_password_file is missing")
    assert filename not in output
