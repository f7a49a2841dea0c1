"""Sparse Lucas-Kanade optical flow, which measures the velocity of a box from one frame to the next."""

from collections.abc import Sequence

import cv2
import numpy as np

from stillwatch.vision.background.foreground import Foreground
from stillwatch.vision.geometry import compute_bounding_box, expand_box, to_slices
from stillwatch.vision.kernel import Array, Float32Array, UInt8Array, kernel
from stillwatch.vision.sampler import MAX_GAP_S
from stillwatch.vision.tracking.track import Flow, TrackRecord, TrackState

GRID = np.array([(x, y) for y in (0.12, 0.25, 0.38, 0.51, 0.64) for x in (0.32, 0.5, 0.68)])
"""Points on the head and trunk, from the top, in fractions of a box. Limbs do not move with the body."""
MIN_POINT_COUNT = 7
"""Minimum number of visible points. With fewer, the median may be an occluder's."""
WINDOW_PX = 9
"""Side of the Lucas-Kanade window."""
MAX_SIZE_PX = 70
"""The image is halved until a track is smaller than `MAX_SIZE_PX`, so that a window spans the track's motion."""


def measure_flow(
    previous: Foreground, current: Foreground, tracks: Sequence[TrackRecord], time_s: float, elapsed_s: float
) -> dict[TrackRecord, Flow]:
    """Return the flow of each measurable track that the detector has hit. It is 0 for one at rest."""
    occluders = np.array([track.box for track in tracks if track.is_active]).reshape(-1, 4)
    groups: dict[int, list[TrackRecord]] = {}
    flows = {}
    for track in tracks:
        if track.patch and track.state is not TrackState.LOST:
            track.patch.compare(current.planes[0], time_s)
            if not track.needs_flow:
                flows[track] = Flow()
            elif elapsed_s <= MAX_GAP_S:
                groups.setdefault(1 << int(track.size / MAX_SIZE_PX).bit_length(), []).append(track)
    for factor, group in groups.items():
        # A track that has not moved has no depth order, so anything that has moved may hide it.
        rows = [
            (*track.box, track.x.velocity * elapsed_s, track.y.velocity * elapsed_s, track.box[3] * track.is_active)
            for track in group
        ]
        points, predictions, track_indices = _select_points(np.array(rows), occluders, previous.mask)
        if len(points) < MIN_POINT_COUNT:
            continue
        margin_px = 2 * WINDOW_PX * factor + float(np.abs(predictions - points).max())
        region = to_slices(expand_box(compute_bounding_box(track.box for track in group), margin_px))
        origin = np.array([region[1].start, region[0].start], np.float32) + (factor - 1) / 2
        previous_image, current_image = (
            cv2.resize(image[region], None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)
            for image in (previous.planes[0], current.planes[0])
        )
        points = np.asarray((points - origin) / factor, np.float32)
        moved_points, is_found, _ = cv2.calcOpticalFlowPyrLK(
            previous_image,
            current_image,
            points,
            (predictions - origin) / factor,
            winSize=(WINDOW_PX, WINDOW_PX),
            maxLevel=2,
            criteria=(cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 0.05),
            flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
        )
        medians = _compute_medians(
            (moved_points - points) * (factor / elapsed_s), is_found.ravel(), track_indices, len(group)
        )
        for track, (point_count, *values) in zip(group, medians.tolist(), strict=True):
            if point_count >= MIN_POINT_COUNT:
                flows[track] = Flow(*values)
    return flows


@kernel
def _select_points(tracks: Array, occluders: Array, mask: UInt8Array) -> tuple[Float32Array, Float32Array, Array]:
    """Return the visible grid points, their predictions and their tracks' indices. Foreground points are preferred."""
    points = np.empty((2, len(tracks) * len(GRID), 2), np.float32)
    track_indices = np.empty(points.shape[1], np.int64)
    count = 0
    for index, (left, top, right, bottom, x_step, y_step, depth_y) in enumerate(tracks):
        start_index = count
        for min_mask in (1, 0):
            count = start_index
            for x_fraction, y_fraction in GRID:
                x = left + x_fraction * (right - left)
                y = top + y_fraction * (bottom - top)
                is_visible = 1 <= x < mask.shape[1] - 1 and 1 <= y < len(mask) - 1 and mask[int(y), int(x)] >= min_mask
                for box in occluders:
                    is_visible &= not (box[3] > depth_y and box[0] < x < box[2] and box[1] < y < box[3])
                if is_visible:
                    points[0, count, 0], points[0, count, 1] = x, y
                    points[1, count, 0], points[1, count, 1] = x + x_step, y + y_step
                    track_indices[count] = index
                    count += 1
            if count - start_index >= MIN_POINT_COUNT:
                break
    return points[0, :count], points[1, :count], track_indices[:count]


@kernel
def _compute_medians(velocities: Float32Array, is_found: Array, track_indices: Array, track_count: int) -> Array:
    """Return for each track its point count, followed by the fields of its `Flow`."""
    medians = np.zeros((track_count, 5))
    values = np.empty((3, len(GRID)), np.float32)
    for track_index, row in enumerate(medians):
        count = 0
        for index in range(len(track_indices)):
            if track_indices[index] == track_index and is_found[index]:
                values[0, count], values[1, count] = velocities[index, 0], velocities[index, 1]
                count += 1
        if count:
            row[0], row[1], row[2] = count, np.median(values[0, :count]), np.median(values[1, :count])
            for index in range(count):
                values[2, index] = np.hypot(values[0, index] - row[1], values[1, index] - row[2])
            row[3], row[4] = np.median(values[1, : count // 2 + 1]), np.median(values[2, :count])
    return medians
