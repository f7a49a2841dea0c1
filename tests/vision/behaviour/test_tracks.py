"""Behaviour rules on tracks alone, with a velocity map in which a stride is 32 pixels along x and 10 along y."""

import numpy as np
import pytest

from stillwatch.model.loader import load_model
from stillwatch.vision.behaviour.classes import CLASS_NAMES
from stillwatch.vision.behaviour.velocity import VelocityMap
from stillwatch.vision.settings import WatchSettings
from stillwatch.vision.tracking.track import Track
from stillwatch_trainer.behaviour.fitter import replay_tracks
from stillwatch_trainer.behaviour.segments import TrackedClip

HEIGHT_PX = 40.0


@pytest.fixture(scope="module")
def manifest(square_directory):
    return load_model(square_directory / "model").manifest


def classify_all_as_candidates(features):
    return np.ones((len(features), len(CLASS_NAMES)))


def interpolate_tracks(paths, time_s, **track_fields):
    """Return a track at `time_s` for each of `paths` that has started."""
    tracks = []
    for track_id, path in enumerate(paths, 1):
        times_s, xs, foot_ys = np.transpose(path)
        if time_s >= times_s[0]:
            position = np.interp(time_s, times_s, xs), np.interp(time_s, times_s, foot_ys)
            tracks.append(Track(track_id, *position, HEIGHT_PX, **track_fields))
    return tracks


def detect_event_kinds(manifest, *paths, **track_fields):
    """Return the kinds of the events, except `person_seen`, for `paths` of (time_s, x, foot_y) waypoints.

    Every track is a candidate for every class, so the result depends only on verification.
    """
    velocity_map = VelocityMap(across=[[32, 32]] * 2, down=[[10, 10]] * 2)
    model = manifest.behaviour.model_copy(update={"velocity": velocity_map})
    clip = TrackedClip(
        [(time_s, interpolate_tracks(paths, time_s, **track_fields)) for time_s in np.arange(0, 10, 0.1)]
    )
    events = replay_tracks(clip, model, classify_all_as_candidates, manifest.people, WatchSettings())
    return [event.kind for event in events if event.kind != "person_seen"]


def test_run_in_depth_is_detected_but_vertical_box_drift_is_not(manifest):
    assert detect_event_kinds(manifest, [(0, 100, 150), (3, 100, 150), (3.6, 100, 150 - HEIGHT_PX / 2)]) == []
    assert detect_event_kinds(manifest, [(0, 100, 150), (3, 100, 150), (5, 100, 100)]) == ["person_runs"]


def test_box_that_is_wider_than_tall_raises_no_run(manifest):
    assert detect_event_kinds(manifest, [(0, 100, 150), (3, 100, 150), (5, 100, 100)], aspect=1.2) == []


def test_late_starting_track_raises_meeting_only_if_it_approaches(manifest):
    assert detect_event_kinds(manifest, [(0, 100, 150)], [(3, 158, 150), (4, 126, 150)]) == ["people_meet"]
    assert detect_event_kinds(manifest, [(0, 20, 150), (9, 290, 150)], [(3, 136, 150), (9, 316, 150)]) == []
