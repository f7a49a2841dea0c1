"""One camera's path from packets to messages, images and history, run at full speed on a video file."""

import io
import json
import math
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from unittest.mock import create_autospec

import av
import cv2
import numpy as np

from stillwatch.config import paths
from stillwatch.config.site import Site
from stillwatch.daemon.load_shedding import CameraLoad
from stillwatch.daemon.publishers import Publishers
from stillwatch.daemon.reporter import Reporter
from stillwatch.daemon.source import LiveSource
from stillwatch.daemon.status import CameraStatus
from stillwatch.history.reader import HistoryReader
from stillwatch.history.recorder import HistoryRecorder
from stillwatch.mqtt.alerts import AlertQueue
from stillwatch.mqtt.commands import CommandHandler
from stillwatch.mqtt.connection import Connection
from stillwatch.mqtt.images import ImagePublisher
from stillwatch.mqtt.messages import MessageComposer
from stillwatch.mqtt.outbox import Outbox
from stillwatch.mqtt.topics import Topics
from stillwatch.video.feed import ReceivedPacket


class UnpacedFeed:
    """The interface of `Feed` for an open container, without pacing."""

    is_file = True

    def __init__(self, container, rotate=0):
        self._container = container
        self.stream = container.streams.video[0]
        self.format_name = container.format.name
        self.rotate = rotate

    def __iter__(self):
        return (ReceivedPacket(packet, time.monotonic()) for packet in self._container.demux(self.stream))


@dataclass
class Report:
    """The output of `report_video`."""

    history: HistoryReader
    published_messages: list = field(default_factory=list)

    def get_payloads(self, leaf):
        return [payload for topic, payload in self.published_messages if topic.endswith(f"/{leaf}")]

    @property
    def alerts(self):
        return [json.loads(payload) for payload in self.get_payloads("alert")]

    def publish(self, topic, payload, expires_s, on_ack=lambda _: None):
        self.published_messages.append((topic, payload))
        on_ack(True)


def create_site(site_fields=None, **camera_fields):
    cameras = {"yard": {"source": "a.mp4", **camera_fields}}
    return Site.model_validate(
        {"device": "porch", "mqtt": {"url": "mqtt://127.0.0.1"}, "cameras": cameras, **(site_fields or {})}
    )


def report_video(path, site, analyse_frames):
    """Report the video at `path`, whose frames `analyse_frames` maps to (decoded frame, result) pairs.

    The state directory is that of the environment.
    """
    camera = site.cameras["yard"]
    topics = Topics(site.device)
    history_directory = paths.get_history_directory(site.device)
    report = Report(HistoryReader(history_directory, site))
    with (
        closing(Outbox(None)) as outbox,
        closing(HistoryRecorder(history_directory, site.history)) as history,
        ThreadPoolExecutor(1) as executor,
        av.open(str(path)) as container,
    ):
        alerts = AlertQueue(topics, outbox, lambda _: math.inf, history.record_decision)
        alerts.flush()
        images = ImagePublisher(topics, alerts.has_pending_alert, lambda _: math.inf)
        commands = CommandHandler(site, topics, outbox, history.record_verdict)
        publishers = Publishers(Connection(site.mqtt, topics, outbox), alerts, images, commands, executor, history)
        composer = MessageComposer("yard", started_at=time.monotonic())
        composer.get_resume_time_s = lambda _: 0.0
        reporter = Reporter(composer, camera, publishers)
        reporter.apply_site(site)
        source = LiveSource(
            camera, composer, reporter.media.clips, create_autospec(CameraStatus, instance=True), CameraLoad()
        )

        def publish_messages():
            alerts.publish_due(report.publish)
            images.publish_due(report.publish)

        for decoded, result in analyse_frames(source.iter_frames(UnpacedFeed(container, camera.rotate))):
            reporter.report_frame(decoded.frame, result)
            publish_messages()
        reporter.end_stream(should_animate=True)
        reporter.media.wait_for_files(120)
        executor.shutdown()
        publish_messages()
        assert history.flush(120)
        assert reporter.media.clips.warning is None
    return report


def analyse_with_runner(runner):
    """Return an `analyse_frames` function for `report_video` that runs the real pipeline."""
    return lambda frames: ((step.decoded, step.result) for step in runner.iter_steps(frames, "") if step.is_analysed)


def decode_video(source):
    """Return the time and BGR image of each frame of `source`, a path or the bytes of a file."""
    with av.open(io.BytesIO(source) if isinstance(source, bytes) else str(source)) as container:
        return [(frame.time, frame.to_ndarray(format="bgr24")) for frame in container.decode(video=0)]


def decode_jpeg(jpeg):
    return cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)
