"""The alert queue. Each alert is either acknowledged by the broker, or dropped with a logged reason."""

import json
import logging
import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from stillwatch.mqtt.alert_policy import AlertPolicy, SuppressionReason
from stillwatch.mqtt.connection import RECONNECT_INTERVAL_S, REJECTION_RETRY_S, Handler, PayloadLimit, Publish
from stillwatch.mqtt.jpeg_size import fit_jpeg
from stillwatch.mqtt.outbox import Outbox
from stillwatch.mqtt.topics import Topics
from stillwatch.vision.events import Event
from stillwatch.vision.settings import WatchSettings
from stillwatch.vision.summary import format_summary_fields

log = logging.getLogger(__name__)

ALERT_TTL_S = 30
"""Age at which an alert is late. It is then dropped if its event has ended and its kind is not persistent."""
PERSISTENT_KINDS = ("person_fell",)
"""Kinds whose alerts never expire."""
STORE_AFTER_S = 2.0
"""Delay before a queued alert's snapshot is written to the outbox, so that prompt delivery needs no large write."""
MAX_PENDING = 100
"""Maximum number of queued alerts of one camera. Each holds a JPEG."""
RESUBSCRIBE_DELAY_S = 15.0
"""Delay of the queued alerts after an outage.

A restarted broker has no subscribers yet, and Home Assistant tries to reconnect every 10 s.
"""
SNAPSHOT_HOLD_S = 1.0
"""Minimum time from an alert to the next alert's snapshot, in which a subscriber can save the first snapshot."""
NON_ALERT_SNAPSHOT_INTERVAL_S = 10.0
"""Minimum time from any snapshot to one that belongs to no alert."""
MAX_FULL_SIZE_ATTEMPTS = 2
"""Number of disconnects during one snapshot after which it is downscaled.

An MQTT 3.1.1 broker cannot announce its size limit, and disconnects on a larger packet.
"""
ALERT_PREFIX = "alert/"
SNAPSHOT_PREFIX = "alert-snapshot/"
"""Prefixes of the outbox keys of undelivered alerts. The event id follows."""


def log_decision(fields: dict[str, Any], suppression_reason: str | None = None) -> None:
    """Log that the event whose start message has `fields` is queued as an alert, or why it does not alert."""
    outcome = f" did not alert: {suppression_reason}" if suppression_reason else ""
    log.info("%s: %s at %.1f s%s (id %s)", fields["camera"], fields["kind"], fields["start_s"], outcome, fields["id"])


def create_record(fields: dict[str, Any], queued_time: float) -> dict[str, str]:
    """Return the outbox key and value from which the next run restores an alert. `queued_time` is Unix time."""
    return {ALERT_PREFIX + fields["id"]: json.dumps(fields | {"queued_time": queued_time})}


@dataclass(eq=False)
class Alert:
    """A queued alert. Its callbacks are called from the connection's thread and the main thread."""

    fields: dict[str, Any]
    """The event's start message, plus `summary`, `url` and `clip`."""
    snapshot: bytes
    is_event_open: Callable[[], bool] = lambda: False
    check_cooldown: Callable[[], SuppressionReason | None] = lambda: None
    start_cooldown: Callable[[], None] = lambda: None
    queued_at: float = field(default_factory=lambda: time.monotonic())
    """Monotonic time, like the other timestamps."""
    resubscribe_deadline: float = -math.inf
    retry_at: float = -math.inf
    """Earliest time of the next attempt, after the broker rejected the alert."""
    is_in_flight: bool = False
    is_stored: bool = False
    is_restored: bool = False
    was_published: bool = False
    snapshot_attempt_count: int = 0

    @property
    def is_persistent(self) -> bool:
        """Whether the alert's kind is in `PERSISTENT_KINDS`."""
        return self.fields["kind"] in PERSISTENT_KINDS

    def has_expired(self, now: float) -> bool:
        """Return True if the alert is past its TTL at `now`, its event has ended and it is not persistent."""
        # The resubscription delay must not expire an alert that was deliverable when the broker returned.
        deadline = max(self.queued_at + ALERT_TTL_S, self.resubscribe_deadline + RESUBSCRIBE_DELAY_S)
        return now >= deadline and not self.is_persistent and not self.is_event_open()

    def get_expiry_interval_s(self, now: float) -> int:
        """Return the MQTT Message Expiry Interval, where 0 means no expiry."""
        if self.is_persistent:
            return 0
        remaining_s = self.queued_at + ALERT_TTL_S - now
        return math.ceil(remaining_s) if remaining_s > 0 else ALERT_TTL_S


@dataclass
class _CameraQueue:
    alerts: list[Alert] = field(default_factory=list)
    standalone_snapshot: bytes | None = None
    """The latest snapshot that no alert follows: that of another event, or a better view of the delivered alert."""
    standalone_snapshot_at: float = -math.inf
    delivered_id: str | None = None
    """Id of the delivered alert, until the snapshot of another event replaces its snapshot."""
    delivered_snapshot: bytes = b""
    delivered_at: float = -math.inf


class AlertQueue(Handler):
    """Handler that publishes each alert once its snapshot is acknowledged, one alert at a time for each camera.

    The acknowledgement shows that the broker is not paused. A cooldown starts when the broker accepts an alert, and is
    checked again before each publication, so an undelivered alert never suppresses another.
    `on_drop` receives the event id, cause and message of each dropped alert. All methods are thread-safe.
    """

    def __init__(
        self,
        topics: Topics,
        outbox: Outbox,
        get_payload_limit: PayloadLimit,
        on_drop: Callable[[str, str, str], None] = lambda *_: None,
    ) -> None:
        self._on_drop = on_drop
        self._topics = topics
        self._outbox = outbox
        self._get_payload_limit = get_payload_limit
        self._lock = threading.RLock()
        self._queues: dict[str, _CameraQueue] = defaultdict(_CameraQueue)
        self._has_connected = False
        self._is_flushing = False

    def restore_alerts(self, cameras: Mapping[str, WatchSettings]) -> None:
        """Queue the alerts that an earlier run left undelivered, with the cooldowns that `cameras` configure."""
        policies = {camera: AlertPolicy(settings) for camera, settings in cameras.items()}
        records = [json.loads(record) for record in self._outbox.get_values(ALERT_PREFIX)]
        with self._lock:
            for record in sorted(records, key=lambda record: record["seq"]):
                policy = policies.setdefault(record["camera"], AlertPolicy(WatchSettings()))
                summary = format_summary_fields(record["kind"], record["label"], record["zones"], record["detail"])
                self._restore_alert({"summary": summary, "url": None, "clip": None} | record, policy)

    def add_alert(self, alert: Alert) -> None:
        """Queue `alert`. The caller has stored the result of `create_record` in the outbox."""
        with self._lock:
            queue = self._queues[alert.fields["camera"]]
            queue.alerts.append(alert)
            queue.standalone_snapshot = None
            if alert.is_persistent:
                self._store_alerts([alert])
            if len(queue.alerts) > MAX_PENDING:
                evictable_alerts = [queued_alert for queued_alert in queue.alerts if not queued_alert.is_in_flight]
                evicted_alert = min(
                    evictable_alerts,
                    key=lambda queued_alert: (queued_alert.is_persistent, queued_alert.is_event_open()),
                )
                self._drop_alert(evicted_alert, f"more than {MAX_PENDING} alerts were waiting for the broker")

    def add_snapshot(self, camera: str, snapshot: bytes) -> None:
        """Queue a snapshot that belongs to no alert, unless it would replace the snapshot of a recent alert."""
        with self._lock:
            queue = self._queues[camera]
            if (
                not self.has_pending_alert(camera)
                and time.monotonic() - queue.delivered_at >= NON_ALERT_SNAPSHOT_INTERVAL_S
            ):
                queue.standalone_snapshot = snapshot
                queue.standalone_snapshot_at = time.monotonic()
                queue.delivered_id = None

    def replace_snapshot(self, camera: str, event_id: str, snapshot: bytes) -> None:
        """Queue `snapshot`, a better view of `event_id`, if that event's alert has the camera's latest snapshot."""
        with self._lock:
            queue = self._queues[camera]
            if queue.delivered_id == event_id and not self.has_pending_alert(camera):
                queue.standalone_snapshot = snapshot
                queue.standalone_snapshot_at = time.monotonic()

    def has_pending_alert(self, camera: str) -> bool:
        """Return True if `camera` has a queued alert, other than one that the broker has rejected."""
        with self._lock:
            return any(alert.retry_at <= time.monotonic() for alert in self._queues[camera].alerts)

    def run_maintenance(self) -> None:
        """Drop expired alerts and store waiting ones. Call it periodically, since no handler runs during an outage."""
        with self._lock:
            self._drop_expired()
            now = time.monotonic()
            self._store_alerts([alert for alert in self._list_alerts() if now - alert.queued_at >= STORE_AFTER_S])

    def flush(self) -> None:
        """Publish without delays from now on, since the daemon is stopping."""
        self._is_flushing = True

    def close(self) -> None:
        """Store the undelivered alerts for the next run."""
        with self._lock:
            self._drop_expired()
            self._store_alerts(self._list_alerts())

    def on_connect(self) -> None:
        """Requeue in-flight alerts, and delay the queued ones after an outage until subscribers have reconnected."""
        with self._lock:
            now = time.monotonic()
            for alert in self._list_alerts():
                alert.is_in_flight = False
            self._drop_expired()
            for alert in self._list_alerts():
                had_outage = self._has_connected or alert.is_restored or now - alert.queued_at > RECONNECT_INTERVAL_S
                # The delay applies once, so that repeated disconnects cannot postpone an alert indefinitely.
                if had_outage and alert.resubscribe_deadline == -math.inf:
                    alert.resubscribe_deadline = now + RESUBSCRIBE_DELAY_S
            self._has_connected = True

    def publish_due(self, publish: Publish) -> None:
        """Publish each camera's standalone snapshot, and the snapshot of its next alert."""
        with self._lock:
            self._drop_expired()
            now = time.monotonic()
            for camera, queue in self._queues.items():
                topic = self._topics.get_camera_topic(camera, "snapshot")
                if queue.standalone_snapshot and now - queue.standalone_snapshot_at < ALERT_TTL_S:
                    publish(
                        topic,
                        fit_jpeg(queue.standalone_snapshot, self._get_payload_limit(topic)),
                        expires_s=ALERT_TTL_S,
                    )
                queue.standalone_snapshot = None
                if alert := self._select_next_alert(queue, now):
                    self._publish_snapshot(publish, topic, alert)

    def _select_next_alert(self, queue: _CameraQueue, now: float) -> Alert | None:
        """Return the alert to publish now, if any. Drop the alerts that a delivered one has put in cooldown."""
        if any(alert.is_in_flight for alert in queue.alerts):
            return None
        for alert in queue.alerts.copy():
            if reason := alert.check_cooldown():
                self._drop_alert(alert, reason.message, reason.cause)
        for alert in queue.alerts:
            if now < alert.retry_at or (now < alert.resubscribe_deadline and not self._is_flushing):
                continue
            would_replace_snapshot = (
                now - queue.delivered_at < SNAPSHOT_HOLD_S and alert.snapshot != queue.delivered_snapshot
            )
            return None if would_replace_snapshot and not self._is_flushing else alert
        return None

    def _publish_snapshot(self, publish: Publish, topic: str, alert: Alert) -> None:
        if alert.snapshot_attempt_count >= MAX_FULL_SIZE_ATTEMPTS:
            alert.snapshot = fit_jpeg(alert.snapshot, len(alert.snapshot) / 4)
        alert.snapshot_attempt_count += 1
        alert.is_in_flight = True
        publish(
            topic,
            fit_jpeg(alert.snapshot, self._get_payload_limit(topic)),
            expires_s=alert.get_expiry_interval_s(time.monotonic()),
            on_ack=partial(self._on_snapshot_ack, publish, alert),
        )

    def _on_snapshot_ack(self, publish: Publish, alert: Alert, _is_accepted: bool) -> None:
        with self._lock:
            now = time.monotonic()
            alert.snapshot_attempt_count = 0
            if alert.has_expired(now):
                self._drop_as_expired(alert)
                return
            if alert.was_published:
                log.warning("Alert %s has no recorded acknowledgement, and is published again.", alert.fields["id"])
            alert.was_published = True
            is_late = alert.is_restored or now - alert.queued_at >= ALERT_TTL_S
            publish(
                self._topics.get_camera_topic(alert.fields["camera"], "alert"),
                json.dumps(alert.fields | {"event_type": alert.fields["kind"], "late": is_late}),
                expires_s=alert.get_expiry_interval_s(now),
                on_ack=partial(self._on_alert_ack, alert),
            )

    def _on_alert_ack(self, alert: Alert, is_accepted: bool) -> None:
        with self._lock:
            alert.is_in_flight = False
            if not is_accepted:
                alert.was_published = False
                alert.retry_at = time.monotonic() + REJECTION_RETRY_S
                return
            alert.start_cooldown()
            queue = self._queues[alert.fields["camera"]]
            queue.delivered_id = alert.fields["id"]
            queue.delivered_snapshot = alert.snapshot
            queue.delivered_at = time.monotonic()
            self._remove_alert(alert)

    def _restore_alert(self, fields: dict[str, Any], policy: AlertPolicy) -> None:
        queued_time = fields.pop("queued_time", 0.0)
        snapshot = self._outbox.get_value(SNAPSHOT_PREFIX + fields["id"])
        # Stream times restart with each run, so these cooldowns use Unix time.
        event = Event(
            fields["kind"],
            start_s=queued_time,
            raised_s=queued_time,
            tracks=tuple(fields["tracks"]),
            zones=tuple(fields["zones"]),
            detail=fields["detail"],
            label=fields["label"],
        )
        alert = Alert(
            fields,
            snapshot if isinstance(snapshot, bytes) else b"",
            check_cooldown=partial(policy.check_cooldown, event),
            start_cooldown=partial(policy.start_cooldown, event),
            queued_at=time.monotonic() - abs(time.time() - queued_time),
            is_stored=True,
            is_restored=True,
            was_published=True,
        )
        self._queues[fields["camera"]].alerts.append(alert)
        if alert.has_expired(time.monotonic()):
            self._drop_alert(
                alert,
                "the daemon restarted with no record of its delivery, "
                f"and the alert is over {ALERT_TTL_S} s old by the system clock",
            )

    def _store_alerts(self, alerts: list[Alert]) -> None:
        """Write the complete fields and the snapshot of each of `alerts` that is not stored yet."""
        values: dict[str, str | bytes] = {}
        for alert in alerts:
            if not alert.is_stored:
                alert.is_stored = True
                values.update(create_record(alert.fields, time.time() - (time.monotonic() - alert.queued_at)))
                values[SNAPSHOT_PREFIX + alert.fields["id"]] = alert.snapshot
        if values:
            self._outbox.add_messages(values=values)

    def _drop_expired(self) -> None:
        for alert in self._list_alerts():
            if not alert.is_in_flight and alert.has_expired(time.monotonic()):
                self._drop_as_expired(alert)

    def _list_alerts(self) -> list[Alert]:
        return [alert for queue in self._queues.values() for alert in queue.alerts]

    def _drop_as_expired(self, alert: Alert) -> None:
        self._drop_alert(alert, f"the broker did not accept the alert within {ALERT_TTL_S} s, and the event has ended")

    def _drop_alert(self, alert: Alert, reason: str, cause: str = "undelivered") -> None:
        log_decision(alert.fields, reason)
        self._on_drop(alert.fields["id"], cause, reason)
        self._remove_alert(alert)

    def _remove_alert(self, alert: Alert) -> None:
        self._queues[alert.fields["camera"]].alerts.remove(alert)
        self._outbox.delete_values(ALERT_PREFIX + alert.fields["id"], SNAPSHOT_PREFIX + alert.fields["id"])
