"""Boxes, figures and polygons, and the conversions between them.

A figure is an upright person, described by (center x, foot y, height).
"""

from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from stillwatch.vision.kernel import Array, Float32Array, UInt8Array, jitable, kernel

Size = tuple[int, int]
"""(width, height) in pixels."""
Shift = tuple[float, float]
"""Translation (x, y) in fractions of the image, with y pointing down."""
Xyxy = tuple[float, float, float, float]
"""Box as (left, top, right, bottom) in pixels."""
Xywh = tuple[float, float, float, float]
"""Box as (left, top, width, height) in fractions of the image."""
Points = Sequence[tuple[float, float]]
"""Polygon vertices (x, y) in fractions of the image."""

PERSON_ASPECT = 0.41
"""Width-to-height ratio of an adult's box, averaged over a stride, as in pedestrian benchmarks."""

# An extent defines a box around a figure: (half-width, margin above the head, margin below the feet) in body heights.
CENTER_STRIP_EXTENT = 0.12, -0.1, -0.1
"""Extent that is inside the body in any pose."""
TORSO_EXTENT = 0.17, 0.05, 0.08
"""Extent that excludes the arms, and therefore a bag on the ground beside the person."""
BODY_EXTENT = 0.2, 0.0, 0.0
"""Extent within which one person occludes another."""
SILHOUETTE_EXTENT = 0.25, 0.0, 0.0
"""Extent that includes a full stride."""
ERASURE_EXTENT = 0.25, 0.05, 0.05
"""Extent around a known person that is excluded from background estimation."""
CUTOUT_EXTENT = 0.32, 0.0, 0.0
"""Extent that includes swinging arms, for cropping a complete person."""
FULL_BODY_EXTENT = 0.27, 0.08, 0.08
"""Extent that contains the whole body if the figure is accurate."""
PADDED_BODY_EXTENT = 0.3, 0.1, 0.1
"""Extent that contains the whole body if the track lags slightly."""
CONTEXT_EXTENT = 0.7, 0.2, 0.0
"""Extent that includes the rest of a larger object, such as a car or a tree, if the figure is part of one."""
REACH_EXTENT = 1.0, -0.1, 0.5
"""Extent that contains the ground area on which the person can put down an object."""

RASTER_SIZE = (320, 240)
"""Size of a `Region` mask. One pixel is about 0.3% of the image, which is finer than polygons are drawn."""


@jitable
def compute_figure_box(x: float, foot_y: float, height: float, extent: tuple[float, float, float]) -> Xyxy:
    """Return the box that `extent` defines around the figure (`x`, `foot_y`, `height`)."""
    return (
        x - extent[0] * height,
        foot_y - (1 + extent[1]) * height,
        x + extent[0] * height,
        foot_y + extent[2] * height,
    )


@jitable
def intersect_boxes(box: Xyxy, other_box: Xyxy) -> Xyxy:
    """Return the intersection of two boxes. If they are disjoint, its width or height is negative."""
    return max(box[0], other_box[0]), max(box[1], other_box[1]), min(box[2], other_box[2]), min(box[3], other_box[3])


@jitable
def compute_area(box: Xyxy) -> float:
    """Return the area of `box`, or 0 if its width or height is negative."""
    return max(box[2] - box[0], 0.0) * max(box[3] - box[1], 0.0)


@jitable
def compute_overlap_ratio(box: Xyxy, covering_box: Xyxy) -> float:
    """Return the fraction of the area of `box` that is inside `covering_box`."""
    if box[0] >= covering_box[2] or covering_box[0] >= box[2] or box[1] >= covering_box[3] or covering_box[1] >= box[3]:
        return 0.0
    return compute_area(intersect_boxes(box, covering_box)) / max(compute_area(box), 1e-9)


@jitable
def compute_iou(box: Xyxy, other_box: Xyxy) -> float:
    """Return the intersection over union of two boxes."""
    if box[0] >= other_box[2] or other_box[0] >= box[2]:
        return 0.0
    width = min(box[2], other_box[2]) - max(box[0], other_box[0])
    height = min(box[3], other_box[3]) - max(box[1], other_box[1])
    return (
        width * height / (compute_area(box) + compute_area(other_box) - width * height)
        if width > 0 and height > 0
        else 0.0
    )


def get_longest_side(box: Xyxy) -> float:
    """Return the larger of the width and height of `box`, which is nearly invariant when a person lies down."""
    return max(box[2] - box[0], box[3] - box[1])


def get_center(box: Xyxy) -> tuple[float, float]:
    """Return the center (x, y) of `box`."""
    return (box[0] + box[2]) / 2, (box[1] + box[3]) / 2


def translate_box(box: Xyxy, offset: tuple[float, float]) -> Xyxy:
    """Return `box` translated by `offset` (x, y)."""
    return box[0] + offset[0], box[1] + offset[1], box[2] + offset[0], box[3] + offset[1]


@kernel
def unpack_figure(figure: Float32Array) -> tuple[float, float, float]:
    """Return (x, foot y, height) as float64, so that a kernel that receives them is compiled for one signature."""
    return np.float64(figure[0]), np.float64(figure[1]), np.float64(figure[2])


def compute_bounding_box(boxes: Iterable[Xyxy]) -> Xyxy:
    """Return the smallest box that contains all `boxes`."""
    lefts, tops, rights, bottoms = zip(*boxes, strict=True)
    return min(lefts), min(tops), max(rights), max(bottoms)


def expand_box(box: Xyxy, margin: float) -> Xyxy:
    """Return `box` expanded by `margin` pixels on each side."""
    return box[0] - margin, box[1] - margin, box[2] + margin, box[3] + margin


def to_slices(box: Xyxy) -> tuple[slice, slice]:
    """Return the row and column slices that select `box` in an image."""
    return slice(max(round(box[1]), 0), max(round(box[3]), 0)), slice(max(round(box[0]), 0), max(round(box[2]), 0))


def to_xywh(box: Xyxy, size: Size) -> Xywh:
    """Return `box` clipped to an image of `size`, in fractions of that image."""
    left, top, right, bottom = (
        min(max(coordinate / side, 0.0), 1.0) for coordinate, side in zip(box, size * 2, strict=True)
    )
    return left, top, right - left, bottom - top


def shift_xywh(box: Xywh, shift: Shift) -> Xywh:
    """Return `box` translated by `shift` and clipped to the image."""
    if not any(shift):
        return box
    left = box[0] + shift[0]
    top = box[1] + shift[1]
    return to_xywh((left, top, left + box[2], top + box[3]), (1, 1))


def rasterise_polygons(polygons: Sequence[Points], size: Size) -> UInt8Array:
    """Return a mask of `size` that is 1 inside any of `polygons`, and 0 elsewhere."""
    mask = np.zeros(size[::-1], np.uint8)
    for points in polygons:
        cv2.fillPoly(mask, [((np.multiply(points, size) - 0.5) * 16).round().astype(np.int32)], 1, shift=4)
    return mask


def to_pixel_polygon(points: Points, size: Size) -> Array:
    """Return `points` as float32 (N, 2) pixel coordinates in an image of `size`.

    An edge along the image border is extruded outwards by twice the image size, since a foot point may be out of view.
    """
    vertices = []
    for (x, y), (next_x, next_y) in zip(points, [*points[1:], points[0]], strict=True):
        vertices.append((x, y))
        offset_x = _compute_border_offset(x, next_x)
        offset_y = _compute_border_offset(y, next_y)
        if offset_x or offset_y:
            vertices += [(x + offset_x, y + offset_y), (next_x + offset_x, next_y + offset_y)]
    return np.multiply(vertices, size).astype(np.float32)


def _compute_border_offset(start: float, end: float) -> int:
    """Return -2 or 2 if an edge's coordinates `start` and `end` on one axis are both near 0 or 1, and otherwise 0."""
    is_on_border = abs(start - 0.5) > 0.49 and abs(start - end) < 0.01
    return 4 * round(start) - 2 if is_on_border else 0


class Region:
    """Union of `polygons`, for point and box tests in fractions of the image."""

    def __init__(self, polygons: Sequence[Points]) -> None:
        self._mask = rasterise_polygons(polygons, RASTER_SIZE)
        self._is_empty = not polygons

    def contains_point(self, x: float, y: float, size: Size = (1, 1)) -> bool:
        """Return True if (`x`, `y`) is inside. If `size` is passed, the point is in pixels of an image of that size."""
        if self._is_empty:
            return False
        return bool(self._mask[_to_index(y / size[1], RASTER_SIZE[1]), _to_index(x / size[0], RASTER_SIZE[0])])

    def intersects_box(self, box: Xywh) -> bool:
        """Return True if any part of `box` is inside."""
        if self._is_empty:
            return False
        rows = slice(_to_index(box[1], RASTER_SIZE[1]), _to_index(box[1] + box[3], RASTER_SIZE[1]) + 1)
        columns = slice(_to_index(box[0], RASTER_SIZE[0]), _to_index(box[0] + box[2], RASTER_SIZE[0]) + 1)
        return bool(self._mask[rows, columns].any())


def _to_index(fraction: float, length: int) -> int:
    """Return the index at `fraction` of an axis of `length`, clamped to the valid range."""
    return min(max(int(fraction * length), 0), length - 1)
