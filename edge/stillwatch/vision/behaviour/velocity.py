"""Average velocity map (the behaviour paper's equation 6), which converts pixels to strides."""

import numpy as np
from pydantic import PositiveFloat, model_validator

from stillwatch.vision.geometry import Size
from stillwatch.vision.kernel import Array, kernel
from stillwatch.vision.schema import FrozenModel

WALK_HEIGHTS_S = 0.78
"""Adult walking speed in body heights per second (1.3 m/s)."""


class VelocityMap(FrozenModel):
    """Walking speed of each image block in pixels per second, per axis because depth is foreshortened."""

    across: list[list[PositiveFloat]]
    """Speed along x, indexed by row and column."""
    down: list[list[PositiveFloat]]
    """Speed along y, indexed by row and column."""

    @model_validator(mode="after")
    def _validate_shape(self) -> "VelocityMap":
        if len(self.across) != len(self.down) or len({len(row) for row in self.across + self.down}) != 1:
            raise ValueError("across and down must be rectangular grids of the same shape")
        return self

    def to_speed_grid(self, size: Size) -> "SpeedGrid":
        """Return the map in the form that kernels accept, for an image of `size`."""
        return np.array([self.across, self.down]), float(size[0]), float(size[1])


SpeedGrid = tuple[Array, float, float]
"""Velocity map as an array (2, rows, columns), followed by the image width and height in pixels."""


@kernel
def compute_displacement_strides(
    speed_grid: SpeedGrid, x: float, y: float, to_x: float, to_y: float
) -> tuple[float, float]:
    """Return the displacement from (`x`, `y`) to (`to_x`, `to_y`) in strides, using the speed at the midpoint."""
    block_speeds, width, height = speed_grid
    row_count, column_count = block_speeds.shape[1:]
    column = min(max((x + to_x) / 2 / width * column_count - 0.5, 0.0), column_count - 1.001)
    row = min(max((y + to_y) / 2 / height * row_count - 0.5, 0.0), row_count - 1.001)
    left = int(column)
    top = int(row)
    speed_x = speed_y = 0.0
    for row_offset in range(2):
        for column_offset in range(2):
            weight = (1 - abs(row - top - row_offset)) * (1 - abs(column - left - column_offset))
            speed_x += weight * block_speeds[0, top + row_offset, left + column_offset]
            speed_y += weight * block_speeds[1, top + row_offset, left + column_offset]
    return (to_x - x) / speed_x, (to_y - y) / speed_y


@kernel
def compute_distance_strides(speed_grid: SpeedGrid, x: float, y: float, to_x: float, to_y: float) -> float:
    """Return the distance from (`x`, `y`) to (`to_x`, `to_y`) in strides."""
    displacement_x, displacement_y = compute_displacement_strides(speed_grid, x, y, to_x, to_y)
    return float(np.hypot(displacement_x, displacement_y))
