"""Ten features of a one-second track segment (the behaviour paper's section 3.4.2)."""

import numpy as np

from stillwatch.vision.behaviour import tuning
from stillwatch.vision.behaviour.history import FOOT_Y, ID, TIME, X, get_trajectory
from stillwatch.vision.behaviour.velocity import SpeedGrid, compute_displacement_strides
from stillwatch.vision.kernel import Array, Float32Array, kernel

FEATURE_COUNT = 10
VELOCITY_X, VELOCITY_Y, DISTANCE, SPEED, ACCELERATION, LINEARITY = range(4, FEATURE_COUNT)
"""Feature indices. Indices 0 to 3 are the first and last positions, in image fractions."""


@kernel
def compute_features(segment: Array, speed_grid: SpeedGrid) -> Float32Array:
    """Return float32 (FEATURE_COUNT,) for the history rows in `segment`, or zeros if it is too short.

    Lengths are per second, so that segments of different durations are comparable.
    """
    features = np.zeros(FEATURE_COUNT, np.float32)
    if len(segment) < 3 or segment[-1, TIME] - segment[0, TIME] < tuning.MIN_SEGMENT_S:
        return features
    path = np.zeros((len(segment), 2))
    path_lengths = np.zeros(len(segment))
    for row in range(1, len(segment)):
        step_x, step_y = compute_displacement_strides(
            speed_grid, segment[row - 1, X], segment[row - 1, FOOT_Y], segment[row, X], segment[row, FOOT_Y]
        )
        path[row, 0] = path[row - 1, 0] + step_x
        path[row, 1] = path[row - 1, 1] + step_y
        path_lengths[row] = path_lengths[row - 1] + np.hypot(step_x, step_y)
    midpoint = len(segment) // 2
    duration_s = segment[-1, TIME] - segment[0, TIME]
    first_half_s = segment[midpoint, TIME] - segment[0, TIME]
    distance = np.hypot(path[-1, 0], path[-1, 1])
    first_half_speed = np.hypot(path[midpoint, 0], path[midpoint, 1]) / first_half_s
    second_half_distance = np.hypot(path[-1, 0] - path[midpoint, 0], path[-1, 1] - path[midpoint, 1])
    second_half_speed = second_half_distance / (duration_s - first_half_s)
    features[0] = segment[0, X] / speed_grid[1]
    features[1] = segment[0, FOOT_Y] / speed_grid[2]
    features[2] = segment[-1, X] / speed_grid[1]
    features[3] = segment[-1, FOOT_Y] / speed_grid[2]
    features[VELOCITY_X] = path[-1, 0] / duration_s
    features[VELOCITY_Y] = path[-1, 1] / duration_s
    features[DISTANCE] = distance / duration_s
    features[SPEED] = path_lengths[-1] / duration_s
    features[ACCELERATION] = (second_half_speed - first_half_speed) / (duration_s / 2)
    for row in range(len(segment)):
        features[LINEARITY] += (
            abs(path[row, 0] * path[-1, 1] - path[row, 1] * path[-1, 0]) / max(distance, 0.1) / len(path)
        )
    return features


@kernel
def compute_latest_features(rows: Array, track_count: int, speed_grid: SpeedGrid) -> Float32Array:
    """Return float32 (track_count, FEATURE_COUNT) for the tracks in the last `track_count` of the history `rows`.

    A track shorter than `MIN_SEGMENT_S` has all-zero features.
    """
    features = np.empty((track_count, FEATURE_COUNT), np.float32)
    for index in range(track_count):
        latest_row = rows[len(rows) - track_count + index]
        segment = get_trajectory(rows, int(latest_row[ID]), latest_row[TIME] - tuning.SEGMENT_S - 0.02)
        for column, value in enumerate(compute_features(segment, speed_grid)):
            features[index, column] = value
    return features
