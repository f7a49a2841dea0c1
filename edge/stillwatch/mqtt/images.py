"""Publisher of animations and live images. They are useless when late, so they are never retried."""

import logging
import math
import time
from collections.abc import Callable
from functools import partial

from stillwatch.mqtt.alerts import ALERT_TTL_S
from stillwatch.mqtt.connection import Handler, PayloadLimit, Publish
from stillwatch.mqtt.jpeg_size import fit_jpeg
from stillwatch.mqtt.topics import Leaf, Topics

log = logging.getLogger(__name__)

MAX_DISCONNECT_COUNT = 2
"""Number of consecutive disconnects while publishing on a topic after which it is suspended for `SUSPENSION_S`.

A broker that has a size limit and does not announce it, as under MQTT 3.1.1, disconnects on any larger message.
"""
SUSPENSION_S = 3600.0


class ImagePublisher(Handler):
    """Handler that queues only the newest image of each topic, so that a slow or absent broker causes no backlog.

    A camera's images are delayed while `has_pending_alert` returns True for it, so that they never precede the alert.
    """

    def __init__(
        self, topics: Topics, has_pending_alert: Callable[[str], bool], get_payload_limit: PayloadLimit
    ) -> None:
        self._topics = topics
        self._has_pending_alert = has_pending_alert
        self._get_payload_limit = get_payload_limit
        self._pending_images: dict[tuple[str, Leaf], tuple[bytes, float]] = {}
        self._in_flight_topics: set[str] = set()
        self._disconnect_counts: dict[str, int] = {}
        self._suspended_until: dict[str, float] = {}

    def add_image(self, camera: str, leaf: Leaf, image: bytes) -> None:
        """Queue `image`, replacing any pending image on the same topic. This method is thread-safe."""
        self._pending_images[camera, leaf] = image, time.monotonic()

    def get_size_limit(self, camera: str, leaf: Leaf) -> float:
        """Return the maximum size in bytes of an image on the `leaf` topic of `camera`."""
        return self._get_payload_limit(self._topics.get_camera_topic(camera, leaf))

    def on_connect(self) -> None:
        """Count a disconnect for each topic with an unacknowledged image, and suspend it at `MAX_DISCONNECT_COUNT`."""
        for topic in self._in_flight_topics:
            self._disconnect_counts[topic] = self._disconnect_counts.get(topic, 0) + 1
            if self._disconnect_counts[topic] >= MAX_DISCONNECT_COUNT:
                self._suspended_until[topic] = time.monotonic() + SUSPENSION_S
                log.warning(
                    "Broker disconnected while publishing %s; topic suspended for %.0f s. Allow messages of 1 MB.",
                    topic,
                    SUSPENSION_S,
                )
        self._in_flight_topics = set()

    def publish_due(self, publish: Publish) -> None:
        """Publish the pending images, dropping those that are stale, oversized or on a suspended topic."""
        for camera, leaf in self._pending_images.copy():
            topic = self._topics.get_camera_topic(camera, leaf)
            if topic in self._in_flight_topics or self._has_pending_alert(camera):
                continue
            image, queued_at = self._pending_images.pop((camera, leaf))
            now = time.monotonic()
            max_bytes = self.get_size_limit(camera, leaf)
            if leaf == "live":
                image = fit_jpeg(image, max_bytes)
            if not 0 < len(image) <= max_bytes:
                log.warning("Skipped an image on %s: the broker's payload limit is %.0f bytes.", topic, max_bytes)
            elif now - queued_at < ALERT_TTL_S and now > self._suspended_until.get(topic, -math.inf):
                self._in_flight_topics.add(topic)
                publish(topic, image, expires_s=ALERT_TTL_S, on_ack=partial(self._on_image_ack, topic))

    def _on_image_ack(self, topic: str, _is_accepted: bool) -> None:
        self._in_flight_topics.discard(topic)
        self._disconnect_counts.pop(topic, None)
