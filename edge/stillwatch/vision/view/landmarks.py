"""Reference views, and the landmark patches by which a frame is aligned with them under any illumination."""

from typing import NamedTuple

import cv2
import numpy as np

from stillwatch.vision.frame import VIDEO_BLACK
from stillwatch.vision.kernel import Array, Float32Array, UInt8Array, kernel
from stillwatch.vision.view import tuning

THUMBNAIL_SIZE = (160, 120)
"""Size of the images that the view check processes, for any aspect ratio of the camera."""
UNKNOWN_LUMA = 0
"""Value of the pixels of a reference view that a privacy mask has blanked."""

_PATCH_Y, _PATCH_X = np.mgrid[: tuning.PATCH_PX, : tuning.PATCH_PX].reshape(2, -1)
_PLANE_BASIS = (
    np.linalg.qr(np.column_stack([np.ones(tuning.PATCH_PX**2), _PATCH_X, _PATCH_Y]))[0].T.astype(np.float32).copy()
)
"""Orthonormal basis (3, patch pixels) of linear brightness ramps, which are due to illumination and not texture."""


class Match(NamedTuple):
    """Result of aligning an image with a reference view."""

    offset: tuple[float, float]
    """Translation (x, y) of the scene in the image, in thumbnail pixels."""
    matched_fraction: float
    """Fraction of landmarks whose correlation exceeds `MATCH_CORRELATION`."""
    detailed_fraction: float
    """Fraction of landmarks that retain their contrast, whether or not they match."""
    similar_fraction: float
    """Fraction of landmarks above `SIMILAR_CORRELATION`. It stays high under new illumination, but not a cover."""


def mark_unknown_pixels(image: UInt8Array, mask: UInt8Array | None = None) -> UInt8Array:
    """Return a copy of `image` that is `UNKNOWN_LUMA` where `mask` is nonzero, and nowhere else."""
    marked_image: UInt8Array = np.maximum(image, UNKNOWN_LUMA + 1)
    if mask is not None:
        marked_image[mask > 0] = UNKNOWN_LUMA
    return marked_image


class ReferenceView:
    """Thumbnail `image` of the scene, and its landmarks: the strongest corner in each cell of a grid.

    The grid distributes the landmarks over the view. No landmark touches a pixel that is `UNKNOWN_LUMA`.
    """

    def __init__(self, image: UInt8Array) -> None:
        self.image = image
        luma = image.astype(np.float32)
        self.unknown_mask: Array = image == UNKNOWN_LUMA
        self._dilated_unknown_mask = _dilate_mask(self.unknown_mask, 1)
        strength = cv2.cornerMinEigenVal(cv2.blur(luma, (3, 3)), tuning.PATCH_PX // 2)
        strength[_dilate_mask(self._dilated_unknown_mask, tuning.PATCH_PX // 2)] = -1
        corners = _find_corners(strength)
        gradients = (cv2.Sobel(luma, cv2.CV_32F, *order, ksize=1, scale=0.5) for order in ((1, 0), (0, 1)))
        pixel_indices = (corners[:, 1:] + _PATCH_Y) * THUMBNAIL_SIZE[0] + corners[:, :1] + _PATCH_X
        patches = np.stack([plane.take(pixel_indices) for plane in (luma, *gradients)], axis=1)
        textures = patches - patches @ _PLANE_BASIS.T @ _PLANE_BASIS
        is_valid = textures[:, 0].std(axis=1) >= tuning.MIN_CONTRAST
        is_valid &= ~self._dilated_unknown_mask.take(pixel_indices).any(axis=1)
        self._corners = corners[is_valid]
        patches = patches[is_valid]
        textures = textures[is_valid]
        brightness = np.maximum(patches[:, 0].mean(axis=1) - VIDEO_BLACK, VIDEO_BLACK)
        self._contrasts = textures[:, 0].std(axis=1) / brightness
        # Least squares for: patch = a * template + b * x gradient + c * y gradient.
        solvers = np.linalg.inv(textures @ textures.transpose(0, 2, 1) + np.eye(3)) @ textures
        templates = textures[:, :1] / np.linalg.norm(textures[:, :1], axis=2, keepdims=True)
        self._filters = np.concatenate([templates, solvers], axis=1).astype(np.float32)

    def __len__(self) -> int:
        return len(self._corners)

    def match_locally(self, image: UInt8Array, offset: tuple[float, float]) -> Match:
        """Align `image` by the median Lucas-Kanade displacement, from an initial `offset` accurate to about 2 px."""
        offset_x, offset_y, *fractions = _align_landmarks(
            image, self._corners, self._filters, self._contrasts, _PLANE_BASIS, *offset
        )
        return Match((offset_x, offset_y), *fractions)

    def match_globally(self, image: UInt8Array) -> Match:
        """Align `image` without an initial offset, by phase correlation followed by `match_locally`."""
        gradients = [_compute_gradient(self.image), _compute_gradient(image)]
        for gradient in gradients:
            gradient[self._dilated_unknown_mask] = 0
        window = cv2.createHanningWindow(THUMBNAIL_SIZE, cv2.CV_32F)
        offset_x, offset_y = cv2.phaseCorrelate(gradients[0], gradients[1], window)[0]
        return self.match_locally(image, (offset_x, offset_y))

    def flatten_unknown_pixels(self, image: UInt8Array) -> UInt8Array:
        """Return `image` with the pixels in `unknown_mask` set to the mean of its other pixels."""
        mean = cv2.mean(image, (~self.unknown_mask).view(np.uint8))[0]
        return np.where(self.unknown_mask, np.uint8(round(mean)), image)

    def fill_unknown_pixels(self, image: UInt8Array) -> UInt8Array:
        """Return the reference image with its unknown pixels copied from `image`, scaled to the same exposure."""
        known_mask = (~self.unknown_mask).view(np.uint8)
        reference_level = max(cv2.mean(self.image, known_mask)[0] - VIDEO_BLACK, 1)
        image_level = max(cv2.mean(image, known_mask)[0] - VIDEO_BLACK, 1)
        scaled_image = (image - VIDEO_BLACK) * reference_level / image_level + VIDEO_BLACK
        return np.where(self.unknown_mask, np.clip(scaled_image, UNKNOWN_LUMA + 1, 255).astype(np.uint8), self.image)


def _dilate_mask(mask: Array, radius_px: int) -> Array:
    return np.asarray(cv2.dilate(mask.view(np.uint8), np.ones((2 * radius_px + 1,) * 2, np.uint8)) > 0)


def _compute_gradient(image: UInt8Array) -> Array:
    """Return the square root of the morphological gradient of `image`, as float32."""
    return np.sqrt(cv2.morphologyEx(image, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)).astype(np.float32))


@kernel
def _find_corners(strength: Array) -> Array:
    """Return the (left, top) of the patch with the highest corner `strength` in each grid cell."""
    corners, max_strengths = (
        np.zeros((tuning.GRID_ROW_COUNT * tuning.GRID_COLUMN_COUNT, 2), np.int64),
        np.full(tuning.GRID_ROW_COUNT * tuning.GRID_COLUMN_COUNT, -1e9, np.float32),
    )
    width, height = (
        THUMBNAIL_SIZE[0] - tuning.PATCH_PX - 2 * tuning.BORDER_PX,
        THUMBNAIL_SIZE[1] - tuning.PATCH_PX - 2 * tuning.BORDER_PX,
    )
    for y in range(height):
        for x in range(width):
            cell = (
                y * tuning.GRID_ROW_COUNT // height * tuning.GRID_COLUMN_COUNT + x * tuning.GRID_COLUMN_COUNT // width
            )
            value = strength[y + tuning.BORDER_PX + tuning.PATCH_PX // 2, x + tuning.BORDER_PX + tuning.PATCH_PX // 2]
            if value > max_strengths[cell]:
                max_strengths[cell], corners[cell, 0], corners[cell, 1] = (
                    value,
                    x + tuning.BORDER_PX,
                    y + tuning.BORDER_PX,
                )
    return corners


@kernel
def _align_landmarks(
    image: UInt8Array,
    corners: Array,
    filters: Float32Array,
    contrasts: Float32Array,
    plane_basis: Float32Array,
    offset_x: float,
    offset_y: float,
) -> tuple[float, float, float, float, float]:
    """Refine (`offset_x`, `offset_y`) by Lucas-Kanade, and return it with the three fractions of `Match`."""
    patch, displacements = (
        np.empty(tuning.PATCH_PX * tuning.PATCH_PX, np.float32),
        np.empty((2, len(corners)), np.float32),
    )
    matched_count = detailed_count = similar_count = 0
    for _ in range(tuning.MAX_ITERATION_COUNT):
        matched_count = detailed_count = similar_count = 0
        for index in range(len(corners)):
            if not _sample_patch(image, corners[index, 0] + offset_x, corners[index, 1] + offset_y, patch):
                continue
            mean = patch.mean()
            for i in range(patch.size):
                patch[i] -= mean
            energy = max(
                _compute_dot_product(patch, patch)
                - _compute_dot_product(patch, plane_basis[1]) ** 2
                - _compute_dot_product(patch, plane_basis[2]) ** 2,
                1.0,
            )
            correlation = abs(_compute_dot_product(patch, filters[index, 0])) / np.sqrt(energy)
            if np.sqrt(energy) / tuning.PATCH_PX < tuning.MIN_CONTRAST_RATIO * contrasts[index] * max(
                mean - VIDEO_BLACK, 2
            ):
                continue
            detailed_count += 1
            matched_count += correlation > tuning.MATCH_CORRELATION
            scale = _compute_dot_product(patch, filters[index, 1])
            if correlation > tuning.SIMILAR_CORRELATION and abs(scale) > 1e-3:
                displacements[0, similar_count] = -_compute_dot_product(patch, filters[index, 2]) / scale
                displacements[1, similar_count] = -_compute_dot_product(patch, filters[index, 3]) / scale
                similar_count += 1
        if similar_count < 4:
            break
        step_x, step_y = (
            float(np.median(displacements[0, :similar_count])),
            float(np.median(displacements[1, :similar_count])),
        )
        offset_x, offset_y = offset_x + min(max(step_x, -1.0), 1.0), offset_y + min(max(step_y, -1.0), 1.0)
        if abs(step_x) + abs(step_y) < 0.05:
            break
    landmark_count = max(len(corners), 1)
    return (
        offset_x,
        offset_y,
        matched_count / landmark_count,
        detailed_count / landmark_count,
        similar_count / landmark_count,
    )


@kernel
def _sample_patch(image: UInt8Array, x: float, y: float, patch: Float32Array) -> bool:
    """Fill `patch` by bilinear sampling from the top left (`x`, `y`). Return False if it is outside `image`."""
    if not (0 <= x < image.shape[1] - tuning.PATCH_PX and 0 <= y < image.shape[0] - tuning.PATCH_PX):
        return False
    f32, left, top = np.float32, int(x), int(y)
    weight_x, weight_y = f32(x - left), f32(y - top)
    for row in range(tuning.PATCH_PX):
        upper_row, lower_row, patch_row = (
            image[top + row, left:],
            image[top + row + 1, left:],
            patch[row * tuning.PATCH_PX :],
        )
        for i in range(tuning.PATCH_PX):
            upper_value = f32(upper_row[i]) + weight_x * (f32(upper_row[i + 1]) - f32(upper_row[i]))
            patch_row[i] = upper_value + weight_y * (
                f32(lower_row[i]) + weight_x * (f32(lower_row[i + 1]) - f32(lower_row[i])) - upper_value
            )
    return True


@kernel
def _compute_dot_product(vector: Float32Array, other_vector: Float32Array) -> float:
    total = np.float32(0)
    for i in range(vector.size):
        total += vector[i] * other_vector[i]
    return float(total)
