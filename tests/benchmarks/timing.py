"""Single-threaded CPU time of each pipeline stage."""

import time
from collections import Counter

from stillwatch.model.runner import Runner
from stillwatch.vision.settings import WatchSettings

ROUND_COUNT = 3
"""Number of repetitions. The fastest is reported, since other load on the machine only increases the time."""
STAGE_ATTRIBUTES = {"view": "_view", "anomalies": "_anomalies", "people": "_people", "behaviour": "_behaviour"}
"""Attribute of `Pipeline` that holds each stage, by the stage's key in a profile."""


class DecodingTimer:
    """Iterator over `frames` that accumulates in `cpu_s` the CPU time spent producing them."""

    def __init__(self, frames):
        self._frames = iter(frames)
        self.cpu_s = 0.0

    def __iter__(self):
        return self

    def __next__(self):
        start_s = time.thread_time()
        try:
            return next(self._frames)
        finally:
            self.cpu_s += time.thread_time() - start_s


def _wrap_with_timer(method, profile, key):
    """Return a wrapper of `method` that adds its CPU seconds to `profile[key]`."""

    def call_method(*arguments):
        start_s = time.thread_time()
        result = method(*arguments)
        profile[key] += time.thread_time() - start_s
        return result

    return call_method


def _instrument_stages(pipeline, profile):
    view_check = getattr(pipeline, STAGE_ATTRIBUTES["view"])
    view_check.can_skip = _wrap_with_timer(view_check.can_skip, profile, "view")
    for key, attribute in STAGE_ATTRIBUTES.items():
        if stage := getattr(pipeline, attribute):
            stage.update = _wrap_with_timer(stage.update, profile, key)


def profile_pipeline(model, decoded_frames, round_count=ROUND_COUNT, should_time_stages=False, **settings):
    """Return the fastest round's CPU seconds of "analysis" and "decoding", its "frame_count" and its "video_s".

    With `should_time_stages`, each key of `STAGE_ATTRIBUTES` has that stage's CPU seconds. The timers then increase the
    analysis time, by 25% in an empty scene.
    """
    profiles = []
    for _ in range(round_count):
        runner = Runner(model, WatchSettings(**settings))
        profile = Counter()
        runner.warm_up()
        if should_time_stages:
            _instrument_stages(runner.pipeline, profile)
        timed_frames = DecodingTimer(decoded_frames)
        frame_count = 0
        start_s = time.thread_time()
        for step in runner.iter_steps(timed_frames, "the clip"):
            frame_count += step.is_analysed
        analysis_s = time.thread_time() - start_s - timed_frames.cpu_s
        profile.update(
            analysis=analysis_s, decoding=timed_frames.cpu_s, frame_count=frame_count, video_s=step.decoded.time_s
        )
        profiles.append(profile)
    return min(profiles, key=lambda profile: profile["analysis"])
