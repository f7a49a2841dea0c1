"""Repair of a source's timestamps, so that frame times are monotonic and do not drift."""

import math
import statistics
from collections import deque

ASSUMED_FPS = 25
"""Frame rate of a stream that declares none. It equals FFmpeg's default."""
JUMP_THRESHOLD_S = 5.0
"""Minimum backward step, or forward step beyond the elapsed real time, that is a discontinuity rather than jitter."""
SETTLING_FRAME_COUNT = 8
"""Number of consecutive frames after which a timestamp offset is considered permanent."""
SLEW_RATE = 0.9
"""Relative rate of the output time while it is ahead of the timestamps.

The resulting speed error is too small for any rule to classify walking as running.
"""
MIN_STEP_S = 1e-4
"""Minimum interval between frames, so that their timestamps are distinct in a container's time base."""
WINDOW_SIZE = 50
"""Number of timestamps used to estimate the frame period."""
MAX_LAG = 6
"""Maximum index distance between the timestamp pairs used to estimate the frame period."""


class Timeline:
    """Mapping from a source's timestamps to seconds since its first frame.

    Valid timestamps are followed exactly. A missing, repeated or backward timestamp advances the time by one frame
    period, and the excess is subtracted from subsequent frames, so that errors do not accumulate.
    """

    def __init__(self, period_s: float) -> None:
        self._declared_period_s = period_s
        self._time_s = -period_s
        self._samples: deque[tuple[int, float]] = deque(maxlen=WINDOW_SIZE)
        """Frame number and timestamp of the most recent frames, excluding repeated timestamps."""
        self._frame_count = 0
        self._outlier_count = 0
        self._regular_step_count = 0
        self._offset_s = 0.0
        self._is_ahead = False
        self._anchor = (1, 0.0)
        """Number and time of the last frame up to which the timestamps were regular."""

    @property
    def period_s(self) -> float:
        """Median slope of the recent timestamps (Theil-Sen estimator), which is robust to outliers and gaps."""
        samples = list(self._samples)
        pairs = (pair for lag in range(1, MAX_LAG + 1) for pair in zip(samples, samples[lag:], strict=False))
        slopes = [
            (end_s - start_s) / (end_number - start_number) for (start_number, start_s), (end_number, end_s) in pairs
        ]
        period_s = statistics.median(slopes) if len(samples) >= 4 else 0
        return period_s if MIN_STEP_S < period_s < JUMP_THRESHOLD_S else self._declared_period_s

    def assign_time(self, timestamp_s: float | None, max_step_s: float = math.inf) -> float:
        """Return the time of the next frame, given its `timestamp_s`. A step above `max_step_s` is an outlier."""
        self._frame_count += 1
        if timestamp_s is None or (self._samples and timestamp_s == self._samples[-1][1]):
            self._time_s += self.period_s
            self._is_ahead = True
        else:
            self._samples.append((self._frame_count, timestamp_s))
            self._time_s += self._compute_step_s(timestamp_s, max_step_s)
        return round(self._time_s, 6)

    def _compute_step_s(self, timestamp_s: float, max_step_s: float) -> float:
        """Return the time step for `timestamp_s`, and update the offset and the anchor."""
        step_s = timestamp_s + self._offset_s - self._time_s
        self._outlier_count = 0 if -JUMP_THRESHOLD_S < step_s <= max_step_s else self._outlier_count + 1
        if len(self._samples) == 1 or self._outlier_count:
            step_s = self.period_s
            if len(self._samples) == 1 or self._outlier_count >= SETTLING_FRAME_COUNT:
                self._offset_s = self._time_s + step_s - timestamp_s
                self._outlier_count = 0
                self._anchor = self._frame_count, self._time_s + step_s
            return step_s
        self._update_regular_step_count()
        is_settled = self._regular_step_count >= SETTLING_FRAME_COUNT
        if step_s < MIN_STEP_S or self._is_ahead:
            period_s = self.period_s
            if is_settled:
                # The source's clock was set back, by its lag behind the time extrapolated from the anchor.
                anchor_number, anchor_s = self._anchor
                extrapolated_step_s = anchor_s + (self._frame_count - anchor_number) * period_s - self._time_s
                correction_s = max(min(extrapolated_step_s, period_s / SLEW_RATE**SETTLING_FRAME_COUNT) - step_s, 0)
                self._offset_s += correction_s
                step_s += correction_s
            min_step_s = SLEW_RATE * period_s if self._is_ahead else period_s
            self._is_ahead = step_s < min_step_s
            step_s = max(step_s, min_step_s)
        if is_settled:
            self._anchor = self._frame_count, timestamp_s + self._offset_s
        return step_s

    def _update_regular_step_count(self) -> None:
        """Count the consecutive timestamp steps that are within a factor of 1.5 of the preceding step."""
        if len(self._samples) >= 3:
            previous_step_s = self._samples[-2][1] - self._samples[-3][1]
            step_s = self._samples[-1][1] - self._samples[-2][1]
            is_regular = previous_step_s / 1.5 < step_s < previous_step_s * 1.5
            self._regular_step_count = self._regular_step_count + 1 if is_regular else 0
