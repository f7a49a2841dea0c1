"""Detection of scenes in which the tracker cannot follow the foreground."""

from collections.abc import Sequence

import cv2

from stillwatch.vision.background.foreground import Foreground
from stillwatch.vision.detection.perspective import Perspective
from stillwatch.vision.geometry import Region
from stillwatch.vision.tracking import tuning
from stillwatch.vision.tracking.track import TrackRecord

CHECK_INTERVAL_S = 1.0
CROWDED_S = 10.0
"""Duration of crowding that triggers a warning."""
CROWD_COUNT = 15
"""Minimum number of people in a crowded view."""
HIDDEN_FRACTION = 0.4
"""Minimum fraction of occluded people in a crowded view."""
BODY_AREA = 0.22
"""Area of a silhouette, in heights squared."""
UNTRACKED_S = 20.0
"""Accumulated duration of person-sized motion without a track that triggers a warning."""
UNTRACKED_TIME_CONSTANT_S = 1800.0
"""Time constant with which the accumulated duration decays."""


class TrackingMonitor:
    """Timers of crowding, and of untracked figures outside `ignored_region`."""

    def __init__(self, ignored_region: Region, has_detector: bool) -> None:
        self._ignored_region = ignored_region
        self._has_detector = has_detector
        self._checked_s = -CHECK_INTERVAL_S
        self._crowded_s = self._untracked_s = 0.0

    def get_warnings(self) -> list[str]:
        """Return the reasons for which people are being missed."""
        warnings = []
        if self._crowded_s >= CROWDED_S:
            warnings.append("too crowded to track people: counts are unreliable")
        # A detector has rejected such motion, so there it is no sign of an unsuitable model.
        if self._untracked_s >= UNTRACKED_S and not self._has_detector:
            warnings.append("person-sized motion keeps giving no tracks: fit again with footage like this")
        return warnings

    def update(
        self, time_s: float, tracks: Sequence[TrackRecord], foreground: Foreground, perspective: Perspective | None
    ) -> None:
        """Accumulate the durations from one frame's `tracks` and `foreground`."""
        if time_s - self._checked_s < CHECK_INTERVAL_S:
            return
        self._checked_s = time_s
        people = [track for track in tracks if track.id and track.label == "person"]
        is_crowded = len(tracks) >= tuning.MAX_TRACK_COUNT or _is_crowded(
            people, foreground, perspective, self._has_detector
        )
        step_s = CHECK_INTERVAL_S if is_crowded and not foreground.is_blank else -CHECK_INTERVAL_S
        self._crowded_s = min(max(self._crowded_s + step_s, 0), 2 * CROWDED_S)
        if any(track.is_active for track in people):
            self._untracked_s = 0.0
            return
        self._untracked_s *= 1 - CHECK_INTERVAL_S / UNTRACKED_TIME_CONSTANT_S
        if perspective and not foreground.is_blank and self._contains_figure(foreground, perspective):
            self._untracked_s += CHECK_INTERVAL_S

    def _contains_figure(self, foreground: Foreground, perspective: Perspective) -> bool:
        """Return True if any blob is upright, and about as tall as a person there."""
        mask = cv2.threshold(cv2.pyrDown(foreground.mask), 128, 1, cv2.THRESH_BINARY)[1]
        for contour in cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
            left, top, width, height = (2 * value for value in cv2.boundingRect(contour))
            foot = left + width / 2, top + height
            is_figure = 0.6 < height / perspective.predict_search_height(*foot) < 2.5 and 0.15 < width / height < 0.8
            if is_figure and not self._ignored_region.contains_point(
                *foot, (foreground.mask.shape[1], len(foreground.mask))
            ):
                return True
        return False


def _is_crowded(
    people: Sequence[TrackRecord], foreground: Foreground, perspective: Perspective | None, has_detector: bool
) -> bool:
    hidden_count = sum(track.overlap > tuning.OCCLUSION_OVERLAP for track in people)
    if len(people) >= CROWD_COUNT and hidden_count > HIDDEN_FRACTION * len(people):
        return True
    heights = [track.height for track in people]
    if perspective:
        heights.append(perspective.typical)
    # With a detector, foreground among few people consists of rejected objects: shadows, vehicles or leaves.
    if not heights or (has_detector and len(people) < CROWD_COUNT / 2):
        return False
    body_count = foreground.area_px / (BODY_AREA * (sum(heights) / len(heights)) ** 2)
    return body_count >= max(CROWD_COUNT, 1.5 * len(people))
