"""The part of a frame's result that images and clips need later, and the duration for which it is buffered."""

from collections.abc import Mapping
from typing import NamedTuple

from stillwatch.vision.events import Event
from stillwatch.vision.geometry import Shift, Xywh
from stillwatch.vision.kinds import KINDS
from stillwatch.vision.result import FrameResult
from stillwatch.vision.settings import WatchSettings

VERIFICATION_S = 15.0
"""Maximum time from an event's `start_s` to its `raised_s`, excluding its `after_s`."""
MAX_LOOKBACK_S = 900.0
"""Maximum time before an alert that its clip and animation cover."""


class FrameRecord(NamedTuple):
    """Summary of one analysed frame, which is small enough to buffer for minutes."""

    time_s: float
    unix_time: float = 0.0
    track_boxes: Mapping[int, Xywh] = {}
    shift: Shift = (0.0, 0.0)
    is_view_located: bool = True
    has_activity: bool = False
    """True if an event starts or ends at this frame, or it has a track that is not parked."""

    @classmethod
    def from_result(cls, time_s: float, unix_time: float, result: FrameResult) -> "FrameRecord":
        """Return the record of the frame at `time_s` with `result`."""
        return cls(
            time_s=time_s,
            unix_time=unix_time,
            track_boxes=result.predict_boxes(time_s),
            shift=result.shift,
            is_view_located=result.is_view_located,
            has_activity=bool(result.events) or any(not track.is_parked for track in result.tracks or ()),
        )

    def get_subject_boxes(self, event: Event) -> list[Xywh]:
        """Return the boxes that mark `event` in this frame: its tracks, and its object or area once it has started."""
        anchor = KINDS[event.kind].zone_anchor
        track_ids = () if anchor == "area" else event.tracks
        boxes = [self.track_boxes[track_id] for track_id in track_ids if track_id in self.track_boxes]
        if anchor == "foot_point" and event.tracks:
            needs_event_box = not boxes and self.time_s == event.raised_s
        else:
            needs_event_box = self.time_s >= event.start_s
        return [*boxes, event.box] if event.box and needs_event_box else boxes


def compute_lookback_s(settings: WatchSettings) -> float:
    """Return the maximum time by which an alert of a camera with `settings` can follow its event's `start_s`."""
    rules = [
        (settings.resolve_kind_settings(kind, zone), settings.get_sensitivity(kind, zone))
        for kind, definition in KINDS.items()
        for zone in (None, *settings.zones.values())
        # The kinds with labels occur only in a zone.
        if zone or not definition.has_labels
    ]
    delays_s = [
        rule.after_s / sensitivity for rule, sensitivity in rules if rule.after_s and rule.enabled and rule.alert
    ]
    return min(max(delays_s, default=0.0) + VERIFICATION_S, MAX_LOOKBACK_S)
