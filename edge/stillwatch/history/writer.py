"""The recorder's thread, which applies queued changes and retries after a failure."""

import logging
import math
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable
from itertools import islice
from pathlib import Path

from stillwatch.config.history import HistorySettings
from stillwatch.history.database import (
    DATABASE_NAME,
    MEDIA_DIRECTORY_NAME,
    REPAIR_REQUEST_NAME,
    WRITER_PRAGMAS,
    HistoryUnavailableError,
    begin_transaction,
    connect_database,
)
from stillwatch.history.media import MediaDirectory
from stillwatch.history.occupancy import MAX_SPAN_S, OccupancyMeter
from stillwatch.history.recovery import rebuild_database
from stillwatch.history.retention import delete_old_data
from stillwatch.history.store import Store
from stillwatch.mqtt.outbox.recovery import READ_ERRORS, is_corruption_error

log = logging.getLogger(__name__)

Change = Callable[[Store], None]
MAX_QUEUED_CHANGES = 20_000
MAX_QUEUED_BYTES = 16e6
"""Limits of the queue, which bound the memory that a slow or full disk costs."""
MAX_BATCH_CHANGES = 200
"""Maximum number of changes in one transaction."""
COALESCING_DELAY_S = 0.1
"""Wait before a transaction, so that the changes of one frame are written together."""
RETRY_INTERVAL_S = 2.0
RETENTION_INTERVAL_S = 2.0
"""Minimum interval between checks of the retention limits while changes arrive."""
IDLE_INTERVAL_S = 15.0
"""Interval between checks of the retention limits and the free space while no change arrives."""
MALFORMED_CHANGE_ERRORS = (
    ValueError,
    TypeError,
    KeyError,
    OverflowError,
    sqlite3.IntegrityError,
    sqlite3.InterfaceError,
    sqlite3.ProgrammingError,
)
"""Errors that a retry would repeat, so that one change would block all later ones."""


class Writer:
    """Bounded queue of changes to the history in `directory`, and the thread that applies them."""

    def __init__(self, directory: Path, settings: HistorySettings | None) -> None:
        self.settings = settings
        """Current settings. While they are None, nothing is written."""
        self.media = MediaDirectory(directory / MEDIA_DIRECTORY_NAME)
        self.occupancy = OccupancyMeter()
        self.warning: str | None = None
        self._directory = directory
        self._store: Store | None = None
        self._is_corrupt = False
        self._retention_checked_at = -math.inf
        self._condition = threading.Condition()
        self._changes: deque[tuple[Change, int]] = deque()
        """Each queued change and its size in bytes. It is removed only after its commit."""
        self._queued_bytes = 0
        self._flush_events: list[threading.Event] = []
        self._is_closing = False
        self._thread = threading.Thread(target=self._run, name="history", daemon=True)
        self._thread.start()

    def add_change(self, change: Change, size_bytes: int = 0, is_final: bool = False) -> None:
        """Queue `change`, or drop it if the queue is full.

        A change that `is_final` ends an event or a clip, and has twice the limit, so that none remains open.
        """
        max_count = 2 * MAX_QUEUED_CHANGES if is_final else MAX_QUEUED_CHANGES
        with self._condition:
            if self.settings and len(self._changes) < max_count and self._queued_bytes + size_bytes <= MAX_QUEUED_BYTES:
                self._changes.append((change, size_bytes))
                self._queued_bytes += size_bytes
                self._condition.notify()

    def add_occupancy_spans(self, min_duration_s: float) -> None:
        """Queue the elapsed part of each occupancy span that has lasted `min_duration_s`."""
        if spans := self.occupancy.split_spans(min_duration_s):
            self.add_change(lambda store: store.add_occupancy(spans))

    def flush(self, timeout_s: float) -> bool:
        """Wait until the queue is written and the limits are met. Return False after `timeout_s`."""
        flush_event = threading.Event()
        with self._condition:
            self._flush_events.append(flush_event)
            self._condition.notify()
        return flush_event.wait(timeout_s)

    def close(self, timeout_s: float) -> None:
        """Write the queue and stop the thread, waiting at most `timeout_s`."""
        with self._condition:
            self._is_closing = True
            self._condition.notify()
        self._thread.join(timeout_s)

    def _run(self) -> None:
        has_more_work = True
        while True:
            if not has_more_work:
                self._wait_for_work()
            is_closing = self._is_closing
            try:
                has_more_work = self._write_batch()
            except Exception as error:
                self._handle_failure(error)
                if is_closing:
                    break
                has_more_work = True
                with self._condition:
                    self._condition.wait_for(lambda: self._is_closing, RETRY_INTERVAL_S)
            if is_closing and not self._changes:
                break
        self._close_store()

    def _wait_for_work(self) -> None:
        with self._condition:
            self._condition.wait_for(lambda: self._changes or self._flush_events or self._is_closing, IDLE_INTERVAL_S)
            self._condition.wait_for(lambda: self._flush_events or self._is_closing, COALESCING_DELAY_S)

    def _write_batch(self) -> bool:
        """Apply the oldest changes and the retention limits. Return True if more remains to be done."""
        self.add_occupancy_spans(MAX_SPAN_S)
        with self._condition:
            changes = [change for change, _ in islice(self._changes, MAX_BATCH_CHANGES)]
            has_more_work = len(self._changes) > len(changes)
            flush_events = self._flush_events.copy()
        if settings := self.settings:
            self._directory.mkdir(parents=True, exist_ok=True)
            has_free_space = self.media.free_disk_space()
            store = self._open_store()
            self._apply_changes(store, changes)
            self._remove_changes(len(changes))
            if flush_events or time.monotonic() - self._retention_checked_at >= RETENTION_INTERVAL_S:
                has_more_work |= self._apply_retention(store, settings)
            self._set_warning(None if has_free_space else "the disk is full, so the history keeps no images: free some")
        else:
            self._remove_changes(len(changes))
            self._close_store()
            self.warning = None
        if not has_more_work:
            with self._condition:
                del self._flush_events[: len(flush_events)]
            for flush_event in flush_events:
                flush_event.set()
        return has_more_work

    def _open_store(self) -> Store:
        path = self._directory / DATABASE_NAME
        repair_request_path = self._directory / REPAIR_REQUEST_NAME
        if self._is_corrupt or repair_request_path.exists() or (self._store and not path.exists()):
            self._close_store()
            if path.exists():
                rebuild_database(path)
            repair_request_path.unlink(missing_ok=True)
            self._is_corrupt = False
        if not self._store:
            db = connect_database(path, should_create=True)
            try:
                db.executescript(WRITER_PRAGMAS)
                self._store = Store(db, self.media)
            except BaseException:
                db.close()
                raise
            self.media.needs_reconciliation = True
        return self._store

    def _close_store(self) -> None:
        if self._store:
            self._store.db.close()
            self._store = None

    def _apply_changes(self, store: Store, changes: list[Change]) -> None:
        store.clock.update_time()
        initial_change_count = store.db.total_changes
        with begin_transaction(store.db):
            store.clock.correct_estimates(store.db)
            if self.media.needs_reconciliation:
                self.media.reconcile_rows(store.db)
            for change in changes:
                try:
                    change(store)
                except MALFORMED_CHANGE_ERRORS:
                    log.exception("The history skipped a malformed change. Please report these lines.")
            if store.db.total_changes > initial_change_count:
                store.clock.save_state(store.db)
        store.clock.clear_correction()
        self.media.needs_reconciliation = False

    def _remove_changes(self, change_count: int) -> None:
        with self._condition:
            for _ in range(change_count):
                self._queued_bytes -= self._changes.popleft()[1]

    def _apply_retention(self, store: Store, settings: HistorySettings) -> bool:
        """Delete one batch of old data, and return True if there was any."""
        with begin_transaction(store.db):
            has_deleted = delete_old_data(store, settings)
        if has_deleted:
            store.db.executescript("PRAGMA incremental_vacuum")
        else:
            self._retention_checked_at = time.monotonic()
        return has_deleted

    def _handle_failure(self, error: Exception) -> None:
        self.media.needs_reconciliation = True
        self._is_corrupt |= is_corruption_error(error)
        if isinstance(error, HistoryUnavailableError):
            self._set_warning(f"the history cannot be written: {str(error).rstrip('.')}")
        elif isinstance(error, (*READ_ERRORS, OSError)):
            cause = getattr(error, "strerror", None) or error
            self._set_warning(f"the history cannot be written ({cause}): check the disk")
        else:
            if not self.warning:
                log.exception("Writing the history failed. Please report these lines.")
            self._set_warning("the history cannot be written because of an internal error: see the log")

    def _set_warning(self, warning: str | None) -> None:
        if warning and warning != self.warning:
            log.warning("%s: %s.", self._directory, warning)
        elif self.warning and not warning:
            log.info("The history can be written again.")
        self.warning = warning
