"""SQLite storage of the outbox."""

import os
import sqlite3
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

from stillwatch.errors import StillwatchError
from stillwatch.mqtt.outbox.recovery import (
    READ_ERRORS,
    Contents,
    Entry,
    Value,
    compute_checksum,
    is_corruption_error,
    read_contents,
)

FORMAT_VERSION = 1
SCHEMA = f"""
CREATE TABLE IF NOT EXISTS waiting (number INTEGER PRIMARY KEY, camera TEXT, message TEXT);
CREATE TABLE IF NOT EXISTS kept (key TEXT PRIMARY KEY, value);
CREATE TABLE IF NOT EXISTS checksums (key PRIMARY KEY, crc) WITHOUT ROWID;
CREATE TRIGGER IF NOT EXISTS sent AFTER DELETE ON waiting BEGIN DELETE FROM checksums WHERE key = old.number; END;
CREATE TRIGGER IF NOT EXISTS cleared AFTER DELETE ON kept BEGIN DELETE FROM checksums WHERE key = old.key; END;
CREATE TRIGGER IF NOT EXISTS changed AFTER INSERT ON kept BEGIN DELETE FROM checksums WHERE key = new.key; END;
PRAGMA user_version = {FORMAT_VERSION};
"""
"""Script that creates the tables.

Checksums are in a separate table. Triggers keep it consistent, even if a release without checksums writes the file.
"""
PRAGMAS = """
PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA wal_autocheckpoint = 1;
"""
"""Settings for exclusive access and durability.

The lock is never released, which excludes a second daemon. Every commit is checkpointed, since SQLite silently
discards everything after a corrupt page in the write-ahead log.
"""


class Store:
    """Open outbox file. `contents` has the rows that were read on opening.

    Methods raise `sqlite3.Error` or `OSError` for failures that are not fatal to the daemon.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self.contents = Contents(is_corrupt=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        self._db = sqlite3.connect(path, timeout=0, check_same_thread=False)
        try:
            self._db.executescript(PRAGMAS)
            if self._db.execute("PRAGMA user_version").fetchone()[0] > FORMAT_VERSION:
                raise StillwatchError(f"{path} was written by a newer stillwatch. Upgrade, or move the file away.")
            self.contents = read_contents(self._db)
            self._db.executescript(f"BEGIN EXCLUSIVE; {SCHEMA} COMMIT;")
        except (*READ_ERRORS, StillwatchError) as error:
            if not self.is_corruption_error(error):
                self._db.close()
                if "locked" in str(error):
                    raise StillwatchError(f"Another daemon is using {path}. Stop it, or rename this device.") from None
                raise
            self.contents.is_corrupt = True

    def is_corruption_error(self, error: Exception) -> bool:
        """Return True if `error` is caused by the file's contents. A corrupt header can make it appear read-only."""
        return is_corruption_error(error) or ("readonly" in str(error) and os.access(self._path, os.W_OK))

    def write_rows(self, messages: Mapping[int, Entry | None], values: Mapping[str, Value | None]) -> None:
        """Write `messages` and `values` in one transaction. None deletes a row."""
        with self._db as db:
            for number, entry in messages.items():
                db.execute("DELETE FROM waiting WHERE number = ?", (number,))
                if entry is not None:
                    db.execute("INSERT INTO waiting VALUES (?, ?, ?)", (number, *entry))
                    db.execute("REPLACE INTO checksums VALUES (?, ?)", (number, compute_checksum(entry)))
            for key, value in values.items():
                db.execute("DELETE FROM kept WHERE key = ?", (key,))
                if value is not None:
                    db.execute("INSERT INTO kept VALUES (?, ?)", (key, value))
                    db.execute("REPLACE INTO checksums VALUES (?, ?)", (key, compute_checksum((value,))))

    def replace_file(self, messages: Mapping[int, Entry], values: Mapping[str, Value | None]) -> "Store":
        """Return a new store of `messages` and `values`. Rename this file to `.corrupt` once the new one is on disk."""
        temporary_path = self._path.with_suffix(".new")
        for stale_path in (temporary_path, Path(f"{temporary_path}-wal")):
            stale_path.unlink(missing_ok=True)
        with closing(Store(temporary_path)) as new_store:
            new_store.write_rows(messages, values)
        self.close()
        Path(f"{self._path}-wal").unlink(missing_ok=True)
        if self._path.exists():
            self._path.replace(self._path.with_suffix(".corrupt"))
        temporary_path.replace(self._path)
        return Store(self._path)

    def close(self) -> None:
        """Close the database, which releases its lock."""
        self._db.close()
