"""Recovery of an outbox file. Rows are validated individually, so that a corrupt row affects no other."""

import json
import sqlite3
import zlib
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from stillwatch.mqtt.messages import MessageComposer

Value = str | int | bytes
Entry = tuple[str, str]
"""Camera name and JSON text of a message."""
READ_ERRORS = (sqlite3.Error, UnicodeDecodeError, MemoryError)
"""Errors that a corrupt file raises. SQLite quotes corrupt bytes in its messages, and trusts corrupt lengths."""
EXTERNAL_CAUSES = ("database is locked", "disk is full", "disk I/O", "unable to open", "readonly")
"""Fragments of SQLite error messages for failures that are not caused by the file's contents."""


@dataclass
class Contents:
    """Intact rows of an outbox file, and a summary of its corruption."""

    messages: dict[int, Entry] = field(default_factory=dict)
    values: dict[str, Value | None] = field(default_factory=dict)
    lost_count: int = 0
    """Number of corrupt or missing messages."""
    is_corrupt: bool = False


def compute_checksum(row: tuple[object, ...]) -> int:
    """Return the CRC-32 of the ASCII representation of `row`."""
    return zlib.crc32(ascii(row).encode())


def is_corruption_error(error: Exception) -> bool:
    """Return True if `error` is caused by the file's contents."""
    return isinstance(error, READ_ERRORS) and not any(cause in str(error) for cause in EXTERNAL_CAUSES)


def read_contents(db: sqlite3.Connection) -> Contents:
    """Return the rows of `db` that have a matching checksum, or have no checksum and are well formed."""
    db.text_factory = lambda text: text.decode(errors="replace")
    is_structure_valid = list(_iter_rows(db, "PRAGMA integrity_check")) == [("ok",)]
    checksums: dict[Any, object] = {row[0]: row[-1] for row in _iter_rows(db, "SELECT * FROM checksums")}
    intact_rows: dict[Any, tuple[Any, ...]] = {}
    known_keys = set(checksums)
    for table, key_column, key_type in (("waiting", "number", int), ("kept", "key", str)):
        rows = list(_iter_rows(db, f"SELECT * FROM {table}"))
        if not is_structure_valid:
            # A scan stops at the first corrupt page, so also scan in reverse and look up each key.
            rows += _iter_rows(db, f"SELECT * FROM {table} ORDER BY rowid DESC")
            rows += [
                row for key in checksums for row in _iter_rows(db, f"SELECT * FROM {table} WHERE {key_column} = ?", key)
            ]
        for row in rows:
            key = row[0]
            cells = row[1:]
            known_keys.add(key)
            is_valid = checksums[key] == compute_checksum(cells) if key in checksums else _is_well_formed(key, cells)
            if is_valid and isinstance(key, key_type):
                intact_rows[key] = cells
    missing_keys = known_keys - set(intact_rows)
    messages = {key: intact_rows[key] for key in sorted(key for key in intact_rows if isinstance(key, int))}
    values = {key: cells[0] for key, cells in intact_rows.items() if isinstance(key, str)}
    is_corrupt = bool(missing_keys) or not is_structure_valid
    if is_corrupt:
        messages = _sort_by_seq(messages)
    lost_count = sum(isinstance(key, int) for key in missing_keys)
    return Contents(messages=messages, values=values, lost_count=lost_count, is_corrupt=is_corrupt)


def _sort_by_seq(messages: dict[int, Entry]) -> dict[int, Entry]:
    """Reassign each camera's row numbers in `seq` order, since no checksum covers a row's number."""

    def get_seq(entry: Entry) -> int:
        seq = json.loads(entry[1]).get("seq")
        return seq if isinstance(seq, int) else 0

    entries_by_camera: dict[str, deque[Entry]] = defaultdict(deque)
    for entry in sorted(messages.values(), key=get_seq):
        entries_by_camera[entry[0]].append(entry)
    return {number: entries_by_camera[camera].popleft() for number, (camera, _) in messages.items()}


def _iter_rows(db: sqlite3.Connection, query: str, *parameters: object) -> Iterator[tuple[Any, ...]]:
    """Yield the rows of `query`, stopping at the first corruption error."""
    try:
        yield from db.execute(query, parameters)
    except READ_ERRORS as error:
        if not is_corruption_error(error):
            raise


def _is_well_formed(key: Any, cells: tuple[Any, ...]) -> bool:
    """Return True if a row with no checksum, as written by the first release, is usable."""
    try:
        if isinstance(key, int):
            camera, message = cells
            return bool(message.isascii() and json.loads(message)["camera"] == camera and 0 < key < 2**62)
        (value,) = cells
        key_prefix = key.partition("/")[0]
        if key_prefix in ("open", "alert"):
            fields = json.loads(MessageComposer("").compose_abandoned_end(value))
            return bool(key == f"{key_prefix}/{fields['id']}" and not set(fields["camera"]) & set("/+#"))
        if key_prefix == "sensitivity":
            return len([float(number) for number in json.loads(value)]) == 2
        return isinstance(value, int) or key_prefix not in ("seq", "lost")
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError):
        return False
