"""In-memory tables of the outbox, which track their unsaved rows."""

import logging
from itertools import islice
from typing import Generic, TypeVar

from stillwatch.mqtt.outbox.recovery import Entry, Value

log = logging.getLogger(__name__)

MAX_MESSAGES = 50_000
"""Maximum number of queued messages: about 25 MB, or a day of a busy camera."""
Key = TypeVar("Key")
Row = TypeVar("Row")


class Table(Generic[Key, Row]):
    """Mapping that tracks its unsaved changes."""

    def __init__(self) -> None:
        self.rows: dict[Key, Row] = {}
        self.unsaved_keys: dict[Key, bool] = {}
        """Keys that differ from the file, each mapped to whether the file has a row for it."""
        self.is_dirty = False
        """Whether any row has changed since the last write attempt."""

    def put_row(self, key: Key, row: Row) -> None:
        """Insert or replace the row under `key`."""
        self.unsaved_keys.setdefault(key, key in self.rows)
        self.rows[key] = row
        self.is_dirty = True

    def discard_row(self, key: Key) -> None:
        """Delete the row under `key`, if any."""
        # An unsaved row needs no deletion from the file. Tracking it would leak memory while the disk is full.
        if not self.unsaved_keys.setdefault(key, key in self.rows):
            del self.unsaved_keys[key]
        self.rows.pop(key, None)
        self.is_dirty = True

    def get_changes(self) -> dict[Key, Row | None]:
        """Return the rows to write, with None for a row to delete."""
        return {key: self.rows.get(key) for key in self.unsaved_keys}


class ValueTable(Table[str, Value | None]):
    """Persistent key-value table. None is a cleared value, which overrides the value in the file."""

    @property
    def lost_count(self) -> int:
        """Total number of lost messages, over all runs."""
        return int(self.rows.get("lost") or 0)

    def merge_stored_rows(self, stored_rows: dict[str, Value | None], corrupt_count: int) -> None:
        """Merge `stored_rows`, which values set in this run override, and count `corrupt_count` messages as lost."""
        lost_count = self.lost_count + corrupt_count
        overrides = dict(self.rows)
        if lost_count:
            overrides["lost"] = lost_count + int(stored_rows.get("lost") or 0)
        self.rows = stored_rows | overrides
        self.unsaved_keys = {key: key in stored_rows for key in overrides}


class MessageQueue(Table[int, Entry]):
    """Queue of unacknowledged messages, keyed by monotonically increasing row numbers."""

    def __init__(self, values: ValueTable) -> None:
        super().__init__()
        self._values = values
        self._last_number = 0

    def append_entry(self, entry: Entry) -> None:
        """Append `entry`. If the queue exceeds `MAX_MESSAGES`, drop the oldest message and count it as lost."""
        self._last_number += 1
        self.put_row(self._last_number, entry)
        if len(self.rows) > MAX_MESSAGES:
            if not self._values.lost_count % 1000:
                log.error("The outbox is full, so the oldest events are being lost. Restore the broker connection.")
            self._values.put_row("lost", self._values.lost_count + 1)
            self.discard_row(next(iter(self.rows)))

    def get_messages_after(self, number: int, max_count: int) -> list[tuple[int, str, str]]:
        """Return up to `max_count` of the oldest messages after row `number`, as (number, camera, message)."""
        later_messages = ((row_number, *entry) for row_number, entry in self.rows.items() if row_number > number)
        return list(islice(later_messages, max_count)) if number < self._last_number else []

    def merge_stored_rows(self, stored_rows: dict[int, Entry]) -> None:
        """Merge `stored_rows`, which are older than this run's messages and so precede them."""
        entries = list(self.rows.values())
        if self._last_number:
            # The sender may have passed the stored row numbers, or await their acknowledgements, so renumber all rows.
            entries = [*stored_rows.values(), *entries]
            self.rows = {}
            self.unsaved_keys = dict.fromkeys(stored_rows, True)
        else:
            self.rows = dict(stored_rows)
            self.unsaved_keys = {}
        self._last_number = max([self._last_number, *stored_rows])
        for entry in entries:
            self.append_entry(entry)
