"""`FrameResult`, the complete output of the pipeline for one frame, so that callers never access a stage."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from stillwatch.vision.detection.requests import DetectionRequest
from stillwatch.vision.events import Event, Exclusion
from stillwatch.vision.geometry import Shift, Size, Xywh, shift_xywh, to_xywh
from stillwatch.vision.kinds import Label
from stillwatch.vision.tracking.people import Candidate
from stillwatch.vision.tracking.track import Track
from stillwatch.vision.view.state import ViewState


class FrameResult(NamedTuple):
    """Immutable result for one frame, which may be stored or passed to another thread."""

    time_s: float = 0.0
    events: Sequence[Event] = ()
    """Events that started or ended at this frame, with boxes in the coordinates of the current frame."""
    open_events: Sequence[Event] = ()
    """Events in progress, with boxes in the coordinates of the reference view, like `tracks`."""
    view: ViewState = "absent"
    """View state of this frame alone. A state is reported only after it has persisted."""
    shift: Shift = (0.0, 0.0)
    """Translation of the scene from the reference view, which is the coordinate system of zones and tracks."""
    watching: Literal["full", "degraded", "none"] = "none"
    warnings: Sequence[str] = ()
    """Reasons why `watching` is not `full`, each with its remedy."""
    anomaly_score: float | None = None
    """Anomaly score, whose threshold is 1, or None while anomalies are not watched."""
    tracks: Sequence[Track] | None = None
    """Tracks in the pixel coordinates of an image of `size`, or None while people are not watched."""
    size: Size = (1, 1)
    zones: Mapping[str, int] = {}
    """Number of occupants that have one of the zone's `labels`, by zone name."""
    lines: Mapping[str, Mapping[str, int]] = {}
    """Crossing counts, `in` and `out`, by line name."""
    tracked_s: float = 0.0
    """Timestamp of `tracks`. It is earlier than `time_s` if this frame was repeated or not tracked."""
    candidates: Sequence[Candidate] = ()
    """Objects that are awaiting confirmation or were rejected, in the same coordinates as `tracks`."""
    requests: Sequence[DetectionRequest] = ()
    """Requests for the detector. The caller passes each response to `Pipeline.add_response`."""
    kinds_requiring_fit: Sequence[str] = ()
    """Kinds that are unavailable until a model is fitted."""
    labels: Sequence[Label] = ()
    """Object classes that are being tracked."""
    exclusions: Sequence[Exclusion] = ()
    """Events that started at this frame, but are not published."""
    is_unconfirmed: bool = False
    """True while the view being watched is not the one that zones and masks were drawn on."""
    zone_labels: Mapping[str, Mapping[Label, int]] = {}
    """Number of occupants by zone name and label, for every label. Parked vehicles are included."""

    @property
    def is_view_located(self) -> bool:
        """True if this frame shows the confirmed view at `shift`, so that privacy masks cover what they should."""
        return self.view in ("clear", "frozen") and not self.is_unconfirmed

    @property
    def reason(self) -> str | None:
        """`warnings` joined into one line, or None if there are none."""
        return "; ".join(self.warnings) or None

    def count_in_view(self, label: Label) -> int | None:
        """Return the number of tracks with `label`, excluding parked ones, or None if `label` is not tracked."""
        count = sum(track.label == label and not track.is_parked for track in self.tracks or ())
        return count if label in self.labels else None

    def predict_boxes(self, time_s: float, label: Label | None = None) -> dict[int, Xywh]:
        """Return the box of each track by id, extrapolated to `time_s`. If `label` is set, return only that class."""
        if self.view != "clear":
            return {}
        return {
            track.id: shift_xywh(to_xywh(track.predict_box(time_s - self.tracked_s), self.size), self.shift)
            for track in self.tracks or ()
            if label in (None, track.label)
        }
