"""MQTT broker on loopback: Mosquitto if it is installed, otherwise the embedded broker."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager

import pytest

from stillwatch_trainer.loopback import HOST, Subscriber, find_free_port, run_embedded_broker

MOSQUITTO = shutil.which("mosquitto", path=os.environ["PATH"] + ":/usr/sbin")
needs_mosquitto = pytest.mark.skipif(not MOSQUITTO, reason="Mosquitto is not installed")


def wait_until(condition, timeout_s=90):
    """Poll `condition` and return its first truthy result. Fail the test after `timeout_s`."""
    deadline_s = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline_s, f"condition not met within {timeout_s} s"
        time.sleep(0.02)
    return result


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


class ReceivedMessages(list):
    """List of (topic, payload) pairs in order of arrival."""

    def get_payloads(self, topic_suffix):
        return [payload for topic, payload in self if topic.endswith(topic_suffix)]

    def get_json_payloads(self, topic_suffix):
        return [json.loads(payload) for payload in self.get_payloads(topic_suffix)]


class TestBroker:
    """Restartable broker on a free port. `config` is appended to Mosquitto's configuration file."""

    __test__ = False

    def __init__(self, directory, config="allow_anonymous true"):
        self.port = find_free_port()
        self.url = f"mqtt://{HOST}:{self.port}"
        self._directory = directory
        self._config = config
        self._exit_stack = ExitStack()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        if not MOSQUITTO:
            self._exit_stack.enter_context(run_embedded_broker(self.port))
            return
        config_path = self._directory / f"mosquitto-{self.port}.conf"
        config_path.write_text(f"user root\nlistener {self.port} {HOST}\n{self._config}\n")
        self.process = subprocess.Popen([MOSQUITTO, "-c", config_path], stderr=subprocess.DEVNULL)
        self._exit_stack.callback(self.process.wait)
        self._exit_stack.callback(self.process.kill)
        wait_until(lambda: is_listening(self.port), timeout_s=10)

    def stop(self):
        self._exit_stack.close()

    @contextmanager
    def listen(self, topic="stillwatch/#"):
        """Subscribe to `topic`, and yield the `ReceivedMessages` to which messages are appended."""
        messages = ReceivedMessages()
        with Subscriber(self.port, lambda *message: messages.append(message), topic) as subscriber:
            yield messages
            subscriber.wait_for_delivery()
