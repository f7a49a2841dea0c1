"""The preview's list of events, in which every tracked subject either alerts or has a reason why it does not."""

import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from stillwatch.mqtt.alert_policy import SuppressionReason
from stillwatch.vision.events import Event
from stillwatch.vision.kinds import KINDS
from stillwatch.vision.result import FrameResult
from stillwatch.vision.summary import format_summary

MAX_EVENT_COUNT = 30
DEPARTURE_DELAY_S = 2.0
"""Time without a track after which its subject is considered to have left, rather than to be occluded."""


@dataclass
class _Subject:
    label: str
    last_seen_s: float = 0.0
    is_explained: bool = False
    """True once the subject has alerted, or has a suppression reason that the page lists by default."""
    silent_summaries: list[str] = field(default_factory=list)
    """Summaries of the subject's events whose alerts are off, except routine ones such as being seen."""


class EventLog:
    """Recent alert decisions of one camera. One thread adds to it, and any thread may call `get_entries`."""

    def __init__(self) -> None:
        self._entries: deque[dict[str, object]] = deque(maxlen=MAX_EVENT_COUNT)
        self._subjects: dict[int, _Subject] = {}

    def get_entries(self) -> list[dict[str, object]]:
        """Return the entries as JSON types, newest first."""
        return list(self._entries.copy())

    def reset_subjects(self) -> None:
        """Discard the tracked subjects. Call this for each new pipeline, since it reuses track ids."""
        self._subjects.clear()

    def add_frame(self, result: FrameResult, decisions: Sequence[tuple[Event, SuppressionReason | None]]) -> None:
        """Add the `decisions` of the frame with `result`, and an entry for each subject that left without one."""
        for track in result.tracks or ():
            subject = self._subjects.setdefault(track.id, _Subject(track.label))
            subject.label = track.label
            subject.last_seen_s = result.time_s
        for event, reason in decisions:
            self._add_entry(format_summary(event), reason._asdict() if reason else None)
            for subject in filter(None, map(self._subjects.get, event.tracks)):
                if not reason or reason.cause != "alert_off":
                    subject.is_explained = True
                elif KINDS[event.kind].should_alert or "line" in event.detail:
                    subject.silent_summaries.append(format_summary(event))
        for track_id, subject in list(self._subjects.items()):
            if result.time_s - subject.last_seen_s > DEPARTURE_DELAY_S:
                del self._subjects[track_id]
                if not subject.is_explained:
                    title = f"{subject.label.capitalize()} passed through the view"
                    self._add_entry(title, {"cause": "no_alerting_event", "message": _explain_departure(subject)})

    def _add_entry(self, title: str, reason: dict[str, str] | None) -> None:
        self._entries.appendleft({"timestamp_s": time.time(), "title": title, "suppression_reason": reason})


def _explain_departure(subject: _Subject) -> str:
    if subject.silent_summaries:
        return f"alerts are off for its events ({'; '.join(dict.fromkeys(subject.silent_summaries))})"
    return "its feet entered no zone and crossed no line that is watched"
