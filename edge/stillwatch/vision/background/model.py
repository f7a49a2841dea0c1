"""Adaptive model of the empty scene (the behaviour paper's section 3.2.2)."""

import math
from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from stillwatch.vision.background import tuning
from stillwatch.vision.background.foreground import Foreground, Planes, compute_correlation, compute_foreground_mask
from stillwatch.vision.background.lighting import (
    BLACK_LEVEL,
    Illumination,
    Tint,
    estimate_illumination,
    merge_illumination,
)
from stillwatch.vision.background.unknown_pixels import fill_unknown_pixels
from stillwatch.vision.frame import Frame
from stillwatch.vision.geometry import Size, Xyxy, expand_box, get_longest_side, to_slices
from stillwatch.vision.kernel import Array, Float32Array, UInt8Array, kernel
from stillwatch.vision.view.check import View


class Background:
    """Running per-pixel mean and deviation of the empty scene.

    `initial_state` is uint8 (4, height, width): Y, Cb, Cr and the typical luma deviation. If `is_first_frame`, it is
    a single frame rather than a fitted background, and the learning rates start higher.
    """

    def __init__(self, initial_state: UInt8Array, person_height_px: float, is_first_frame: bool = False) -> None:
        self.size: Size = initial_state.shape[2], initial_state.shape[1]
        self._person_height_px = person_height_px
        self._absorption_delay_s = tuning.UNFITTED_ABSORPTION_DELAY_S if is_first_frame else tuning.ABSORPTION_DELAY_S
        self._age_s = 0.0 if is_first_frame else math.inf
        self._state = initial_state.astype(np.float32)
        self._previous_luma = initial_state[0].copy()
        self._unoccupied_mask = np.full(initial_state.shape[1:], 255, np.uint8)
        self._previous_unoccupied_mask = self._unoccupied_mask.copy()
        self._unknown_mask: UInt8Array | None = None
        self._last_update_s: float | None = None
        self._time_since_learning_s = 0.0
        self._time_since_merge_s = 0.0
        self._illumination: Illumination | None = None
        self.still_s = np.zeros(initial_state.shape[1:], np.float32)
        """Duration for which each pixel has been stationary foreground."""

    def compute_foreground(self, view: View) -> Foreground:
        """Return the foreground of `view` at `size`."""
        foreground = self.compute_foreground_from_planes(get_resized_planes(view.frame, self.size), view.gain)
        view.frame.clear_out_of_view(foreground.mask)
        return foreground

    def compute_foreground_from_planes(self, planes: Planes, gain: float) -> Foreground:
        """Return the foreground of `planes`, which must have `size`. `gain` is the exposure gain of their view."""
        if not self._illumination:
            fill_unknown_pixels(self._state, planes)
        illumination = estimate_illumination(
            planes, self._state, self._person_height_px, self._unoccupied_mask, previous=self._illumination
        )
        self._illumination = illumination
        thresholds = (
            max(tuning.LUMA_THRESHOLD / gain, 3 * illumination.noise_sigma[0], 3.0),
            max(tuning.CHROMA_THRESHOLD, 2.5 * illumination.noise_sigma[1]),
        )
        return Foreground(
            planes=planes,
            mask=compute_foreground_mask(planes, self._state, illumination.gain, illumination.tint, thresholds),
            background=self._state[0],
            light_gain=illumination.gain,
            gain=gain,
            still_s=self.still_s,
        )

    def update(
        self,
        foreground: Foreground,
        time_s: float,
        occupied_boxes: Iterable[Xyxy],
        protected_boxes: Sequence[Xyxy] = (),
    ) -> None:
        """Update the model from the latest `foreground`, at most once per `UPDATE_INTERVAL_S`.

        Foreground in `occupied_boxes` is excluded from the update, and that in `protected_boxes` is never absorbed.
        """
        elapsed_s = tuning.UPDATE_INTERVAL_S if self._last_update_s is None else time_s - self._last_update_s
        illumination = self._illumination
        if elapsed_s < 0.99 * tuning.UPDATE_INTERVAL_S or not illumination:
            return
        self._last_update_s = time_s
        self._unoccupied_mask[:] = 255
        for box in occupied_boxes:
            self._unoccupied_mask[to_slices(box)] = 0
        if self._unknown_mask is not None:
            self._fill_uncovered_pixels(foreground, self._unknown_mask)
        should_reset = cv2.mean(cv2.min(foreground.mask, self._unoccupied_mask))[0] > 255 * tuning.RESET_FRACTION
        luma = foreground.planes[0]
        threshold = max(tuning.LUMA_THRESHOLD / foreground.gain, 4 * illumination.noise_sigma[0])
        _update_stationary_timers(
            luma, self._previous_luma, foreground.mask, self.still_s, threshold, min(elapsed_s, 1.0)
        )
        self._previous_luma = luma.copy()
        self._time_since_learning_s += elapsed_s
        if self._time_since_learning_s < 0.99 * tuning.LEARNING_INTERVAL_S and not should_reset:
            return

        self._age_s += self._time_since_learning_s
        mean_rate = self._compute_learning_rate(tuning.MEAN_TIME_CONSTANT_S)
        deviation_rate = self._compute_learning_rate(tuning.DEVIATION_TIME_CONSTANT_S)
        self._time_since_merge_s += self._time_since_learning_s
        self._time_since_learning_s = 0.0
        still_s = self.still_s.copy() if protected_boxes else self.still_s
        for box in protected_boxes:
            still_s[to_slices(box)] = 0
        # A pixel must be unoccupied in two consecutive updates, so that one misplaced box does not absorb a person.
        unoccupied_mask = self._unoccupied_mask & self._previous_unoccupied_mask
        self._previous_unoccupied_mask = self._unoccupied_mask.copy()
        _update_state(
            planes=foreground.planes,
            mask=foreground.mask,
            unoccupied_mask=unoccupied_mask,
            still_s=still_s,
            gain=illumination.gain,
            tint=illumination.tint,
            state=self._state,
            mean_rate=mean_rate,
            deviation_rate=deviation_rate,
            absorption_delay_s=0.01 if should_reset else self._absorption_delay_s,
        )
        if self._time_since_merge_s >= tuning.MERGE_INTERVAL_S:
            self._illumination = merge_illumination(illumination, self._state)
            self._time_since_merge_s = 0.0

    def erase_object(self, luma: UInt8Array, box: Xyxy) -> None:
        """Inpaint `box` if the background contains the same object as `luma`, and refill it once it is uncovered."""
        if compute_correlation(luma, self._state[0], box) < tuning.SAME_TEXTURE_CORRELATION:
            return
        margin = 0.08 * get_longest_side(box) + 1
        rows, columns = to_slices(expand_box(box, margin))
        if self._unknown_mask is None:
            self._unknown_mask = np.zeros(luma.shape, np.uint8)
        self._unknown_mask[rows, columns] = 1
        # Each row is interpolated between its ends, since floors and walls change least horizontally.
        region = self._state[:3, rows, columns]
        weights = np.linspace(0, 1, region.shape[2], dtype=np.float32)
        region[:] = region[..., :1] * (1 - weights) + region[..., -1:] * weights

    def _compute_learning_rate(self, time_constant_s: float) -> float:
        """Return the blend factor for the time since the last learning step. The model's age caps the time constant."""
        return -math.expm1(-self._time_since_learning_s / min(time_constant_s, self._age_s + 1))

    def _fill_uncovered_pixels(self, foreground: Foreground, unknown_mask: UInt8Array) -> None:
        """Copy the unoccupied pixels of `unknown_mask` from `foreground.planes`, and clear them in the mask."""
        is_uncovered = (unknown_mask & self._unoccupied_mask).view(bool)
        luma, cb, cr = (plane[is_uncovered] for plane in foreground.planes)
        compensated_luma = (luma - np.float32(BLACK_LEVEL)) / foreground.light_gain[is_uncovered] + BLACK_LEVEL
        self._state[:3, is_uncovered] = compensated_luma, cb, cr
        unknown_mask[is_uncovered] = 0
        self._unknown_mask = unknown_mask if unknown_mask.any() else None


def get_resized_planes(frame: Frame, size: Size) -> Planes:
    """Return the Y, Cb and Cr planes of `frame` as contiguous arrays of `size`."""
    y, cb, cr = map(np.ascontiguousarray, (frame.get_luma(size), *frame.get_chroma(size)))
    return y, cb, cr


@kernel
def _update_stationary_timers(
    luma: UInt8Array,
    previous_luma: UInt8Array,
    mask: UInt8Array,
    still_s: Float32Array,
    threshold: float,
    elapsed_s: float,
) -> None:
    """Add `elapsed_s` to `still_s` for foreground pixels that changed by less than `threshold`, and reset the rest."""
    values, previous_values, mask_values, durations_s = (
        luma.ravel(),
        previous_luma.ravel(),
        mask.ravel(),
        still_s.ravel(),
    )
    for i in range(durations_s.size):
        is_stationary = (abs(np.float32(values[i]) - np.float32(previous_values[i])) < np.float32(threshold)) & (
            mask_values[i] > tuning.MAX_NOISE_MASK_VALUE
        )
        durations_s[i] = durations_s[i] + np.float32(elapsed_s) if is_stationary else np.float32(0)


@kernel
def _update_state(
    planes: Planes,
    mask: UInt8Array,
    unoccupied_mask: UInt8Array,
    still_s: Float32Array,
    gain: Array,
    tint: Tint,
    state: Float32Array,
    mean_rate: float,
    deviation_rate: float,
    absorption_delay_s: float,
) -> None:
    """Update the background `state` in place from `planes`, after compensating for `gain` and `tint`.

    An unoccupied pixel is replaced once its `still_s` reaches `absorption_delay_s`.
    """
    f32, (saturation, cb_shift, cr_shift) = np.float32, tint
    blend_rates, inverse_gain = np.empty(gain.shape[1], np.float32), np.empty(gain.shape[1], np.float32)
    for row in range(len(gain)):
        y, row_mask, is_unoccupied, row_still_s, row_gain = (
            planes[0][row],
            mask[row],
            unoccupied_mask[row],
            still_s[row],
            gain[row],
        )
        mean_y, deviation = state[0, row], state[3, row]
        for i in range(y.size):
            rate = f32(mean_rate) if row_mask[i] <= tuning.MAX_NOISE_MASK_VALUE else f32(0)
            # Background pixels in an occupied box adapt too, or they would be stale after a person's long stay.
            is_background = abs(f32(y[i]) - f32(BLACK_LEVEL) - (mean_y[i] - f32(BLACK_LEVEL)) * row_gain[i]) < f32(
                tuning.LUMA_THRESHOLD
            )
            blend_rates[i] = (
                (f32(1) if row_still_s[i] >= f32(absorption_delay_s) else rate)
                if is_unoccupied[i]
                else rate
                if is_background
                else f32(0)
            )
            inverse_gain[i] = f32(1) / row_gain[i]
        for i in range(y.size):
            error = (f32(y[i]) - f32(BLACK_LEVEL)) * inverse_gain[i] + f32(BLACK_LEVEL) - mean_y[i]
            mean_y[i] += blend_rates[i] * error
            # The error is clipped, so that an occasional passing object does not inflate the deviation.
            clipped_error = min(abs(error) * row_gain[i], f32(2) * deviation[i] + f32(3))
            deviation[i] += (clipped_error - deviation[i]) * (f32(deviation_rate) if is_unoccupied[i] else f32(0))
        for chroma, mean, shift in (
            (planes[1][row], state[1, row], cb_shift),
            (planes[2][row], state[2, row], cr_shift),
        ):
            for i in range(y.size):
                error = (f32(chroma[i]) - f32(128 + shift)) * inverse_gain[i] - (mean[i] - f32(128)) * f32(saturation)
                mean[i] += blend_rates[i] * f32(saturation) * error
