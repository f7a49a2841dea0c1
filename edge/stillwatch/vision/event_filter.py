"""Filtering of events by the camera's settings, assignment of their zones, and tracking of open events."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Literal

from stillwatch.vision.events import Event, Exclusion
from stillwatch.vision.geometry import Points, Region
from stillwatch.vision.kinds import KINDS
from stillwatch.vision.settings import WatchSettings

MAX_EVENT_DURATION_S = 3600.0
"""Maximum duration of one event. An event that is still open then is ended, and a continuation starts."""
FootPointGetter = Callable[[Iterable[int]], Points]
"""Function from track ids to the foot points of those that still exist, in fractions of the image."""


class EventFilter:
    """Filter that drops events with the wrong label, and defers an event until it is where its kind is enabled."""

    def __init__(self, settings: WatchSettings) -> None:
        self._settings = settings
        self._zone_regions = {name: Region([zone.points]) for name, zone in settings.zones.items()}
        self.open_events: dict[object, Event] = {}
        """Published events that have not ended, by `key`."""
        self._deferred_events: dict[object, Event] = {}
        self.exclusions: list[Exclusion] = []
        """Events first dropped or deferred by the latest call of `filter_events`, except those of disabled kinds."""

    def filter_events(self, events: Iterable[Event], time_s: float, get_foot_points: FootPointGetter) -> list[Event]:
        """Return the starts and ends to publish at `time_s`, from the deferred events and `events`."""
        accepted_events = []
        self.exclusions = []
        retried_events = [replace(event, raised_s=time_s) for event in self._deferred_events.values()]
        for event in [*retried_events, *events]:
            was_deferred = self._deferred_events.pop(event.key, None) is not None
            if event.phase == "end":
                if start := self.open_events.pop(event.key, None):
                    accepted_events.append(_match_end_to_start(event, start))
                continue
            located_event = replace(event, zones=self._find_zones(event, get_foot_points))
            cause = self._find_exclusion_cause(located_event)
            if cause is None:
                self.open_events[event.key] = located_event
                accepted_events.append(located_event)
                continue
            if cause != "label":
                self._deferred_events[event.key] = event
            if cause != "disabled" and not was_deferred:
                self.exclusions.append(Exclusion(located_event, cause))
        return accepted_events + self._continue_long_events(time_s)

    def _find_exclusion_cause(self, event: Event) -> Literal["disabled", "label", "zone"] | None:
        """Return why `event`, whose `zones` are set, is not published now, or None if it is."""
        kind_settings = self._settings.get_kind_settings(event.kind)
        shapes = self._settings.find_event_shapes(event)
        overrides = [shape.get_overrides(event.kind) for shape in shapes if shape]
        shape_switches = [values["enabled"] for values in overrides if "enabled" in values]
        if not any(shape_switches or [kind_settings.enabled]):
            return "disabled"
        if KINDS[event.kind].has_labels and event.label:
            rules = [self._settings.resolve_kind_settings(event.kind, shape) for shape in shapes]
            if all(event.label not in rule.labels for rule in rules):
                return "label"
        is_restricted = kind_settings.zones and not shape_switches and KINDS[event.kind].zone_anchor != "view"
        return "zone" if is_restricted and set(event.zones).isdisjoint(kind_settings.zones) else None

    def _continue_long_events(self, time_s: float) -> list[Event]:
        """Return an end, followed by the start of its continuation, for each event over `MAX_EVENT_DURATION_S`."""
        events = []
        for key, event in self.open_events.items():
            if time_s - event.raised_s > MAX_EVENT_DURATION_S:
                self.open_events[key] = replace(event, start_s=time_s, raised_s=time_s, is_continuation=True)
                events += [event.with_end(time_s), self.open_events[key]]
        return events

    def update_deferred_event(self, event: Event | None) -> None:
        """Replace the deferred event with the `key` of `event`, if any, so that its current box is tested."""
        if event and event.key in self._deferred_events:
            self._deferred_events[event.key] = event

    def _find_zones(self, event: Event, get_foot_points: FootPointGetter) -> tuple[str, ...]:
        """Return the names of the zones that contain `event`, according to the `zone_anchor` of its kind."""
        if event.zones or not event.box:
            return event.zones
        anchor = KINDS[event.kind].zone_anchor
        if anchor == "area":
            return tuple(name for name, region in self._zone_regions.items() if region.intersects_box(event.box))
        left, top, width, height = event.box
        points = get_foot_points(event.tracks) if anchor == "foot_point" else [(left + width / 2, top + height)]
        return tuple(
            name
            for name, region in self._zone_regions.items()
            if any(region.contains_point(*point) for point in points)
        )


def _match_end_to_start(end: Event, start: Event) -> Event:
    """Return a rule's `end` with the fields that the filter set on the published `start`."""
    end = replace(end, raised_s=start.raised_s, zones=start.zones)
    if not start.is_continuation:
        return end
    assert end.end_s is not None
    return replace(end, start_s=start.start_s, is_continuation=True).with_end(end.end_s)
