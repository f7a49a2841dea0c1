"""Fall detection from tracks alone, for a person who is 100 pixels tall."""

import numpy as np

from stillwatch.vision.behaviour.analyser import BehaviourAnalyser
from stillwatch.vision.geometry import Region
from stillwatch.vision.settings import WatchSettings
from stillwatch.vision.tracking.people import TrackingResult
from stillwatch.vision.tracking.track import Track


def detect_falls(*height_keyframes, has_flow=True, foot_keyframes=((0, 200),), width=41):
    """Return (phase, rounded time_s) of each `person_fell` event.

    The box is interpolated between `height_keyframes` of (time_s, height) and `foot_keyframes` of (time_s, foot_y).
    """
    settings = WatchSettings()
    times_s, heights = np.transpose(height_keyframes)
    analyser = BehaviourAnalyser(None, settings, Region([]), has_detector=True)
    fall_events = []
    for time_s in np.arange(0, 20, 0.1).tolist():
        previous_height, height = np.interp([time_s - 0.1, time_s], times_s, heights)
        descent_px_s = (previous_height - height) * 10 if has_flow else 0.0
        foot_y = np.interp(time_s, *np.transpose(foot_keyframes))
        track = Track(1, 160, foot_y, height, aspect=width / height, descent_px_s=descent_px_s)
        events = analyser.update(TrackingResult(time_s, [track], size=(320, 240)), settings)
        fall_events += [(event.phase, round(time_s)) for event in events if event.kind == "person_fell"]
    return fall_events


def test_fall_starts_after_five_seconds_on_ground_and_ends_on_recovery():
    assert detect_falls((2, 100), (2.7, 25), (13, 25), (15, 100)) == [("start", 7), ("end", 15)]


def test_shallow_slow_or_brief_descent_raises_no_fall():
    assert detect_falls((2, 100), (2.5, 72)) == []
    assert detect_falls((2, 100), (5, 25)) == []
    assert detect_falls((2, 100), (2.7, 25), (4, 25), (5, 100)) == []


def test_fast_crouch_or_upper_body_occlusion_raises_no_fall():
    assert detect_falls((2, 100), (2.5, 52)) == []
    assert detect_falls((2, 100), (2.5, 40), width=20) == []


def test_shrinking_box_without_downward_flow_raises_no_fall():
    assert detect_falls((2, 100), (2.2, 40), has_flow=False) == []


def test_box_truncated_by_walking_past_bottom_edge_raises_no_fall():
    assert detect_falls((4, 100), (4.9, 30), foot_keyframes=((2.5, 120), (4, 240))) == []
    assert detect_falls((4, 100), (4.9, 30), foot_keyframes=((0, 240),)) == [("start", 10)]
