"""Initial examples for a fit without a detector: isolated blobs with the shape and motion of a walking person."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from stillwatch.vision.geometry import Xyxy
from stillwatch.vision.kernel import UInt8Array

MIN_HEIGHT_PX = 18
"""Minimum height of a walker's blob. In a smaller one, the head cannot be resolved to distinguish it from a post."""
ASPECT_RANGE = 0.2, 0.62
"""Range of a walker's ratio of width to height, from side-on with the feet together to a full stride."""
MIN_FILL_FRACTION = 0.33
"""Minimum fraction of its box that a blob fills. A walker in full stride fills slightly more."""
MIN_WALK_DURATION_S = 0.6
"""Minimum duration of a walk: about one step."""
MIN_WALK_DISTANCE_HEIGHTS = 0.4
"""Minimum displacement of a walk, in body heights: about one step."""
MAX_SPEED_HEIGHTS_S = 2.0
"""Maximum speed of a walker, in body heights per second."""
MAX_HEAD_WIDTH_RATIO = 0.72
"""Maximum `Blob.head_width_ratio` of a walker. A post, a door or the front of a van has a ratio near 1."""


@dataclass(frozen=True)
class Blob:
    """A connected component of the foreground, measured in pixels of the retained frame."""

    frame_index: int
    time_s: float
    left: int
    top: int
    width: int
    height: int
    area: int
    head_width_ratio: float
    """Mean width of the top eighth, divided by that of the chest."""
    is_clear_of_border: bool
    """False if the blob touches the image's border."""

    @property
    def figure(self) -> tuple[float, float, float]:
        """Its x, foot_y and height."""
        return self.left + self.width / 2, self.top + self.height, self.height

    @property
    def xyxy(self) -> Xyxy:
        """Its bounding box."""
        return self.left, self.top, self.left + self.width, self.top + self.height

    @property
    def is_upright(self) -> bool:
        """True if its aspect, height and fill are those of an upright person."""
        return (
            ASPECT_RANGE[0] <= self.width / self.height <= ASPECT_RANGE[1]
            and self.height >= MIN_HEIGHT_PX
            and self.area >= MIN_FILL_FRACTION * self.width * self.height
        )


def clean_mask(foreground_mask: UInt8Array, gap_px: int) -> UInt8Array:
    """Return `foreground_mask` as 0 and 1, with noise removed and vertical gaps of up to `gap_px` closed.

    A belt that has the colour of the ground leaves such a gap.
    """
    mask = (cv2.blur(foreground_mask, (3, 3)) > 110).astype(np.uint8)
    return np.asarray(cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((gap_px | 1, 1), np.uint8)))


def find_blobs(foreground_mask: UInt8Array, frame_index: int, time_s: float) -> list[Blob]:
    """Return the connected components of `foreground_mask` that have at least 20 pixels."""
    image_height, image_width = foreground_mask.shape
    _, labels, stats, _ = cv2.connectedComponentsWithStats(clean_mask(foreground_mask, gap_px=5))
    blobs = []
    for label, (left, top, width, height, area) in enumerate(stats.tolist()):
        if label and area >= 20:
            row_widths = (labels[top : top + height, left : left + width] == label).sum(axis=1)
            head_width = row_widths[: height // 8 + 1].mean()
            chest_width = row_widths[height // 5 : height // 2 + 1].mean()
            blob = Blob(
                frame_index=frame_index,
                time_s=time_s,
                left=left,
                top=top,
                width=width,
                height=height,
                area=area,
                head_width_ratio=float(head_width / chest_width),
                is_clear_of_border=left > 0 and top > 0 and left + width < image_width and top + height < image_height,
            )
            blobs.append(blob)
    return blobs


def find_walks(blobs_by_frame: Iterable[list[Blob]], image_height: int) -> list[list[Blob]]:
    """Return the chains of blobs that move like a walker, without the blobs that touch the border."""
    return [
        [blob for blob in chain if blob.is_clear_of_border]
        for chain in _link_blobs(blobs_by_frame)
        if _is_walk(chain, image_height)
    ]


def _link_blobs(blobs_by_frame: Iterable[list[Blob]]) -> Iterator[list[Blob]]:
    """Yield chains of upright blobs, linked from frame to frame. A chain may skip one frame at a time."""
    chains: list[list[Blob]] = []
    for frame_index, blobs in enumerate(blobs_by_frame):
        yield from (chain for chain in chains if chain[-1].frame_index < frame_index - 2)
        chains = [chain for chain in chains if chain[-1].frame_index >= frame_index - 2]
        for blob in filter(lambda blob: blob.is_upright, blobs):
            if candidate_chains := [chain for chain in chains if _is_successor(chain[-1], blob)]:
                min(candidate_chains, key=lambda chain: math.dist(chain[-1].figure, blob.figure)).append(blob)
            else:
                chains.append([blob])
    yield from chains


def _is_successor(previous_blob: Blob, blob: Blob) -> bool:
    """Return True if `blob` is in a later frame than `previous_blob`, of similar height, and within walking range."""
    max_distance_px = (0.1 + MAX_SPEED_HEIGHTS_S * (blob.time_s - previous_blob.time_s)) * previous_blob.height
    has_similar_height = abs(math.log(blob.height / previous_blob.height)) < 0.17
    return (
        blob.frame_index > previous_blob.frame_index
        and has_similar_height
        and math.dist(previous_blob.figure[:2], blob.figure[:2]) < max_distance_px
    )


def _is_walk(chain: list[Blob], image_height: int) -> bool:
    """Return True if `chain` has the duration, displacement and head shape of a walking person."""
    if len(chain) < 4 or chain[-1].time_s - chain[0].time_s < MIN_WALK_DURATION_S - 1e-3:
        return False
    figures = np.array([blob.figure for blob in chain])
    # The height is capped, since a person who fills the view cannot move far within it.
    height = min(float(np.median(figures[:, 2])), image_height / 3)
    # Motion in depth covers about half as many pixels in y as the same lateral motion does in x.
    positions = figures[:, :2] * (1, 2)
    max_displacement = np.linalg.norm(positions - positions[0], axis=1).max()
    path_length = np.linalg.norm(np.diff(positions[::3], axis=0), axis=1).sum()
    return bool(
        max_displacement >= max(MIN_WALK_DISTANCE_HEIGHTS * height, 0.3 * path_length)
        and np.median([blob.head_width_ratio for blob in chain]) < MAX_HEAD_WIDTH_RATIO
    )
