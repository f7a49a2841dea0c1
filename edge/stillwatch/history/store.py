"""Changes to the history's tables. Each method can be repeated after its transaction has been rolled back."""

import json
import logging
import sqlite3
from collections.abc import Iterable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from stillwatch.history.clock import RetentionClock
from stillwatch.history.database import COUNT_PERIOD_S, add_lost_count, get_or_create_row, get_state, set_state
from stillwatch.history.entries import Verdict
from stillwatch.history.media import MediaDirectory
from stillwatch.history.occupancy import OccupancySpan

log = logging.getLogger(__name__)

MAX_SEQ_GAP = 10_000_000
"""Gap in `seq` above which the messages were renumbered, as after the loss of the outbox, and not lost."""
ADD_COUNTS = """
INSERT INTO counts VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (counter, start_time) DO UPDATE SET
    in_count = in_count + excluded.in_count,
    out_count = out_count + excluded.out_count,
    peak_count = max(peak_count, excluded.peak_count),
    occupied_s = occupied_s + excluded.occupied_s,
    occupant_s = occupant_s + excluded.occupant_s
"""


def get_or_create_category(db: sqlite3.Connection, fields: Mapping[str, Any]) -> int:
    """Return the number of the category of the event whose message has `fields`."""
    zones = set(fields["zones"])
    if "line" in fields["detail"]:
        zones.add(fields["detail"]["line"])
    return get_or_create_row(
        db,
        "categories",
        camera=fields["camera"],
        kind=fields["kind"],
        label=fields["label"] or "",
        zones=json.dumps(sorted(zones)),
    )


class Store:
    """Writer of rows in `db` and of files in `media`. The caller holds a transaction."""

    def __init__(self, db: sqlite3.Connection, media: MediaDirectory) -> None:
        self.db = db
        self.media = media
        self.clock = RetentionClock(db)

    def start_run(self, last_seqs: Mapping[str, int]) -> None:
        """End the events that the previous run left open, and count the messages that it did not record."""
        self.db.execute("UPDATE events SET is_open = 0 WHERE is_open")
        for camera, last_seq in last_seqs.items():
            self._count_gap(camera, last_seq)
            set_state(self.db, f"seq/{camera}", last_seq)

    def add_message(self, message: str, summary: str, received_at: float) -> None:
        """Insert or update the event of `message`, which the recorder received at the monotonic time `received_at`."""
        fields = json.loads(message)
        if fields["start_time"]:
            start_time = datetime.fromisoformat(fields["start_time"].replace("Z", "+00:00")).timestamp()
        else:
            elapsed_s = max(fields["raised_s"], fields["end_s"] or 0) - fields["start_s"]
            start_time = self.clock.to_unix_time(received_at) - elapsed_s
        values = {
            "id": fields["id"],
            "start_ms": round(1000 * start_time),
            "is_time_estimated": not fields["start_time"] and self.clock.is_estimated,
            "is_open": fields["phase"] == "start",
            "summary": summary,
            "message": message,
        }
        is_known = self.db.execute(
            "UPDATE events SET is_open = :is_open, message = :message, "
            "summary = coalesce(nullif(summary, ''), :summary) WHERE id = :id",
            values,
        ).rowcount
        if not is_known:
            self.db.execute(
                "INSERT INTO events (id, category, start_ms, is_time_estimated, retention_time, is_open, summary, "
                "message) VALUES (:id, :category, :start_ms, :is_time_estimated, :now, :is_open, :summary, :message)",
                values | {"category": get_or_create_category(self.db, fields), "now": self.clock.retention_time},
            )
            self._count_event(fields, start_time)
        self._count_gap(fields["camera"], fields["seq"] - 1)
        set_state(self.db, f"seq/{fields['camera']}", fields["seq"])

    def set_decision(self, event_id: str, cause: str | None, message: str | None) -> None:
        """Store that the event alerted if `cause` is None, and otherwise why it did not."""
        self.db.execute(
            "UPDATE events SET has_alerted = ?, suppression_cause = ?, suppression_message = ? WHERE id = ?",
            (cause is None, cause, message, event_id),
        )

    def set_verdict(self, camera: str, event_id: str, verdict: Verdict) -> None:
        """Store `verdict`, or log a warning if `camera` has no event with `event_id`."""
        cursor = self.db.execute(
            "UPDATE events SET verdict = ? WHERE id = ? "
            "AND category IN (SELECT number FROM categories WHERE camera = ?)",
            (verdict, event_id, camera),
        )
        if not cursor.rowcount:
            log.warning("%s: ignored a verdict, since the history has no event with id %s.", camera, event_id)

    def set_attachment(self, event_id: str, name: str, text: str) -> None:
        """Store the JSON `text` as the event's attachment `name`."""
        self.db.execute("REPLACE INTO attachments SELECT number, ?, ? FROM events WHERE id = ?", (name, text, event_id))

    def set_snapshot(self, event_id: str, name: str, jpeg: bytes, masks: str) -> None:
        """Write `jpeg` as the file `name`, and delete the event's previous snapshot."""
        event = self.db.execute(
            "SELECT name FROM events LEFT JOIN media ON media.number = snapshot WHERE id = ?", (event_id,)
        ).fetchone()
        if event and self.media.write_snapshot(name, jpeg):
            media_number = self._insert_media(name, masks)
            self.db.execute("UPDATE events SET snapshot = ? WHERE id = ?", (media_number, event_id))
            self.media.delete_media(self.db, filter(None, [event["name"]]))

    def set_clip(self, event_id: str, path: Path, start_s: float, masks: str) -> None:
        """Attach the clip at `path`, whose first frame is at the stream time `start_s`, to the event."""
        name = self.media.get_clip_name(path)
        if row := self.db.execute("SELECT number FROM media WHERE name = ?", (name,)).fetchone():
            media_number = row["number"]
        elif self.media.import_clip(path):
            media_number = self._insert_media(name, masks)
            self.media.open_clip_names.add(name)
        else:
            return
        self.db.execute("UPDATE events SET clip = ?, clip_start_s = ? WHERE id = ?", (media_number, start_s, event_id))

    def finish_clip(self, path: Path) -> None:
        """Store the final size of the clip at `path`, or delete it if it is empty."""
        name = self.media.get_clip_name(path)
        self.media.open_clip_names.discard(name)
        is_listed = self.db.execute("SELECT 1 FROM media WHERE name = ?", (name,)).fetchone()
        if is_listed and self.media.import_clip(path) and (size_bytes := self.media.get_size(name)):
            self.db.execute("UPDATE media SET size_bytes = ? WHERE name = ?", (size_bytes, name))
        else:
            self.media.delete_media(self.db, [name])

    def add_occupancy(self, spans: Iterable[OccupancySpan]) -> None:
        """Add each of `spans` to the counts of the periods that it overlaps."""
        for span in spans:
            counter = self._get_counter(span.camera, "zone", span.zone, span.label)
            start_time = self.clock.to_unix_time(span.started_at)
            end_time = self.clock.to_unix_time(span.ended_at)
            for period_start in range(_get_period_start(start_time), int(end_time) + 1, COUNT_PERIOD_S):
                duration_s = min(end_time, period_start + COUNT_PERIOD_S) - max(start_time, period_start)
                self._add_counts(counter, period_start, occupant_count=span.occupant_count, duration_s=duration_s)

    def _insert_media(self, name: str, masks: str) -> int | None:
        return self.db.execute(
            "INSERT INTO media (name, size_bytes, retention_time, masks) VALUES (?, ?, ?, ?)",
            (name, self.media.get_size(name), self.clock.retention_time, masks),
        ).lastrowid

    def _count_gap(self, camera: str, expected_seq: int) -> None:
        """Count as lost the messages of `camera` after the last recorded one, up to `expected_seq`."""
        recorded_seq = get_state(self.db, f"seq/{camera}")
        if recorded_seq is not None and 0 < (gap := expected_seq - int(recorded_seq)) < MAX_SEQ_GAP:
            log.warning("%s: %d event messages are missing from the history.", camera, gap)
            add_lost_count(self.db, gap)

    def _count_event(self, fields: Mapping[str, Any], start_time: float) -> None:
        camera = fields["camera"]
        label = fields["label"] or "person"
        if fields["kind"] == "line_crossed":
            counter = self._get_counter(camera, "line", fields["detail"]["line"], label)
            is_inward = fields["detail"]["direction"] == "in"
            self._add_counts(counter, start_time, in_count=int(is_inward), out_count=int(not is_inward))
        elif fields["kind"] == "zone_entered" and not fields["continues"]:
            for zone in fields["zones"]:
                self._add_counts(self._get_counter(camera, "zone", zone, label), start_time, in_count=1)

    def _get_counter(self, camera: str, shape: str, name: str, label: str) -> int:
        return get_or_create_row(self.db, "counters", camera=camera, shape=shape, name=name, label=label)

    def _add_counts(
        self,
        counter: int,
        unix_time: float,
        *,
        in_count: int = 0,
        out_count: int = 0,
        occupant_count: int = 0,
        duration_s: float = 0.0,
    ) -> None:
        key = counter, _get_period_start(unix_time)
        counts = in_count, out_count, occupant_count, duration_s, occupant_count * duration_s
        self.db.execute(ADD_COUNTS, (*key, self.clock.retention_time, *counts))


def _get_period_start(unix_time: float) -> int:
    return int(unix_time // COUNT_PERIOD_S) * COUNT_PERIOD_S
