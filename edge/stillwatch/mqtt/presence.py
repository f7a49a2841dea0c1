"""Publishers of the retained camera state and device status messages."""

import logging
import math
import time
from collections.abc import Callable

from stillwatch.mqtt.connection import Handler, Publish
from stillwatch.mqtt.link import ReceivedMessage
from stillwatch.mqtt.topics import OFFLINE, ONLINE, Readings, State, Topics

log = logging.getLogger(__name__)

REPUBLISH_INTERVAL_S = 30.0
"""Interval at which an unchanged state and the instance id are republished."""
READINGS_INTERVAL_S = 5.0
"""Interval at which a state is republished if only its readings have changed."""
DUPLICATE_TIMEOUT_S = 2.5 * REPUBLISH_INTERVAL_S
"""Time after which a device with the same name is assumed gone, having missed two announcements."""


class StatePublisher(Handler):
    """Handler that publishes camera states. It reads each state at publication, so that none is stale."""

    def __init__(self, topics: Topics, cameras: dict[str, Callable[[], tuple[State, Readings]]]) -> None:
        self._topics = topics
        self._state_getters = cameras
        self._last_published: dict[str, tuple[State, Readings, float]] = {}

    def on_connect(self) -> None:
        """Mark all states as unpublished."""
        self._last_published = {}

    def publish_due(self, publish: Publish) -> None:
        """Publish each state that has changed or is due to be republished."""
        for name, get_state in self._state_getters.items():
            state, readings = get_state()
            if name in self._last_published:
                previous_state, previous_readings, published_at = self._last_published[name]
                interval_s = REPUBLISH_INTERVAL_S if readings == previous_readings else READINGS_INTERVAL_S
                if state == previous_state and time.monotonic() - published_at < interval_s:
                    continue
            self._last_published[name] = state, readings, time.monotonic()
            publish(self._topics.get_camera_topic(name, "state"), state.build_payload(readings), retain=True)


class StatusPublisher(Handler):
    """Handler that publishes the device's online status, and detects another device with the same name.

    It must run after `StatePublisher`, so that no subscriber acts on a previous run's states.
    """

    def __init__(self, topics: Topics, instance_id: str) -> None:
        self._topics = topics
        self._instance_id = instance_id
        self.topics = [topics.status, topics.instance]
        self._is_online = False
        self._announced_at = -math.inf
        self._duplicate_seen_at = -math.inf

    @property
    def warning(self) -> str | None:
        """Warning about another device with the same name, or None."""
        has_duplicate = time.monotonic() - self._duplicate_seen_at < DUPLICATE_TIMEOUT_S
        return f"another device is also named {self._topics.device}: rename one" if has_duplicate else None

    def on_connect(self) -> None:
        """Mark the status and the instance id as unpublished."""
        self._is_online = False
        self._announced_at = -math.inf

    def publish_due(self, publish: Publish) -> None:
        """Publish the online status if it is unpublished, and the instance id every `REPUBLISH_INTERVAL_S`."""
        if not self._is_online:
            self._is_online = True
            publish(self._topics.status, ONLINE, retain=True)
        if time.monotonic() - self._announced_at > REPUBLISH_INTERVAL_S:
            self._announced_at = time.monotonic()
            publish(self._topics.instance, self._instance_id)

    def on_message(self, message: ReceivedMessage) -> None:
        """Republish the status after a stale will, and record any other instance id."""
        if message.is_retained:
            return
        # The will of a connection lost in a power failure may arrive long after the restart.
        if message.topic == self._topics.status and message.payload == OFFLINE.encode():
            self._is_online = False
        if message.topic == self._topics.instance and message.payload != self._instance_id.encode():
            if not self.warning:
                log.error("Another device on this broker is also named %s. Rename one.", self._topics.device)
                self._announced_at = -math.inf
            self._duplicate_seen_at = time.monotonic()

    def on_stop(self, publish: Publish) -> None:
        """Publish the offline status."""
        # A clean disconnect sends no will.
        publish(self._topics.status, OFFLINE, retain=True)
