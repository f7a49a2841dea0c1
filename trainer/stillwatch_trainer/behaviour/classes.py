"""Fitting of the behaviour classes on normal track segments that are augmented to simulate each behaviour."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler

from stillwatch.vision.behaviour.classes import (
    CLASS_NAMES,
    COMPONENT_COUNT,
    BehaviourClass,
    BehaviourModel,
    Classifier,
    ClassName,
    Gaussian,
)
from stillwatch.vision.behaviour.features import DISTANCE, compute_features
from stillwatch.vision.behaviour.history import FOOT_Y, TIME, X
from stillwatch.vision.behaviour.velocity import SpeedGrid, VelocityMap, compute_displacement_strides
from stillwatch.vision.geometry import Size
from stillwatch.vision.kernel import Array, Float32Array
from stillwatch_trainer.export import export_estimator

EXAMPLE_COUNT = 600
"""Number of synthetic examples per class, which far exceeds the number of parameters of its Gaussian."""
FEATURE_SCALES = (1, 1, 1, 1, 2, 2, 1, 1, 1, 0.1)
"""Divisor of each feature.

Scaling by variance instead would let position and heading outweigh the features that describe the type of motion.
"""
RECALL = 0.9
"""Fraction of a class's examples that pass its threshold. A behaviour spans several segments, so few are missed."""
LABEL_WEIGHT = 20
"""Weight of a labelled example relative to a synthetic one: a few shift a class slightly, and dozens dominate it."""
COVARIANCE_REGULARISATION = 0.01
"""Variance added to each component, to allow for the differences between real and augmented tracks."""

Augmentation = Callable[[Array, np.random.Generator], Array]
"""Function from each step's progress through a segment (0 to 1) to a complex multiplier of a typical walking step.

The multiplier's magnitude is the pace, and its angle is the change of heading.
"""


def _sample_deceleration(progress: Array, rng: np.random.Generator, max_final_pace: float) -> Array:
    """Return the pace at each value of `progress` for a random deceleration to at most `max_final_pace`."""
    final_pace = rng.uniform(0, max_final_pace)
    initial_pace = rng.uniform(0.7, 1.2)
    end_progress = rng.uniform(0.5, 1.1)
    return np.asarray(final_pace + (initial_pace - final_pace) * np.clip((end_progress - progress) / 0.7, 0, 1))


def _sample_turn(progress: Array, rng: np.random.Generator) -> Array:
    """Return the unit complex rotation at each value of `progress` for a turn at a random constant rate."""
    return np.asarray(np.exp(1j * rng.normal(0, 0.9) * progress))


AUGMENTATIONS: dict[ClassName, Augmentation] = {
    "person_runs": lambda progress, rng: np.where(progress > rng.uniform(-1, 0.35), rng.uniform(1.8, 3.6), 1),
    "people_meet": lambda progress, rng: _sample_deceleration(progress, rng, 0.5) * _sample_turn(progress, rng),
    "people_split": lambda progress, rng: _sample_deceleration(1 - progress, rng, 0.6) * _sample_turn(progress, rng),
    "object_put": lambda progress, rng: _sample_deceleration(progress, rng, 0.15),
}


def fit_classes(
    normal_segments: Sequence[Array],
    labelled_segments: Mapping[ClassName, Sequence[Array]],
    velocity_map: VelocityMap,
    size: Size,
) -> tuple[BehaviourModel, bytes]:
    """Return the behaviour model and its PCA projection as ONNX.

    `normal_segments` are from normal tracks, and `labelled_segments` are real examples of each behaviour.
    """
    rng = np.random.default_rng(0)
    speed_grid = velocity_map.to_speed_grid(size)
    walks = [segment for segment in normal_segments if 0.5 < compute_features(segment, speed_grid)[DISTANCE] < 1.5]
    # Synthetic straight walks cover the directions that a short clip does not contain.
    walks += [_generate_straight_walk(speed_grid, rng) for _ in range(max(len(walks) // 4, 30))]

    def generate_examples(augmentation: Augmentation) -> list[Array]:
        walk_indices = rng.integers(len(walks), size=EXAMPLE_COUNT)
        return [_augment_walk(walks[index], augmentation, speed_grid, rng) for index in walk_indices]

    # The first group is normal walking, and the others follow `CLASS_NAMES`.
    segment_groups = [generate_examples(lambda progress, rng: np.full(len(progress), rng.uniform(0.7, 1.35)))]
    segment_groups += [
        generate_examples(AUGMENTATIONS[name]) + list(labelled_segments.get(name, [])) * LABEL_WEIGHT
        for name in CLASS_NAMES
    ]
    feature_groups = [
        np.array([compute_features(segment, speed_grid) for segment in group]) for group in segment_groups
    ]
    all_features: Float32Array = np.concatenate(feature_groups)
    scaler = MaxAbsScaler().fit(np.array([FEATURE_SCALES], np.float32))
    projection = make_pipeline(scaler, PCA(COMPONENT_COUNT, random_state=0).fit(scaler.transform(all_features)))
    normal_gaussian, *class_gaussians = (_fit_gaussian(projection.transform(features)) for features in feature_groups)

    def build_model(thresholds: Sequence[float]) -> BehaviourModel:
        classes = {
            name: BehaviourClass(**gaussian.model_dump(), threshold=threshold)
            for name, gaussian, threshold in zip(CLASS_NAMES, class_gaussians, thresholds, strict=True)
        }
        return BehaviourModel(velocity=velocity_map, normal=normal_gaussian, classes=classes)

    classify = Classifier(build_model([1.0] * len(CLASS_NAMES)), projection.transform)
    thresholds = [
        round(float(np.quantile(classify(features)[:, index], 1 - RECALL)), 3)
        for index, features in enumerate(feature_groups[1:])
    ]
    return build_model(thresholds), export_estimator(projection, all_features, projection.transform(all_features))


def _fit_gaussian(points: Array) -> Gaussian:
    covariance = np.cov(points.T) + COVARIANCE_REGULARISATION * np.eye(COMPONENT_COUNT)
    return Gaussian(mean=points.mean(axis=0, dtype=float).round(5).tolist(), covariance=covariance.round(5).tolist())


def _compute_pixels_per_stride(speed_grid: SpeedGrid, x: float, y: float) -> Array:
    return np.array([1 / strides for strides in compute_displacement_strides(speed_grid, x, y, x + 1, y + 1)])


def _generate_straight_walk(speed_grid: SpeedGrid, rng: np.random.Generator) -> Array:
    """Return history rows of a one-second walk with a random start position and heading."""
    start_position = rng.uniform(0.1, 0.9, 2) * speed_grid[1:]
    heading = rng.uniform(0, 2 * np.pi)
    segment = np.zeros((11, 6))
    segment[:, TIME] = np.linspace(0, 1, 11)
    path = np.outer(segment[:, TIME], (np.cos(heading), np.sin(heading))) + rng.normal(0, 0.02, (11, 2))
    segment[:, [X, FOOT_Y]] = start_position + path * _compute_pixels_per_stride(speed_grid, *start_position)
    return segment


def _augment_walk(walk: Array, augmentation: Augmentation, speed_grid: SpeedGrid, rng: np.random.Generator) -> Array:
    """Return a copy of `walk` with `augmentation` applied to its mean velocity. Jitter about the mean is preserved."""
    scale = _compute_pixels_per_stride(speed_grid, walk[0, X], walk[0, FOOT_Y])
    steps = (np.diff(walk[:, [X, FOOT_Y]], axis=0) / scale) @ (1, 1j)
    intervals_s = np.diff(walk[:, TIME])
    mean_velocity = steps.sum() / intervals_s.sum()
    progress = (np.arange(len(steps)) + 0.5) / len(steps)
    steps += intervals_s * mean_velocity * (augmentation(progress, rng) / abs(mean_velocity) - 1)
    augmented_walk = walk.copy()
    offsets_px = np.column_stack([steps.real, steps.imag]).cumsum(axis=0) * scale
    augmented_walk[1:, [X, FOOT_Y]] = walk[0, [X, FOOT_Y]] + offsets_px
    return augmented_walk
