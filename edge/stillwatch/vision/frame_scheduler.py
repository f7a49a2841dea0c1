"""Selection of the stages that run on each frame, to save CPU while the scene is static or moves slowly."""

from enum import Enum, auto

from stillwatch.vision.behaviour.analyser import BehaviourAnalyser
from stillwatch.vision.crowd.anomaly import AnomalyDetector
from stillwatch.vision.event_filter import EventFilter
from stillwatch.vision.frame import Frame
from stillwatch.vision.sampler import IDLE_PERIOD_S, REDUCED_RATE_PERIOD_S
from stillwatch.vision.tracking.people import PeopleTracker, TrackingResult
from stillwatch.vision.view.check import ViewCheck


class FrameAction(Enum):
    """Amount of processing that a frame receives."""

    SKIP = auto()
    """No stage runs, and the previous result is repeated."""
    CHECK_VIEW = auto()
    """Only the view check runs."""
    ANALYSE = auto()
    """All stages run, the tracker subject to `FrameScheduler.is_tracking_due`."""


class FrameScheduler:
    """Scheduler that selects a `FrameAction` from the state of a pipeline's stages. An absent stage is None."""

    def __init__(
        self,
        *,
        view_check: ViewCheck,
        people: PeopleTracker | None,
        anomalies: AnomalyDetector | None,
        behaviour: BehaviourAnalyser | None,
        event_filter: EventFilter,
    ) -> None:
        self._view_check = view_check
        self._people = people
        self._anomalies = anomalies
        self._behaviour = behaviour
        self._event_filter = event_filter
        self._last_inspection_s = 0.0
        """Time of the latest frame that passed the rate limit."""
        self._last_analysis_s = 0.0
        """Time of the latest frame with the action `ANALYSE`."""

    def select_action(self, frame: Frame, *, has_privacy_masks: bool) -> FrameAction:
        """Return the action for `frame`. Call this once per frame, before any stage is updated with it."""
        is_busy = self._is_any_stage_busy()
        # Any frame may be published, and privacy masks can be positioned only in a frame whose view was checked.
        if not has_privacy_masks and self._is_rate_limited(frame.time_s, is_busy):
            return FrameAction.SKIP
        self._last_inspection_s = frame.time_s

        # The tracker is consulted first, since the view check's thumbnail is too coarse to show a distant person.
        if not is_busy and not (self._people and self._people.has_changed(frame)):
            if self._view_check.can_skip(frame):
                return FrameAction.SKIP
            # Even in an empty scene, the stages run every `IDLE_PERIOD_S` to adapt to the illumination.
            is_analysis_recent = frame.time_s - self._last_analysis_s < IDLE_PERIOD_S
            if is_analysis_recent and self._is_scene_empty() and self._view_check.is_unchanged(frame):
                return FrameAction.CHECK_VIEW

        self._last_analysis_s = frame.time_s
        return FrameAction.ANALYSE

    def is_tracking_due(self, time_s: float, previous_result: TrackingResult | None) -> bool:
        """Return True if the tracker must run on the analysed frame at `time_s`, given its `previous_result`."""
        if not previous_result or time_s - previous_result.time_s >= REDUCED_RATE_PERIOD_S:
            return True
        return bool(self._people and self._people.needs_full_frame_rate)

    def _is_any_stage_busy(self) -> bool:
        return bool(
            (self._people and self._people.is_busy)
            or self._view_check.state_machine.is_blind
            or (self._anomalies and self._anomalies.is_busy)
        )

    def _is_rate_limited(self, time_s: float, is_busy: bool) -> bool:
        """Return True if the reduced frame rate applies, and the frame at `time_s` is too early for it."""
        if is_busy:
            can_reduce_rate = bool(self._people and not self._anomalies and not self._people.needs_full_frame_rate)
        else:
            can_reduce_rate = self._view_check.is_idle
        return (
            can_reduce_rate
            and time_s - self._last_inspection_s < REDUCED_RATE_PERIOD_S
            and self._view_check.state_machine.current_state == "clear"
        )

    def _is_scene_empty(self) -> bool:
        """Return True if no event is open, and the behaviour analyser has no subjects and no foreground."""
        return not self._event_filter.open_events and (not self._behaviour or self._behaviour.is_idle)
