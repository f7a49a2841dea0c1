"""Replay of one clip for a review: its events and near misses, their snapshots and boxes, and an MP4 of the clip."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import cv2

from stillwatch.commands.pipeline_options import PipelineOptions
from stillwatch.mqtt.alert_policy import AlertPolicy
from stillwatch.video.drawing import MIN_WIDTH_PX, Annotator, draw_event_subjects
from stillwatch.video.files import Clip
from stillwatch.video.frame_record import FrameRecord
from stillwatch.video.writer import open_video_writer
from stillwatch.vision.events import Event
from stillwatch.vision.kernel import UInt8Array
from stillwatch.vision.kinds import KINDS
from stillwatch.vision.result import FrameResult
from stillwatch.vision.sampler import MAX_RATE_FPS

NEAR_MISS_GAIN = 1.5
"""Sensitivity multiplier. A near miss is an event that is raised only at the multiplied sensitivity."""
NEAR_MISS_MESSAGE = "its score was below the threshold"
SAME_EVENT_GAP_S = 2.0
"""Maximum gap between a near miss and a raised event of its kind at which they are the same event."""
LOOKBACK_S = 5.0
"""Time before an event is raised for which its subject is marked."""
MAX_BOX_COUNT = 3000
"""Maximum number of boxes of one event: five minutes, within the size of a history attachment."""
ENCODER_OPTIONS = {"preset": "veryfast", "crf": "28", "g": "20"}
"""Encoder options, with frequent key frames so that the player seeks quickly."""


@dataclass
class ReviewItem:
    """One event in a review. `event` is its latest phase."""

    event: Event
    suppression_message: str | None = None
    """Reason why the event would not have alerted, or None if it would have."""
    is_near_miss: bool = False
    snapshot: bytes = b""
    subject_boxes: list[list[float]] = field(default_factory=list)
    """Rows of (time_s, left, top, width, height), with a row for each subject at each time."""

    def add_boxes(self, record: FrameRecord) -> None:
        """Append the boxes that mark the event in the frame of `record`."""
        if len(self.subject_boxes) < MAX_BOX_COUNT:
            for box in record.get_subject_boxes(self.event):
                self.subject_boxes.append([round(float(value), 3) for value in (record.time_s, *box)])


class _ItemCollector:
    """Collector of the items of one pipeline. With no `policy`, they are near misses."""

    def __init__(self, policy: AlertPolicy | None) -> None:
        self.items: list[ReviewItem] = []
        self._policy = policy
        self._items_by_key: dict[object, ReviewItem] = {}
        self._recent_records: deque[FrameRecord] = deque(maxlen=round(LOOKBACK_S * MAX_RATE_FPS))

    def add_result(self, result: FrameResult, image: UInt8Array | None = None) -> None:
        """Add the events and boxes in `result`. `image` is its frame, or None for the final result."""
        record = FrameRecord.from_result(result.time_s, 0.0, result)
        for event in result.events:
            if item := self._items_by_key.get(event.key):
                # A continuation has its own start times, but a review shows the whole event as one item.
                item.event = replace(
                    event, start_s=item.event.start_s, raised_s=item.event.raised_s, box=item.event.box
                )
            elif event.phase == "start" and self._is_listed(event):
                self._add_item(event, image, record)
        self._recent_records.append(record)
        for key in {event.key for event in (*result.open_events, *result.events)} & self._items_by_key.keys():
            self._items_by_key[key].add_boxes(record)

    def _is_listed(self, event: Event) -> bool:
        kind = KINDS[event.kind]
        if not self._policy:
            return kind.has_graded_score
        return self._policy.is_alert_enabled(event) or not kind.entities

    def _add_item(self, event: Event, image: UInt8Array | None, record: FrameRecord) -> None:
        item = ReviewItem(event, NEAR_MISS_MESSAGE, is_near_miss=True)
        if self._policy:
            reason = self._policy.evaluate_event(event, None)
            item = ReviewItem(event, reason.message if reason else None)
        if image is not None:
            snapshot = image.copy()
            draw_event_subjects(snapshot, [event], record)
            item.snapshot = cv2.imencode(".jpg", snapshot)[1].tobytes()
        for recent_record in self._recent_records:
            item.add_boxes(recent_record)
        self.items.append(item)
        self._items_by_key[event.key] = item


def replay_clip(clip: Clip, options: PipelineOptions, video_path: Path, items: list[ReviewItem]) -> Iterator[float]:
    """Encode `clip` at `video_path`, and yield each analysed frame's time. At the end, append its events to `items`."""
    runner = options.create_runner()
    settings = options.settings
    near_miss_settings = settings.model_copy(update={"sensitivity": settings.sensitivity * NEAR_MISS_GAIN})
    # Only kinds that require a model have near misses. Without a model, a second runner would only repeat inference.
    near_miss_runner = options._replace(settings=near_miss_settings).create_runner() if options.model else None
    annotator = Annotator(settings)
    raised_collector = _ItemCollector(AlertPolicy(settings))
    near_miss_collector = _ItemCollector(None)
    with open_video_writer(video_path, min(clip.rate_fps, MAX_RATE_FPS), ENCODER_OPTIONS) as write_frame:
        for step in runner.iter_steps(clip, str(clip.path)):
            if not step.is_analysed:
                continue
            time_s = step.decoded.time_s
            # All events of the clip use this video, so none is drawn on it. The player marks the selected subject.
            annotator.add_result(time_s, FrameResult(shift=step.result.shift, anomaly_score=step.result.anomaly_score))
            image = annotator.draw_frame(step.decoded.frame, MIN_WIDTH_PX)
            write_frame(image, time_s)
            raised_collector.add_result(step.result, image)
            if near_miss_runner:
                near_miss_collector.add_result(near_miss_runner.analyse(step.decoded.frame), image)
            yield time_s
    raised_collector.add_result(runner.pipeline.finish())
    if near_miss_runner:
        near_miss_collector.add_result(near_miss_runner.pipeline.finish())
    items += raised_collector.items
    items += _select_near_misses(near_miss_collector.items, raised_collector.items)
    items.sort(key=lambda item: item.event.start_s)


def _select_near_misses(candidates: Sequence[ReviewItem], raised_items: Sequence[ReviewItem]) -> Iterator[ReviewItem]:
    """Yield the `candidates` that match none of `raised_items`, without their scores at the multiplied sensitivity."""
    for candidate in candidates:
        if not any(_is_same_event(candidate.event, item.event) for item in raised_items):
            yield replace(candidate, event=replace(candidate.event, score=None))


def _is_same_event(first: Event, second: Event) -> bool:
    """Return True if the events have the same kind and overlap in time, which is all that a label identifies."""
    first_end_s, second_end_s = (
        math.inf if event.end_s is None else event.end_s + SAME_EVENT_GAP_S for event in (first, second)
    )
    return first.kind == second.kind and first.start_s <= second_end_s and second.start_s <= first_end_s
