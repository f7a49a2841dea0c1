"""Broker connection that reconnects automatically and publishes the outbox in order."""

import logging
import math
import queue
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Protocol

from stillwatch.config.site import Broker
from stillwatch.errors import StillwatchError
from stillwatch.mqtt.link import (
    PACKET_TOO_LARGE,
    BrokerDownError,
    Link,
    ReceivedMessage,
    compute_payload_limit,
    generate_client_id,
)
from stillwatch.mqtt.outbox import Outbox
from stillwatch.mqtt.topics import Topics

log = logging.getLogger(__name__)

RECONNECT_INTERVAL_S = 2.0
"""Interval between connection attempts. It is short, since queued alerts expire."""
MAX_UNACKNOWLEDGED_EVENTS = 20
"""Maximum number of published but unacknowledged event messages, equal to Mosquitto's own limit."""
MAX_IN_FLIGHT_COUNT = 5 * MAX_UNACKNOWLEDGED_EVENTS
"""Number of unacknowledged messages at which handlers are skipped, which bounds the backlog of a paused broker."""
REJECTION_RETRY_S = 300.0
"""Delay before rejected events are retried. A rejection is reported for twice the delay, to span the retry."""
OnAck = Callable[[bool], None] | None
"""Callback that receives True if the broker accepted the message."""
PayloadLimit = Callable[[str], float]
"""Function that returns the maximum payload size in bytes for a topic, or infinity if there is no limit."""


class Publish(Protocol):
    """Signature of the publish function that handlers receive."""

    def __call__(
        self, topic: str, payload: str | bytes, retain: bool = False, expires_s: int = 0, on_ack: OnAck = None
    ) -> None:
        """Publish a message with QoS 1."""


class Handler:
    """Base class for publishing or receiving one group of topics. Its methods run on the connection's thread."""

    topics: list[str] = []
    """Topics to which the handler subscribes."""

    def on_connect(self) -> None:
        """Prepare for a new connection."""

    def publish_due(self, publish: Publish) -> None:
        """Publish pending messages. Called on each wake-up of the connection, and at least twice a second."""

    def on_message(self, message: ReceivedMessage) -> None:
        """Handle `message`, which may be on another handler's topic."""

    def on_stop(self, publish: Publish) -> None:
        """Publish any final messages before the daemon stops."""


class Connection:
    """Publisher of the outbox, which also runs `handlers` in order, over successive links.

    One thread calls `serve_link` or `serve_forever`. Any other thread may call `send_events`, `wake_thread`,
    `switch_broker` and `close`, and may replace the `handlers` list.
    """

    def __init__(self, broker: Broker, topics: Topics, outbox: Outbox) -> None:
        self._broker = broker
        self._topics = topics
        self._outbox = outbox
        self.handlers: list[Handler] = []
        self.client_id = generate_client_id()
        self.heartbeat_at = time.monotonic()
        self.connection_error: str | None = None
        """Reason why there is no connection."""
        self._rejections: dict[str, tuple[str, float]] = {}
        self._link: Link | None = None
        self._in_flight: dict[int, tuple[str, OnAck]] = {}
        self._delivered_numbers: list[int] = []
        self._last_sent_number = 0
        self._unacknowledged_count = 0
        self._retry_at: float | None = None
        self._close_deadline: float | None = None
        self._close_requested = threading.Event()
        self._is_switching_broker = False
        self._max_packet_bytes = math.inf

    @property
    def is_connected(self) -> bool:
        """Whether a link to the configured broker is open."""
        return self._link is not None and not self._is_switching_broker

    @property
    def rejection_warning(self) -> str | None:
        """Warning about a topic on which the broker recently rejected a message, or None."""
        for warning, rejected_at in self._rejections.copy().values():
            if time.monotonic() - rejected_at < 2 * REJECTION_RETRY_S:
                return warning
        return None

    def get_payload_limit(self, topic: str) -> float:
        """Return the maximum payload size in bytes for `topic`, as of the latest connection."""
        return compute_payload_limit(self._max_packet_bytes, topic)

    def send_events(self, *messages: str, values: Mapping[str, str] | None = None) -> None:
        """Queue event messages, and store `values` in the same outbox transaction."""
        self._outbox.add_messages(*messages, values=values)
        self.wake_thread()

    def switch_broker(self, broker: Broker) -> None:
        """Close the current link, and reconnect with the settings in `broker`."""
        self._broker = broker
        self._is_switching_broker = True
        self.wake_thread()

    def close(self, timeout_s: float) -> None:
        """Make `serve_link` return once all messages are acknowledged, or after `timeout_s`."""
        self._close_deadline = time.monotonic() + timeout_s
        self._close_requested.set()
        self.wake_thread()

    def wake_thread(self) -> None:
        """Wake the connection's thread, so that it publishes pending messages immediately."""
        if link := self._link:
            link.inbox.put(None)

    def serve_forever(self) -> None:
        """Connect and call `serve_link`, reconnecting after each failure, until `close` is called."""
        while True:
            is_last_attempt = self._close_requested.is_set()
            self.heartbeat_at = time.monotonic()
            self._link = None
            self._is_switching_broker = False
            try:
                with Link(self._broker, self.client_id, self._topics.status) as link:
                    self.serve_link(link)
                if self._is_switching_broker:
                    continue
                return
            except (BrokerDownError, StillwatchError) as error:
                if str(error) != self.connection_error:
                    log.warning("%s Events wait in the outbox.", error)
                self.connection_error = str(error)
                self._link = None
            if is_last_attempt or self._is_past_close_deadline():
                return
            self._close_requested.wait(RECONNECT_INTERVAL_S)

    def serve_link(self, link: Link) -> None:
        """Publish and receive over `link` until `close` or `switch_broker`. Raise `BrokerDownError` if it drops."""
        if self.connection_error:
            log.info("Reconnected to the broker.")
        self._link = link
        self.connection_error = None
        self._in_flight = {}
        self._last_sent_number = 0
        self._unacknowledged_count = 0
        self._max_packet_bytes = link.max_packet_bytes
        publish = partial(self._publish_message, link)
        subscribed_handlers: list[Handler] = []
        while not self._is_past_close_deadline() and not self._is_switching_broker:
            link.check_connection()
            if (handlers := self.handlers) is not subscribed_handlers:
                for handler in handlers:
                    link.subscribe(handler.topics)
                    if handler not in subscribed_handlers:
                        handler.on_connect()
                subscribed_handlers = handlers
            is_closing = self._close_requested.is_set()
            self.heartbeat_at = time.monotonic()
            if len(self._in_flight) < MAX_IN_FLIGHT_COUNT:
                for handler in self.handlers:
                    handler.publish_due(publish)
            self._publish_events(publish)
            if is_closing and not self._in_flight:
                break
            self._process_inbox(link)
        for handler in self.handlers:
            handler.on_stop(publish)
        if self._in_flight:
            self._process_inbox(link)

    def _is_past_close_deadline(self) -> bool:
        return self._close_deadline is not None and time.monotonic() > self._close_deadline

    def _publish_events(self, publish: Publish) -> None:
        if self._retry_at and time.monotonic() > self._retry_at and not self._unacknowledged_count:
            self._last_sent_number = 0
            self._retry_at = None
        max_count = MAX_UNACKNOWLEDGED_EVENTS - self._unacknowledged_count
        for number, camera, message in self._outbox.get_messages_after(self._last_sent_number, max_count):
            publish(
                self._topics.get_camera_topic(camera, "events"), message, on_ack=partial(self._on_event_ack, number)
            )
            self._last_sent_number = number
            self._unacknowledged_count += 1

    def _on_event_ack(self, number: int, is_accepted: bool) -> None:
        self._unacknowledged_count -= 1
        if is_accepted:
            self._delivered_numbers.append(number)
        else:
            self._retry_at = self._retry_at or time.monotonic() + REJECTION_RETRY_S

    def _publish_message(
        self,
        link: Link,
        topic: str,
        payload: str | bytes,
        retain: bool = False,
        expires_s: int = 0,
        on_ack: OnAck = None,
    ) -> None:
        self._in_flight[link.publish(topic, payload, retain, expires_s)] = topic, on_ack

    def _process_inbox(self, link: Link) -> None:
        """Wait up to 0.5 s for incoming messages, dispatch them, and remove acknowledged events from the outbox."""
        items = []
        with suppress(queue.Empty):
            items.append(link.inbox.get(timeout=0.5))
        for item in items + [link.inbox.get() for _ in range(link.inbox.qsize())]:
            if isinstance(item, ReceivedMessage):
                for handler in self.handlers:
                    handler.on_message(item)
            elif item and item.mid in self._in_flight:
                topic, on_ack = self._in_flight.pop(item.mid)
                self._record_rejection(topic, item.rejection_reason)
                if on_ack:
                    on_ack(not item.rejection_reason)
        delivered_numbers = self._delivered_numbers
        self._delivered_numbers = []
        self._outbox.remove_messages(delivered_numbers)

    def _record_rejection(self, topic: str, rejection_reason: str | None) -> None:
        if not rejection_reason:
            self._rejections.pop(topic, None)
            return
        remedy = (
            "raise its size limit" if rejection_reason == PACKET_TOO_LARGE else "allow it in the broker's access list"
        )
        warning = f"the broker refuses {topic} ({rejection_reason}): {remedy}"
        if topic not in self._rejections:
            log.error("%s.", warning[0].upper() + warning[1:])
        self._rejections[topic] = warning, time.monotonic()
