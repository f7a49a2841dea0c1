"""Scheduling of detector requests and their crops, from per-track priorities and a shared pixel budget."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stillwatch.vision.detection.requests import STRIDE_PX, DetectionRequest, OperatingPoint
from stillwatch.vision.frame import Frame
from stillwatch.vision.geometry import (
    Region,
    Size,
    Xyxy,
    compute_bounding_box,
    compute_overlap_ratio,
    expand_box,
    get_longest_side,
    intersect_boxes,
    to_xywh,
)
from stillwatch.vision.kernel import Array
from stillwatch.vision.tracking import tuning
from stillwatch.vision.tracking.track import TrackRecord, TrackState

BLOB_CROP_PARAMETERS = ((0, 0.6, 160), (0, 2.5, 160), (0, 0.3, 192), (1, 0.5, 128), (0, 0.8, 160), (3, 0.5, 128))
"""Quarter turns, context in sizes, and input side of successive requests for a blob. The blob may be one limb of a
person near the camera, or a person who is lying down or is seen from above."""
COMPRESSION = 0.4
"""Vertical scale of a compressed input. It is a car's width over its length, so one from above becomes square."""
FULL_IMAGE_SIDE_PX = 384
"""Longer side of the first input, which covers the whole image."""
CALL_COST_PX = 5000
"""The fixed cost of a call, in input pixels."""


class CropPlan(NamedTuple):
    """Region of the working image to send to the detector, and its `scale` in input pixels per working pixel."""

    region: Xyxy
    scale: float
    quarter_turns: int = 0
    is_compressed: bool = False

    def has_same_transform(self, other: "CropPlan") -> bool:
        """Return True if `other` has the same rotation and compression, so that one input can serve both."""
        return self.quarter_turns == other.quarter_turns and self.is_compressed == other.is_compressed


class Scheduler:
    """Token bucket scheduler of input pixels. A new object in `alerting_region` has the highest priority."""

    def __init__(self, point: OperatingPoint, size: Size, alerting_region: Region) -> None:
        self.is_overhead = False
        """True once a compressed input has shown a moving vehicle. Later vehicles are seen from above too."""
        self.is_overloaded = False
        """True while responses are too rare to try several crops of each blob."""
        self._point = point
        self._size = size
        self._alerting_region = alerting_region
        self._balance_s = tuning.BURST_S
        self._time_s: float | None = None
        self._is_occupied = False
        self._rejected_s = -math.inf
        self._backoff = np.zeros((2, 12, 16))
        """Recent rejections in each cell, of small and of large blobs. Foliage must not delay a near visitor."""

    def schedule(self, frame: Frame, tracks: Sequence[TrackRecord], is_detector_busy: bool) -> DetectionRequest | None:
        """Return the request to make at `frame`, if any, and mark its subjects. The first is for the whole image."""
        previous_s = self._time_s
        self._time_s = frame.time_s
        if previous_s is None:
            return self._build_request(frame, self._plan_full_image(frame), 1)
        elapsed_s = frame.time_s - previous_s
        self._balance_s = min(self._balance_s + elapsed_s, tuning.BURST_S)
        self._backoff *= math.exp(-elapsed_s / tuning.BACKOFF_TIME_CONSTANT_S)
        if self._balance_s < 0:
            return None
        self._is_occupied = any(track.id and track.is_active for track in tracks)
        priorities = {track: self._compute_priority(track, frame.time_s) for track in tracks}
        if self._is_occupied and self._balance_s < 0.75 * tuning.BURST_S:
            # A small track costs as much as a large one, so its priority is reduced when the balance is low.
            priorities = {
                track: value * min(track.size / tuning.SMALL_SIZE_PX, 1) for track, value in priorities.items()
            }
        urgencies = {track: self._get_urgency(track) for track in tracks if priorities[track] >= 1}
        # Half of the bucket is reserved for new visitors, and for tracks that are long overdue.
        if is_detector_busy or self._balance_s < tuning.BURST_S / 2:
            urgencies = {track: urgency for track, urgency in urgencies.items() if urgency or priorities[track] > 3}
        if not urgencies:
            return None
        subject = max(urgencies, key=lambda track: urgencies[track] + priorities[track])
        plans = {
            track: self._plan_crop(frame, track) for track in sorted(tracks, key=priorities.__getitem__, reverse=True)
        }
        plan = plans[subject]
        for track, other in plans.items():
            if track is not subject and ((track.id and track.is_active) or priorities[track] >= 0.7):
                plan = self._merge_plans(frame, plan, other, 1.5 if track.id else 0.5)
        request = self._build_request(frame, plan, urgencies[subject])
        for track, other in plans.items():
            if track is subject or (plan.has_same_transform(other) and is_visible(request, track.box)):
                track.requested_s = frame.time_s
                track.requested_position = track.center
        return request

    def record_rejection(self, track: TrackRecord, time_s: float) -> None:
        """Increment the backoff of the cells under a tentative `track` that the detector missed."""
        self._rejected_s = time_s
        if math.dist(track.center, track.origin) < 2 * track.size:
            cells = self._get_cells(track)
            levels = np.maximum(cells, cells.mean(axis=(1, 2), keepdims=True))
            np.minimum(1.3 * levels + 0.25, tuning.MAX_BACKOFF, out=cells)

    def _compute_priority(self, track: TrackRecord, time_s: float) -> float:
        """Return a priority that reaches 1 when `track` is due for a request."""
        wait_s = time_s - max(track.requested_s, track.created_s if track.label else -math.inf)
        interval_count = wait_s / tuning.MIN_INTERVAL_S
        if track.state is TrackState.LOST or interval_count < 1:
            return 0.0
        if track.label is None:
            return self._compute_blob_priority(track, time_s)
        if track.is_unchanged and (track.state is TrackState.STATIONARY or not track.has_moved):
            return wait_s / tuning.STATIONARY_INTERVAL_S if track.id else 0.0
        if not track.id:
            response_count = track.hit_count + track.miss_count
            return min(
                interval_count / 2.0 ** min((response_count - 1) / 3 if track.has_moved else response_count, 8), 2
            )
        if time_s - track.descended_s < 1:
            return interval_count / (1.25 + 0.6 * track.miss_count)
        uncertainty = track.x.position_variance / (tuning.MAX_POSITION_ERROR * track.size) ** 2
        retry_priority = 2 if track.miss_count or 0 < track.retry_count < 3 else 0
        limit = interval_count / 1.8 / 2.0 ** max(track.miss_count - 2, 0)
        return min(max(uncertainty, retry_priority, wait_s / tuning.MAX_INTERVAL_S), limit)

    def _compute_blob_priority(self, track: TrackRecord, time_s: float) -> float:
        """Return the priority of a blob from its travel and its age. Both thresholds grow with the backoff."""
        if track.measured_s < time_s or track.match_count < 2 or track.size < tuning.MIN_SIZE_PX:
            return 0.0
        cells = self._get_cells(track)
        # A large blob that reaches a new cell may be a bush with a person stepping out from behind it.
        backoff = float(cells[1].min() if len(cells) > 1 else cells.mean())
        backoff = max(backoff, track.miss_count / 4) + (not track.is_foreground)
        if track.size > self._size[1] / 2 or (track.is_foreground and track.aspect < 0.7):
            backoff /= 2  # It is very near, or has the shape of a person.
        if self._is_occupied:
            backoff += 2 * (1 - self._balance_s / tuning.BURST_S) + (track.size < 2 * tuning.MIN_SIZE_PX)
        # A person near the camera crosses the image within one or two sizes.
        travel = math.dist(track.center, track.requested_position) / min(track.size, self._size[1] / 5)
        wait_s = time_s - max(track.created_s, track.requested_s, self._rejected_s if backoff > 2 else -math.inf)
        age_priority = wait_s / 0.35 / math.pow(4.5, min(backoff, tuning.MAX_BACKOFF))
        return min(max(travel / (tuning.MIN_TRAVEL * (1 + 3 * backoff)), age_priority), 1.5)

    def _get_urgency(self, track: TrackRecord) -> int:
        is_moving = track.has_moved if track.label else track.is_foreground and track.moved_s > track.created_s
        if track.id or (track.label and not is_moving) or (self._is_occupied and (track.miss_count or not is_moving)):
            return 0
        return 2 if self._alerting_region.intersects_box(to_xywh(track.box, self._size)) else 1

    def _plan_full_image(self, frame: Frame) -> CropPlan:
        side_px = min(self._point.side_px, FULL_IMAGE_SIDE_PX)
        return CropPlan((0.0, 0.0, *self._size), min(side_px / max(self._size), 1.25 * frame.size[0] / self._size[0]))

    def _plan_crop(self, frame: Frame, track: TrackRecord) -> CropPlan:
        if self.is_overloaded and track.label is None and track.size > self._size[1] / 8:
            return self._plan_full_image(frame)
        if self._may_be_overhead_vehicle(track):
            return CropPlan(expand_box(track.box, 0.6 * track.size), 1.5 * tuning.SUBJECT_PX / track.size, 0, True)
        if track.label is None:
            quarter_turns, context, side_px = BLOB_CROP_PARAMETERS[track.retry_count % len(BLOB_CROP_PARAMETERS)]
            if track.aspect < 0.7 and track.size < self._size[1] / 4:
                quarter_turns, context, side_px = BLOB_CROP_PARAMETERS[track.retry_count % 3]
            size_px = side_px / (1 + 2 * context)
        else:
            margins = track.rotation_margins
            is_tilted = (
                track.aspect > (0.5 if track.retry_count > 1 else 0.6) or track.is_descending or track.label != "person"
            )
            can_rotate = track.has_moved and track.overlap < 0.2 and (is_tilted or max(margins[1], margins[3]) > 1)
            quarter_turns = max(margins, key=margins.__getitem__) if can_rotate else 0
            # The box of a very small track often covers only part of its object.
            context = 0.6 * max(1, 2 * tuning.MIN_SIZE_PX / track.size)
            size_px = tuning.SUBJECT_PX * (1.2 if track.retry_count else 1)
        if track.mean_margin < 2 * tuning.CONFIDENT_MARGIN or track.is_descending or track.retry_count:
            size_px = max(size_px, min(tuning.DIFFICULT_SUBJECT_PX, track.size))
        if self._is_occupied and not track.retry_count:
            # At a low scale, one crop covers all tracks.
            size_px = min(size_px, max(1.1 * track.size, 0.6 * tuning.SUBJECT_PX))
        return CropPlan(expand_box(track.box, context * track.size), size_px / track.size, quarter_turns)

    def _may_be_overhead_vehicle(self, track: TrackRecord) -> bool:
        """Return True if the next input for `track` should be compressed. Retries alternate with other inputs."""
        if track.size < self._size[1] / 4 or not track.is_foreground:
            return False
        if track.label == "vehicle":
            return (track.aspect < 1 or self.is_overhead) and track.retry_count % 4 < 3
        if track.id or track.mean_margin > 0:
            return False
        if self.is_overhead:
            return track.retry_count % 2 == 0
        # Cells with a backoff get few requests, and those must be able to detect a person.
        return track.retry_count % 3 == 1 and float(self._get_cells(track).mean()) < 1

    def _merge_plans(self, frame: Frame, plan: CropPlan, other: CropPlan, weight: float) -> CropPlan:
        """Return `plan` extended to `other`, if that adds at most `weight` times the cost of a request for `other`."""
        merged_plan = plan._replace(
            region=compute_bounding_box([plan.region, other.region]), scale=max(plan.scale, other.scale)
        )
        if (
            not plan.has_same_transform(other)
            or get_longest_side(merged_plan.region) * merged_plan.scale > 1.25 * self._point.side_px
        ):
            return plan
        plan_px, other_px, merged_px = (
            math.prod(self._fit_crop(frame, option)[1]) for option in (plan, other, merged_plan)
        )
        return merged_plan if merged_px <= plan_px + weight * (other_px + CALL_COST_PX) else plan

    def _fit_crop(self, frame: Frame, plan: CropPlan) -> tuple[Xyxy, Size]:
        """Return the smallest crop for `plan`, and its input size, that the detector and the image allow."""
        left, top, right, bottom = region = intersect_boxes(plan.region, (0.0, 0.0, *self._size))
        long_side = max(get_longest_side(region), 1)
        scale = min(max(plan.scale, self._point.min_side_px / long_side), self._point.side_px / long_side)
        scale = min(scale, self._point.max_zoom * frame.size[0] / self._size[0])
        bounds = []
        input_size = []
        for start, stop, limit in ((left, right, self._size[0]), (top, bottom, self._size[1])):
            side_px = max((stop - start) * scale, 0.75 * self._point.min_side_px)
            input_size.append(STRIDE_PX * max(round(min(side_px + STRIDE_PX / 4, limit * scale) / STRIDE_PX), 2))
            length = min(max(input_size[-1] / scale, stop - start), limit)
            start = min(max((start + stop - length) / 2, 0), limit - length)
            bounds.append((start, start + length))
        return (bounds[0][0], bounds[1][0], bounds[0][1], bounds[1][1]), (input_size[0], input_size[1])

    def _build_request(self, frame: Frame, plan: CropPlan, urgency: int) -> DetectionRequest:
        crop, input_size = self._fit_crop(frame, plan)
        if plan.is_compressed:
            input_size = input_size[0], STRIDE_PX * max(round(COMPRESSION * input_size[1] / STRIDE_PX), 2)
        self._balance_s -= (math.prod(input_size) + CALL_COST_PX) / self._point.budget_px_s
        return DetectionRequest(
            frame, crop, self._size, input_size, self._point, urgency, plan.quarter_turns, plan.is_compressed
        )

    def _get_cells(self, track: TrackRecord) -> Array:
        """Return a view of the backoff cells under `track`: those of small blobs, and of large ones if it is one."""
        left, top, width, height = to_xywh(track.box, self._size)
        columns, rows = (
            slice(min(int(start * count), count - 1), int((start + length) * count) + 1)
            for start, length, count in zip((left, top), (width, height), self._backoff.shape[:0:-1], strict=True)
        )
        return self._backoff[: 1 + (track.size > self._size[1] / 4), rows, columns]


def is_visible(request: DetectionRequest, box: Xyxy) -> bool:
    """Return True if `box` is inside the crop of `request` and large enough in its input for a miss to be evidence."""
    is_inside = compute_overlap_ratio(intersect_boxes(box, (0.0, 0.0, *request.size)), request.crop) > 0.8
    return (
        is_inside
        and get_longest_side(box) * max(request.input_size) / get_longest_side(request.crop) >= tuning.SUBJECT_PX / 2
    )
