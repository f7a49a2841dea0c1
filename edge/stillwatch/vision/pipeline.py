"""Pipeline that runs one camera's frames through all vision stages."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from stillwatch.vision.behaviour.analyser import BehaviourAnalyser
from stillwatch.vision.coverage import find_unsupported_settings, get_kinds_requiring_fit
from stillwatch.vision.crowd.anomaly import AnomalyDetector
from stillwatch.vision.detection.requests import DetectionRequest, DetectionResponse
from stillwatch.vision.event_filter import EventFilter
from stillwatch.vision.events import Event, Exclusion
from stillwatch.vision.frame import Frame
from stillwatch.vision.frame_scheduler import FrameAction, FrameScheduler
from stillwatch.vision.geometry import shift_xywh
from stillwatch.vision.health import HealthMonitor
from stillwatch.vision.ignored_areas import IgnoredAreaMonitor
from stillwatch.vision.kernel import UInt8Array
from stillwatch.vision.kinds import LABELS, Capability, Label
from stillwatch.vision.result import FrameResult
from stillwatch.vision.sampler import MAX_OUTAGE_S
from stillwatch.vision.settings import WatchSettings
from stillwatch.vision.tracking.people import Candidate, PeopleTracker, TrackingResult
from stillwatch.vision.tracking.track import Track
from stillwatch.vision.view.check import View, ViewCheck
from stillwatch.vision.view.memory import ViewMemory
from stillwatch.vision.view.state import UNCONFIRMED_WARNING


class Stages(NamedTuple):
    """Stages of a pipeline. A stage is None if it could not be fitted; `unfitted_stage_warnings` has the reason."""

    anomalies: AnomalyDetector | None
    people: PeopleTracker | None
    behaviour: BehaviourAnalyser | None
    unfitted_stage_warnings: Sequence[str]
    capabilities: Collection[Capability]


class Pipeline:
    """Analysis of one camera. Stages use reference view coordinates; new events use those of the current frame."""

    def __init__(
        self,
        settings: WatchSettings,
        references: Sequence[UInt8Array],
        stages: Stages,
        memory: ViewMemory | None = None,
    ) -> None:
        self.settings = settings
        """Current settings. Between frames, they may be replaced by settings that differ in sensitivity."""
        self._anomalies = stages.anomalies
        self._people = stages.people
        self._behaviour = stages.behaviour
        self._has_detector = "detector" in stages.capabilities
        self._kinds_requiring_fit = tuple(get_kinds_requiring_fit(stages.capabilities))
        # With a detector, an unfitted stage causes a warning only if the settings require it.
        self._capability_warnings = [] if self._has_detector else list(stages.unfitted_stage_warnings)
        self._capability_warnings += find_unsupported_settings(settings, stages.capabilities)
        self._view = ViewCheck(references, memory)
        self._health = HealthMonitor(is_tracking_people=bool(stages.people))
        self._event_filter = EventFilter(settings)
        self._ignored_areas = IgnoredAreaMonitor(settings)
        self._scheduler = FrameScheduler(
            view_check=self._view,
            people=stages.people,
            anomalies=stages.anomalies,
            behaviour=stages.behaviour,
            event_filter=self._event_filter,
        )
        self._tracking_result: TrackingResult | None = None
        self._last_processed_s = 0.0
        """Time of the latest frame that was not skipped."""
        self._latest_result = FrameResult()

    @property
    def references(self) -> list[UInt8Array]:
        """Initial reference views, followed by those added at run time."""
        return self._view.references

    @property
    def view_memory(self) -> ViewMemory:
        """State of the view check, from which a later pipeline can continue."""
        return self._view.memory

    def add_response(self, response: DetectionResponse) -> None:
        """Queue the detector's `response` to a request from an earlier result."""
        if self._people:
            self._people.add_response(response)

    def analyse(self, frame: Frame) -> FrameResult:
        """Process `frame`, whose `time_s` must be later than that of the previous frame, and return its result."""
        time_s = frame.time_s
        reset_events = self._reset_stages() if time_s - self._last_processed_s > MAX_OUTAGE_S else []
        action = self._scheduler.select_action(frame, has_privacy_masks=bool(self.settings.privacy))
        if action is FrameAction.SKIP:
            self._health.update(time_s, is_new_frame=True, last_change_s=self._view.last_change_s, is_alarming=False)
            return self._latest_result._replace(time_s=time_s, events=(), exclusions=(), requests=())

        self._last_processed_s = time_s
        state_machine = self._view.state_machine
        was_blind = state_machine.is_blind
        was_unconfirmed = self._view.is_unconfirmed
        view, events = self._view.update(frame)
        if was_unconfirmed and not self._view.is_unconfirmed:
            # Tracks and the background are in the coordinates of the unconfirmed view.
            reset_events += self._reset_stages()
        if state_machine.is_blind:
            view = None
            if not was_blind:
                reset_events += self._reset_stages()

        requests: Sequence[DetectionRequest] = ()
        if view and action is FrameAction.ANALYSE:
            behaviour_events, requests = self._update_tracking(view)
            events = self._update_anomalies(view) + events + behaviour_events
        self._update_health(time_s, is_new_frame=bool(view))

        accepted_events = self._filter_events(reset_events + events)
        exclusions = self._event_filter.exclusions
        if self._tracking_result and self._tracking_result.time_s == time_s:
            exclusions = exclusions + self._ignored_areas.update(self._tracking_result)
        self._latest_result = self._build_result(accepted_events, exclusions=exclusions, requests=requests)
        return self._latest_result

    def finish(self) -> FrameResult:
        """End all open events at the end of the stream, and return the final result."""
        self._health.mark_interruption()
        events = self._reset_stages() + self._view.state_machine.finish()
        self._latest_result = self._build_result(self._filter_events(events))
        return self._latest_result

    def _update_tracking(self, view: View) -> tuple[list[Event], Sequence[DetectionRequest]]:
        """Run the tracker and the behaviour rules on `view` if due, and return their events and detector requests."""
        if not (self._people and self._behaviour):
            return [], ()
        if not self._scheduler.is_tracking_due(view.frame.time_s, self._tracking_result):
            return [], ()
        sensitivity = self.settings.get_sensitivity("person_seen")
        self._tracking_result = self._people.update(view, sensitivity, self._behaviour.report.protected_boxes)
        events = self._behaviour.update(self._tracking_result, self.settings)
        return events, self._people.requests

    def _update_anomalies(self, view: View) -> list[Event]:
        """Run the anomaly detector on `view`, and return its events."""
        if not self._anomalies:
            return []
        subjects = self._people.get_subjects() if self._people and self._has_detector else None
        events = self._anomalies.update(view, self.settings.get_sensitivity("anomaly"), subjects)
        self._event_filter.update_deferred_event(self._anomalies.open_event)
        return events

    def _update_health(self, time_s: float, is_new_frame: bool) -> None:
        state_machine = self._view.state_machine
        if state_machine.is_blind or state_machine.current_state != "clear":
            self._health.mark_interruption()
            return
        self._health.update(
            time_s,
            is_new_frame=is_new_frame,
            last_change_s=self._view.last_change_s,
            is_alarming=bool(self._anomalies and self._anomalies.open_event),
        )

    def _reset_stages(self) -> list[Event]:
        """Delete all tracks, and return the end phase of each event that a stage has open."""
        events = self._anomalies.finish() if self._anomalies else []
        self._tracking_result = None
        if self._people and self._behaviour:
            self._people.reset_tracks()
            events += self._behaviour.finish()
        return events

    def _filter_events(self, events: list[Event]) -> list[Event]:
        get_foot_points = self._behaviour.get_foot_points if self._behaviour else lambda _: []
        return self._event_filter.filter_events(events, self._last_processed_s, get_foot_points)

    def _collect_warnings(self) -> list[str]:
        state_machine = self._view.state_machine
        warnings = state_machine.warnings
        if self._view.is_unconfirmed:
            warnings.append(UNCONFIRMED_WARNING)
        if not state_machine.is_blind:
            warnings += self._health.get_warnings(self._people.get_warnings() if self._people else [])
        return warnings + self._capability_warnings

    def _build_result(
        self,
        events: list[Event],
        *,
        exclusions: Sequence[Exclusion] = (),
        requests: Sequence[DetectionRequest] = (),
    ) -> FrameResult:
        """Return the result for the latest processed frame, with the boxes of `events` in that frame's coordinates."""
        state_machine = self._view.state_machine
        shift = self._view.shift
        warnings = self._collect_warnings()
        has_view = state_machine.has_found_view and not state_machine.is_blind

        watching: Literal["full", "degraded", "none"] = "none"
        if has_view and (self._anomalies or self._people):
            watching = "degraded" if warnings else "full"

        tracks: Sequence[Track] | None = None
        candidates: Sequence[Candidate] = ()
        labels: Sequence[Label] = ()
        if has_view and self._people:
            tracks = self._tracking_result.tracks if self._tracking_result else ()
            candidates = self._people.get_candidates() if self._has_detector else ()
            labels = LABELS if self._has_detector else ("person",)

        report = self._behaviour.report if self._behaviour else None
        return FrameResult(
            time_s=self._last_processed_s,
            events=tuple(replace(event, box=shift_xywh(event.box, shift)) if event.box else event for event in events),
            open_events=tuple(self._event_filter.open_events.values()),
            view=state_machine.current_state,
            shift=shift,
            watching=watching,
            warnings=tuple(warnings),
            anomaly_score=self._anomalies.score if has_view and self._anomalies else None,
            tracks=tracks,
            size=self._people.size if self._people else (1, 1),
            zones=report.zone_counts if report else {},
            zone_labels=report.zone_label_counts if report else {},
            lines=report.line_counts if report else {},
            tracked_s=self._tracking_result.time_s if self._tracking_result else self._last_processed_s,
            candidates=candidates,
            requests=requests,
            kinds_requiring_fit=self._kinds_requiring_fit,
            labels=labels,
            exclusions=exclusions,
            is_unconfirmed=self._view.is_unconfirmed,
        )
