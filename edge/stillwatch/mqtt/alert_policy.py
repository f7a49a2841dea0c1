"""Alert policy: the only module that decides whether an event alerts or is suppressed."""

import math
from dataclasses import replace
from typing import Literal, NamedTuple

from stillwatch.config.schedule import to_local_time
from stillwatch.config.site import ScheduledKind
from stillwatch.mqtt.messages import MIN_VALID_TIMESTAMP
from stillwatch.vision.events import Event, Exclusion
from stillwatch.vision.geometry import shift_xywh
from stillwatch.vision.kind_settings import KindSettings
from stillwatch.vision.kinds import PLURAL_LABELS
from stillwatch.vision.result import FrameResult
from stillwatch.vision.settings import WatchSettings
from stillwatch.vision.summary import format_summary

CooldownKey = tuple[str, str | None, object]
"""An event's kind, its label, and one of its zones or lines."""
ENTRY_KINDS = {"zone_entered", "line_crossed"}
"""Kinds that one step can raise together, where a line runs along a zone's edge."""
DUPLICATE_WINDOW_S = 2.0
"""Maximum time between the two kinds of such a step. Their margins differ, so they can be a stride or two apart."""
MAX_RECENT_ENTRIES = 64
"""Number of delivered alerts of `ENTRY_KINDS` that are kept, which covers a backlog after an outage."""


class SuppressionReason(NamedTuple):
    """Reason why an event does not alert."""

    cause: Literal["alert_off", "disarmed", "schedule", "cooldown", "duplicate", "label", "zone", "ignored"]
    message: str
    """User-facing explanation, phrased to follow "did not alert: "."""


class AlertPolicy:
    """Alert decisions and cooldown state of one camera. `settings` and `timezone` may be replaced at any time."""

    def __init__(self, settings: WatchSettings, timezone: str | None = None) -> None:
        self.settings = settings
        self.timezone = timezone
        self._last_alert_s: dict[CooldownKey, float] = {}
        self._recent_entries: tuple[Event, ...] = ()
        """Latest delivered alerts of `ENTRY_KINDS`. It is replaced on write, since two threads read it."""
        self._suppressed_keys: set[object] = set()
        """Keys of the open events that alert once the camera is armed and their schedule is active."""

    def evaluate_event(self, event: Event, now: float | None, is_armed: bool = True) -> SuppressionReason | None:
        """Return the suppression reason of `event`. If there is none, start the event's cooldown and return None.

        `now` is the Unix time. Schedules are ignored if it is None or the clock is unset, since a false alert does
        less harm than a missed one.
        """
        reason = self.find_suppression(event, now, is_armed)
        if not reason:
            self.start_cooldown(event)
        return reason

    def find_suppression(self, event: Event, now: float | None, is_armed: bool = True) -> SuppressionReason | None:
        """Return the same result as `evaluate_event`, without starting a cooldown."""
        if not self.is_alert_enabled(event):
            location = self._describe_location(event) if self.settings.should_alert(event.kind) else "this kind"
            return SuppressionReason("alert_off", f"alerts are off for {location}")
        return self._check_activation(event, now, is_armed) or self.check_cooldown(event)

    def is_alert_enabled(self, event: Event) -> bool:
        """Return True if the `alert` setting of `event` is on, at its line or in any of its zones."""
        return any(rule.alert for rule in self._resolve_rules(event))

    def select_candidates(self, result: FrameResult, now: float | None, is_armed: bool = True) -> list[Event]:
        """Return the events that need an alert decision at this frame. Call it once for each analysed frame.

        These are the new events, and the open events that started while the camera was disarmed or their schedule was
        inactive and may alert now. The latter have `raised_s` set to the frame's time. A continuation is not new.
        """
        candidates = []
        suppressed_keys = set()
        for event in result.open_events:
            if event.key not in self._suppressed_keys:
                continue
            if self._check_activation(event, now, is_armed):
                suppressed_keys.add(event.key)
            else:
                box = shift_xywh(event.box, result.shift) if event.box else None
                candidates.append(replace(event, raised_s=result.time_s, box=box))
        for event in result.events:
            if event.phase == "start" and not event.is_continuation:
                candidates.append(event)
                if self.is_alert_enabled(event) and self._check_activation(event, now, is_armed):
                    suppressed_keys.add(event.key)
        self._suppressed_keys = suppressed_keys
        return candidates

    def _check_activation(self, event: Event, now: float | None, is_armed: bool) -> SuppressionReason | None:
        """Return the suppression reason if the camera is disarmed or the event's schedule is inactive at `now`."""
        if not is_armed:
            return SuppressionReason("disarmed", "the camera is disarmed")
        if not self.timezone or now is None or now < MIN_VALID_TIMESTAMP:
            return None
        local_time = to_local_time(now, self.timezone)
        for rule in self._resolve_rules(event):
            schedule = rule.schedule if isinstance(rule, ScheduledKind) else None
            if rule.alert and (not schedule or any(period.contains_time(local_time) for period in schedule)):
                return None
        return SuppressionReason("schedule", f"{local_time:%A %H:%M} is outside its schedule")

    def _resolve_rules(self, event: Event) -> list[KindSettings]:
        """Return the effective settings of `event`: one, or more if overlapping zones override its kind."""
        settings = self.settings
        return [settings.resolve_kind_settings(event.kind, shape) for shape in settings.find_event_shapes(event)]

    def _describe_location(self, event: Event) -> str:
        return f"the line {event.detail['line']}" if "line" in event.detail else f"the zone {' and '.join(event.zones)}"

    def evaluate_frame(
        self, result: FrameResult, now: float | None, is_armed: bool = True
    ) -> list[tuple[Event, SuppressionReason | None]]:
        """Return the alert candidates and excluded events of `result`, each with any suppression reason."""
        decisions: list[tuple[Event, SuppressionReason | None]] = [
            (event, self.evaluate_event(event, now, is_armed))
            for event in self.select_candidates(result, now, is_armed)
        ]
        return [*decisions, *self.explain_exclusions(result)]

    def explain_exclusions(self, result: FrameResult) -> list[tuple[Event, SuppressionReason]]:
        """Return the unpublished events of `result` that would otherwise alert, each with its reason."""
        return [
            (exclusion.event, SuppressionReason(exclusion.cause, self._describe_exclusion(exclusion)))
            for exclusion in result.exclusions
            if self.is_alert_enabled(exclusion.event)
        ]

    def _describe_exclusion(self, exclusion: Exclusion) -> str:
        event = exclusion.event
        if exclusion.cause == "zone":
            return f"it is outside {' and '.join(self.settings.get_kind_settings(event.kind).zones)}"
        if exclusion.cause == "ignored":
            return f"that part of {self._describe_location(event)} lies under an ignored area"
        labels = dict.fromkeys(PLURAL_LABELS[label] for rule in self._resolve_rules(event) for label in rule.labels)
        return f"{self._describe_location(event)} watches only for {' and '.join(labels)}"

    def check_cooldown(self, event: Event) -> SuppressionReason | None:
        """Return the suppression reason if `event` is within the cooldown of an alert of the same kind and label.

        An event alerts if the cooldown of any of its zones or lines has elapsed. An event with neither uses the
        cooldown of the whole view. A duplicate is suppressed too, and its cooldown starts, since it has been reported.
        """
        if original := self._find_original(event):
            self._record_alert_time(event)
            return SuppressionReason("duplicate", f'it is part of the alert "{format_summary(original)}"')
        # An alert that waited through an outage may be older than the last delivered one.
        elapsed_s = max(
            abs(event.raised_s - self._last_alert_s.get(key, -math.inf)) for key in _get_cooldown_keys(event)
        )
        if elapsed_s < (cooldown_s := min(rule.cooldown_s for rule in self._resolve_rules(event))):
            message = f"the same alert was raised {elapsed_s:.0f} s before, within its cooldown of {cooldown_s:g} s"
            return SuppressionReason("cooldown", message)
        return None

    def start_cooldown(self, event: Event) -> None:
        """Record a delivered alert. The daemon calls this and `check_cooldown` from the connection's thread too."""
        self._record_alert_time(event)
        if event.kind in ENTRY_KINDS:
            self._recent_entries = (event, *self._recent_entries[: MAX_RECENT_ENTRIES - 1])

    def _find_original(self, event: Event) -> Event | None:
        """Return the delivered alert for the other kind of the same step by the same track, if there is one."""
        for entry in self._recent_entries:
            is_same_step = entry.tracks == event.tracks and abs(entry.raised_s - event.raised_s) <= DUPLICATE_WINDOW_S
            if event.tracks and is_same_step and {entry.kind, event.kind} == ENTRY_KINDS:
                return entry
        return None

    def _record_alert_time(self, event: Event) -> None:
        for key in _get_cooldown_keys(event):
            self._last_alert_s[key] = max(event.raised_s, self._last_alert_s.get(key, -math.inf))


def _get_cooldown_keys(event: Event) -> list[CooldownKey]:
    locations = [event.detail["line"]] if "line" in event.detail else event.zones or [None]
    return [(event.kind, event.label, location) for location in locations]
