"""Rule for `person_fell`: a fast descent is a candidate, which is verified if the person stays on the ground."""

import math
from collections import deque
from dataclasses import dataclass, field
from itertools import combinations, pairwise

import numpy as np

from stillwatch.vision.behaviour import tuning
from stillwatch.vision.behaviour.context import Rule, RuleContext, Subject
from stillwatch.vision.behaviour.history import FOOT_Y, HEIGHT, TIME, get_trajectory
from stillwatch.vision.events import Event
from stillwatch.vision.tracking.track import Track


@dataclass
class _Descent:
    """Fast descent from `start_pose` to `end_pose`."""

    start_pose: Track
    end_pose: Track
    start_s: float
    end_s: float
    last_fallen_s: float
    """Latest time at which the person was observed on the ground."""
    speed_heights_s: float
    event: Event | None = None


@dataclass
class _PersonState:
    recent_poses: deque[tuple[float, Track]] = field(default_factory=deque)
    descent: _Descent | None = None


class FallRule(Rule):
    """Fall detection. Lengths are relative to the person's height before the descent, so no perspective is needed."""

    def __init__(self) -> None:
        self._states: dict[int, _PersonState] = {}

    def update(self, context: RuleContext) -> list[Event]:
        """Update each visible person's descent and return the starts and ends of `person_fell`."""
        now_s = context.time_s
        events = []
        for subject in context.visible_people:
            track = subject.track
            state = self._states.setdefault(track.id, _PersonState())
            state.recent_poses.append((now_s, track))
            while now_s - state.recent_poses[0][0] > tuning.FALL_WINDOW_S:
                state.recent_poses.popleft()
            if state.descent is None:
                state.descent = _find_descent(state.recent_poses, context.settings.get_sensitivity("person_fell"))
            descent = state.descent
            if (
                descent is None
                or descent.start_pose.height < tuning.FALL_MIN_HEIGHT_FRACTION * context.size[1]
                or _has_exited_bottom_edge(context, descent)
            ):
                state.descent = None
                continue
            # A lunge also lowers the head briefly, but the person does not remain at that position.
            is_stationary = descent.event is not None or (
                math.dist(descent.end_pose.figure[:2], track.figure[:2])
                < tuning.FALL_MAX_DISPLACEMENT * descent.start_pose.height
            )
            if is_stationary and _compute_depth(descent.start_pose, track) >= tuning.FALLEN_MIN_DEPTH:
                descent.last_fallen_s = now_s
            if now_s - max(descent.last_fallen_s, context.resumed_s) > tuning.FALL_RECOVERY_S:
                if descent.event:
                    events.append(descent.event.with_end(descent.last_fallen_s))
                state.descent = None
            elif (
                not descent.event
                and descent.last_fallen_s == now_s
                and track.detected_s >= descent.end_s + tuning.MIN_SEGMENT_S
                and _is_lying(descent.start_pose, track)
                and now_s - descent.end_s >= context.settings.get_delay_s("person_fell")
            ):
                evidence = f"They went down at {descent.speed_heights_s:.1f} heights a second, and stayed down."
                descent.event = context.create_event("person_fell", descent.start_s, [track], evidence=evidence)
                events.append(descent.event)
        return events

    def remove_subject(self, subject: Subject) -> list[Event]:
        """Discard the state of `subject` and return the end of its open event, if any."""
        descent = self._states.pop(subject.track.id, _PersonState()).descent
        return [descent.event.with_end(descent.last_fallen_s)] if descent and descent.event else []


def _compute_depth(start_pose: Track, pose: Track) -> float:
    """Return the descent of the box top from `start_pose` to `pose`, relative to the height of `start_pose`.

    Return 0 unless the box has also shrunk: a person who approaches a high camera moves down the image but grows.
    """
    descent_px = pose.foot_y - pose.height - (start_pose.foot_y - start_pose.height)
    return descent_px / start_pose.height if pose.height < tuning.FALLEN_MAX_HEIGHT_RATIO * start_pose.height else 0.0


def _is_lying(start_pose: Track, pose: Track) -> bool:
    """Return True if the box of `pose` is wide, or is far below `start_pose` and too wide for an upright person."""
    is_low = _compute_depth(start_pose, pose) >= tuning.LYING_MIN_DEPTH
    return pose.aspect > tuning.LYING_MIN_ASPECTS[0 if is_low else 1]


def _has_exited_bottom_edge(context: RuleContext, descent: _Descent) -> bool:
    """Return True if `descent` is due to a person walking past the bottom image edge, which truncates the box.

    A visitor who approaches a door camera and waits there would otherwise be reported as fallen.
    """
    height = descent.start_pose.height
    if descent.event or descent.end_pose.foot_y < context.size[1] - tuning.BORDER_MARGIN_HEIGHTS * height:
        return False
    rows = get_trajectory(context.history, descent.start_pose.id, descent.start_s - 1)
    preceding_rows = rows[rows[:, TIME] <= descent.start_s]
    change = np.diff(preceding_rows, axis=0).sum(axis=0)
    return bool(min(change[FOOT_Y], change[FOOT_Y] - change[HEIGHT]) > tuning.MIN_APPROACH_DISPLACEMENT * height)


def _find_descent(recent_poses: deque[tuple[float, Track]], sensitivity: float) -> _Descent | None:
    """Return the fast descent that ends at the last of `recent_poses`, which are (time_s, pose) pairs, or None."""
    end_s, end_pose = recent_poses[-1]
    start_index, (start_s, start_pose) = max(
        enumerate(recent_poses), key=lambda entry: _compute_depth(entry[1][1], end_pose)
    )
    if _compute_depth(start_pose, end_pose) < tuning.FALL_MIN_DEPTH:
        return None
    poses = list(recent_poses)[start_index:]
    speeds_px_s = (
        (later_pose.box[1] - earlier_pose.box[1]) / (later_s - earlier_s)
        for (earlier_s, earlier_pose), (later_s, later_pose) in combinations(poses, 2)
        if later_s - earlier_s > tuning.MIN_SEGMENT_S - 0.05
    )
    speed_heights_s = max(speeds_px_s, default=0.0) / start_pose.height
    # Optical flow must confirm the descent, since the box also jumps when the detector corrects it.
    flow_descent_px = sum(
        pose.descent_px_s * (time_s - earlier_s) for (earlier_s, _), (time_s, pose) in pairwise(poses)
    )
    is_fast = speed_heights_s * sensitivity >= tuning.FALL_MIN_SPEED
    if not (is_fast and flow_descent_px >= tuning.FALL_MIN_DEPTH / 5 * start_pose.height):
        return None
    onset_s = next(
        (time_s for time_s, pose in poses if pose.descent_px_s > speed_heights_s * start_pose.height / 3), start_s
    )
    return _Descent(
        start_pose=start_pose,
        end_pose=end_pose,
        start_s=onset_s,
        end_s=end_s,
        last_fallen_s=end_s,
        speed_heights_s=speed_heights_s,
    )
