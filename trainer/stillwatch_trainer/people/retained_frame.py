"""Analysed frames of the training footage, downscaled so that many fit in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from stillwatch.vision.background.foreground import Planes
from stillwatch.vision.background.model import get_resized_planes
from stillwatch.vision.frame import Frame
from stillwatch.vision.geometry import Shift, Size, to_slices
from stillwatch.vision.kernel import Array
from stillwatch.vision.view.check import View
from stillwatch_trainer.people.walkers import Blob

CHANGE_THRESHOLD = 15
"""Difference in grey levels above which a pixel has changed."""
MIN_WALKING_CHANGE_FRACTION = 0.2
"""Fraction of the lower half of a person's box that must change within a second for them to count as walking."""


@dataclass(eq=False)
class RetainedFrame:
    """One downscaled frame with its annotations. Boxes are `xyxy` rows, in fractions of the image."""

    clip_index: int
    number: int
    view: View
    shift: Shift
    """Shift of the source frame that the stabiliser compensated."""
    earlier_frame: Frame | None
    """A frame of the same clip from about one second earlier."""
    tracked_boxes: Array
    """Track boxes of the people that the detector has confirmed."""
    labelled_boxes: Array | None
    """Person boxes from the user or the pseudo-labeller, or None if the frame is unlabelled."""
    uncertain_boxes: Array = field(default_factory=lambda: np.empty((0, 4)))
    """Boxes that may contain people, but are not used as examples of an upright person."""
    blobs: list[Blob] = field(default_factory=list)

    def get_planes(self, size: Size) -> Planes:
        """Return the Y, Cb and Cr planes, all resized to `size`."""
        return get_resized_planes(self.view.frame, size)

    @cached_property
    def training_value(self) -> float:
        """Weighted count of the tracked people: 1 for each walker, and 0.05 for each stationary or truncated one."""
        return sum(1.0 if self.is_walking(box) and is_clear_of_border(box) else 0.05 for box in self.tracked_boxes)

    def is_walking(self, box: Array) -> bool:
        """Return True if the lower half of `box` has changed since `earlier_frame`."""
        if self.earlier_frame is None:
            return False
        legs_box = np.array([box[0], (box[1] + box[3]) / 2, box[2], box[3]])
        return self.compute_changed_fraction(self.earlier_frame, legs_box) > MIN_WALKING_CHANGE_FRACTION

    def compute_changed_fraction(self, other_frame: Frame, box: Array) -> float:
        """Return the fraction of the pixels in `box` that differ in `other_frame`, which must have the same size."""
        slices = to_slices(tuple((box * np.tile(other_frame.size, 2)).tolist()))
        difference = np.abs(self.view.frame.luma[slices].astype(np.int16) - other_frame.luma[slices])
        return np.count_nonzero(difference > CHANGE_THRESHOLD) / max(difference.size, 1)


def convert_to_figures(boxes: Array, size: Size) -> Array:
    """Return rows of x, foot_y and height in an image of `size`, for `xyxy` `boxes` in fractions."""
    left, top, right, bottom = (boxes * np.tile(size, 2)).T
    return np.column_stack([(left + right) / 2, bottom, bottom - top])


def is_clear_of_border(boxes: Array) -> Array:
    """Return a mask of the `boxes`, in fractions, that do not touch the image's border."""
    return np.asarray((boxes[..., :2] > 0.005).all(axis=-1) & (boxes[..., 2:] < 0.995).all(axis=-1))


def sample_frames(frames: Sequence[RetainedFrame], count: int, weights: Sequence[float] = ()) -> list[RetainedFrame]:
    """Return up to `count` of `frames`, evenly spaced, or with a density proportional to `weights` if provided."""
    if not frames:
        return []
    cumulative_weights = np.cumsum(weights) if weights else np.arange(len(frames))
    quantiles = np.linspace(cumulative_weights[0], cumulative_weights[-1], count)
    positions = np.interp(quantiles, cumulative_weights, np.arange(len(frames)))
    return [frames[index] for index in np.unique(positions.round().astype(int))]
