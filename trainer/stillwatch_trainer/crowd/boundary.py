"""Fitting of a one-class SVM, with its kernel width and threshold selected on held-out blocks of time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.svm import OneClassSVM

from stillwatch.vision.crowd.anomaly import Boundary, NoveltyScorer, Smoother
from stillwatch.vision.kernel import Array, Float32Array
from stillwatch_trainer.export import export_estimator

NU = 0.05
"""Upper bound on the fraction of samples outside the boundary, and lower bound on the fraction of support vectors."""
MAX_SAMPLE_COUNT = 1000
"""Approximate maximum number of training samples.

With `NU`, it limits the support vectors to a few dozen. Inference time on the device is proportional to their number.
"""
LABELLED_NORMAL_MARGIN = 1.6
"""Minimum ratio of the threshold to the score of an event that a label rejected.

It is enough to accept similar events. The wider margin for unseen motion would also suppress real anomalies.
"""
GAMMA_CANDIDATES = (0.03, 0.1, 0.3)
"""Candidate values of gamma times the features' maximum squared norm.

A narrower kernel would saturate near the threshold.
"""


@dataclass(frozen=True)
class FeatureSegment:
    """Features of consecutive frames, measured against a `Baseline` that was fitted without their fold."""

    fold: int | None
    """Cross-validation fold, or None if the segment is labelled normal."""
    elapsed_s: Array
    normal_features: Float32Array
    anomalous_features: Float32Array
    """Features of the same frames with a synthetic anomaly: a higher speed or a single direction."""


def fit_boundary(segments: Sequence[FeatureSegment], margin: float, min_threshold: float) -> tuple[Boundary, bytes]:
    """Return the boundary fitted on `segments`, and its SVM as ONNX.

    The kernel width is the one that best separates held-out normal features from their anomalous versions. The
    threshold is `margin` times the highest held-out score, and at least `min_threshold`.
    """
    scale = max(min_threshold, *(float((segment.normal_features**2).sum(axis=1).max()) for segment in segments))
    trials = []
    for gamma in np.divide(GAMMA_CANDIDATES, scale).tolist():
        peak_scores, mean_anomalous_score = _cross_validate_gamma(segments, gamma)
        fold_thresholds = [
            peak_score * (LABELLED_NORMAL_MARGIN if fold is None else margin)
            for fold, peak_score in peak_scores.items()
        ]
        threshold = max(min_threshold, *fold_thresholds)
        trials.append((mean_anomalous_score / threshold, Boundary(gamma=gamma, threshold=threshold)))
    boundary = max(trials, key=lambda trial: trial[0])[1]
    samples = _build_training_samples(segments)
    svm = OneClassSVM(gamma=boundary.gamma, nu=NU).fit(samples)
    # With a zero offset, the graph outputs the kernel sum itself, which stays precise far outside the boundary.
    svm.intercept_ = svm._intercept_ = svm.offset_ = np.zeros(1)
    validation_samples = np.concatenate([samples, 2 * samples])
    return boundary, export_estimator(svm, validation_samples, svm.score_samples(validation_samples))


def _cross_validate_gamma(segments: Sequence[FeatureSegment], gamma: float) -> tuple[dict[int | None, float], float]:
    """Return each fold's peak score on normal features, and the mean score on anomalous features.

    Each fold is scored by an SVM with `gamma` that was fitted without that fold.
    """
    peak_scores = dict.fromkeys((segment.fold for segment in segments), 0.0)
    anomalous_scores = []
    for fold in peak_scores:
        training_segments = [segment for segment in segments if segment.fold != fold or fold is None] or segments
        svm = OneClassSVM(gamma=gamma, nu=NU).fit(_build_training_samples(training_segments))
        scorer = NoveltyScorer(svm.score_samples, gamma, svm.n_features_in_)
        for segment in segments:
            if segment.fold == fold:
                scores = map(
                    Smoother().smooth_value, scorer(segment.normal_features).tolist(), segment.elapsed_s.tolist()
                )
                peak_scores[fold] = max(peak_scores[fold], *scores)
                anomalous_scores.append(scorer(segment.anomalous_features).mean())
    return peak_scores, float(np.mean(anomalous_scores))


def _build_training_samples(segments: Sequence[FeatureSegment]) -> Float32Array:
    """Return the subsampled normal features of `segments`, scaled by 1, 0.5 and 0.

    The scaled copies make any weaker version of normal motion, down to a static scene, normal too.
    """
    features = np.concatenate([segment.normal_features for segment in segments])
    step = math.ceil(len(features) * 3 / MAX_SAMPLE_COUNT)
    features = features[::step]
    return np.concatenate([features, features / 2, features * 0])
