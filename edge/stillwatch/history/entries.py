"""Types that the history's reader accepts and returns."""

from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple

Verdict = Literal["yes", "no"]
"""`yes` confirms an event, and `no` marks it as false."""
Interval = Literal["hour", "day"]


@dataclass(frozen=True)
class EntryFilter:
    """Conditions that an entry must all meet. None matches any value."""

    day: date | None = None
    """Date in the site's time zone."""
    camera: str | None = None
    zone: str | None = None
    """Name of a zone or a line."""
    label: str | None = None
    kind: str | None = None
    has_alerted: bool | None = None


@dataclass(frozen=True)
class Entry:
    """One recorded event."""

    id: str
    camera: str
    kind: str
    label: str | None
    zones: tuple[str, ...]
    """Names of the event's zones and of its line."""
    summary: str
    start_time: datetime
    """Start in the site's time zone."""
    is_time_estimated: bool
    """True if the system clock was unset, so that `start_time` continues from the last known time."""
    duration_s: float | None
    """None while the event is open."""
    has_alerted: bool
    suppression_cause: str | None
    """`SuppressionReason.cause`, or None if the event alerted or had no alert decision."""
    suppression_message: str | None
    """Explanation, phrased to follow "did not alert: ". It is None only if the event alerted."""
    verdict: Verdict | None
    snapshot_path: Path | None
    clip_path: Path | None
    clip_start_s: float | None
    """Stream time of the clip's first frame, on the scale of the message's `start_s`."""
    is_media_withheld: bool
    """True if a snapshot or clip is not returned because it predates one of the camera's privacy masks."""
    message: dict[str, Any]
    """The event's latest MQTT message."""


class EntryPage(NamedTuple):
    """Entries, newest first."""

    entries: list[Entry]
    next_cursor: str | None
    """Cursor of the next page, or None on the last page."""


class FilterOptions(NamedTuple):
    """Sorted values that occur in the history, for each field of `EntryFilter`."""

    cameras: list[str]
    zones: list[str]
    labels: list[str]
    kinds: list[str]
    first_day: date | None
    last_day: date | None


class LineCounts(NamedTuple):
    """Crossings of one line by one label. Each list has a value for each interval."""

    camera: str
    name: str
    label: str
    in_counts: list[int]
    out_counts: list[int]


class ZoneCounts(NamedTuple):
    """Occupancy of one zone by one label. Each list has a value for each interval."""

    camera: str
    name: str
    label: str
    entry_counts: list[int]
    """Number of `zone_entered` events."""
    peak_counts: list[int]
    """Maximum number of simultaneous occupants."""
    occupied_s: list[float]
    """Time with at least one occupant."""
    occupant_s: list[float]
    """Sum of the time that each occupant spent. Divided by the interval's duration, it is the mean occupancy."""


class Counts(NamedTuple):
    """Counts over consecutive intervals."""

    start_times: list[datetime]
    """Start of each interval, in the site's time zone. A day has 23 or 25 hours when summer time changes."""
    lines: list[LineCounts]
    zones: list[ZoneCounts]


class HistoryStatus(NamedTuple):
    """Totals of a history."""

    size_bytes: int
    lost_count: int
    """Number of event messages that were published but not recorded. An event has two messages."""
