"""Access to the optional everyday camera clips, and test doubles for the detector."""

import numpy as np
import pytest

from stillwatch.model.runner import Runner
from stillwatch.vision.detection.requests import DetectionResponse, OperatingPoint
from stillwatch.vision.settings import WatchSettings
from stillwatch_trainer.evaluation.evaluate import collect_replay_output
from tests.helpers import footage
from tests.helpers.clips import make_decoded_frame
from tests.helpers.disturbances import add_noise

ROOT = footage.ROOT.with_name("cameras")
CLIPS = sorted(ROOT.glob("*/*.mp4"))
needs_cameras = pytest.mark.skipif(not CLIPS, reason="no camera clips in the research footage's parent directory")
FULL_FRAME_ZONES = {"all": {"points": [[0, 0], [1, 0], [1, 1], [0, 1]]}}
SHAPE_GROUPS = {"person": (0, 0.2), "car": (1, 1.4), "dog": (2, 0.9)}
"""Detector group index and ratio of half-width to height, by synthetic shape."""


def run_with_detector(detector, frames, model=None, **settings):
    return collect_replay_output(Runner(model, WatchSettings(**settings), detector=detector), frames, "the clip")


def repeat_last_frame(frames, duration_s=8):
    """Yield `frames`, then repeat the last one with new noise for `duration_s`.

    Clips of staged falls need this, because they end soon after the impact.
    """
    for last_frame in frames:
        yield last_frame
    rng = np.random.default_rng(0)
    bgr = last_frame.image.to_ndarray(format="bgr24")
    for index in range(1, 10 * duration_s + 1):
        yield make_decoded_frame(last_frame.number + index, last_frame.time_s + index / 10, add_noise(bgr, rng, 2))


class OracleDetector:
    """Fake detector that returns the ground truth of `scene` after `delay_frames`, and records request times."""

    manifest = OperatingPoint(side_px=512, min_side_px=96, max_zoom=4, threshold=0.5, budget_px_s=200_000)

    def __init__(self, scene, delay_frames=0):
        self._scene = scene
        self._response_queue = [[] for _ in range(delay_frames)]
        self.request_times_s = []

    def exchange(self, requests):
        self.request_times_s += [request.frame.time_s for request in requests]
        self._response_queue.append([DetectionResponse(request, self._compute_rows(request)) for request in requests])
        return self._response_queue.pop(0)

    def _compute_rows(self, request):
        """Return float32 rows of shape (N, 8): an xyxy box normalised to the crop, and a score per group."""
        time_s = request.frame.time_s
        rows = [np.zeros(8)]
        for actor in self._scene.actors:
            shape = actor.appearance.shape
            if not actor.is_present(time_s) or shape not in SHAPE_GROUPS:
                continue
            pose = actor.compute_pose(time_s, request.size)
            group_index, half_width_ratio = SHAPE_GROUPS[shape]
            x, foot_y = pose.foot_point
            height_px = actor.appearance.height_m * pose.px_per_m
            half_width_px = half_width_ratio * height_px
            box = np.array([x - half_width_px, foot_y - height_px, x + half_width_px, foot_y])
            box = (box - request.crop[:2] * 2) / np.tile(np.subtract(request.crop[2:], request.crop[:2]), 2)
            visible_area = np.prod(np.diff(box.clip(0, 1).reshape(2, 2), axis=0))
            if visible_area > 0.4 * np.prod(box[2:] - box[:2]):
                for _ in range(request.quarter_turns):
                    box = np.array([box[1], 1 - box[2], box[3], 1 - box[0]])
                rows.append(np.concatenate([box.clip(0, 1), 0.95 * np.eye(4)[group_index]]))
        return np.float32(rows)


class DelayedDetector:
    """Wrapper that delays each response of `detector` by `delay_s` of stream time.

    The frames must be passed through `track_frame_times`, which advances the stream time.
    """

    def __init__(self, detector, delay_s):
        self.manifest = detector.manifest
        self._detector = detector
        self._delay_s = delay_s
        self._responses = []
        self._time_s = 0.0

    def track_frame_times(self, frames):
        for frame in frames:
            self._time_s = frame.time_s
            yield frame

    def exchange(self, requests):
        self._responses += self._detector.exchange(requests)
        ready_count = sum(
            self._time_s - response.request.frame.time_s >= self._delay_s - 1e-6 for response in self._responses
        )
        ready_responses = self._responses[:ready_count]
        self._responses = self._responses[ready_count:]
        return ready_responses
