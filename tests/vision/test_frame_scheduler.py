"""Decisions of `FrameScheduler`, with mock stages."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from stillwatch.vision.frame_scheduler import FrameAction, FrameScheduler
from stillwatch.vision.sampler import IDLE_PERIOD_S, REDUCED_RATE_PERIOD_S

START_S = 100.0
EARLY_S = START_S + 0.6 * REDUCED_RATE_PERIOD_S
DUE_S = START_S + 1.2 * REDUCED_RATE_PERIOD_S


@pytest.fixture
def stages():
    """Mock stages for an empty, static scene. `stages.method_calls` records the calls to all of them in order."""
    stages = Mock()
    stages.view_check.is_idle = False
    stages.view_check.state_machine.is_blind = False
    stages.view_check.state_machine.current_state = "clear"
    stages.view_check.can_skip.return_value = False
    stages.view_check.is_unchanged.return_value = True
    stages.people.is_busy = False
    stages.people.needs_full_frame_rate = False
    stages.people.has_changed.return_value = False
    stages.anomalies = None
    stages.behaviour.is_idle = True
    stages.event_filter.open_events = {}
    return stages


def select_action(scheduler, time_s, has_privacy_masks=False):
    return scheduler.select_action(SimpleNamespace(time_s=time_s), has_privacy_masks=has_privacy_masks)


def start_scheduler(stages):
    """Return a scheduler that has analysed one frame at `START_S`, and clear the recorded calls."""
    scheduler = FrameScheduler(
        view_check=stages.view_check,
        people=stages.people,
        anomalies=stages.anomalies,
        behaviour=stages.behaviour,
        event_filter=stages.event_filter,
    )
    assert select_action(scheduler, START_S) is FrameAction.ANALYSE
    stages.reset_mock()
    return scheduler


def get_called_methods(stages):
    return [name for name, _, _ in stages.method_calls]


def test_slow_tracks_are_analysed_at_the_reduced_rate_without_comparing_frames(stages):
    stages.people.is_busy = True
    scheduler = start_scheduler(stages)
    assert select_action(scheduler, EARLY_S) is FrameAction.SKIP
    assert select_action(scheduler, DUE_S) is FrameAction.ANALYSE
    assert get_called_methods(stages) == []


@pytest.mark.parametrize(
    "attributes",
    [
        {"people.needs_full_frame_rate": True},
        {"anomalies": SimpleNamespace(is_busy=False)},
        {"view_check.state_machine.current_state": "covered"},
    ],
    ids=["fast track", "anomaly stage", "view not clear"],
)
def test_rate_is_not_reduced_if_a_stage_requires_every_frame(stages, attributes):
    stages.people.is_busy = True
    stages.configure_mock(**attributes)
    assert select_action(start_scheduler(stages), EARLY_S) is FrameAction.ANALYSE


def test_privacy_masks_disable_the_rate_limit(stages):
    stages.people.is_busy = True
    assert select_action(start_scheduler(stages), EARLY_S, has_privacy_masks=True) is FrameAction.ANALYSE


@pytest.mark.parametrize(
    "attributes",
    [
        {"people.is_busy": True},
        {"anomalies": SimpleNamespace(is_busy=True)},
        {"view_check.state_machine.is_blind": True},
    ],
    ids=["tracker", "anomaly detector", "blind"],
)
def test_busy_stage_forces_analysis_of_an_unchanged_frame(stages, attributes):
    stages.configure_mock(**attributes)
    stages.view_check.can_skip.return_value = True
    assert select_action(start_scheduler(stages), DUE_S) is FrameAction.ANALYSE
    assert get_called_methods(stages) == []


def test_idle_view_is_compared_at_the_reduced_rate(stages):
    scheduler = start_scheduler(stages)
    stages.view_check.is_idle = True
    stages.view_check.can_skip.return_value = True
    assert select_action(scheduler, EARLY_S) is FrameAction.SKIP
    assert get_called_methods(stages) == []
    assert select_action(scheduler, DUE_S) is FrameAction.SKIP
    assert select_action(scheduler, DUE_S + 0.01) is FrameAction.SKIP
    assert get_called_methods(stages) == ["people.has_changed", "view_check.can_skip"]


def test_change_found_by_the_tracker_bypasses_the_view_comparison(stages):
    scheduler = start_scheduler(stages)
    stages.people.has_changed.return_value = True
    stages.view_check.can_skip.return_value = True
    assert select_action(scheduler, DUE_S) is FrameAction.ANALYSE
    assert get_called_methods(stages) == ["people.has_changed"]


def test_empty_static_scene_is_analysed_once_per_idle_period(stages):
    scheduler = start_scheduler(stages)
    assert select_action(scheduler, START_S + 0.9 * IDLE_PERIOD_S) is FrameAction.CHECK_VIEW
    assert get_called_methods(stages) == ["people.has_changed", "view_check.can_skip", "view_check.is_unchanged"]
    assert select_action(scheduler, START_S + IDLE_PERIOD_S) is FrameAction.ANALYSE
    assert select_action(scheduler, START_S + 1.9 * IDLE_PERIOD_S) is FrameAction.CHECK_VIEW


@pytest.mark.parametrize(
    "attributes",
    [
        {"event_filter.open_events": {"key": "event"}},
        {"behaviour.is_idle": False},
        {"view_check.is_unchanged.return_value": False},
    ],
    ids=["open event", "behaviour subject", "changed view"],
)
def test_scene_that_is_not_empty_and_static_is_analysed(stages, attributes):
    stages.configure_mock(**attributes)
    assert select_action(start_scheduler(stages), DUE_S) is FrameAction.ANALYSE


def test_pipeline_without_a_tracker_is_scheduled_by_the_view_check(stages):
    stages.people = None
    stages.behaviour = None
    assert select_action(start_scheduler(stages), DUE_S) is FrameAction.CHECK_VIEW


def test_tracking_is_due_at_the_reduced_rate_unless_a_track_is_fast(stages):
    scheduler = start_scheduler(stages)
    previous_result = SimpleNamespace(time_s=START_S)
    assert scheduler.is_tracking_due(EARLY_S, None)
    assert not scheduler.is_tracking_due(EARLY_S, previous_result)
    assert scheduler.is_tracking_due(DUE_S, previous_result)
    stages.people.needs_full_frame_rate = True
    assert scheduler.is_tracking_due(EARLY_S, previous_result)
