"""Baseline exemptions, which make a rejected anomaly's position and motion normal without affecting other patches."""

from collections.abc import Iterable, Mapping

import numpy as np
from scipy.ndimage import maximum_filter

from stillwatch.vision.crowd.excess import Baseline, ExcessMeter, Reason
from stillwatch.vision.crowd.tuning import MIN_CONTRIBUTION_FRACTION
from stillwatch.vision.kernel import Array

EXEMPTION_RADIUS_PATCHES = 2
"""Radius of an exemption around the rejected motion: about one body width."""
HEADROOM = 1.15
"""Ratio of the exempted speed to the speed of the rejected motion."""


def add_exemptions(
    baseline: Baseline, frames: Iterable[tuple[Array, float]], limits: Mapping[Reason, float]
) -> Baseline:
    """Return a copy of `baseline` under which `frames`, which are (HMOFP, elapsed_s) pairs, are normal.

    Only frames whose features' squared norm exceeds `limits` have an effect, so normal walking changes nothing.
    """
    meter = ExcessMeter(baseline)
    direction_fractions = np.array(baseline.shares)
    speed_limits = baseline.compute_speed_limits()
    max_speeds = np.zeros_like(speed_limits)
    for patches, elapsed_s in frames:
        excess = meter.measure_excess(patches, elapsed_s)
        if excess.speed @ excess.speed > limits["speed"]:
            contributions = meter.compute_contributions(patches, excess, "speed")
            anomaly_mask = contributions > MIN_CONTRIBUTION_FRACTION * contributions.max()
            max_speeds = np.maximum(max_speeds, patches * anomaly_mask[..., None])
        if excess.direction @ excess.direction > limits["direction"]:
            direction_fractions = np.maximum(direction_fractions, meter.direction_fractions)
    exemptions = list_exemptions(compute_exemption_factors(max_speeds, speed_limits), 1)
    updated_fields = {"exemptions": exemptions, "shares": direction_fractions.round(4).tolist()}
    return Baseline(**baseline.model_dump() | updated_fields)


def compute_exemption_factors(max_speeds: Array, speed_limits: Array) -> Array:
    """Return the multiples of `speed_limits` that cover `max_speeds` (rows, columns, bins) and similar motion."""
    side = 2 * EXEMPTION_RADIUS_PATCHES + 1
    nearby_speeds = maximum_filter(max_speeds, (side, side, 3), mode=("constant", "constant", "wrap"))
    return np.asarray(HEADROOM * nearby_speeds / speed_limits)


def list_exemptions(limits: Array, default_limit: float) -> list[tuple[int, int, int, float]]:
    """Return (row, column, direction, limit) for each of `limits` that exceeds `default_limit`."""
    return [
        (row, column, direction, round(float(limits[row, column, direction]), 2))
        for row, column, direction in np.argwhere(limits > default_limit).tolist()
    ]
