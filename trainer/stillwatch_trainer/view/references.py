"""Extraction of reference views: thumbnails of the empty scene under each illumination in the footage."""

import logging
from collections.abc import Sequence
from itertools import takewhile

import numpy as np

from stillwatch.errors import StillwatchError
from stillwatch.video.files import Clip
from stillwatch.vision.frame import Frame
from stillwatch.vision.kernel import UInt8Array
from stillwatch.vision.sampler import FrameSampler
from stillwatch.vision.view.aspect_ratio import has_same_aspect_ratio, is_cropped
from stillwatch.vision.view.landmarks import THUMBNAIL_SIZE, ReferenceView, mark_unknown_pixels
from stillwatch.vision.view.stabiliser import Stabiliser
from stillwatch.vision.view.tuning import KNOWN_VIEW_MATCH_FRACTION

log = logging.getLogger("stillwatch.fit")

SAMPLE_DURATION_S = 16.0
"""Duration sampled from the start of each clip. Pedestrians move on within it, so the median is the empty scene."""
SAMPLE_RATE_FPS = 2.0
MAX_REFERENCE_COUNT = 8
"""Maximum number of reference views in a model, since a device that has lost its view tries each of them."""


def find_references(clips: Sequence[Clip], unknown_mask: UInt8Array) -> list[UInt8Array]:
    """Return a reference view from the start of each of `clips`, aligned with the first.

    A view that matches an earlier one is omitted. `unknown_mask` is nonzero where the clips are masked.
    """
    references: list[ReferenceView] = []
    size = next(iter(clips[0])).frame.size
    for clip in clips:
        frames = _sample_thumbnails(clip)
        reference_images = [reference.image for reference in references]
        aligned_images = _align_frames(frames, reference_images) if references else []
        first_frame = next(iter(clip)).frame
        if not has_same_aspect_ratio(first_frame.size, size) and (
            not aligned_images or is_cropped(first_frame, reference_images, size)
        ):
            raise StillwatchError(
                f"{clip.path} has a different aspect ratio from {clips[0].path}, "
                "and is not recognised as the same view. Fit one model for each view."
            )
        if references and not aligned_images:
            log.warning(
                "%s is not recognised as the view of %s. Leave it out if it is another.", clip.path, clips[0].path
            )
        raw_images = [frame.luma for frame in frames]
        if not aligned_images:
            # Align with the median, since the strongest corners of a single frame are on people.
            aligned_images = _align_frames(frames, [mark_unknown_pixels(_compute_median(raw_images), unknown_mask)])
        image = mark_unknown_pixels(_compute_median(aligned_images or raw_images), unknown_mask)
        if len(references) < MAX_REFERENCE_COUNT and all(
            reference.match_locally(image, (0.0, 0.0)).matched_fraction < KNOWN_VIEW_MATCH_FRACTION
            for reference in references
        ):
            references.append(ReferenceView(image))
    return [reference.image for reference in references]


def _sample_thumbnails(clip: Clip) -> list[Frame]:
    """Return frames of `THUMBNAIL_SIZE` from the first `SAMPLE_DURATION_S` of `clip`, at `SAMPLE_RATE_FPS`."""
    sampler = FrameSampler(SAMPLE_RATE_FPS)
    return [
        _make_thumbnail(decoded_frame.frame)
        for decoded_frame in takewhile(lambda decoded_frame: decoded_frame.time_s < SAMPLE_DURATION_S, clip)
        if sampler.accept_frame(decoded_frame.time_s)
    ]


def _make_thumbnail(frame: Frame) -> Frame:
    return Frame(frame.time_s, frame.get_luma(THUMBNAIL_SIZE).copy(), frame.get_chroma((1, 1)))


def _compute_median(images: Sequence[UInt8Array]) -> UInt8Array:
    return np.asarray(np.median(images, axis=0), np.uint8)


def _align_frames(frames: Sequence[Frame], references: list[UInt8Array]) -> list[UInt8Array]:
    """Return the aligned luma of the `frames` that match `references`, or an empty list unless most of them match."""
    stabiliser = Stabiliser(references)
    aligned_images = []
    for frame in frames:
        mismatch = stabiliser.update(frame, 1 / SAMPLE_RATE_FPS)
        if not mismatch:
            aligned_images.append(frame.with_shift(stabiliser.shift).get_luma(THUMBNAIL_SIZE))
    return aligned_images if 2 * len(aligned_images) > len(frames) else []
