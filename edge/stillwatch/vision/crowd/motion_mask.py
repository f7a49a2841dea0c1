"""Mask of solid objects' motion, which excludes lighting changes, precipitation, noise and stream corruption."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from stillwatch.vision.background.lighting import BLACK_LEVEL
from stillwatch.vision.crowd import tuning
from stillwatch.vision.geometry import Size
from stillwatch.vision.kernel import Array, Float32Array, UInt8Array, kernel
from stillwatch.vision.view.check import View
from stillwatch.vision.view.tuning import STANDARD_LUMA

# Structuring elements.
_OPENING_ELEMENT = np.ones((5, 5), np.uint8)
_SOLID_DILATION_ELEMENT = np.ones((9, 9), np.uint8)
_GLARE_DILATION_ELEMENT = np.ones((13, 13), np.uint8)


class FrameLayers(NamedTuple):
    """Frame split into low-frequency `light` and high-frequency `detail`."""

    luma: UInt8Array
    light: Array
    detail: Float32Array
    """`luma` minus `light`, at the standard exposure."""


class MotionMask:
    """Stateful change detection, which records the recent changed area, glare positions and precipitation."""

    def __init__(self, size: Size, light_px: int, min_change: float) -> None:
        self._size = size
        self._light_px = light_px
        self._min_change = min_change
        self._changed_fraction = 1.0
        self._mean_particle_fraction = 0.0
        self._precipitation_check_s = -math.inf
        self._previous_luma: UInt8Array | None = None
        self._peak_luma = np.full((size[1] // 2, size[0] // 2), 255, np.float32)
        self._glare_times_s = np.full(self._peak_luma.shape, -math.inf)
        self._latest_glare_s = -math.inf
        self.has_precipitation = False

    def request_precipitation_check(self) -> None:
        """Check for precipitation at the next frame, in case its onset is the cause of a raised anomaly score."""
        if not self.has_precipitation:
            self._precipitation_check_s = -math.inf

    def split_layers(self, view: View) -> FrameLayers:
        """Split `view` into light and detail. During precipitation, thin bright structures are removed first."""
        luma = view.frame.get_luma(self._size)
        if self._previous_luma is None:
            self._peak_luma[:] = luma[::2, ::2]
        elif view.frame.time_s - self._precipitation_check_s >= tuning.PRECIPITATION_CHECK_INTERVAL_S:
            particle_fraction = _compute_particle_fraction(self._previous_luma, luma, view.noise_sigma)
            self._update_precipitation(particle_fraction, view.frame.time_s)
        self._previous_luma = luma
        if self.has_precipitation:
            luma = _remove_thin_structures(luma)
        light = cv2.blur(luma, (self._light_px, self._light_px))
        detail = cv2.addWeighted(luma, view.gain, light, -view.gain, 0, dtype=cv2.CV_32F)
        return FrameLayers(luma, light, np.asarray(detail, np.float32))

    def compute_mask(self, previous_layers: FrameLayers, layers: FrameLayers, view: View) -> Array | None:
        """Return the half-size mask of motion from `previous_layers` to `layers`, or None if empty or unreliable."""
        change = cv2.pyrDown(_compute_change(*previous_layers, layers.light, layers.detail, view.gain))
        min_change = self._min_change * (1.5 if self.has_precipitation else 1.0)
        change_mask = change > max(min_change, tuning.NOISE_CHANGE_FACTOR * view.noise_sigma * view.gain)
        view.frame.clear_out_of_view(change_mask)
        min_glare_luma = max(tuning.GLARE_LUMA, 1.5 * STANDARD_LUMA / view.gain)
        glare_mask, has_glare = _detect_glare(
            self._peak_luma, layers.luma, view.frame.luma, min_glare_luma, *view.frame.shift
        )
        time_s = view.frame.time_s
        if has_glare:
            self._glare_times_s[cv2.dilate(glare_mask, _GLARE_DILATION_ELEMENT) > 0] = time_s
            self._latest_glare_s = time_s
        if time_s - self._latest_glare_s < tuning.GLARE_S:
            change_mask &= self._glare_times_s < time_s - tuning.GLARE_S
        changed_fraction = np.count_nonzero(change_mask) / change_mask.size
        if view.is_disturbed or changed_fraction > tuning.JUMP_FACTOR * self._changed_fraction + tuning.JUMP_FRACTION:
            self._changed_fraction = tuning.JUMP_LIMIT_GROWTH * self._changed_fraction + 0.003
            return None
        self._changed_fraction = changed_fraction
        return change_mask if changed_fraction else None

    def _update_precipitation(self, particle_fraction: float, time_s: float) -> None:
        """Update `has_precipitation` from a new `particle_fraction`, with hysteresis."""
        capped_fraction = min(particle_fraction, 5 * tuning.PRECIPITATION_START_FRACTION)
        self._mean_particle_fraction += (capped_fraction - self._mean_particle_fraction) / 4
        # A possible onset leaves the check time unchanged, so that the next frame is checked too.
        if self.has_precipitation or particle_fraction < tuning.PRECIPITATION_START_FRACTION:
            self._precipitation_check_s = time_s
        threshold = tuning.PRECIPITATION_END_FRACTION if self.has_precipitation else tuning.PRECIPITATION_START_FRACTION
        self.has_precipitation = self._mean_particle_fraction > threshold


def _remove_thin_structures(luma: UInt8Array) -> UInt8Array:
    """Return `luma` without bright structures thinner than a person, such as rain, snow and webs."""
    return np.asarray(cv2.morphologyEx(luma, cv2.MORPH_OPEN, _OPENING_ELEMENT), np.uint8)


def _compute_particle_fraction(previous_luma: UInt8Array, luma: UInt8Array, noise_sigma: float) -> float:
    """Return the fraction of pixels that changed from `previous_luma` to `luma` away from any solid object's motion."""
    change_mask = cv2.absdiff(previous_luma, luma) > 15 + 2 * noise_sigma
    if not change_mask.any():
        return 0.0
    solid_change = cv2.absdiff(_remove_thin_structures(previous_luma), _remove_thin_structures(luma))
    solid_mask = cv2.dilate((solid_change > 8 + noise_sigma).view(np.uint8), _SOLID_DILATION_ELEMENT)
    return float(np.count_nonzero(change_mask > solid_mask) / change_mask.size)


@kernel
def _compute_change(
    previous_luma: UInt8Array,
    previous_light: Array,
    previous_detail: Float32Array,
    light: Array,
    detail: Float32Array,
    gain: float,
) -> Float32Array:
    """Return the absolute change in detail per pixel: the minimum with and without compensation for the local light."""
    float32 = np.float32
    flat_previous_detail = previous_detail.ravel()
    flat_detail = detail.ravel()
    flat_previous_light = previous_light.ravel()
    flat_light = light.ravel()
    flat_previous_luma = previous_luma.ravel()
    change = np.empty(previous_detail.size, np.float32)
    for i in range(change.size):
        expected_detail = (
            (float32(flat_previous_luma[i]) - float32(flat_previous_light[i]))
            * float32(gain)
            * max(float32(flat_light[i]) - float32(BLACK_LEVEL), float32(4))
            / max(float32(flat_previous_light[i]) - float32(BLACK_LEVEL), float32(4))
        )
        change[i] = min(abs(flat_detail[i] - flat_previous_detail[i]), abs(flat_detail[i] - expected_detail))
    return change.reshape(previous_detail.shape)


@kernel
def _detect_glare(
    peak_luma: Float32Array, luma: UInt8Array, source_luma: UInt8Array, min_luma: float, shift_x: float, shift_y: float
) -> tuple[UInt8Array, bool]:
    """Update `peak_luma` in place, and return the half-size mask of glare and whether it is non-empty.

    Blur is tested in the full-resolution `source_luma`, which is offset by `shift_x` and `shift_y` in image fractions.
    """
    height, width = luma.shape
    glare_mask = np.zeros((height // 2, width // 2), np.uint8)
    has_glare = False
    step = max(source_luma.shape[1] // 300, 1)
    for y in range(0, height, 2):
        for x in range(0, width, 2):
            is_sudden = luma[y, x] > peak_luma[y // 2, x // 2] + tuning.GLARE_STEP
            peak_luma[y // 2, x // 2] += (
                4 * tuning.GLARE_FADE if is_sudden else max(luma[y, x] - peak_luma[y // 2, x // 2], -tuning.GLARE_FADE)
            )
            if is_sudden and luma[y, x] > min_luma:
                column = int((x / width + shift_x) * source_luma.shape[1])
                row = int((y / height + shift_y) * source_luma.shape[0])
                if 0 <= row < source_luma.shape[0] and 0 <= column < source_luma.shape[1]:
                    is_glare = _is_blurred(source_luma[row], column, step) and _is_blurred(
                        source_luma[:, column], row, step
                    )
                    glare_mask[y // 2, x // 2] = is_glare
                    has_glare = has_glare or is_glare
    return glare_mask, has_glare


@kernel
def _is_blurred(profile: UInt8Array, center: int, step: int) -> bool:
    """Return True if the second difference of `profile` is within `GLARE_CURVATURE` in the bright area at `center`."""
    for signed_step in (-step, step):
        for index in range(center, center + 12 * signed_step, signed_step):
            if (
                not step <= index < len(profile) - step
                or profile[index] < np.int32(profile[center]) - 2 * tuning.GLARE_STEP
            ):
                break
            curvature = np.int32(profile[index - step]) + np.int32(profile[index + step]) - 2 * np.int32(profile[index])
            if abs(curvature) > tuning.GLARE_CURVATURE:
                return False
    return True
