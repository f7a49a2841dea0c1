import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stillwatch.vision.detection.colour import HISTOGRAM_BIN_COUNT
from stillwatch.vision.detection.detections import Measurement
from stillwatch.vision.tracking.track import Flow, TrackState
from stillwatch.vision.tracking.tracker import Tracker

COLOURS = np.eye(2 * HISTOGRAM_BIN_COUNT, dtype=np.float32)


def make_measurement(x, colour=0, evidence=1.0, size=(20, 50), label="person"):
    box = x - size[0] / 2, 100.0 - size[1], x + size[0] / 2, 100.0
    return Measurement(box, label, evidence, COLOURS[colour], margin=evidence)


def apply_hog_frame(tracker, time_s, *measurements):
    tracker.predict(time_s, {})
    tracker.apply_hog_detections(measurements)
    return tracker.update_states()


def take_snapshot(tracker):
    return {track: track.box for track in tracker.tracks}


def start_detected_track(**options):
    """Return a tracker with a detector, and its one confirmed track at x = 400."""
    tracker = Tracker((800, 200), has_detector=True)
    [track] = tracker.apply_detections([make_measurement(400, evidence=3.0, **options)], {}, [])
    track.has_moved = track.has_travelled = True
    tracker.update_states()
    return tracker, track


def apply_flow(tracker, duration_s, speed):
    for _ in range(round(10 * duration_s)):
        tracker.predict(tracker.time_s + 0.1, dict.fromkeys(tracker.tracks, Flow(x=speed)))
        tracks = tracker.update_states()
    return tracks


def test_a_track_has_the_class_and_width_of_its_detections_and_takes_no_other_class():
    tracker, track = start_detected_track(size=(90, 30), label="vehicle")
    assert [(track.label, *np.round(track.box)) for track in tracker.update_states()] == [
        ("vehicle", 355, 70, 445, 100)
    ]
    animal = make_measurement(400, evidence=3.0, size=(90, 30), label="animal")
    assert track not in tracker.apply_detections([animal], take_snapshot(tracker), [])


@given(st.lists(st.floats(0.03, 0.25), min_size=25, max_size=25), st.floats(-45, 45))
def test_a_walker_keeps_one_id_and_their_speed_at_any_uneven_rate(gaps_s, speed):
    tracker = Tracker((800, 200))
    for time_s in np.cumsum(gaps_s):
        tracks = apply_hog_frame(tracker, time_s, make_measurement(400 + speed * time_s))
    assert [track.id for track in tracks] == [1]
    assert abs(tracks[0].velocity[0] - speed) < 2


def test_track_keeps_its_id_under_sudden_acceleration_at_the_reduced_frame_rate():
    tracker = Tracker((800, 200))
    for time_s in np.arange(0, 2.1, 0.2):
        apply_hog_frame(tracker, time_s, make_measurement(400))
    for time_s in np.arange(2.2, 3, 0.1):
        tracks = apply_hog_frame(tracker, time_s, make_measurement(400 + 110 * (time_s - 2)))
    assert [(track.id, track.is_measured) for track in tracks] == [(1, True)]


def test_colour_separates_two_tracks_that_reverse_while_merged():
    tracker = Tracker((800, 200))
    for time_s in np.arange(0, 4, 0.1):
        gap = abs(time_s - 2) * 20
        measurements = [make_measurement(400 - gap), make_measurement(400 + gap, colour=1)]
        tracks = apply_hog_frame(tracker, time_s, *measurements[: 2 if gap > 6 else 1])
    assert [track.id for track in sorted(tracks, key=lambda track: track.x)] == [1, 2]


def test_track_with_only_weak_intermittent_detections_expires():
    tracker = Tracker((800, 200))
    random = np.random.default_rng(0)
    for time_s in np.arange(0, 30, 0.1):
        evidence = 1.5 if time_s < 5 else random.normal(-0.2, 0.25)
        people = apply_hog_frame(tracker, time_s, make_measurement(400, evidence=evidence))
        assert people or not 1 < time_s < 10
    assert not people


@given(st.floats(0.1, 2), st.floats(-8, 8))
def test_a_late_detection_is_a_residual_against_the_box_at_its_request(delay_s, error_px):
    tracker, track = start_detected_track()
    apply_flow(tracker, 1.0, 40.0)
    snapshot = take_snapshot(tracker)
    requested_x = track.x.position
    apply_flow(tracker, delay_s, 40.0)
    expected_x = track.x.position + error_px
    later_snapshot = take_snapshot(tracker)
    tracker.apply_detections([make_measurement(requested_x + error_px, evidence=3.0)], snapshot, [later_snapshot])
    assert track.x.position == pytest.approx(expected_x, abs=1)
    assert later_snapshot[track] == pytest.approx(track.box)


def test_optical_flow_alone_keeps_no_track_alive():
    tracker, track = start_detected_track()
    assert apply_flow(tracker, 4.0, 20.0)
    assert not apply_flow(tracker, 1.5, 20.0) and track.state is TrackState.LOST


def test_a_track_passes_through_each_state_and_keeps_its_id():
    tracker, track = start_detected_track()
    assert track.state is TrackState.CONFIRMED
    apply_flow(tracker, 3.5, 0.0)
    assert track.state is TrackState.STATIONARY
    for _ in range(2):
        tracker.apply_miss(track, is_foreground=False, is_upright=True)
    assert not tracker.update_states() and track.state is TrackState.LOST
    tracker.apply_detections([make_measurement(402, evidence=3.0)], take_snapshot(tracker), [])
    assert [track.id for track in tracker.update_states()] == [1]
