"""Replacement of a corrupt database with a new one that has its readable rows."""

import json
import logging
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from stillwatch.history.database import add_lost_count, begin_transaction, connect_database
from stillwatch.history.store import get_or_create_category
from stillwatch.mqtt.outbox.recovery import READ_ERRORS, is_corruption_error

log = logging.getLogger(__name__)

KEY_COLUMNS = {
    "state": ["rowid"],
    "media": ["number"],
    "events": ["number"],
    "attachments": ["rowid"],
    "counters": ["number"],
    "counts": ["counter", "start_time"],
}
"""Storage order of each table that is copied. `categories` is derived again from the events' messages."""
CLEANUP_STATEMENTS = (
    "DELETE FROM media WHERE NOT json_valid(masks)",
    "UPDATE events SET snapshot = NULL WHERE snapshot NOT IN (SELECT number FROM media) AND snapshot IS NOT NULL",
    "UPDATE events SET clip = NULL WHERE clip NOT IN (SELECT number FROM media) AND clip IS NOT NULL",
    "DELETE FROM attachments WHERE event NOT IN (SELECT number FROM events) OR NOT json_valid(value)",
    "DELETE FROM counts WHERE counter NOT IN (SELECT number FROM counters)",
)
"""Statements that remove malformed JSON, and references to rows that were not copied."""


def rebuild_database(path: Path) -> None:
    """Replace the database at `path` with its readable rows, and count the other events as lost."""
    new_path = path.with_suffix(".new")
    for stale_path in (new_path, Path(f"{new_path}-journal")):
        stale_path.unlink(missing_ok=True)
    try:
        with closing(connect_database(new_path, should_create=True)) as new_db, begin_transaction(new_db):
            lost_count = _copy_tables(path, new_db)
            add_lost_count(new_db, 2 * (lost_count or 0))
        for suffix in ("-wal", "-shm"):
            Path(f"{path}{suffix}").unlink(missing_ok=True)
        new_path.replace(path)
    finally:
        new_path.unlink(missing_ok=True)
    loss_description = "an unknown number of" if lost_count is None else lost_count
    log.error("%s was corrupt. It has been rebuilt, and %s events are lost. Check the disk.", path, loss_description)


def _copy_tables(path: Path, new_db: sqlite3.Connection) -> int | None:
    """Copy the readable rows at `path` to `new_db`. Return the number of events not copied, or None if unknown."""
    with ExitStack() as stack:
        try:
            db = stack.enter_context(closing(connect_database(path)))
        except READ_ERRORS as error:
            if not is_corruption_error(error):
                raise
            return None
        # With this setting, SQLite reads a file that is shorter than its header states.
        db.execute("PRAGMA writable_schema = ON")
        for table, key_columns in KEY_COLUMNS.items():
            # A scan stops at the first corrupt page, so a second scan starts from the other end.
            for direction in ("ASC", "DESC"):
                order = ", ".join(f"{column} {direction}" for column in key_columns)
                for row in _iter_rows(db, f"SELECT * FROM {table} ORDER BY {order}"):
                    _insert_row(new_db, table, dict(row))
        for statement in CLEANUP_STATEMENTS:
            new_db.execute(statement)
        copied_count = new_db.execute("SELECT count(*) FROM events").fetchone()[0]
        # The count is read from an index, which is usually intact when the table is not.
        return next((max(row[0] - copied_count, 0) for row in _iter_rows(db, "SELECT count(*) FROM events")), None)


def _iter_rows(db: sqlite3.Connection, query: str) -> Iterator[sqlite3.Row]:
    """Yield the rows of `query` up to the first corrupt one."""
    try:
        yield from db.execute(query)
    except READ_ERRORS as error:
        if "locked" in str(error):
            raise


def _insert_row(db: sqlite3.Connection, table: str, values: dict[str, Any]) -> None:
    """Insert `values`, unless the row is a duplicate or malformed."""
    with suppress(ValueError, TypeError, KeyError, sqlite3.IntegrityError):
        if table == "events":
            values["category"] = get_or_create_category(db, json.loads(values["message"]))
        db.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(values))})", list(values.values()))
