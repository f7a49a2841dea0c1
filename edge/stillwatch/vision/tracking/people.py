"""The tracking stage, which passes a view through the background model and every source of measurements."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import cv2
import numpy as np
from pydantic import Field

from stillwatch.vision.background.foreground import Foreground
from stillwatch.vision.background.model import Background, get_resized_planes
from stillwatch.vision.detection.blobs import find_blobs
from stillwatch.vision.detection.hog_source import HogSource
from stillwatch.vision.detection.perspective import Perspective
from stillwatch.vision.detection.requests import DetectionRequest, DetectionResponse, OperatingPoint
from stillwatch.vision.frame import Frame
from stillwatch.vision.geometry import Region, Size, Xyxy, compute_figure_box
from stillwatch.vision.kernel import Array
from stillwatch.vision.sampler import FAST_SPEED_THRESHOLD
from stillwatch.vision.schema import FrozenModel
from stillwatch.vision.tracking import tuning
from stillwatch.vision.tracking.detector_source import DetectorSource
from stillwatch.vision.tracking.flow import measure_flow
from stillwatch.vision.tracking.monitor import TrackingMonitor
from stillwatch.vision.tracking.posture import follow_posture
from stillwatch.vision.tracking.track import Track, TrackRecord, TrackState
from stillwatch.vision.tracking.tracker import Tracker
from stillwatch.vision.view.check import View

SideLength = Annotated[int, Field(ge=16, le=2048)]


class PeopleModel(FrozenModel):
    """The size of the working image, and the height of people in it."""

    size: tuple[SideLength, SideLength]
    perspective: Perspective


class TrackingResult(NamedTuple):
    """The tracking stage's result for one frame. A replay of recorded tracks gives only the first two fields."""

    time_s: float
    tracks: Sequence[Track]
    detected_boxes: Array | None = None
    """Boxes of the people who were measured in this frame, whether or not they matched a track."""
    foreground: Foreground | None = None
    size: Size | None = None
    """Size of the working image."""
    bags: Sequence[Xyxy] = ()
    """Boxes in which the detector has recently detected bags."""


class Candidate(NamedTuple):
    """A tentative track, with the reason why it is not confirmed."""

    box: Xyxy
    reason: str


class PeopleTracker:
    """Tracking stage with a model's `background`, a detector that has the operating `point`, or both."""

    def __init__(
        self,
        hog_source: HogSource,
        background: Background | None,
        ignored_region: Region,
        point: OperatingPoint | None = None,
        alerting_region: Region | None = None,
    ) -> None:
        self.hog_source = hog_source
        self.requests: list[DetectionRequest] = []
        """The requests that were made at the latest frame."""
        self._background = self._fitted_background = background
        self._ignored_region = ignored_region
        self._point = point
        self._alerting_region = alerting_region or Region([])
        self._tracker = Tracker(background.size if background else (1, 1), hog_source.perspective, bool(point))
        self._monitor = TrackingMonitor(ignored_region, bool(point))
        self._detector_source: DetectorSource | None = None
        self._responses: list[DetectionResponse] = []
        self._previous: tuple[View, Foreground] | None = None

    @property
    def size(self) -> Size:
        """Size of the working image."""
        return self._tracker.size

    @property
    def is_busy(self) -> bool:
        """True while a response is queued, or any track may be moving."""
        return bool(self._responses) or any(
            track.state is TrackState.CONFIRMED or not track.is_unchanged for track in self._tracker.tracks
        )

    @property
    def needs_full_frame_rate(self) -> bool:
        """True if a response is queued, or an object moves too fast to be followed at a reduced frame rate."""
        return bool(self._responses) or any(
            (
                track.speed > FAST_SPEED_THRESHOLD
                and track.state is not TrackState.LOST
                and (track.id or track.moved_s > track.created_s)
            )
            or self._tracker.time_s - track.descended_s < 0.5
            for track in self._tracker.tracks
        )

    def get_warnings(self) -> list[str]:
        """Return the reasons for which people are being missed."""
        return self._monitor.get_warnings()

    def get_candidates(self) -> list[Candidate]:
        """Return the tentative tracks that wait for the detector or for movement."""
        return [Candidate(track.box, _describe_candidate(track)) for track in self._tracker.tracks if not track.id]

    def get_subjects(self) -> tuple[list[Xyxy], Size]:
        """Return the boxes of all moving objects that the detector has classified, and the image's size."""
        return [track.box for track in self._tracker.tracks if track.is_active], self.size

    def has_changed(self, frame: Frame) -> bool:
        """Return True if `frame` differs from the latest tracked one by at least part of the smallest person."""
        if self._previous is None:
            return True
        view, foreground = self._previous
        difference = cv2.absdiff(frame.with_shift(view.frame.shift).get_luma(self.size), foreground.planes[0])
        threshold = 20 + 8 * view.noise_sigma
        return cv2.countNonZero(cv2.threshold(difference, threshold, 1, cv2.THRESH_BINARY)[1]) > tuning.MIN_SIZE_PX

    def add_response(self, response: DetectionResponse) -> None:
        """Queue `response`, which is applied at the next frame."""
        self._responses.append(response)

    def reset_tracks(self) -> None:
        """Delete all tracks and pending requests, and any background that is not a model's."""
        self._tracker.tracks = []
        self._background = self._fitted_background
        self._detector_source = self._previous = None

    def update(self, view: View, sensitivity: float = 1.0, protected_boxes: Sequence[Xyxy] = ()) -> TrackingResult:
        """Track one frame. Static foreground in `protected_boxes` does not yet become background."""
        time_s = view.frame.time_s
        tracker = self._tracker
        background = self._background = self._background or self._create_background(view.frame)
        foreground = background.compute_foreground(view)
        if self._point and not self._detector_source:
            self._detector_source = DetectorSource(tracker, self.hog_source, self._point, self._alerting_region)
        source = self._detector_source
        if source and self._previous:
            # Responses are applied at the previous frame, from which optical flow then carries their boxes.
            source.apply_responses(self._responses)
            tracker.predict(
                time_s, measure_flow(self._previous[1], foreground, tracker.tracks, time_s, time_s - tracker.time_s)
            )
            for track in tracker.tracks:
                follow_posture(track, foreground.mask, time_s, tracker.elapsed_s)
                source.detect_movement(track, foreground, background)
        else:
            tracker.predict(time_s, {})
        self._responses = []
        self._previous = view, foreground
        people = self.hog_source.detect_people(foreground) if self.hog_source.is_trusted else []
        new_people = tracker.apply_hog_detections(people)
        if source:
            explained_boxes = [track.box for track in tracker.tracks if track.is_active]
            tracker.apply_blobs(find_blobs(foreground, explained_boxes, new_people, self._ignored_region))
        tracks = tracker.update_states(sensitivity)
        tracks = [
            track for track in tracks if not self._ignored_region.contains_point(track.x, track.foot_y, self.size)
        ]
        detected_boxes = [person.box for person in people]
        if source:
            self.requests = source.request_detections(view.frame, foreground)
            detected_boxes += [track.box for track in tracks if track.is_measured and track.detected_s < time_s]
        occupied_boxes = (
            compute_figure_box(track.x.position, track.box[3], track.height, (track.aspect / 2 + 0.1, 0.1, 0.1))
            for track in tracker.tracks
            if track.is_active or (track.id and not source)
        )
        background.update(foreground, time_s, occupied_boxes, protected_boxes)
        self._monitor.update(time_s, tracker.tracks, foreground, self.hog_source.perspective)
        bags = tuple(source.bags) if source else ()
        return TrackingResult(time_s, tracks, np.array(detected_boxes).reshape(-1, 4), foreground, self.size, bags)

    def _create_background(self, frame: Frame) -> Background:
        width, height = frame.size
        self._tracker.size = (width // 2, height // 2) if width * height > tuning.MAX_FULL_SIZE_PX else frame.size
        self.hog_source.set_size(self.size)
        planes = get_resized_planes(frame, self.size)
        return Background(np.stack([*planes, np.full_like(planes[0], 2)]), min(self.size[1], 360), is_first_frame=True)


def _describe_candidate(track: TrackRecord) -> str:
    if track.label is None:
        return "nobody" if track.miss_count else "moving"
    return f"{track.label}? {'not sure yet' if track.has_moved else 'has not moved'}"
