"""Weighting of anomaly scores by proximity to a subject: a person, vehicle or animal that the detector has found."""

import math
from collections.abc import Iterable

import numpy as np

from stillwatch.vision.crowd import tuning
from stillwatch.vision.geometry import Size, Xyxy, expand_box, get_longest_side, to_slices
from stillwatch.vision.kernel import Array


class SubjectMap:
    """Latest time at which a subject was near each patch."""

    def __init__(self, grid_shape: tuple[int, int]) -> None:
        self._last_seen_s = np.full(grid_shape, -math.inf)

    def add_boxes(self, boxes: Iterable[Xyxy], size: Size, time_s: float) -> None:
        """Record `time_s` for the patches near `boxes`, which are in the pixels of an image of `size`."""
        row_count, column_count = self._last_seen_s.shape
        scale_x = column_count / size[0]
        scale_y = row_count / size[1]
        for box in boxes:
            left, top, right, bottom = expand_box(box, tuning.SUBJECT_MARGIN_FRACTION * get_longest_side(box))
            patch_box = (left * scale_x, top * scale_y, right * scale_x + 1, bottom * scale_y + 1)
            self._last_seen_s[to_slices(patch_box)] = time_s

    def compute_weight(self, contributions: Array, time_s: float) -> float:
        """Return a score multiplier from 0 to 1, from the fraction of `contributions` near a subject at `time_s`."""
        subject_contribution = contributions[self._last_seen_s > time_s - tuning.SUBJECT_TIMEOUT_S].sum()
        return min(float(subject_contribution / max(tuning.FULL_WEIGHT_FRACTION * contributions.sum(), 1e-9)), 1.0)
