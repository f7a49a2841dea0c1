"""Recent positions of every track, as rows of one array."""

from collections.abc import Sequence

import numpy as np

from stillwatch.vision.behaviour import tuning
from stillwatch.vision.behaviour.velocity import SpeedGrid, compute_distance_strides
from stillwatch.vision.kernel import Array, kernel

TIME, ID, X, FOOT_Y, HEIGHT, IS_DETECTED = range(6)
"""Column indices of a history row."""


class TrackHistory:
    """Buffer with one row per track and frame, in time order, that retains at least the last `span_s` seconds."""

    def __init__(self, span_s: float) -> None:
        self._span_s = span_s
        self._rows = np.empty((512, 6))
        self._row_count = 0

    def add_rows(self, rows: Sequence[Sequence[float]] | Array) -> None:
        """Append the `rows` of one frame, dropping expired rows if the buffer is full."""
        if self._row_count + len(rows) > len(self._rows):
            retained_rows = get_rows_since(self.rows, rows[0][TIME] - self._span_s)
            self._rows = np.concatenate([retained_rows, np.empty((len(retained_rows) + len(rows) + 512, 6))])
            self._row_count = len(retained_rows)
        if len(rows):
            self._rows[self._row_count : self._row_count + len(rows)] = rows
            self._row_count += len(rows)

    @property
    def rows(self) -> Array:
        """View of the stored rows, float64 (n, 6)."""
        return self._rows[: self._row_count]


@kernel
def get_rows_since(rows: Array, time_s: float) -> Array:
    """Return the `rows` at or after `time_s`."""
    start_index = len(rows)
    while start_index and rows[start_index - 1, TIME] >= time_s:
        start_index -= 1
    return rows[start_index:]


@kernel
def get_trajectory(rows: Array, track_id: int, time_s: float) -> Array:
    """Return the `rows` of `track_id` at or after `time_s`."""
    recent_rows = get_rows_since(rows, time_s)
    return np.asarray(recent_rows[recent_rows[:, ID] == track_id])


@kernel
def is_continuous(rows: Array, speed_grid: SpeedGrid) -> bool:
    """Return True if the trajectory `rows` is mostly detected and has no jump that indicates an identity switch."""
    for row in range(1, len(rows)):
        step_strides = compute_distance_strides(
            speed_grid, rows[row - 1, X], rows[row - 1, FOOT_Y], rows[row, X], rows[row, FOOT_Y]
        )
        if step_strides > 0.25 + tuning.MAX_SPEED_PACES * min(rows[row, TIME] - rows[row - 1, TIME], 0.2):
            return False
    return bool(rows[:, IS_DETECTED].mean() >= tuning.MIN_DETECTED_FRACTION)
