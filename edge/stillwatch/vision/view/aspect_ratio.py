"""Classification of a stream with a different aspect ratio as a crop, or as the same view with non-square pixels."""

from collections.abc import Sequence

import cv2
import numpy as np

from stillwatch.vision.frame import Frame
from stillwatch.vision.geometry import Size
from stillwatch.vision.kernel import UInt8Array
from stillwatch.vision.view.landmarks import THUMBNAIL_SIZE, ReferenceView

ASPECT_TOLERANCE = 0.03
"""Relative tolerance of the aspect ratio. Encoders round a sub-stream's sides to multiples of 16 pixels."""
TYPICAL_CROP_FRACTION = 0.75
"""Fraction of one side that remains when 16:9 is cropped from 4:3, or the reverse."""
MIN_CROP_MATCH_MARGIN = 0.2
"""Margin by which a crop's matched fraction must exceed that of the full image, to exclude chance matches."""


def has_same_aspect_ratio(size: Size, other_size: Size) -> bool:
    """Return True if the aspect ratios of `size` and `other_size` are equal within `ASPECT_TOLERANCE`."""
    return _compute_crop_fraction(size, other_size) >= 1 - ASPECT_TOLERANCE


def is_cropped(frame: Frame, references: Sequence[UInt8Array], fitted_size: Size) -> bool:
    """Return True if `frame` is a crop of `references`, which were fitted at `fitted_size`, or the reverse.

    The view check alone may mistake a crop for an illumination change, since the central landmarks still match.
    """
    if has_same_aspect_ratio(frame.size, fitted_size):
        return False
    image = frame.get_luma(THUMBNAIL_SIZE)
    crop_fractions = {TYPICAL_CROP_FRACTION, _compute_crop_fraction(frame.size, fitted_size)}
    crops = [crop for fraction in crop_fractions for crop in ((fraction, 1.0), (1.0, fraction))]
    full_score = max(_compute_match_score(reference, image) for reference in references)
    crop_score = max(
        max(
            _compute_match_score(_crop_center(reference, crop), image),
            _compute_match_score(reference, _crop_center(image, crop)),
        )
        for reference in references
        for crop in crops
    )
    return crop_score > full_score + MIN_CROP_MATCH_MARGIN


def _compute_crop_fraction(size: Size, other_size: Size) -> float:
    """Return the fraction of one side that remains when `size` is cropped to the aspect ratio of `other_size`."""
    ratio = size[0] * other_size[1] / (size[1] * other_size[0])
    return min(ratio, 1 / ratio)


def _crop_center(image: UInt8Array, fractions: tuple[float, float]) -> UInt8Array:
    """Return the central `fractions` (width, height) of `image`, scaled to `THUMBNAIL_SIZE`."""
    scale_x, scale_y = fractions
    center_x, center_y = (np.array(THUMBNAIL_SIZE) - 1) / 2
    transform = np.array([[scale_x, 0, center_x * (1 - scale_x)], [0, scale_y, center_y * (1 - scale_y)]])
    return np.asarray(cv2.warpAffine(image, transform, THUMBNAIL_SIZE, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP))


def _compute_match_score(reference_image: UInt8Array, image: UInt8Array) -> float:
    """Return the larger matched fraction of a local and a global alignment of `image` with `reference_image`."""
    reference = ReferenceView(reference_image)
    local_match = reference.match_locally(image, (0.0, 0.0))
    global_match = reference.match_globally(image)
    return max(local_match.matched_fraction, global_match.matched_fraction)
