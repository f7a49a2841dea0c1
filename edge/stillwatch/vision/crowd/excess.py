"""Features of the one-class SVMs: the excess of HMOFP over its baseline.

The paper passes HMOFP itself to the SVM, which makes an empty scene an outlier. Excess is zero for any motion up to the
baseline, so less motion is never an anomaly, and many slow objects do not mask one small fast object.
"""

import math
from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from stillwatch.vision.crowd import tuning
from stillwatch.vision.geometry import Xywh
from stillwatch.vision.kernel import Array, Float32Array, kernel
from stillwatch.vision.schema import FrozenModel

Reason = Literal["speed", "direction"]
REASONS: tuple[Reason, ...] = ("speed", "direction")


class Baseline(FrozenModel):
    """Statistics of a camera's normal motion."""

    speed: list[list[PositiveFloat]]
    """Typical speed of each patch, in working pixels per second."""
    direction_gains: list[PositiveFloat] = Field(alias="pace")
    """Multiplier of `speed` for each direction, since lateral motion appears faster than motion in depth."""
    shares: list[NonNegativeFloat]
    """Fraction of the crowd that moves in each direction."""
    crowd: PositiveFloat
    """Number of regions that a typical crowd occupies. Fewer are down-weighted, so one person sets no pattern."""
    brisk: PositiveFloat = 1.0
    """Multiple of the typical speed at which excess starts. It grows slowly at first, since walking speeds vary."""
    regions: tuple[PositiveInt, PositiveInt] = (3, 4)
    """Number of rows and columns of regions over which excess speed is summed."""
    pattern_s: PositiveFloat = 1.5
    """Time constant of the direction average: three walking steps."""
    erosion: int = Field(1, ge=1, le=4)
    """Side, in patches, of the minimum filter on speed. A body fills that square and a foot does not."""
    far_gain: float = Field(0.0, ge=0, le=2)
    """Exponent of a patch's weight, mean speed / patch speed, which compensates for distant objects' smaller area."""
    exemptions: list[tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt, PositiveFloat]] = []
    """Entries of (row, column, bin, factor), where rejected anomalies have raised the speed limit by that factor."""

    def compute_speed_limits(self) -> Array:
        """Return the speed at which excess starts, before any exemption, as (rows, columns, bins)."""
        return np.asarray(np.multiply.outer(self.speed, self.direction_gains) * self.brisk)


class Excess(NamedTuple):
    """Features of the two SVMs."""

    speed: Float32Array
    """Square root of the summed excess of each region and bin, so that the squared norm is the total excess."""
    direction: Float32Array
    """Square root of the fraction of the crowd that moves in each direction, minus the baseline's, and at least 0.

    The root stabilises counting noise: 10% in an unused direction is more significant than 10% more in a common one.
    """


class ExcessMeter:
    """Measurement of each frame's HMOFP against `baseline`."""

    def __init__(self, baseline: Baseline) -> None:
        self._baseline = baseline
        self._inverse_speeds = (1 / np.multiply.outer(baseline.speed, baseline.direction_gains)).astype(np.float32)
        self._inverse_limits = self._inverse_speeds.copy()
        for row, column, bin_index, factor in baseline.exemptions:
            self._inverse_limits[row, column, bin_index] /= factor
        self._weights = ((np.mean(baseline.speed) / np.array(baseline.speed)) ** baseline.far_gain).astype(np.float32)
        self._baseline_roots = np.sqrt(np.array(baseline.shares, np.float32) + tuning.SCATTER_FRACTION)
        self.direction_counts = np.zeros(len(baseline.shares), np.float32)
        """Moving average of the number of regions that move in each direction."""

    @property
    def direction_fractions(self) -> Array:
        """Fraction of the crowd that currently moves in each direction."""
        return self.direction_counts / max(float(self.direction_counts.sum()), self._baseline.crowd)

    def measure_excess(self, patches: Float32Array, elapsed_s: float) -> Excess:
        """Update `direction_counts` and return the excess of `patches`, the next HMOFP (rows, columns, bins)."""
        baseline = self._baseline
        patch_excess = self.compute_patch_excess(patches)
        speed_excess, votes = _aggregate_regions(patches, self._inverse_speeds, patch_excess, *baseline.regions)
        rate = -math.expm1(-elapsed_s / baseline.pattern_s)
        direction_excess = _update_direction_excess(
            self.direction_counts, votes, rate, baseline.crowd, self._baseline_roots
        )
        return Excess(speed_excess, direction_excess)

    def compute_contributions(self, patches: Float32Array, excess: Excess, reason: Reason) -> Array:
        """Return the contribution of each of `patches` to the `reason` part of `excess`, as (rows, columns)."""
        if reason == "speed":
            return np.asarray(self.compute_patch_excess(patches).sum(axis=2))
        return np.asarray(np.minimum(patches * self._inverse_speeds, 1) @ excess.direction)

    def compute_patch_excess(self, patches: Float32Array) -> Float32Array:
        """Return the excess speed of each of `patches` in each direction, as float32 (rows, columns, bins)."""
        baseline = self._baseline
        return _compute_speed_excess(patches, self._inverse_limits, self._weights, baseline.brisk, baseline.erosion)


def compute_anomaly_box(contributions: Array) -> Xywh | None:
    """Return the bounding box, in image fractions, of the patches with the largest `contributions`, or None."""
    rows, columns = np.nonzero(contributions > tuning.MIN_CONTRIBUTION_FRACTION * contributions.max())
    if not rows.size:
        return None
    height = contributions.shape[0] + 1
    width = contributions.shape[1] + 1
    return (
        float(columns.min() / width),
        float(rows.min() / height),
        float((np.ptp(columns) + 2) / width),
        float((np.ptp(rows) + 2) / height),
    )


@kernel
def _compute_speed_excess(
    patches: Float32Array, inverse_limits: Float32Array, weights: Float32Array, onset_ratio: float, erosion: int
) -> Float32Array:
    """Return the excess speed of each patch and direction, as float32 (rows, columns, bins)."""
    row_count, column_count, bin_count = patches.shape
    excess = np.zeros_like(patches)
    for row in range(row_count):
        for column in range(column_count):
            for bin_index in range(bin_count):
                speed_ratio = patches[row, column, bin_index] * inverse_limits[row, column, bin_index]
                if speed_ratio > onset_ratio:
                    for y in range(row, min(row + erosion, row_count)):
                        for x in range(column, min(column + erosion, column_count)):
                            speed_ratio = min(speed_ratio, patches[y, x, bin_index] * inverse_limits[y, x, bin_index])
                if speed_ratio > onset_ratio:
                    excess[row, column, bin_index] = (
                        weights[row, column] * (speed_ratio - onset_ratio) ** 2 / speed_ratio
                    )
    return excess


@kernel
def _aggregate_regions(
    patches: Float32Array,
    inverse_speeds: Float32Array,
    patch_excess: Float32Array,
    region_row_count: int,
    region_column_count: int,
) -> tuple[Float32Array, Float32Array]:
    """Return `Excess.speed`, and the number of regions that move in each direction as float32 (bins,)."""
    row_count, column_count, bin_count = patches.shape
    excess = np.zeros((region_row_count, region_column_count, bin_count), np.float32)
    occupancy = np.zeros((region_row_count, region_column_count, bin_count), np.float32)
    for row in range(row_count):
        for column in range(column_count):
            y = row * region_row_count // row_count
            x = column * region_column_count // column_count
            max_ratio = np.float32(0)
            heading = 0
            for bin_index in range(bin_count):
                speed_ratio = patches[row, column, bin_index] * inverse_speeds[row, column, bin_index]
                excess[y, x, bin_index] += patch_excess[row, column, bin_index]
                if speed_ratio > max_ratio:
                    max_ratio = speed_ratio
                    heading = bin_index
            occupancy[y, x, heading] += min(max_ratio, 1)
    # Each region has at most one vote, so that a person close to the camera does not count as a crowd.
    votes = np.zeros(bin_count, np.float32)
    for y, x in np.ndindex(region_row_count, region_column_count):
        normaliser = np.float32(
            max(
                occupancy[y, x].sum(),
                tuning.OCCUPIED_FRACTION * row_count * column_count / (region_row_count * region_column_count),
            )
        )
        for bin_index in range(bin_count):
            votes[bin_index] += occupancy[y, x, bin_index] / normaliser
            excess[y, x, bin_index] = np.sqrt(excess[y, x, bin_index])
    return excess.ravel(), votes


@kernel
def _update_direction_excess(
    mean_votes: Float32Array, votes: Float32Array, rate: float, crowd_size: float, baseline_roots: Float32Array
) -> Float32Array:
    """Blend `votes` into `mean_votes` in place at `rate`, and return `Excess.direction`."""
    for index in range(len(mean_votes)):
        mean_votes[index] += (votes[index] - mean_votes[index]) * rate
    total = max(mean_votes.sum(), crowd_size)
    excess = np.empty_like(mean_votes)
    for index in range(len(mean_votes)):
        excess[index] = max(np.sqrt(mean_votes[index] / total + tuning.SCATTER_FRACTION) - baseline_roots[index], 0)
    return excess
