"""Stored format of the history's database, and connections to it. docs/history.md describes each column."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stillwatch.errors import StillwatchError

FORMAT_VERSION = 1
DATABASE_NAME = "history.sqlite"
MEDIA_DIRECTORY_NAME = "media"
REPAIR_REQUEST_NAME = "repair"
"""Name of the empty file with which a reader reports corruption to the recorder."""
BUSY_TIMEOUT_S = 5.0
MAX_WAL_BYTES = 1_000_000
"""Size at which the write-ahead log is checkpointed, and to which it is truncated."""
PAGE_BYTES = 4096
COUNT_PERIOD_S = 900
"""Duration of a row of `counts`. Every UTC offset is a multiple of it, so the rows suit any time zone."""
SCHEMA = f"""
CREATE TABLE state (key TEXT PRIMARY KEY, value NOT NULL);
CREATE TABLE categories (
    number INTEGER PRIMARY KEY,
    camera TEXT NOT NULL,
    kind TEXT NOT NULL,
    label TEXT NOT NULL,
    zones TEXT NOT NULL,
    UNIQUE (camera, kind, label, zones)
);
CREATE TABLE media (
    number INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    size_bytes INTEGER NOT NULL,
    retention_time REAL NOT NULL,
    masks TEXT NOT NULL
);
CREATE TABLE events (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    category INTEGER NOT NULL REFERENCES categories,
    start_ms INTEGER NOT NULL,
    is_time_estimated INTEGER NOT NULL,
    retention_time REAL NOT NULL,
    is_open INTEGER NOT NULL,
    has_alerted INTEGER NOT NULL DEFAULT 0,
    suppression_cause TEXT,
    suppression_message TEXT,
    verdict TEXT,
    snapshot INTEGER REFERENCES media ON DELETE SET NULL,
    clip INTEGER REFERENCES media ON DELETE SET NULL,
    clip_start_s REAL,
    summary TEXT NOT NULL,
    message TEXT NOT NULL
);
CREATE INDEX events_by_category ON events (category, has_alerted, start_ms);
CREATE INDEX events_by_snapshot ON events (snapshot) WHERE snapshot IS NOT NULL;
CREATE INDEX events_by_clip ON events (clip) WHERE clip IS NOT NULL;
CREATE INDEX events_with_verdict ON events (number) WHERE verdict IS NOT NULL;
CREATE INDEX events_with_estimated_time ON events (number) WHERE is_time_estimated;
CREATE INDEX open_events ON events (number) WHERE is_open;
CREATE TABLE attachments (
    event INTEGER NOT NULL REFERENCES events ON DELETE CASCADE,
    name TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (event, name)
);
CREATE TABLE counters (
    number INTEGER PRIMARY KEY,
    camera TEXT NOT NULL,
    shape TEXT NOT NULL,
    name TEXT NOT NULL,
    label TEXT NOT NULL,
    UNIQUE (camera, shape, name, label)
);
CREATE TABLE counts (
    counter INTEGER NOT NULL REFERENCES counters,
    start_time INTEGER NOT NULL,
    retention_time REAL NOT NULL,
    in_count INTEGER NOT NULL,
    out_count INTEGER NOT NULL,
    peak_count INTEGER NOT NULL,
    occupied_s REAL NOT NULL,
    occupant_s REAL NOT NULL,
    PRIMARY KEY (counter, start_time)
) WITHOUT ROWID;
CREATE INDEX counts_by_retention_time ON counts (retention_time);
PRAGMA user_version = {FORMAT_VERSION};
"""
"""Script that creates the tables.

A filter selects rows of the small `categories` table, so one index of `events` serves every combination of filters.
"""
WRITER_PRAGMAS = f"""
PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON;
PRAGMA wal_autocheckpoint = {MAX_WAL_BYTES // PAGE_BYTES}; PRAGMA journal_size_limit = {MAX_WAL_BYTES};
"""
"""Settings of the recorder. A power failure may lose the last transactions, which `seq` then reveals."""


class HistoryUnavailableError(StillwatchError):
    """The history's database is corrupt, locked, unwritable or of a newer format."""


def connect_database(path: Path, should_create: bool = False) -> sqlite3.Connection:
    """Return an autocommit connection to `path`. Raise `HistoryUnavailableError` if its format is newer."""
    uri = f"{path.absolute().as_uri()}?mode={'rwc' if should_create else 'rw'}"
    db = sqlite3.connect(uri, timeout=BUSY_TIMEOUT_S, isolation_level=None, uri=True)
    db.row_factory = sqlite3.Row
    db.text_factory = lambda text: text.decode(errors="replace")
    try:
        version = get_format_version(db)
        if version > FORMAT_VERSION:
            raise HistoryUnavailableError(f"{path} was written by a newer stillwatch. Upgrade, or move it away.")
        if version == 0 and should_create:
            create_tables(db)
    except BaseException:
        db.close()
        raise
    return db


def get_format_version(db: sqlite3.Connection) -> int:
    """Return the format version of `db`, which is 0 until its tables exist."""
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def create_tables(db: sqlite3.Connection) -> None:
    """Create the tables in the empty database `db`."""
    db.executescript(f"PRAGMA page_size = {PAGE_BYTES}; PRAGMA auto_vacuum = INCREMENTAL; BEGIN; {SCHEMA} COMMIT;")


@contextmanager
def begin_transaction(db: sqlite3.Connection) -> Iterator[None]:
    """Hold the write lock. Commit if the block succeeds, and roll back otherwise."""
    db.execute("BEGIN IMMEDIATE")
    try:
        yield
        db.commit()
    finally:
        db.rollback()


def get_state(db: sqlite3.Connection, key: str) -> float | None:
    """Return the number stored under `key` in the `state` table, or None."""
    row = db.execute("SELECT value FROM state WHERE key = ?", (key,)).fetchone()
    return row[0] if row and isinstance(row[0], int | float) else None


def set_state(db: sqlite3.Connection, key: str, value: float) -> None:
    """Store `value` under `key` in the `state` table, unless it is there already."""
    if get_state(db, key) != value:
        db.execute("REPLACE INTO state VALUES (?, ?)", (key, value))


def add_lost_count(db: sqlite3.Connection, message_count: int) -> None:
    """Add `message_count` to the total of messages that were published but not recorded."""
    set_state(db, "lost_count", (get_state(db, "lost_count") or 0) + message_count)


def get_or_create_row(db: sqlite3.Connection, table: str, **values: str) -> int:
    """Return the `number` of the row of `table` that has `values`, inserting it if there is none."""
    condition = " AND ".join(f"{column} = :{column}" for column in values)
    if row := db.execute(f"SELECT number FROM {table} WHERE {condition}", values).fetchone():
        return int(row[0])
    placeholders = ", ".join(f":{column}" for column in values)
    return db.execute(f"INSERT INTO {table} ({', '.join(values)}) VALUES ({placeholders})", values).lastrowid or 0


def get_database_bytes(db: sqlite3.Connection) -> int:
    """Return the size of the pages of `db` that are in use."""
    page_count = db.execute("PRAGMA page_count").fetchone()[0] - db.execute("PRAGMA freelist_count").fetchone()[0]
    return int(page_count) * PAGE_BYTES


def get_media_bytes(db: sqlite3.Connection) -> int:
    """Return the total recorded size of the snapshots and clips."""
    return int(db.execute("SELECT total(size_bytes) FROM media").fetchone()[0])
