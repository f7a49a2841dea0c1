"""Perspective model: a person's expected height in pixels as a function of their foot point."""

from typing import TypeVar

import numpy as np
from pydantic import PositiveFloat

from stillwatch.vision.kernel import Array
from stillwatch.vision.schema import FrozenModel

Number = TypeVar("Number", float, Array)


class Perspective(FrozenModel):
    """Plane `height = at_origin + per_x * x + per_y * foot_y`, in pixels, which holds on a flat floor."""

    at_origin: float
    per_x: float
    per_y: float
    least: PositiveFloat
    """Minimum height that is searched for, in pixels."""
    typical: PositiveFloat
    """Typical height of the observed people, in pixels."""
    aspect: PositiveFloat
    """Ratio of a person's width to their height."""

    def predict_height(self, x: Number, foot_y: Number) -> Number:
        """Return the expected height in pixels of a person whose foot point is `(x, foot_y)`."""
        return self.at_origin + self.per_x * x + self.per_y * foot_y

    def predict_search_height(self, x: float, foot_y: float) -> float:
        """Return the expected height at `(x, foot_y)`, clamped to the minimum `least`."""
        return max(self.predict_height(x, foot_y), self.least)

    @property
    def plane(self) -> tuple[float, float, float, float]:
        """Coefficients and minimum height as a tuple, for Numba kernels."""
        return self.at_origin, self.per_x, self.per_y, self.least

    def build_lattice(self, size: tuple[int, int]) -> Array:
        """Return float32 (n, 3) figures, spaced by a tenth of their height and at least half inside `size`."""
        rows = [np.empty((0, 3))]
        foot_y = 0.0
        while foot_y < 3 * size[1]:
            step = self.predict_search_height(size[0] / 2, foot_y) / 10
            x = np.arange(size[0] % step / 2, size[0], step)
            heights = self.predict_height(x, np.full_like(x, foot_y))
            is_visible = (heights >= self.least) & (foot_y > heights / 2) & (foot_y - heights / 2 < size[1])
            rows.append(np.column_stack([x, np.full_like(x, foot_y), heights])[is_visible])
            # Between rows the head moves less than the foot point, so the row spacing can exceed the column spacing.
            foot_y += 1.25 * step
        return np.concatenate(rows).astype(np.float32)
