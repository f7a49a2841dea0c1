"""Stoop measurement from the downward flow of a stationary person (the behaviour paper's equation 9)."""

import numpy as np

from stillwatch.vision.behaviour import tuning
from stillwatch.vision.kernel import UInt8Array, kernel


@kernel
def compute_downward_flow(
    previous_luma: UInt8Array,
    luma: UInt8Array,
    mask: UInt8Array,
    x: float,
    foot_y: float,
    height: float,
    elapsed_s: float,
) -> float:
    """Return the descent of the shoulders from `previous_luma` to `luma`, in body heights.

    Any descent of the legs is subtracted, since it indicates a step towards the camera.
    """
    max_shift = max(int(tuning.MAX_STOOP_SPEED * height * elapsed_s), 1)
    shoulder_shift = _find_vertical_shift(
        previous_luma, luma, mask, x, foot_y, height, tuning.SHOULDER_RANGE, max_shift
    )
    leg_shift = (
        _find_vertical_shift(previous_luma, luma, mask, x, foot_y, height, tuning.LEG_RANGE, max_shift)
        if shoulder_shift > 0
        else 0
    )
    return (shoulder_shift - max(leg_shift, 0)) / height


@kernel
def _find_vertical_shift(
    previous_luma: UInt8Array,
    luma: UInt8Array,
    mask: UInt8Array,
    x: float,
    foot_y: float,
    height: float,
    body_range: tuple[float, float],
    max_shift: int,
) -> int:
    """Return the vertical shift in pixels that best matches `body_range` of `luma` to `previous_luma`.

    Return 0 unless that shift has a clearly lower error than no shift.
    """
    errors = np.zeros(2 * max_shift + 1)
    for row in range(tuning.SAMPLE_ROW_COUNT):
        y = int(foot_y - height * (body_range[0] + (body_range[1] - body_range[0]) * row / tuning.SAMPLE_ROW_COUNT))
        for column in range(tuning.SAMPLE_COLUMN_COUNT):
            sample_x = int(x + height * 0.5 * ((column + 0.5) / tuning.SAMPLE_COLUMN_COUNT - 0.5))
            if max_shift <= y < len(luma) - max_shift and 0 <= sample_x < luma.shape[1] and mask[y, sample_x] > 128:
                for shift in range(-max_shift, max_shift + 1):
                    errors[shift + max_shift] += abs(
                        float(luma[y, sample_x]) - float(previous_luma[y - shift, sample_x])
                    )
    best_index = int(np.argmin(errors))
    return best_index - max_shift if errors[best_index] < 0.85 * errors[max_shift] else 0
