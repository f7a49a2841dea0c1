"""Event accuracy over eight hours of synthetic video, from daylight to infrared night."""

import os
import tempfile
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from stillwatch.model.loader import load_model
from stillwatch.model.runner import Runner
from stillwatch.video.writer import open_video_writer
from stillwatch.vision.settings import WatchSettings
from stillwatch_trainer.fit import fit_model
from stillwatch_trainer.synthetic.crowds import RUN_M_S
from stillwatch_trainer.synthetic.figures import Appearance
from stillwatch_trainer.synthetic.scene import Actor, Scene
from tests.benchmarks.common import map_in_parallel, print_table
from tests.helpers.clips import make_decoded_frame
from tests.helpers.disturbances import add_noise, apply_gain, simulate_infrared
from tests.helpers.scripts import (
    CAR,
    DOG,
    get_offscreen_position,
    make_abandoned_bag_actors,
    make_actor,
    make_crossing_actor,
    make_walk_test_scene,
)

DURATION_S = 3600 * float(os.environ.get("STILLWATCH_HOURS", 8))
IMAGE_SIZE = 320, 240
RATE_FPS = 5
SEGMENT_S = 60
EVALUATED_KINDS = "anomaly", "person_runs", "object_put", "object_left", "view_changed"
"""Kinds that are scored. Meetings and splits are excluded, since random actors sometimes walk side by side."""


class ExpectedEvent(NamedTuple):
    """Scripted event of `kind` between `start_s` and `end_s`, during which `tolerated_kind` is no false positive."""

    start_s: float
    end_s: float
    kind: str
    tolerated_kind: str | None = None


def _render_images(duration_s, actors, apply_lighting):
    """Yield `(time_s, apply_lighting(bgr, time_s))`, rendering in segments to limit the actors tested per frame."""
    for start_s in range(0, int(duration_s), SEGMENT_S):
        segment_actors = [
            Actor(
                replace(actor.appearance, stoop_times_s=tuple(np.subtract(actor.appearance.stoop_times_s, start_s))),
                actor.path - (start_s, 0, 0),
            )
            for actor in actors
            if actor.path[0, 0] < start_s + SEGMENT_S and actor.path[-1, 0] > start_s
        ]
        for time_s, bgr in Scene(SEGMENT_S, segment_actors, IMAGE_SIZE, RATE_FPS).render_frames():
            yield start_s + time_s, apply_lighting(bgr, start_s + time_s)


def _make_lighting(cars=()):
    """Return a function that applies the lighting at `time_s` to an image.

    The gain falls to 0.2 during the second quarter of `DURATION_S`. The second half is infrared, with the headlights
    of `cars`.
    """
    random = np.random.default_rng(0)
    infrared_gain = simulate_infrared(np.full((IMAGE_SIZE[1], IMAGE_SIZE[0], 3), 140, np.uint8)) / np.float32(200)

    def apply_lighting(bgr, time_s):
        if time_s < DURATION_S / 2:
            gain = min(1.8 - 3.2 * time_s / DURATION_S, 1)
            return bgr if gain == 1 else add_noise(apply_gain(bgr, gain), random, 3 * (1 - gain))
        bgr = _simulate_night(bgr, infrared_gain, random)
        for car in cars:
            if car.is_present(time_s):
                car_x, car_y = np.divide(car.compute_pose(time_s, IMAGE_SIZE).foot_point, IMAGE_SIZE)
                bgr = apply_gain(bgr, partial(_compute_headlight_gain, car_x, car_y))
        return bgr

    return apply_lighting


def _compute_headlight_gain(car_x, car_y, x, y):
    return 1 + 1.5 * np.exp(-(((x - car_x - 0.3) / 0.2) ** 2) - ((y - car_y) / 0.08) ** 2)


def _simulate_night(bgr, infrared_gain, random):
    grey = cv2.transform(bgr, np.array([[-0.2, 0.5, 0.7]] * 3))
    return add_noise(cv2.multiply(grey, infrared_gain, dtype=cv2.CV_8U), random, 3)


def _write_clip(path, images):
    with open_video_writer(path, RATE_FPS) as write_frame:
        for time_s, bgr in images:
            write_frame(bgr, time_s)
    return path


def _make_pedestrians(random, duration_s):
    return [
        make_crossing_actor(random, start_s)
        for start_s in np.arange(-20, duration_s, 2.5) + random.uniform(0, 2.5, int((duration_s + 20) / 2.5))
    ]


def _build_square_scenario(directory):
    """Return the training clips, test images, expected events and evaluated kinds of a busy square."""
    random = np.random.default_rng(1)
    training_images = _render_images(1200, _make_pedestrians(random, 1200), lambda bgr, _: bgr)
    training_paths = [_write_clip(directory / "day.mp4", training_images)]
    actors = _make_pedestrians(random, DURATION_S)
    expected_events = []
    for index, start_s in enumerate(np.linspace(0.04, 0.94, 12) * DURATION_S):
        if index % 3 == 0:
            actors += [make_crossing_actor(random, start_s + delay_s, RUN_M_S) for delay_s in random.uniform(0, 1.5, 8)]
            expected_events.append(ExpectedEvent(start_s, start_s + 12, "anomaly", tolerated_kind="person_runs"))
        elif index % 3 == 1:
            actors.append(make_crossing_actor(random, start_s, RUN_M_S))
            expected_events.append(ExpectedEvent(start_s, start_s + 10, "person_runs", tolerated_kind="anomaly"))
        else:
            actors += make_abandoned_bag_actors(start_s, start_s + 90)
            expected_events.append(ExpectedEvent(start_s, start_s + 90, "object_left", tolerated_kind="object_put"))
    return training_paths, _render_images(DURATION_S, actors, _make_lighting()), expected_events, EVALUATED_KINDS


def _build_driveway_scenario(directory):
    """Return the training clips, test images, expected events and evaluated kinds of a quiet driveway."""
    random = np.random.default_rng(2)
    training_actors = make_walk_test_scene().actors
    apply_lighting = _make_lighting()
    training_paths = []
    for name, lighting_s in (("day", 0), ("night", DURATION_S)):
        images = _render_images(120, training_actors, lambda bgr, _, time_s=lighting_s: apply_lighting(bgr, time_s))
        training_paths.append(_write_clip(directory / f"{name}.mp4", images))
    start_times_s = np.linspace(0.01, 0.97, 40) * DURATION_S
    visitors = [
        make_actor(
            Appearance.create_random(random),
            start_s,
            get_offscreen_position(-1, 25),
            (2.0, 17.0),
            10.0,
            get_offscreen_position(1, 20),
        )
        for start_s in start_times_s[::4]
    ]
    dogs = [make_crossing_actor(random, start_s, random.uniform(1, 4), DOG) for start_s in start_times_s[1::4]]
    cars = [
        make_actor(CAR, start_s, (-16.0, 26.0), (16.0, 26.0), speed_m_s=random.uniform(3, 9))
        for start_s in start_times_s[2::4]
    ]
    cars += [
        make_actor(CAR, start_s, (-14.0, 21.0), (-3.0, 21.0), DURATION_S / 60, (14.0, 21.0), speed_m_s=2.5)
        for start_s in start_times_s[3::4]
    ]
    expected_events = [ExpectedEvent(visitor.path[0, 0], visitor.path[-1, 0], "person_seen") for visitor in visitors]
    test_images = _render_images(DURATION_S, visitors + dogs + cars, _make_lighting(cars))
    return training_paths, test_images, expected_events, (*EVALUATED_KINDS, "person_seen")


SCENARIO_BUILDERS = {"square": _build_square_scenario, "driveway": _build_driveway_scenario}


def _evaluate_scenario(name):
    """Fit and replay the scenario `name`, and return its table row."""
    with tempfile.TemporaryDirectory() as directory:
        training_paths, images, expected_events, evaluated_kinds = SCENARIO_BUILDERS[name](Path(directory))
        fit_model(training_paths, Path(directory, "model"))
        runner = Runner(load_model(Path(directory, "model")), WatchSettings())
    detected_events = set()
    false_positives = []
    warning_durations_s = Counter()
    frames = (make_decoded_frame(number, time_s, bgr) for number, (time_s, bgr) in enumerate(images, 1))
    for step in runner.iter_steps(frames, "the day"):
        if step.decoded.number % RATE_FPS == 0:
            warning_durations_s.update(warning.partition(":")[0] for warning in step.result.warnings)
        for event in step.result.events:
            if event.phase != "end" or event.kind not in evaluated_kinds:
                continue
            matches = [
                expected_event
                for expected_event in expected_events
                if expected_event.start_s <= event.raised_s <= expected_event.end_s
                and event.kind in (expected_event.kind, expected_event.tolerated_kind)
            ]
            detected_events |= {match for match in matches if match.kind == event.kind}
            if not matches:
                reason = event.detail.get("reason", "")
                false_positives.append(f"{event.kind} {reason} {event.score or 0:.1f} at {event.raised_s:.0f}")
    missed_events = [event for event in expected_events if event not in detected_events]
    return (
        name,
        f"{len(detected_events)}/{len(expected_events)}",
        len(false_positives),
        ", ".join(f"{event.kind} at {event.start_s:.0f}" for event in missed_events),
        ", ".join(false_positives[:30]),
        str(dict(warning_durations_s)),
    )


def report_day_night_cycles():
    header = "scene", "found", "false", "missed, s", "false, s", "seconds degraded"
    rows = map_in_parallel(_evaluate_scenario, SCENARIO_BUILDERS)
    print_table(f"{DURATION_S / 3600:g} synthetic hours at 320x240 and {RATE_FPS} fps", header, rows)
