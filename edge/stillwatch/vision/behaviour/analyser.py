"""Behaviour analyser: records track history, classifies trajectories and applies every rule."""

import math
import pkgutil
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from stillwatch.vision.behaviour import tuning
from stillwatch.vision.behaviour.classes import CLASS_NAMES, BehaviourModel
from stillwatch.vision.behaviour.context import Rule, RuleContext, RuleReport, Subject
from stillwatch.vision.behaviour.features import DISTANCE, compute_latest_features
from stillwatch.vision.behaviour.history import TrackHistory
from stillwatch.vision.detection.perspective import Perspective
from stillwatch.vision.events import Event
from stillwatch.vision.geometry import Points, Region
from stillwatch.vision.kernel import Array, Float32Array
from stillwatch.vision.kinds import KINDS, LABELS, Capability
from stillwatch.vision.sampler import MAX_GAP_S
from stillwatch.vision.settings import WatchSettings
from stillwatch.vision.tracking.people import PeopleModel, TrackingResult
from stillwatch.vision.tracking.tuning import LOST_TIMEOUT_S


class BehaviourModels(NamedTuple):
    """Parts of a fitted model that the rules use."""

    model: BehaviourModel
    classify: Callable[[Float32Array], Array]
    """Function that scores trajectory features for each of `CLASS_NAMES`, where 1 is the candidate threshold."""
    people: PeopleModel


_PLACEHOLDER_PERSPECTIVE = Perspective(at_origin=1, per_x=0, per_y=0, least=1, typical=1, aspect=1)


class BehaviourAnalyser:
    """Runner of the rules for every kind that a camera supports, which depends on `models` and `has_detector`."""

    def __init__(
        self,
        models: BehaviourModels | None,
        settings: WatchSettings,
        ignored_region: Region,
        has_detector: bool = False,
    ) -> None:
        self._classify = models.classify if models else None
        self.report = RuleReport(zone_counts={}, line_counts={name: {"in": 0, "out": 0} for name in settings.lines})
        self._history = TrackHistory(tuning.HISTORY_S)
        self._detection_history = TrackHistory(2 * tuning.RUN_WINDOW_S)
        capabilities: set[Capability] = {"tracks", "detector"} if has_detector else {"tracks"}
        if models:
            capabilities.add("people")
            size = models.people.size
            perspective = models.people.perspective
            speed_grid = models.model.velocity.to_speed_grid(size)
            strictness = {str(name): behaviour.strictness for name, behaviour in models.model.classes.items()}
        else:
            size = (1, 1)
            perspective = _PLACEHOLDER_PERSPECTIVE
            speed_grid = (np.ones((2, 2, 2)), 1.0, 1.0)
            strictness = {}
        self._context = RuleContext(
            size=size,
            capabilities=capabilities,
            perspective=perspective,
            speed_grid=speed_grid,
            strictness=strictness,
            ignored_region=ignored_region,
            settings=settings,
            report=self.report,
            history=self._history.rows,
            detection_history=self._detection_history.rows,
            exempt_paces=models.model.exempt_paces if models else {},
        )
        self._rules: list[Rule] = []
        self.finish()

    @property
    def is_idle(self) -> bool:
        """True if there are no subjects and the latest foreground mask was blank."""
        context = self._context
        return not context.subjects_by_id and context.foreground is not None and context.foreground.is_blank

    def get_foot_points(self, ids: Iterable[int]) -> Points:
        """Return the foot points, in image fractions, of the tracks in `ids` that have not expired."""
        width, height = self._context.size
        subjects_by_id = self._context.subjects_by_id
        tracks = (subjects_by_id[track_id].track for track_id in ids if track_id in subjects_by_id)
        return [(track.x / width, track.foot_y / height) for track in tracks]

    def update(self, tracking_result: TrackingResult, settings: WatchSettings) -> list[Event]:
        """Process one frame's `tracking_result` and return the event starts and ends.

        If it contains only tracks, they substitute for the detections and no static object is detected.
        """
        time_s = tracking_result.time_s
        context = self._context
        if tracking_result.size and tracking_result.size != context.size:
            context.size = tracking_result.size
            self.finish()
        rows = [(time_s, *track[:4], track.is_measured) for track in tracking_result.tracks if track.label == "person"]
        self._history.add_rows(rows)
        if rows and tracking_result.detected_boxes is not None:
            boxes = tracking_result.detected_boxes.tolist()
            rows = [(time_s, 0, (left + right) / 2, bottom, bottom - top, True) for left, top, right, bottom in boxes]
        self._detection_history.add_rows(rows)
        if time_s - context.time_s < tuning.TICK_S:
            return []
        if time_s - context.time_s > MAX_GAP_S:
            context.resumed_s = time_s
        context.time_s = time_s
        context.settings = settings
        context.foreground = tracking_result.foreground
        context.history = self._history.rows
        context.detection_history = self._detection_history.rows
        context.bag_boxes = tracking_result.bags
        expired_subjects = self._update_subjects(tracking_result)
        events = []
        for rule in self._rules:
            for subject in expired_subjects:
                events += rule.remove_subject(subject)
            events += rule.update(context)
        return events

    def finish(self) -> list[Event]:
        """End all open events, remove all subjects and recreate the rules. Only the line counts are retained."""
        context = self._context
        events = [event for rule in self._rules for event in rule.finish()]
        for subject in context.subjects_by_id.values():
            for rule in reversed(self._rules):
                events += rule.remove_subject(subject)
        context.time_s = -math.inf
        context.subjects_by_id = {}
        self.report.zone_counts = dict.fromkeys(context.settings.zones, 0)
        self.report.zone_label_counts = {name: dict.fromkeys(LABELS, 0) for name in context.settings.zones}
        self.report.protected_boxes = ()
        supported_kinds = [
            kind for kind in KINDS.values() if kind.rule and kind.required_capability in context.capabilities
        ]
        rule_names = dict.fromkeys(f"{__package__}.rules.{kind.rule}" for kind in supported_kinds)
        self._rules = [rule for name in rule_names for rule in pkgutil.resolve_name(name).create_instances(context)]
        return events

    def _update_subjects(self, tracking_result: TrackingResult) -> list[Subject]:
        """Update the subjects from `tracking_result`, then remove and return those that have expired."""
        context = self._context
        time_s = tracking_result.time_s
        subjects = []
        for track in sorted(tracking_result.tracks, key=lambda track: track.label != "person"):
            subject = context.subjects_by_id.get(track.id)
            if subject is None:
                subject = Subject(track, first_seen_s=time_s, last_seen_s=time_s)
                context.subjects_by_id[track.id] = subject
            subject.track = track
            subject.last_seen_s = time_s
            subjects.append(subject)
        context.visible_subjects = subjects
        context.visible_people = [subject for subject in subjects if subject.track.label == "person"]
        if context.visible_people and self._classify:
            features = compute_latest_features(context.history, len(context.visible_people), context.speed_grid)
            # Sensitivity lowers the class thresholds slightly, so that classification does not limit its effect.
            thresholds = [context.settings.get_sensitivity(name) ** -0.5 for name in CLASS_NAMES]
            candidate_mask = self._classify(features) >= thresholds
            for subject, pace, candidate_flags in zip(
                context.visible_people, features[:, DISTANCE].tolist(), candidate_mask.tolist(), strict=True
            ):
                subject.pace = pace
                if any(candidate_flags):
                    for name, is_candidate in zip(CLASS_NAMES, candidate_flags, strict=True):
                        if is_candidate:
                            subject.candidate_times_s[name] = time_s
        expired_ids = [
            track_id
            for track_id, subject in context.subjects_by_id.items()
            if time_s - max(subject.last_seen_s, context.resumed_s) > LOST_TIMEOUT_S
        ]
        return [context.subjects_by_id.pop(track_id) for track_id in expired_ids]
