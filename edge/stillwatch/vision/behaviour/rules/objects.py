"""Rule for `object_put` and `object_left` (the behaviour paper's section 3.5.3)."""

import math
from dataclasses import dataclass, replace
from functools import partial

from stillwatch.vision.background.foreground import Foreground
from stillwatch.vision.background.tuning import UPDATE_INTERVAL_S
from stillwatch.vision.behaviour import tuning
from stillwatch.vision.behaviour.context import Rule, RuleContext
from stillwatch.vision.behaviour.history import FOOT_Y, ID, TIME, X
from stillwatch.vision.behaviour.static_objects import StaticObject, find_static_objects
from stillwatch.vision.behaviour.stops import Stop, StopTracker
from stillwatch.vision.behaviour.velocity import compute_distance_strides
from stillwatch.vision.events import Event
from stillwatch.vision.geometry import (
    TORSO_EXTENT,
    Xyxy,
    compute_figure_box,
    compute_iou,
    compute_overlap_ratio,
    get_longest_side,
    to_xywh,
)

EVIDENCE_DESCRIPTIONS = {
    "object": "a new still object",
    "candidate": "a walk that came to a halt",
    "stoop": "a stoop",
    "bag": "a bag",
}
"""User-facing text for each key of `PUT_WEIGHTS`."""


@dataclass
class _OwnedObject:
    """Static object with an assigned owner."""

    static_object: StaticObject
    ground_point: tuple[float, float]
    owner_id: int
    last_attended_s: float
    last_seen_s: float
    left_event: Event | None = None
    """Open `object_left` event, if any."""

    def create_end_events(self) -> list[Event]:
        """Return the end of `left_event`, or an empty list if none is open."""
        return [self.left_event.with_end(self.last_seen_s)] if self.left_event else []


class ObjectRule(Rule):
    """Search for static objects while subjects are present, and monitoring of each owned object until its removal."""

    def __init__(self) -> None:
        self._stop_tracker = StopTracker()
        self._owned_objects: list[_OwnedObject] = []
        self._observations: list[tuple[float, StaticObject]] = []
        """Recent search results, as (time_s, object) pairs."""
        self._last_search_s = -math.inf

    def update(self, context: RuleContext) -> list[Event]:
        """Update the stops and objects, and return the starts and ends of `object_put` and `object_left`."""
        if not (foreground := context.foreground):
            return []
        events = []
        for stop in self._stop_tracker.update(context, foreground):
            events += self._verify_put(context, stop, static_object=None)
        if context.time_s - self._last_search_s >= UPDATE_INTERVAL_S:
            self._last_search_s = context.time_s
            events += self._search_for_objects(context, foreground)
            for owned_object in list(self._owned_objects):
                events += self._update_object(context, foreground, owned_object)
        context.report.protected_boxes = [stop.reach_box for stop in self._stop_tracker.stops]
        return events

    def finish(self) -> list[Event]:
        """Return the ends of all open `object_left` events."""
        return [event for owned_object in self._owned_objects for event in owned_object.create_end_events()]

    def _search_for_objects(self, context: RuleContext, foreground: Foreground) -> list[Event]:
        """Record new static objects, and assign an owner to each that has `MIN_OBSERVATION_COUNT` observations."""
        now_s = context.time_s
        self._observations = [
            observation for observation in self._observations if now_s - observation[0] < tuning.SEARCH_WINDOW_S
        ]
        if not (context.subjects_by_id or self._stop_tracker.stops or self._observations):
            return []
        events = []
        # A track that the detector has missed may have drifted on to an object, so its box is not excluded.
        track_boxes = [subject.track.box for subject in context.visible_subjects if not subject.track.is_missed]
        for static_object in find_static_objects(
            foreground,
            excluded_boxes=track_boxes + self._get_owned_boxes(),
            estimate_person_height=partial(self._stop_tracker.estimate_person_height, context),
            bag_boxes=context.bag_boxes,
            time_s=now_s,
        ):
            excluded_boxes = track_boxes + self._get_owned_boxes()
            if (
                any(compute_overlap_ratio(static_object.box, box) > 1 / 3 for box in excluded_boxes)
                or self._is_possible_person(context, static_object)
                or context.ignored_region.contains_point(*static_object.base_point, context.size)
            ):
                continue
            self._observations.append((now_s, static_object))
            still_since_by_search_time = {
                search_s: observed_object.still_since_s
                for search_s, observed_object in self._observations
                if compute_iou(observed_object.box, static_object.box) > 0.6
            }
            if len(still_since_by_search_time) >= tuning.MIN_OBSERVATION_COUNT:
                still_since_s = min(still_since_by_search_time.values())
                events += self._assign_owner(context, replace(static_object, still_since_s=still_since_s))
        while len(self._owned_objects) > tuning.MAX_OBJECT_COUNT:
            events += self._owned_objects.pop(0).create_end_events()
        return events

    def _get_owned_boxes(self) -> list[Xyxy]:
        return [owned_object.static_object.box for owned_object in self._owned_objects]

    def _is_possible_person(self, context: RuleContext, static_object: StaticObject) -> bool:
        """Return True if `static_object` overlaps a lost track whose subject was not observed to leave."""
        subjects = *context.subjects_by_id.values(), *(stop.subject for stop in self._stop_tracker.stops)
        lost_subjects = [
            subject for subject in subjects if subject.last_seen_s < context.time_s and not subject.track.is_missed
        ]
        return any(
            compute_overlap_ratio(static_object.box, subject.track.box) > 1 / 3
            and get_longest_side(static_object.box) > tuning.MIN_PERSON_SIZE_RATIO * subject.track.height
            and not any(person.first_seen_s > subject.last_seen_s - 1 for person in context.visible_people)
            for subject in lost_subjects
        )

    def _assign_owner(self, context: RuleContext, static_object: StaticObject) -> list[Event]:
        """Assign an owner to `static_object` and return any resulting `object_put` events.

        The owner is a person who stopped within reach, preferring a long stop and then a stoop. The fallback is the
        person who passed nearest before the object became static. With no person nearby, the object is not monitored.
        """

        def compute_object_distance(x: float, foot_y: float) -> float:
            return compute_distance_strides(context.speed_grid, x, foot_y, *static_object.estimate_ground_point(foot_y))

        def rank_stop(stop: Stop) -> tuple[bool, bool, float]:
            is_brief = stop.last_s - stop.first_s < tuning.STILL_S
            return is_brief, not stop.stoop_s, context.compute_distance(stop.track, *static_object.base_point)

        candidate_stops = [
            stop
            for stop in self._stop_tracker.stops
            if compute_object_distance(stop.track.x, stop.track.foot_y) < tuning.REACH_STRIDES
            and stop.first_s < static_object.still_since_s + 1
        ]
        nearby_rows = [
            row
            for row in context.history.tolist()
            if compute_object_distance(row[X], row[FOOT_Y]) < tuning.ATTENDED_STRIDES
        ]
        has_strong_outline = static_object.outline_fraction >= tuning.MIN_OUTLINE_FRACTIONS[1]
        candidate_rows = [
            row
            for row in nearby_rows
            if has_strong_outline and 0 < static_object.still_since_s - row[TIME] < tuning.SEARCH_WINDOW_S
        ]
        if stop := min(candidate_stops, key=rank_stop, default=None):
            owner_id = stop.track.id
            foot_y = stop.track.foot_y
            last_attended_s = stop.last_s
        elif row := min(candidate_rows, key=lambda row: compute_object_distance(row[X], row[FOOT_Y]), default=None):
            owner_id = int(row[ID])
            foot_y = row[FOOT_Y]
            last_attended_s = row[TIME]
        else:
            return []
        self._owned_objects.append(
            _OwnedObject(
                static_object=static_object,
                ground_point=static_object.estimate_ground_point(foot_y),
                owner_id=owner_id,
                last_attended_s=max((row[TIME] for row in nearby_rows if row[ID] == owner_id), default=last_attended_s),
                last_seen_s=context.time_s,
            )
        )
        return self._verify_put(context, stop, static_object) if stop else []

    def _verify_put(self, context: RuleContext, stop: Stop, static_object: StaticObject | None) -> list[Event]:
        """Return the start and end of `object_put` the first time that the evidence at `stop` reaches the threshold."""
        evidence_flags = {
            "object": static_object is not None,
            "candidate": stop.subject.candidate_times_s["object_put"] > stop.first_s - 2,
            "stoop": bool(stop.stoop_s),
            "bag": static_object is not None and static_object.is_bag,
        }
        evidence_names = [name for name, is_present in evidence_flags.items() if is_present]
        # The lower bound makes a stoop plus a new object sufficient at any sensitivity.
        sensitivity = max(context.settings.get_sensitivity("object_put"), 1 / 1.1)
        score = (
            sum(tuning.PUT_WEIGHTS[name] for name in evidence_names) * sensitivity / context.strictness["object_put"]
        )
        if score < 0.999 or stop.has_put_event:
            return []
        stop.has_put_event = True
        # The action ended before the object became static and before the stop ended. It takes about `STOOP_S`.
        start_s = min(static_object.still_since_s, stop.last_s) if static_object else context.time_s
        if stop.stoop_s and start_s - 5 < stop.stoop_s < start_s:
            start_s = stop.stoop_s
        elif static_object:
            start_s = max(start_s - tuning.STOOP_S, min(stop.first_s, start_s))
        evidence = f"Seen: {', '.join(EVIDENCE_DESCRIPTIONS[name] for name in evidence_names)}."
        event = context.create_event("object_put", start_s, [stop.track], score=max(score, 1), evidence=evidence)
        if static_object:
            event = replace(event, box=to_xywh(static_object.box, context.size))
        return event.to_start_and_end()

    def _update_object(self, context: RuleContext, foreground: Foreground, owned_object: _OwnedObject) -> list[Event]:
        """Start `object_left` once `owned_object` is unattended for the configured delay, and end it on removal."""
        now_s = context.time_s
        static_object = owned_object.static_object
        is_occluded = any(
            compute_overlap_ratio(static_object.box, compute_figure_box(*subject.track.figure, TORSO_EXTENT))
            for subject in context.visible_people
        )
        if is_occluded or static_object.is_present(foreground):
            owned_object.last_seen_s = now_s
        elif now_s - owned_object.last_seen_s > tuning.STILL_S:
            self._owned_objects.remove(owned_object)
            return owned_object.create_end_events()
        if self._is_attended(context, owned_object):
            owned_object.last_attended_s = now_s
        delay_s = context.settings.get_delay_s("object_left")
        if (
            owned_object.left_event
            or owned_object.last_seen_s < now_s
            or now_s - owned_object.last_attended_s < delay_s
        ):
            return []
        owned_object.left_event = Event(
            "object_left",
            owned_object.last_attended_s,
            now_s,
            box=to_xywh(static_object.box, context.size),
            tracks=(owned_object.owner_id,),
            evidence=f"It was still there {delay_s:.0f} s after its owner had gone.",
        )
        return [owned_object.left_event]

    def _is_attended(self, context: RuleContext, owned_object: _OwnedObject) -> bool:
        """Return True if the owner is near `owned_object`, or if any person has stopped within reach of it."""
        is_owner_nearby = any(
            context.compute_distance(subject.track, *owned_object.ground_point) < tuning.ATTENDED_STRIDES
            for subject in context.visible_people
            if subject.track.id == owned_object.owner_id and not subject.track.is_missed
        )
        # A companion may attend the object, and a reacquired owner has a new track id. Passers-by do not count.
        return is_owner_nearby or any(
            context.compute_distance(stop.track, *owned_object.ground_point) < tuning.REACH_STRIDES
            for stop in self._stop_tracker.stops
            if stop.first_s + tuning.STILL_S < stop.last_confirmed_s == context.time_s
        )
