"""Fitting of the perspective: a plane that predicts a person's height from their foot point."""

import math

import numpy as np
from sklearn.linear_model import RANSACRegressor, Ridge

from stillwatch.vision.detection.perspective import Perspective
from stillwatch.vision.geometry import Size
from stillwatch.vision.kernel import Array

HEIGHT_TOLERANCE = 0.14
"""Maximum relative error of an inlier's height. Nearly every adult is within it."""
MIN_FIGURE_COUNT = 4
"""Minimum number of figures for a fit: three to define the plane, and one to validate it."""
MIN_HEIGHT_PX = 14.0
"""Minimum search height. Below it, HOG cells would be less than two pixels high."""
MIN_SEARCH_HEIGHT_FRACTION = 0.6
"""Minimum search height, as a fraction of the 5th percentile of the observed heights."""
MAX_ROLL = 0.15
"""Limit on roll, since cameras are mounted nearly level: `abs(per_x) <= MAX_ROLL * per_y + X_GRADIENT_TOLERANCE`."""
X_GRADIENT_TOLERANCE = 0.05
PRIOR_SCALES = 0.12, 0.03
"""Spread of the examples in x and y, as fractions of the image's height, at which they outweigh the prior.

The prior is that the camera is level, and that heights reach zero one image height above the examples.
"""


def fit_perspective(figures: Array, aspect: float, size: Size) -> Perspective:
    """Return the perspective fitted to `figures`, which are rows of x, foot_y and height in an image of `size`.

    The fit is robust (RANSAC), since many rows may be partial people or merged pairs.
    """
    median_figure = np.median(figures, axis=0)
    prior_gradient = np.array([0, median_figure[2] / size[1]])
    offsets = figures[:, :2] - median_figure[:2]
    scale = np.multiply(PRIOR_SCALES, size[1])
    residual_heights = figures[:, 2] - offsets @ prior_gradient

    def compute_relative_errors(targets: Array, predictions: Array) -> Array:
        return np.asarray(np.abs(targets - predictions) / figures[:, 2])

    ransac = RANSACRegressor(
        Ridge(alpha=4),
        min_samples=MIN_FIGURE_COUNT,
        residual_threshold=HEIGHT_TOLERANCE,
        loss=compute_relative_errors,
        max_trials=200,
        stop_probability=1,
        random_state=0,
    ).fit(offsets / scale, residual_heights)
    is_inlier = ransac.inlier_mask_
    for _ in range(3):
        plane = Ridge(alpha=is_inlier.sum() / 4).fit(offsets[is_inlier] / scale, residual_heights[is_inlier])
        # With the camera tilted down, height must decrease with distance, so the y gradient has a lower bound.
        plane.coef_[1] = max(plane.coef_[1], -0.4 * prior_gradient[1] * scale[1])
        errors = compute_relative_errors(residual_heights, plane.predict(offsets / scale))
        is_inlier = errors <= max(HEIGHT_TOLERANCE, np.sort(errors)[3])
    per_x, per_y = plane.coef_ / scale + prior_gradient
    max_per_x = MAX_ROLL * per_y + X_GRADIENT_TOLERANCE
    if abs(per_x) > max_per_x:
        # In one diagonal walk x and y are collinear, so any x gradient beyond the limit is attributed to y.
        excess_gradient = per_x - math.copysign(max_per_x, per_x)
        x, y = offsets[is_inlier].T
        per_x = per_x - excess_gradient
        per_y = per_y + max(excess_gradient * (x @ y) / (y @ y + len(y) * scale[1] ** 2 / 4), 0)
    heights = figures[is_inlier, 2]
    return Perspective(
        at_origin=round(plane.intercept_ - per_x * median_figure[0] - per_y * median_figure[1], 3),
        per_x=round(per_x, 5),
        per_y=round(per_y, 5),
        least=round(max(MIN_SEARCH_HEIGHT_FRACTION * np.percentile(heights, 5), MIN_HEIGHT_PX), 1),
        typical=round(np.median(heights), 1),
        aspect=round(aspect, 3),
    )


def has_expected_height(perspective: Perspective, figures: Array, tolerance_scale: Array | float = 1) -> Array:
    """Return a mask of the `figures` whose height is within `tolerance_scale * HEIGHT_TOLERANCE` of the prediction."""
    expected_heights = perspective.predict_height(figures[:, 0], figures[:, 1])
    return np.asarray(np.abs(figures[:, 2] / expected_heights - 1) <= tolerance_scale * HEIGHT_TOLERANCE)
