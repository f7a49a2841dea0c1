"""The tracker: one Kalman filter for each object, fed by the detector, the HOG-SVM, optical flow and foreground."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from stillwatch.vision.detection.detections import Measurement
from stillwatch.vision.detection.perspective import Perspective
from stillwatch.vision.geometry import (
    PERSON_ASPECT,
    Size,
    Xyxy,
    compute_iou,
    compute_overlap_ratio,
    get_center,
    get_longest_side,
    translate_box,
)
from stillwatch.vision.kernel import Array, kernel
from stillwatch.vision.sampler import MAX_GAP_S, MAX_RATE_FPS
from stillwatch.vision.tracking import association, tuning
from stillwatch.vision.tracking.association import associate_measurements
from stillwatch.vision.tracking.lifecycle import Lifecycle
from stillwatch.vision.tracking.track import MAX_HOG_SCORE, Flow, Track, TrackRecord, TrackState

Snapshot = dict[TrackRecord, Xyxy]
"""The box of every track in one frame, against which a late detection is a residual."""


class Tracker:
    """Takes measurements, never images. For each frame call `predict`, the `apply_` methods, and `update_states`."""

    def __init__(self, size: Size, perspective: Perspective | None = None, has_detector: bool = False) -> None:
        self.size = size
        self.perspective = perspective
        self.tracks: list[TrackRecord] = []
        self.time_s = self.elapsed_s = 0.0
        self._has_detector = has_detector
        self._lifecycle = Lifecycle(has_detector)

    def predict(self, time_s: float, flows: Mapping[TrackRecord, Flow]) -> None:
        """Advance every track to `time_s`, by its entry in `flows` if it has one."""
        outage_s = max(time_s - self.time_s - MAX_GAP_S, 0)
        self.elapsed_s = time_s - self.time_s - outage_s
        self.time_s = time_s
        for track in self.tracks:
            flow = flows.get(track)
            if track.measured_s + tuning.UNOCCLUDED_TIMEOUT_S < time_s - self.elapsed_s:
                # Constant velocity holds only briefly, and many people who are no longer measured have stopped.
                track.x.velocity *= math.exp(-self.elapsed_s / tuning.OCCLUSION_TIMEOUT_S)
                track.y.velocity *= math.exp(-self.elapsed_s / tuning.OCCLUSION_TIMEOUT_S)
            track.predict(self.elapsed_s, flow, self.perspective)
            track.descent_px_s = flow.upper_y if flow else 0.0
            track.detected_s += outage_s
            track.measured_s = time_s if flow else track.measured_s + outage_s
        if self.tracks:
            overlaps = _compute_overlaps(np.array([(*track.box, track.id) for track in self.tracks]))
            for track, overlap in zip(self.tracks, overlaps.tolist(), strict=True):
                track.overlap = overlap

    def apply_hog_detections(self, measurements: Sequence[Measurement]) -> list[Measurement]:
        """Correct people's tracks by the HOG-SVM's `measurements`, and return those of untracked people."""
        boxes = {
            track: track.box
            for track in self.tracks
            if track.label == "person"
            and (not self._has_detector or (track.has_moved and track.miss_count < tuning.MAX_MISS_COUNT))
        }
        # A sudden start deviates twice as far from the prediction when a frame has been skipped.
        matches = associate_measurements(
            boxes, measurements, association.HOG_SVM, min(max(self.elapsed_s * MAX_RATE_FPS, 1.0), 2.0)
        )
        for track, index in matches.items():
            measurement = measurements[index]
            elapsed_s = min(self.time_s - track.detected_s, 0.5)
            track.correct(measurement, track.box, elapsed_s / tuning.SIZE_TIME_CONSTANT_S, None, self.perspective)
            track.blend_colours(measurement, elapsed_s)
            track.hog_score = min(track.hog_score + measurement.evidence * elapsed_s, MAX_HOG_SCORE)
            track.detected_s = track.measured_s = self.time_s
        unmatched = {}
        for index, measurement in enumerate(measurements):
            # Part of a tracked person can give a weak detection.
            if index not in matches.values() and measurement.evidence > 0.3:
                overlap = max((compute_overlap_ratio(measurement.box, track.box) for track in matches), default=0)
                if measurement.evidence > 0.3 * (1 + 4 * overlap):
                    unmatched[index] = measurement
        if not self._has_detector:
            matches |= {self._start_track(measurement): index for index, measurement in unmatched.items()}
            for track, index in matches.items():
                # With much foreground around it, a detection is part of a vehicle or a tree.
                is_clear = measurements[index].clutter < 0.2
                track.evidence["person"] += min(measurements[index].evidence, 1.5) if is_clear else -0.5
        return list(unmatched.values())

    def apply_blobs(self, measurements: Sequence[Measurement]) -> None:
        """Follow foreground that no classified track explains, as tentative tracks without a label."""
        boxes = {track: track.box for track in self.tracks if track.label is None}
        matches = associate_measurements(boxes, measurements, association.FOREGROUND)
        for track, index in matches.items():
            track.correct(measurements[index], track.box, 1.0)
            track.set_box(measurements[index].box)  # A blob is its box, so only its velocity is filtered.
            track.detected_s = track.measured_s = self.time_s
        for index, measurement in enumerate(measurements):
            if index not in matches.values():
                self._start_track(measurement)

    def apply_detections(
        self, measurements: Sequence[Measurement], snapshot: Snapshot, later_snapshots: Sequence[Snapshot]
    ) -> dict[TrackRecord, Measurement]:
        """Apply the detector's `measurements` of the frame of `snapshot`, and return each track's match.

        `later_snapshots` belong to requests that are still pending, and are corrected too.
        """
        matches = associate_measurements(
            {track: box for track, box in snapshot.items() if track.label}, measurements, association.DETECTOR
        )
        hits = {track: measurements[index] for track, index in matches.items()}
        for track, measurement in hits.items():
            if _is_box_reliable(measurement, track):
                _correct_by_detection(track, measurement, snapshot[track], later_snapshots)
            if not track.id and track not in self.tracks:
                self.tracks.append(track)
        for index, measurement in enumerate(measurements):
            if index not in matches.values() and measurement.margin > _compute_start_margin(
                measurement, snapshot, hits
            ):
                hits[self._start_detected_track(measurement, snapshot, later_snapshots)] = measurement
        for track, measurement in hits.items():
            track.evidence[measurement.label or "person"] += measurement.evidence
            track.hit_count += 1
            if measurement.label == "person" and measurement.margin > 2 * tuning.CONFIDENT_MARGIN:
                track.evidence["animal"] = 0.0
            track.mean_margin += (measurement.margin - measurement.is_truncated - track.mean_margin) / min(
                track.hit_count, 3
            )
            # The detector often takes a crouching person for an animal, and seldom the reverse.
            if not (track.id and track.label == "person"):
                track.label = max(track.evidence, key=lambda label: track.evidence[label] / (1 + (label == "animal")))
            if track.state is not TrackState.STATIONARY or measurement.margin > (0 if track.aspect > 1 else 1):
                track.miss_count = 0
            if track.state is TrackState.LOST:
                track.state = TrackState.CONFIRMED
            track.hog_score = MAX_HOG_SCORE
            track.detected_s = track.measured_s = self.time_s
        return hits

    def apply_miss(self, track: TrackRecord, is_foreground: bool, is_upright: bool) -> None:
        """Count a response that lacked `track`, given whether its box held foreground and the input was upright."""
        is_occluded = any(
            other.id and other.is_active and other.box[3] > track.box[3] + 0.05 * track.height
            for other in self.tracks
            if compute_overlap_ratio(track.box, other.box) > 2 * tuning.OCCLUSION_OVERLAP
        )
        if track.id and is_occluded and self.time_s - track.detected_s < 0.75 * tuning.OCCLUSION_TIMEOUT_S:
            return
        if track.patch and track.patch.is_unchanged and track.patch.is_certain:
            return
        track.miss_count += 1
        track.retry_count += 1
        if is_upright:
            track.mean_margin += (-1 - track.mean_margin) / tuning.MAX_MISS_COUNT
            track.evidence = {label: max(value - 0.5, 0) for label, value in track.evidence.items()}
        if not track.id:
            return
        if track.state is TrackState.STATIONARY or track.is_descending:
            # A pose at rest is often missed, but there is no reason to wait long for one on empty ground.
            track.miss_count += 2 if track.has_travelled and not is_foreground else 0
        elif track.overlap > tuning.OCCLUSION_OVERLAP or not is_foreground:
            track.miss_count = tuning.MAX_MISS_COUNT

    def update_states(self, sensitivity: float = 1.0) -> list[Track]:
        """Apply the state transitions, and return the confirmed and stationary tracks."""
        self._lifecycle.update_states(self.tracks, self.size, self.time_s, sensitivity)
        return [track.to_track(self.time_s) for track in self.tracks if track.id and track.state is not TrackState.LOST]

    def _start_track(self, measurement: Measurement) -> TrackRecord:
        self.tracks.append(TrackRecord(measurement, self.time_s))
        return self.tracks[-1]

    def _start_detected_track(
        self, measurement: Measurement, snapshot: Snapshot, later_snapshots: Sequence[Snapshot]
    ) -> TrackRecord:
        """Start a track that inherits the motion of the blob or track that it overlapped most in `snapshot`."""
        overlaps = {
            track: compute_overlap_ratio(measurement.box, box) + compute_overlap_ratio(box, measurement.box)
            for track, box in snapshot.items()
            if measurement.is_foreground and (track.label is None or track.is_active)
        }
        parent = max((track for track in overlaps if overlaps[track] > 0.5), key=overlaps.__getitem__, default=None)

        def move_with_parent(boxes: Snapshot) -> Xyxy:
            if parent is None:
                return measurement.box
            x, y = get_center(boxes.get(parent, parent.box))
            start_x, start_y = get_center(snapshot[parent])
            return translate_box(measurement.box, (x - start_x, y - start_y))

        track = self._start_track(measurement._replace(box=move_with_parent({})))
        for later in later_snapshots:
            later[track] = move_with_parent(later)
        if parent:
            track.x.velocity = parent.x.velocity
            track.y.velocity = parent.y.velocity
            if parent.label is None and compute_iou(measurement.box, snapshot[parent]) > 0.3:
                x_offset = track.x.position - parent.x.position
                y_offset = track.y.position - parent.y.position
                track.origin = parent.origin[0] + x_offset, parent.origin[1] + y_offset
                track.path.extend((x + x_offset, y + track.box[3] - parent.box[3]) for x, y in parent.path)
        return track


def _is_box_reliable(measurement: Measurement, track: TrackRecord) -> bool:
    """Return False for a truncated box, which covers part of the object, unless it shows that `track` is too small."""
    if not measurement.is_truncated:
        return True
    # A weak box that extends to the crop's border often includes a reflection or a doorframe.
    is_weak = bool(track.id) and not track.is_descending and measurement.margin < tuning.CONFIDENT_MARGIN
    return not is_weak and get_longest_side(measurement.box) > track.size


def _correct_by_detection(
    track: TrackRecord, measurement: Measurement, prior_box: Xyxy, later_snapshots: Sequence[Snapshot]
) -> None:
    previous_box = track.box
    aspect = _get_aspect(measurement.box)
    if track.label == "person" and aspect < PERSON_ASPECT:
        aspect = (aspect + PERSON_ASPECT) / 2  # A track's box should hold the next stride too.
    if track.overlap < 0.1:
        # With no neighbour to confuse it with, a large residual means that the flow was wrong.
        for axis, measured, prior in zip(
            (track.x, track.y), get_center(measurement.box), get_center(prior_box), strict=True
        ):
            axis.position_variance += (measured - prior) ** 2 / 2
    track.correct(measurement, prior_box, 0.7, aspect)
    track.blend_colours(measurement, 0.5)
    # Boxes jitter from one detection to the next, so a correction is not movement.
    x_step, y_step = np.subtract(track.center, get_center(previous_box)).tolist()
    track.origin, track.rest_position = ((x + x_step, y + y_step) for x, y in (track.origin, track.rest_position))
    for later in later_snapshots:
        if track in later:
            corrected = tuple((np.add(later[track], track.box) - previous_box).tolist())
            later[track] = corrected if min(corrected[2] - corrected[0], corrected[3] - corrected[1]) > 2 else track.box


def _compute_start_margin(
    measurement: Measurement, snapshot: Snapshot, hits: Mapping[TrackRecord, Measurement]
) -> float:
    """Return the margin that an unmatched `measurement` needs to start a track."""
    # A box on a known object is often a part of it, or it and a neighbour together.
    known_boxes = [hit.box for hit in hits.values()] + [
        box
        for track, box in snapshot.items()
        if track.is_active or (measurement.is_truncated and track.label == measurement.label)
    ]
    margin = (
        3 * max((compute_overlap_ratio(measurement.box, box) for box in known_boxes), default=0)
        + measurement.is_truncated
    )
    if not measurement.is_foreground:
        return margin
    matches_blob = any(
        track.label is None and compute_iou(measurement.box, box) > 0.3 for track, box in snapshot.items()
    )
    return margin - tuning.CONFIDENT_MARGIN if matches_blob else margin


def _get_aspect(box: Xyxy) -> float:
    return (box[2] - box[0]) / (box[3] - box[1])


@kernel
def _compute_overlaps(rows: Array) -> Array:
    """Return for each row of a box and an id the largest fraction of it that another row with an id covers."""
    overlaps = np.zeros(len(rows))
    for index, (left, top, right, bottom, _) in enumerate(rows):
        for other_index, other in enumerate(rows):
            if other_index != index and other[4]:
                overlap = compute_overlap_ratio((left, top, right, bottom), (other[0], other[1], other[2], other[3]))
                overlaps[index] = max(overlaps[index], overlap)
    return overlaps
