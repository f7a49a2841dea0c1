"""Behaviour classes in the space of trajectory features (the behaviour paper's section 3.4.3)."""

from collections.abc import Callable
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, model_validator

from stillwatch.vision.behaviour.features import FEATURE_COUNT, SPEED
from stillwatch.vision.behaviour.run_motion import CELL_COUNTS, Cell
from stillwatch.vision.behaviour.velocity import VelocityMap
from stillwatch.vision.kernel import Array, Float32Array, kernel
from stillwatch.vision.linear import extract_affine_map
from stillwatch.vision.schema import FrozenModel

COMPONENT_COUNT = 5
"""Number of principal components retained from the ten features, as in the paper."""
ClassName = Literal["person_runs", "people_meet", "people_split", "object_put"]
CLASS_NAMES: tuple[ClassName, ...] = ("person_runs", "people_meet", "people_split", "object_put")
Vector = Annotated[list[float], Field(min_length=COMPONENT_COUNT, max_length=COMPONENT_COUNT)]


class Gaussian(FrozenModel):
    """Multivariate normal distribution over the principal components."""

    mean: Vector
    covariance: Annotated[list[Vector], Field(min_length=COMPONENT_COUNT, max_length=COMPONENT_COUNT)]


class BehaviourClass(Gaussian):
    """Distribution of one behaviour, with its decision threshold."""

    threshold: PositiveFloat
    """Threshold on the Mahalanobis distance to normal tracks divided by the distance to this class."""
    strictness: PositiveFloat = 1.0
    """Multiplier of the verification threshold. It differs from 1 only when fitted on labels."""


class BehaviourModel(FrozenModel):
    """Fitted parameters of how people move in one camera's view, excluding the PCA projection."""

    velocity: VelocityMap
    normal: Gaussian
    classes: dict[ClassName, BehaviourClass]
    run_exemptions: list[tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt, PositiveFloat]] = []
    """Entries of (row, column, heading, pace), where rejected runs have made motion up to that pace normal.

    They restrict the `person_runs` class by position, which its principal components do not resolve.
    """

    @model_validator(mode="after")
    def _validate_classes(self) -> "BehaviourModel":
        if set(self.classes) != set(CLASS_NAMES):
            raise ValueError(f"classes must contain all of {', '.join(CLASS_NAMES)}")
        if not all(np.less(exemption[:3], CELL_COUNTS).all() for exemption in self.run_exemptions):
            raise ValueError(f"run_exemptions has an index outside the shape {CELL_COUNTS}")
        return self

    @property
    def exempt_paces(self) -> dict[Cell, float]:
        """`run_exemptions` as a mapping."""
        return {(row, column, heading): pace for row, column, heading, pace in self.run_exemptions}


class Classifier:
    """Scorer of trajectory features against each behaviour class.

    The paper thresholds the distance to a class alone. Walking lies inside any class wide enough to be useful, so the
    score here is the ratio of the distance to normal tracks to the distance to the class.
    """

    def __init__(self, model: BehaviourModel, project: Callable[[Float32Array], Array]) -> None:
        gaussians = [model.normal, *(model.classes[name] for name in CLASS_NAMES)]
        self._axes, self._origin = extract_affine_map(project, FEATURE_COUNT)
        self._means = np.array([gaussian.mean for gaussian in gaussians])
        self._precisions = np.linalg.inv([gaussian.covariance for gaussian in gaussians])
        self._thresholds = np.array([model.classes[name].threshold for name in CLASS_NAMES])

    def __call__(self, features: Float32Array) -> Array:
        """Return scores (n, len(CLASS_NAMES)) for `features` (n, FEATURE_COUNT), where 1 is the threshold."""
        return _compute_scores(features, self._axes, self._origin, self._means, self._precisions, self._thresholds)


@kernel
def _compute_scores(
    features: Float32Array, axes: Array, origin: Array, means: Array, precisions: Array, thresholds: Array
) -> Array:
    scores = np.zeros((len(features), len(thresholds)))
    squared_distances = np.empty(len(means))
    point = np.empty(COMPONENT_COUNT)
    for row in range(len(features)):
        if features[row, SPEED] == 0:
            continue
        for i in range(COMPONENT_COUNT):
            point[i] = origin[i]
            for feature in range(FEATURE_COUNT):
                point[i] += features[row, feature] * axes[feature, i]
        for gaussian_index in range(len(means)):
            # Equation 7. Adding 1 keeps the ratio stable near a Gaussian's mean.
            squared_distances[gaussian_index] = 1
            for i in range(COMPONENT_COUNT):
                for j in range(COMPONENT_COUNT):
                    offset_product = (point[i] - means[gaussian_index, i]) * (point[j] - means[gaussian_index, j])
                    squared_distances[gaussian_index] += offset_product * precisions[gaussian_index, i, j]
        for index in range(len(thresholds)):
            scores[row, index] = np.sqrt(squared_distances[0] / squared_distances[index + 1]) / thresholds[index]
    return scores
