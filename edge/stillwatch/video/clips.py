"""Selection of the video that each alert's clip covers."""

import math
from collections import deque
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

from stillwatch.config.site import Camera, Clips
from stillwatch.video.clip_writer import ClipTarget, ClipWriter
from stillwatch.video.frame_record import FrameRecord
from stillwatch.video.pre_roll import PreRoll
from stillwatch.video.remux import BufferedPacket
from stillwatch.video.transcoder import SourceFormat
from stillwatch.vision.events import Event
from stillwatch.vision.geometry import Points
from stillwatch.vision.result import FrameResult

MAX_DURATION_S = 300.0
"""Maximum duration of a clip after its first alert. An event such as a left bag can last for hours."""
MAX_SHARING_S = 120.0
"""Time after a clip's first alert within which later alerts share it, so that each gets most of `MAX_DURATION_S`."""
MAX_WRITER_COUNT = 4
"""Maximum number of one camera's clips that are written concurrently, which bounds memory and CPU."""


@dataclass(eq=False)
class Clip:
    """A clip and the events that it covers. Times are on the packets' timeline."""

    writer: ClipWriter
    start_s: float
    first_alert_s: float
    time_offset_s: float
    """Packet time minus stream time."""
    end_s: float = math.inf
    event_keys: set[object] = field(default_factory=set)
    is_open: bool = True


class ClipRecorder:
    """Buffer of one camera's packets, and source of its clips. No method blocks."""

    def __init__(self) -> None:
        self._durations = Clips()
        self._privacy: Sequence[Points] = []
        self._pre_roll = PreRoll(0)
        self._records: deque[FrameRecord] = deque()
        """Records within the pre-roll, on the packets' timeline. Only a camera with privacy masks needs them."""
        self._clips: list[Clip] = []
        self._time_s = 0.0
        self._time_offset_s = 0.0
        self._zone_counts: object = {}
        self.source_format: SourceFormat | None = None
        """Format of the current connection's packets, or None before its first frame."""
        self.is_enabled = True
        """False while neither the camera's `clips` nor the history needs packets."""
        self.is_idle = True
        """True if the latest frame had no activity, and no clip is open."""
        self.warning: str | None = None

    @property
    def pre_roll_s(self) -> float:
        """Maximum time by which a clip starts before its alert."""
        return self._pre_roll.duration_s

    def apply_settings(self, settings: Camera) -> None:
        """Use `settings` from now on. A change of masks ends the open clips, and withholds the buffered video."""
        if settings.privacy != self._privacy:
            self._close_clips(lambda _: True)
            self._records.clear()
        self._privacy = settings.privacy
        self._durations = settings.clips or Clips()
        self.warning = None

    def set_lookback(self, lookback_s: float) -> None:
        """Buffer enough packets for an alert that follows its event's start by `lookback_s`."""
        self._pre_roll.duration_s = lookback_s + self._durations.before_s

    def set_enabled(self, is_enabled: bool) -> None:
        """Set `is_enabled`. Disabling closes the clips and frees the pre-roll."""
        if self.is_enabled and not is_enabled:
            self.end_stream()
        self.is_enabled = is_enabled

    def add_packet(self, packet: BufferedPacket) -> None:
        """Add `packet` to the pre-roll and the open clips."""
        self._time_s = packet.time_s
        if not packet.content:
            return
        self._pre_roll.add_packet(packet)
        if self._clips:
            self._close_clips(self._is_complete)
            for clip in self._list_open_clips():
                clip.writer.add_packet(packet)

    def add_frame(self, record: FrameRecord, result: FrameResult) -> None:
        """Add the `record` and `result` of the frame that the latest packet produced."""
        self._time_offset_s = self._time_s - record.time_s
        open_clips = self._list_open_clips()
        self.is_idle = not (record.has_activity or result.candidates or open_clips)
        if result.events or result.zones != self._zone_counts:
            self._zone_counts = result.zones
            self._pre_roll.add_mark(self._time_s)
        if self._privacy and self.source_format:
            self._records.append(record._replace(time_s=self._time_s, track_boxes={}))
            while self._records[0].time_s < self._time_s - self.pre_roll_s - 1:
                self._records.popleft()
            for clip in open_clips:
                clip.writer.add_record(self._records[-1])

    def extend_clips(self, open_keys: Collection[object]) -> None:
        """Postpone the end of each clip that has an event whose key is in `open_keys`."""
        for clip in self._clips:
            if not clip.event_keys.isdisjoint(open_keys):
                clip.end_s = self._time_s + self._durations.after_s

    def save_clip(self, event: Event, create_target: Callable[[], ClipTarget]) -> Clip | None:
        """Return an open or new clip that covers `event` from its `start_s`, or None if none can start."""
        if not self.source_format:
            return None
        event_start_s = max(event.start_s + self._time_offset_s, self._time_s - self.pre_roll_s)
        open_clips = self._list_open_clips()
        shareable_clips = [clip for clip in open_clips if self._can_share_clip(clip, event_start_s)]
        if shareable_clips:
            clip = shareable_clips[-1]
        elif len(self._clips) < MAX_WRITER_COUNT:
            clip = self._start_clip(create_target(), self.source_format, event_start_s - self._durations.before_s)
        elif open_clips:
            clip = open_clips[-1]
        else:
            self.warning = "clips are written too slowly: use a faster disk, or an H.264 sub-stream"
            return None
        clip.event_keys.add(event.key)
        clip.end_s = self._time_s + self._durations.after_s
        return clip

    def end_stream(self) -> None:
        """Close the open clips and clear the pre-roll. Call this when the camera's connection ends."""
        self._close_clips(lambda _: True)
        self._pre_roll = PreRoll(self.pre_roll_s)
        self._records.clear()
        self.source_format = None

    def list_futures(self) -> list[Future[None]]:
        """Return a future for each clip that is being written."""
        return [clip.writer.finished for clip in self._clips]

    def _start_clip(self, target: ClipTarget, source_format: SourceFormat, start_s: float) -> Clip:
        writer = ClipWriter(target, source_format, self._privacy, self._set_warning)
        for record in self._records:
            writer.add_record(record)
        for packet in self._pre_roll.get_packets(start_s):
            writer.add_packet(packet)
        clip = Clip(writer, start_s=start_s, first_alert_s=self._time_s, time_offset_s=self._time_offset_s)
        self._clips.append(clip)
        return clip

    def _can_share_clip(self, clip: Clip, event_start_s: float) -> bool:
        return (
            clip.start_s <= event_start_s
            and self._time_s - clip.first_alert_s <= MAX_SHARING_S
            and clip.writer.written_bytes <= clip.writer.target.max_bytes / 2
            and clip.writer.can_accept_packets
        )

    def _is_complete(self, clip: Clip) -> bool:
        end_s = min(clip.end_s, clip.first_alert_s + MAX_DURATION_S)
        return self._time_s > end_s or not clip.writer.can_accept_packets

    def _list_open_clips(self) -> list[Clip]:
        return [clip for clip in self._clips if clip.is_open]

    def _close_clips(self, should_close: Callable[[Clip], bool]) -> None:
        for clip in filter(should_close, self._list_open_clips()):
            clip.is_open = False
            clip.writer.close()
        self._clips = [clip for clip in self._clips if clip.is_open or not clip.writer.finished.done()]

    def _set_warning(self, warning: str | None) -> None:
        self.warning = warning
