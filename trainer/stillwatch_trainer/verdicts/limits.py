"""Speed limits by position and direction, which rejected runs and anomalies raise."""

from typing import NamedTuple, Protocol

import numpy as np
from scipy.ndimage import maximum_filter

from stillwatch.vision.behaviour.classes import BehaviourModel
from stillwatch.vision.behaviour.run_motion import CELL_COUNTS, RunMotion
from stillwatch.vision.crowd.anomaly import CrowdModel
from stillwatch.vision.crowd.anomaly_motion import AnomalyMotion
from stillwatch.vision.crowd.tuning import SCATTER_FRACTION
from stillwatch.vision.geometry import Size
from stillwatch.vision.kernel import Array
from stillwatch_trainer.crowd.exemptions import compute_exemption_factors, list_exemptions

RUN_HEADROOM = 1.25
"""Ratio of the exempted pace to that of a rejected run. The pace of one track varies about this much between ticks."""
MIN_RAISED_FRACTION = 0.5
"""Minimum fraction of a run's steps that must exceed their limits for the run to count as still raised."""


class MeasuredMotion(NamedTuple):
    """An event's motion in the units of a limits array: `values` at the flat `indices`."""

    indices: Array
    values: Array
    score: float = 1.0


class Limits(Protocol):
    """Limits of one kind of event in one model."""

    values: Array
    """Current limits, flattened."""

    def measure_motion(self, motion: str) -> MeasuredMotion:
        """Return the `Event.motion` text `motion` in the units of `values`. Raise `ValueError` if it is invalid."""

    def compute_exemption(self, motion: MeasuredMotion) -> Array:
        """Return the limits at which `motion`, and similar motion near it, is normal."""

    def is_raised(self, motion: MeasuredMotion, values: Array) -> bool:
        """Return True if `motion` would raise an event with the limits `values`."""

    def describe_exemption(self, exemption: Array) -> str:
        """Return what the result of `compute_exemption` makes normal."""


def _to_dense_array(motion: MeasuredMotion, size: int) -> Array:
    dense_values = np.zeros(size)
    np.maximum.at(dense_values, motion.indices, motion.values)
    return dense_values


def _format_area(exempt_mask: Array) -> str:
    return f"in its direction over {max(exempt_mask.any(axis=2).mean(), 0.01):.0%} of the image"


class RunLimits:
    """Pace up to which motion is not a run, for each cell of `model`, whose image has `size`."""

    def __init__(self, model: BehaviourModel, size: Size) -> None:
        self._model = model
        self._speed_grid = model.velocity.to_speed_grid(size)
        self.values: Array = np.zeros(CELL_COUNTS).ravel()

    def measure_motion(self, motion: str) -> MeasuredMotion:
        """Return the cell and the pace of each step."""
        steps = RunMotion.model_validate_json(motion).steps
        cells, paces = zip(*(step.measure_pace(self._speed_grid) for step in steps), strict=True)
        return MeasuredMotion(
            np.asarray(np.ravel_multi_index(tuple(np.transpose(cells)), CELL_COUNTS)), np.array(paces)
        )

    def compute_exemption(self, motion: MeasuredMotion) -> Array:
        """Return the run's paces with headroom, extended to the adjacent cells and headings."""
        paces = _to_dense_array(motion, self.values.size).reshape(CELL_COUNTS)
        return np.ravel(RUN_HEADROOM * maximum_filter(paces, 3, mode=("constant", "constant", "wrap")))

    def is_raised(self, motion: MeasuredMotion, values: Array) -> bool:
        """Return True if enough of the run exceeds `values`."""
        return bool(np.mean(motion.values > values[motion.indices]) >= MIN_RAISED_FRACTION)

    def describe_exemption(self, exemption: Array) -> str:
        """Return the pace and the area of `exemption`."""
        area = _format_area(exemption.reshape(CELL_COUNTS) > 0)
        return f"up to {exemption.max():.1f} times the walking pace is now normal {area}"

    def build_model(self) -> BehaviourModel:
        """Return the model with the current limits."""
        return self._model.model_copy(update={"run_exemptions": list_exemptions(self.values.reshape(CELL_COUNTS), 0)})


class AnomalyLimits:
    """Baseline of the SVMs' features in `model`: a speed factor per patch and bin, then the direction fractions."""

    def __init__(self, model: CrowdModel) -> None:
        self._model = model
        self._speed_limits = model.baseline.compute_speed_limits()
        factors = np.ones_like(self._speed_limits)
        for row, column, bin_index, factor in model.baseline.exemptions:
            factors[row, column, bin_index] = factor
        self._initial_values = np.concatenate([factors.ravel(), model.baseline.shares])
        self.values: Array = self._initial_values

    def measure_motion(self, motion: str) -> MeasuredMotion:
        """Return the speeds as multiples of the baseline's, followed by the direction fractions."""
        record = AnomalyMotion.model_validate_json(motion)
        shape = self._speed_limits.shape
        if record.shape[2] != shape[2]:
            raise ValueError(f"the motion has {record.shape[2]} direction bins, and the model has {shape[2]}")
        entries = np.reshape(record.speeds, (-1, 4))
        # The grid differs if the stream's aspect ratio has changed since the event.
        cells = ((entries[:, :3] + 0.5) * shape / record.shape).astype(int)
        speed_indices = np.ravel_multi_index(tuple(cells.T), shape)
        return MeasuredMotion(
            np.concatenate([speed_indices, self._speed_limits.size + np.arange(shape[2])]),
            np.concatenate([entries[:, 3] / self._speed_limits.ravel()[speed_indices], record.direction_fractions]),
            record.score,
        )

    def compute_exemption(self, motion: MeasuredMotion) -> Array:
        """Return the anomaly's speeds with headroom, extended to nearby patches, and its direction fractions."""
        ratios, direction_fractions = self._split_values(_to_dense_array(motion, self.values.size))
        factors = compute_exemption_factors(ratios * self._speed_limits, self._speed_limits)
        return np.concatenate([factors.ravel(), direction_fractions])

    def is_raised(self, motion: MeasuredMotion, values: Array) -> bool:
        """Return True if the score, scaled by the excess that remains with `values`, reaches the threshold."""
        initial_excesses = self._compute_excesses(motion, self._initial_values)
        remaining_excesses = self._compute_excesses(motion, values)
        return bool(np.any((initial_excesses > 0) & (motion.score * remaining_excesses >= initial_excesses)))

    def describe_exemption(self, exemption: Array) -> str:
        """Return the speed, the area and the directions of `exemption`."""
        factors, direction_fractions = self._split_values(exemption)
        changes = []
        if factors.max() > 1:
            changes.append(f"up to {factors.max():.1f} times the usual speed is now normal {_format_area(factors > 1)}")
        if np.any(direction_fractions > self._model.baseline.shares):
            changes.append("a crowd going its way is now normal")
        return ", and ".join(changes)

    def build_model(self) -> CrowdModel:
        """Return the model with the current limits."""
        factors, direction_fractions = self._split_values(self.values)
        fields = {"exemptions": list_exemptions(factors, 1), "shares": direction_fractions.tolist()}
        return self._model.model_copy(update={"baseline": self._model.baseline.model_copy(update=fields)})

    def _split_values(self, values: Array) -> tuple[Array, Array]:
        speed_count = self._speed_limits.size
        return values[:speed_count].reshape(self._speed_limits.shape), values[speed_count:]

    def _compute_excesses(self, motion: MeasuredMotion, values: Array) -> Array:
        """Return the squared norms of the speed and direction features, as in `ExcessMeter` but without erosion."""
        limits = values[motion.indices]
        bin_count = self._speed_limits.shape[2]
        ratios = np.maximum(motion.values[:-bin_count] / limits[:-bin_count], 1)
        roots, limit_roots = np.sqrt(np.array([motion.values[-bin_count:], limits[-bin_count:]]) + SCATTER_FRACTION)
        return np.array([np.sum((ratios - 1) ** 2 / ratios), np.sum(np.maximum(roots - limit_roots, 0) ** 2)])
