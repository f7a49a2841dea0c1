"""Anomaly detector, which converts the scores of the one-class SVMs into events."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from stillwatch.vision.crowd import tuning
from stillwatch.vision.crowd.anomaly_motion import MotionAccumulator
from stillwatch.vision.crowd.excess import REASONS, Baseline, ExcessMeter, Reason, compute_anomaly_box
from stillwatch.vision.crowd.motion import MotionEstimator, MotionSettings
from stillwatch.vision.crowd.subjects import SubjectMap
from stillwatch.vision.events import Event
from stillwatch.vision.geometry import Points, Size, Xyxy
from stillwatch.vision.kernel import Array, Float32Array
from stillwatch.vision.schema import FrozenModel
from stillwatch.vision.view.check import View

Svm = Callable[[Float32Array], Array]
"""Function from features (samples, n) to the weighted kernel sum in the paper's equation 6."""


class Boundary(FrozenModel):
    """Parameters that, together with an SVM, define the decision boundary for anomalous features."""

    gamma: PositiveFloat
    """RBF kernel coefficient 1 / (2 sigma^2), in the paper's equation 7."""
    threshold: PositiveFloat


class CrowdModel(FrozenModel):
    """Fitted parameters of a camera's normal motion, excluding the SVMs."""

    motion: MotionSettings
    baseline: Baseline = Field(alias="usual")
    boundaries: dict[Reason, Boundary]
    quiet: bool
    """True if the footage had too little traffic to cover all normal motion. Isolated objects are then never scored."""

    @model_validator(mode="after")
    def _validate_shapes(self) -> "CrowdModel":
        row_count, column_count = self.motion.grid_shape
        bin_count = self.motion.bins
        baseline = self.baseline
        if [len(row) for row in baseline.speed] != [column_count] * row_count:
            raise ValueError(f"usual.speed must have {row_count} rows and {column_count} columns")
        if not len(baseline.shares) == len(baseline.direction_gains) == bin_count:
            raise ValueError(f"usual.shares and usual.pace must each have {bin_count} values")
        shape = (row_count, column_count, bin_count)
        if not all(np.less(exemption[:3], shape).all() for exemption in baseline.exemptions):
            raise ValueError(f"usual.exemptions has an index outside the shape {shape}")
        if set(self.boundaries) != set(REASONS):
            raise ValueError(f"boundaries must contain {' and '.join(REASONS)}")
        return self


class NoveltyScorer:
    """Scorer of how far features lie from the support vectors, as a squared distance beyond that of a static scene.

    The SVM's output saturates outside its boundary, so a margin cannot be applied to it. Its logarithm keeps growing.
    """

    def __init__(self, svm: Svm, gamma: float, feature_count: int) -> None:
        self._svm = svm
        self._gamma = gamma
        self._static_kernel_sum = float(svm(np.zeros((1, feature_count), np.float32)).item())

    def __call__(self, features: Float32Array) -> Array:
        """Return the novelty (samples,) of `features` (samples, feature_count)."""
        relative_sums = self._svm(features).ravel() / self._static_kernel_sum
        similarity = np.minimum(np.maximum(relative_sums, tuning.MIN_KERNEL_SUM), 1)
        return np.asarray(np.abs(np.log(similarity)) / self._gamma)


class Smoother:
    """Three-frame median filter, which rejects a single corrupt frame, followed by an exponential moving average."""

    def __init__(self) -> None:
        self._recent_values = [0.0, 0.0, 0.0]
        self._average = 0.0

    def smooth_value(self, value: float, elapsed_s: float) -> float:
        """Add `value` and return the smoothed value. An infinite `elapsed_s` resets the filter."""
        self._recent_values = [*self._recent_values[1:], value] if elapsed_s < math.inf else [0.0, 0.0, value]
        median = sorted(self._recent_values)[1]
        self._average += (median - self._average) * -math.expm1(-elapsed_s / tuning.SMOOTHING_TIME_CONSTANT_S)
        return self._average


class _ScoreChannel(NamedTuple):
    """Scoring state for one `Reason`."""

    scorer: NoveltyScorer
    threshold: float
    smoother: Smoother


class AnomalyDetector:
    """Scorer of each frame's speed and direction, with one event open while either score exceeds its threshold."""

    def __init__(self, model: CrowdModel, svms: Mapping[Reason, Svm], ignored_polygons: Sequence[Points]) -> None:
        self._motion_estimator = MotionEstimator(model.motion, ignored_polygons, is_quiet=model.quiet)
        self._meter = ExcessMeter(model.baseline)
        self._subject_map = SubjectMap(model.motion.grid_shape)
        feature_counts = math.prod(model.baseline.regions) * model.motion.bins, model.motion.bins
        self._channels: list[_ScoreChannel] = []
        for reason, feature_count in zip(REASONS, feature_counts, strict=True):
            boundary = model.boundaries[reason]
            scorer = NoveltyScorer(svms[reason], boundary.gamma, feature_count)
            self._channels.append(_ScoreChannel(scorer, boundary.threshold, Smoother()))
        self._accumulator = MotionAccumulator(model.baseline.compute_speed_limits())
        self._held_score = 0.0
        """Peak score, decaying at `SCORE_DECAY_PER_S`."""
        self._is_widespread = False
        self._onset_s = 0.0
        self._last_anomalous_s = 0.0
        self._last_elevated_s = 0.0
        """Latest time at which the smoothed score was at least `RELEASE_SCORE`."""
        self.score = 0.0
        """Score of the latest frame, where 1 is the threshold."""
        self.open_event: Event | None = None
        """Open event, with its peak score and the box at that peak."""

    @property
    def is_busy(self) -> bool:
        """True while every frame is required: until the event has ended and the score has decayed to about zero."""
        return bool(self.open_event) or self.score > 0.01

    def update(
        self, view: View, sensitivity: float, subjects: tuple[Sequence[Xyxy], Size] | None = None
    ) -> list[Event]:
        """Score `view` and return the start or end of an event, if any.

        With a detector, `subjects` holds the boxes of its detections and the size of their image. The score is then
        weighted by the fraction of the excess motion that is near those boxes.
        """
        now_s = view.frame.time_s
        elapsed_s = view.elapsed_s or math.inf
        if subjects is not None:
            self._subject_map.add_boxes(*subjects, now_s)
        patches = self._motion_estimator.measure_motion(view)
        excess = self._meter.measure_excess(patches, elapsed_s)
        raw_scores = []
        smoothed_scores = []
        for reason, (scorer, threshold, smoother), features in zip(REASONS, self._channels, excess, strict=True):
            score = float(features @ features) * sensitivity / threshold
            if score > tuning.MIN_SVM_SCORE:
                score = max(float(scorer(features[None])[0]) * sensitivity / threshold, tuning.MIN_SVM_SCORE)
                if subjects is not None:
                    contributions = self._meter.compute_contributions(patches, excess, reason)
                    score *= self._subject_map.compute_weight(contributions, now_s)
            raw_scores.append(score)
            smoothed_scores.append(smoother.smooth_value(score, elapsed_s))
        raw_score = max(raw_scores)
        if raw_score >= 1:
            self._accumulate_motion(patches, raw_scores)
        if raw_score >= tuning.RELEASE_SCORE and not self.open_event:
            self._motion_estimator.mask.request_precipitation_check()
        # Attenuate direction scores below 1: random imbalance is common and would misrank normal frames.
        smoothed_scores[1] *= min(smoothed_scores[1], 1) ** 3
        smoothed_score = max(smoothed_scores)
        self._held_score -= tuning.SCORE_DECAY_PER_S * elapsed_s
        if self._held_score >= 1 and self._is_widespread:
            self.score = max(smoothed_score, self._held_score)
        else:
            self.score = smoothed_score

        if smoothed_score >= tuning.RELEASE_SCORE:
            self._last_elevated_s = now_s
        if smoothed_score < 1:
            if raw_score < 1:
                self._onset_s = now_s
                if not self.open_event:
                    self._accumulator.clear()
            should_end_event = self._held_score < 1 and now_s - self._last_elevated_s >= tuning.RELEASE_DELAY_S
            return self.finish() if should_end_event else []
        self._last_anomalous_s = now_s
        self._held_score = min(max(smoothed_score, self._held_score), tuning.MAX_HELD_SCORE)
        region_scores = np.square(excess.speed).reshape(-1, patches.shape[2]).sum(axis=1) / self._channels[0].threshold
        active_region_count = int((region_scores > tuning.MIN_CONTRIBUTION_FRACTION).sum())
        if smoothed_scores[1] >= 1 or active_region_count >= tuning.MIN_CROWD_REGION_COUNT:
            self._is_widespread = True
        if self.open_event and smoothed_score <= (self.open_event.score or 0):
            return []
        reason = REASONS[smoothed_scores.index(smoothed_score)]
        box = compute_anomaly_box(self._meter.compute_contributions(patches, excess, reason))
        if self.open_event:
            self.open_event = replace(self.open_event, score=smoothed_score, box=box or self.open_event.box)
            return []
        event = Event("anomaly", self._onset_s, now_s, score=smoothed_score, box=box, detail={"reason": reason})
        self.open_event = self._attach_motion(event)
        return [self.open_event]

    def finish(self) -> list[Event]:
        """Close the open event, if any, and return its end."""
        event = self._attach_motion(self.open_event) if self.open_event else None
        self.open_event = None
        self._accumulator.clear()
        self._held_score = 0.0
        self._is_widespread = False
        return [event.with_end(self._last_anomalous_s)] if event else []

    def _accumulate_motion(self, patches: Float32Array, raw_scores: Sequence[float]) -> None:
        """Record the motion behind each of `raw_scores` that reaches the threshold. They follow `REASONS`."""
        speed_score, direction_score = raw_scores
        if speed_score >= 1:
            self._accumulator.add_speeds(patches, self._meter.compute_patch_excess(patches), speed_score)
        if direction_score >= 1:
            self._accumulator.add_direction_fractions(self._meter.direction_fractions)

    def _attach_motion(self, event: Event) -> Event:
        return replace(event, motion=self._accumulator.encode_motion(event.score or 0))
