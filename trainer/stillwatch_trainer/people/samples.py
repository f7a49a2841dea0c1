"""Thumbnails of the person detector's training examples, for the report."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from stillwatch.vision.background.foreground import Foreground
from stillwatch.vision.detection.hog_svm import HogSvm
from stillwatch.vision.geometry import PADDED_BODY_EXTENT, Xywh, compute_figure_box, to_xywh
from stillwatch.vision.kernel import Array, UInt8Array
from stillwatch_trainer.people.training_images import TrainingImage

MAX_SAMPLE_COUNT = 24
SAMPLE_SIZE = (40, 80)
MAX_IMAGE_COUNT = 150
"""Maximum number of real images, and of pasted ones, searched for false positives. It is enough to fill the page."""


class Sample(NamedTuple):
    """A thumbnail of `SAMPLE_SIZE`, and the box that it was cropped from."""

    box: Xywh
    bgr: UInt8Array


def select_samples(
    real_images: Sequence[TrainingImage], pasted_images: Sequence[TrainingImage], hog_svm: HogSvm
) -> tuple[list[Sample], list[Sample]]:
    """Return samples of the people in `real_images`, and of the negative windows that `hog_svm` scores highest."""
    positives = [(image.foreground, figure) for image in real_images for figure in image.people]
    negatives = [
        (image.foreground, figure)
        for images in (real_images, pasted_images)
        for image in images[:: len(images) // MAX_IMAGE_COUNT + 1]
        for figure in image.select_negatives(hog_svm.find_candidates(image.foreground))[:1]
    ]
    stride = len(positives) // MAX_SAMPLE_COUNT + 1
    positive_samples = [_crop_sample(foreground, figure) for foreground, figure in positives[::stride]]
    negative_samples = [_crop_sample(foreground, figure) for foreground, figure in negatives[:MAX_SAMPLE_COUNT]]
    return positive_samples, negative_samples


def _crop_sample(foreground: Foreground, figure: Array) -> Sample:
    x, foot_y, height = figure.tolist()
    luma, cb, cr = foreground.planes
    left, top, right, bottom = compute_figure_box(x, foot_y, height, PADDED_BODY_EXTENT)
    scale = (bottom - top) / SAMPLE_SIZE[1]
    transform = np.array([[scale, 0, left], [0, scale, top]])
    bgr = cv2.cvtColor(cv2.merge([luma, cr, cb]), cv2.COLOR_YCrCb2BGR)
    crop = cv2.warpAffine(bgr, transform, SAMPLE_SIZE, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
    return Sample(to_xywh((left, top, right, bottom), (luma.shape[1], len(luma))), np.asarray(crop, np.uint8))
