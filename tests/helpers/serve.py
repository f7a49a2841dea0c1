"""Runner for `stillwatch-trainer serve`, and an HTTP client of its app."""

import json
import os
import re
import signal
import subprocess
import sys
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlencode, urljoin

from tests.helpers.brokers import is_listening, wait_until

WEB_PASSWORD = "correct horse"


def build_serve_command(directory):
    return [sys.executable, "-m", "stillwatch_trainer", "serve", str(directory)]


def list_process_tree(pid):
    """Return `pid` and the ids of all its descendants."""
    children = [child for path in Path(f"/proc/{pid}/task").glob("*/children") for child in path.read_text().split()]
    return [pid, *(descendant for child in children for descendant in list_process_tree(int(child)))]


@contextmanager
def run_server(command, port, log_path, environment=None):
    """Yield the process of `command` once it listens on `port`. On exit, send SIGKILL to it and to its descendants."""
    environment = {**os.environ, "STILLWATCH_PORT": str(port), **(environment or {})}
    with log_path.open("w") as log_file:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log_file, stderr=log_file, env=environment)
    try:
        wait_until(lambda: is_listening(port) or process.poll() is not None, 300)
        assert process.poll() is None, log_path.read_text()
        yield process
    finally:
        for pid in list_process_tree(process.pid) if process.poll() is None else []:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        process.wait()
        wait_until(lambda: not is_listening(port))
    assert "Traceback" not in log_path.read_text(), log_path.read_text()


def read_link(log_path):
    """Return the URL that the server printed."""
    return wait_until(lambda: re.search(r"^http://\S+$", log_path.read_text(), re.MULTILINE))[0]


class AppClient:
    """Client that uses the one-time `link`, and keeps its session. `referrer` is the link as a browser sees it."""

    def __init__(self, link, referrer=None):
        self._link = link
        self._opener = urllib.request.build_opener(urllib.request.HTTPCookieProcessor())
        form = urlencode({"password": WEB_PASSWORD, "confirmation": WEB_PASSWORD}).encode()
        self._opener.open(urllib.request.Request(link, form, {"Referer": referrer or link})).close()

    def fetch_json(self, path, body=None):
        """Return the response to a GET of `path`, or to a POST if `body` is given."""
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(urljoin(self._link, path), data, {"Content-Type": "application/json"})
        with self._opener.open(request, timeout=300) as response:
            return json.load(response)
