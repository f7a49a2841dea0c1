"""Measurements, the tracker's input from the detector, the HOG-SVM and the blob extractor."""

from typing import NamedTuple

import cv2
import numpy as np

from stillwatch.vision.background.foreground import Foreground
from stillwatch.vision.detection import tuning
from stillwatch.vision.detection.colour import HISTOGRAM_BIN_COUNT, compute_colour_histograms
from stillwatch.vision.detection.requests import ANIMAL, Detection, DetectionRequest
from stillwatch.vision.geometry import Xyxy, get_longest_side, to_slices, translate_box
from stillwatch.vision.kernel import Float32Array
from stillwatch.vision.kinds import LABELS, Label

NO_COLOURS = np.zeros(2 * HISTOGRAM_BIN_COUNT, np.float32)


class Measurement(NamedTuple):
    """One object in one frame, with its box in pixels of the working image."""

    box: Xyxy
    label: Label | None = None
    """None for a foreground blob."""
    evidence: float = 1.0
    """Log-odds in favour of `label`."""
    colours: Float32Array = NO_COLOURS
    """Appearance descriptor, from `compute_colour_histograms`."""
    clutter: float = 0.0
    """Fraction of the surrounding area that is non-person foreground. High on part of a car or of a tree."""
    margin: float = 0.0
    """The detector's margin over its threshold."""
    is_truncated: bool = False
    """True if the object may continue beyond the detector's crop."""
    is_foreground: bool = True
    """False if the content of `box` matches the background model."""


def measure_detection(detection: Detection, request: DetectionRequest, foreground: Foreground) -> Measurement:
    """Return the measurement for a `detection` of the pretrained detector, in the frame of `foreground`."""
    left, top, right, bottom = detection.box
    colours = np.empty(2 * HISTOGRAM_BIN_COUNT, np.float32)
    figure = np.array([(left + right) / 2, bottom, bottom - top], np.float32)
    # The foreground only weights the samples, since the background may still contain this object.
    compute_colour_histograms(
        *foreground.planes, foreground.mask, tuning.BACKGROUND_WEIGHT, foreground.gain, figure, colours
    )
    is_foreground = foreground.contains_object(detection.box)
    margin = detection.margin
    if is_foreground and (detection.group == ANIMAL or get_longest_side(detection.box) > request.size[1] / 3):
        margin += tuning.FOREGROUND_MARGINS[detection.group]
    evidence = max(margin + tuning.THRESHOLD_EVIDENCE, 0.0)
    if request.quarter_turns and detection.group == ANIMAL:
        evidence = 0.0  # A rotated upright person is often misclassified as an animal.
    input_px = get_longest_side(detection.box) * max(request.input_size) / get_longest_side(request.crop)
    evidence *= min(input_px / tuning.FULL_EVIDENCE_SIZES_PX[detection.group], 1) ** 2
    box = detection.box
    if request.quarter_turns and is_foreground:
        box = _crop_to_foreground(box, foreground)
    return Measurement(
        box=box,
        label=LABELS[detection.group],
        evidence=min(evidence, tuning.MAX_EVIDENCE),
        colours=colours,
        margin=margin,
        is_truncated=detection.is_truncated,
        is_foreground=is_foreground,
    )


def _crop_to_foreground(box: Xyxy, foreground: Foreground) -> Xyxy:
    """Return the bounds of the foreground in `box`. A box from a rotated input often extends along the floor."""
    rows, columns = to_slices(box)
    x, y, width, height = cv2.boundingRect((foreground.mask[rows, columns] > 127).view(np.uint8))
    if min(width, height) <= 2:
        return box
    return translate_box((x, y, x + width, y + height), (float(columns.start), float(rows.start)))
