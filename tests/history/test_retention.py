import shutil
import time
from types import SimpleNamespace

import pytest

from stillwatch.history import retention
from tests.helpers.history import DAY_S, assert_history_is_consistent, create_site, list_all_entries

CAMERA = create_site().cameras["yard"]
YEAR_S = 365 * DAY_S


def list_ids(reader):
    return {entry.id for entry in list_all_entries(reader)}


@pytest.mark.parametrize("is_device_off", [False, True])
def test_old_data_expires_except_events_with_a_verdict(
    clock, start_recorder, reader, factory, directory, monkeypatch, is_device_off
):
    monkeypatch.setattr(retention, "MAX_VERDICT_COUNT", 1)
    recorder = start_recorder()
    old_ids = [factory.record_event(recorder, zones=("drive",)) for _ in range(3)]
    for event_id in old_ids[:2]:
        recorder.record_snapshot(event_id, b"jpeg", CAMERA)
        recorder.record_attachment(event_id, "evidence", "motion")
        recorder.record_verdict("yard", event_id, "no")
    assert recorder.flush()
    day = reader.get_entry(old_ids[0]).start_time.date()
    clock.advance_time(13.9 * DAY_S)
    new_id = factory.record_event(recorder)
    assert recorder.flush()
    assert list_ids(reader) == {*old_ids, new_id}
    assert reader.get_counts(day, day, "day").zones[0].entry_counts == [3]
    if is_device_off:
        recorder.close()
        clock.set_time(time.time() + DAY_S)
        recorder = start_recorder()
    else:
        clock.advance_time(DAY_S)
    assert recorder.flush()
    assert list_ids(reader) == {old_ids[1], new_id}
    assert reader.get_attachments(old_ids[1]) == {"evidence": "motion"}
    assert not reader.get_counts(day, day, "day").zones
    assert not list((directory / "media").iterdir())
    assert_history_is_consistent(directory)


@pytest.mark.parametrize("step_s", [6 * YEAR_S, -0.5 * YEAR_S, -57 * YEAR_S])
@pytest.mark.parametrize("should_restart", [False, True])
def test_clock_step_of_years_neither_expires_nor_preserves_events(
    clock, start_recorder, reader, factory, step_s, should_restart
):
    recorder = start_recorder()
    event_ids = set()
    for offset_s in (0, step_s, -step_s):
        clock.set_time(time.time() + offset_s)
        if should_restart:
            recorder = start_recorder()
        event_ids.add(factory.record_event(recorder))
        assert recorder.flush()
        assert list_ids(reader) == event_ids
    clock.advance_time(14.1 * DAY_S)
    assert recorder.flush()
    assert not list_ids(reader)


def test_times_under_an_unset_clock_are_estimated_and_then_corrected(clock, start_recorder, reader, factory):
    shutdown_time = time.time()
    recorder = start_recorder()
    factory.record_event(recorder)
    recorder.close()
    clock.set_time(30)
    recorder = start_recorder()
    event_id = factory.record_event(recorder)
    recorder.record_snapshot(event_id, b"jpeg", CAMERA)
    assert recorder.flush()
    entry = reader.get_entry(event_id)
    assert entry.is_time_estimated
    assert entry.start_time.timestamp() == pytest.approx(shutdown_time, abs=60)
    clock.advance_time(600)
    clock.set_time(shutdown_time + 30 * DAY_S + 600)
    assert recorder.flush()
    [entry] = list_all_entries(reader)
    assert (entry.id, entry.is_time_estimated, entry.snapshot_path.read_bytes()) == (event_id, False, b"jpeg")
    assert entry.start_time.timestamp() == pytest.approx(shutdown_time + 30 * DAY_S, abs=60)


def test_quota_evicts_the_oldest_media_and_then_the_oldest_events(start_recorder, reader, factory, directory):
    def get_directory_bytes():
        return sum(path.stat().st_size for path in directory.rglob("*"))

    recorder = start_recorder(quota_mb=10)
    open_clip_path = recorder.create_clip_path()
    open_clip_path.parent.mkdir(parents=True)
    open_clip_path.write_bytes(b"header")
    first_id = factory.record_event(recorder)
    recorder.record_clip(first_id, open_clip_path, 0.0, CAMERA)
    assert recorder.flush()
    open_clip_path.write_bytes(bytes(2_000_000))
    for _ in range(10):
        recorder.record_snapshot(factory.record_event(recorder), bytes(1_000_000), CAMERA)
    assert recorder.flush(60)
    assert [bool(entry.snapshot_path) for entry in list_all_entries(reader)] == [True] * 6 + [False] * 5
    assert reader.get_entry(first_id).clip_path == open_clip_path
    assert get_directory_bytes() < 10e6
    recorder.finish_clip(open_clip_path)
    for _ in range(1500):
        last_id = factory.record_event(recorder)
        recorder.record_attachment(last_id, "track", "a" * 7000)
    assert recorder.flush(60)
    assert reader.get_entry(last_id) and not reader.get_entry(first_id)
    assert 5e6 < get_directory_bytes() < 10e6
    assert_history_is_consistent(directory)


def test_oldest_media_makes_room_on_a_full_disk(recorder, reader, factory, directory, monkeypatch):
    for _ in range(4):
        recorder.record_snapshot(factory.record_event(recorder), bytes(1000), CAMERA)
        assert recorder.flush()
        time.sleep(0.02)  # Modification times have the resolution of the kernel's tick.
    # The reserve of this disk is 2000 bytes.
    usage = SimpleNamespace(total=40_000, free=1500)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: usage)
        assert recorder.flush()
    assert [bool(entry.snapshot_path) for entry in list_all_entries(reader)] == [True, True, False, False]
    assert_history_is_consistent(directory)
