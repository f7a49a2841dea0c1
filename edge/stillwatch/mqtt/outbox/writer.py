"""Persistence of the outbox's tables. Failed writes are retried, so that a failing disk blocks no event."""

import logging
import math
import sqlite3
import time
from pathlib import Path

from stillwatch.errors import StillwatchError
from stillwatch.mqtt.outbox.recovery import READ_ERRORS, Contents
from stillwatch.mqtt.outbox.store import Store
from stillwatch.mqtt.outbox.tables import MessageQueue, ValueTable

log = logging.getLogger(__name__)

MAX_EAGER_RETRY_CHANGES = 100
"""Number of unsaved changes up to which each change retries a failed write, since a retry writes all of them."""
RETRY_INTERVAL_S = 2.0
"""Interval between retries of a failed write, since disk space may be freed while no row changes."""


class Writer:
    """Writer that loads the tables from `path` and saves their changes, retrying either operation on failure."""

    def __init__(self, path: Path | None, queue: MessageQueue, values: ValueTable) -> None:
        self._path = path
        self._queue = queue
        self._values = values
        self._store: Store | None = None
        self._last_attempt_at = -math.inf
        self._should_replace_file = False
        self.write_warning: str | None = None
        """Reason why the file currently cannot be written."""
        self.corruption_warning: str | None = None
        """Description of the corruption found in this run."""
        try:
            self._store = self._open_store(path) if path else None
        except (sqlite3.Error, OSError) as error:
            self._record_failure(error)
        self.has_unreadable_data = bool(self.corruption_warning or (path and self.write_warning and path.exists()))
        """Whether a previous run left data that could not be read at startup."""

    def save_changes(self) -> None:
        """Write any unsaved changes. After a failure, retry only on a change to a small backlog or at intervals."""
        should_write = self._queue.is_dirty or self._values.is_dirty
        if self.write_warning:
            unsaved_count = len(self._queue.unsaved_keys) + len(self._values.unsaved_keys)
            is_eager_retry = should_write and unsaved_count < MAX_EAGER_RETRY_CHANGES
            should_write = is_eager_retry or time.monotonic() - self._last_attempt_at > RETRY_INTERVAL_S
        if should_write:
            self._attempt_write()

    def close(self) -> None:
        """Make a final attempt to write any unsaved changes, and close the file."""
        self._last_attempt_at = -math.inf
        self.save_changes()
        if self._store:
            self._store.close()

    def _open_store(self, path: Path) -> Store:
        store = Store(path)
        contents = store.contents
        store.contents = Contents()
        self._values.merge_stored_rows(contents.values, contents.lost_count)
        self._queue.merge_stored_rows(contents.messages)
        if contents.is_corrupt:
            self._record_corruption(f"{contents.lost_count or 'any'} damaged events in it are lost")
        return store

    def _record_corruption(self, loss_description: str) -> None:
        log.error("%s is corrupt. It is set aside, and %s.", self._path, loss_description)
        self.corruption_warning = f"the outbox was corrupt, and {loss_description}: check the disk, then restart"
        self._should_replace_file = True
        self._values.is_dirty = True

    def _write_changes(self, store: Store) -> Store:
        """Write the changes, and return the current store. A corrupt file is replaced with the in-memory tables."""
        if not self._should_replace_file:
            try:
                store.write_rows(self._queue.get_changes(), self._values.get_changes())
                return store
            except READ_ERRORS as error:
                if not store.is_corruption_error(error):
                    raise
                self._record_corruption("no further event is lost")
        store = store.replace_file(self._queue.rows, self._values.rows)
        self._should_replace_file = False
        return store

    def _attempt_write(self) -> None:
        if not self._path:
            return
        self._last_attempt_at = time.monotonic()
        self._queue.is_dirty = False
        self._values.is_dirty = False
        try:
            self._store = self._store or self._open_store(self._path)
            self._store = self._write_changes(self._store)
        except (sqlite3.Error, OSError, StillwatchError) as error:
            self._record_failure(error)
            return
        if self.write_warning:
            log.info("The outbox can be written again.")
        self._queue.unsaved_keys = {}
        self._values.unsaved_keys = {}
        self.write_warning = None

    def _record_failure(self, error: Exception) -> None:
        cause = getattr(error, "strerror", None) or error
        warning = f"the outbox cannot be written ({cause}), so events wait in memory: check the disk"
        if isinstance(error, StillwatchError):
            warning = f"the outbox cannot be written, so events wait in memory: {str(error).rstrip('.')}"
        if warning != self.write_warning:
            log.warning("Cannot write the outbox %s (%s). Events wait in memory.", self._path, error)
        self.write_warning = warning
