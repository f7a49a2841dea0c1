"""Query times and the recorder's memory, for a history of a million events."""

import multiprocessing
import os
import random
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from datetime import timedelta
from pathlib import Path

from stillwatch.config.history import HistorySettings
from stillwatch.history.csv_export import format_csv
from stillwatch.history.entries import EntryFilter
from stillwatch.history.reader import HistoryReader
from stillwatch.history.recorder import HistoryRecorder
from tests.benchmarks.appliance import read_memory_mb
from tests.benchmarks.common import print_table
from tests.helpers.history import DAY_S, MessageFactory, create_site

EVENT_COUNT = int(os.environ.get("STILLWATCH_HISTORY_EVENTS", 1_000_000))
DAY_COUNT = int(os.environ.get("STILLWATCH_HISTORY_DAYS", 14))
"""Number of days over which the events are spread."""
FIRST_EVENT_TIME = 1_824_000_000
"""2027-10-18, so that the days include the end of summer time in Paris."""
CAMERA_COUNT = 16
FLUSH_EVENT_COUNT = 1000
"""Number of events between flushes, which keeps the recorder's queue from overflowing."""


def _record_random_event(recorder, factory, start_time, rng):
    kind = rng.choice(["line_crossed", "line_crossed", "zone_entered", "person_seen", "loitering"])
    fields = {"zones": tuple(rng.sample(["drive", "porch"], rng.randint(1, 2)))}
    if kind == "line_crossed":
        fields["detail"] = {"line": "door", "direction": rng.choice(["in", "out"])}
    camera = f"camera{rng.randrange(CAMERA_COUNT)}"
    event_id = factory.record_event(recorder, kind, start_time, camera, rng.choice(["person", "vehicle"]), **fields)
    if rng.random() < 0.05:
        recorder.record_decision(event_id)
    else:
        recorder.record_decision(event_id, "alert_off", "alerts are off for this kind")
    return event_id


def _fill_history(directory):
    """Record `EVENT_COUNT` events. Return the first one's id, and the count, time and memory after each fifth."""
    rng = random.Random(0)
    factory = MessageFactory()
    rows = []
    started_at = time.monotonic()
    with closing(HistoryRecorder(directory, HistorySettings())) as recorder:
        first_id = factory.record_event(recorder, "person_fell", FIRST_EVENT_TIME)
        for event_count in range(2, EVENT_COUNT + 1):
            start_time = FIRST_EVENT_TIME + DAY_COUNT * DAY_S * event_count / EVENT_COUNT
            _record_random_event(recorder, factory, start_time, rng)
            if event_count % FLUSH_EVENT_COUNT == 0:
                assert recorder.flush(600)
            if event_count % (EVENT_COUNT // 5) == 0:
                rows.append((event_count, round(time.monotonic() - started_at), f"{read_memory_mb(os.getpid()):.1f}"))
        assert recorder.flush(600)
    return first_id, rows


def _measure_query_s(run_query):
    """Return the longest duration of three calls of `run_query`."""
    durations_s = []
    for _ in range(3):
        started_at = time.perf_counter()
        run_query()
        durations_s.append(time.perf_counter() - started_at)
    return max(durations_s)


def report_history():
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        # A new process has no free heap from earlier sections, which would hide growth.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            first_id, memory_rows = pool.submit(_fill_history, directory).result()
        reader = HistoryReader(directory, create_site("Europe/Paris"))
        status = reader.get_status()
        assert reader.get_entry(first_id) and not status.lost_count
        first_day, last_day = reader.get_filter_options()[-2:]
        month_start = last_day - timedelta(days=30)
        old_cursor = reader.list_entries(EntryFilter(day=first_day)).next_cursor
        narrow_filter = EntryFilter(last_day, "camera3", "door", "vehicle", "line_crossed", has_alerted=True)
        queries = {
            "newest page": reader.list_entries,
            "newest alerts": lambda: reader.list_entries(EntryFilter(has_alerted=True)),
            "page of the oldest day, by cursor": lambda: reader.list_entries(cursor=old_cursor),
            "all filters together": lambda: reader.list_entries(narrow_filter),
            "a kind with one old event": lambda: reader.list_entries(EntryFilter(kind="person_fell")),
            "filter options": reader.get_filter_options,
            "one entry": lambda: reader.get_entry(first_id),
            "set a verdict": lambda: reader.set_verdict(first_id, "no"),
            "list verdicts": reader.list_verdicts,
            "counts of a day, by hour": lambda: reader.get_counts(last_day, last_day, "hour"),
            "counts of 31 days, by day": lambda: reader.get_counts(month_start, last_day, "day"),
            "counts of 31 days, by hour": lambda: reader.get_counts(month_start, last_day, "hour"),
            "counts of 366 days, by day": lambda: reader.get_counts(last_day - timedelta(days=365), last_day, "day"),
            "CSV of 31 days, by day": lambda: format_csv(reader.get_counts(month_start, last_day, "day")),
        }
        query_rows = [(name, _measure_query_s(run_query)) for name, run_query in queries.items()]
    print_table("Recording into the history", ("events", "seconds", "resident MB"), memory_rows)
    title = f"{EVENT_COUNT} events of {CAMERA_COUNT} cameras in {DAY_COUNT} days, {status.size_bytes / 1e6:.0f} MB"
    print_table(title, ("query", "longest of three, s"), query_rows)
