"""Deletion of the oldest data, to keep the history within `history.days` and `history.quota_mb`."""

import math

from stillwatch.config.history import HistorySettings
from stillwatch.history.database import MAX_WAL_BYTES, get_database_bytes, get_media_bytes
from stillwatch.history.store import Store

BATCH_ROW_COUNT = 500
"""Maximum number of rows deleted from a table in one transaction, so that new events and verdicts wait little."""
MAX_VERDICT_COUNT = 10_000
"""Number of the newest events with a verdict that never expire, since each later fit needs them."""
MEDIA_QUOTA_FRACTION = 0.5
"""Fraction of the quota down to which media is evicted before any event is."""


def delete_old_data(store: Store, settings: HistorySettings) -> bool:
    """Delete one batch of what has expired or exceeds the quota. Return True if anything was deleted."""
    initial_change_count = store.db.total_changes
    expiry_time = store.clock.retention_time - settings.days * 86400
    _delete_events(store, expiry_time)
    _delete_media(store, expiry_time)
    _delete_counts(store, expiry_time)
    store.db.execute(
        "DELETE FROM events WHERE retention_time <= ? AND number IN "
        "(SELECT number FROM events WHERE verdict IS NOT NULL ORDER BY number DESC LIMIT ? OFFSET ?)",
        (expiry_time, BATCH_ROW_COUNT, MAX_VERDICT_COUNT),
    )
    if store.db.total_changes == initial_change_count:
        _enforce_quota(store, settings.quota_mb * 1e6)
    return store.db.total_changes > initial_change_count


def _enforce_quota(store: Store, quota_bytes: float) -> None:
    media_bytes = get_media_bytes(store.db)
    for name in store.media.open_clip_names:
        for row in store.db.execute("SELECT size_bytes FROM media WHERE name = ?", (name,)):
            media_bytes += store.media.get_size(name) - row["size_bytes"]
    excess_bytes = media_bytes + get_database_bytes(store.db) + MAX_WAL_BYTES - quota_bytes
    if excess_bytes <= 0:
        return
    if _delete_media(store, math.inf, min(excess_bytes, media_bytes - MEDIA_QUOTA_FRACTION * quota_bytes)):
        return
    if (newest_time := _delete_events(store, math.inf)) is not None:
        _delete_media(store, newest_time)
    elif not _delete_media(store, math.inf, excess_bytes):
        _delete_counts(store, math.inf)


def _delete_events(store: Store, expiry_time: float) -> float | None:
    """Delete a batch of ended events with no verdict up to `expiry_time`. Return their latest retention time."""
    rows = store.db.execute(
        "SELECT number, retention_time FROM "
        "(SELECT number, retention_time FROM events WHERE verdict IS NULL AND NOT is_open ORDER BY number LIMIT ?) "
        "WHERE retention_time <= ?",
        (BATCH_ROW_COUNT, expiry_time),
    ).fetchall()
    store.db.executemany("DELETE FROM events WHERE number = ?", [(row["number"],) for row in rows])
    return max((row["retention_time"] for row in rows), default=None)


def _delete_media(store: Store, expiry_time: float, target_bytes: float = math.inf) -> bool:
    """Delete a batch of finished media up to `expiry_time`, until `target_bytes` are freed. Return True if any was."""
    rows = store.db.execute(
        "SELECT name, size_bytes FROM (SELECT * FROM media ORDER BY number LIMIT ?) WHERE retention_time <= ?",
        (BATCH_ROW_COUNT, expiry_time),
    ).fetchall()
    names = []
    for name, size_bytes in rows:
        if target_bytes > 0 and name not in store.media.open_clip_names:
            names.append(name)
            target_bytes -= size_bytes
    store.media.delete_media(store.db, names)
    return bool(names)


def _delete_counts(store: Store, expiry_time: float) -> None:
    store.db.execute(
        "DELETE FROM counts WHERE (counter, start_time) IN "
        "(SELECT counter, start_time FROM counts WHERE retention_time <= ? ORDER BY retention_time LIMIT ?)",
        (expiry_time, BATCH_ROW_COUNT),
    )
