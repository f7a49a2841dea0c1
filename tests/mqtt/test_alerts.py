"""Alert delivery from the reporter to a scripted broker, with a simulated clock."""

import json
import logging
import math
import time
from contextlib import closing
from types import SimpleNamespace
from unittest.mock import create_autospec

import cv2
import numpy as np
import pytest

from stillwatch.config.site import Camera, Site
from stillwatch.daemon.publishers import Publishers
from stillwatch.daemon.reporter import Reporter
from stillwatch.history.recorder import HistoryRecorder
from stillwatch.mqtt.alerts import MAX_PENDING, RESUBSCRIBE_DELAY_S, AlertQueue
from stillwatch.mqtt.commands import CommandHandler
from stillwatch.mqtt.connection import REJECTION_RETRY_S, Connection
from stillwatch.mqtt.images import ImagePublisher
from stillwatch.mqtt.link import ReceivedMessage
from stillwatch.mqtt.messages import MessageComposer
from stillwatch.mqtt.outbox import Outbox
from stillwatch.mqtt.topics import Topics
from stillwatch.vision.event_filter import EventFilter
from stillwatch.vision.events import Event
from stillwatch.vision.frame import Frame
from stillwatch.vision.result import FrameResult


class Harness:
    """One camera's reporter, connected as in the daemon. `published_messages` has each message's leaf and payload."""

    def __init__(self, monkeypatch, outbox=None, cooldown_s=30, start_time=1.8e9):
        self.now = 0.0
        monkeypatch.setattr(time, "time", lambda: start_time + self.now)
        monkeypatch.setattr(time, "monotonic", lambda: self.now)
        camera = {"source": "a.mp4", "animation": False, "kinds": {"zone_entered": {"cooldown_s": cooldown_s}}}
        mqtt = {"url": "mqtt://127.0.0.1", "commands": True}
        site = Site.model_validate({"device": "porch", "mqtt": mqtt, "cameras": {"yard": camera}})
        topics = Topics("porch")
        self.outbox = outbox or Outbox(None)
        self.payload_limit = math.inf
        self.history = create_autospec(HistoryRecorder, instance=True, is_enabled=False)
        self.alerts = AlertQueue(topics, self.outbox, lambda _: self.payload_limit, self.history.record_decision)
        self.alerts.restore_alerts(site.cameras)
        self.commands = CommandHandler(site, topics, self.outbox)
        images = ImagePublisher(topics, self.alerts.has_pending_alert, lambda _: self.payload_limit)
        publishers = Publishers(
            connection=Connection(site.mqtt, topics, self.outbox),
            alerts=self.alerts,
            images=images,
            commands=self.commands,
            animation_executor=None,
            history=self.history,
        )
        self.publishers = publishers
        self.reporter = Reporter(MessageComposer("yard"), site.cameras["yard"], publishers)
        self.event_filter = EventFilter(site.cameras["yard"])
        self.published_messages = []
        self.ack_callbacks = []
        self.alerts.on_connect()

    def report_events(self, time_s, *events, luma=128):
        self.now = time_s
        admitted_events = self.event_filter.filter_events(events, time_s, lambda _: [])
        chroma = np.full((60, 80), 128, np.uint8)
        frame = Frame(time_s, np.full((120, 160), luma, np.uint8), (chroma, chroma))
        result = FrameResult(time_s, admitted_events, tuple(self.event_filter.open_events.values()))
        self.reporter.media.save_clip = lambda _, event: f"{event.kind}.mp4"
        self.reporter.report_frame(frame, result)
        self.alerts.run_maintenance()

    def start_event(self, time_s, kind="zone_entered", zone="gate", **options):
        event = Event(kind, time_s, time_s, zones=(zone,))
        self.report_events(time_s, event, **options)
        return event

    def end_event(self, time_s, event):
        self.report_events(time_s, event.with_end(time_s))

    def record_message(self, topic, payload, expires_s, on_ack=None):
        self.published_messages.append((topic.rpartition("/")[2], payload))
        if on_ack:
            self.ack_callbacks.append(on_ack)

    def deliver_messages(self, time_s, is_accepted=True):
        self.now = time_s
        self.alerts.publish_due(self.record_message)
        while self.ack_callbacks:
            self.ack_callbacks.pop(0)(is_accepted)
            self.alerts.publish_due(self.record_message)

    def reconnect(self, time_s):
        self.now = time_s
        self.ack_callbacks.clear()
        self.alerts.on_connect()

    def end_outage(self, time_s):
        self.reconnect(time_s)
        for elapsed_s in range(25):
            self.deliver_messages(time_s + elapsed_s)

    def get_payloads(self, leaf):
        return [payload for published_leaf, payload in self.published_messages if published_leaf == leaf]

    def get_alerts(self, *keys):
        return [tuple(json.loads(payload)[key] for key in keys) for payload in self.get_payloads("alert")]


@pytest.fixture
def harness(monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    return Harness(monkeypatch)


def decode_jpeg(jpeg):
    return cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_GRAYSCALE)


def test_ended_event_whose_snapshot_is_acknowledged_late_does_not_alert(harness, caplog):
    for start_s, ack_s in ((0, 1), (100, 140)):
        harness.end_event(start_s, harness.start_event(start_s))
        harness.alerts.publish_due(harness.record_message)
        harness.deliver_messages(ack_s)
    assert [leaf for leaf, _ in harness.published_messages] == ["snapshot", "alert", "snapshot"]
    assert harness.get_alerts("late") == [(False,)]
    assert "zone_entered at 100.0 s did not alert: the broker did not accept" in caplog.text


def test_open_events_and_falls_are_delivered_late_with_their_own_snapshots(harness, caplog):
    harness.start_event(1, luma=60)
    harness.end_event(3, harness.start_event(2, "person_fell", luma=200))
    harness.end_event(5, harness.start_event(4, "person_runs"))
    harness.report_events(4000)
    assert "person_runs at 4.0 s did not alert" in caplog.text
    harness.end_outage(4001)
    assert [leaf for leaf, _ in harness.published_messages] == ["snapshot", "alert"] * 2
    assert harness.get_alerts("kind", "late") == [("zone_entered", True), ("person_fell", True)]
    lumas = [np.median(decode_jpeg(jpeg)) for jpeg in harness.get_payloads("snapshot")]
    assert lumas == pytest.approx([60, 200], abs=20)
    assert not harness.outbox.get_values("alert")


def test_backlog_waits_once_for_subscribers_to_reconnect_and_does_not_expire_meanwhile(harness):
    harness.end_event(1, harness.start_event(0))
    harness.reconnect(29)
    harness.deliver_messages(29 + RESUBSCRIBE_DELAY_S - 1)
    assert not harness.published_messages
    harness.reconnect(29 + RESUBSCRIBE_DELAY_S)
    harness.deliver_messages(harness.now)
    assert harness.get_alerts("late") == [(True,)]


@pytest.mark.parametrize("second_entry_s", [20, 45, 61])
def test_dropped_alert_starts_no_cooldown(monkeypatch, second_entry_s):
    harness = Harness(monkeypatch, cooldown_s=300)
    harness.end_event(5, harness.start_event(1))
    harness.start_event(second_entry_s)
    harness.end_outage(62)
    assert harness.get_alerts("start_s") == [(second_entry_s,)]


def test_cooldown_applies_within_a_backlog(harness, caplog):
    for time_s in (1, 10, 40):
        harness.start_event(time_s)
    harness.end_outage(100)
    assert harness.get_alerts("start_s") == [(1,), (40,)]
    assert "at 10.0 s did not alert: the same alert was raised 9 s before" in caplog.text


def test_rejected_alert_starts_no_cooldown_and_a_rejected_fall_is_retried(harness):
    harness.start_event(0, "person_fell")
    harness.end_event(0, harness.start_event(0))
    harness.deliver_messages(0, is_accepted=False)
    harness.published_messages.clear()
    harness.start_event(5)
    harness.deliver_messages(5)
    harness.deliver_messages(REJECTION_RETRY_S + 1)
    assert harness.get_alerts("kind", "start_s") == [("zone_entered", 5), ("person_fell", 0)]


@pytest.mark.parametrize(
    ("restart_s", "expected_kinds"),
    [(20, ["person_fell", "zone_entered"]), (9000, ["person_fell"]), (-1e9, ["person_fell"])],
)
def test_falls_and_recent_alerts_survive_a_crash(monkeypatch, tmp_path, caplog, restart_s, expected_kinds):
    caplog.set_level(logging.INFO)
    with closing(Outbox(tmp_path / "outbox.sqlite")) as outbox:
        harness = Harness(monkeypatch, outbox)
        harness.start_event(1, "person_fell", luma=200)
        harness.start_event(2, luma=200)
        harness.start_event(3, luma=200)
        harness.report_events(5)
    for kinds in (expected_kinds, []):
        with closing(Outbox(tmp_path / "outbox.sqlite")) as outbox:
            harness = Harness(monkeypatch, outbox, start_time=1.8e9 + restart_s)
            harness.end_outage(0)
            assert outbox.warning is None
        assert harness.get_alerts("kind", "late", "clip") == [(kind, True, f"{kind}.mp4") for kind in kinds]
        assert [np.median(decode_jpeg(jpeg)) > 180 for jpeg in harness.get_payloads("snapshot")] == [
            True for _ in kinds
        ]
    assert caplog.text.count("did not alert") == 3 - len(expected_kinds)


def test_promptly_delivered_alert_stores_no_snapshot(harness):
    harness.start_event(1)
    assert len(harness.outbox.get_values("alert")) == 1
    harness.deliver_messages(1)
    assert not harness.outbox.get_values("alert")


def test_queue_overflow_drops_ended_events_first(harness, caplog):
    harness.end_event(0, harness.start_event(0, "person_fell"))
    harness.start_event(0)
    harness.report_events(
        1, *(event for _ in range(MAX_PENDING) for event in Event("person_runs", 1, 1).to_start_and_end())
    )
    assert caplog.text.count("alerts were waiting") == 2
    harness.end_outage(100)
    assert harness.get_alerts("kind") == [("person_fell",), ("zone_entered",)]


def test_open_event_alerts_with_a_current_snapshot_and_a_clip_when_armed(harness):
    harness.commands.on_message(ReceivedMessage("stillwatch/porch/yard/set/armed", b"OFF", False))
    harness.start_event(1, luma=60)
    harness.report_events(4000)
    harness.deliver_messages(4000)
    assert not harness.published_messages
    harness.commands.on_message(ReceivedMessage("stillwatch/porch/yard/set/armed", b"ON", False))
    for time_s in (4001, 4100, 8000):
        harness.report_events(time_s, luma=200)
        harness.deliver_messages(time_s)
    continuation = json.loads(harness.outbox.get_messages_after(0, 9)[2][2])
    assert harness.get_alerts("id", "late", "clip") == [(continuation["id"], False, "zone_entered.mp4")]
    assert np.median(decode_jpeg(harness.get_payloads("snapshot")[0])) > 180


def test_snapshot_is_not_replaced_directly_after_its_alert(harness):
    harness.start_event(0)
    harness.start_event(0.1, zone="door", luma=200)
    harness.deliver_messages(20)
    assert len(harness.get_payloads("snapshot")) == 1
    harness.deliver_messages(21)
    harness.start_event(22, "person_seen")
    harness.deliver_messages(22)
    assert len(harness.get_payloads("snapshot")) == 2
    harness.start_event(40, "person_seen")
    harness.deliver_messages(40)
    assert [leaf for leaf, _ in harness.published_messages] == ["snapshot", "alert", "snapshot", "alert", "snapshot"]


def test_queued_snapshot_is_fitted_to_the_limit_of_the_next_connection(harness):
    harness.start_event(0)
    harness.payload_limit = 2000
    harness.end_outage(60)
    [jpeg] = harness.get_payloads("snapshot")
    assert len(jpeg) <= 2000
    assert decode_jpeg(jpeg).shape[1] >= 64


def test_snapshot_shrinks_until_a_broker_with_an_unannounced_limit_stops_disconnecting(harness):
    harness.start_event(0)
    for attempt in range(6):
        harness.reconnect(20 * attempt)
        harness.alerts.publish_due(harness.record_message)
    sizes = [len(jpeg) for jpeg in harness.get_payloads("snapshot")]
    assert sizes[0] == sizes[1] >= 4 * sizes[2]
    assert sizes[-1] == 0
    harness.deliver_messages(101)
    assert len(harness.get_payloads("alert")) == 1


def test_animation_omits_frames_whose_privacy_masks_cannot_be_placed(monkeypatch):
    harness = Harness(monkeypatch)
    scenes = []
    executor = SimpleNamespace(submit=lambda _, task: scenes.append(task.args[0]))
    camera = Camera(source="a.mp4", privacy=[[(0, 0), (1, 0), (1, 1)]])
    reporter = Reporter(MessageComposer("yard"), camera, harness.publishers._replace(animation_executor=executor))
    chroma = np.full((60, 80), 128, np.uint8)
    results = [
        FrameResult(0, view="clear"),
        FrameResult(1, [Event("view_changed", 1, 1)], view="moved"),
        FrameResult(2, view="clear", is_unconfirmed=True),
    ]
    for result in results:
        frame = Frame(result.time_s, np.full((120, 160), 128, np.uint8), (chroma, chroma))
        reporter.report_frame(frame, result)
    reporter.end_stream(should_animate=True)
    assert [[thumbnail.record.time_s for thumbnail in scene.thumbnails] for scene in scenes] == [[0]]
