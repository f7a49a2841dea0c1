"""Estimation of the background from frames that contain people."""

from collections.abc import Sequence

import cv2
import numpy as np

from stillwatch.vision.background.lighting import BLACK_LEVEL
from stillwatch.vision.geometry import Size, Xyxy, to_slices
from stillwatch.vision.kernel import Array, UInt8Array
from stillwatch_trainer.people.retained_frame import RetainedFrame

BACKGROUND_SAMPLE_COUNT = 24
"""Number of frames that vote on each pixel. The cost is quadratic, since frames are compared pairwise."""
MATCH_TOLERANCE = 5
"""Maximum difference, in grey levels, between two frames that match at a pixel."""
HALF_WEIGHT_MOTION_FRACTION = 0.002
"""Fraction of moving pixels in a neighbourhood at which a vote's weight is 0.5."""
MIN_VOTE_WEIGHT = 0.05


def estimate_background(
    frames: Sequence[RetainedFrame], size: Size, person_boxes: Sequence[Sequence[Xyxy]] = ()
) -> UInt8Array:
    """Return the initial state of a `Background`, as uint8 (4, height, width): Y, Cb, Cr and deviation.

    A pixel may be occupied in most frames, so the median is unsuitable. Each pixel takes its weighted mode. Frames with
    no motion nearby weigh the most, since even standing people sway. Each frame's `person_boxes` are excluded, and
    pixels that they cover in every frame are inpainted.
    """
    stack = np.array([frame.get_planes(size) for frame in frames])
    gains = [frame.view.gain for frame in frames]
    scale = (np.array(gains) / np.median(gains)).astype(np.float32)[:, None, None]
    lumas = np.clip((stack[:, 0] - np.float32(BLACK_LEVEL)) * scale + BLACK_LEVEL, 0, 255).round().astype(np.uint8)
    weights = np.array([_compute_vote_weights(frame, size) for frame in frames])
    for frame_weights, boxes in zip(weights, person_boxes, strict=False):
        for box in boxes:
            frame_weights[to_slices(box)] = 0
    votes = np.array([_count_votes(luma, lumas, weights) for luma in lumas]) * (weights > 0)
    modal_luma = np.take_along_axis(lumas, votes.argmax(axis=0)[None], 0)[0]
    errors = np.array([cv2.absdiff(luma, modal_luma) for luma in lumas])
    inlier_weights = weights * (errors <= 2 * MATCH_TOLERANCE)
    total_weights = np.maximum(inlier_weights.sum(axis=0), 1e-6)
    planes = [(plane * inlier_weights).sum(axis=0) / total_weights for plane in (lumas, stack[:, 1], stack[:, 2])]
    # The lower quartile: foliage differs in nearly every frame, while even a busy path is clear in one frame of four.
    deviation = 2.5 * np.sort(errors * (weights > 0), axis=0)[len(frames) // 4]
    background = np.clip([*planes, deviation], 0, 255).round().astype(np.uint8)
    occlusion_mask = (weights.max(axis=0) == 0).astype(np.uint8)
    if occlusion_mask.any():
        return np.array([cv2.inpaint(plane, occlusion_mask, 3, cv2.INPAINT_TELEA) for plane in background])
    return np.asarray(background)


def _compute_vote_weights(frame: RetainedFrame, size: Size) -> Array:
    """Return the weight of `frame` at each pixel, from `MIN_VOTE_WEIGHT` near motion to 1 where there is none."""
    if frame.earlier_frame is None:
        return np.full(size[::-1], MIN_VOTE_WEIGHT, np.float32)
    is_moving = cv2.absdiff(frame.view.frame.get_luma(size), frame.earlier_frame.get_luma(size)) > 4 * MATCH_TOLERANCE
    motion_fractions = cv2.blur(is_moving.astype(np.float32), (size[1] // 3, size[1] // 2))
    weights = HALF_WEIGHT_MOTION_FRACTION / (HALF_WEIGHT_MOTION_FRACTION + motion_fractions)
    return np.asarray(np.maximum(weights, MIN_VOTE_WEIGHT))


def _count_votes(luma: Array, all_lumas: Array, weights: Array) -> Array:
    """Return, for each pixel, the total `weights` of those of `all_lumas` that match `luma`."""
    votes = np.zeros(luma.shape, np.float32)
    for other_luma, frame_weights in zip(all_lumas, weights, strict=True):
        match_mask = cv2.inRange(cv2.absdiff(luma, other_luma), np.array(0), np.array(MATCH_TOLERANCE))
        cv2.add(votes, frame_weights, votes, match_mask)
    # Neighbouring pixels vote too, so that a patch comes from one state of the scene.
    return np.asarray(cv2.blur(votes, (5, 5)) + votes)
