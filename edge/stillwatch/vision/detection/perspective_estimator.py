"""Online estimation of perspective from the detector's boxes, for a camera with no model."""

from collections.abc import Iterable, Sequence

import numpy as np

from stillwatch.vision.detection.perspective import Perspective
from stillwatch.vision.geometry import Size, Xyxy

GRID_SIDE = 12
"""Number of grid columns (rows are twice as many). A cell stores one sample, so a stationary person counts once."""
MIN_SAMPLE_COUNT = 3
MAX_ASPECT = 0.6
"""Maximum ratio of width to height. A wider box is of a person who is sitting, bending or riding."""
TOLERANCE = 0.14
"""Relative deviation from the mean height that covers nearly all adults."""
PRIOR_SPREAD = 0.25, 0.03
"""Spread of the samples in x and y, in fractions of the image, at which they outweigh the prior. The prior is a level
camera, in which heights reach 0 one image height above the samples."""
MIN_HEIGHT_PX = 16.0
"""Minimum height to search for. Below it, HOG cells are smaller than two pixels."""
Sample = tuple[float, float, float, float]
"""A person's `(x, foot_y, width, height)`, in fractions of the image."""


class PerspectiveEstimator:
    """Bounded set of upright people's boxes, initially `samples`, to whose heights a plane is fitted."""

    def __init__(self, samples: Iterable[Sample] = ()) -> None:
        self._cells = {_get_cell(sample): sample for sample in samples}
        self._added_count = self._fitted_count = len(self._cells)

    @property
    def samples(self) -> list[Sample]:
        """Stored samples, from which another estimator can be restored."""
        return list(self._cells.values())

    def add_boxes(self, boxes: Sequence[Xyxy], size: Size) -> bool:
        """Add people's `boxes` in an image of `size`, and return True if the plane should be refitted."""
        for left, top, right, bottom in boxes:
            is_inside_image = min(left, top, size[0] - right, size[1] - bottom) > 2
            if is_inside_image and right - left < MAX_ASPECT * (bottom - top):
                sample = (
                    (left + right) / 2 / size[0],
                    bottom / size[1],
                    (right - left) / size[0],
                    (bottom - top) / size[1],
                )
                self._cells[_get_cell(sample)] = sample
                self._added_count += 1
        return self._added_count > self._fitted_count + min(self._fitted_count / 3, 100)

    def fit_perspective(self, size: Size) -> Perspective | None:
        """Return the perspective in an image of `size`, by iteratively reweighted ridge regression."""
        self._fitted_count = self._added_count
        if len(self._cells) < MIN_SAMPLE_COUNT:
            return None
        samples = np.multiply(self.samples, size * 2)
        heights = samples[:, 3]
        median_sample = np.median(samples, axis=0)
        design_matrix = np.column_stack([samples[:, :2] - median_sample[:2], np.ones(len(samples))])
        plane = prior = np.array([0, median_sample[3] / size[1], median_sample[3]])
        ridge = np.diag([*np.multiply(PRIOR_SPREAD, size) ** 2, 1e-6])
        for _ in range(6):
            weights = 1 / (1 + ((heights - design_matrix @ plane) / (TOLERANCE * heights)) ** 2) ** 2
            weighted_design = design_matrix.T * weights
            plane = prior + np.linalg.solve(
                weighted_design @ design_matrix + ridge, weighted_design @ (heights - design_matrix @ prior)
            )
        # A slope of 2 is a singularity in the height of a box with a given center.
        plane[1] = np.clip(plane[1], 0, 1.5)
        return Perspective(
            at_origin=plane[2] - plane[:2] @ median_sample[:2],
            per_x=plane[0],
            per_y=plane[1],
            least=max(0.6 * np.percentile(heights, 5), MIN_HEIGHT_PX),
            typical=median_sample[3],
            aspect=np.median(samples[:, 2] / heights),
        )


def _get_cell(sample: Sample) -> tuple[int, int]:
    return int(sample[0] * GRID_SIDE), int(sample[1] * 2 * GRID_SIDE)
