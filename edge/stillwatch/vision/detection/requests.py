"""Detection requests and responses, which let the vision package use the detector without running or awaiting it."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import cv2
import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from stillwatch.vision.detection import tuning
from stillwatch.vision.frame import Frame
from stillwatch.vision.geometry import Size, Xyxy, compute_area, compute_iou, compute_overlap_ratio
from stillwatch.vision.kernel import Array, Float32Array, UInt8Array
from stillwatch.vision.schema import FrozenModel

STRIDE_PX = 32
"""Downsampling factor of the detectors. The input's width and height must be multiples of it."""
PERSON, VEHICLE, ANIMAL, BAG = range(4)
"""Indices of the detector's class groups. All but the last are indices of `LABELS`."""


class OperatingPoint(FrozenModel):
    """The input sizes, confidence calibration and budget that suit one detector."""

    side_px: PositiveInt
    """Maximum of the input's longer side."""
    min_side_px: PositiveInt
    """Minimum of the input's longer side."""
    max_zoom: Annotated[float, Field(ge=1)]
    """Maximum enlargement of a crop."""
    threshold: Annotated[float, Field(gt=0, lt=1)]
    """Confidence at which a detection has a margin of 0."""
    margin_scale: PositiveFloat = 1.0
    """Factor on log-odds, for a detector whose confidences span a narrow range."""
    bias_px: float = 0.0
    """Mean offset of the detector's boxes in both x and y, in input pixels."""
    budget_px_s: PositiveFloat
    """Mean number of input pixels per second that one camera may request."""


@dataclass(frozen=True, eq=False)
class DetectionRequest:
    """A request to run the detector on `crop`, which is in the pixels of `frame` resized to `size`."""

    frame: Frame
    crop: Xyxy
    size: Size
    input_size: Size
    """Size of the detector's input, before rotation."""
    operating_point: OperatingPoint
    urgency: int = 0
    """Priority: 2 for a new object in an alerting zone, 1 for a new object elsewhere, and 0 for an existing track."""
    quarter_turns: int = 0
    """Counterclockwise rotation of the input. Detectors are trained on upright subjects."""
    is_compressed: bool = False
    """True if `input_size` scales the crop down vertically, which gives a car from above its street proportions."""

    def render_input(self) -> UInt8Array:
        """Return the detector's input as BGR, brightened if it is underexposed."""
        box = np.multiply(self.crop, np.tile(np.divide(self.frame.size, self.size), 2))
        image = self.frame.crop_bgr(tuple(box.tolist()), self.input_size)
        gain = min(tuning.MIN_INPUT_LEVEL / max(*cv2.mean(image), 1), tuning.MAX_INPUT_GAIN)
        if gain > 1:
            image = np.asarray(cv2.convertScaleAbs(image, alpha=gain))
        return np.ascontiguousarray(np.rot90(image, self.quarter_turns))


class DetectionResponse(NamedTuple):
    """The detector's output for `request`. Each row is an xyxy box in input fractions and one confidence per group."""

    request: DetectionRequest
    rows: Float32Array


class Detection(NamedTuple):
    """One detected object, with its box in the pixels of the request's `size`."""

    box: Xyxy
    group: int
    margin: float
    """Scaled log-odds of the confidence, relative to the detector's threshold."""
    is_truncated: bool
    """True if `box` touches a side of the crop that is not a side of the image."""


def parse_detections(response: DetectionResponse) -> list[Detection]:
    """Return the detections in `response` after non-maximum suppression, by descending margin.

    In that order, a person has a bonus of `PERSON_PREFERENCE`.
    """
    request = response.request
    operating_point = request.operating_point
    threshold_odds = operating_point.threshold / (1 - operating_point.threshold)
    min_odds = threshold_odds * np.exp(tuning.MIN_DETECTOR_MARGIN / operating_point.margin_scale)
    indices, groups = np.nonzero(response.rows[:, 4:] > min_odds / (1 + min_odds))
    if request.is_compressed:
        # Compression distorts the other classes.
        indices, groups = indices[groups == VEHICLE], groups[groups == VEHICLE]
    confidences = response.rows[indices, 4 + groups].clip(max=1 - 1e-6)
    margins = operating_point.margin_scale * np.log(confidences / (1 - confidences) / threshold_odds)
    fractions = _undo_rotation(response.rows[indices, :4].astype(float), request.quarter_turns)
    left, top, right, bottom = request.crop
    crop_size = np.array([right - left, bottom - top] * 2)
    bias_fractions = operating_point.bias_px / np.tile(request.input_size, 2)
    boxes = (fractions - bias_fractions).clip(0, 1) * crop_size + (left, top) * 2
    is_inner_side = np.array([left > 1, top > 1, right < request.size[0] - 1, bottom < request.size[1] - 1])
    truncated_side_counts = (is_inner_side & (np.abs(fractions - (0, 0, 1, 1)) < tuning.TRUNCATION_MARGIN)).sum(axis=1)
    boxes_xywh = np.column_stack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
    detections: list[Detection] = []
    nms_indices = cv2.dnn.NMSBoxesBatched(boxes_xywh.tolist(), confidences.tolist(), groups.tolist(), 0, tuning.NMS_IOU)
    for index in sorted(
        nms_indices, key=lambda index: (groups[index] != PERSON) * tuning.PERSON_PREFERENCE - margins[index]
    ):
        detection = Detection(
            box=tuple(boxes[index].tolist()),
            group=int(groups[index]),
            margin=float(margins[index]),
            is_truncated=bool(truncated_side_counts[index]),
        )
        # In a blurred crop, a detector often reports one confident box that fills it.
        is_plausible = compute_area(detection.box) >= 4 and truncated_side_counts[index] < 3
        if is_plausible and not any(_is_duplicate(detection, other) for other in detections):
            detections.append(detection)
    return detections


def _undo_rotation(boxes: Array, quarter_turns: int) -> Array:
    """Map `boxes`, in fractions of an image that was rotated counterclockwise, to the unrotated image."""
    for _ in range(quarter_turns):
        boxes = np.column_stack([1 - boxes[:, 3], boxes[:, 0], 1 - boxes[:, 1], boxes[:, 2]])
    return boxes


def _is_duplicate(detection: Detection, accepted_detection: Detection) -> bool:
    """Return True if `detection` is `accepted_detection` in another group, or a weak box inside or around it."""
    if detection.group != accepted_detection.group:
        return (
            BAG not in (detection.group, accepted_detection.group)
            and compute_iou(detection.box, accepted_detection.box) > tuning.NMS_IOU
        )
    overlap = max(
        compute_overlap_ratio(detection.box, accepted_detection.box),
        compute_overlap_ratio(accepted_detection.box, detection.box),
    )
    return overlap > tuning.NESTED_OVERLAP and detection.margin < min(accepted_detection.margin - 0.5, 1)
