"""Buffering and selection of the frames of an alert's animation."""

import math
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from stillwatch.video.frame_record import FrameRecord
from stillwatch.vision.events import Event
from stillwatch.vision.frame import Frame
from stillwatch.vision.kernel import UInt8Array

BEFORE_S = 3.0
"""Duration of an animation before its event's start."""
AFTER_S = 3.0
"""Duration of an animation after its alert. Further alerts extend it by at most another `AFTER_S`."""
RATE_FPS = 4
TARGET_PIXEL_COUNT = 480 * 270
"""Approximate number of pixels per frame, which is enough to fill a notification."""
MAX_ARCHIVE_COUNT = 330
"""Maximum number of compressed thumbnails, each of about 20 kB. A lookback above 75 s lowers their rate."""
ARCHIVE_JPEG_QUALITY = 85
MAX_TIME_LAPSE_COUNT = 10
"""Maximum number of frames between an event's first seconds and its alert."""
MAX_FRAME_COUNT = 56
"""Maximum number of frames in an animation. More would need too small a size to fit in a message."""


class Thumbnail(NamedTuple):
    """A downscaled copy of an analysed frame, with its record."""

    record: FrameRecord
    pixels: UInt8Array
    """Two-dimensional: the luma above the two chroma planes. One-dimensional: a JPEG of that."""

    @classmethod
    def from_frame(cls, frame: Frame, record: FrameRecord) -> "Thumbnail":
        """Return a copy of `frame` with even sides and no more than about `TARGET_PIXEL_COUNT` pixels."""
        scale = min(math.sqrt(TARGET_PIXEL_COUNT / math.prod(frame.size)), 1)
        chroma_width, chroma_height = (round(side * scale / 2) for side in frame.size)
        luma = frame.get_luma((2 * chroma_width, 2 * chroma_height))
        return cls(record, np.vstack([luma, np.hstack(frame.get_chroma((chroma_width, chroma_height)))]))

    def compress_pixels(self) -> "Thumbnail":
        """Return this thumbnail with its pixels as a JPEG."""
        _, jpeg = cv2.imencode(".jpg", self.pixels, (cv2.IMWRITE_JPEG_QUALITY, ARCHIVE_JPEG_QUALITY))
        return self._replace(pixels=np.asarray(jpeg, np.uint8).ravel())

    def load_frame(self) -> Frame:
        """Return the frame, decompressing it if necessary."""
        pixels = self.pixels
        if pixels.ndim == 1:
            pixels = np.asarray(cv2.imdecode(pixels, cv2.IMREAD_GRAYSCALE), np.uint8)
        luma, chroma = np.vsplit(pixels, [len(pixels) * 2 // 3])
        cb_plane, cr_plane = np.hsplit(chroma, 2)
        return Frame(self.record.time_s, luma, (cb_plane, cr_plane))


class AlertScene(NamedTuple):
    """The thumbnails of one or more alerts, and the events that caused those alerts."""

    still: Thumbnail
    """The frame of the first alert."""
    thumbnails: Sequence[Thumbnail]
    events: Sequence[Event]


class SceneRecorder:
    """Buffer of one camera's thumbnails. Those older than `BEFORE_S` are kept, compressed, only around activity."""

    def __init__(self, lookback_s: float) -> None:
        self.lookback_s = lookback_s
        """Maximum time from an event's start to its alert."""
        self._thumbnails: deque[Thumbnail] = deque()
        self._archive: deque[Thumbnail] = deque(maxlen=MAX_ARCHIVE_COUNT)
        self._last_activity_s = -math.inf
        self._still: Thumbnail | None = None
        self._events: list[Event] = []

    def add_frame(self, frame: Frame, record: FrameRecord, alert_events: Sequence[Event]) -> AlertScene | None:
        """Buffer an analysed `frame` and its `alert_events`. Return the scene if it is now complete, else None."""
        time_s = frame.time_s
        thumbnails = self._thumbnails
        # The loss of the view precedes `view_changed` as a track precedes other events.
        has_lost_view = thumbnails and thumbnails[-1].record.is_view_located and not record.is_view_located
        if record.has_activity or has_lost_view:
            self._last_activity_s = time_s
        if not thumbnails or _are_in_different_periods(thumbnails[-1].record.time_s, time_s, 1 / RATE_FPS):
            thumbnails.append(Thumbnail.from_frame(frame, record))
        if alert_events and not self._still:
            self._still = Thumbnail.from_frame(frame, record)
        self._events += alert_events
        self._archive_thumbnails((self._events[0].raised_s if self._events else time_s) - BEFORE_S)
        if self._events and time_s >= min(self._events[-1].raised_s, self._events[0].raised_s + AFTER_S) + AFTER_S:
            return self.finish_scene()
        return None

    def finish_scene(self) -> AlertScene | None:
        """End the current scene regardless of its duration, and return it. Return None if there was no alert."""
        events = self._events
        still = self._still
        self._events = []
        self._still = None
        return (
            AlertScene(still, _select_thumbnails([*self._archive, *self._thumbnails], events), events)
            if still
            else None
        )

    def _archive_thumbnails(self, before_s: float) -> None:
        """Archive or discard the thumbnails that precede `before_s`, and expire those beyond `lookback_s`."""
        archive = self._archive
        period_s = max((self.lookback_s + 2 * BEFORE_S) / MAX_ARCHIVE_COUNT, 1 / RATE_FPS)
        while self._thumbnails[0].record.time_s < before_s:
            thumbnail = self._thumbnails.popleft()
            time_s = thumbnail.record.time_s
            is_due = not archive or _are_in_different_periods(archive[-1].record.time_s, time_s, period_s)
            if is_due and time_s <= self._last_activity_s + AFTER_S:
                archive.append(thumbnail.compress_pixels())
        while archive and archive[0].record.time_s < before_s - self.lookback_s:
            archive.popleft()


def _are_in_different_periods(earlier_s: float, later_s: float, period_s: float) -> bool:
    return later_s // period_s > earlier_s // period_s


def _select_thumbnails(thumbnails: Sequence[Thumbnail], events: Sequence[Event]) -> list[Thumbnail]:
    """Return the `thumbnails` around the start of each of `events` and its alert, and a time lapse between them."""
    first_s = min(event.start_s for event in events) - BEFORE_S
    essential_thumbnails = []
    intermediate_thumbnails = []
    for thumbnail in thumbnails:
        time_s = thumbnail.record.time_s
        if time_s >= events[0].raised_s or any(-BEFORE_S <= time_s - event.start_s <= AFTER_S for event in events):
            essential_thumbnails.append(thumbnail)
        elif time_s >= first_s:
            intermediate_thumbnails.append(thumbnail)
    selected_thumbnails = essential_thumbnails + _sample_evenly(intermediate_thumbnails, MAX_TIME_LAPSE_COUNT)
    selected_thumbnails.sort(key=lambda thumbnail: thumbnail.record.time_s)
    return _sample_evenly(selected_thumbnails, MAX_FRAME_COUNT)


def _sample_evenly(thumbnails: Sequence[Thumbnail], max_count: int) -> list[Thumbnail]:
    indices = np.linspace(0, len(thumbnails) - 1, min(max_count, len(thumbnails)))
    return [thumbnails[round(index)] for index in indices]
