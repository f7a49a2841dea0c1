"""Connected components of motion. Their number distinguishes a crowd from sparse traffic, such as a driveway's."""

import cv2
import numpy as np

from stillwatch.vision.crowd import tuning
from stillwatch.vision.kernel import Array, Float32Array, kernel


def count_moving_objects(change_mask: Array) -> int:
    """Return an upper bound on the number of moving objects in `change_mask`, which has two pixels per patch stride.

    It lets the caller skip optical flow when there are few objects.
    """
    return cv2.connectedComponents(cv2.dilate(change_mask.view(np.uint8), np.ones((7, 7), np.uint8)))[0] - 1


def label_moving_objects(patches: Float32Array) -> tuple[Array, Array]:
    """Return the object label of each of `patches` (0 for none), and each object's summed speed.

    Dilation joins the two ends of a textureless car into one object.
    """
    speeds = compute_max_speeds(patches)
    label_count, labels = cv2.connectedComponents(
        cv2.dilate((speeds > tuning.MIN_SPEED_PX_S).view(np.uint8), np.ones((3, 3), np.uint8))
    )
    return labels, np.bincount(np.asarray(labels, np.int32).ravel(), speeds.ravel(), label_count)[1:]


def remove_strongest_objects(patches: Float32Array) -> Float32Array:
    """Return `patches` without the `MAX_ISOLATED_OBJECT_COUNT` objects that have the largest summed speed."""
    labels, speed_sums = label_moving_objects(patches)
    label_weights = np.ones(len(speed_sums) + 1, np.float32)
    label_weights[0] = 0
    label_weights[1 + np.argsort(speed_sums)[-tuning.MAX_ISOLATED_OBJECT_COUNT :]] = 0
    return np.asarray(patches * label_weights[labels][..., None])


def compute_max_speeds(patches: Float32Array) -> Float32Array:
    """Return the maximum of `patches` over its last axis, the bins. NumPy's `max` is slow over so short an axis."""
    return _compute_row_maxima(patches.reshape(-1, patches.shape[-1])).reshape(patches.shape[:-1])


@kernel
def _compute_row_maxima(rows: Float32Array) -> Float32Array:
    maxima = np.zeros(len(rows), np.float32)
    for row in range(len(rows)):
        for index in range(rows.shape[1]):
            maxima[row] = max(maxima[row], rows[row, index])
    return maxima
