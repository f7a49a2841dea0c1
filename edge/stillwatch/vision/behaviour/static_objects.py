"""Detection of static objects: new, stationary foreground blobs of a portable size."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from stillwatch.vision.background.foreground import Foreground, compute_outline_ratio
from stillwatch.vision.background.lighting import BLACK_LEVEL
from stillwatch.vision.behaviour import tuning
from stillwatch.vision.geometry import Xyxy, compute_iou, expand_box, get_longest_side, to_slices, translate_box
from stillwatch.vision.kernel import Array


@dataclass(eq=False)
class StaticObject:
    """Static object, with its `pixels` and the `background` that they occlude, both at the standard exposure."""

    box: Xyxy
    person_height_px: float
    """Height of a person at the object's position."""
    still_since_s: float
    mask: Array
    pixels: Array
    background: Array
    outline_fraction: float
    """Result of `compute_outline_ratio` for the object."""
    is_bag: bool
    """True if the object overlaps a bag detection."""

    @property
    def base_point(self) -> tuple[float, float]:
        """Center of the bottom edge of `box`."""
        return (self.box[0] + self.box[2]) / 2, self.box[3]

    def estimate_ground_point(self, foot_y: float) -> tuple[float, float]:
        """Return the plausible ground point under the object whose y is nearest to a person's `foot_y`.

        The object may lie on a bench or be partly occluded, so the ground can be below the bottom edge of `box`.
        """
        center_x, bottom = self.base_point
        return center_x, max(min(foot_y, self.box[1] + tuning.OBJECT_SIDE_RANGE[1] * self.person_height_px), bottom)

    def is_present(self, foreground: Foreground) -> bool:
        """Return True if the current luma under `mask` is closer to `pixels` than to `background`."""
        luma = foreground.planes[0][to_slices(self.box)][self.mask] * foreground.gain
        return bool(np.abs(luma - self.pixels).mean() < np.abs(luma - self.background).mean())


def find_static_objects(
    foreground: Foreground,
    excluded_boxes: Sequence[Xyxy],
    estimate_person_height: Callable[[float, float], float],
    bag_boxes: Sequence[Xyxy],
    time_s: float,
) -> Iterator[StaticObject]:
    """Yield the static objects outside `excluded_boxes`.

    `estimate_person_height` maps a foot point (x, y) to a person's height in pixels.
    """
    static_mask = foreground.still_s >= tuning.STILL_S
    for box in excluded_boxes:
        static_mask[to_slices(box)] = False
    if np.count_nonzero(static_mask) < tuning.MIN_AREA_PX:
        return
    static_mask &= foreground.mask > tuning.FOREGROUND_THRESHOLD
    contours = cv2.findContours(static_mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    search_count = 0
    for x, y, width, height in sorted(map(cv2.boundingRect, contours), key=lambda xywh: -xywh[2] * xywh[3]):
        if search_count == tuning.MAX_SEARCH_COUNT or width * height < tuning.MIN_AREA_PX:
            return
        seed_box = (x, y, x + width, y + height)
        person_height_px = estimate_person_height(x + width / 2, float(y + height))
        if (
            get_longest_side(seed_box) <= tuning.OBJECT_SIDE_RANGE[1] * person_height_px
            and 2 * width * height >= tuning.MIN_RELATIVE_AREA * person_height_px**2
        ):
            search_count += 1
            if static_object := _extract_object(foreground, seed_box, person_height_px, bag_boxes, time_s):
                yield static_object


def _extract_object(
    foreground: Foreground, seed_box: Xyxy, person_height_px: float, bag_boxes: Sequence[Xyxy], time_s: float
) -> StaticObject | None:
    """Return the object that contains the static foreground in `seed_box`, or None.

    An object is an entire foreground blob, which excludes the stationary leg of a seated person. A blob that matches
    one of `bag_boxes` skips the contrast and clutter tests, but must still not be the ghost of a removed bag.
    """
    min_side_px = tuning.OBJECT_SIDE_RANGE[0] * person_height_px
    max_side_px = tuning.OBJECT_SIDE_RANGE[1] * person_height_px
    seed_short_side_px = min(seed_box[2] - seed_box[0], seed_box[3] - seed_box[1])
    rows, columns = to_slices(expand_box(seed_box, max_side_px - seed_short_side_px + 2))
    search_mask = (foreground.mask[rows, columns] > tuning.FOREGROUND_THRESHOLD).view(np.uint8)
    # Closing prevents a strap, or a part with the colour of the ground, from splitting an object.
    closing_element = np.ones((max(int(min_side_px), 2) | 1,) * 2, np.uint8)
    _, labels, stats, _ = cv2.connectedComponentsWithStats(
        cv2.morphologyEx(search_mask, cv2.MORPH_CLOSE, closing_element)
    )
    seed_labels = labels[to_slices(translate_box(seed_box, (-columns.start, -rows.start)))].astype(int)
    label = np.bincount(seed_labels[seed_labels > 0]).argmax()
    x, y, width, height, area = stats[label].astype(float).tolist()
    box = columns.start + x, rows.start + y, columns.start + x + width, rows.start + y + height
    has_valid_size = min_side_px <= min(width, height) and max(width, height) <= max_side_px
    is_inside_window = min(x, y) > 0 and x + width < search_mask.shape[1] and y + height < len(search_mask)
    min_area = max(
        tuning.MIN_AREA_PX, tuning.MIN_RELATIVE_AREA * person_height_px**2, tuning.MIN_FILL_RATIO * width * height
    )
    if not (has_valid_size and is_inside_window and area >= min_area):
        return None
    object_mask = labels[to_slices((x, y, x + width, y + height))] == label
    box_slices = to_slices(box)
    confident_mask = object_mask & (foreground.mask[box_slices] > tuning.FOREGROUND_THRESHOLD)
    still_durations_s = foreground.still_s[box_slices][confident_mask]
    # Use a high quantile: the owner's legs occluded some pixels for longer, and a soft bag may continue to deform.
    still_duration_s = float(np.sort(still_durations_s)[int(0.85 * len(still_durations_s))])
    if still_duration_s < tuning.STILL_S:
        return None
    is_bag = any(compute_iou(box, bag_box) > 1 / 3 for bag_box in bag_boxes)
    if not (is_bag or _is_salient(foreground, box, object_mask, person_height_px)):
        return None
    if not _is_opaque(foreground, box, object_mask):
        return None
    # Exclude moving pixels, since an adjacent raindrop or snowflake would add to the outline.
    stationary_mask = foreground.mask * (foreground.still_s > 0)
    outline_fraction = compute_outline_ratio(foreground.planes[0], foreground.background, stationary_mask, box)
    if outline_fraction < tuning.MIN_OUTLINE_FRACTIONS[0]:
        return None
    return StaticObject(
        box=box,
        person_height_px=person_height_px,
        still_since_s=time_s - still_duration_s,
        mask=object_mask,
        pixels=foreground.planes[0][box_slices][object_mask].astype(np.float32) * foreground.gain,
        background=foreground.get_expected_luma(box_slices)[object_mask] * foreground.gain,
        outline_fraction=outline_fraction,
        is_bag=is_bag,
    )


def _is_salient(foreground: Foreground, box: Xyxy, object_mask: Array, person_height_px: float) -> bool:
    """Return True if the blob has `MIN_CONTRAST` and is not one of many static patches, which indicate a ghost."""
    surround_slices = to_slices(expand_box(box, 0.2 * person_height_px))
    box_slices = to_slices(box)
    static_mask = foreground.still_s[surround_slices] >= tuning.STILL_S
    if np.count_nonzero(static_mask) > (1 + tuning.MAX_CLUTTER_RATIO) * np.count_nonzero(object_mask):
        return False
    luma = foreground.planes[0][box_slices][object_mask]
    luma_contrast = np.median(np.abs(luma - foreground.get_expected_luma(box_slices)[object_mask]))
    chroma_contrast = sum(
        abs(plane[box_slices][object_mask].mean() - np.median(plane[surround_slices]))
        for plane in foreground.planes[1:]
    )
    return bool(max(luma_contrast, 2 * chroma_contrast) * foreground.gain >= tuning.MIN_CONTRAST)


def _is_opaque(foreground: Foreground, box: Xyxy, object_mask: Array) -> bool:
    """Return True if the blob occludes the background texture, which a lighting change only scales."""
    interior_mask = cv2.erode(object_mask.view(np.uint8), np.ones((3, 3), np.uint8), borderValue=0).view(bool)
    luma = foreground.planes[0][to_slices(box)][interior_mask]
    background = foreground.background[to_slices(box)][interior_mask]
    if len(luma) < 8:
        return True
    scaled_background = (
        (background - BLACK_LEVEL) * (luma.mean() - BLACK_LEVEL) / max(background.mean() - BLACK_LEVEL, 1)
    )
    texture_std = scaled_background.std()
    return bool(texture_std <= 1 or (luma - scaled_background).std() > tuning.MIN_TEXTURE_RESIDUAL_RATIO * texture_std)
