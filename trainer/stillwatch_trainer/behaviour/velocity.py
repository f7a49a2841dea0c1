"""Fitting of the average velocity map on the tracks of walking people."""

from collections.abc import Sequence

import numpy as np

from stillwatch.vision.behaviour.history import FOOT_Y, TIME, X
from stillwatch.vision.behaviour.velocity import WALK_HEIGHTS_S, VelocityMap
from stillwatch.vision.detection.perspective import Perspective
from stillwatch.vision.geometry import Size
from stillwatch.vision.kernel import Array

BLOCK_COUNTS = 16, 12
"""Number of blocks along x and y. Blocks are square in a 4:3 image."""
MIN_SPEED_HEIGHTS_S = 0.68
"""Lower bound on the fitted walking speed, so that a slow crowd does not make fast walking count as running."""
FOCAL_LENGTH_WIDTHS = 1.1
"""Focal length of a typical lens, in image widths. With the perspective, it determines the foreshortening of depth."""
KERNEL_SIGMA_WIDTHS = 0.07
"""Standard deviation, in image widths, of the Gaussian that weights segments by their distance from a block."""
PRIOR_SEGMENT_COUNT = 10.0
"""Weight of the perspective prior, in segments. It equals about three seconds of walking."""
WALKING_PACE_RANGE = 0.55, 1.7
"""Minimum and maximum pace that counts as walking. Slower is loitering, and faster is running."""


def fit_velocity(segments: Sequence[Array], perspective: Perspective, size: Size) -> VelocityMap:
    """Return the speeds predicted by `perspective`, corrected by `segments` globally and then per block."""
    x, y = np.meshgrid(
        *(
            (np.arange(block_count) + 0.5) / block_count * side
            for block_count, side in zip(BLOCK_COUNTS, size, strict=True)
        )
    )
    block_centers = np.column_stack([x.ravel(), y.ravel()])
    speeds = prior_speeds = _compute_prior_speeds(block_centers, perspective, size)
    if segments:
        first_rows = np.array([segment[0] for segment in segments])
        last_rows = np.array([segment[-1] for segment in segments])
        positions = (first_rows + last_rows)[:, [X, FOOT_Y]] / 2
        velocities = (last_rows - first_rows)[:, [X, FOOT_Y]] / (last_rows - first_rows)[:, [TIME]]
        squared_distances = ((block_centers[:, None] - positions) ** 2).sum(axis=2)
        block_indices = squared_distances.argmin(axis=0)
        global_weights = np.ones((1, len(positions)))
        local_weights = np.exp(-squared_distances / (2 * (KERNEL_SIGMA_WIDTHS * size[0]) ** 2))
        paces = velocities / _compute_prior_speeds(positions, perspective, size)
        correction = np.ones_like(prior_speeds)
        for weights in (global_weights, local_weights):
            for _ in range(4):
                correction = _refine_correction(correction, paces, block_indices, weights)
        speeds = np.maximum(prior_speeds * correction, prior_speeds * MIN_SPEED_HEIGHTS_S / WALK_HEIGHTS_S)
    speeds_x, speeds_y = speeds.T.reshape(2, *BLOCK_COUNTS[::-1]).round(2).tolist()
    return VelocityMap(across=speeds_x, down=speeds_y)


def _compute_prior_speeds(positions: Array, perspective: Perspective, size: Size) -> Array:
    """Return the walking speeds (n, 2) along x and y, in pixels per second, predicted at `positions` (n, 2)."""
    heights = np.maximum(perspective.predict_height(positions[:, 0], positions[:, 1]), perspective.least)
    # `tilt` is the tangent of the camera's depression angle at each position. Height is proportional to the sine of
    # twice that angle, so its relative gradient along y is (cotangent - tangent) / focal length.
    height_gradient = FOCAL_LENGTH_WIDTHS * size[0] * perspective.per_y / heights
    tilt = np.clip((np.hypot(height_gradient, 2) - height_gradient) / 2, 0.2, 1.2)
    return np.column_stack([WALK_HEIGHTS_S * heights, WALK_HEIGHTS_S * heights * tilt])


def _refine_correction(correction: Array, paces: Array, block_indices: Array, weights: Array) -> Array:
    """Return `correction` (blocks, 2) with each axis moved towards the `paces` of the segments along that axis."""
    corrected_paces = paces / correction[block_indices]
    speeds = np.maximum(np.linalg.norm(corrected_paces, axis=1), 1e-6)
    # Fast segments are capped rather than excluded, so that an estimate that is too low can rise.
    axis_weights = (corrected_paces / speeds[:, None]) ** 2 * (speeds > WALKING_PACE_RANGE[0])[:, None]
    errors = np.log(np.minimum(speeds, WALKING_PACE_RANGE[1]))[:, None]
    log_update = weights @ (axis_weights * errors) / (weights @ axis_weights + PRIOR_SEGMENT_COUNT)
    return np.asarray(correction * np.exp(log_update))
