"""Rule for `line_crossed`, and for `opposing_flow` on a line with an allowed direction."""

import math
from dataclasses import replace

from stillwatch.vision.behaviour import tuning
from stillwatch.vision.behaviour.context import Rule, RuleContext, Subject
from stillwatch.vision.events import Event
from stillwatch.vision.tracking.track import Track


class LineRule(Rule):
    """Crossing detection for one line. It raises events for every label, and the event filter applies `labels`.

    Positions are complex numbers in pixels: the real part is along the line and the imaginary part is to its right.
    """

    @classmethod
    def create_instances(cls, context: RuleContext) -> list[Rule]:
        """Return one instance per configured line."""
        return [cls(name, context) for name in context.settings.lines]

    def __init__(self, name: str, context: RuleContext) -> None:
        self._name = name
        self._line = line = context.settings.lines[name]
        self._counted_labels = context.settings.resolve_kind_settings("line_crossed", line).labels
        self._start, end = (complex(x * context.size[0], y * context.size[1]) for x, y in line.points)
        length = abs(end - self._start)
        self._rotation = length / (end - self._start)
        # An endpoint on the image border is extended indefinitely, since a foot point may be below the image.
        start_extension, end_extension = (
            math.inf if max(abs(x - 0.5), abs(y - 0.5)) > 0.49 else 0 for x, y in line.points
        )
        self._extent = -start_extension, length + end_extension
        self._states: dict[int, tuple[bool | None, complex, float, float]] = {}
        """State by track id: whether it was last beyond the margin on the right side, its latest position, and the
        offset along the line and the time of its latest intersection with the line or the line's extension."""

    def update(self, context: RuleContext) -> list[Event]:
        """Update each visible subject's side of the line and return the events of any crossings."""
        events = []
        margin_heights = tuning.BORDER_MARGIN_HEIGHTS / context.settings.get_sensitivity("line_crossed", self._line)
        for subject in context.visible_subjects:
            track = subject.track
            foot_points = list(track.tentative_path) if subject.first_seen_s == context.time_s else []
            if track.is_measured:
                foot_points.append((track.x, track.foot_y))
            for foot_point in foot_points:
                position = (complex(*foot_point) - self._start) * self._rotation
                is_on_right, previous_position, crossing_offset, crossing_s = self._states.get(
                    track.id, (None, position, 0.0, 0.0)
                )
                if (previous_position.imag > 0) != (position.imag > 0):
                    step_along = position.real - previous_position.real
                    step_leftward = previous_position.imag - position.imag
                    crossing_offset = previous_position.real + step_along * previous_position.imag / step_leftward
                    crossing_s = context.time_s
                if abs(position.imag) > margin_heights * track.height:
                    if is_on_right == (position.imag < 0) and self._extent[0] <= crossing_offset <= self._extent[1]:
                        events += self._record_crossing(context, track, "out" if is_on_right else "in", crossing_s)
                    is_on_right = position.imag > 0
                self._states[track.id] = is_on_right, position, crossing_offset, crossing_s
        return events

    def remove_subject(self, subject: Subject) -> list[Event]:
        """Discard the state of `subject`. Crossings are instantaneous, so there is no event to end."""
        self._states.pop(subject.track.id, None)
        return []

    def _record_crossing(self, context: RuleContext, track: Track, direction: str, crossing_s: float) -> list[Event]:
        """Increment the line's count for `direction` and return the starts and ends of the crossing's events."""
        counts = dict(context.report.line_counts[self._name])
        if track.label in self._counted_labels:
            counts[direction] += 1
        context.report.line_counts = {**context.report.line_counts, self._name: counts}
        detail: dict[str, str | int] = {"line": self._name, "direction": direction, **counts}
        kinds = ["line_crossed"]
        if self._line.allowed not in (None, direction):
            kinds.append("opposing_flow")
        events = []
        for kind in kinds:
            events += replace(context.create_event(kind, crossing_s, [track]), detail=detail).to_start_and_end()
        return events
