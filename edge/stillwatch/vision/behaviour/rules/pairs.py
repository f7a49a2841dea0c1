"""Rule for `people_meet` and `people_split`, verified on both trajectories (the behaviour paper's section 3.5.2)."""

from dataclasses import dataclass

from stillwatch.vision.behaviour import tuning
from stillwatch.vision.behaviour.context import Rule, RuleContext, Subject
from stillwatch.vision.behaviour.history import FOOT_Y, TIME, X, get_trajectory, is_continuous
from stillwatch.vision.behaviour.velocity import SpeedGrid, compute_distance_strides
from stillwatch.vision.events import Event
from stillwatch.vision.kernel import Array, kernel


@dataclass
class _Pair:
    """State of two people who have been within `CLOSE_STRIDES` of each other. Distances are in strides."""

    first_close_s: float
    last_close_s: float
    close_duration_s: float = 0.0
    """Accumulated time in which both were observed close together."""
    mean_spacing: float = 0.0
    """Mean distance over `close_duration_s`."""
    smoothed_distance: float = 0.0
    """Exponential moving average of the distance, with a time constant of 1 s."""
    last_together_s: float = 0.0
    """Latest time at which the split conditions did not hold."""
    has_met: bool = False
    has_approached: bool = False


class PairRule(Rule):
    """Monitoring of each pair of people from when they come close until they split."""

    def __init__(self) -> None:
        self._pairs: dict[tuple[int, int], _Pair] = {}
        self._time_s = 0.0

    def update(self, context: RuleContext) -> list[Event]:
        """Update every pair and return the starts and ends of `people_meet` and `people_split`."""
        elapsed_s = min(context.time_s - self._time_s, 1.0)
        self._time_s = context.time_s
        return self._update_close_pairs(context, elapsed_s) + self._update_distant_pairs(context)

    def _update_close_pairs(self, context: RuleContext, elapsed_s: float) -> list[Event]:
        """Accumulate `elapsed_s` for each pair that is close at this tick, and return any `people_meet` events."""
        now_s = context.time_s
        people = context.visible_people
        latest_rows = context.history[len(context.history) - len(people) :]
        events = []
        for first_index, second_index, distance in _find_close_pairs(latest_rows, context.speed_grid):
            first, second = sorted((people[first_index], people[second_index]), key=lambda subject: subject.track.id)
            track_ids = first.track.id, second.track.id
            pair = self._pairs.get(track_ids)
            if pair is None:
                pair = _Pair(
                    first_close_s=now_s,
                    last_close_s=now_s,
                    smoothed_distance=distance,
                    has_approached=_has_approached(context, track_ids),
                )
                self._pairs[track_ids] = pair
            pair.last_close_s = pair.last_together_s = now_s
            pair.smoothed_distance += (distance - pair.smoothed_distance) * elapsed_s
            if abs(distance - pair.smoothed_distance) < tuning.MAX_SPACING_DEVIATION_STRIDES:
                step_s = elapsed_s * (1 if first.track.is_measured and second.track.is_measured else 0.5)
                pair.close_duration_s += step_s
                pair.mean_spacing += (distance - pair.mean_spacing) * step_s / max(pair.close_duration_s, 1e-6)
            if pair.has_approached and not pair.has_met:
                events += self._verify_meeting(context, pair, first, second)
        return events

    def _update_distant_pairs(self, context: RuleContext) -> list[Event]:
        """Remove each pair that has split or expired, and return any `people_split` events."""
        now_s = context.time_s
        events = []
        for track_ids, pair in list(self._pairs.items()):
            if pair.last_close_s == now_s:
                continue
            first = context.subjects_by_id.get(track_ids[0])
            second = context.subjects_by_id.get(track_ids[1])
            if first is None or second is None:
                del self._pairs[track_ids]
                continue
            distance = context.compute_distance(first.track, second.track.x, second.track.foot_y)
            # For a person who has left the image, the exit position gives a lower bound on the distance.
            has_both_positions = all(
                subject.last_seen_s == now_s or context.is_at_border(subject.track) for subject in (first, second)
            )
            if (
                not has_both_positions
                or max(first.last_seen_s, second.last_seen_s) < now_s
                or distance < max(tuning.SPLIT_MIN_STRIDES, pair.mean_spacing + tuning.SPLIT_MIN_INCREASE_STRIDES)
            ):
                pair.last_together_s = now_s
            elif now_s - pair.last_together_s >= tuning.SPLIT_CONFIRMATION_S:
                del self._pairs[track_ids]
                events += self._verify_split(context, pair, first, second)
        return events

    def _verify_meeting(self, context: RuleContext, pair: _Pair, first: Subject, second: Subject) -> list[Event]:
        score = pair.close_duration_s * context.compute_evidence_gain("people_meet") / tuning.MEET_MIN_CLOSE_S
        candidate_s = max(first.candidate_times_s["people_meet"], second.candidate_times_s["people_meet"])
        if score < 1 or candidate_s < pair.first_close_s - tuning.CANDIDATE_WINDOW_S:
            return []
        pair.has_met = True
        evidence = f"They came together, and stayed close for {pair.close_duration_s:.1f} s."
        tracks = [first.track, second.track]
        event = context.create_event("people_meet", pair.first_close_s, tracks, score=score, evidence=evidence)
        return event.to_start_and_end()

    def _verify_split(self, context: RuleContext, pair: _Pair, first: Subject, second: Subject) -> list[Event]:
        score = pair.close_duration_s * context.compute_evidence_gain("people_split") / tuning.SPLIT_MIN_CLOSE_S
        candidate_s = max(first.candidate_times_s["people_split"], second.candidate_times_s["people_split"])
        if score < 1 or candidate_s < pair.last_close_s - tuning.CANDIDATE_WINDOW_S:
            return []
        tracks = [first.track, second.track]
        trajectories = (get_trajectory(context.history, track.id, pair.last_close_s - 0.5) for track in tracks)
        if not all(is_continuous(trajectory, context.speed_grid) for trajectory in trajectories):
            return []
        evidence = f"They were together for {pair.close_duration_s:.1f} s, and both were followed as they parted."
        event = context.create_event("people_split", pair.last_close_s, tracks, score=min(score, 5), evidence=evidence)
        return event.to_start_and_end()


def _has_approached(context: RuleContext, track_ids: tuple[int, int]) -> bool:
    """Return True if the two tracks have come `MIN_APPROACH_STRIDES` closer within `APPROACH_WINDOW_S`."""
    first_rows, second_rows = (
        get_trajectory(context.history, track_id, context.time_s - tuning.APPROACH_WINDOW_S) for track_id in track_ids
    )
    max_separation = compute_max_separation(first_rows, second_rows, context.speed_grid)
    return max_separation > tuning.CLOSE_STRIDES + tuning.MIN_APPROACH_STRIDES


@kernel
def _find_close_pairs(rows: Array, speed_grid: SpeedGrid) -> list[tuple[int, int, float]]:
    """Return (index, index, distance) for each pair of history `rows` within `CLOSE_STRIDES` of each other."""
    pairs = []
    for first_index in range(len(rows)):
        for second_index in range(first_index):
            distance = compute_distance_strides(
                speed_grid,
                rows[first_index, X],
                rows[first_index, FOOT_Y],
                rows[second_index, X],
                rows[second_index, FOOT_Y],
            )
            if distance < tuning.CLOSE_STRIDES:
                pairs.append((first_index, second_index, distance))
    return pairs


@kernel
def compute_max_separation(first_rows: Array, second_rows: Array, speed_grid: SpeedGrid) -> float:
    """Return the maximum distance in strides between simultaneous rows of two trajectories.

    The distance is also extrapolated to at most `TRACKING_DELAY_S` before the later trajectory starts.
    """
    max_distance = first_distance = last_distance = overlap_s = 0.0
    index = 0
    start_s = max(first_rows[0, TIME], second_rows[0, TIME])
    for row in first_rows:
        while index < len(second_rows) - 1 and second_rows[index, TIME] < row[TIME]:
            index += 1
        if second_rows[index, TIME] == row[TIME]:
            last_distance = compute_distance_strides(
                speed_grid, row[X], row[FOOT_Y], second_rows[index, X], second_rows[index, FOOT_Y]
            )
            overlap_s = row[TIME] - start_s
            max_distance = max(max_distance, last_distance)
            first_distance = first_distance or last_distance
    extrapolation_s = (
        min(tuning.TRACKING_DELAY_S, tuning.APPROACH_WINDOW_S - overlap_s, 2 * overlap_s)
        if overlap_s > tuning.MIN_SEGMENT_S
        else 0.0
    )
    return max(
        max_distance,
        first_distance + (first_distance - last_distance) * extrapolation_s / max(overlap_s, tuning.MIN_SEGMENT_S),
    )
