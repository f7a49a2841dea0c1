import os
import random
import shutil
import sqlite3
import threading
from contextlib import closing, suppress

import pytest

from stillwatch.config.history import HistorySettings
from stillwatch.history import writer
from stillwatch.history.database import DATABASE_NAME, PAGE_BYTES, HistoryUnavailableError
from stillwatch.history.media import MediaDirectory
from stillwatch.history.recorder import HistoryRecorder
from tests.helpers.brokers import wait_until
from tests.helpers.history import assert_history_is_consistent, create_site, list_all_entries

CAMERA = create_site().cameras["yard"]


def test_entry_has_the_latest_message_decision_snapshot_and_attachments(recorder, reader, factory, directory):
    event_id, start_message, end_message = factory.compose_messages("loitering", zones=("drive",))
    recorder.record_message(start_message, "Person loitering in drive")
    recorder.record_decision(event_id)
    recorder.record_snapshot(event_id, b"first view", CAMERA)
    assert recorder.flush()
    entry = reader.get_entry(event_id)
    assert (entry.duration_s, entry.has_alerted, entry.suppression_message) == (None, True, None)
    recorder.record_snapshot(event_id, b"best view", CAMERA)
    recorder.record_snapshot("unknown", b"jpeg", CAMERA)
    recorder.record_decision(event_id, "cooldown", "it is too soon")
    for name, value in {"track": [[1.0, 0.5]], "large": "a" * 256_000, "nan": float("nan"), "set": {1}}.items():
        recorder.record_attachment(event_id, name, value)
    recorder.record_message("malformed")
    recorder.record_message(end_message)
    assert recorder.flush()
    entry = reader.get_entry(event_id)
    assert (entry.summary, entry.zones, entry.duration_s) == ("Person loitering in drive", ("drive",), 2)
    assert not entry.has_alerted
    assert (entry.suppression_cause, entry.suppression_message) == ("cooldown", "it is too soon")
    assert entry.snapshot_path.read_bytes() == b"best view"
    assert reader.get_attachments(event_id) == {"track": [[1.0, 0.5]]}
    assert_history_is_consistent(directory)


@pytest.mark.parametrize("location", ["history", "same file system", "other file system"])
def test_events_share_a_growing_clip(recorder, reader, factory, directory, tmp_path, monkeypatch, location):
    def refuse_link(*_):
        raise OSError("Invalid cross-device link")

    if location == "other file system":
        monkeypatch.setattr(os, "link", refuse_link)
    path = recorder.create_clip_path() if location == "history" else tmp_path / "000001-clip.mp4"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"header")
    for _ in range(2):
        recorder.record_clip(factory.record_event(recorder), path, 5.0, CAMERA)
    assert recorder.flush()
    path.write_bytes(b"header and frames")
    recorder.finish_clip(path)
    assert recorder.flush()
    [(clip_path, clip_start_s)] = {(entry.clip_path, entry.clip_start_s) for entry in list_all_entries(reader)}
    assert (clip_path.read_bytes(), clip_start_s) == (b"header and frames", 5.0)
    assert clip_path.samefile(path) == (location != "other file system")
    assert_history_is_consistent(directory)


def test_nothing_is_written_while_nothing_happens(recorder, factory, directory):
    def get_write_times():
        return {path: path.stat().st_mtime_ns for path in directory.rglob("*")}

    recorder.record_snapshot(factory.record_event(recorder), b"jpeg", CAMERA)
    recorder.record_occupancy("yard", {"drive": {"vehicle": 1}})
    assert recorder.flush()
    for path in directory.rglob("*"):
        os.utime(path, ns=(0, 0))
    for _ in range(5):
        recorder.record_occupancy("yard", {"drive": {"vehicle": 1, "person": 0}})
        assert recorder.flush()
    assert set(get_write_times().values()) == {0}


def test_disabled_history_creates_no_file_until_it_is_enabled(directory, reader, factory):
    with closing(HistoryRecorder(directory, None)) as recorder:
        factory.record_event(recorder)
        assert recorder.flush()
        assert not directory.exists()
        recorder.apply_settings(HistorySettings())
        event_id = factory.record_event(recorder)
    assert [entry.id for entry in list_all_entries(reader)] == [event_id]
    assert reader.get_status().lost_count == 0


def test_restart_ends_open_events_counts_lost_messages_and_reconciles_files(start_recorder, reader, factory, directory):
    recorder = start_recorder({"yard": 0})
    event_id, start_message, _ = factory.compose_messages()
    recorder.record_message(start_message)
    recorder.record_snapshot(event_id, b"jpeg", CAMERA)
    assert recorder.flush()
    reader.get_entry(event_id).snapshot_path.unlink()
    assert reader.get_entry(event_id).snapshot_path is None
    recorder.create_clip_path().write_bytes(b"clip with no row")
    (directory / "media/notes.txt").touch()
    assert start_recorder({"yard": 4}).flush()
    assert reader.get_entry(event_id).duration_s == 0
    assert reader.get_status().lost_count == 3
    (directory / "media/notes.txt").unlink()
    assert_history_is_consistent(directory)


def test_stalled_disk_blocks_no_call_and_overflow_is_counted(recorder, reader, factory, monkeypatch):
    disk_ready = threading.Event()
    assert recorder.flush()
    monkeypatch.setattr(writer, "MAX_QUEUED_CHANGES", 20)
    monkeypatch.setattr(MediaDirectory, "free_disk_space", lambda _: disk_ready.wait(60))
    for _ in range(100):
        factory.record_event(recorder)
    assert not list_all_entries(reader)
    disk_ready.set()
    assert recorder.flush()
    factory.record_event(recorder)
    assert recorder.flush()
    entries = list_all_entries(reader)
    # The queue takes 10 whole events, and then 20 ends. One event follows the stall.
    assert (len(entries), reader.get_status().lost_count) == (31, 200 - 40)
    assert all(entry.duration_s == 2 for entry in entries)


def test_changes_wait_while_the_directory_is_unwritable(start_recorder, reader, factory, directory):
    directory.touch()
    recorder = start_recorder()
    event_id = factory.record_event(recorder)
    wait_until(lambda: recorder.warning)
    assert recorder.warning.startswith("the history cannot be written")
    directory.unlink()
    assert recorder.flush()
    assert reader.get_entry(event_id)
    assert recorder.warning is None


def test_history_that_is_deleted_while_in_use_starts_again(recorder, reader, factory, directory):
    factory.record_event(recorder)
    assert recorder.flush()
    shutil.rmtree(directory)
    event_id = factory.record_event(recorder)
    assert recorder.flush()
    assert [entry.id for entry in list_all_entries(reader)] == [event_id]


def test_newer_format_is_left_unchanged(start_recorder, reader, factory, directory):
    directory.mkdir()
    with closing(sqlite3.connect(directory / DATABASE_NAME)) as db:
        db.execute("PRAGMA user_version = 2")
    original_bytes = (directory / DATABASE_NAME).read_bytes()
    recorder = start_recorder()
    factory.record_event(recorder)
    wait_until(lambda: "newer stillwatch" in (recorder.warning or ""))
    with pytest.raises(HistoryUnavailableError, match="newer stillwatch"):
        reader.list_entries()
    assert (directory / DATABASE_NAME).read_bytes() == original_bytes


@pytest.mark.parametrize("should_test_every_page", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_corrupt_page_loses_few_events_and_recording_continues(
    start_recorder, reader, factory, directory, tmp_path, should_test_every_page
):
    rng = random.Random(0)
    recorder = start_recorder()
    for index in range(100):
        event_id = factory.record_event(recorder, zones=("drive",))
        recorder.record_attachment(event_id, "evidence", index)
        if index % 25 == 0:
            recorder.record_snapshot(event_id, b"jpeg", CAMERA)
    recorder.close()
    original_directory = shutil.copytree(directory, tmp_path / "original")
    page_count = (directory / DATABASE_NAME).stat().st_size // PAGE_BYTES
    for page_index in range(0, page_count, 1 if should_test_every_page else 9):
        shutil.rmtree(directory)
        shutil.copytree(original_directory, directory)
        with (directory / DATABASE_NAME).open("r+b") as file:
            file.seek(page_index * PAGE_BYTES)
            file.write(rng.randbytes(PAGE_BYTES))
        recorder = start_recorder()
        event_id = factory.record_event(recorder)
        assert recorder.flush(60)
        with suppress(HistoryUnavailableError):
            list_all_entries(reader)
        assert recorder.flush(60)
        entries = list_all_entries(reader)
        assert entries[0].id == event_id
        # The first page has the schema, and one other is the root of `events`.
        assert len(entries) > 80 or page_index == 0 or len(entries) == 1
        assert page_index == 0 or 2 * len(entries) + reader.get_status().lost_count >= 202
        recorder.close()
