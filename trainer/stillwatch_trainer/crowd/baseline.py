"""Estimation of the typical speed of each patch and direction, from sums over the footage."""

import numpy as np
from scipy.ndimage import gaussian_filter

from stillwatch.vision.crowd.moving_objects import compute_max_speeds
from stillwatch.vision.crowd.tuning import MIN_SPEED_PX_S
from stillwatch.vision.kernel import Array

SMOOTHING_SIGMA_PATCHES = 3.0
"""Standard deviation of the spatial smoothing of speed: about one body length."""
PRIOR_FRAME_COUNT = 5.0
"""Weight of the planar speed prior, in frames of motion per patch."""
MIN_SLOPE = 0.5
"""Minimum increase of the prior from top to bottom, as a fraction of the mean speed, since cameras point downwards."""
MIN_SPEED_FRACTION = 0.3
"""Lower bound on the prior as a fraction of the mean speed, where the slope would otherwise take it to zero."""


def compute_speed_sums(patches: Array) -> Array:
    """Return the count, sum and sum of squares of each patch's speeds, from `patches` (frames, rows, columns, bins)."""
    speeds = compute_max_speeds(patches).astype(np.float64)
    speeds[speeds < MIN_SPEED_PX_S] = 0
    return np.stack([(speeds > 0).sum(axis=0), speeds.sum(axis=0), (speeds**2).sum(axis=0)])


def compute_direction_sums(patches: Array, baseline_speed: Array) -> Array:
    """Return (2, bins): by heading, the sum and sum of squares of the speeds of `patches` over `baseline_speed`."""
    speeds = compute_max_speeds(patches)
    motion_mask = speeds >= MIN_SPEED_PX_S
    relative_speeds = (speeds / baseline_speed)[motion_mask]
    headings = patches[motion_mask].argmax(axis=1)
    return np.array([np.bincount(headings, relative_speeds**power, patches.shape[3]) for power in (1, 2)])


def compute_direction_gains(direction_sums: Array) -> Array:
    """Return each direction's speed relative to the mean, from the totals of `compute_direction_sums`.

    Opposite directions have the same gain, since they are equally foreshortened.
    """
    speed_sums, square_sums = direction_sums + np.roll(direction_sums, direction_sums.shape[1] // 2, axis=1)
    mean_speed = square_sums.sum() / speed_sums.sum()
    prior_weight = 0.05 * speed_sums.sum()
    return np.asarray((square_sums / mean_speed + prior_weight) / (speed_sums + prior_weight))


def estimate_baseline_speed(sums: Array) -> Array:
    """Return each patch's typical speed, from `sums`, the totals of `compute_speed_sums`.

    It is a smoothed mean where there was motion, and a fitted plane elsewhere.
    """
    frame_counts, speed_sums, square_sums = sums
    # Weighted by distance covered, so that people who move slowly for long do not make walking appear fast.
    speeds = square_sums / np.maximum(speed_sums, 1e-9)
    # Capped, so that a tree or a timestamp overlay has no more weight than a path.
    weights = np.minimum(frame_counts, np.percentile(frame_counts[frame_counts > 0], 70))
    y = np.broadcast_to(np.linspace(0, 1, len(frame_counts))[:, None], frame_counts.shape)
    mean_speed = np.average(speeds, weights=weights)
    offset_y = y - np.average(y, weights=weights)
    slope = np.sum(weights * offset_y * speeds) / max(np.sum(weights * offset_y**2), 1e-9)
    plane = np.maximum(mean_speed + max(slope, MIN_SLOPE * mean_speed) * offset_y, MIN_SPEED_FRACTION * mean_speed)
    smoothed_speed_sums = gaussian_filter(speed_sums, SMOOTHING_SIGMA_PATCHES)
    smoothed_square_sums = gaussian_filter(square_sums, SMOOTHING_SIGMA_PATCHES)
    local_speeds = (smoothed_square_sums + PRIOR_FRAME_COUNT * plane**2) / (
        smoothed_speed_sums + PRIOR_FRAME_COUNT * plane
    )
    # The plane is a lower bound, so that walking is normal even where the footage shows only slower motion.
    return np.asarray(np.maximum(local_speeds, plane))
