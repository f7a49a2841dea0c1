"""Detection of repeated frames and frozen streams, as distinct from a static scene."""

import math
from collections import deque
from collections.abc import Callable, Sequence

import cv2
import numpy as np

from stillwatch.vision.kernel import Array, UInt8Array
from stillwatch.vision.view import tuning


class FreezeDetector:
    """Detector of duplicate frames, based on the differences between consecutive luma thumbnails."""

    def __init__(self) -> None:
        self._previous_image: UInt8Array | None = None
        self._differences: deque[Array] = deque(maxlen=3)
        self._moving_pixel_count = 0
        self._repeated_image: UInt8Array | None = None
        self._live_frame_fraction = 0.0
        self._last_distinct_s = 0.0
        self.is_repeat = False
        """True if the latest frame is a duplicate, within `MAX_REPEAT_S` of the original."""
        self.is_frozen = False
        """True if duplicates have continued for longer than `MAX_REPEAT_S` after motion stopped abruptly."""
        self.noise_sigma = 0.0
        """Standard deviation of a pixel between consecutive frames, in grey levels."""
        self.last_change_s = -math.inf
        """Time of the latest frame in which any pixel changed."""

    def is_unchanged(self, image: UInt8Array) -> bool:
        """Return True if the latest `update` found no motion, and `image` differs from its image only by noise."""
        if self._previous_image is None or self._repeated_image is not None or self._moving_pixel_count:
            return False
        max_difference = cv2.norm(image, self._previous_image, cv2.NORM_INF)
        return bool(max_difference <= tuning.MOTION_THRESHOLD / 2 + 4 * self.noise_sigma)

    def update(self, image: UInt8Array, time_s: float, compute_backgrounds: Callable[[], Sequence[UInt8Array]]) -> None:
        """Process the thumbnail `image`. `compute_backgrounds` returns images of the empty scene, on demand."""
        previous_image = self._previous_image
        self._previous_image = image
        if previous_image is None:
            self.last_change_s = time_s
            return
        difference = cv2.absdiff(image, previous_image)
        changed_fraction = cv2.countNonZero(difference) / difference.size
        if changed_fraction:
            self.last_change_s = time_s
        moving_pixel_count = _count_moving_pixels(
            difference if self._repeated_image is None else cv2.absdiff(image, self._repeated_image)
        )
        max_repeat_pixel_count = max(tuning.MAX_REPEAT_MOTION_RATIO * self._moving_pixel_count, 2)
        if self._moving_pixel_count >= tuning.MIN_MOVED_PX and moving_pixel_count <= max_repeat_pixel_count:
            if self._repeated_image is None:
                self._repeated_image = previous_image.copy()
                self._live_frame_fraction = 0.0
                margin = tuning.EXIT_MARGIN_PX
                interior_difference = self._differences[-1][margin:-margin, margin:-margin]
                self.is_repeat = _count_moving_pixels(interior_difference) > self._moving_pixel_count / 4
            # An encoder refines a frozen image for a few frames and at key frames; a live sensor changes every frame.
            is_live = changed_fraction > tuning.LIVE_PIXEL_FRACTION
            self._live_frame_fraction += (is_live - self._live_frame_fraction) * 0.08
            if self.is_repeat and time_s - self._last_distinct_s > tuning.MAX_REPEAT_S:
                self.is_repeat = False
                self.is_frozen = self._has_stopped_abruptly(self._repeated_image, compute_backgrounds())
            if self.is_repeat or (self.is_frozen and self._live_frame_fraction < 0.8):
                return
        self._repeated_image = None
        self.is_repeat = False
        self.is_frozen = False
        self._moving_pixel_count = moving_pixel_count
        self._last_distinct_s = time_s
        self._differences.append(difference)
        median_difference = float(np.sort(difference[2::8, 2::8], axis=None)[150])
        # The median of an absolute normal deviate is 0.67 of its standard deviation.
        self.noise_sigma += (median_difference / 0.67 - self.noise_sigma) * 0.3

    def _has_stopped_abruptly(self, repeated_image: UInt8Array, backgrounds: Sequence[UInt8Array]) -> bool:
        """Return True if motion stopped within one frame while the moving object was still in `repeated_image`.

        Adaptive codecs also repeat a static scene, but only after the object has left or has gradually stopped.
        """
        if len(self._differences) < 3:
            return False
        if sum(_count_moving_pixels(difference) >= tuning.MIN_MOVED_PX for difference in self._differences) < 2:
            return False
        motion_mask = self._differences[-1] > tuning.MOTION_THRESHOLD
        for background in backgrounds:
            gain = np.median(repeated_image) / max(float(np.median(background)), 1)
            errors = np.abs(repeated_image[motion_mask] - background[motion_mask] * gain)
            if np.count_nonzero(errors > tuning.MOTION_THRESHOLD) <= 0.25 * len(errors):
                return False
        dilated_mask = cv2.dilate(motion_mask.view(np.uint8), np.ones((17, 17), np.uint8))
        static_mask = dilated_mask == 0
        noisy_pixel_count = max(np.count_nonzero(difference[static_mask]) for difference in self._differences)
        has_sensor_noise = noisy_pixel_count >= tuning.NOISY_PIXEL_FRACTION * static_mask.sum()
        return bool(has_sensor_noise or cv2.connectedComponents(dilated_mask)[0] > tuning.MIN_MOVING_OBJECT_COUNT)


def _count_moving_pixels(difference: Array) -> int:
    return cv2.countNonZero(cv2.threshold(difference, tuning.MOTION_THRESHOLD, 1, cv2.THRESH_BINARY)[1])
