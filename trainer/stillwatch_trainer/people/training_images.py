"""Training images with known person positions, and the fit of the person detector's SVM to them."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import LinearSVC

from stillwatch.vision.background.foreground import Foreground
from stillwatch.vision.detection.hog import compute_hog_features
from stillwatch.vision.detection.hog_svm import HogSvm
from stillwatch.vision.detection.perspective import Perspective
from stillwatch.vision.geometry import Size, Xyxy
from stillwatch.vision.kernel import Array, Float32Array
from stillwatch_trainer.export import export_estimator

NEGATIVE_OFFSETS = 0.14, 0.2, 0.2
"""Offsets of a window's x, top and foot_y from a person's, in person heights, beyond which it is a negative."""
NEAR_MISS_COUNT = 3
"""Number of slightly displaced windows per person. As negatives, they improve the SVM's localisation."""
MINING_ROUND_COUNT = 2
"""Number of rounds of hard negative mining. Each searches every training image, and finds fewer than the last."""
MAX_HARD_NEGATIVE_COUNT = 8
"""Maximum number of hard negatives per image and round."""
SVM_PENALTY = 0.05
"""The SVM's parameter C. It is low, for strong regularisation, since the footage may show few people."""


@dataclass
class TrainingImage:
    """A foreground with the positions of its people, as figures: rows of x, foot_y and height."""

    foreground: Foreground
    people: Array
    """Figures of the positive examples."""
    uncertain_people: Array = field(default_factory=lambda: np.empty((0, 3)))
    """Figures that are neither positive nor negative examples, such as heavily occluded people."""
    exhaustive_regions: Sequence[Xyxy] | None = None
    """Boxes that contain no people other than these. None means the whole image."""

    def __post_init__(self) -> None:
        # The background's arrays use five times the memory of the rest, and the fit does not read them.
        empty_array = np.empty((0, 0), np.float32)
        self.foreground = replace(self.foreground, background=empty_array, light_gain=empty_array, still_s=empty_array)

    def compute_features(self, figures: Array) -> Float32Array:
        """Return one row of HOG features for each of `figures`."""
        foreground = self.foreground
        return compute_hog_features(foreground.planes[0], foreground.mask, foreground.gain, figures.astype(np.float32))

    def select_negatives(self, figures: Array) -> Array:
        """Return those of `figures` that are certain not to be aligned with a person."""
        all_people = np.concatenate([self.people, self.uncertain_people])
        offsets_px = _get_key_coordinates(figures)[:, None] - _get_key_coordinates(all_people)
        offsets = offsets_px / (all_people[:, 2:] * NEGATIVE_OFFSETS)
        is_negative = (np.linalg.norm(offsets, axis=2) > 1).all(axis=1)
        if self.exhaustive_regions is not None:
            left, top, right, bottom = np.reshape(self.exhaustive_regions, (-1, 4)).T
            x = figures[:, :1]
            y = figures[:, 1:2] - figures[:, 2:3] / 2
            is_negative &= ((left <= x) & (x <= right) & (top <= y) & (y <= bottom)).any(axis=1)
        return np.asarray(figures[is_negative, :3])


def _get_key_coordinates(figures: Array) -> Array:
    """Return rows of x, top and foot_y for `figures`."""
    return np.column_stack([figures[:, 0], figures[:, 1] - figures[:, 2], figures[:, 1]])


def fit_svm(images: Sequence[TrainingImage], perspective: Perspective, size: Size) -> bytes:
    """Fit the person detector's linear SVM to `images`, and return it as ONNX.

    The first fit uses near misses as negatives. Each later fit adds the previous fit's false positives.
    """
    rng = np.random.default_rng(0)
    lattice = perspective.build_lattice(size)
    positives = []
    negatives = []
    for image in images:
        near_misses = np.repeat(image.people, NEAR_MISS_COUNT, axis=0)
        near_misses = near_misses + near_misses[:, 2:] * rng.normal(0, (0.16, 0.22, 0.13), near_misses.shape)
        negative_figures = image.select_negatives(np.concatenate([near_misses, rng.choice(lattice, 1)]))
        features = image.compute_features(np.concatenate([image.people, negative_figures]))
        positives.append(features[: len(image.people)])
        negatives.append(features[len(image.people) :])
    svm = _fit_linear_svc(positives, negatives)
    for _ in range(MINING_ROUND_COUNT):
        hog_svm = HogSvm(perspective, size, svm.coef_[0].astype(np.float32), float(svm.intercept_[0]))
        for image in images:
            false_positives = image.select_negatives(hog_svm.find_candidates(image.foreground))
            if len(false_positives):
                negatives.append(image.compute_features(false_positives[:MAX_HARD_NEGATIVE_COUNT]))
        svm = _fit_linear_svc(positives, negatives)
    samples = np.concatenate(positives[:50] + negatives[:50])
    return export_estimator(svm, samples, svm.decision_function(samples))


def _fit_linear_svc(positives: list[Float32Array], negatives: list[Float32Array]) -> LinearSVC:
    targets = np.repeat([1, 0], [sum(map(len, positives)), sum(map(len, negatives))])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        svm = LinearSVC(C=SVM_PENALTY, class_weight={1: 2}, dual=True, tol=0.05, max_iter=200, random_state=0)
        return svm.fit(np.concatenate(positives + negatives), targets)
