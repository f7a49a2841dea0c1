"""Tests of darkness, covered lenses and stream outages on a synthetic square."""

from dataclasses import replace
from itertools import chain

import cv2
import numpy as np
import pytest

from stillwatch.model.loader import load_model
from stillwatch.model.runner import Runner
from stillwatch.vision.settings import WatchSettings
from stillwatch_trainer.synthetic.crowds import create_escaping_crowd
from stillwatch_trainer.synthetic.figures import Appearance
from stillwatch_trainer.synthetic.scene import Scene
from tests.helpers.clips import render_frames
from tests.helpers.disturbances import add_noise, apply_gain, transform_frames
from tests.helpers.everyday import FULL_FRAME_ZONES
from tests.helpers.footage import run_pipeline
from tests.helpers.scripts import get_offscreen_position, make_abandoned_bag_actors, make_actor


@pytest.fixture(scope="module")
def model(square_directory):
    return load_model(square_directory / "model")


def render_empty_square(duration_s, get_gain, sigma=2):
    """Return the frames of an empty square, scaled by `get_gain(time_s)`, with sensor noise of `sigma`."""
    random = np.random.default_rng(0)
    frames = render_frames(Scene(duration_s, size=(240, 180), rate_fps=4))
    return transform_frames(
        frames, lambda bgr, time_s: add_noise(apply_gain(bgr, float(get_gain(time_s))), random, sigma)
    )


def collect_view_change_reasons(model, frames):
    return [event.detail["reason"] for event in run_pipeline(model, frames).get_events("view_changed")]


def shift_timestamps(frames, offset_s):
    return (replace(frame, time_s=frame.time_s + offset_s) for frame in frames)


def drop_interval(frames, start_s, end_s):
    return (frame for frame in frames if not start_s <= frame.time_s < end_s)


def test_black_cover_in_daylight_is_reported_as_covered(model):
    assert collect_view_change_reasons(model, render_empty_square(20, lambda time_s: time_s < 5)) == ["covered"]


def test_black_cover_after_dark_night_is_reported_as_covered(model):
    def get_gain(time_s):
        return 0.9**time_s if time_s < 70 else time_s < 90

    assert collect_view_change_reasons(model, render_empty_square(105, get_gain)) == ["covered"]


@pytest.mark.parametrize("sigma", [0, 2])
def test_gradual_fade_to_black_reports_too_dark_without_event(model, sigma):
    fading_frames = render_empty_square(80, lambda time_s: max(1 - time_s / 60, 0), sigma)
    steps = list(Runner(model, WatchSettings()).iter_steps(fading_frames, "the scene"))
    assert not [event for step in steps for event in step.result.events]
    assert steps[-1].result.watching == "none" and "too dark" in steps[-1].result.reason


def test_lamp_switching_off_is_not_covered_if_scene_is_faintly_visible(model):
    assert collect_view_change_reasons(model, render_empty_square(25, lambda time_s: 1 if time_s < 5 else 0.06)) == []


def test_cover_applied_during_long_outage_is_reported(model):
    cover_texture = cv2.resize(np.random.default_rng(0).integers(40, 220, (45, 45, 3), np.uint8), (180, 180))
    covered_frames = transform_frames(
        render_empty_square(15, lambda _: 1), lambda bgr, _: np.hstack([cover_texture, bgr[:, 180:]])
    )
    assert collect_view_change_reasons(
        model, chain(render_empty_square(5, lambda _: 1), shift_timestamps(covered_frames, 700))
    ) == ["covered"]


def test_anomaly_before_outage_does_not_recur_after_it(model):
    escape_frames = drop_interval(render_frames(Scene(4, create_escaping_crowd(6, 2, seed=2))), 3.5, 9)
    runner = Runner(model, WatchSettings())
    assert "anomaly" in [
        event.kind for step in runner.iter_steps(escape_frames, "the scene") for event in step.result.events
    ]
    runner.pipeline.finish()
    steps = list(runner.iter_steps(shift_timestamps(render_frames(Scene(3)), 60), "the scene"))
    assert not [event for step in steps for event in step.result.events]


@pytest.mark.parametrize("outage_s", [1, 12])
def test_loitering_and_left_object_persist_through_short_outage(model, outage_s):
    loiterer = make_actor(Appearance(top_colour=(150, 70, 30)), 0, get_offscreen_position(1, 24), (6.0, 24.0), 60.0)
    frames = drop_interval(render_frames(Scene(40, [loiterer, *make_abandoned_bag_actors(0, 60)])), 22, 22 + outage_s)
    output = run_pipeline(
        model, frames, zones=FULL_FRAME_ZONES, kinds={"loitering": {"after_s": 32}, "object_left": {"after_s": 22}}
    )
    assert [len(output.get_events(kind)) for kind in ("loitering", "object_left", "person_seen")] == [1, 1, 2]


def test_long_outage_ends_open_events(model):
    standing_frames = list(
        render_frames(Scene(8, [make_actor(Appearance(), 0, get_offscreen_position(1, 24), (6.0, 24.0), 60.0)]))
    )
    steps = Runner(model, WatchSettings()).iter_steps(
        chain(standing_frames, shift_timestamps(standing_frames[-1:], 100)), "the scene"
    )
    start_event, end_event = [event for step in steps for event in step.result.events]
    assert (start_event.phase, start_event.end_s) == ("start", None)
    assert (end_event.phase, round(end_event.end_s)) == ("end", 8)
