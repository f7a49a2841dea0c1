"""Extraction of foreground blobs that match no track, as candidates for detection requests."""

from collections.abc import Sequence

import cv2
import numpy as np

from stillwatch.vision.background.foreground import Foreground
from stillwatch.vision.detection import tuning
from stillwatch.vision.detection.detections import Measurement
from stillwatch.vision.geometry import (
    Region,
    Xyxy,
    compute_area,
    compute_overlap_ratio,
    expand_box,
    get_longest_side,
    to_slices,
)

_DILATION_KERNEL = np.ones((3, 3), np.uint8)


def find_blobs(
    foreground: Foreground, explained_boxes: Sequence[Xyxy], people: Sequence[Measurement], ignored_region: Region
) -> list[Measurement]:
    """Return unlabelled measurements for the HOG-SVM's `people` and the largest blobs of `foreground.mask`.

    Blobs exclude the pixels of `explained_boxes`. Boxes whose foot point is in `ignored_region` are dropped.
    """
    mask = foreground.mask
    size = mask.shape[1], mask.shape[0]
    boxes = [person.box for person in people]
    known_boxes = [expand_box(box, 0.08 * get_longest_side(box) + 1) for box in (*explained_boxes, *boxes)]
    half_mask = cv2.resize(mask, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    half_mask = np.asarray(cv2.threshold(half_mask, 100, 1, cv2.THRESH_BINARY)[1])
    for left, top, right, bottom in known_boxes:
        half_mask[to_slices((left / 2, top / 2, right / 2, bottom / 2))] = 0
    blobs = []
    if cv2.countNonZero(half_mask) >= tuning.MIN_BLOB_PX:
        dilated_mask = cv2.dilate(half_mask, _DILATION_KERNEL)
        contours, _ = cv2.findContours(dilated_mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        for contour in contours:
            x, y, width, height = cv2.boundingRect(contour)
            if (width - 1) * (height - 1) > tuning.MIN_BLOB_PX:
                box = 2.0 * x + 1, 2.0 * y + 1, 2.0 * (x + width) - 1, 2.0 * (y + height) - 1
                blobs.append((cv2.countNonZero(half_mask[y : y + height, x : x + width]), box))
    boxes += [
        box
        for pixel_count, box in sorted(blobs, reverse=True)
        if pixel_count >= tuning.MIN_BLOB_PX and not _is_appendage(box, 4 * pixel_count, known_boxes)
    ]
    boxes = [box for box in boxes if not ignored_region.contains_point((box[0] + box[2]) / 2, box[3], size)]
    return [
        Measurement(box, is_foreground=foreground.contains_object(expand_box(box, 1.0)))
        for box in boxes[: tuning.MAX_BLOB_COUNT]
    ]


def _is_appendage(box: Xyxy, area_px: float, known_boxes: Sequence[Xyxy]) -> bool:
    """Return True if the blob at `box` touches a much larger box of `known_boxes`, as a limb or a shadow does."""
    return any(
        area_px < tuning.APPENDAGE_FRACTION * compute_area(known_box)
        and compute_overlap_ratio(expand_box(box, 2.0), known_box)
        for known_box in known_boxes
    )
