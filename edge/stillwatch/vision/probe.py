"""Small synthetic scene whose features are stored in a model, to detect changes to the feature code."""

import numpy as np

from stillwatch.vision.background.model import Background, get_resized_planes
from stillwatch.vision.behaviour.features import compute_features
from stillwatch.vision.crowd.anomaly import CrowdModel
from stillwatch.vision.crowd.excess import ExcessMeter
from stillwatch.vision.crowd.motion import MotionEstimator
from stillwatch.vision.detection.hog import COLUMN_COUNT, ROW_COUNT, compute_hog_features
from stillwatch.vision.frame import Frame
from stillwatch.vision.view.check import View

TOLERANCE = 0.02
"""Maximum relative L2 error of a feature vector. Rounding differences between processors are much smaller."""


def render_frames() -> list[Frame]:
    """Return three 320 x 240 frames in which a textured ellipse moves over a textured background."""
    y, x = np.mgrid[:240, :320].astype(np.float32)
    background = 90 + 15 * np.sin(x / 9) * np.cos(y / 7)
    chroma = np.full((120, 160), 128, np.uint8)
    frames = []
    for index in range(3):
        offset_x = x - 140 - 7 * index
        offset_y = y - 110 - 2 * index
        ellipse_mask = (offset_x / 30) ** 2 + (offset_y / 60) ** 2 < 1
        texture = 150 + 60 * np.sin(offset_x / 5) * np.sin(offset_y / 6)
        luma = np.where(ellipse_mask, texture, background).astype(np.uint8)
        frames.append(Frame(index / 10, luma, (chroma, chroma)))
    return frames


def compute_crowd_features(model: CrowdModel) -> list[float]:
    """Return a summary of the scene's HMOFP, and its excess over the baseline of `model`."""
    estimator = MotionEstimator(model.motion)
    patches = [estimator.measure_motion(View(frame, gain=1.2, elapsed_s=0.1)) for frame in render_frames()][-1]
    # Scale to the camera's baseline speed, so that the excess is always nonzero.
    scale = float(3 * np.mean(model.baseline.speed) / max(float(patches.max()), 1e-6))
    excess = ExcessMeter(model.baseline).measure_excess(patches * scale, 1.0)
    summaries = patches.mean(axis=(0, 1)) * 10, patches.max(axis=(0, 1)), excess.speed, excess.direction * 30
    return [round(float(value), 3) for value in np.concatenate(summaries)]


def compute_people_features() -> list[float]:
    """Return a summary of the HOG features around the ellipse."""
    first_planes, _, last_planes = (get_resized_planes(frame, (160, 120)) for frame in render_frames())
    background = Background(np.array([*first_planes, first_planes[0] * 0]), person_height_px=60)
    foreground = background.compute_foreground_from_planes(last_planes, gain=1.0)
    features = compute_hog_features(last_planes[0], foreground.mask, 1.0, np.array([[76.2, 88.2, 64]], np.float32))
    cells = features.reshape(ROW_COUNT, COLUMN_COUNT, -1)
    summaries = cells.mean(axis=(0, 1)), cells.mean(axis=(0, 2)), cells.mean(axis=(1, 2))
    return [round(float(value), 3) for value in np.concatenate(summaries)]


def compute_trajectory_features() -> list[float]:
    """Return the features of a curved, accelerating trajectory."""
    times_s = np.linspace(0, 1, 8)
    x = 40 + 30 * times_s**2
    y = 60 + 9 * np.sin(3 * times_s)
    trajectory = np.column_stack([times_s, times_s, x, y, times_s, times_s])
    speed_map = np.array([[[20.0, 22], [30, 32]], [[10, 11], [15, 16]]]), 160.0, 120.0
    return [round(float(value), 3) for value in compute_features(trajectory, speed_map)]


def is_within_tolerance(stored_features: list[float], computed_features: list[float]) -> bool:
    """Return True if `computed_features` has the length of `stored_features` and matches it within `TOLERANCE`."""
    if len(stored_features) != len(computed_features):
        return False
    error = np.linalg.norm(np.subtract(stored_features, computed_features))
    return bool(error <= TOLERANCE * np.linalg.norm(stored_features))
