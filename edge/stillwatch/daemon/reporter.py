"""Publishing of a camera's events and alerts, and their recording in the history."""

import json
import math
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, cast

from stillwatch.config.site import Camera, Site
from stillwatch.config.web import WebSettings
from stillwatch.daemon.media import CameraMedia
from stillwatch.daemon.publishers import Publishers
from stillwatch.mqtt.alert_policy import AlertPolicy, SuppressionReason
from stillwatch.mqtt.alerts import NON_ALERT_SNAPSHOT_INTERVAL_S, Alert, create_record, log_decision
from stillwatch.mqtt.messages import MessageComposer
from stillwatch.vision.events import Event
from stillwatch.vision.frame import Frame
from stillwatch.vision.result import FrameResult
from stillwatch.vision.summary import format_summary

CLIP_CAUSES = ("cooldown", "duplicate")
"""Suppression causes whose events still get a clip, since they continue what an alert reported."""


class _Decision(NamedTuple):
    """An alert candidate, the fields of its alert, and the reason if it does not alert."""

    event: Event
    fields: dict[str, Any]
    reason: SuppressionReason | None


class Reporter:
    """Publisher of one camera's results. It persists across reloads, as do its cooldowns and sequence number."""

    def __init__(self, messages: MessageComposer, settings: Camera, publishers: Publishers) -> None:
        self.messages = messages
        self.policy = AlertPolicy(settings)
        self.media = CameraMedia(messages.camera, settings, publishers)
        self._publishers = publishers
        self._web_settings: WebSettings | None = None
        self._last_snapshot_s = -math.inf
        self._start_messages: dict[object, str] = {}
        """Start message of each open event, by key. It is copied on write, since other threads read it."""

    def apply_site(self, site: Site) -> None:
        """Use the time zone and the web app's URL of `site`. Any thread may call this."""
        self.policy.timezone = site.timezone
        self._web_settings = site.web

    def apply_settings(self, settings: Camera) -> None:
        """Use `settings` for subsequent frames."""
        self.policy.settings = settings
        self.media.apply_settings(settings)

    def send_events(self, events: Iterable[Event]) -> None:
        """Send `events` without alerting."""
        if event_messages := self._compose_messages(events):
            self._send_messages(event_messages, {})

    def report_frame(self, frame: Frame, result: FrameResult) -> None:
        """Send the events in `result`, and any alerts and images that are due for `frame`."""
        now = time.time()
        is_armed = self._publishers.commands.is_armed(self.messages.camera)
        self.media.add_frame(frame, result, now, self.policy.timezone)
        decisions = self._send_events_and_decide(result, now, is_armed)
        alerts = [decision for decision in decisions if not decision.reason]
        for event, fields, reason in decisions:
            if not reason or reason.cause in CLIP_CAUSES:
                fields["clip"] = self.media.save_clip(fields["id"], event)
        if alerts:
            self._queue_alerts(frame.time_s, alerts)
        elif decisions and is_armed and frame.time_s - self._last_snapshot_s >= NON_ALERT_SNAPSHOT_INTERVAL_S:
            self._queue_snapshot(frame.time_s, [decision.event for decision in decisions])
        for event, fields, reason in decisions:
            if reason and is_armed:
                self.media.add_event(fields["id"], event)
        self.media.finish_frame([alert.event for alert in alerts], self._start_messages, is_armed)
        occupancy = cast(Mapping[str, Mapping[str, int]], result.zone_labels if result.labels else {})
        self._publishers.history.record_occupancy(self.messages.camera, occupancy)

    def end_stream(self, should_animate: bool) -> None:
        """End the clips and the recorded occupancy. Call this when the camera's connection ends."""
        self.media.end_stream(should_animate)
        self._publishers.history.record_occupancy(self.messages.camera, {})

    def _compose_messages(self, events: Iterable[Event]) -> list[tuple[Event, str]]:
        """Return each event with its message, and update `_start_messages`."""
        event_messages = [(event, self.messages.compose_message(event)) for event in events]
        start_messages = self._start_messages.copy()
        for event, message in event_messages:
            if event.phase == "start":
                start_messages[event.key] = message
            else:
                start_messages.pop(event.key, None)
        self._start_messages = start_messages
        return event_messages

    def _send_messages(self, event_messages: Sequence[tuple[Event, str]], alert_records: Mapping[str, str]) -> None:
        # The alerts are recorded in the events' transaction, so that a crash cannot lose one silently.
        self._publishers.connection.send_events(*(message for _, message in event_messages), values=alert_records)
        history = self._publishers.history
        for event, message in event_messages:
            history.record_message(message, format_summary(event))
            if event.motion:
                history.record_attachment(json.loads(message)["id"], "evidence", event.motion)

    def _send_events_and_decide(self, result: FrameResult, now: float, is_armed: bool) -> list[_Decision]:
        """Send the events of `result`, and return the decision on each alert candidate."""
        candidates = self.policy.select_candidates(result, now, is_armed)
        if not candidates and not result.events:
            return []
        event_messages = self._compose_messages(result.events)
        new_start_messages = {event.key: message for event, message in event_messages if event.phase == "start"}
        start_messages = self._start_messages | new_start_messages
        decisions = []
        alert_records = {}
        for event in candidates:
            reason = self.policy.find_suppression(event, now, is_armed)
            fields = json.loads(start_messages[event.key])
            fields["summary"] = format_summary(event)
            fields["url"] = self._web_settings.get_event_url(fields["id"]) if self._web_settings else None
            if not reason or reason.cause != "alert_off":
                log_decision(fields, reason.message if reason else None)
            if not reason:
                alert_records.update(create_record(fields, now))
            # An event that began while it could not alert is shown only from this frame.
            shown_event = event if event.key in new_start_messages else replace(event, start_s=event.raised_s)
            decisions.append(_Decision(shown_event, fields, reason))
        self._send_messages(event_messages, alert_records)
        for _, fields, reason in decisions:
            self._publishers.history.record_decision(fields["id"], *(reason or ()))
        return decisions

    def _queue_alerts(self, time_s: float, alerts: Sequence[_Decision]) -> None:
        """Queue `alerts`, which share the snapshot of the frame at `time_s`."""
        self._last_snapshot_s = time_s
        snapshot = self.media.encode_snapshot([alert.event for alert in alerts])
        for event, fields, _ in alerts:
            alert = Alert(
                fields,
                snapshot,
                is_event_open=partial(self._is_event_open, event),
                check_cooldown=partial(self.policy.check_cooldown, event),
                start_cooldown=partial(self.policy.start_cooldown, event),
            )
            self._publishers.alerts.add_alert(alert)
            self.media.add_alert(fields["id"], event, snapshot)
        self._publishers.connection.wake_thread()

    def _queue_snapshot(self, time_s: float, events: Sequence[Event]) -> None:
        self._last_snapshot_s = time_s
        self._publishers.alerts.add_snapshot(self.messages.camera, self.media.encode_snapshot(events))
        self._publishers.connection.wake_thread()

    def _is_event_open(self, event: Event) -> bool:
        """Return True if `event` or a continuation of it is open."""
        return event.key in self._start_messages
