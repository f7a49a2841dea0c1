"""Queries of the history, and storage of verdicts. Any thread or process may use them while the daemon runs."""

import heapq
import json
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import date, tzinfo
from itertools import product
from pathlib import Path
from typing import Any, get_args
from zoneinfo import ZoneInfo

from stillwatch.config.schedule import to_local_time
from stillwatch.config.site import Site
from stillwatch.errors import StillwatchError
from stillwatch.history import database
from stillwatch.history.counts import compute_boundaries, get_day_range, query_counts
from stillwatch.history.database import HistoryUnavailableError
from stillwatch.history.entries import (
    Counts,
    Entry,
    EntryFilter,
    EntryPage,
    FilterOptions,
    HistoryStatus,
    Interval,
    Verdict,
)
from stillwatch.history.entry_query import SELECT_ENTRIES, create_entry
from stillwatch.mqtt.outbox.recovery import READ_ERRORS, is_corruption_error

MAX_PAGE_ENTRIES = 200
MAX_INTEGER = 2**63 - 1
CURSOR_PATTERN = re.compile(r"(-?[0-9]{1,18})_([0-9]{1,18})")
"""Pattern of a cursor: the `start_ms` and `number` of the previous page's last event."""
SELECT_PAGE_KEYS = """
SELECT start_ms, number FROM events
WHERE category = ? AND has_alerted = ? AND start_ms BETWEEN ? AND ? AND (start_ms, number) < (?, ?)
ORDER BY start_ms DESC, number DESC LIMIT ?
"""
EMPTY_FILTER = EntryFilter()


class HistoryReader:
    """Reader of the history in `directory`, which is empty if it does not exist.

    `site` supplies the time zone and the current privacy masks. Methods raise `HistoryUnavailableError` if the
    database cannot be used, and `StillwatchError` for an invalid argument.
    """

    def __init__(self, directory: Path, site: Site | None = None) -> None:
        self._directory = directory
        self._site = site

    def apply_settings(self, site: Site) -> None:
        """Use the time zone and the privacy masks of `site` from now on."""
        self._site = site

    @property
    def timezone(self) -> tzinfo | None:
        """The site's time zone. None selects the system's, as it does in `datetime`."""
        return ZoneInfo(self._timezone_name) if self._timezone_name else None

    @property
    def _timezone_name(self) -> str | None:
        return self._site.timezone if self._site else None

    def list_entries(
        self, entry_filter: EntryFilter = EMPTY_FILTER, cursor: str | None = None, limit: int = 50
    ) -> EntryPage:
        """Return up to `limit` entries that match `entry_filter`, starting after the page that returned `cursor`."""
        if not 1 <= limit <= MAX_PAGE_ENTRIES:
            raise StillwatchError(f"A page has 1 to {MAX_PAGE_ENTRIES} entries. Give another limit.")
        cursor_key = _parse_cursor(cursor)
        first_ms = -MAX_INTEGER
        last_ms = cursor_key[0]
        if entry_filter.day:
            start_time, end_time = get_day_range(entry_filter.day, self._timezone_name)
            first_ms = 1000 * start_time
            last_ms = min(last_ms, 1000 * end_time - 1)
        alert_states = (False, True) if entry_filter.has_alerted is None else (entry_filter.has_alerted,)
        with self._connect() as db:
            categories = [row["number"] for row in _select_categories(db) if _matches_category(entry_filter, row)]
            candidate_keys = (
                tuple(row)
                for index_prefix in product(categories, alert_states)
                for row in db.execute(SELECT_PAGE_KEYS, (*index_prefix, first_ms, last_ms, *cursor_key, limit + 1))
            )
            keys = heapq.nlargest(limit + 1, candidate_keys)
            entries = [
                entry for _, number in keys[:limit] for entry in self._query_entries(db, "events.number = ?", number)
            ]
        return EntryPage(entries, "{}_{}".format(*keys[limit - 1]) if len(keys) > limit else None)

    def get_entry(self, event_id: str) -> Entry | None:
        """Return the entry with `event_id`, or None."""
        with self._connect() as db:
            return next(iter(self._query_entries(db, "id = ?", _to_valid_text(event_id))), None)

    def get_attachments(self, event_id: str) -> dict[str, Any]:
        """Return the event's attachments by name."""
        with self._connect() as db:
            rows = db.execute(
                "SELECT name, value FROM attachments JOIN events ON number = event WHERE id = ?",
                (_to_valid_text(event_id),),
            )
            return {name: json.loads(value) for name, value in rows}

    def get_filter_options(self) -> FilterOptions:
        """Return the values for which a filter matches at least one entry."""
        with self._connect() as db:
            categories = _select_categories(db)
            times_ms = [
                db.execute(
                    f"SELECT {aggregate}(start_ms) FROM events WHERE category = ? AND has_alerted = ?",
                    (category["number"], has_alerted),
                ).fetchone()[0]
                for category, has_alerted, aggregate in product(categories, (False, True), ("min", "max"))
            ]
            days = [
                to_local_time(time_ms / 1000, self._timezone_name).date() for time_ms in times_ms if time_ms is not None
            ]
            return FilterOptions(
                cameras=sorted({category["camera"] for category in categories}),
                zones=sorted({zone for category in categories for zone in json.loads(category["zones"])}),
                labels=sorted({category["label"] for category in categories} - {""}),
                kinds=sorted({category["kind"] for category in categories}),
                first_day=min(days, default=None),
                last_day=max(days, default=None),
            )

    def get_counts(self, first_day: date, last_day: date, interval: Interval, camera: str | None = None) -> Counts:
        """Return the counts of `camera`, or of all cameras, for each `interval` from `first_day` to `last_day`."""
        boundaries = compute_boundaries(first_day, last_day, interval, self._timezone_name)
        with self._connect() as db:
            return query_counts(db, boundaries, self._timezone_name, camera and _to_valid_text(camera))

    def get_status(self) -> HistoryStatus:
        """Return the history's size and its number of lost messages."""
        with self._connect() as db:
            size_bytes = database.get_database_bytes(db) + database.get_media_bytes(db)
            return HistoryStatus(size_bytes, int(database.get_state(db, "lost_count") or 0))

    def set_verdict(self, event_id: str, verdict: Verdict | None) -> bool:
        """Store `verdict`, or clear the event's verdict if it is None. Return False if `event_id` is unknown."""
        if verdict not in (None, *get_args(Verdict)):
            raise StillwatchError("A verdict must be yes or no.")
        with self._connect(is_writing=True) as db:
            cursor = db.execute("UPDATE events SET verdict = ? WHERE id = ?", (verdict, _to_valid_text(event_id)))
            return cursor.rowcount > 0

    def list_verdicts(self, camera: str | None = None) -> list[Entry]:
        """Return the entries of `camera`, or of all cameras, that have a verdict, oldest first."""
        condition = "verdict IS NOT NULL AND camera = coalesce(?, camera) ORDER BY events.number"
        with self._connect() as db:
            return self._query_entries(db, condition, camera)

    @contextmanager
    def _connect(self, is_writing: bool = False) -> Iterator[sqlite3.Connection]:
        """Yield a connection that autocommits if `is_writing`, and otherwise reads one consistent state."""
        path = self._directory / database.DATABASE_NAME
        try:
            with closing(_open_database(path)) as db:
                if not is_writing:
                    db.execute("BEGIN")
                yield db
        except (*READ_ERRORS, json.JSONDecodeError) as error:
            if isinstance(error, json.JSONDecodeError) or is_corruption_error(error):
                with suppress(OSError):
                    (self._directory / database.REPAIR_REQUEST_NAME).touch()
                message = "The history is corrupt. The running daemon repairs it: try again in a minute."
            else:
                message = f"The history is unavailable ({error}). Check the disk and the permissions, and try again."
            raise HistoryUnavailableError(message) from None

    def _query_entries(self, db: sqlite3.Connection, condition: str, parameter: object) -> list[Entry]:
        rows = db.execute(f"{SELECT_ENTRIES} WHERE {condition}", (parameter,))
        return [create_entry(row, self._directory, self._site) for row in rows]


def _open_database(path: Path) -> sqlite3.Connection:
    """Return a connection to `path`, or to an empty database if `path` has no tables yet."""
    if path.exists():
        db = database.connect_database(path)
        if database.get_format_version(db):
            return db
        db.close()
    db = sqlite3.connect(":memory:", isolation_level=None)
    database.create_tables(db)
    return db


def _parse_cursor(cursor: str | None) -> tuple[int, int]:
    if cursor is None:
        return MAX_INTEGER, MAX_INTEGER
    if not (match := CURSOR_PATTERN.fullmatch(cursor)):
        raise StillwatchError("The cursor is malformed. Give the previous page's cursor, or none.")
    return int(match[1]), int(match[2])


def _to_valid_text(text: str) -> str:
    """Return `text` without the lone surrogates that JSON allows and SQLite refuses."""
    return text.encode(errors="replace").decode()


def _select_categories(db: sqlite3.Connection) -> list[sqlite3.Row]:
    query = "SELECT * FROM categories WHERE EXISTS (SELECT 1 FROM events WHERE category = categories.number)"
    return db.execute(query).fetchall()


def _matches_category(entry_filter: EntryFilter, category: sqlite3.Row) -> bool:
    return (
        entry_filter.camera in (None, category["camera"])
        and entry_filter.kind in (None, category["kind"])
        and entry_filter.label in (None, category["label"])
        and entry_filter.zone in (None, *json.loads(category["zones"]))
    )
