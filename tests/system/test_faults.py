"""Seeded injection of concurrent faults into a daemon that continuously raises events."""

import json
import os
import random
import re
import resource
import signal
import sqlite3
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing, contextmanager
from datetime import datetime

import av
import pytest

from stillwatch.history.database import DATABASE_NAME
from stillwatch.history.reader import HistoryReader
from stillwatch.mqtt.alerts import ALERT_TTL_S
from stillwatch.mqtt.outbox.writer import RETRY_INTERVAL_S
from stillwatch.vision.kinds import KINDS
from stillwatch_trainer.loopback import Subscriber
from tests.helpers.brokers import ReceivedMessages, needs_mosquitto, wait_until
from tests.helpers.cameras import needs_mediamtx
from tests.helpers.commands import run_daemon, write_site
from tests.helpers.history import assert_history_is_consistent, list_all_entries

pytestmark = [needs_mediamtx, needs_mosquitto]
FAULT_WEIGHTS = (
    {None: 5, "lock_history": 1},
    {None: 1, "disconnect_stream": 1, "stall_stream": 2},
    {None: 1, "step_clock": 3},
    {None: 1, "kill_broker": 2, "pause_broker": 2},
    {None: 1, "fill_disk": 6, "kill_daemon": 2, "corrupt_row": 1},
)
"""Sampling weights of `FaultInjector` methods, by component. Each round draws at most one fault per component.

`fill_disk` and `kill_daemon` are mutually exclusive, because messages buffered in memory cannot survive a kill.
"""
FIXED_ROUNDS = [
    ["disconnect_stream", "pause_broker", "fill_disk"],
    ["lock_history", "stall_stream", "step_clock", "kill_daemon"],
    ["kill_broker", "corrupt_row"],
]
"""Rounds of the quick run, which injects each fault once."""
FAULT_COUNT = int(os.environ.get("STILLWATCH_SOAK_FAULTS", "250"))
"""Number of faults in each slow run."""


def generate_rounds(rng, fault_count):
    """Yield lists of concurrent faults until at least `fault_count` faults have been drawn."""
    while fault_count > 0:
        faults = [rng.choices(list(weights), list(weights.values()))[0] for weights in FAULT_WEIGHTS]
        if "corrupt_row" in faults:
            # Rows accumulate in the outbox only while the camera is up and the broker is down.
            faults[1] = None
            faults[3] = "kill_broker"
        faults = list(filter(None, faults))
        fault_count -= len(faults)
        yield faults


@contextmanager
def suspend_process(process):
    process.send_signal(signal.SIGSTOP)
    yield
    process.send_signal(signal.SIGCONT)


@contextmanager
def capture_log(path):
    """Yield a list that receives the monotonic time and text of each line written to `path`.

    `path` is a FIFO, which `fill_disk` does not affect.
    """
    os.mkfifo(path)
    lines = []

    def read_lines():
        with path.open() as fifo:
            lines.extend((time.monotonic(), line) for line in fifo)

    reader = threading.Thread(target=read_lines, daemon=True)
    reader.start()
    # This writer prevents an end of file between two runs of the daemon.
    with path.open("w"):
        yield lines
    reader.join(10)
    path.unlink()
    path.write_text("".join(line for _, line in lines))


def is_within_cooldown(event, alert):
    """Return True if `event` is within the default cooldown of `alert`, in stream time or in UTC.

    UTC is compared too, because `raised_s` restarts at 0 with each run of the daemon.
    """
    intervals_s = [event["raised_s"] - alert["raised_s"]]
    if event["start_time"] and alert["start_time"]:
        event_time, alert_time = (datetime.fromisoformat(message["start_time"][:-1]) for message in (event, alert))
        intervals_s.append((event_time - alert_time).total_seconds())
    return event["kind"] == alert["kind"] and min(map(abs, intervals_s)) < 30.001


def assert_alerts_match_events(events, alerts, log_text):
    """Assert that each event of an alerting kind has exactly one alert, or a logged reason for none or a duplicate."""
    start_events = {
        event["id"]: event for event in events if event["phase"] == "start" and KINDS[event["kind"]].should_alert
    }
    alert_counts = Counter(alert["id"] for alert in alerts)
    reasons = {event_id: reason for reason, event_id in re.findall(r"did not alert: (.*) \(id (\w+)\)", log_text)}
    republish_counts = Counter(re.findall(r"Alert (\w+) has no recorded acknowledgement", log_text))
    missing_ids = start_events.keys() - alert_counts.keys()
    reason_counts = Counter(re.sub(r"\d+", "N", reasons.get(event_id, "none")) for event_id in missing_ids)
    duplicate_count = len(alerts) - len(alert_counts)
    print(f"{len(start_events)} alerting events, {len(alert_counts)} alerted, {duplicate_count} duplicates")
    print(reason_counts)
    assert alert_counts
    assert alert_counts.keys() <= start_events.keys()
    assert missing_ids <= reasons.keys()
    assert all(count <= 1 + republish_counts[event_id] for event_id, count in alert_counts.items())
    for event_id in missing_ids:
        if "cooldown" in reasons[event_id]:
            # Only a delivered alert may suppress another.
            assert any(is_within_cooldown(start_events[event_id], alert) for alert in alerts)


def assert_restarts_drop_only_old_alerts(log_lines, clock_step_times):
    """Assert that an alert dropped at a restart was past its TTL, unless the clock was stepped while it waited."""
    queue_times = {}
    outcome_counts = Counter()
    for logged_at, line in log_lines:
        if match := re.search(r"\d s \(id (\w+)\)", line):
            queue_times.setdefault(match[1], logged_at)
        if match := re.search(r"old by the system clock \(id (\w+)\)", line):
            # The margin is for the delay of a log line on a loaded machine.
            queued_at = queue_times[match[1]] - 1
            if logged_at - queued_at >= ALERT_TTL_S:
                outcome_counts["past the TTL"] += 1
            else:
                assert any(queued_at <= step_time <= logged_at for step_time in clock_step_times), line
                outcome_counts["within the TTL, after a clock step"] += 1
    print("Alerts dropped at a restart:", dict(outcome_counts))


def assert_history_matches_events(directory, event_ids, alerts, expected_suffixes):
    """Assert that each event is listed or counted as lost, that none is open, and that all listed media decodes."""
    reader = HistoryReader(directory)
    entries = {entry.id: entry for entry in list_all_entries(reader)}
    lost_count = reader.get_status().lost_count
    missing_ids = event_ids - entries.keys()
    unended_ids = {entry.id for entry in entries.values() if entry.message["phase"] == "start"}
    media_paths = {path for entry in entries.values() for path in (entry.snapshot_path, entry.clip_path) if path}
    print(f"History: {len(entries)} listed, {len(missing_ids)} missing, {lost_count} messages counted as lost")
    print(Counter(path.suffix for path in media_paths))
    assert entries.keys() <= event_ids
    assert 2 * len(missing_ids) + len(unended_ids) <= lost_count < len(event_ids)
    assert all(entry.duration_s is not None for entry in entries.values())
    delivered_entries = [entries[alert["id"]] for alert in alerts if alert["id"] in entries]
    assert len({entry.id for entry in delivered_entries if not entry.has_alerted}) <= lost_count
    assert_history_is_consistent(directory)
    assert {path.suffix for path in media_paths} >= expected_suffixes
    for path in media_paths:
        with av.open(str(path)) as container:
            assert next(container.decode(video=0), None), path


class FaultInjector(ExitStack):
    """Running daemon, stream and subscriber. Each fault method returns a context manager that holds the fault."""

    def __init__(self, site_path, broker, rtsp_server, clip, rng):
        super().__init__()
        self.site_path = site_path
        self.broker = broker
        self.rtsp_server = rtsp_server
        self.clip = clip
        self.rng = rng
        self.messages = ReceivedMessages()
        self.corrupted_events = []
        self.clock_step_times = []
        self.flush_deadline_s = 0
        self.history_directory = site_path.parent / "history/porch"
        self.outbox_path = site_path.parent / "outbox-porch.sqlite"
        self.publisher = rtsp_server.publish_clip(clip)
        self.start_subscriber()
        self.process = self.enter_context(run_daemon(site_path))

    def start_subscriber(self):
        self.subscriber_stack = self.enter_context(ExitStack())
        self.subscriber = Subscriber(self.broker.port, lambda *message: self.messages.append(message))
        self.subscriber_stack.enter_context(self.subscriber)

    def wait_for_recovery(self):
        self.subscriber.wait_for_delivery()
        start_index = len(self.messages)
        wait_until(
            lambda: any(
                state["watching"] == "full" or state["reason"].startswith("the outbox was corrupt")
                for state in ReceivedMessages(self.messages[start_index:]).get_json_payloads("state")
            )
        )

    @contextmanager
    def kill_broker(self):
        # The broker loses acknowledged but undelivered messages, and queues none for a disconnected subscriber. The
        # daemon is therefore suspended until the subscriber has drained, and again until it has reconnected.
        with suspend_process(self.process):
            self.subscriber.wait_for_delivery()
            self.broker.stop()
        self.subscriber_stack.close()
        yield
        with suspend_process(self.process):
            self.broker.start()
            self.start_subscriber()

    def pause_broker(self):
        return suspend_process(self.broker.process)

    def stall_stream(self):
        return suspend_process(self.publisher)

    @contextmanager
    def disconnect_stream(self):
        self.publisher.kill()
        self.publisher.wait()
        yield
        self.publisher = self.rtsp_server.publish_clip(self.clip)

    @contextmanager
    def kill_daemon(self):
        time.sleep(max(self.flush_deadline_s - time.monotonic(), 0))
        self.process.kill()
        self.process.wait()
        yield
        self.process = self.enter_context(run_daemon(self.site_path))

    @contextmanager
    def corrupt_row(self):
        next_sequence_number = max((event["seq"] for event in self.messages.get_json_payloads("events")), default=0) + 1
        wait_until(lambda: b'"seq": %d,' % next_sequence_number in self.outbox_path.read_bytes())
        with self.kill_daemon():
            with closing(sqlite3.connect(self.outbox_path)) as connection, connection:
                rows = connection.execute("SELECT number, message FROM waiting").fetchall()
                row_number, message = self.rng.choice(rows)
                corrupt_message = bytearray(message.encode())
                corrupt_message[self.rng.randrange(len(corrupt_message))] ^= 1 << self.rng.randrange(8)
                connection.execute(
                    "UPDATE waiting SET message = CAST(? AS TEXT) WHERE number = ?", (corrupt_message, row_number)
                )
            self.corrupted_events.append(json.loads(message))
            yield

    @contextmanager
    def fill_disk(self):
        resource.prlimit(self.process.pid, resource.RLIMIT_FSIZE, (0, -1))
        yield
        resource.prlimit(self.process.pid, resource.RLIMIT_FSIZE, (-1, -1))
        self.flush_deadline_s = time.monotonic() + RETRY_INTERVAL_S + 1

    @contextmanager
    def lock_history(self):
        """Block the history's writes, and wait for an event, which a kill in the same round then loses."""
        with closing(sqlite3.connect(self.history_directory / DATABASE_NAME, timeout=60)) as connection:
            connection.execute("BEGIN IMMEDIATE")
            event_count = len(self.messages.get_payloads("events"))
            wait_until(lambda: len(self.messages.get_payloads("events")) > event_count)
            yield

    @contextmanager
    def step_clock(self):
        self.clock_step_times.append(time.monotonic())
        (self.site_path.parent / "clock-step").write_text(str(self.rng.uniform(-2e8, 2e8)))
        yield


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 5))])
def test_no_event_is_lost_or_left_open_and_watching_resumes(
    square_directory, loop_clip, tmp_path, broker, rtsp_server, seed
):
    """The four slow runs are mostly idle, so `pytest -n 4` can run them in parallel."""
    rng = random.Random(seed)
    rounds = list(generate_rounds(rng, FAULT_COUNT)) if seed else FIXED_ROUNDS
    # 5% of the rounds exceed the read timeout for a stalled camera.
    durations_s = [7 if rng.random() < 0.05 else rng.uniform(0.3, 2) for _ in rounds]
    # Every anomaly must alert, while the other kinds exercise the default cooldown.
    camera = {
        "source": rtsp_server.get_url(),
        "model": square_directory / "model",
        "kinds": {"anomaly": {"cooldown_s": 0}},
    }
    site_path = write_site(tmp_path, broker.url, yard=camera)
    # Two of the random clock offsets may be close enough to count as elapsed time, but most differ by years.
    site_path.write_text(site_path.read_text() + "history: {days: 365}\n")
    with (
        capture_log(tmp_path / "daemon.log") as log_lines,
        FaultInjector(site_path, broker=broker, rtsp_server=rtsp_server, clip=loop_clip, rng=rng) as injector,
    ):
        injector.wait_for_recovery()
        for faults, duration_s in zip(rounds, durations_s, strict=True):
            with ExitStack() as stack:
                for fault in faults:
                    stack.enter_context(getattr(injector, fault)())
                time.sleep(duration_s)
            injector.wait_for_recovery()
        wait_until(lambda: injector.messages.get_payloads("alert"))
        injector.process.terminate()
        assert injector.process.wait(30) == 0
        injector.subscriber.wait_for_delivery()

    events = {}
    for event in injector.messages.get_json_payloads("events"):
        assert events.setdefault(event["seq"], event) == event
    print(Counter(fault for faults in rounds for fault in faults), len(events), "messages")
    assert list(events) == sorted(events)
    assert len(events) > len(rounds)
    assert injector.messages.get_json_payloads("state")[-1]["lost"] == len(injector.corrupted_events) > 0
    events |= {event["seq"]: event for event in injector.corrupted_events}
    assert sorted(events) == list(range(1, len(events) + 1))
    start_ids = [event["id"] for event in events.values() if event["phase"] == "start"]
    end_ids = [event["id"] for event in events.values() if event["phase"] == "end"]
    assert sorted(start_ids) == sorted(end_ids) == sorted(set(start_ids))
    alerts = injector.messages.get_json_payloads("alert")
    assert_alerts_match_events(events.values(), alerts, "".join(line for _, line in log_lines))
    assert_restarts_drop_only_old_alerts(log_lines, injector.clock_step_times)
    # The quick run may have only one alert, whose clip a fault can prevent.
    expected_suffixes = {".jpg", ".mp4"} if seed else {".jpg"}
    assert_history_matches_events(injector.history_directory, set(start_ids), alerts, expected_suffixes)
