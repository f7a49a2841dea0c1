"""Tracking metrics: MOTA, IDF1, HOTA and the behaviour paper's success rate.

trackeval defines the first three, but needs a build of OpenCV that cannot share an environment with the device's.
`make accuracy` checks that this module agrees with it.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np
from scipy.optimize import linear_sum_assignment

from stillwatch.vision.kernel import Array

MIN_MATCH_IOU = 0.5
"""Minimum intersection over union (IoU) of two boxes that match, for MOTA and IDF1."""
HOTA_IOU_THRESHOLDS = np.arange(0.05, 0.99, 0.05)
"""IoU thresholds over which HOTA is averaged."""
SUCCESS_DURATION_S = 3.0
"""Minimum duration for which a successful track matches one person."""
FrameOverlaps = list[tuple[Array, Array, Array]]
"""For each frame: the true ids, the tracked ids, and the IoU matrix of their boxes."""


@dataclass
class TrackingMetrics:
    """Counts from which the tracking metrics are computed, accumulated over clips."""

    true_box_count: int = 0
    tracked_box_count: int = 0
    match_count: int = 0
    id_switch_count: int = 0
    id_match_count: int = 0
    track_count: int = 0
    success_count: int = 0
    hota_match_counts: Array = field(default_factory=lambda: np.zeros(len(HOTA_IOU_THRESHOLDS)))
    hota_association: Array = field(default_factory=lambda: np.zeros(len(HOTA_IOU_THRESHOLDS)))

    @property
    def mota(self) -> float:
        """Multiple object tracking accuracy."""
        return (2 * self.match_count - self.tracked_box_count - self.id_switch_count) / self.true_box_count

    @property
    def idf1(self) -> float:
        """F1 score of the boxes that match under the optimal assignment of identities."""
        return 2 * self.id_match_count / (self.true_box_count + self.tracked_box_count)

    @property
    def hota(self) -> float:
        """Higher order tracking accuracy, averaged over `HOTA_IOU_THRESHOLDS`."""
        union_counts = self.true_box_count + self.tracked_box_count - self.hota_match_counts
        return float(np.sqrt(self.hota_association / union_counts).mean())

    @property
    def success_rate(self) -> float:
        """Fraction of tracks that matched one person for at least `SUCCESS_DURATION_S`."""
        return self.success_count / max(self.track_count, 1)

    def add_clip(self, true_boxes: Array, tracked_boxes: Array, rate_fps: float) -> None:
        """Add one clip. Both arrays have rows of frame, id, left, top, width and height, sorted by frame."""
        all_true_ids = np.unique(true_boxes[:, 1], return_inverse=True)[1]
        all_tracked_ids = np.unique(tracked_boxes[:, 1], return_inverse=True)[1]
        frames = []
        for frame_number in np.union1d(true_boxes[:, 0], tracked_boxes[:, 0]):
            true_rows = slice(*np.searchsorted(true_boxes[:, 0], [frame_number, frame_number + 1]))
            tracked_rows = slice(*np.searchsorted(tracked_boxes[:, 0], [frame_number, frame_number + 1]))
            ious = _compute_iou_matrix(true_boxes[true_rows, 2:], tracked_boxes[tracked_rows, 2:])
            frames.append((all_true_ids[true_rows], all_tracked_ids[tracked_rows], ious))
        true_lengths = np.bincount(all_true_ids)
        tracked_lengths = np.bincount(all_tracked_ids)
        self.true_box_count += len(true_boxes)
        self.tracked_box_count += len(tracked_boxes)
        self.track_count += len(tracked_lengths)
        match_counts = np.zeros((len(true_lengths), len(tracked_lengths)))
        for true_ids, tracked_ids, ious in frames:
            match_counts[np.ix_(true_ids, tracked_ids)] += ious >= MIN_MATCH_IOU
        self.id_match_count += int(match_counts[linear_sum_assignment(-match_counts)].sum())
        self.success_count += int((match_counts.max(axis=0) >= SUCCESS_DURATION_S * rate_fps).sum())
        self._add_clear_mot_counts(frames)
        self._add_hota_counts(frames, np.add.outer(true_lengths, tracked_lengths))

    def _add_clear_mot_counts(self, frames: FrameOverlaps) -> None:
        """Count the matches and identity switches, preferring to continue the previous frame's matches."""
        last_tracked_ids: dict[int, int] = {}
        matches: dict[int, int] = {}
        for true_ids, tracked_ids, ious in frames:
            if ious.size:
                is_continuation = np.array([matches.get(true_id, -1) for true_id in true_ids])[:, None] == tracked_ids
                scores = (ious + 1000 * is_continuation) * (ious >= MIN_MATCH_IOU)
                pairs = zip(*linear_sum_assignment(-scores), strict=True)
                matches = {true_ids[row]: tracked_ids[column] for row, column in pairs if scores[row, column]}
                self.match_count += len(matches)
                self.id_switch_count += sum(
                    last_tracked_ids.get(true_id, tracked_id) != tracked_id for true_id, tracked_id in matches.items()
                )
                last_tracked_ids |= matches

    def _add_hota_counts(self, frames: FrameOverlaps, length_sums: Array) -> None:
        """Accumulate HOTA's terms. `length_sums` is the total box count of each (true id, tracked id) pair."""
        soft_match_counts = np.zeros(length_sums.shape)
        for true_ids, tracked_ids, ious in frames:
            iou_sums = ious.sum(axis=0) + ious.sum(axis=1, keepdims=True) - ious
            soft_match_counts[np.ix_(true_ids, tracked_ids)] += ious / np.maximum(iou_sums, 1e-12)
        alignment = soft_match_counts / (length_sums - soft_match_counts)
        counts_by_threshold: dict[int, Counter[tuple[int, int]]] = defaultdict(Counter)
        for true_ids, tracked_ids, ious in frames:
            scores = alignment[np.ix_(true_ids, tracked_ids)] * ious
            for row, column in zip(*linear_sum_assignment(-scores), strict=True):
                for threshold_index in np.flatnonzero(ious[row, column] >= HOTA_IOU_THRESHOLDS - 1e-12).tolist():
                    counts_by_threshold[threshold_index][true_ids[row], tracked_ids[column]] += 1
        for threshold_index, pair_counts in counts_by_threshold.items():
            self.hota_match_counts[threshold_index] += pair_counts.total()
            self.hota_association[threshold_index] += sum(
                count**2 / (length_sums[pair] - count) for pair, count in pair_counts.items()
            )


def _compute_iou_matrix(first_xywh: Array, second_xywh: Array) -> Array:
    """Return the (n, m) IoU matrix of n and m boxes, given as left, top, width and height."""
    ends = np.minimum((first_xywh[:, :2] + first_xywh[:, 2:])[:, None], second_xywh[:, :2] + second_xywh[:, 2:])
    intersections = np.maximum(ends - np.maximum(first_xywh[:, None, :2], second_xywh[:, :2]), 0).prod(axis=2)
    unions = first_xywh[:, 2:].prod(axis=1)[:, None] + second_xywh[:, 2:].prod(axis=1) - intersections
    return np.asarray(intersections / unions)
