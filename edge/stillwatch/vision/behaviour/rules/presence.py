"""Rule for `person_seen`, `vehicle_seen` and `animal_seen`."""

from stillwatch.vision.behaviour import tuning
from stillwatch.vision.behaviour.context import Rule, RuleContext, Subject
from stillwatch.vision.events import Event
from stillwatch.vision.geometry import Region
from stillwatch.vision.kinds import LABELS
from stillwatch.vision.tracking.tuning import LOST_TIMEOUT_S


class PresenceRule(Rule):
    """Presence events for one label.

    With a detector, one event covers a visit: the interval in which any track with that label is in view. Without one,
    each track has its own event. An event's end time is the last time at which its subject was visible.
    """

    @classmethod
    def create_instances(cls, context: RuleContext) -> list[Rule]:
        """Return one instance per label in `LABELS`."""
        return [cls(f"{label}_seen", context) for label in LABELS]

    def __init__(self, kind: str, context: RuleContext) -> None:
        self._kind = kind
        self._should_merge_tracks = "detector" in context.capabilities
        polygons = [context.settings.zones[name].points for name in context.settings.get_kind_settings(kind).zones]
        self._region = Region(polygons) if polygons and self._should_merge_tracks else None
        self._open_events: dict[int, tuple[Event, float]] = {}
        """Open event and its subject's last visible time, by track id, or under key 0 if tracks are merged."""
        self._excluded_ids: set[int] = set()
        """Tracks that have been reported as outside the kind's zones."""

    def update(self, context: RuleContext) -> list[Event]:
        """Return the starts of events for new subjects and the ends of events that have timed out."""
        events = []
        for subject in context.visible_subjects:
            track = subject.track
            if not self._kind.startswith(track.label) or track.is_parked:
                continue
            if self._region and not self._region.contains_point(track.x, track.foot_y, context.size):
                if not self._open_events and track.id not in self._excluded_ids:
                    # The event filter does not publish this event, and reports it as outside the kind's zones.
                    self._excluded_ids.add(track.id)
                    events += context.create_event(self._kind, context.time_s, [track]).to_start_and_end()
                continue
            key = 0 if self._should_merge_tracks else track.id
            if key in self._open_events:
                event, _ = self._open_events[key]
            else:
                event = context.create_event(self._kind, context.time_s, [track])
                events.append(event)
            self._open_events[key] = event, context.time_s
        timeout_s = tuning.VISIT_GAP_S if self._should_merge_tracks else LOST_TIMEOUT_S
        for key, (event, last_seen_s) in list(self._open_events.items()):
            if context.time_s - max(last_seen_s, context.resumed_s) > timeout_s:
                del self._open_events[key]
                events.append(event.with_end(last_seen_s))
        return events

    def remove_subject(self, subject: Subject) -> list[Event]:
        """Discard the state of `subject`. Its event ends by timeout."""
        self._excluded_ids.discard(subject.track.id)
        return []

    def finish(self) -> list[Event]:
        """Return the ends of all open events."""
        return [event.with_end(last_seen_s) for event, last_seen_s in self._open_events.values()]
