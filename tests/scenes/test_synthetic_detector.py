"""Tests with a detector and no model. The detector is an oracle, which isolates the tracker."""

import math
from dataclasses import replace

import cv2
import numpy as np
import pytest

from stillwatch.model.runner import Runner
from stillwatch.vision.settings import WatchSettings
from stillwatch_trainer.evaluation.tracks import TrackingMetrics
from stillwatch_trainer.synthetic.crowds import create_milling_crowd
from stillwatch_trainer.synthetic.figures import Appearance
from stillwatch_trainer.synthetic.scene import Actor, Scene
from tests.helpers.clips import make_decoded_frame, render_frames
from tests.helpers.disturbances import DISTURBANCES, simulate_tampering, transform_frames
from tests.helpers.everyday import FULL_FRAME_ZONES, OracleDetector, run_with_detector
from tests.helpers.scripts import CAR, DOG, get_offscreen_position, make_actor

BLUE_PERSON = Appearance(top_colour=(150, 70, 30), height_m=1.8)
GATE_LINES = {"gate": {"points": [[0.5, 1], [0.5, 0]]}}
POSTER = Actor(BLUE_PERSON, [(0, 2, 17), (999, 2, 17)])


def run_with_oracle(scene, transform=iter, delay_frames=0, **settings):
    return run_with_detector(OracleDetector(scene, delay_frames), transform(render_frames(scene)), **settings)


def get_kinds_and_labels(output):
    return [(event.kind, event.label) for event in output.start_events]


def test_person_car_and_dog_raise_one_event_each_and_only_person_is_counted():
    actors = [
        make_actor(
            appearance, start_s, get_offscreen_position(-1, 18), get_offscreen_position(1, 18), speed_m_s=speed_m_s
        )
        for appearance, start_s, speed_m_s in ((BLUE_PERSON, 1, 1.5), (CAR, 15, 5), (DOG, 21, 2))
    ]
    assert get_kinds_and_labels(run_with_oracle(Scene(32, actors), lines=GATE_LINES)) == [
        ("person_seen", "person"),
        ("line_crossed", "person"),
        ("vehicle_seen", "vehicle"),
        ("animal_seen", "animal"),
    ]


def test_labels_setting_selects_counted_classes():
    actors = [
        make_actor(BLUE_PERSON, 0, get_offscreen_position(-1, 24), get_offscreen_position(1, 24)),
        make_actor(CAR, 2, get_offscreen_position(-1, 17), get_offscreen_position(1, 17), speed_m_s=5),
    ]
    output = run_with_oracle(Scene(16, actors), lines=GATE_LINES, kinds={"line_crossed": {"labels": ["Vehicle"]}})
    assert [(event.label, event.detail["in"]) for event in output.get_events("line_crossed")] == [("vehicle", 1)]


def test_temporally_overlapping_tracks_form_one_visit():
    actors = [
        make_actor(BLUE_PERSON, start_s, get_offscreen_position(-1, 20), get_offscreen_position(1, 20), speed_m_s=2)
        for start_s in (0, 6, 30)
    ]
    output = run_with_oracle(Scene(36, actors))
    assert len(output.get_events("person_seen")) == 2 and len(set(output.boxes[:, 1])) == 3


def test_overloaded_detector_gets_one_request_at_a_time_and_person_is_reported():
    scene = Scene(25, [make_actor(BLUE_PERSON, 8, get_offscreen_position(-1, 20), get_offscreen_position(1, 20))])
    oracle = OracleDetector(scene, delay_frames=25)
    output = run_with_detector(oracle, render_frames(scene))
    assert get_kinds_and_labels(output) == [("person_seen", "person")]
    # The overload is evident once the first request for the person has been pending for 2 s.
    later_times_s = [time_s for time_s in oracle.request_times_s if time_s > oracle.request_times_s[1] + 2]
    assert len(later_times_s) > 2 and min(np.diff(later_times_s)) > 2.4


def test_stationary_person_keeps_track_id_with_few_detection_requests():
    scene = Scene(
        150, [make_actor(BLUE_PERSON, 0, get_offscreen_position(-1, 20), (0.0, 20.0), 150.0)], (320, 240), rate_fps=5
    )
    oracle = OracleDetector(scene)
    output = run_with_detector(oracle, render_frames(scene), zones=FULL_FRAME_ZONES)
    assert [event.kind for event in output.start_events] == ["person_seen", "zone_entered", "loitering"]
    assert set(output.boxes[:, 1]) == {1} and output.track_rows[-1][0] == 750
    assert sum(time_s > 30 for time_s in oracle.request_times_s) <= 1


@pytest.mark.parametrize("disturbance", ["lamp", "cloud", "headlights", "rain", "night_noise", "key_frames", "shake"])
def test_poster_and_parked_car_raise_no_events_under_disturbance(disturbance):
    scene = Scene(12, [POSTER, Actor(CAR, [(0, -4, 22), (99, -4, 22)])])
    assert (
        get_kinds_and_labels(
            run_with_oracle(scene, lambda frames: DISTURBANCES[disturbance](frames, 1), zones=FULL_FRAME_ZONES)
        )
        == []
    )


def test_poster_raises_no_events_when_occluded_by_pedestrian():
    scene = Scene(
        30, [POSTER, make_actor(Appearance(), 2, get_offscreen_position(-1, 16.5), get_offscreen_position(1, 16.5))]
    )
    output = run_with_oracle(scene, zones=FULL_FRAME_ZONES, kinds={"loitering": {"after_s": 16}})
    assert [event.kind for event in output.start_events] == ["person_seen", "zone_entered"]


def test_parked_car_raises_event_when_it_moves():
    [event] = run_with_oracle(
        Scene(12, [make_actor(CAR, 0, (0.0, 20.0), 6.0, get_offscreen_position(1, 20), speed_m_s=2)])
    ).start_events
    assert event.kind == "vehicle_seen" and 6 < event.raised_s < 9


def test_requests_for_swaying_bush_back_off_and_pedestrian_is_still_detected():
    leaf_texture = cv2.resize(np.random.default_rng(0).integers(20, 150, (20, 28, 3), np.uint8), (84, 60))

    def add_swaying_bush(bgr, time_s):
        left = 120 + round(5 * math.sin(4 * time_s) * math.sin(0.3 * time_s))
        return np.where(bgr.min(axis=2, keepdims=True) < 90, bgr, _paste_patch(bgr, leaf_texture, left, 90))

    scene = Scene(310, [make_actor(BLUE_PERSON, 300, (-1.0, 20.0), (6.0, 20.0))], (320, 240), rate_fps=5)
    oracle = OracleDetector(scene)
    output = run_with_detector(oracle, transform_frames(render_frames(scene), add_swaying_bush))
    assert sum(120 < time_s < 300 for time_s in oracle.request_times_s) < 3
    assert [(event.kind, 300 < event.raised_s < 303) for event in output.start_events] == [("person_seen", True)]


def _paste_patch(bgr, patch, left, top):
    bgr = bgr.copy()
    bgr[top : top + patch.shape[0], left : left + patch.shape[1]] = patch
    return bgr


def test_response_after_runner_exits_still_raises_visit_zone_and_line_events():
    scene = Scene(
        12, [make_actor(BLUE_PERSON, 1, get_offscreen_position(-1, 18), get_offscreen_position(1, 18), speed_m_s=5)]
    )
    center_zones = {"center": {"points": [[0.4, 0], [0.6, 0], [0.6, 1], [0.4, 1]]}}
    output = run_with_oracle(scene, delay_frames=50, lines=GATE_LINES, zones=center_zones)
    assert sorted(event.kind for event in output.start_events) == ["line_crossed", "person_seen", "zone_entered"]


@pytest.mark.parametrize("delay_frames", [0, 50])
def test_person_at_cycling_speed_is_detected_and_counted_once(delay_frames):
    scene = Scene(
        18,
        [make_actor(BLUE_PERSON, 1, get_offscreen_position(-1, 26), get_offscreen_position(1, 26), speed_m_s=8)],
        (640, 480),
    )
    output = run_with_oracle(scene, delay_frames=delay_frames, lines=GATE_LINES)
    assert sorted(event.kind for event in output.start_events) == ["line_crossed", "person_seen"]


def test_result_lists_kinds_requiring_fit_and_is_degraded_only_if_one_alerts():
    def get_last_result(**settings):
        scene = Scene(1)
        runner = Runner(None, WatchSettings(**settings), detector=OracleDetector(scene))
        return list(runner.iter_steps(render_frames(scene), "the scene"))[-1].result

    assert (get_last_result(lines=GATE_LINES).watching, "anomaly" in get_last_result().kinds_requiring_fit) == (
        "full",
        True,
    )
    alerting_result = get_last_result(kinds={"person_runs": {"alert": True}})
    assert alerting_result.watching == "degraded" and "person_runs" in alerting_result.reason


def test_covering_is_detected_with_reference_view_acquired_at_runtime():
    output = run_with_oracle(Scene(14), lambda frames: simulate_tampering(frames, "covered", 4, 14))
    assert [(event.kind, event.detail) for event in output.start_events] == [("view_changed", {"reason": "covered"})]


@pytest.mark.parametrize("delay_frames", [0, 3, 15])
def test_crossing_pedestrians_are_tracked_separately(delay_frames):
    scene = Scene(20, create_milling_crowd(5, 20, seed=8))
    metrics = TrackingMetrics()
    metrics.add_clip(scene.compute_ground_truth_boxes(), run_with_oracle(scene, delay_frames=delay_frames).boxes, 10)
    assert metrics.mota > 0.9 - delay_frames / 75


def test_builtin_hog_svm_reduces_detection_requests(monkeypatch):
    scene = Scene(20, create_milling_crowd(5, 20, seed=8))

    def count_requests():
        oracle = OracleDetector(scene)
        run_with_detector(oracle, render_frames(scene))
        return sum(time_s > 5 for time_s in oracle.request_times_s)

    request_count = count_requests()
    monkeypatch.setattr("stillwatch.vision.detection.tuning.MIN_AGREEMENT", 2.0)
    assert request_count < 0.7 * count_requests()


def test_car_stopped_on_line_keeps_track_id_loiters_and_is_counted_once():
    scene = Scene(
        30,
        [
            make_actor(
                CAR, 1, get_offscreen_position(-1, 20), (0.0, 20.0), 16.0, get_offscreen_position(1, 20), speed_m_s=3
            )
        ],
    )
    vehicle_settings = {"labels": ["vehicle"]}
    kinds = {
        "line_crossed": vehicle_settings,
        "zone_entered": vehicle_settings,
        "loitering": {**vehicle_settings, "after_s": 12},
    }
    runner = Runner(
        None, WatchSettings(lines=GATE_LINES, zones=FULL_FRAME_ZONES, kinds=kinds), detector=OracleDetector(scene)
    )
    results = [step.result for step in runner.iter_steps(render_frames(scene), "the scene")]
    start_events = [event for result in results for event in result.events if event.phase == "start"]
    assert [event.kind for event in start_events if event.kind != "vehicle_seen"] == [
        "zone_entered",
        "loitering",
        "line_crossed",
    ]
    assert {event.tracks for event in start_events} == {(1,)}
    parked_result = results[180]
    assert (parked_result.zones["all"], parked_result.count_in_view("vehicle")) == (1, 0)


def test_large_blobs_under_ignore_mask_do_not_prevent_detection():
    def add_flicker(bgr, time_s):
        for index in range(16):
            left = 10 + index % 8 * 58 + round(8 * math.sin(5 * time_s + index))
            top = 5 + index // 8 * 60
            bgr[top : top + 44, left : left + 30] = 20
        return bgr

    scene = Scene(8, [make_actor(BLUE_PERSON, 3, get_offscreen_position(-1, 18), get_offscreen_position(1, 18))])
    output = run_with_oracle(
        scene, lambda frames: transform_frames(frames, add_flicker), ignore=[[[0, 0], [1, 0], [1, 0.4], [0, 0.4]]]
    )
    assert get_kinds_and_labels(output) == [("person_seen", "person")]


class PaddedOracle(OracleDetector):
    """Oracle detector for a `scene` in the top left corner of a larger image of `image_size`."""

    def __init__(self, scene, image_size):
        super().__init__(scene)
        self._image_size = image_size

    def _compute_rows(self, request):
        scale = self._image_size[0] / request.size[0]
        return super()._compute_rows(
            replace(request, crop=tuple(np.multiply(request.crop, scale)), size=self._scene.size)
        )


@pytest.mark.parametrize("image_size", [(640, 432), (1536, 432), (1280, 720), (1920, 1080)])
def test_pedestrian_of_45_pixels_is_detected_at_any_image_size(image_size):
    scene = Scene(4, [make_actor(BLUE_PERSON, 2, (-3.0, 28.5), (3.0, 28.5))], (576, 432))
    assert scene.compute_ground_truth_boxes()[:, 5].max() == pytest.approx(45, abs=0.5)
    padding = ((0, image_size[1] - 432), (0, image_size[0] - 576), (0, 0))
    canvas = np.pad(next(scene.render_frames())[1], padding, "reflect")

    def pad_frames():
        for number, (time_s, bgr) in enumerate(scene.render_frames(), 1):
            canvas[:432, :576] = bgr
            yield make_decoded_frame(number, time_s, canvas)

    [event] = run_with_detector(PaddedOracle(scene, image_size), pad_frames()).start_events
    assert event.kind == "person_seen" and event.raised_s < 3


def test_empty_scene_is_idle_but_distant_cyclists_are_detected_within_one_second():
    start_times_s = [6.0, 21.3, 36.7]
    actors = [make_actor(BLUE_PERSON, start_s, (-6.0, 36.0), (6.0, 36.0), speed_m_s=6) for start_s in start_times_s]
    scene = Scene(39, actors, (640, 480))
    runner = Runner(None, WatchSettings(), detector=OracleDetector(scene))
    results = [step.result for step in runner.iter_steps(render_frames(scene), "the scene")]
    raised_times_s = [event.raised_s for result in results for event in result.events if event.phase == "start"]
    assert len({result.tracked_s for result in results if 1 < result.time_s < 6}) <= 3
    assert raised_times_s == pytest.approx(np.add(start_times_s, 0.5), abs=0.5)


@pytest.mark.parametrize("delay_frames", [0, 20])
def test_delayed_response_does_not_increase_evidence(delay_frames):
    class LowConfidenceOracle(OracleDetector):
        def _compute_rows(self, request):
            rows = super()._compute_rows(request)
            rows[:, 4:] *= 0.75 if len(self.request_times_s) == 2 else 0
            return rows

    scene = Scene(10, [make_actor(BLUE_PERSON, 1, get_offscreen_position(-1, 18), get_offscreen_position(1, 18))])
    oracle = LowConfidenceOracle(scene, delay_frames)
    assert not run_with_detector(oracle, render_frames(scene)).start_events and len(oracle.request_times_s) > 2


def test_dense_crowd_adds_crowding_warning():
    random = np.random.default_rng(0)
    positions = random.uniform((-3, 17), (3, 23), (70, 2))
    actors = [Actor(Appearance.create_random(random), [(1, x - 2, y), (16, x + 2, y)]) for x, y in positions]
    output = run_with_oracle(Scene(16, actors, rate_fps=5))
    assert output.warnings == {"too crowded to track people: counts are unreliable"}
