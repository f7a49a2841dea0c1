"""Recording of each alert's clip in the history, with the boxes of its subject."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from stillwatch.config.site import Camera
from stillwatch.history.recorder import HistoryRecorder
from stillwatch.video.clips import Clip
from stillwatch.video.frame_record import FrameRecord
from stillwatch.vision.events import Event

BOX_INTERVAL_S = 0.19
"""Minimum interval between the recorded boxes of a subject."""
TRACK_SAVE_INTERVAL_S = 10.0
"""Interval between writes of an open clip's boxes. Each write replaces all of them."""
MAX_TRACK_ROW_COUNT = 5000
"""Maximum number of an event's boxes, which keeps them within the size limit of an attachment."""


@dataclass
class _SubjectTrack:
    """Boxes of an event's subjects during its clip."""

    event_id: str
    event: Event
    clip: Clip
    rows: list[list[float]]
    saved_s: float = -math.inf


class TrackRecorder:
    """Recorder of each clip in the history, with the boxes from which the web app marks the event's subject."""

    def __init__(self, history: HistoryRecorder) -> None:
        self._history = history
        self._records: deque[FrameRecord] = deque()
        self._tracks: dict[str, _SubjectTrack] = {}

    def add_record(self, record: FrameRecord, pre_roll_s: float) -> None:
        """Buffer `record` for `pre_roll_s`, and add its boxes to the tracks of the open clips."""
        records = self._records
        if not records or record.time_s - records[-1].time_s >= BOX_INTERVAL_S:
            records.append(record)
            while records[0].time_s < record.time_s - pre_roll_s:
                records.popleft()
            for track in self._tracks.values():
                track.rows += _create_rows(track.event, [record])
        for track in list(self._tracks.values()):
            if not track.clip.is_open:
                self._save_track(self._tracks.pop(track.event_id))
            elif record.time_s - track.saved_s >= TRACK_SAVE_INTERVAL_S:
                track.saved_s = record.time_s
                self._save_track(track)

    def add_clip(self, event_id: str, event: Event, clip: Clip, settings: Camera) -> None:
        """Attach `clip`, which has the masks of `settings`, to the event once it is playable."""
        history = self._history
        path = clip.writer.target.path
        clip.writer.started.add_done_callback(
            lambda started: history.record_clip(event_id, path, started.result() - clip.time_offset_s, settings)
        )
        clip.writer.finished.add_done_callback(lambda _: history.finish_clip(path))
        records = [record for record in self._records if record.time_s + clip.time_offset_s >= clip.start_s]
        self._tracks[event_id] = _SubjectTrack(event_id, event, clip, _create_rows(event, records))

    def end_stream(self) -> None:
        """Save all tracks, since their clips have ended with the connection."""
        while self._tracks:
            self._save_track(self._tracks.popitem()[1])

    def _save_track(self, track: _SubjectTrack) -> None:
        if track.rows:
            self._history.record_attachment(track.event_id, "track", track.rows[:MAX_TRACK_ROW_COUNT])


def _create_rows(event: Event, records: Sequence[FrameRecord]) -> list[list[float]]:
    """Return `[time_s, left, top, width, height]` for each box that marks `event` in `records`."""
    return [
        [round(record.time_s, 2), *(round(float(value), 3) for value in box)]
        for record in records
        for box in record.get_subject_boxes(event)
    ]
