"""Test of whether footage contains enough traffic to represent a camera's normal motion."""

from collections.abc import Sequence

from stillwatch.vision.crowd.tuning import MAX_ISOLATED_OBJECT_COUNT

BUSY_FRACTION = 0.15
"""Fraction of the footage with more than `MAX_ISOLATED_OBJECT_COUNT` moving objects that makes a view busy."""
BUSY_S = 600.0
"""Total duration of such footage that makes a view busy regardless of `BUSY_FRACTION`."""


def is_busy(object_counts: Sequence[int], period_s: float) -> bool:
    """Return True if `object_counts`, of people or moving objects sampled every `period_s`, indicate a busy view."""
    busy_sample_count = sum(object_count > MAX_ISOLATED_OBJECT_COUNT for object_count in object_counts)
    return busy_sample_count >= max(min(BUSY_FRACTION * len(object_counts), BUSY_S / period_s), 1)
