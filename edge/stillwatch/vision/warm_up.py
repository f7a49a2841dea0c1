"""Warm-up that calls every kernel once, so that no loading or compilation delays live frames."""

from dataclasses import replace

import numpy as np

from stillwatch.vision import probe
from stillwatch.vision.background.foreground import Foreground, compute_correlation, compute_outline_ratio
from stillwatch.vision.behaviour import stoop
from stillwatch.vision.behaviour.history import get_rows_since, get_trajectory, is_continuous
from stillwatch.vision.behaviour.rules import pairs, runs
from stillwatch.vision.behaviour.velocity import compute_displacement_strides, compute_distance_strides
from stillwatch.vision.crowd.motion import MotionEstimator, MotionSettings
from stillwatch.vision.crowd.moving_objects import remove_strongest_objects
from stillwatch.vision.detection.colour import compute_colour_histograms
from stillwatch.vision.detection.detections import NO_COLOURS, Measurement
from stillwatch.vision.detection.hog import FEATURE_COUNT
from stillwatch.vision.detection.hog_svm import HogSvm
from stillwatch.vision.detection.perspective import Perspective
from stillwatch.vision.geometry import PERSON_ASPECT
from stillwatch.vision.pipeline import Stages
from stillwatch.vision.settings import WatchSettings
from stillwatch.vision.tracking.flow import measure_flow
from stillwatch.vision.tracking.people import TrackingResult
from stillwatch.vision.tracking.reference_patch import ReferencePatch
from stillwatch.vision.tracking.track import Track
from stillwatch.vision.tracking.tracker import Tracker
from stillwatch.vision.view.check import View, ViewCheck

_BOX = (10.0, 10.0, 20.0, 40.0)
"""Arbitrary box for kernel arguments. Only the types of the arguments affect compilation."""


def warm_up(stages: Stages, settings: WatchSettings) -> None:
    """Run the probe scene through `stages`, which must be discarded afterwards."""
    foreground = _run_probe_frames(stages)
    if not (foreground and stages.behaviour):
        return
    _warm_up_tracking(foreground)
    if "people" in stages.capabilities:
        stages.behaviour.update(TrackingResult(1.0, [Track(1, 9.0, 30.0, 20.0)], None, foreground), settings)
        _warm_up_behaviour(foreground)


def _run_probe_frames(stages: Stages) -> Foreground | None:
    """Run the per-frame kernels, and return the last foreground, or None if `stages` has no tracker."""
    view_check = ViewCheck()
    motion_estimator = MotionEstimator(MotionSettings(size=(160, 120)))
    frames = probe.render_frames()
    # Decoders pad their rows, and Numba compiles a separate version for non-contiguous arrays.
    padded_luma = np.pad(frames[0].luma, ((0, 0), (0, 8)))[:, :-8]
    foreground = None
    for frame in [*frames, replace(frames[0], time_s=0.6, luma=padded_luma)]:
        view_check.update(frame)
        view = View(frame, gain=1.0, elapsed_s=0.1)
        remove_strongest_objects(motion_estimator.measure_motion(view))
        if stages.anomalies:
            stages.anomalies.update(view, 1.0)
        if stages.people:
            foreground = stages.people.update(view).foreground
    return foreground


def _warm_up_tracking(foreground: Foreground) -> None:
    """Call the detection and tracking kernels that run only when an object is in view."""
    luma = foreground.planes[0]
    for other_image in (luma, foreground.background):
        compute_correlation(luma, other_image, _BOX)
    compute_outline_ratio(luma, foreground.background, foreground.mask, _BOX)
    perspective = Perspective(at_origin=30, per_x=0, per_y=0, least=20, typical=30, aspect=PERSON_ASPECT)
    hog_svm = HogSvm(perspective, (luma.shape[1], len(luma)), np.zeros(FEATURE_COUNT, np.float32), 1.0)
    hog_svm.detect_people(replace(foreground, mask=np.full_like(luma, 255)))
    compute_colour_histograms(luma, luma, luma, luma, 0, 1.0, np.ones(3, np.float32), NO_COLOURS.copy())
    tracker = Tracker((99, 99))
    for time_s in (1.0, 1.1):
        tracker.predict(time_s, {})
        tracker.apply_hog_detections([Measurement(_BOX, "person")])
    tracker.tracks[0].patch = ReferencePatch(255 - luma, _BOX, 1.0, is_certain=False)
    measure_flow(foreground, foreground, tracker.tracks, 1.1, 0.1)


def _warm_up_behaviour(foreground: Foreground) -> None:
    """Call the kernels of the behaviour rules that require a fitted model."""
    luma = foreground.planes[0]
    stoop.compute_downward_flow(luma, luma, foreground.mask, 9.0, 30.0, 20.0, 0.2)
    trajectory = get_trajectory(get_rows_since(np.ones((3, 6)), 0.0), 1, 0.0)
    speed_map = (np.ones((2, 2, 2)), 9.0, 9.0)
    compute_distance_strides(speed_map, 1.0, 1.0, 2.0, 2.0)
    compute_displacement_strides(speed_map, 1.0, 1.0, 2.0, 2.0)
    runs.compute_backward_pace(trajectory, trajectory, speed_map)
    pairs.compute_max_separation(trajectory, trajectory, speed_map)
    is_continuous(trajectory, speed_map)
