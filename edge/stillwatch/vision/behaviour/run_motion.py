"""Record of a run's motion, and the cells of position and heading in which rejected runs raise the pace limit."""

import math
from typing import Annotated, NamedTuple

from pydantic import Field

from stillwatch.vision.behaviour.history import FOOT_Y, TIME, X
from stillwatch.vision.behaviour.velocity import SpeedGrid, compute_displacement_strides
from stillwatch.vision.geometry import Size
from stillwatch.vision.kernel import Array
from stillwatch.vision.schema import FrozenModel

CELL_COUNTS = (12, 16, 8)
"""Number of rows, columns and headings. Models store indices into this shape, so a change needs a migration."""
MAX_STEP_COUNT = 300
"""Maximum number of recorded steps: one minute of running."""
Cell = tuple[int, int, int]
"""Row, column and heading index."""
_Coordinate = Annotated[float, Field(ge=-100, le=100)]


class RunStep(NamedTuple):
    """Foot point and velocity of a runner at one tick, in image fractions, and so independent of any model."""

    x: _Coordinate
    y: _Coordinate
    velocity_x: _Coordinate
    velocity_y: _Coordinate

    @classmethod
    def from_trajectory(cls, trajectory: Array, size: Size) -> "RunStep":
        """Return the last foot point and the mean velocity of the history rows `trajectory`, in an image of `size`."""
        position = trajectory[-1, [X, FOOT_Y]] / size
        velocity = (position - trajectory[0, [X, FOOT_Y]] / size) / (trajectory[-1, TIME] - trajectory[0, TIME])
        return cls(*position.round(4).tolist(), *velocity.round(4).tolist())

    def measure_pace(self, speed_grid: SpeedGrid) -> tuple[Cell, float]:
        """Return the step's cell, and its speed as a multiple of the walking speed there."""
        _, width, height = speed_grid
        x = self.x * width
        y = self.y * height
        half_x = self.velocity_x * width / 2
        half_y = self.velocity_y * height / 2
        pace_x, pace_y = compute_displacement_strides(speed_grid, x - half_x, y - half_y, x + half_x, y + half_y)
        row_count, column_count, heading_count = CELL_COUNTS
        row = min(max(int(self.y * row_count), 0), row_count - 1)
        column = min(max(int(self.x * column_count), 0), column_count - 1)
        heading = round(math.atan2(pace_y, pace_x) / math.tau * heading_count) % heading_count
        return (row, column, heading), math.hypot(pace_x, pace_y)


class RunMotion(FrozenModel):
    """Content of `Event.motion` for `person_runs`. Histories store it, so fields may only be added, with defaults."""

    steps: Annotated[list[RunStep], Field(min_length=1, max_length=MAX_STEP_COUNT)]
    """One step for each tick at which the run was verified."""
