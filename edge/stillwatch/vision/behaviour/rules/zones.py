"""Rule for `zone_entered`, `loitering` and `opposing_flow`, based on each track's foot point."""

import math
from dataclasses import dataclass, field, replace

import cv2

from stillwatch.vision.behaviour import tuning
from stillwatch.vision.behaviour.context import Rule, RuleContext, RuleReport, Subject
from stillwatch.vision.events import Event
from stillwatch.vision.geometry import to_pixel_polygon
from stillwatch.vision.kinds import LABELS, Label
from stillwatch.vision.tracking.track import Track


@dataclass
class _Visit:
    """State of one track while it is inside the zone."""

    label: Label
    entry_s: float
    position: tuple[float, float]
    opposing_strides: float = 0.0
    """Accumulated distance against the allowed direction."""
    events: dict[str, Event] = field(default_factory=dict)
    """Open events by kind."""


class ZoneRule(Rule):
    """Entry, loitering and direction events for one zone. They cover every label; the event filter applies `labels`."""

    @classmethod
    def create_instances(cls, context: RuleContext) -> list[Rule]:
        """Return one instance per configured zone."""
        return [cls(name, context) for name in context.settings.zones]

    def __init__(self, name: str, context: RuleContext) -> None:
        size = context.size
        self._name = name
        self._zone = zone = context.settings.zones[name]
        self._kind_settings = {kind: context.settings.resolve_kind_settings(kind, zone) for kind in zone.OWN_KINDS}
        self._allowed_direction = (zone.allowed[0] * size[0], zone.allowed[1] * size[1]) if zone.allowed else None
        self._polygon = to_pixel_polygon(zone.points, size)
        self._bounds: list[float] = [*self._polygon.min(axis=0).tolist(), *self._polygon.max(axis=0).tolist()]
        # Without this limit, a zone narrower than two margins could never be entered.
        self._max_margin_px = cv2.contourArea(self._polygon) / cv2.arcLength(self._polygon, closed=True) / 2
        self._visits: dict[int, _Visit] = {}

    def update(self, context: RuleContext) -> list[Event]:
        """Update the visits and the zone's count, and return the event starts and ends."""
        events = []
        sensitivity = context.settings.get_sensitivity("zone_entered", self._zone)
        left, top, right, bottom = self._bounds
        for subject in context.visible_subjects:
            track = subject.track
            if subject.first_seen_s == context.time_s and self._has_passed_through(track):
                # The track entered and left the zone before the detector's response confirmed it.
                events += self._create_event("zone_entered", context, track, context.time_s).to_start_and_end()
            if track.id not in self._visits and not (left <= track.x <= right and top <= track.foot_y <= bottom):
                continue
            depth_px = cv2.pointPolygonTest(self._polygon, (track.x, track.foot_y), measureDist=True)
            margin_px = tuning.BORDER_MARGIN_HEIGHTS * track.height / sensitivity
            if track.id in self._visits:
                if depth_px < -margin_px:
                    events += self._end_visit(track.id, context.time_s)
                else:
                    events += self._update_visit(context, track)
            elif track.is_measured and depth_px > min(margin_px, self._max_margin_px):
                visit = _Visit(track.label, entry_s=context.time_s, position=(track.x, track.foot_y))
                self._visits[track.id] = visit
                events.append(self._start_event("zone_entered", context, track, context.time_s))
        self._update_counts(context.report)
        return events

    def remove_subject(self, subject: Subject) -> list[Event]:
        """End the visit of `subject` at its `last_seen_s` and return the ends of its open events."""
        return self._end_visit(subject.track.id, subject.last_seen_s)

    def _update_counts(self, report: RuleReport) -> None:
        labels = [visit.label for visit in self._visits.values()]
        counts = {label: labels.count(label) for label in LABELS}
        if counts != report.zone_label_counts[self._name]:
            occupant_count = sum(label in self._kind_settings["zone_entered"].labels for label in labels)
            report.zone_counts = {**report.zone_counts, self._name: occupant_count}
            report.zone_label_counts = {**report.zone_label_counts, self._name: counts}

    def _has_passed_through(self, track: Track) -> bool:
        """Return True if the new `track` is outside the zone but its `tentative_path` entered the zone."""
        foot_points = (*track.tentative_path, (track.x, track.foot_y))
        depths_px = [cv2.pointPolygonTest(self._polygon, foot_point, measureDist=True) for foot_point in foot_points]
        return depths_px[-1] < 0 and max(depths_px) > min(
            tuning.BORDER_MARGIN_HEIGHTS * track.height, self._max_margin_px
        )

    def _end_visit(self, track_id: int, time_s: float) -> list[Event]:
        visit = self._visits.pop(track_id, None)
        return [event.with_end(time_s) for event in visit.events.values()] if visit else []

    def _update_visit(self, context: RuleContext, track: Track) -> list[Event]:
        """Return the starts of the events that are due for `track`, which is inside the zone."""
        visit = self._visits[track.id]
        settings = context.settings
        events = self._update_label(visit, track.label, context.time_s) if track.label != visit.label else []
        if "zone_entered" not in visit.events:
            events.append(self._start_event("zone_entered", context, track, context.time_s))
        if "loitering" not in visit.events:
            delay_s = (self._kind_settings["loitering"].after_s or 0) / settings.get_sensitivity(
                "loitering", self._zone
            )
            if context.time_s - visit.entry_s >= delay_s:
                events.append(self._start_event("loitering", context, track, visit.entry_s))
        if self._allowed_direction and "opposing_flow" not in visit.events:
            step = context.compute_displacement(track, *visit.position, track.x, track.foot_y)
            scale = 1e-3 / math.hypot(*self._allowed_direction)
            offset_x = track.x + scale * self._allowed_direction[0]
            offset_y = track.foot_y + scale * self._allowed_direction[1]
            ground_direction = context.compute_displacement(track, track.x, track.foot_y, offset_x, offset_y)
            forward_strides = (step[0] * ground_direction[0] + step[1] * ground_direction[1]) / math.hypot(
                *ground_direction
            )
            # A step adds to the total only if it is within 60 degrees of the opposite direction.
            visit.opposing_strides = max(visit.opposing_strides - 2 * forward_strides - math.hypot(*step), 0)
            visit.position = track.x, track.foot_y
            if (
                visit.opposing_strides * settings.get_sensitivity("opposing_flow", self._zone)
                >= tuning.OPPOSING_FLOW_STRIDES
            ):
                # One stride takes one second at walking speed.
                start_s = max(context.time_s - tuning.OPPOSING_FLOW_STRIDES, visit.entry_s)
                events.append(self._start_event("opposing_flow", context, track, start_s))
        return events

    def _update_label(self, visit: _Visit, label: Label, time_s: float) -> list[Event]:
        """Set the label of `visit`, and return the ends of its events that only the new `label` can publish.

        These events then start again, so that a person who was first classified as an animal still alerts.
        """
        visit.label = label
        ends = []
        for kind, event in list(visit.events.items()):
            labels = self._kind_settings[kind].labels
            if label in labels and event.label not in labels:
                ends.append(visit.events.pop(kind).with_end(time_s))
        return ends

    def _start_event(self, kind: str, context: RuleContext, track: Track, start_s: float) -> Event:
        """Open an event of `kind` in the visit of `track`, and return its start."""
        event = self._visits[track.id].events[kind] = self._create_event(kind, context, track, start_s)
        return event

    def _create_event(self, kind: str, context: RuleContext, track: Track, start_s: float) -> Event:
        return replace(context.create_event(kind, start_s, [track]), zones=(self._name,))
