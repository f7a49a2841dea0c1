"""Snapshots, live images and history calls of the reporter, with a simulated clock."""

import json
from unittest.mock import call

import numpy as np
import pytest

from stillwatch.config.site import Camera
from stillwatch.video.snapshot import Snapshot
from stillwatch.vision.events import Event
from stillwatch.vision.frame import Frame
from stillwatch.vision.result import FrameResult
from stillwatch.vision.tracking.track import Track
from tests.helpers.reporting import decode_jpeg
from tests.mqtt.test_alerts import Harness

VISIT = Event("zone_entered", 0, 0, zones=("gate",), tracks=(1,), label="person")
TOP_HALF = [[(0, 0), (1, 0), (1, 0.5), (0, 0.5)]]


@pytest.fixture
def harness(monkeypatch):
    harness = Harness(monkeypatch)
    harness.history.is_enabled = True
    return harness


def report_track(harness, time_s, *events, height=20, x=80, view="clear"):
    """Report a frame whose luma is 100 + `time_s` and that has one track, and deliver the messages."""
    harness.now = time_s
    chroma = np.full((60, 80), 128, np.uint8)
    frame = Frame(time_s, np.full((120, 160), 100 + time_s, np.uint8), (chroma, chroma))
    tracks = [Track(1, x, 110, height)]
    result = FrameResult(time_s, events, view=view, tracks=tracks, size=(160, 120), tracked_s=time_s)
    harness.reporter.report_frame(frame, result)
    harness.reporter.media.wait_for_files(60)
    harness.deliver_messages(time_s)


def get_frame_times_s(jpegs):
    return [np.median(decode_jpeg(jpeg)) - 100 for jpeg in jpegs]


def get_recorded_snapshots(harness):
    return [arguments.args[1] for arguments in harness.history.record_snapshot.call_args_list]


def test_snapshot_is_replaced_by_the_largest_untruncated_view(harness):
    report_track(harness, 0, VISIT)
    for time_s, height in enumerate([30, 50, 70, 60, 50, 72, 71, 70, 70], 1):
        report_track(harness, time_s, height=height)
    for time_s in range(10, 15):
        report_track(harness, time_s, height=105, x=2)
    assert get_frame_times_s(harness.get_payloads("snapshot")) == [0, 3]
    assert get_recorded_snapshots(harness) == harness.get_payloads("snapshot")


def test_better_view_does_not_replace_the_snapshot_of_a_later_alert_and_a_fall_keeps_its_snapshot(harness):
    report_track(harness, 0, VISIT)
    report_track(harness, 2, Event("person_fell", 1, 2, tracks=(1,)))
    for time_s in range(3, 9):
        report_track(harness, time_s, height=80)
    assert get_frame_times_s(harness.get_payloads("snapshot")) == [0, 2]
    assert get_frame_times_s(get_recorded_snapshots(harness)) == [0, 2, 3]


def test_history_gets_each_message_with_its_summary_decision_and_evidence(harness):
    run = Event("person_runs", 0, 0, motion="[1]")
    report_track(harness, 0, run, Event("person_seen", 0, 0))
    report_track(harness, 1, Event(**vars(run) | {"end_s": 1, "motion": "[1, 2]"}))
    messages, summaries = zip(
        *(arguments.args for arguments in harness.history.record_message.call_args_list), strict=True
    )
    run_id, seen_id, _ = (json.loads(message)["id"] for message in messages)
    assert all(summaries) and summaries[0] == harness.get_alerts("summary")[0][0]
    assert harness.history.record_decision.call_args_list == [
        call(run_id),
        call(seen_id, "alert_off", "alerts are off for this kind"),
    ]
    assert harness.history.record_attachment.call_args_list == [
        call(run_id, "evidence", "[1]"),
        call(run_id, "evidence", "[1, 2]"),
    ]
    assert len(get_recorded_snapshots(harness)) == 2


def test_history_learns_why_a_queued_alert_was_dropped(harness):
    harness.end_event(1, harness.start_event(0))
    harness.end_outage(100)
    assert [arguments.args[1:2] for arguments in harness.history.record_decision.call_args_list] == [
        (),
        ("undelivered",),
    ]


def test_disarmed_camera_records_events_without_images(harness, monkeypatch):
    monkeypatch.setattr(harness.commands, "is_armed", lambda _: False)
    report_track(harness, 0, VISIT)
    assert harness.history.record_message.called and not harness.history.record_snapshot.called


def test_live_image_is_encoded_once_on_request_masked_and_withheld_without_a_located_view(harness, monkeypatch):
    encoded_snapshots = []
    encode_jpeg = Snapshot.encode_jpeg
    monkeypatch.setattr(Snapshot, "encode_jpeg", lambda self: encoded_snapshots.append(self) or encode_jpeg(self))
    harness.reporter.apply_settings(Camera(source="a.mp4", privacy=TOP_HALF))
    live_view = harness.reporter.media.live_view
    assert live_view.get_image() is None
    for time_s in range(3):
        report_track(harness, time_s)
    assert not encoded_snapshots
    image = live_view.get_image()
    assert image is live_view.get_image() and image.time_s == 2 and len(encoded_snapshots) == 1
    assert decode_jpeg(image.jpeg)[:170].max() < 5
    report_track(harness, 3, view="moved")
    assert live_view.get_image() is None
    report_track(harness, 4)
    assert live_view.get_image().time_s == 4
    harness.reporter.end_stream(should_animate=False)
    assert live_view.get_image() is None
