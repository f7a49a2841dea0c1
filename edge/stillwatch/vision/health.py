"""Detection of degraded operation while the camera's view is clear."""

import math

from stillwatch.vision.sampler import MAX_GAP_S
from stillwatch.vision.tracking.tuning import MIN_RATE_FPS

RATE_TIME_CONSTANT_S = 10.0
"""Time constant of the average frame rate, long enough that a single stall causes no warning."""
MAX_ALARM_FRACTION = 0.4
"""Maximum average fraction of time with an open anomaly. A continuous anomaly exceeds it after five minutes."""
ALARM_TIME_CONSTANT_S = 600.0
"""Time constant of that average."""
MAX_UNCHANGED_S = 600.0
"""Maximum duration of identical frames. Even an adaptive codec sends key frames, so a longer run may be a freeze."""


def is_rate_too_low(rate_fps: float, min_rate_fps: float = MIN_RATE_FPS) -> bool:
    """Return True if `rate_fps` is under 90% of `min_rate_fps`. The margin allows for measurement error."""
    return rate_fps < 0.9 * min_rate_fps


class HealthMonitor:
    """Monitor of the rate of distinct frames, the fraction of time in alarm, and the time since the image changed."""

    def __init__(self, is_tracking_people: bool) -> None:
        self._min_rate_fps = MIN_RATE_FPS if is_tracking_people else 1 / MAX_GAP_S
        self._last_update_s: float | None = None
        self._weighted_frame_count = 0.0
        self._weighted_duration_s = 0.0
        self._alarm_fraction = 0.0
        self._unchanged_duration_s = 0.0

    def mark_interruption(self) -> None:
        """Exclude the interval before the next `update` from the frame rate, since the view was interrupted."""
        self._last_update_s = None

    def update(self, time_s: float, is_new_frame: bool, last_change_s: float, is_alarming: bool) -> None:
        """Record the frame at `time_s`. `is_new_frame` is False for a repeat; a pixel changed at `last_change_s`."""
        elapsed_s = 0.0 if self._last_update_s is None else time_s - self._last_update_s
        self._last_update_s = time_s
        decay = math.exp(-elapsed_s / RATE_TIME_CONSTANT_S)
        self._weighted_frame_count *= decay
        if is_new_frame and elapsed_s > 0:
            self._weighted_frame_count += 1
        self._weighted_duration_s = self._weighted_duration_s * decay + elapsed_s
        self._alarm_fraction += (is_alarming - self._alarm_fraction) * min(elapsed_s / ALARM_TIME_CONSTANT_S, 1)
        self._unchanged_duration_s = time_s - last_change_s

    def get_warnings(self, tracking_warnings: list[str]) -> list[str]:
        """Return all warnings, with `tracking_warnings`. A low frame rate is first, since it may cause the others."""
        warnings = []
        if self._weighted_duration_s > RATE_TIME_CONSTANT_S / 3:
            rate_fps = self._weighted_frame_count / self._weighted_duration_s
            if is_rate_too_low(rate_fps, self._min_rate_fps):
                warnings.append(f"too few frames a second: give it {MIN_RATE_FPS:g} or more")
        warnings += tracking_warnings
        if self._alarm_fraction > MAX_ALARM_FRACTION:
            warnings.append("alarming constantly: fit again with footage like this")
        if self._unchanged_duration_s > MAX_UNCHANGED_S:
            warnings.append("the image has not changed at all for ten minutes, and may be frozen")
        return warnings
