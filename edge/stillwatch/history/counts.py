"""Queries of crossings and zone occupancy, by hour or by day of a time zone."""

import sqlite3
from bisect import bisect_right
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from stillwatch.config.schedule import to_local_time
from stillwatch.errors import StillwatchError
from stillwatch.history.database import COUNT_PERIOD_S
from stillwatch.history.entries import Counts, Interval, LineCounts, ZoneCounts

MAX_DAY_COUNTS = {"hour": 31, "day": 366}
"""Maximum number of days in one query, by interval."""
MIN_YEAR = 1971
MAX_YEAR = 2999
SUM_COUNTS = """
SELECT total(in_count), total(out_count), coalesce(max(peak_count), 0), total(occupied_s), total(occupant_s)
FROM counts WHERE counter = ? AND start_time >= ? AND start_time < ?
"""


def get_day_range(day: date, timezone: str | None) -> tuple[int, int]:
    """Return the Unix times at which `day` and the next day start in `timezone`, or in the system's if None."""
    if not MIN_YEAR <= day.year <= MAX_YEAR:
        raise StillwatchError(f"{day} is out of range. Give a day in the years {MIN_YEAR} to {MAX_YEAR}.")
    start_time = datetime.combine(day, time(), ZoneInfo(timezone) if timezone else None)
    return int(start_time.timestamp()), int((start_time + timedelta(days=1)).timestamp())


def compute_boundaries(first_day: date, last_day: date, interval: Interval, timezone: str | None) -> list[int]:
    """Return the Unix start time of each `interval` from `first_day` to `last_day`, and the end of the last one."""
    if interval not in MAX_DAY_COUNTS:
        raise StillwatchError("The interval of counts must be hour or day.")
    day_count = (last_day - first_day).days + 1
    if not 1 <= day_count <= MAX_DAY_COUNTS[interval]:
        raise StillwatchError(f"Counts by {interval} cover 1 to {MAX_DAY_COUNTS[interval]} days. Choose other days.")
    boundaries = []
    for day_index in range(day_count):
        start_time, end_time = get_day_range(first_day + timedelta(days=day_index), timezone)
        boundaries.append(start_time)
        if interval == "hour":
            # Some zones shift by 30 minutes for summer time, so hours are not always 3600 s apart.
            period_starts = range(start_time + COUNT_PERIOD_S, end_time, COUNT_PERIOD_S)
            boundaries += [start for start in period_starts if to_local_time(start, timezone).minute == 0]
    return [*boundaries, end_time]


def query_counts(db: sqlite3.Connection, boundaries: list[int], timezone: str | None, camera: str | None) -> Counts:
    """Return the counts between consecutive `boundaries`, for each line and zone that has any in the history."""
    counts = Counts([to_local_time(boundary, timezone) for boundary in boundaries[:-1]], [], [])
    counters = db.execute(
        "SELECT * FROM counters WHERE camera = coalesce(?, camera) "
        "AND EXISTS (SELECT 1 FROM counts WHERE counter = number) ORDER BY camera, name, label",
        (camera,),
    ).fetchall()
    for counter in counters:
        in_counts, out_counts, peak_counts, occupied_s, occupant_s = zip(
            *_sum_intervals(db, counter["number"], boundaries), strict=True
        )
        key = counter["camera"], counter["name"], counter["label"]
        if counter["shape"] == "line":
            counts.lines.append(LineCounts(*key, list(map(int, in_counts)), list(map(int, out_counts))))
        else:
            counts.zones.append(
                ZoneCounts(
                    *key,
                    entry_counts=list(map(int, in_counts)),
                    peak_counts=list(map(int, peak_counts)),
                    occupied_s=[round(duration_s, 1) for duration_s in occupied_s],
                    occupant_s=[round(duration_s, 1) for duration_s in occupant_s],
                )
            )
    return counts


def _sum_intervals(db: sqlite3.Connection, counter: int, boundaries: list[int]) -> list[tuple[float, ...]]:
    """Return the result of `SUM_COUNTS` for each interval, querying only those from the counter's first row on."""
    sums: list[tuple[float, ...]] = [(0.0,) * 5] * (len(boundaries) - 1)
    first_time = db.execute("SELECT min(start_time) FROM counts WHERE counter = ?", (counter,)).fetchone()[0]
    for index in range(max(bisect_right(boundaries, first_time) - 1, 0), len(sums)):
        sums[index] = tuple(db.execute(SUM_COUNTS, (counter, boundaries[index], boundaries[index + 1])).fetchone())
    return sums
