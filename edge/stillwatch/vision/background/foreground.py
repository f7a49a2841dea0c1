"""Foreground extraction: comparison of a frame with the background model."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from stillwatch.vision.background import tuning
from stillwatch.vision.background.lighting import BLACK_LEVEL, Tint
from stillwatch.vision.geometry import Xyxy, to_slices
from stillwatch.vision.kernel import Array, Float32Array, UInt8Array, kernel

Planes = tuple[UInt8Array, UInt8Array, UInt8Array]
"""Y, Cb and Cr planes of equal size."""


@dataclass(frozen=True)
class Foreground:
    """One frame at the working size, and the result of its comparison with the background."""

    planes: Planes
    mask: UInt8Array
    """Foreground confidence of each pixel, from 0 to 255."""
    background: Float32Array
    """Background luma, to be multiplied by `light_gain`. Only the background model may modify either array."""
    light_gain: Array
    gain: float
    still_s: Float32Array
    """Duration for which each pixel has been stationary foreground."""

    @cached_property
    def area_px(self) -> float:
        """Number of foreground pixels, weighted by their confidence."""
        return cv2.sumElems(self.mask)[0] / 255

    @property
    def is_blank(self) -> bool:
        """True if `area_px` is small enough to be noise."""
        return self.area_px < tuning.MIN_FOREGROUND_AREA_PX

    def contains_object(self, box: Xyxy) -> bool:
        """Return True if `box` contains foreground that is neither a ghost nor an illumination change."""
        values = self.mask[to_slices(box)]
        return bool(
            values.size
            and cv2.mean(values)[0] >= 255 * tuning.MIN_OBJECT_FILL_RATIO
            and compute_correlation(self.planes[0], self.background, box) < tuning.SAME_TEXTURE_CORRELATION
            and compute_outline_ratio(self.planes[0], self.background, self.mask, box) >= tuning.MIN_OUTLINE_RATIO
        )

    def get_expected_luma(self, region: tuple[slice, slice]) -> Array:
        """Return the background luma in `region` (rows, columns) under the current illumination."""
        return np.asarray((self.background[region] - BLACK_LEVEL) * self.light_gain[region] + BLACK_LEVEL)


@kernel
def compute_foreground_mask(
    planes: Planes, state: Float32Array, gain: Array, tint: Tint, thresholds: tuple[float, float]
) -> UInt8Array:
    """Return the uint8 foreground mask of `planes` against the background `state`, with (luma, chroma) `thresholds`.

    Every `ROW_STEP`th row is compared in full. Intermediate rows are compared only near foreground in those rows.
    """
    height, width = gain.shape
    mask = np.zeros((height, width), np.uint8)
    for lower_y in range(0, height + tuning.ROW_STEP - 1, tuning.ROW_STEP):
        upper_y, lower_y = lower_y - tuning.ROW_STEP, min(lower_y, height - 1)
        # The casts avoid literal types, for each of which Numba would compile the callee again.
        first_column, run_start = int(np.int64(0)), int(np.int64(-1))
        _compare_run(planes, state, gain, tint, thresholds, lower_y, first_column, width, mask)
        upper_row, lower_row = mask[max(upper_y, 0)], mask[lower_y]
        for left in range(0, width + tuning.RUN_LENGTH_PX, tuning.RUN_LENGTH_PX):
            columns = slice(max(left - tuning.ROW_STEP, 0), left + tuning.RUN_LENGTH_PX + tuning.ROW_STEP)
            has_change = left < width and _has_nonzero(upper_row[columns], lower_row[columns])
            if has_change and run_start < 0:
                run_start = left
            elif not has_change and run_start >= 0:
                for y in range(max(upper_y + 1, 0), lower_y):
                    _compare_run(planes, state, gain, tint, thresholds, y, run_start, min(left, width), mask)
                run_start = -1
    return mask


@kernel
def _has_nonzero(values: UInt8Array, other_values: UInt8Array) -> bool:
    """Return True if any element of `values` or `other_values` is nonzero."""
    combined_bits = np.uint8(0)
    for i in range(values.size):
        combined_bits = np.uint8(combined_bits | values[i] | other_values[i])
    return bool(combined_bits)


@kernel
def _compare_run(
    planes: Planes,
    state: Float32Array,
    gain: Array,
    tint: Tint,
    thresholds: tuple[float, float],
    row: int,
    left: int,
    right: int,
    mask: UInt8Array,
) -> None:
    """Write the foreground confidence of columns `left` to `right` of `row` to `mask`."""
    f32 = np.float32
    (saturation, cb_shift, cr_shift), (luma_threshold, chroma_threshold) = tint, thresholds
    y, cb, cr = planes[0][row, left:right], planes[1][row, left:right], planes[2][row, left:right]
    mean_y, mean_cb, mean_cr = state[0, row, left:right], state[1, row, left:right], state[2, row, left:right]
    deviation, row_gain, row_mask = state[3, row, left:right], gain[row, left:right], mask[row, left:right]
    for i in range(row_mask.size):
        expected_luma = (mean_y[i] - f32(BLACK_LEVEL)) * row_gain[i]
        luma_difference = f32(y[i]) - f32(BLACK_LEVEL) - min(expected_luma, f32(255 - BLACK_LEVEL))
        threshold = max(f32(luma_threshold), f32(2.5) * deviation[i]) + f32(0.03) * expected_luma
        ramp_width = (
            threshold if luma_difference > 0 else max(threshold, f32(tuning.SHADOW_DEPTH) * expected_luma - threshold)
        )
        # Chroma scales with the illumination, including in shadows.
        shadow_gain = min(
            max(f32(1) + luma_difference / max(expected_luma, f32(8)), f32(1 - tuning.SHADOW_DEPTH)), f32(1)
        )
        chroma_gain = row_gain[i] * f32(saturation) * shadow_gain
        chroma_difference = abs(f32(cb[i]) - f32(128 + cb_shift) - (mean_cb[i] - f32(128)) * chroma_gain)
        chroma_difference += abs(f32(cr[i]) - f32(128 + cr_shift) - (mean_cr[i] - f32(128)) * chroma_gain)
        confidence = max(
            (abs(luma_difference) - threshold) / ramp_width,
            chroma_difference / max(f32(chroma_threshold), deviation[i]) * f32(0.7) - f32(0.9),
        )
        row_mask[i] = np.int32(f32(255) * min(max(confidence, f32(0)), f32(1)))


@kernel
def compute_outline_ratio(luma: UInt8Array, background: Float32Array, mask: UInt8Array, box: Xyxy) -> float:
    """Return the fraction of the edge strength along the outline of `mask` in `box` that is in `luma`.

    The remainder is in `background`. The ratio is above 0.5 for a new object, and below 0.5 for the ghost of a
    removed object.
    """
    height, width = luma.shape
    left, right = max(int(box[0]) - 1, 1), min(int(box[2]) + 2, width - 1)
    frame_strength = background_strength = 1.0
    for y in range(max(int(box[1]) - 1, 1), min(int(box[3]) + 2, height - 1) * (left < right)):
        frame_strength += _sum_outline_gradient(luma, mask, y, left, right)
        background_strength += _sum_outline_gradient(background, mask, y, left, right)
    return frame_strength / (frame_strength + background_strength)


@kernel
def _sum_outline_gradient(image: Array, mask: UInt8Array, y: int, left: int, right: int) -> float:
    """Return the sum of the absolute gradient of `image` times that of `mask`, from `left` to `right` in row `y`."""
    f32, total = np.float32, np.float32(0)
    left_pixels, right_pixels, upper_pixels, lower_pixels = (
        image[y, left - 1 :],
        image[y, left + 1 :],
        image[y - 1, left:],
        image[y + 1, left:],
    )
    mask_neighbours = mask[y, left - 1 :], mask[y, left + 1 :], mask[y - 1, left:], mask[y + 1, left:]
    for i in range(right - left):
        total += abs(f32(mask_neighbours[1][i]) - f32(mask_neighbours[0][i])) * abs(
            f32(right_pixels[i]) - f32(left_pixels[i])
        )
        total += abs(f32(mask_neighbours[3][i]) - f32(mask_neighbours[2][i])) * abs(
            f32(lower_pixels[i]) - f32(upper_pixels[i])
        )
    return float(total)


@kernel
def compute_correlation(image: UInt8Array, other_image: Array, box: Xyxy) -> float:
    """Return the normalised correlation of `box` in two images, from -1 to 1. It is 1 for a box with no texture."""
    left = max(round(box[0]), 0)
    right = min(max(round(box[2]), left), image.shape[1])
    pixel_count = total = other_total = square_sum = other_square_sum = product_sum = 0.0
    for y in range(max(round(box[1]), 0), min(round(box[3]), len(image))):
        row, other_row = image[y, left:right], other_image[y, left:right]
        pixel_count += row.size
        for index in range(row.size):
            value, other_value = float(row[index]), float(other_row[index])
            total += value
            other_total += other_value
            square_sum += value * value
            other_square_sum += other_value * other_value
            product_sum += value * other_value
    variance_product = (pixel_count * square_sum - total**2) * (pixel_count * other_square_sum - other_total**2)
    return (
        float((pixel_count * product_sum - total * other_total) / np.sqrt(variance_product))
        if pixel_count > 4 and variance_product > 1
        else 1.0
    )
