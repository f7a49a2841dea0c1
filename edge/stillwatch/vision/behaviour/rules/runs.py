"""Rule for `person_runs`, verified by backward tracking (the behaviour paper's section 3.5.1)."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from stillwatch.vision.behaviour import tuning
from stillwatch.vision.behaviour.context import Rule, RuleContext, Subject
from stillwatch.vision.behaviour.history import (
    FOOT_Y,
    HEIGHT,
    IS_DETECTED,
    TIME,
    X,
    get_rows_since,
    get_trajectory,
    is_continuous,
)
from stillwatch.vision.behaviour.run_motion import MAX_STEP_COUNT, RunMotion, RunStep
from stillwatch.vision.behaviour.velocity import SpeedGrid, compute_displacement_strides, compute_distance_strides
from stillwatch.vision.events import Event
from stillwatch.vision.kernel import Array, kernel
from stillwatch.vision.tracking.track import Track


class _RunOnset(NamedTuple):
    """Time and foot point at which a track first exceeded the running threshold."""

    time_s: float
    x: float
    foot_y: float
    steps: list[RunStep]
    """Steps from the onset until the event is raised."""

    def exceeds_drift(self, track: Track, time_s: float) -> bool:
        """Return True if `track` at `time_s` has moved further, or for longer, than box drift can explain."""
        distance_px = math.hypot(track.x - self.x, track.foot_y - self.foot_y)
        return distance_px >= tuning.MAX_DRIFT_HEIGHTS * track.height or time_s - self.time_s >= tuning.MAX_DRIFT_S


@dataclass
class _OpenRun:
    """Open event, with its peak score, and the steps at which it was verified."""

    event: Event
    steps: list[RunStep]
    last_verified_s: float

    def get_event(self) -> Event:
        """Return the event with the motion so far."""
        return replace(self.event, motion=RunMotion.model_construct(steps=self.steps).model_dump_json())

    def get_end(self) -> Event:
        """Return the event's end phase."""
        return self.get_event().with_end(self.last_verified_s)


class RunRule(Rule):
    """Verification of `person_runs` candidates, with one open event per runner."""

    def __init__(self) -> None:
        self._onsets: dict[int, _RunOnset] = {}
        self._open_runs: dict[int, _OpenRun] = {}
        """Open runs by track id."""
        self._exempt_times_s: dict[int, float] = {}
        """Latest time at which a track ran within the limit that rejected runs have set, by track id."""

    def update(self, context: RuleContext) -> list[Event]:
        """Verify the current candidates and return the starts and ends of `person_runs`."""
        now_s = context.time_s
        events = []
        previous_onsets = self._onsets
        self._onsets = {}
        threshold = tuning.RUN_PACES * context.strictness["person_runs"]
        for subject in context.visible_people:
            track = subject.track
            if not track.is_measured or subject.candidate_times_s["person_runs"] < now_s:
                continue
            if track.aspect > 1:
                continue  # A box that is wider than tall covers only part of a runner, so its bottom is no foot point.
            trajectory = get_trajectory(context.history, track.id, now_s - tuning.RUN_WINDOW_S)
            pace = compute_backward_pace(trajectory, context.detection_history, context.speed_grid)
            extended_trajectory = get_trajectory(context.history, track.id, now_s - 2 * tuning.RUN_WINDOW_S)
            if extended_trajectory[:, FOOT_Y].max() > context.size[1]:
                pace /= tuning.TRUNCATION_SPEED_FACTOR
            score = pace * context.settings.get_sensitivity("person_runs") ** 0.5 / threshold
            if score < 1:
                continue
            step = RunStep.from_trajectory(trajectory, context.size)
            cell, step_pace = step.measure_pace(context.speed_grid)
            if step_pace <= context.exempt_paces.get(cell, 0):
                self._exempt_times_s[track.id] = now_s
                continue
            # Just after exempt motion, the onset is not backdated, so that one noisy tick raises no event.
            was_exempt = now_s - self._exempt_times_s.get(track.id, -math.inf) <= tuning.RUN_GAP_S
            start_s, start_x, start_y = trajectory[-1 if was_exempt else 0, [TIME, X, FOOT_Y]].tolist()
            onset = previous_onsets.get(track.id) or _RunOnset(start_s, start_x, start_y, steps=[])
            self._onsets[track.id] = onset
            run = self._open_runs.get(track.id)
            steps = run.steps if run else onset.steps
            if len(steps) < MAX_STEP_COUNT:
                steps.append(step)
            if run:
                run.event = replace(run.event, score=max(score, run.event.score or 0))
                run.last_verified_s = now_s
            # Require a detection after the onset: a box tracked by flow alone can follow a snowflake or a web.
            elif onset.exceeds_drift(track, now_s) and track.detected_s > onset.time_s:
                evidence = f"Followed backwards, they moved at {pace:.1f} times the walking pace there."
                event = context.create_event("person_runs", onset.time_s, [track], score=score, evidence=evidence)
                self._open_runs[track.id] = _OpenRun(event, steps, now_s)
                events.append(self._open_runs[track.id].get_event())
        for track_id, run in list(self._open_runs.items()):
            if now_s - run.last_verified_s > tuning.RUN_GAP_S:
                del self._open_runs[track_id]
                events.append(run.get_end())
        return events

    def remove_subject(self, subject: Subject) -> list[Event]:
        """Discard the state of `subject`. Its run ends after `RUN_GAP_S`, or in `finish`."""
        self._exempt_times_s.pop(subject.track.id, None)
        return []

    def finish(self) -> list[Event]:
        """Return the ends of all open events."""
        return [run.get_end() for run in self._open_runs.values()]


@kernel
def compute_backward_pace(trajectory: Array, detections: Array, speed_grid: SpeedGrid) -> float:
    """Track raw `detections` backwards from the end of `trajectory`, and return the pace that they confirm, or 0.

    An identity switch makes a forward track appear fast. The backward track stays on the second person or has no match.
    """
    if len(trajectory) < 3 or trajectory[-1, TIME] - trajectory[0, TIME] < 0.55 * tuning.RUN_WINDOW_S:
        return 0.0
    if trajectory[:, IS_DETECTED].mean() < tuning.MIN_MATCHED_FRACTION or not is_continuous(trajectory, speed_grid):
        return 0.0
    candidates = get_rows_since(detections, trajectory[0, TIME])
    end_row = trajectory[-1]
    duration_s = end_row[TIME] - trajectory[0, TIME]
    velocity_x = (end_row[X] - trajectory[0, X]) / duration_s
    velocity_y = (end_row[FOOT_Y] - trajectory[0, FOOT_Y]) / duration_s
    matches = np.empty((len(trajectory), 3))  # Columns: time_s, x, foot_y. The newest match is first.
    match_count = 0
    time_s = end_row[TIME]
    x = end_row[X]
    y = end_row[FOOT_Y] - end_row[HEIGHT] / 2
    for row in range(len(trajectory) - 1, -1, -1):
        step_s = time_s - trajectory[row, TIME]
        min_error = tuning.BACKWARD_GATE * end_row[HEIGHT]
        best_index = -1
        for index in range(len(candidates)):
            if candidates[index, TIME] == trajectory[row, TIME]:
                center_y = candidates[index, FOOT_Y] - candidates[index, HEIGHT] / 2
                error = np.hypot(candidates[index, X] - x + velocity_x * step_s, center_y - y + velocity_y * step_s)
                if error < min_error:
                    min_error = error
                    best_index = index
        if best_index >= 0:
            time_s = candidates[best_index, TIME]
            x = candidates[best_index, X]
            y = candidates[best_index, FOOT_Y] - candidates[best_index, HEIGHT] / 2
            matches[match_count, 0] = time_s
            matches[match_count, 1] = x
            matches[match_count, 2] = y + trajectory[row, HEIGHT] / 2
            match_count += 1
    if match_count < max(tuning.MIN_MATCHED_FRACTION * len(trajectory), 3):
        return 0.0
    # The slower half limits the result, so that a single jump cannot produce a running pace.
    last_match = matches[0]
    median_match = matches[match_count // 2]
    first_match = matches[match_count - 1]
    total_x, total_y = compute_displacement_strides(
        speed_grid, first_match[1], first_match[2], last_match[1], last_match[2]
    )
    total_distance = np.hypot(total_x, total_y)
    min_pace = total_distance / (last_match[0] - first_match[0])
    for start, end in ((first_match, median_match), (median_match, last_match)):
        step_x, step_y = compute_displacement_strides(speed_grid, start[1], start[2], end[1], end[2])
        min_pace = min(
            min_pace, 1.15 * (step_x * total_x + step_y * total_y) / max(total_distance, 1e-6) / (end[0] - start[0])
        )
    forward_distance = compute_distance_strides(
        speed_grid, trajectory[0, X], trajectory[0, FOOT_Y], end_row[X], end_row[FOOT_Y]
    )
    return float(min(min_pace, 1.15 * forward_distance / duration_s))
