"""Motion estimation: from frames, through optical flow, to HMOFP in pixels per second."""

import math
from collections.abc import Sequence
from typing import Annotated

import cv2
import numpy as np
from pydantic import Field

from stillwatch.vision.crowd import tuning
from stillwatch.vision.crowd.flow import Pyramid, build_pyramid, compute_horn_schunck_flow
from stillwatch.vision.crowd.hmofp import compute_bisectors, compute_hmofp
from stillwatch.vision.crowd.light_compensation import LightCompensator
from stillwatch.vision.crowd.motion_mask import FrameLayers, MotionMask
from stillwatch.vision.crowd.moving_objects import count_moving_objects, remove_strongest_objects
from stillwatch.vision.geometry import Points, Size, rasterise_polygons
from stillwatch.vision.kernel import Array, Float32Array, kernel
from stillwatch.vision.schema import FrozenModel
from stillwatch.vision.view.check import View

Side = Annotated[int, Field(ge=16, le=1024, multiple_of=8)]


class MotionSettings(FrozenModel):
    """Motion estimation parameters, stored with a model. Lengths are in pixels of the working image."""

    size: tuple[Side, Side]
    light_px: int = Field(15, ge=3, le=255)
    """Side of the box filter, about a person's size, whose output is subtracted as illumination."""
    levels: int = Field(4, ge=1, le=8)
    smoothness: float = Field(12.0, gt=0)
    iterations: int = Field(6, ge=1, le=100)
    least_change: float = Field(6.0, ge=0)
    """Minimum change in grey levels at which flow is used, since flow spreads over textureless surfaces."""
    patch_px: int = Field(8, ge=4, le=16, multiple_of=4)
    bins: int = Field(8, ge=4, le=36)

    @classmethod
    def from_image_size(cls, size: Size) -> "MotionSettings":
        """Return the default settings for source images of `size`."""
        scale = math.sqrt(tuning.WORKING_AREA_PX / (size[0] * size[1]))
        return cls.model_validate({"size": [max(16, 8 * round(side * scale / 8)) for side in size]})

    @property
    def grid_shape(self) -> tuple[int, int]:
        """Number of rows and columns of patches."""
        cell_px = self.patch_px // 2
        return self.size[1] // cell_px - 1, self.size[0] // cell_px - 1


class MotionEstimator:
    """Estimator of the motion between consecutive views. If `is_quiet`, isolated moving objects are excluded."""

    def __init__(
        self, settings: MotionSettings, ignored_polygons: Sequence[Points] = (), is_quiet: bool = False
    ) -> None:
        self._is_quiet = is_quiet
        mask_size = (settings.size[0] // 2, settings.size[1] // 2)
        self._watched_mask = rasterise_polygons(ignored_polygons, mask_size) == 0 if ignored_polygons else None
        self._settings = settings
        self._bisectors = compute_bisectors(settings.bins)
        self._zero_patches = np.zeros((*settings.grid_shape, settings.bins), np.float32)
        self.mask = MotionMask(settings.size, settings.light_px, settings.least_change)
        self._light_compensator = LightCompensator()
        self._layers: FrameLayers | None = None
        self._pyramid: Pyramid = ()
        self._patches = self._zero_patches

    def measure_motion(self, view: View) -> Float32Array:
        """Return the persistent speed of each patch and direction in `view`, as float32 (rows, columns, bins)."""
        settings = self._settings
        previous_layers = self._layers
        previous_pyramid = self._pyramid
        previous_patches = self._patches
        layers = self.mask.split_layers(view)
        self._layers = layers
        self._pyramid = ()
        self._patches = self._zero_patches
        self._light_compensator.update(layers.light, view)
        if view.elapsed_s is None or previous_layers is None:
            return self._zero_patches
        change_mask = self.mask.compute_mask(previous_layers, layers, view)
        if change_mask is None:
            return self._zero_patches
        if self._watched_mask is not None:
            change_mask = change_mask & self._watched_mask
            if not change_mask.any():
                return self._zero_patches
        if self._is_quiet and count_moving_objects(change_mask) <= tuning.MAX_ISOLATED_OBJECT_COUNT:
            return self._zero_patches
        self._pyramid = self._build_pyramid(layers)
        if not previous_pyramid:
            previous_pyramid = self._build_pyramid(previous_layers)
        smoothness = max(settings.smoothness, tuning.NOISE_SMOOTHNESS_FACTOR * view.noise_sigma * view.gain)
        top, bottom = _find_changed_rows(change_mask)
        flow = compute_horn_schunck_flow(previous_pyramid, self._pyramid, smoothness, settings.iterations, top, bottom)
        # Downsampling averages swinging limbs, which reach twice the walking speed, into the body.
        velocities = _compute_velocities(cv2.pyrDown(flow[0]), cv2.pyrDown(flow[1]), change_mask, view.elapsed_s)
        self._patches = compute_hmofp(velocities, settings.patch_px // 2, self._bisectors)
        persistent_patches = _suppress_transients(self._patches, previous_patches)
        return remove_strongest_objects(persistent_patches) if self._is_quiet else persistent_patches

    def _build_pyramid(self, layers: FrameLayers) -> Pyramid:
        return build_pyramid(self._light_compensator.compensate_contrast(layers.detail), self._settings.levels)


@kernel
def _find_changed_rows(change_mask: Array) -> tuple[int, int]:
    """Return the working image's row range that covers the half-size, non-empty `change_mask`, plus `MARGIN_PX`."""
    top = 0
    bottom = len(change_mask)
    while not change_mask[top].any():
        top += 1
    while not change_mask[bottom - 1].any():
        bottom -= 1
    return max(2 * top - tuning.MARGIN_PX, 0), 2 * bottom + tuning.MARGIN_PX


@kernel
def _compute_velocities(flow_x: Array, flow_y: Array, change_mask: Array, elapsed_s: float) -> Float32Array:
    """Return float32 (2, height, width): the flow in pixels per second within `change_mask`, and 0 elsewhere."""
    velocities = np.empty((2, change_mask.shape[0], change_mask.shape[1]), np.float32)
    rate = np.float32(1 / elapsed_s)
    for axis, displacements in enumerate((flow_x.ravel(), flow_y.ravel())):
        output = velocities[axis].ravel()
        flat_mask = change_mask.ravel()
        for i in range(output.size):
            output[i] = displacements[i] * rate if flat_mask[i] else 0
    return velocities


@kernel
def _suppress_transients(patches: Float32Array, previous_patches: Float32Array) -> Float32Array:
    """Return `patches` with each speed capped at the maximum of the adjacent patches and bins in `previous_patches`.

    Real motion persists between frames, whereas decoding artefacts do not.
    """
    row_count, column_count, bin_count = patches.shape
    persistent_patches = np.zeros_like(patches)
    for row in range(row_count):
        for column in range(column_count):
            for bin_index in range(bin_count):
                if patches[row, column, bin_index] == 0:
                    continue
                lower_bin = (bin_index - 1) % bin_count
                upper_bin = (bin_index + 1) % bin_count
                max_speed = np.float32(0)
                for y in range(max(row - 1, 0), min(row + 2, row_count)):
                    for x in range(max(column - 1, 0), min(column + 2, column_count)):
                        max_speed = max(
                            max_speed,
                            previous_patches[y, x, lower_bin],
                            previous_patches[y, x, bin_index],
                            previous_patches[y, x, upper_bin],
                        )
                persistent_patches[row, column, bin_index] = min(patches[row, column, bin_index], max_speed)
    return persistent_patches
