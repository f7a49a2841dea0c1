import time

import pytest

from stillwatch.config.history import HistorySettings
from stillwatch.history import writer
from stillwatch.history.reader import HistoryReader
from stillwatch.history.recorder import HistoryRecorder
from tests.helpers.history import MessageFactory, create_site


class SteppedClock:
    """Offsets of `time.time` and `time.monotonic`."""

    def __init__(self, monkeypatch):
        get_unix_time = time.time
        get_monotonic_time = time.monotonic
        self._unix_offset_s = 0.0
        self._monotonic_offset_s = 0.0
        monkeypatch.setattr(time, "time", lambda: get_unix_time() + self._unix_offset_s)
        monkeypatch.setattr(time, "monotonic", lambda: get_monotonic_time() + self._monotonic_offset_s)

    def set_time(self, unix_time):
        """Step the system clock alone."""
        self._unix_offset_s += unix_time - time.time()

    def advance_time(self, duration_s):
        """Advance both clocks."""
        self._unix_offset_s += duration_s
        self._monotonic_offset_s += duration_s


@pytest.fixture
def clock(monkeypatch):
    clock = SteppedClock(monkeypatch)
    clock.set_time(1_830_000_000)
    return clock


@pytest.fixture
def directory(tmp_path):
    return tmp_path / "the history? #1"


@pytest.fixture
def start_recorder(directory, monkeypatch):
    """Return a function that closes the previous recorder, and returns a new one with the given settings."""
    monkeypatch.setattr(writer, "RETRY_INTERVAL_S", 0.02)
    recorders = []

    def restart_recorder(last_seqs=None, **settings):
        if recorders:
            recorders.pop().close()
        recorders.append(HistoryRecorder(directory, HistorySettings(**settings), last_seqs))
        return recorders[0]

    yield restart_recorder
    for recorder in recorders:
        recorder.close()


@pytest.fixture
def recorder(start_recorder):
    return start_recorder()


@pytest.fixture
def reader(directory):
    return HistoryReader(directory, create_site())


@pytest.fixture
def factory():
    return MessageFactory()
