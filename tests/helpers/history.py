"""Messages, sites and consistency checks for tests of the history."""

import itertools
import json
import sqlite3
import time
from collections import defaultdict
from contextlib import closing
from datetime import datetime, timezone

from stillwatch.config.site import Site
from stillwatch.history.database import DATABASE_NAME, MEDIA_DIRECTORY_NAME
from stillwatch.history.entries import EntryFilter
from stillwatch.mqtt.messages import MIN_VALID_TIMESTAMP, MessageComposer
from stillwatch.vision.events import Event

DAY_S = 86400


def create_site(timezone_name="UTC", camera_name="yard", **camera_settings):
    cameras = {camera_name: {"source": "a.mp4", **camera_settings}}
    return Site(device="porch", mqtt={"url": "mqtt://localhost"}, timezone=timezone_name, cameras=cameras)


class MessageFactory:
    """Source of event messages in the daemon's format, with consecutive `seq` values and any start time."""

    def __init__(self):
        self._seq_counters = defaultdict(lambda: itertools.count(1))

    def compose_messages(self, kind="zone_entered", start_time=None, camera="yard", label="person", **event_fields):
        """Return the id, and the start and end messages, of a 2 s event at the Unix `start_time`, by default now."""
        start_time = time.time() if start_time is None else start_time
        timestamp = datetime.fromtimestamp(start_time, timezone.utc).isoformat(timespec="milliseconds")
        overrides = {"start_time": timestamp.replace("+00:00", "Z") if start_time >= MIN_VALID_TIMESTAMP else None}
        event = Event(kind, 10.0, 10.0, label=label, **event_fields)
        composer = MessageComposer(camera)
        messages = [
            json.loads(composer.compose_message(phase)) | overrides | {"seq": next(self._seq_counters[camera])}
            for phase in (event, event.with_end(12.0))
        ]
        return messages[0]["id"], *map(json.dumps, messages)

    def record_event(self, recorder, *arguments, **options):
        """Record both messages of `compose_messages`, and return the event's id."""
        event_id, start_message, end_message = self.compose_messages(*arguments, **options)
        recorder.record_message(start_message, "Person entered drive")
        recorder.record_message(end_message)
        return event_id


def list_all_entries(reader, limit=200, **conditions):
    """Return the entries of every page that matches the `EntryFilter` `conditions`."""
    page = reader.list_entries(EntryFilter(**conditions), limit=limit)
    entries = page.entries
    while page.next_cursor:
        page = reader.list_entries(EntryFilter(**conditions), page.next_cursor, limit)
        entries += page.entries
    return entries


def assert_history_is_consistent(directory):
    """Assert that the database is intact, and that its `media` rows are exactly the files, with their sizes."""
    with closing(sqlite3.connect(directory / DATABASE_NAME)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert not db.execute("PRAGMA foreign_key_check").fetchall()
        recorded_sizes = dict(db.execute("SELECT name, size_bytes FROM media"))
    assert recorded_sizes == {path.name: path.stat().st_size for path in (directory / MEDIA_DIRECTORY_NAME).glob("*")}
