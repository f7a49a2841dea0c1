"""Outbox: a persistent queue of unacknowledged event messages, and a small persistent key-value store."""

import json
import threading
import time
from collections.abc import Mapping
from pathlib import Path

from stillwatch.mqtt.outbox.recovery import Value
from stillwatch.mqtt.outbox.tables import MessageQueue, ValueTable
from stillwatch.mqtt.outbox.writer import Writer


class Outbox:
    """Thread-safe message queue and key-value store. If `path` is None, it is in memory only."""

    def __init__(self, path: Path | None) -> None:
        self._lock = threading.Lock()
        self._values = ValueTable()
        self._queue = MessageQueue(self._values)
        self._writer = Writer(path, self._queue, self._values)
        # Subscribers deduplicate by `seq`, so if the stored value is unreadable, start above any previous value.
        self._first_seq = int(time.time()) if self._writer.has_unreadable_data else 0

    @property
    def warning(self) -> str | None:
        """Warning about a write failure or a corrupt file, or None."""
        return self._writer.write_warning or self._writer.corruption_warning

    @property
    def lost_count(self) -> int:
        """Total number of messages lost to overflow or corruption."""
        return self._values.lost_count

    def add_messages(self, *messages: str, values: Mapping[str, Value] | None = None) -> None:
        """Queue `messages` and store `values`, in a single write that completes before any message is sent."""
        with self._lock:
            for key, value in (values or {}).items():
                self._values.put_row(key, value)
            for message in messages:
                fields = json.loads(message)
                self._queue.append_entry((fields["camera"], message))
                self._values.put_row(f"seq/{fields['camera']}", fields["seq"])
                if fields["phase"] == "end":
                    self._values.discard_row(f"open/{fields['id']}")
                else:
                    self._values.put_row(f"open/{fields['id']}", message)
            self._writer.save_changes()

    def get_messages_after(self, number: int, max_count: int) -> list[tuple[int, str, str]]:
        """Return up to `max_count` of the oldest messages after row `number`, as (number, camera, message)."""
        with self._lock:
            return self._queue.get_messages_after(number, max_count)

    def remove_messages(self, numbers: list[int]) -> None:
        """Remove delivered messages. A crash before the next `save_changes` only causes them to be resent."""
        with self._lock:
            for number in numbers:
                self._queue.discard_row(number)

    def get_last_seq(self, camera: str) -> int:
        """Return the `seq` of the latest message of `camera`."""
        return int(self.get_value(f"seq/{camera}") or self._first_seq)

    def get_open_events(self) -> list[str]:
        """Return the start message of each event that has no end yet."""
        return self.get_values("open/")

    def get_values(self, prefix: str) -> list[str]:
        """Return the text values whose keys start with `prefix`."""
        with self._lock:
            return [str(value) for key, value in self._values.rows.items() if key.startswith(prefix)]

    def delete_values(self, *keys: str) -> None:
        """Delete stored values. The file is updated at the next `save_changes`."""
        with self._lock:
            for key in keys:
                self._values.discard_row(key)

    def get_value(self, key: str) -> Value | None:
        """Return the value stored under `key`, or None."""
        return self._values.rows.get(key)

    def set_value(self, key: str, value: Value | None) -> None:
        """Persist `value` under `key`. None clears it."""
        with self._lock:
            if (key, value) not in self._values.rows.items():
                self._values.put_row(key, value)
                self._writer.save_changes()

    def save_changes(self) -> None:
        """Write any unsaved changes. Call it periodically, so that a failed write is retried."""
        with self._lock:
            self._writer.save_changes()

    def close(self) -> None:
        """Write any unsaved changes, and close the file."""
        with self._lock:
            self._writer.close()
