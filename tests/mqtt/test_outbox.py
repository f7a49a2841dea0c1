import json
import random
import sqlite3
from contextlib import closing, contextmanager
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stillwatch.mqtt.messages import MessageComposer
from stillwatch.mqtt.outbox import Outbox, tables, writer
from stillwatch.mqtt.outbox.store import Store
from stillwatch.vision.events import Event


def make_message(seq, phase="start"):
    return json.dumps({"camera": "yard", "seq": seq, "id": str(seq), "phase": phase})


def get_queued_seqs(outbox):
    return [json.loads(text)["seq"] for *_, text in outbox.get_messages_after(0, 1000)]


def simulate_full_disk():
    return patch.object(Store, "write_rows", side_effect=sqlite3.OperationalError("database or disk is full"))


@contextmanager
def simulate_unmounted_disk(directory):
    """Replace `directory` with a regular file, so that no file in it can be opened."""
    moved_directory = directory.rename(directory.with_name("moved"))
    directory.touch()
    yield
    directory.unlink()
    moved_directory.rename(directory)


@pytest.fixture
def outbox_path(tmp_path):
    """Path of an outbox from a previous run, with two queued messages and two disarmed cameras."""
    outbox_path = tmp_path / "state" / "a.sqlite"
    with closing(Outbox(outbox_path)) as outbox:
        outbox.add_messages(make_message(1), make_message(2))
        outbox.set_value("disarmed/yard", 1)
        outbox.set_value("disarmed/gate", 1)
    return outbox_path


@given(st.lists(st.sampled_from(["add", "add", "deliver", "restart"])))
def test_undelivered_messages_persist_in_order_across_restarts(tmp_path_factory, steps):
    outbox_path = tmp_path_factory.mktemp("outbox") / "a.sqlite"
    expected_seqs = []
    seq = 0
    outbox = Outbox(outbox_path)
    for step in steps:
        if step == "add":
            outbox.add_messages(make_message(seq := outbox.get_last_seq("yard") + 1))
            expected_seqs.append(seq)
        elif step == "deliver":
            outbox.remove_messages([number for number, *_ in outbox.get_messages_after(0, 1)])
            expected_seqs = expected_seqs[1:]
        else:
            outbox.close()
            outbox = Outbox(outbox_path)
    assert get_queued_seqs(outbox) == expected_seqs
    assert outbox.get_last_seq("yard") == seq
    assert len(outbox.get_open_events()) == seq
    outbox.close()


def test_overflow_drops_the_oldest_messages_and_persists_the_lost_count(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "MAX_MESSAGES", 3)
    with closing(Outbox(tmp_path / "a.sqlite")) as outbox:
        for seq in range(1, 6):
            outbox.add_messages(make_message(seq, "end"))
    with closing(Outbox(tmp_path / "a.sqlite")) as outbox:
        assert (get_queued_seqs(outbox), outbox.lost_count) == ([3, 4, 5], 2)


def test_corrupt_file_is_renamed_and_seq_restarts_above_previous_values(tmp_path):
    (tmp_path / "a.sqlite").write_bytes(b"not a database" * 500)
    with closing(Outbox(tmp_path / "a.sqlite")) as outbox:
        outbox.add_messages(make_message(seq := outbox.get_last_seq("yard") + 1))
        assert "corrupt" in outbox.warning and seq > 10**9
    with closing(Outbox(tmp_path / "a.sqlite")) as outbox:
        assert (get_queued_seqs(outbox), outbox.warning) == ([seq], None)
    assert (tmp_path / "a.corrupt").exists()


@pytest.mark.parametrize("flip_count", [150, pytest.param(3000, marks=pytest.mark.slow)])
def test_bit_flip_is_not_fatal_and_loses_only_the_corrupt_message(tmp_path, flip_count):
    outbox_path = tmp_path / "a.sqlite"
    rng = random.Random(flip_count)
    composer = MessageComposer("yard", started_at=0)
    sent_messages = [composer.compose_message(Event("anomaly", time_s, time_s)) for time_s in range(30)]
    with closing(Outbox(outbox_path)) as outbox:
        outbox.add_messages(*sent_messages)
    # Some builds of SQLite leave stale copies of moved rows in the file, and a flip in one of those is harmless.
    with closing(sqlite3.connect(outbox_path)) as database:
        database.executescript("PRAGMA secure_delete = ON; VACUUM")
    original_bytes = outbox_path.read_bytes()
    # In a queued row the camera name precedes the text, which distinguishes it from the stored open event.
    spans = [
        range(offset := original_bytes.index(b"yard" + text.encode()), offset + 4 + len(text)) for text in sent_messages
    ]
    nonzero_offsets = [offset for offset, byte in enumerate(original_bytes) if byte]
    for _ in range(flip_count):
        offset = rng.choice(rng.choice([nonzero_offsets, range(len(original_bytes))]))
        corrupt_bytes = bytearray(original_bytes)
        corrupt_bytes[offset] ^= 1 << rng.randrange(8)
        outbox_path.write_bytes(corrupt_bytes)
        with closing(Outbox(outbox_path)) as outbox:
            recovered_messages = [text for *_, text in outbox.get_messages_after(0, 99)]
            assert recovered_messages == [text for text in sent_messages if text in recovered_messages], offset
            assert len(recovered_messages) == len(sent_messages) or "corrupt" in outbox.warning, offset
            if corrupt_messages := [text for text, span in zip(sent_messages, spans, strict=True) if offset in span]:
                assert set(sent_messages) - set(recovered_messages) == set(corrupt_messages), offset
                assert outbox.lost_count == 1, offset
            assert set(outbox.get_open_events()) <= set(sent_messages), offset
            assert outbox.get_last_seq("yard") >= len(sent_messages), offset
            outbox.add_messages(make_message(31))
        with closing(Outbox(outbox_path)) as outbox:
            reloaded_messages = [text for *_, text in outbox.get_messages_after(0, 99)]
            assert reloaded_messages == [*recovered_messages, make_message(31)], offset
            assert outbox.warning is None, offset


def test_corrupt_row_number_does_not_reorder_messages(tmp_path):
    outbox_path = tmp_path / "a.sqlite"
    with closing(Outbox(outbox_path)) as outbox:
        outbox.add_messages(make_message(1), make_message(2), make_message(3))
    with closing(sqlite3.connect(outbox_path)) as database, database:
        database.execute("UPDATE waiting SET number = 66 WHERE number = 2")
    with closing(Outbox(outbox_path)) as outbox:
        assert get_queued_seqs(outbox) == [1, 2, 3]
        assert "corrupt" in outbox.warning


def test_unwritable_outbox_queues_in_memory_and_saves_once_writable(tmp_path):
    (tmp_path / "state").touch()
    with closing(Outbox(tmp_path / "state" / "a.sqlite")) as outbox:
        outbox.add_messages(make_message(1))
        assert get_queued_seqs(outbox) == [1] and "cannot be written" in outbox.warning
        (tmp_path / "state").unlink()
        outbox.add_messages(make_message(2))
        assert outbox.warning is None
    with closing(Outbox(tmp_path / "state" / "a.sqlite")) as outbox:
        assert get_queued_seqs(outbox) == [1, 2]


def test_messages_of_a_late_opened_file_are_sent_first_despite_earlier_acks(outbox_path):
    with simulate_unmounted_disk(outbox_path.parent):
        outbox = Outbox(outbox_path)
        outbox.add_messages(make_message(3), make_message(4))
        sent_numbers = [number for number, *_ in outbox.get_messages_after(0, 9)]
    with closing(outbox):
        outbox.add_messages(make_message(5))
        outbox.remove_messages(sent_numbers)
        assert [json.loads(text)["seq"] for *_, text in outbox.get_messages_after(sent_numbers[-1], 9)] == [
            1,
            2,
            3,
            4,
            5,
        ]
    with closing(Outbox(outbox_path)) as outbox:
        assert get_queued_seqs(outbox) == [1, 2, 3, 4, 5]


def test_values_of_a_late_opened_file_apply_unless_overridden(outbox_path):
    with simulate_unmounted_disk(outbox_path.parent):
        outbox = Outbox(outbox_path)
        outbox.set_value("disarmed/gate", None)
    with closing(outbox):
        outbox.add_messages(make_message(3))
        assert (outbox.get_value("disarmed/yard"), outbox.get_value("disarmed/gate")) == (1, None)
    with closing(Outbox(outbox_path)) as outbox:
        assert (outbox.get_value("disarmed/yard"), outbox.get_value("disarmed/gate")) == (1, None)


def test_file_locked_by_another_daemon_is_reported_and_events_queue_in_memory(outbox_path):
    with simulate_unmounted_disk(outbox_path.parent):
        outbox = Outbox(outbox_path)
    with closing(Outbox(outbox_path)), closing(outbox):
        outbox.add_messages(make_message(3))
        assert get_queued_seqs(outbox) == [3] and "Another daemon" in outbox.warning


def test_newer_file_format_is_reported_and_events_queue_in_memory(outbox_path):
    with closing(sqlite3.connect(outbox_path)) as database:
        database.execute("PRAGMA user_version = 2")
    with simulate_unmounted_disk(outbox_path.parent):
        outbox = Outbox(outbox_path)
    with closing(outbox):
        outbox.add_messages(make_message(3))
        assert get_queued_seqs(outbox) == [3] and "a newer stillwatch" in outbox.warning


def test_message_acknowledged_after_overflow_is_deleted_from_the_file(outbox_path, monkeypatch):
    monkeypatch.setattr(tables, "MAX_MESSAGES", 2)
    with closing(Outbox(outbox_path)) as outbox, simulate_full_disk():
        oldest_number = outbox.get_messages_after(0, 1)[0][0]
        outbox.add_messages(make_message(3))
        outbox.remove_messages([oldest_number])
    with closing(Outbox(outbox_path)) as outbox:
        assert get_queued_seqs(outbox) == [2, 3]


def test_failed_write_is_retried_only_after_a_change_or_the_retry_interval(outbox_path, monkeypatch):
    now = [0]
    monkeypatch.setattr(writer.time, "monotonic", lambda: now[0])
    with closing(Outbox(outbox_path)) as outbox, simulate_full_disk() as write_mock:
        outbox.add_messages(make_message(3))
        outbox.save_changes()
        assert write_mock.call_count == 1
        now[0] += writer.RETRY_INTERVAL_S + 1
        outbox.save_changes()
        assert write_mock.call_count == 2


def test_close_retries_the_write_of_a_large_backlog(outbox_path):
    with closing(Outbox(outbox_path)) as outbox, simulate_full_disk():
        outbox.add_messages(*map(make_message, range(3, 500)))
    with closing(Outbox(outbox_path)) as outbox:
        assert get_queued_seqs(outbox) == list(range(1, 500))


def test_rows_added_and_removed_while_the_disk_is_full_are_not_tracked(outbox_path):
    with closing(Outbox(outbox_path)) as outbox, simulate_full_disk() as write_mock:
        outbox.add_messages(make_message(3), make_message(3, "end"), make_message(4, "end"))
        outbox.remove_messages([number for number, *_ in outbox.get_messages_after(2, 9)])
        outbox.save_changes()
        write_mock.assert_called_with({}, {"seq/yard": 4})
