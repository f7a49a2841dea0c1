"""Event-level and frame-level metrics against labelled time spans."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from sklearn.metrics import roc_auc_score

from stillwatch.vision.events import Event
from stillwatch.vision.kernel import Array
from stillwatch_trainer.evaluation.labels import VERDICTS, Span

LABEL_TOLERANCE_S = 1.0
"""Margin around a `yes` or `maybe` span in which an event's start is not a false positive: label edges are inexact."""
MAX_LEAD_S = 2.0
"""Maximum time before a span's start at which a matching event may be raised."""
MAX_LAG_S = 10.0
"""Maximum time after a span's end at which a matching event may be raised. Behaviours take seconds to confirm."""
NO, MAYBE, YES = range(len(VERDICTS))


def get_verdicts(times_s: Array, spans: Sequence[Span]) -> Array:
    """Return NO, MAYBE or YES for each of the sorted `times_s`, or -1 where no span covers it."""
    verdicts = np.full(len(times_s), -1)
    for span in spans:
        span_verdicts = verdicts[np.searchsorted(times_s, span.start_s) : np.searchsorted(times_s, span.end_s, "right")]
        np.maximum(span_verdicts, VERDICTS.index(span.verdict), out=span_verdicts)
    return verdicts


@dataclass
class EventMetrics:
    """Detection results for one kind of event, accumulated over clips."""

    span_count: int = 0
    false_positive_count: int = 0
    duplicate_count: int = 0
    delays_s: list[float] = field(default_factory=list)
    negative_duration_s: float = 0.0
    """Total duration labelled `no`, in which false positives can occur."""

    @property
    def detected_count(self) -> int:
        """Number of `yes` spans that an event matched."""
        return len(self.delays_s)

    @property
    def cost(self) -> float:
        """Detection cost of the behaviour paper: the miss rate, plus 0.005 times the false positives per hour."""
        miss_rate = (self.span_count - self.detected_count) / max(self.span_count, 1)
        return miss_rate + 0.005 * self.false_positive_count * 3600 / max(self.negative_duration_s, 1)

    def add_clip(self, events: Sequence[Event], spans: Sequence[Span], duration_s: float) -> None:
        """Match one clip's start `events`, in order, to its `spans` of the same kind."""
        positive_spans = sorted((span for span in spans if span.verdict == "yes"), key=lambda span: span.start_s)
        self.span_count += len(positive_spans)
        span_edges_s = [time_s for span in spans for time_s in (span.start_s, span.end_s)]
        edges_s = np.unique(np.clip([0, *span_edges_s], 0, duration_s))
        is_negative = get_verdicts((edges_s[1:] + edges_s[:-1]) / 2, spans) == NO
        self.negative_duration_s += float(np.diff(edges_s)[is_negative].sum())
        matched_indices: set[int] = set()
        for event in events:
            if _is_false_positive(event, spans):
                self.false_positive_count += 1
                continue
            candidate_indices = [
                index
                for index, span in enumerate(positive_spans)
                if span.start_s - MAX_LEAD_S <= event.raised_s <= span.end_s + MAX_LAG_S
            ]
            if unmatched_indices := [index for index in candidate_indices if index not in matched_indices]:
                nearest_index = min(
                    unmatched_indices, key=lambda index: _compute_distance_s(event.raised_s, positive_spans[index])
                )
                matched_indices.add(nearest_index)
                self.delays_s.append(event.raised_s - positive_spans[nearest_index].start_s)
            elif candidate_indices:
                self.duplicate_count += 1


def _compute_distance_s(time_s: float, span: Span) -> float:
    """Return the distance from `time_s` to `span`, which is 0 inside it."""
    return max(span.start_s - time_s, time_s - span.end_s, 0)


def _is_false_positive(event: Event, spans: Sequence[Span]) -> bool:
    """Return True if `event` starts in a `no` span, and not within `LABEL_TOLERANCE_S` of a span of another verdict."""
    is_in_negative_span = any(span.verdict == "no" and span.start_s <= event.start_s <= span.end_s for span in spans)
    return is_in_negative_span and not any(
        span.verdict != "no" and span.start_s - LABEL_TOLERANCE_S <= event.start_s <= span.end_s + LABEL_TOLERANCE_S
        for span in spans
    )


@dataclass
class FrameMetrics:
    """Anomaly score and ground truth of each frame that is labelled `yes` or `no`."""

    scores: list[float] = field(default_factory=list)
    ground_truth: list[bool] = field(default_factory=list)

    def add_clip(self, times_s: Array, scores: Array, spans: Sequence[Span]) -> None:
        """Add the `scores` of one clip whose `times_s` are labelled `yes` or `no` by `spans`."""
        verdicts = get_verdicts(times_s, spans)
        is_labelled = np.isin(verdicts, (NO, YES))
        self.scores += scores[is_labelled].tolist()
        self.ground_truth += (verdicts[is_labelled] == YES).tolist()

    @property
    def auc(self) -> float | None:
        """Area under the ROC curve, or None unless both classes are present."""
        return float(roc_auc_score(self.ground_truth, self.scores)) if len(set(self.ground_truth)) == 2 else None

    @property
    def accuracy(self) -> float | None:
        """Fraction of frames classified correctly at a threshold of 1, or None if there are no frames."""
        return float(np.mean((np.array(self.scores) >= 1) == self.ground_truth)) if self.ground_truth else None
