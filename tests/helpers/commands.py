"""Subprocess wrappers for the command-line interfaces and the daemon."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager

import yaml

from tests.helpers.brokers import MOSQUITTO

CLOCK_STEP_SCRIPT = """
import os, time
from pathlib import Path
from stillwatch.cli import main
offset_path = Path(os.environ["STATE_DIRECTORY"], "clock-step")
get_real_time = time.time
time.time = lambda: get_real_time() + (float(offset_path.read_text() or 0) if offset_path.exists() else 0)
main()
"""


def run_stillwatch(*arguments, module="stillwatch", **options):
    command = [sys.executable, "-m", module, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)


def run_trainer(*arguments):
    return run_stillwatch(*arguments, module="stillwatch_trainer")


def parse_messages(result, kind=None):
    """Assert that the command succeeded, and return the JSON messages on its stdout, optionally filtered by `kind`."""
    assert result.returncode == 0, result.stderr
    return [message for message in map(json.loads, result.stdout.splitlines()) if kind in (None, message["kind"])]


def get_error_message(result):
    """Assert that the command failed with exactly one `error:` line and no traceback, and return that line."""
    assert result.returncode != 0
    assert "Traceback" not in result.stderr
    [error_line] = [line for line in result.stderr.splitlines() if line.startswith("error: ")]
    return error_line


def write_site(directory, url, mqtt=None, **cameras):
    """Write `site.yaml` in `directory` for the broker at `url`, and return its path."""
    protocol = "5" if MOSQUITTO else "3.1.1"
    site = {"device": "porch", "mqtt": {"url": url, "protocol": protocol, **(mqtt or {})}, "cameras": cameras}
    site_path = directory / "site.yaml"
    site_path.write_text(yaml.safe_dump(json.loads(json.dumps(site, default=str))))
    return site_path


def add_detector(site_path, directory):
    """Append `detector: directory` to the site file, and return `site_path`."""
    site_path.write_text(f"{site_path.read_text()}detector: {json.dumps(str(directory))}\n")
    return site_path


@contextmanager
def run_daemon(site_path, **environment):
    """Yield a daemon process, and kill it on exit.

    The directory of `site_path` is the state directory and receives `daemon.log`. A file `clock-step` there holds an
    offset in seconds that is added to the daemon's wall clock.
    """
    command = [sys.executable, "-c", CLOCK_STEP_SCRIPT, "run", "--site", site_path]
    with (site_path.parent / "daemon.log").open("a") as log_file:
        environment = {**os.environ, "STATE_DIRECTORY": str(site_path.parent), **environment}
        process = subprocess.Popen(command, env=environment, stderr=log_file)
        try:
            yield process
        finally:
            process.kill()
            process.wait()
