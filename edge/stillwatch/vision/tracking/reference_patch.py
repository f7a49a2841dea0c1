"""Comparison of a box with its pixels at the latest detection, to distinguish a seated person from a poster."""

import cv2
import numpy as np

from stillwatch.vision.background.foreground import compute_correlation
from stillwatch.vision.geometry import Xyxy, expand_box, get_center, get_longest_side, to_slices
from stillwatch.vision.kernel import Array, UInt8Array

CHANGE_LEVELS = 10
"""Difference in grey levels above which a pixel has changed. Compression causes less."""
MIN_UNCHANGED_CORRELATION = 0.9
"""Minimum correlation of two patches of the same object, in any light."""
MIN_MOVED_CORRELATION = 0.5
"""Minimum correlation of a patch that has moved, whose background and pose have changed."""
LOCAL_FRACTION = 0.03
"""Maximum fraction of a box that a hand's movement changes."""
LOCAL_PIXEL_COUNT = 4
"""Minimum number of adjacent pixels that a hand's movement changes, at two consecutive checks."""
LOCAL_INTERVAL_S = 0.5
"""Interval between checks for articulation."""


class ReferencePatch:
    """The pixels of `box` in the grey image `luma`. If `is_certain`, a miss on the same pixels is no evidence."""

    def __init__(self, luma: UInt8Array, box: Xyxy, time_s: float, is_certain: bool) -> None:
        self.luma = self._baseline = luma
        self.box = box
        self.is_certain = is_certain
        self.is_unchanged = False
        self._checked_s = self.unchanged_s = time_s
        self._local_changes: Array | None = None

    def compare(self, luma: UInt8Array, time_s: float) -> None:
        """Set `is_unchanged` and `unchanged_s` from the same box in `luma`."""
        self.is_unchanged = compute_correlation(self.luma, luma, self.box) > MIN_UNCHANGED_CORRELATION
        if self.is_unchanged:
            self.unchanged_s = time_s

    def is_found_at(self, luma: UInt8Array, center: tuple[float, float]) -> bool:
        """Return True if the patch's interior matches `luma` around `center`, and better than at its own position.

        Optical flow carries the box of a poster off with a passer-by, but the poster's pattern stays.
        """
        size = max(round(0.6 * (self.box[2] - self.box[0])), 3), max(round(0.7 * (self.box[3] - self.box[1])), 3)
        pattern = cv2.getRectSubPix(self.luma, size, get_center(self.box))
        displaced_score, stationary_score = (
            cv2.matchTemplate(cv2.getRectSubPix(luma, size, point), pattern, cv2.TM_CCOEFF_NORMED)[0, 0]
            for point in (center, get_center(self.box))
        )
        return bool(displaced_score > max(MIN_MOVED_CORRELATION, stationary_score + 0.1))

    def detect_articulation(self, luma: UInt8Array, time_s: float) -> bool:
        """Return True if part of the box has moved by itself. Light, weather and passers-by do not count."""
        region = to_slices(self.box)
        if time_s - self._checked_s < LOCAL_INTERVAL_S or not luma[region].size:
            return False
        self._checked_s = time_s
        difference = self._baseline[region].astype(np.float32) - luma[region]
        # A shaking camera leaves a shift of a fraction of a pixel, which changes every edge.
        contrast = cv2.morphologyEx(self._baseline[region], cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
        changes = (np.abs(difference) > np.maximum(contrast / 7, CHANGE_LEVELS)).view(np.uint8)
        changed_fraction = cv2.mean(changes)[0]
        if changed_fraction > 0.02 and self._has_displaced_part(luma):
            return True
        if changed_fraction >= LOCAL_FRACTION or abs(difference.mean()) >= CHANGE_LEVELS / 8:
            self._local_changes = None
            if self._has_changed_surroundings(luma):
                self._baseline = luma
                return False
            return changed_fraction > 0.16 and not self.is_unchanged
        previous_changes = self._local_changes
        self._local_changes = changes
        if previous_changes is None:
            return False
        persistent_changes = (previous_changes & changes)[1:-1, 1:-1]
        return bool(
            persistent_changes.size
            and cv2.boxFilter(persistent_changes, -1, (5, 5), normalize=False).max() >= LOCAL_PIXEL_COUNT
        )

    def _has_changed_surroundings(self, luma: UInt8Array) -> bool:
        """Return True if a band around the box, beyond the reach of an elbow, has changed."""
        regions = (to_slices(expand_box(self.box, fraction * get_longest_side(self.box))) for fraction in (0.15, 0.4))
        inner, outer = (cv2.absdiff(self._baseline[region], luma[region]) > CHANGE_LEVELS for region in regions)
        return bool(outer.sum() - inner.sum() >= LOCAL_FRACTION * (outer.size - inner.size))

    def _has_displaced_part(self, luma: UInt8Array) -> bool:
        """Return True if some block of the patch matches `luma` much better nearby than at its own position."""
        side = max(get_longest_side(self.box) / 5, 5.0)
        for top in np.arange(self.box[1], self.box[3] - side / 2, side).tolist():
            for left in np.arange(self.box[0], self.box[2] - side / 2, side).tolist():
                block = left, top, left + side, top + side
                mismatch = 1 - compute_correlation(self.luma, luma, block)
                pattern = self.luma[to_slices(block)]
                if mismatch < 0.15 or pattern.size < 16 or pattern.std() < 0.6 * CHANGE_LEVELS:
                    continue
                best_score = cv2.matchTemplate(
                    luma[to_slices(expand_box(block, side / 2))], pattern, cv2.TM_CCOEFF_NORMED
                ).max()
                if best_score > 0.85 and mismatch > 0.15 + 2 * (1 - best_score):
                    return True
        return False
