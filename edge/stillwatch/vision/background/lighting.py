"""Estimation of the local illumination of a frame relative to the background."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from stillwatch.vision.background import tuning
from stillwatch.vision.frame import VIDEO_BLACK
from stillwatch.vision.kernel import Array, Float32Array, UInt8Array, kernel

BLACK_LEVEL = VIDEO_BLACK - 4
"""Luma above which illumination is multiplicative. It is slightly below video black, so that ratios are finite."""
LOG_RATIO_SCALE = 64
"""Scale of log ratios stored as uint8, for OpenCV's median filter. It gives 1.6% steps, up to a ratio of 7."""
Tint = tuple[float, float, float]
"""Colour transform of the background: (chroma factor, Cb offset, Cr offset)."""

_GAIN_TABLE = np.exp((np.arange(256) - 128) / LOG_RATIO_SCALE).astype(np.float32)
"""Gain for each uint8 log ratio."""
_LOG_TABLE = (LOG_RATIO_SCALE * np.log(np.maximum(np.arange(4096) / 4 - BLACK_LEVEL, 4))).astype(np.float32)
"""Scaled logarithm of luma in steps of 0.25. A background estimated in dim light can be far above 255."""
_EMPTY_RATIOS = np.empty((0, 0), np.uint8)


@dataclass(frozen=True)
class Illumination:
    """Illumination of a frame relative to the background: a smooth gain field and a global tint."""

    ratios: UInt8Array
    """Log ratio of the frame to the background at each sample point."""
    log_gains: Array
    """Median-filtered `ratios`, as uint8."""
    gain: Array
    """Factor on the background luma above `BLACK_LEVEL`, as float32 at the size of the frame."""
    tint: Tint
    noise_sigma: tuple[float, float]
    """Residual (luma, chroma) error, from sensor noise and from illumination that is not smooth."""


def estimate_illumination(
    planes: tuple[UInt8Array, UInt8Array, UInt8Array],
    background: Float32Array,
    person_height_px: float,
    unoccupied_mask: UInt8Array,
    previous: Illumination | None,
) -> Illumination:
    """Return the illumination of `planes`. Where `unoccupied_mask` is 0, the gain of `previous` is retained."""
    step = int(max(min(person_height_px / tuning.SAMPLES_PER_HEIGHT, len(planes[0]) / tuning.MEDIAN_WINDOW_SIZE), 3))
    previous_log_gains = previous.log_gains if previous else _EMPTY_RATIOS
    ratios = _compute_log_ratios(planes[0], background[0], step, unoccupied_mask, previous_log_gains)
    if previous and _is_median_unchanged(ratios, previous.ratios):
        ratios = previous.ratios
        log_gains = previous.log_gains
        gain = previous.gain
    else:
        log_gains = _filter_median(ratios)
        gain = _interpolate_gain(log_gains, planes[0].shape)
    saturation, cb_shift, cr_shift, luma_noise, chroma_noise = _estimate_tint_and_noise(
        *planes, background, log_gains, step
    )
    return Illumination(
        ratios=ratios,
        log_gains=log_gains,
        gain=gain,
        tint=(saturation, cb_shift, cr_shift),
        noise_sigma=(luma_noise, chroma_noise),
    )


def _filter_median(ratios: UInt8Array) -> Array:
    """Return the local medians of `ratios`. OpenCV's replicated border would let an object at the edge dominate."""
    radius = tuning.MEDIAN_WINDOW_SIZE // 2
    padded_ratios = cv2.copyMakeBorder(ratios, radius, radius, radius, radius, cv2.BORDER_REFLECT_101)
    return cv2.medianBlur(padded_ratios, tuning.MEDIAN_WINDOW_SIZE)[radius:-radius, radius:-radius].copy()


def _interpolate_gain(log_gains: Array, shape: tuple[int, ...]) -> Array:
    return cv2.resize(cv2.LUT(log_gains, _GAIN_TABLE), shape[::-1], interpolation=cv2.INTER_LINEAR)


def merge_illumination(illumination: Illumination, background: Float32Array) -> Illumination:
    """Transfer one step of `illumination` to `background` in place, and return the remaining illumination.

    Their product is unchanged. Only the product is compared with frames, so the two factors would otherwise drift
    without bound.
    """
    steps = np.sign(illumination.log_gains.astype(np.int16) - 128)
    ratios = np.clip(illumination.ratios - steps, 0, 255).astype(np.uint8)
    log_gains = np.clip(illumination.log_gains - steps, 0, 255).astype(np.uint8)
    gain = _interpolate_gain(log_gains, illumination.gain.shape)
    scale = illumination.gain / gain
    saturation, *shifts = illumination.tint
    background[0] = (background[0] - BLACK_LEVEL) * scale + BLACK_LEVEL
    # In infrared mode the tint is not merged, so that the daytime chroma is preserved.
    tint_fraction = tuning.MERGED_TINT_FRACTION if saturation > 0.5 else 0
    for plane, shift in zip(background[1:3], shifts, strict=True):
        plane[:] = (plane - 128) * scale * saturation**tint_fraction + tint_fraction * shift / gain + 128
    return replace(illumination, ratios=ratios, log_gains=log_gains, gain=gain)


@kernel
def _is_median_unchanged(ratios: UInt8Array, previous_ratios: UInt8Array) -> bool:
    """Return True if no block of `ratios` has changed consistently enough from `previous_ratios` to move a median."""
    for top in range(0, ratios.shape[0], tuning.MEDIAN_WINDOW_SIZE):
        for left in range(0, ratios.shape[1], tuning.MEDIAN_WINDOW_SIZE):
            row_count, column_count = (
                min(tuning.MEDIAN_WINDOW_SIZE, ratios.shape[0] - top),
                min(tuning.MEDIAN_WINDOW_SIZE, ratios.shape[1] - left),
            )
            vote_sum = 0
            for y in range(top, top + row_count):
                current_row, previous_row = ratios[y, left:], previous_ratios[y, left:]
                for x in range(column_count):
                    vote_sum += min(max(int(np.int32(current_row[x]) - np.int32(previous_row[x])), -2), 2)
            if abs(vote_sum) > max(row_count * column_count, tuning.MEDIAN_WINDOW_SIZE**2 / 2):
                return False
    return True


@kernel
def _compute_log_ratios(
    luma: UInt8Array, background: Float32Array, step: int, unoccupied_mask: UInt8Array, previous_ratios: UInt8Array
) -> UInt8Array:
    """Return the uint8 log ratio of `luma` to `background` at every `step` pixels.

    Where `unoccupied_mask` is 0, the value is copied from `previous_ratios`, unless that is empty.
    """
    ratios = np.empty((luma.shape[0] // step, luma.shape[1] // step), np.uint8)
    for row in range(ratios.shape[0]):
        for column in range(ratios.shape[1]):
            y, x = row * step + step // 2, column * step + step // 2
            if previous_ratios.size and not unoccupied_mask[y, x]:
                ratios[row, column] = previous_ratios[row, column]
            else:
                background_index = min(max(int(4 * background[y, x] + 0.5), 0), len(_LOG_TABLE) - 1)
                ratios[row, column] = min(
                    max(128.5 + _LOG_TABLE[4 * np.int64(luma[y, x])] - _LOG_TABLE[background_index], 0), 255
                )
    return ratios


@kernel
def _estimate_tint_and_noise(
    luma: UInt8Array, cb: UInt8Array, cr: UInt8Array, background: Float32Array, log_gains: Array, step: int
) -> tuple[float, float, float, float, float]:
    """Return (saturation, Cb shift, Cr shift, luma noise, chroma noise) after compensating for `log_gains`."""
    stride = max(int(np.sqrt(log_gains.size / tuning.TINT_SAMPLE_COUNT)), 1)
    row_count, column_count = log_gains.shape[0] // stride, log_gains.shape[1] // stride
    sample_count = row_count * column_count
    frame_chroma, background_chroma, errors = (
        np.empty((2, sample_count), np.float32),
        np.empty((2, sample_count), np.float32),
        np.empty(sample_count, np.float32),
    )
    for index in range(sample_count):
        row, column = index // column_count * stride, index % column_count * stride
        y, x, local_gain = row * step + step // 2, column * step + step // 2, _GAIN_TABLE[log_gains[row, column]]
        errors[index] = abs(luma[y, x] - BLACK_LEVEL - (background[0, y, x] - BLACK_LEVEL) * local_gain)
        for plane, level in enumerate((cb[y, x], cr[y, x])):
            frame_chroma[plane, index], background_chroma[plane, index] = (
                level - 128.0,
                (background[1 + plane, y, x] - 128) * local_gain,
            )
    luma_noise = float(np.median(errors))
    saturation = _estimate_saturation(frame_chroma, background_chroma, errors, 3 * luma_noise + 5)
    for plane in range(2):
        for index in range(sample_count):
            frame_chroma[plane, index] -= saturation * background_chroma[plane, index]
    cb_shift, cr_shift = _compute_clipped_mean(frame_chroma[0]), _compute_clipped_mean(frame_chroma[1])
    for index in range(sample_count):
        errors[index] = abs(frame_chroma[0, index] - cb_shift) + abs(frame_chroma[1, index] - cr_shift)
    return saturation, cb_shift, cr_shift, luma_noise, float(np.median(errors))


@kernel
def _compute_clipped_mean(values: Float32Array) -> float:
    """Return the mean of `values` clipped to the median +/- 2. A plain median is biased by chroma quantisation."""
    median, total = float(np.median(values)), 0.0
    for value in values:
        total += min(max(value - median, -2.0), 2.0)
    return median + total / values.size


@kernel
def _estimate_saturation(
    frame_chroma: Float32Array, background_chroma: Float32Array, errors: Float32Array, max_error: float
) -> float:
    """Return the slope of `frame_chroma` against `background_chroma`, where `errors` is under `max_error`.

    The slope is 0 in infrared mode. The regression must include an intercept: background updates use the result, and
    would diverge with any bias.
    """
    covariance = variance = 0.1 * errors.size  # This prior gives a slope of 1 in a colourless scene.
    for plane in range(2):
        inlier_count = frame_sum = background_sum = 0.0
        for index in range(errors.size):
            if errors[index] < max_error:
                inlier_count, frame_sum, background_sum = (
                    inlier_count + 1,
                    frame_sum + frame_chroma[plane, index],
                    background_sum + background_chroma[plane, index],
                )
                covariance += frame_chroma[plane, index] * background_chroma[plane, index]
                variance += background_chroma[plane, index] ** 2
        covariance, variance = (
            covariance - frame_sum * background_sum / inlier_count,
            variance - background_sum**2 / inlier_count,
        )
    # Noise biases the slope towards 0, so a value above 0.92 is rounded to 1.
    return 1.0 if covariance > 0.92 * variance else max(covariance / variance, 0.0)
