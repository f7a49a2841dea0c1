"""Record of the motion that raised an anomaly, from which a fit applies a verdict."""

from typing import Annotated

import cv2
import numpy as np
from pydantic import Field, NonNegativeInt, model_validator

from stillwatch.vision.kernel import Array, Float32Array
from stillwatch.vision.schema import FrozenModel

MAX_SPEED_COUNT = 1800
"""Maximum number of recorded speeds, which keeps the JSON under 32 kB. One cyclist has a few hundred."""
MAX_RESIDUAL_SCORE = 0.9
"""Maximum score of the motion that a frame's record omits."""
_Length = Annotated[int, Field(ge=1, le=512)]


class AnomalyMotion(FrozenModel):
    """Content of `Event.motion` for `anomaly`. Histories store it, so fields may only be added, with defaults."""

    shape: tuple[_Length, _Length, Annotated[int, Field(ge=4, le=36)]]
    """Number of rows, columns and direction bins of the HMOFP."""
    speeds: list[tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt, Annotated[float, Field(ge=0, le=1e5)]]]
    """Entries of (row, column, bin, peak speed in working pixels per second) for the patches with excess speed."""
    direction_fractions: list[Annotated[float, Field(ge=0, le=1)]]
    """Peak fraction of the crowd that moved in each direction while the direction score was at least 1."""
    score: Annotated[float, Field(ge=0)]

    @model_validator(mode="after")
    def _validate_indices(self) -> "AnomalyMotion":
        if len(self.direction_fractions) != self.shape[2]:
            raise ValueError(f"direction_fractions must have {self.shape[2]} values")
        if self.speeds and not (np.array(self.speeds)[:, :3] < self.shape).all():
            raise ValueError(f"speeds has an index outside the shape {self.shape}")
        return self


class MotionAccumulator:
    """Peak speeds and direction fractions of the frames of one anomaly. `speed_limits` is (rows, columns, bins)."""

    def __init__(self, speed_limits: Array) -> None:
        self._speed_limits = speed_limits
        self._speeds = np.zeros(speed_limits.shape, np.float32)
        self._direction_fractions = np.zeros(speed_limits.shape[2])

    def clear(self) -> None:
        """Discard the accumulated motion."""
        self._speeds.fill(0)
        self._direction_fractions.fill(0)

    def add_speeds(self, patches: Float32Array, patch_excess: Float32Array, score: float) -> None:
        """Add the speeds in `patches` of the fewest objects whose `patch_excess` takes `score` over the threshold.

        Omitting the other objects keeps people who merely walk fast elsewhere out of the record.
        """
        contributions = patch_excess.sum(axis=2)
        object_labels = cv2.connectedComponents((contributions > 0).astype(np.uint8))[1].astype(np.intp)
        object_excesses = np.bincount(object_labels.ravel(), contributions.ravel())
        ascending_labels = np.argsort(object_excesses)
        max_residual = MAX_RESIDUAL_SCORE / score * object_excesses.sum()
        recorded_labels = ascending_labels[object_excesses[ascending_labels].cumsum() > max_residual]
        recorded_mask = np.isin(object_labels, recorded_labels)[..., None] & (patch_excess > 0)
        np.maximum(self._speeds, patches, out=self._speeds, where=recorded_mask)

    def add_direction_fractions(self, direction_fractions: Array) -> None:
        """Add one frame's fraction of the crowd in each direction."""
        self._direction_fractions = np.maximum(self._direction_fractions, np.minimum(direction_fractions, 1))

    def encode_motion(self, score: float) -> str:
        """Return the JSON of an `AnomalyMotion` with the speeds that most exceed their limits."""
        ratios = self._speeds / self._speed_limits
        indices = np.argwhere(ratios > 1)
        indices = indices[np.argsort(-ratios[ratios > 1], kind="stable")[:MAX_SPEED_COUNT]]
        return AnomalyMotion.model_construct(
            shape=self._speeds.shape,
            speeds=[
                (row, column, bin_index, round(float(self._speeds[row, column, bin_index]), 1))
                for row, column, bin_index in indices.tolist()
            ],
            direction_fractions=self._direction_fractions.round(4).tolist(),
            score=round(score, 2),
        ).model_dump_json()
