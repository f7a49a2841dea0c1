"""Interface between the tracker and the pretrained detector: requests, and the application of responses."""

import math
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from stillwatch.vision.background.foreground import Foreground
from stillwatch.vision.background.model import Background
from stillwatch.vision.detection.detections import Measurement, measure_detection
from stillwatch.vision.detection.hog_source import HogSource
from stillwatch.vision.detection.requests import (
    ANIMAL,
    BAG,
    Detection,
    DetectionRequest,
    DetectionResponse,
    OperatingPoint,
    parse_detections,
)
from stillwatch.vision.frame import Frame
from stillwatch.vision.geometry import Region, Xyxy, compute_iou, compute_overlap_ratio, get_center, get_longest_side
from stillwatch.vision.tracking import tuning
from stillwatch.vision.tracking.reference_patch import ReferencePatch
from stillwatch.vision.tracking.scheduler import Scheduler, is_visible
from stillwatch.vision.tracking.track import TrackRecord
from stillwatch.vision.tracking.tracker import Snapshot, Tracker


class PendingRequest(NamedTuple):
    """The state of the frame for which a request was made."""

    foreground: Foreground
    snapshot: Snapshot
    subjects: Sequence[TrackRecord]
    """Tracks that the response should contain."""


class DetectorSource:
    """Pending requests of one camera. Responses correct `tracker`, and calibrate `hog_source`."""

    def __init__(self, tracker: Tracker, hog_source: HogSource, point: OperatingPoint, alerting_region: Region) -> None:
        self._tracker = tracker
        self._hog_source = hog_source
        self._scheduler = Scheduler(point, tracker.size, alerting_region)
        self._pending: dict[DetectionRequest, PendingRequest] = {}
        self._overloaded_s = -math.inf
        self.bags: deque[Xyxy] = deque(maxlen=12)
        """The latest boxes of bags, as evidence for the rule of left objects."""

    def request_detections(self, frame: Frame, foreground: Foreground) -> list[DetectionRequest]:
        """Return the request to make at `frame`, if any."""
        ages_s = {request: frame.time_s - request.frame.time_s for request in self._pending}
        self._pending = {request: self._pending[request] for request in ages_s if ages_s[request] < tuning.TIMEOUT_S}
        max_age_s = max(ages_s.values(), default=0)
        if max_age_s > tuning.OVERLOAD_LATENCY_S:
            self._overloaded_s = frame.time_s
        self._scheduler.is_overloaded = frame.time_s - self._overloaded_s < tuning.OVERLOAD_DURATION_S
        # A second request would only wait behind the first, and be stale when it is served.
        if len(self._pending) >= (1 if self._scheduler.is_overloaded else tuning.MAX_PENDING_COUNT):
            return []
        tracks = self._tracker.tracks
        if not (request := self._scheduler.schedule(frame, tracks, max_age_s > 0.5)):
            return []
        subjects = [track for track in tracks if track.requested_s == frame.time_s]
        self._pending[request] = PendingRequest(foreground, {track: track.box for track in tracks}, subjects)
        return [request]

    def apply_responses(self, responses: Sequence[DetectionResponse]) -> None:
        """Apply those of `responses` whose requests are pending."""
        for response in responses:
            request = response.request
            if not (pending := self._pending.pop(request, None)):
                continue
            later_snapshots = [later.snapshot for later in self._pending.values()]
            measurements = self._measure(response, pending)
            hits = self._tracker.apply_detections(measurements, pending.snapshot, later_snapshots)
            for track, measurement in hits.items():
                self._record_hit(track, measurement, request, pending)
            for track in pending.subjects:
                if track not in hits:
                    self._record_miss(track, measurements, request, pending)
            people = [hit for track, hit in hits.items() if track.has_moved and track.label == hit.label == "person"]
            self._hog_source.calibrate(request, people, pending.foreground)
            # At eye level a box's center barely predicts its height.
            perspective = self._hog_source.perspective if self._hog_source.is_trusted else None
            self._tracker.perspective = perspective if perspective and perspective.per_y < 0.7 else None

    def detect_movement(self, track: TrackRecord, foreground: Foreground, background: Background) -> None:
        """Set `has_moved` if the pixels of `track` show movement, and erase from `background` a track that has left."""
        luma = foreground.planes[0]
        if track.has_travelled and track.initial_patch:
            background.erase_object(track.initial_patch.luma, track.initial_patch.box)
            track.initial_patch = None
        if track.has_moved or not track.patch:
            return
        is_alone = not track.overlap and track.label != "vehicle" and track.size >= 2.5 * tuning.MIN_SIZE_PX
        if is_alone and track.patch.detect_articulation(luma, self._tracker.time_s):
            # Movement without displacement is weak evidence, so it requires one more clear detection.
            track.has_moved = True
            track.mean_margin = min(track.mean_margin, tuning.CONFIDENT_MARGIN - 0.1)
        elif self._is_displaced(track, track.center, track.origin):
            track.has_moved = track.patch.is_found_at(luma, track.center)

    def _measure(self, response: DetectionResponse, pending: PendingRequest) -> list[Measurement]:
        request = response.request
        measurements = []
        for detection in parse_detections(response):
            if detection.group == BAG:
                self.bags.append(detection.box)
            elif _is_usable(detection, request, pending):
                measurements.append(measure_detection(detection, request, pending.foreground))
        # A detection with a negative margin counts only on foreground.
        return [measurement for measurement in measurements if measurement.is_foreground or measurement.margin > 0]

    def _record_hit(
        self, track: TrackRecord, measurement: Measurement, request: DetectionRequest, pending: PendingRequest
    ) -> None:
        # An animal detection may be a person who is not upright, so its first requests try each rotation.
        is_class_known = track.label != "animal" or track.hit_count > 12
        track.record_margin(request.quarter_turns, measurement.margin if is_class_known else -1)
        track.retry_count = 0 if is_class_known and measurement.margin > 0 else track.retry_count + 1
        self._scheduler.is_overhead |= request.is_compressed and track.has_travelled and measurement.margin > 0
        previous = track.patch
        is_followed = track.has_travelled and measurement.is_foreground and previous and previous.is_certain
        is_certain = measurement.margin > tuning.CONFIDENT_MARGIN or bool(is_followed)
        patch = ReferencePatch(pending.foreground.planes[0], measurement.box, request.frame.time_s, is_certain)
        if previous is None:
            previous = track.patch = track.initial_patch = patch
        elif not measurement.is_truncated:
            # The feet of a person who walks down the image descend with the head, until the border truncates them.
            top_step = measurement.box[1] - previous.box[1]
            bottom_step = measurement.box[3] - previous.box[3]
            is_leaving = track.is_approaching and measurement.box[3] > request.size[1] - 2 and top_step > 0
            is_translated = top_step > 0.05 * track.size and top_step - bottom_step < min(
                0.4 * top_step, 0.1 * track.size
            )
            track.is_approaching = is_leaving or is_translated
        if not track.has_moved and measurement.is_foreground:
            track.has_moved = self._shows_movement(track, measurement, previous.box, pending.snapshot)
        if track.has_moved:
            track.patch = patch

    def _shows_movement(self, track: TrackRecord, hit: Measurement, first_box: Xyxy, snapshot: Snapshot) -> bool:
        """Return True if `hit`, which is on foreground, cannot be of a poster or a parked vehicle."""
        if track.hit_count == 1 and self._is_displaced(track, track.center, track.origin):
            return True
        other_boxes = [box for other, box in snapshot.items() if other.id and other.is_active]
        is_partial = hit.is_truncated and hit.margin < 2 * tuning.CONFIDENT_MARGIN
        if is_partial or any(compute_overlap_ratio(hit.box, box) > tuning.OCCLUSION_OVERLAP for box in other_boxes):
            return False
        if self._is_displaced(track, get_center(hit.box), get_center(first_box)):
            return True
        # The first request has an empty snapshot, and its foreground may be any change since the fit.
        if track.label == "vehicle" or not snapshot or (other_boxes and track.size < tuning.SMALL_SIZE_PX):
            return False
        return track.started_as_foreground or (not track.is_unchanged and compute_iou(hit.box, first_box) < 0.65)

    def _is_displaced(self, track: TrackRecord, position: tuple[float, float], start: tuple[float, float]) -> bool:
        size = max(min(0.6 * track.size, self._tracker.size[1] / 3), tuning.SMALL_SIZE_PX)
        return math.dist(position, start) >= tuning.MIN_TRAVEL * size * (2 if track.label == "vehicle" else 1)

    def _record_miss(
        self,
        track: TrackRecord,
        measurements: Sequence[Measurement],
        request: DetectionRequest,
        pending: PendingRequest,
    ) -> None:
        box = pending.snapshot[track]
        weak_detections = [
            detection
            for detection in measurements
            if detection.is_foreground and compute_overlap_ratio(box, detection.box) > 0.5
        ]
        if track.label is None and weak_detections:
            # A detection overlaps the blob, so the same crop is repeated and the cell's backoff is unchanged.
            if all(detection.margin < 0 for detection in weak_detections):
                track.miss_count += 1
        elif is_visible(request, box) or not track.id:
            track.record_margin(request.quarter_turns, -2)
            self._tracker.apply_miss(track, pending.foreground.contains_object(box), not request.quarter_turns)
            if not track.id:
                self._scheduler.record_rejection(track, self._tracker.time_s)


def _is_usable(detection: Detection, request: DetectionRequest, pending: PendingRequest) -> bool:
    """Return False for a truncated or sideways neighbour, whose box and class are unreliable."""
    if not (request.quarter_turns or detection.is_truncated):
        return True
    if not request.quarter_turns and detection.margin > 2 * tuning.CONFIDENT_MARGIN:
        # An untracked object at the crop's border starts a track, which then gets its own crop.
        known_boxes = [box for track, box in pending.snapshot.items() if track.label]
        if all(compute_overlap_ratio(detection.box, box) < tuning.OCCLUSION_OVERLAP for box in known_boxes):
            return True
    subjects = [
        track
        for track in pending.subjects
        if compute_overlap_ratio(pending.snapshot[track], detection.box) > (0.3 if track.is_descending else 0.5)
    ]
    if request.quarter_turns and detection.group == ANIMAL:
        subjects = [track for track in subjects if track.label == "animal"]
    if not detection.is_truncated:
        return bool(subjects)
    return any(
        get_longest_side(detection.box) >= track.size if track.id else not request.quarter_turns for track in subjects
    )
