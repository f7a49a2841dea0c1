"""Stops: positions where a person stood still and so may have put down an object."""

import math
from dataclasses import dataclass

from stillwatch.vision.background.foreground import Foreground
from stillwatch.vision.behaviour import tuning
from stillwatch.vision.behaviour.context import RuleContext, Subject
from stillwatch.vision.behaviour.history import HEIGHT, get_trajectory
from stillwatch.vision.behaviour.stoop import compute_downward_flow
from stillwatch.vision.geometry import REACH_EXTENT, Xyxy, compute_figure_box
from stillwatch.vision.kernel import UInt8Array
from stillwatch.vision.tracking.track import Track


@dataclass
class Stop:
    """Interval from `first_s` to `last_s` in which `subject` stood at the position of `track`."""

    subject: Subject
    track: Track
    upright_height_px: float
    first_s: float
    last_s: float
    stoop_depth: float = 0.0
    """Exponentially decaying sum of the downward flow, in body heights."""
    max_stoop_depth: float = 0.0
    stoop_s: float | None = None
    """Time of `max_stoop_depth`, or None if the subject has not stooped."""
    has_put_event: bool = False
    last_confirmed_s: float = -math.inf
    """Latest time at which the subject was at this stop and the detector had not missed it."""

    @property
    def reach_box(self) -> Xyxy:
        """Box that contains any object put down from this stop."""
        return compute_figure_box(self.track.x, self.track.foot_y, self.upright_height_px, REACH_EXTENT)


class StopTracker:
    """Record of the stops in the last `SEARCH_WINDOW_S` seconds."""

    def __init__(self) -> None:
        self.stops: list[Stop] = []
        self._previous_frame: tuple[float, UInt8Array] | None = None

    def update(self, context: RuleContext, foreground: Foreground) -> list[Stop]:
        """Update `stops` and return those whose subject is stooping at this tick."""
        now_s = context.time_s
        luma = foreground.planes[0]
        previous_frame = self._previous_frame
        self._previous_frame = (now_s, luma)
        self.stops = [stop for stop in self.stops if now_s - stop.last_s < tuning.SEARCH_WINDOW_S]
        if previous_frame is None:
            return []
        previous_s, previous_luma = previous_frame
        elapsed_s = min(now_s - previous_s, 0.5)
        stooping_stops = []
        for subject in context.visible_people:
            if subject.pace > tuning.STOPPED_PACES or now_s - subject.first_seen_s < 1:
                continue
            track = subject.track
            stop = self._find_nearby_stop(context, subject)
            if stop is None:
                stop = Stop(subject, track, _estimate_upright_height(context, track), first_s=now_s, last_s=now_s)
                self.stops.append(stop)
            stop.last_s = now_s
            if not track.is_missed:
                stop.last_confirmed_s = now_s
            flow = compute_downward_flow(previous_luma, luma, foreground.mask, *track.figure, elapsed_s)
            stop.stoop_depth = max(stop.stoop_depth * math.exp(-elapsed_s / tuning.STOOP_S) + flow, 0)
            if stop.stoop_depth > max(tuning.MIN_STOOP_DEPTH, stop.max_stoop_depth) and flow > 0:
                stop.stoop_s = now_s
                stop.max_stoop_depth = stop.stoop_depth
                stooping_stops.append(stop)
        return stooping_stops

    def estimate_person_height(self, context: RuleContext, x: float, foot_y: float) -> float:
        """Return a person's height in pixels at (`x`, `foot_y`), preferring nearby stops to the perspective model."""
        nearby_heights = [
            stop.upright_height_px
            for stop in self.stops
            if context.compute_distance(stop.track, x, foot_y) < tuning.REACH_STRIDES
        ]
        return max(nearby_heights, default=context.perspective.predict_height(x, foot_y))

    def _find_nearby_stop(self, context: RuleContext, subject: Subject) -> Stop | None:
        """Return the oldest stop of `subject` within half of `REACH_STRIDES` of its position, or None."""
        for stop in self.stops:
            if (
                stop.subject is subject
                and context.compute_distance(subject.track, stop.track.x, stop.track.foot_y) < tuning.REACH_STRIDES / 2
            ):
                return stop
        return None


def _estimate_upright_height(context: RuleContext, track: Track) -> float:
    heights = get_trajectory(context.history, track.id, context.time_s - tuning.SEARCH_WINDOW_S)[:, HEIGHT]
    return float(min(max(context.perspective.predict_height(track.x, track.foot_y), track.height), heights.max()))
