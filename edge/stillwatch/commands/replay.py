"""`stillwatch replay`: runs the device's pipeline over a clip at full speed."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from pydantic import ValidationError

from stillwatch.commands.pipeline_options import PipelineOptions
from stillwatch.config.atomic import write_atomically
from stillwatch.config.site import Broker, Site
from stillwatch.errors import StillwatchError, format_validation_error
from stillwatch.mqtt.alert_policy import AlertPolicy
from stillwatch.mqtt.connection import Connection
from stillwatch.mqtt.link import BrokerDownError, Link
from stillwatch.mqtt.messages import MessageComposer
from stillwatch.mqtt.outbox import Outbox
from stillwatch.mqtt.topics import Topics
from stillwatch.video.drawing import Annotator
from stillwatch.video.writer import open_video_writer
from stillwatch.vision.events import Event

log = logging.getLogger(__name__)

DEVICE = "replay"
"""Device name in a replay's topics, so that it triggers no notification and alters no count of a real device."""
DELIVERY_TIMEOUT_S = 10.0
"""Timeout for the broker to acknowledge the last events, so that a paused broker cannot hang the command."""
MOT_LINE = "{},{},{:.1f},{:.1f},{:.1f},{:.1f},1,-1,-1,-1\n"


@dataclass(frozen=True)
class ReplayOutputs:
    """Optional outputs of a replay, in addition to stdout."""

    scores: Path | None = None
    tracks: Path | None = None
    video: Path | None = None
    mqtt: str | None = None

    def validate_paths(self, clip: Path) -> None:
        """Raise `StillwatchError` if an output path is a directory, `clip` or another output's path."""
        used_paths = {clip.resolve()}
        for path in filter(None, (self.scores, self.tracks, self.video)):
            if path.resolve() in used_paths or path.is_dir():
                raise StillwatchError(f"{path} is a directory, the clip or another output. Give it a name of its own.")
            used_paths.add(path.resolve())


def replay_clip(
    path: Path,
    fps: float | None,
    options: PipelineOptions,
    camera_name: str,
    site: Site | None,
    outputs: ReplayOutputs,
    stdout: TextIO,
) -> None:
    """Print the events of the clip at `path` to `stdout`, and write `outputs`."""
    clip = options.open_clip(path, fps)
    outputs.validate_paths(path)
    runner = options.create_runner()
    composer = MessageComposer(camera_name if site else re.sub(r"[^\w .-]", "_", camera_name))
    annotator = Annotator(options.settings)
    policy = AlertPolicy(options.settings)
    with ExitStack() as stack:
        scores_file = stack.enter_context(_open_text_output(outputs.scores)) if outputs.scores else None
        tracks_file = stack.enter_context(_open_text_output(outputs.tracks)) if outputs.tracks else None
        write_frame = stack.enter_context(open_video_writer(outputs.video, clip.rate_fps)) if outputs.video else None
        publish = stack.enter_context(_open_publisher(outputs.mqtt, site)) if outputs.mqtt else None

        def emit_events(events: Sequence[Event]) -> None:
            for message in map(composer.compose_message, events):
                print(message, file=stdout, flush=True)
                if publish:
                    publish(message)

        if scores_file:
            scores_file.write("time_s,anomaly\n")
        logged_reason = None
        for step in runner.iter_steps(clip, str(path)):
            emit_events(step.result.events)
            if step.is_analysed:
                if (reason := step.result.reason) != logged_reason:
                    level = logging.WARNING if reason else logging.INFO
                    log.log(level, "From %.1f s: %s.", step.decoded.time_s, reason or "watching in full")
                logged_reason = reason
                # A clip has no wall-clock time, so schedules are ignored.
                for event, suppression in policy.evaluate_frame(step.result, None):
                    if policy.is_alert_enabled(event):
                        annotator.add_alert_note(event, suppression.message if suppression else None)
                if scores_file:
                    score = step.result.anomaly_score
                    scores_file.write(f"{step.decoded.time_s:.3f},{'' if score is None else f'{score:.5f}'}\n")
            if tracks_file:
                tracks_file.writelines(MOT_LINE.format(*row) for row in step.get_track_rows())
            if write_frame:
                annotator.add_result(step.decoded.time_s, step.result)
                write_frame(annotator.draw_frame(step.decoded.frame), step.decoded.time_s)
        emit_events(runner.pipeline.finish().events)


@contextmanager
def _open_text_output(path: Path) -> Iterator[TextIO]:
    with write_atomically(path) as temporary_path, temporary_path.open("w", encoding="utf-8") as file:
        yield file


@contextmanager
def _open_publisher(url: str, site: Site | None) -> Iterator[Callable[[str], None]]:
    """Yield a function that publishes to `url`, with `site`'s credentials and certificates if that is its broker."""
    try:
        broker = Broker.model_validate({"url": url})
    except ValidationError as error:
        raise StillwatchError(f"--mqtt {format_validation_error(error)}") from None
    if site and site.mqtt.matches_url(broker):
        broker = site.mqtt
    with closing(Outbox(None)) as outbox, ThreadPoolExecutor(1) as pool:
        connection = Connection(broker, Topics(DEVICE), outbox)
        try:
            with _open_link(broker, connection.client_id) as link:
                serve_future = pool.submit(connection.serve_link, link)
                try:
                    yield connection.send_events
                finally:
                    connection.close(DELIVERY_TIMEOUT_S)
                serve_future.result()
        except BrokerDownError as error:
            raise StillwatchError(str(error)) from None
        if outbox.get_messages_after(0, 1):
            raise StillwatchError("The broker did not acknowledge every event. Check its log, and replay again.")


@contextmanager
def _open_link(broker: Broker, client_id: str) -> Iterator[Link]:
    """Yield a link to `broker`. A URL does not specify the protocol version, so fall back to MQTT 3.1.1."""
    with ExitStack() as stack:
        try:
            link = stack.enter_context(Link(broker, client_id))
        except BrokerDownError:
            link = stack.enter_context(Link(broker.model_copy(update={"protocol": "3.1.1"}), client_id))
        yield link
