import math

import numpy as np
import pytest

from stillwatch.model.detector import load_detector
from stillwatch.model.loader import load_model
from stillwatch.model.runner import Runner
from stillwatch.model.stages import build_stages
from stillwatch.vision.settings import WatchSettings
from stillwatch.vision.view.check import ViewCheck
from stillwatch_trainer.evaluation.evaluate import collect_replay_output
from stillwatch_trainer.fit import fit_model
from stillwatch_trainer.synthetic.crowds import (
    compute_outward_heading,
    create_escaping_crowd,
    create_milling_crowd,
    create_streaming_crowd,
    redirect_actors,
)
from stillwatch_trainer.synthetic.figures import Appearance
from stillwatch_trainer.synthetic.scene import Actor, Scene
from tests.helpers.clips import fit_scene, make_decoded_frame, render_frames
from tests.helpers.detectors import make_tiny_detector
from tests.helpers.footage import run_pipeline


def detect_anomalies(model, frames):
    return [event for event in run_pipeline(model, frames).start_events if event.kind == "anomaly"]


@pytest.fixture(scope="module")
def one_way_model(tmp_path_factory):
    return fit_scene(Scene(40, create_streaming_crowd(14, 40, seed=1)), tmp_path_factory.mktemp("one-way"))


@pytest.mark.parametrize(
    "get_heading",
    [lambda *_: math.pi, compute_outward_heading, lambda index, _: (-1) ** index * math.pi / 2],
    ids=["reverses", "scatters", "splits"],
)
def test_direction_change_of_one_way_crowd_at_walking_speed_is_anomaly(one_way_model, get_heading):
    [event] = detect_anomalies(
        one_way_model, render_frames(Scene(10, redirect_actors(create_streaming_crowd(14, 10, seed=2), 5, get_heading)))
    )
    assert 5 < event.raised_s < 8


def test_unchanged_one_way_crowd_is_not_anomaly(one_way_model):
    assert not detect_anomalies(one_way_model, render_frames(Scene(20, create_streaming_crowd(14, 20, seed=3))))


def test_milling_crowd_is_anomaly_only_after_it_moves_in_one_direction(tmp_path):
    square_model = fit_scene(Scene(40, create_milling_crowd(14, 40, seed=1)), tmp_path)
    [event] = detect_anomalies(
        square_model, render_frames(Scene(22, redirect_actors(create_milling_crowd(14, 22, seed=21), 15, lambda *_: 0)))
    )
    assert 15 < event.raised_s < 20
    assert event.detail == {"reason": "direction"}


def test_fast_actor_among_pedestrians_is_detected_and_localised(square_directory):
    fast_actor = Actor(Appearance(), [(2, -9, 20), (6, 9, 20)])
    [event] = detect_anomalies(
        load_model(square_directory / "model"),
        render_frames(Scene(6, [*create_milling_crowd(6, 6, seed=5), fast_actor])),
    )
    x, y = np.divide(fast_actor.compute_pose(event.raised_s, (480, 360)).foot_point, (480, 360))
    left, top, width, height = event.box
    assert left < x < left + width and top < y - 0.05 < top + height and width < 0.3


def test_emptying_or_stationary_scene_is_not_anomaly(square_directory):
    emptying_scene = Scene(18, redirect_actors(create_milling_crowd(6, 2, seed=4), 1, compute_outward_heading))
    stationary_scene = Scene(6, redirect_actors(create_milling_crowd(6, 3, seed=4), 2, compute_outward_heading, 1e-6))
    for scene in (emptying_scene, stationary_scene, Scene(5)):
        assert not detect_anomalies(load_model(square_directory / "model"), render_frames(scene))


@pytest.mark.parametrize(("size", "rate_fps"), [((320, 240), 5), ((960, 720), 25)])
def test_model_detects_anomaly_at_another_size_and_frame_rate(square_directory, size, rate_fps):
    [event] = detect_anomalies(
        load_model(square_directory / "model"),
        render_frames(Scene(8, create_escaping_crowd(6, 6, seed=6), size, rate_fps)),
    )
    assert 6 < event.raised_s < 7


def test_exposure_step_is_not_anomaly(square_directory):
    frames = enumerate(Scene(8, create_milling_crowd(6, 8, seed=7)).render_frames(), 1)
    dimmed_frames = (
        make_decoded_frame(number, time_s, bgr // 2 if number // 20 % 2 else bgr) for number, (time_s, bgr) in frames
    )
    assert not detect_anomalies(load_model(square_directory / "model"), dimmed_frames)


def make_runner_scene(distance_m, seed):
    """Return a scene of pedestrians, in which one actor crosses at 4.5 m/s and `distance_m`, starting at 2 s."""
    return Scene(6, [*create_milling_crowd(6, 6, seed), Actor(Appearance(), [(2, -9, distance_m), (6, 9, distance_m)])])


@pytest.mark.slow
def test_rejected_anomaly_is_suppressed_only_at_same_position_and_direction(square_directory, tmp_path):
    (tmp_path / "no.csv").write_text("kind,start_s,end_s,verdict\nanomaly,2,6,no\n")
    clips = [square_directory / "ordinary.mp4", make_runner_scene(17, seed=5).save(tmp_path / "rejected.mp4")]
    fit_model(clips, tmp_path / "model", labels=[tmp_path / "no.csv"])
    original_model = load_model(square_directory / "model")
    refitted_model = load_model(tmp_path / "model")
    thresholds = [model.manifest.crowd.boundaries["speed"].threshold for model in (original_model, refitted_model)]
    assert thresholds[1] < 1.2 * thresholds[0]
    assert detect_anomalies(original_model, render_frames(make_runner_scene(17.2, seed=8)))
    assert not detect_anomalies(refitted_model, render_frames(make_runner_scene(17.2, seed=8)))
    assert detect_anomalies(refitted_model, render_frames(make_runner_scene(25, seed=8)))
    reversed_actor = Actor(Appearance(), [(2, 9, 17), (6, -9, 17)])
    assert detect_anomalies(
        refitted_model, render_frames(Scene(6, [*create_milling_crowd(6, 6, seed=8), reversed_actor]))
    )


@pytest.mark.slow
def test_rare_visitor_in_quiet_scene_is_fitted_as_normal(tmp_path):
    slow_actor = Actor(Appearance(), [(0, -6, 26), (30, 6, 26)])
    visitor = Actor(Appearance(), [(12, -7, 15), (19, 7, 15)])
    manifest = fit_scene(Scene(30, [slow_actor, visitor]), tmp_path).manifest
    assert manifest.people and not any("far faster" in advice for advice in manifest.advice)


def test_motion_without_detection_is_not_anomaly(square_directory, tmp_path):
    empty_detector = load_detector(make_tiny_detector(tmp_path / "detector"))
    runner = Runner(load_model(square_directory / "model"), WatchSettings(), detector=empty_detector)
    assert not collect_replay_output(runner, render_frames(make_runner_scene(20, seed=5)), "the clip").get_events(
        "anomaly"
    )


def test_anomaly_starts_when_subject_is_detected_in_its_region(square_directory):
    model = load_model(square_directory / "model")
    scene = make_runner_scene(20, seed=5)
    raised_times_s = []
    anomaly_stage = build_stages(model, WatchSettings()).anomalies
    view_check = ViewCheck(model.references)
    boxes = scene.compute_ground_truth_boxes()
    for decoded_frame in render_frames(scene):
        visible_boxes = boxes[(boxes[:, 0] == decoded_frame.number) & (decoded_frame.time_s >= 4), 2:]
        subjects = (
            [(x, y, x + width, y + height) for x, y, width, height in [*visible_boxes, (20, 290, 25, 65)]],
            scene.size,
        )
        if view := view_check.update(decoded_frame.frame)[0]:
            raised_times_s += [event.raised_s for event in anomaly_stage.update(view, 1.0, subjects)]
    assert 4 <= raised_times_s[0] < 4.6
