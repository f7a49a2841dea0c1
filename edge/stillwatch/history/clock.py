"""The retention clock, by which the history expires. It follows the system clock, except for implausible steps."""

import sqlite3
import time

from stillwatch.history.database import get_state, set_state
from stillwatch.mqtt.messages import MIN_VALID_TIMESTAMP

MAX_STEP_S = 90 * 86400.0
"""Largest step of the system clock that counts as elapsed time, such as the time for which a device was off."""


class RetentionClock:
    """Unix time plus an offset that absorbs each step over `MAX_STEP_S`. It resumes from the state stored in `db`.

    While the system clock is unset, the retention clock advances by monotonic time alone.
    """

    def __init__(self, db: sqlite3.Connection) -> None:
        self._offset_s = get_state(db, "retention_offset_s") or 0.0
        self._updated_at = time.monotonic()
        self.retention_time = get_state(db, "retention_time") or max(time.time(), MIN_VALID_TIMESTAMP)
        """Time of the latest `update_time`."""
        self.is_estimated = False
        """True while the system clock is unset."""
        self._estimated_since = 0.0
        self._correction: tuple[float, float, float] | None = None
        """Retention time of the first estimate, and the errors in seconds of its Unix and retention times."""
        self.update_time()

    def update_time(self) -> None:
        """Advance `retention_time` to the present."""
        now = time.monotonic()
        unix_time = time.time()
        expected_time = self.retention_time + now - self._updated_at
        self._updated_at = now
        if unix_time < MIN_VALID_TIMESTAMP:
            if not self.is_estimated:
                self._estimated_since = self.retention_time
            self.is_estimated = True
            self.retention_time = expected_time
            return
        step_s = unix_time + self._offset_s - expected_time
        if abs(step_s) > MAX_STEP_S:
            self._offset_s -= step_s
        self.retention_time = unix_time + self._offset_s
        if self.is_estimated:
            self._correction = self._estimated_since, step_s, self.retention_time - expected_time
        self.is_estimated = False

    def to_unix_time(self, monotonic_time: float) -> float:
        """Return the Unix time of `monotonic_time`, which is an estimate while `is_estimated`."""
        return self.retention_time - self._offset_s + monotonic_time - self._updated_at

    def save_state(self, db: sqlite3.Connection) -> None:
        """Store the state from which the next run resumes."""
        set_state(db, "retention_offset_s", self._offset_s)
        set_state(db, "retention_time", self.retention_time)

    def correct_estimates(self, db: sqlite3.Connection) -> None:
        """If the system clock has been set, correct the times that this run estimated. Then call `clear_correction`."""
        if not self._correction:
            return
        since, unix_error_s, retention_error_s = self._correction
        db.execute(
            "UPDATE events SET start_ms = start_ms + ?, retention_time = retention_time + ?, is_time_estimated = 0 "
            "WHERE is_time_estimated AND retention_time > ?",
            (round(1000 * unix_error_s), retention_error_s, since),
        )
        for table in ("media", "counts"):
            db.execute(
                f"UPDATE {table} SET retention_time = retention_time + ? WHERE retention_time > ?",
                (retention_error_s, since),
            )

    def clear_correction(self) -> None:
        """Record that the changes of `correct_estimates` have been committed."""
        self._correction = None
