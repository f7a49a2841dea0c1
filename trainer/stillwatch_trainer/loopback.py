"""An MQTT broker and a subscriber on the loopback interface, for the demo and the tests."""

import asyncio
import logging
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import paho.mqtt.client as paho
from amqtt.broker import Broker
from paho.mqtt.enums import CallbackAPIVersion

HOST = "127.0.0.1"
TIMEOUT_S = 10.0
_SYNC_TOPIC = "stillwatch-sync"


def find_free_port() -> int:
    """Return a TCP port that is currently unused on `HOST`."""
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def run_embedded_broker(port: int = 0) -> Iterator[int]:
    """Run an MQTT broker on `HOST`, and yield its port. A `port` of 0 selects a free one."""
    port = port or find_free_port()
    logging.getLogger("amqtt").setLevel(logging.CRITICAL)
    config = {
        "listeners": {"default": {"type": "tcp", "bind": f"{HOST}:{port}"}},
        "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
    }
    started_event = threading.Event()
    stop_event = threading.Event()

    async def run_broker() -> None:
        broker = Broker(config)
        await broker.start()
        started_event.set()
        await asyncio.to_thread(stop_event.wait)
        await broker.shutdown()

    thread = threading.Thread(target=asyncio.run, args=(run_broker(),), daemon=True)
    thread.start()
    try:
        if not started_event.wait(TIMEOUT_S):
            raise TimeoutError(f"The embedded broker did not start within {TIMEOUT_S:g} s.")
        yield port
    finally:
        stop_event.set()
        thread.join(TIMEOUT_S)


class Subscriber:
    """An MQTT client that calls `on_message` with each message's topic and payload, from its own thread."""

    def __init__(self, port: int, on_message: Callable[[str, str], None], topic: str = "stillwatch/#") -> None:
        self._port = port
        self._topic = topic
        self._response_event = threading.Event()
        self._client = paho.Client(CallbackAPIVersion.VERSION2)
        self._client.on_subscribe = lambda *_: self._response_event.set()
        self._client.on_message = lambda _client, _data, message: on_message(
            message.topic, message.payload.decode("latin-1")
        )
        self._client.message_callback_add(_SYNC_TOPIC, lambda *_: self._response_event.set())

    def __enter__(self) -> "Subscriber":
        self._client.connect(HOST, self._port)
        self._client.subscribe([(self._topic, 1), (_SYNC_TOPIC, 1)])
        self._client.loop_start()
        self._wait_for_response()
        return self

    def __exit__(self, *_: object) -> None:
        self._client.disconnect()
        self._client.loop_stop()

    def wait_for_delivery(self) -> None:
        """Block until every message that the broker has already accepted has been delivered."""
        self._client.publish(_SYNC_TOPIC, qos=1)
        self._wait_for_response()

    def _wait_for_response(self) -> None:
        if not self._response_event.wait(TIMEOUT_S):
            raise TimeoutError(f"The broker did not respond within {TIMEOUT_S:g} s.")
        self._response_event.clear()
