"""Event-level and frame-level metrics."""

import numpy as np
import pytest

from stillwatch.vision.events import Event
from stillwatch_trainer.evaluation.events import EventMetrics, FrameMetrics
from stillwatch_trainer.evaluation.labels import Span

SPANS = [Span("anomaly", 0, 60, "no"), Span("anomaly", 20, 25, "yes"), Span("anomaly", 40, 45, "maybe")]


@pytest.mark.parametrize(
    ("times_s", "detected_count", "false_positive_count", "duplicate_count"),
    [
        ([(19.1, 19.1)], 1, 0, 0),
        ([(18.9, 21)], 0, 1, 0),
        ([(24, 34.9)], 1, 0, 0),
        ([(24, 35.1)], 0, 0, 0),
        ([(20, 21), (23, 24)], 1, 0, 1),
        ([(45.9, 46), (70, 70)], 0, 0, 0),
    ],
)
def test_events_are_classified_by_start_and_raised_times(
    times_s, detected_count, false_positive_count, duplicate_count
):
    metrics = EventMetrics()
    metrics.add_clip([Event("anomaly", start_s, raised_s) for start_s, raised_s in times_s], SPANS, 80)
    assert metrics.detected_count == detected_count
    assert metrics.false_positive_count == false_positive_count
    assert metrics.duplicate_count == duplicate_count
    assert metrics.negative_duration_s == 50


def test_frame_metrics_include_only_frames_labelled_yes_or_no():
    metrics = FrameMetrics()
    metrics.add_clip(np.array([5, 10, 21, 22, 42, 70]), np.array([0.1, 0.7, 0.6, 2, 9, 9]), SPANS)
    assert (metrics.auc, metrics.accuracy) == (0.75, 0.75)
