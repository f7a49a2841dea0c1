"""Tests of lighting, weather, degraded streams and tampering on a synthetic square."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from stillwatch.model.loader import load_model
from stillwatch.model.runner import Runner
from stillwatch.vision.settings import WatchSettings
from stillwatch_trainer.fit import fit_model
from stillwatch_trainer.synthetic.crowds import (
    RUN_M_S,
    compute_outward_heading,
    create_escaping_crowd,
    create_milling_crowd,
    redirect_actors,
)
from stillwatch_trainer.synthetic.figures import Appearance
from stillwatch_trainer.synthetic.scene import Actor, Scene
from tests.helpers.clips import fit_scene, render_frames, transcode
from tests.helpers.disturbances import (
    DISTURBANCES,
    add_noise,
    apply_gain,
    shift_image,
    simulate_infrared,
    simulate_tampering,
    transform_frames,
)
from tests.helpers.footage import run_pipeline
from tests.helpers.scripts import get_offscreen_position, make_actor, make_crossing_actor

ALARM_KINDS = {"anomaly", "person_runs", "object_put", "object_left", "view_changed"}


@pytest.fixture(scope="module")
def square_model(square_directory):
    return load_model(square_directory / "model")


@pytest.fixture(scope="module")
def normal_frames():
    return list(render_frames(Scene(20, create_milling_crowd(6, 20, seed=9))))


@pytest.fixture(scope="module")
def escape_frames():
    return list(render_frames(Scene(11, create_escaping_crowd(6, 8.5, seed=9))))


def get_alarm_events(output):
    return [event for event in output.start_events if event.kind in ALARM_KINDS]


def collect_results(model, frames):
    runner = Runner(model, WatchSettings())
    return [step.result for step in runner.iter_steps(frames, "the scene")]


@pytest.mark.parametrize("name", DISTURBANCES)
def test_disturbance_raises_no_false_alarm_and_escape_is_still_detected(
    square_model, escape_frames, normal_frames, name
):
    alarm_events = get_alarm_events(run_pipeline(square_model, DISTURBANCES[name](escape_frames, 1)))
    [anomaly] = [event for event in alarm_events if event.kind != "person_runs"]
    assert anomaly.kind == "anomaly" and 8.5 < anomaly.raised_s < 10.5
    run_events = [event for event in alarm_events if event.kind == "person_runs"]
    assert (
        all(event.raised_s > 8.5 for event in run_events)
        and len({event.tracks for event in run_events}) == len(run_events) <= 6
    )
    assert not get_alarm_events(run_pipeline(square_model, DISTURBANCES[name](normal_frames[:110], 1)))


@pytest.mark.parametrize("reason", ["moved", "covered", "blurred", "frozen"])
def test_tampering_raises_one_event_that_ends_when_view_is_restored(square_model, normal_frames, reason):
    results = collect_results(square_model, simulate_tampering(normal_frames, reason, 3, 14))
    start_event, end_event = [event for result in results for event in result.events if event.kind in ALARM_KINDS]
    assert (start_event.kind, start_event.detail, end_event.phase) == ("view_changed", {"reason": reason}, "end")
    assert start_event.raised_s < 13 and 13.5 < end_event.end_s < 14.5
    assert results[135].watching == "none" and reason in results[135].reason
    assert (results[-1].watching, results[-1].reason) == ("full", None)


def test_model_of_another_camera_raises_view_changed(square_model, normal_frames):
    flipped_frames = transform_frames(normal_frames[:100], lambda bgr, _: cv2.flip(bgr, -1))
    assert [event.kind for event in run_pipeline(square_model, flipped_frames).start_events] == ["view_changed"]


def test_brief_occlusion_and_repeated_frames_do_not_raise_view_changed(square_model, normal_frames):
    assert not get_alarm_events(run_pipeline(square_model, simulate_tampering(normal_frames, "covered", 3, 7)))
    exit_frames = list(
        render_frames(Scene(8, [make_actor(Appearance(), 0, (0.0, 18.0), get_offscreen_position(1, 18))]))
    )
    identical_frames = [replace(exit_frames[-1], number=80 + index, time_s=8 + index / 10) for index in range(300)]
    assert not get_alarm_events(run_pipeline(square_model, exit_frames + identical_frames))


def test_zones_follow_small_camera_shift(square_model):
    scene = Scene(8, [make_actor(Appearance(), 0, (-5.0, 20.0), (5.0, 20.0))])
    zones = {"right": {"points": [[0.5, 0], [1, 0], [1, 1], [0.5, 1]]}}
    shifted_frames = transform_frames(render_frames(scene), lambda bgr, _: shift_image(bgr, 14, 0))
    [original_event] = run_pipeline(square_model, render_frames(scene), zones=zones).get_events("zone_entered")
    [shifted_event] = run_pipeline(square_model, shifted_frames, zones=zones).get_events("zone_entered")
    assert shifted_event.raised_s == pytest.approx(original_event.raised_s, abs=0.11)
    assert shifted_event.box[0] - original_event.box[0] == pytest.approx(14 / 480, abs=0.012)


def test_dusk_reports_too_dark_without_view_changed(square_model):
    random = np.random.default_rng(0)
    dusk_frames = transform_frames(
        render_frames(Scene(70, size=(240, 180))),
        lambda bgr, time_s: add_noise(apply_gain(bgr, 0.9**time_s), random, 4),
    )
    results = collect_results(square_model, dusk_frames)
    assert not [event for result in results for event in result.events]
    assert results[-1].watching == "none" and "too dark" in results[-1].reason


def test_gradual_appearance_change_adds_reference_view(square_model):
    snow_texture = cv2.resize(np.random.default_rng(0).uniform(170, 250, (45, 60, 3)).astype(np.uint8), (240, 180))

    def add_snow(bgr, time_s):
        opacity = min(time_s / 100, 0.8)
        return np.vstack([bgr[:30], cv2.addWeighted(bgr, 1 - opacity, snow_texture, opacity, 0)[30:]])

    runner = Runner(square_model, WatchSettings())
    steps = runner.iter_steps(
        transform_frames(render_frames(Scene(120, size=(240, 180), rate_fps=4)), add_snow), "the scene"
    )
    assert not [event for step in steps for event in step.result.events]
    assert len(runner.pipeline.references) > len(square_model.references)


def _make_continuous_runner_scene():
    random = np.random.default_rng(0)
    return Scene(330, [make_crossing_actor(random, start_s, RUN_M_S) for start_s in range(330)], (160, 120), 4)


def _make_dense_crowd_scene():
    random = np.random.default_rng(0)
    positions = random.uniform((-3, 17), (3, 23), (70, 2))
    return Scene(
        16, [Actor(Appearance.create_random(random), [(0, x - 2, y), (16, x + 2, y)]) for x, y in positions], rate_fps=5
    )


def _render_moving_rectangle():
    def draw_rectangle(bgr, time_s):
        left = int(time_s * 30 % 400)
        return cv2.rectangle(bgr, (left, 130), (left + 45, 225), (30, 30, 30), cv2.FILLED)

    return transform_frames(render_frames(Scene(30, rate_fps=5)), draw_rectangle)


def _render_identical_frames():
    [frame] = render_frames(Scene(0.1, size=(160, 120)))
    return (replace(frame, time_s=index / 4) for index in range(2500))


@pytest.mark.parametrize(
    ("reason", "make_frames"),
    [
        ("too few frames", lambda: render_frames(Scene(10, rate_fps=2))),
        ("too dark", lambda: transform_frames(render_frames(Scene(2)), lambda bgr, _: apply_gain(bgr, 0.06))),
        ("too crowded", lambda: render_frames(_make_dense_crowd_scene())),
        ("no tracks", _render_moving_rectangle),
        ("alarming constantly", lambda: render_frames(_make_continuous_runner_scene())),
        ("has not changed", _render_identical_frames),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_impaired_camera_reports_reason(square_model, reason, make_frames):
    result = collect_results(square_model, make_frames())[-1]
    assert result.watching != "full" and reason in result.reason


def test_outlier_runner_in_training_has_limited_effect_on_speed_threshold(square_model, tmp_path):
    outlier_actor = make_actor(
        Appearance(), 12, get_offscreen_position(-1, 17), get_offscreen_position(1, 17), speed_m_s=5
    )
    manifest = fit_scene(Scene(30, [*create_milling_crowd(6, 30, seed=1), outlier_actor]), tmp_path).manifest
    baseline_threshold = square_model.manifest.crowd.boundaries["speed"].threshold
    assert manifest.crowd.boundaries["speed"].threshold < 1.6 * baseline_threshold
    assert any("far faster" in advice for advice in manifest.advice)


def test_day_and_shaking_night_clips_are_fitted_together(square_directory, tmp_path):
    random = np.random.default_rng(0)

    def simulate_night(bgr, _=None):
        return add_noise(shift_image(simulate_infrared(bgr, 2), *random.uniform(-2, 2, 2)), random, 3)

    night_path = transcode(
        square_directory / "ordinary.mp4",
        tmp_path / "night.mp4",
        transform=simulate_night,
        options={"preset": "ultrafast"},
    )
    fit_model([square_directory / "ordinary.mp4", night_path], tmp_path / "model")
    scene = Scene(8, redirect_actors(create_milling_crowd(6, 6, seed=4), 5, compute_outward_heading, RUN_M_S))
    for frames in (render_frames(scene), transform_frames(render_frames(scene), simulate_night)):
        output = run_pipeline(load_model(tmp_path / "model"), frames)
        assert 5 < output.get_events("anomaly")[0].raised_s < 6.5
        assert len(output.get_events("person_seen")) >= 6
