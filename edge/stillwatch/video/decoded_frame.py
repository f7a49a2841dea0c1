"""Decoded frames: an image with its frame number and time."""

from dataclasses import dataclass
from functools import cached_property

import av
import numpy as np

from stillwatch.errors import StillwatchError
from stillwatch.vision.frame import Frame
from stillwatch.vision.geometry import Size
from stillwatch.vision.kernel import UInt8Array

MIN_SIDE_PX = 64
"""Minimum side length of an image. A person cannot be resolved in a smaller one."""
MAX_SIDE_PX = 8192
"""Maximum side length of an image (8K)."""
MAX_ASPECT_RATIO = 8
"""Maximum ratio of the longer side to the shorter. Above it, downscaled images would have too few pixels."""


@dataclass
class DecodedFrame:
    """One frame of a source. Conversion to a `Frame` is lazy, since most frames are never analysed."""

    number: int
    """One-based frame number, as in MOTChallenge files."""
    time_s: float
    image: av.VideoFrame
    rotate: int = 0
    """The camera's `rotate`. Unless 0, it overrides the source's declared rotation, so that only one is applied."""

    @property
    def clockwise_deg(self) -> int:
        """Clockwise rotation from `image` to `frame`: 0, 90, 180 or 270."""
        return self.rotate or round(-self.image.rotation / 90) % 4 * 90

    @cached_property
    def frame(self) -> Frame:
        """Planes of `image`, rotated upright."""
        planes = get_planes(self.image)
        if quarter_turn_count := self.clockwise_deg // 90:
            planes = [np.ascontiguousarray(np.rot90(plane, -quarter_turn_count)) for plane in planes]
        return Frame(self.time_s, planes[0], (planes[1], planes[2]))


def get_planes(image: av.VideoFrame) -> list[UInt8Array]:
    """Return the Y, Cb and Cr planes of `image`. They are views if it is 4:2:0 already."""
    if image.format.name not in ("yuv420p", "yuvj420p"):
        image = image.reformat(format="yuv420p")
    return [
        np.ndarray((plane.height, plane.width), np.uint8, memoryview(plane), strides=(plane.line_size, 1))
        for plane in image.planes
    ]


def check_size(size: Size, source_name: str) -> None:
    """Raise `StillwatchError`, naming `source_name`, if `size` is outside the side or aspect ratio limits."""
    if min(size) < MIN_SIDE_PX or max(size) > min(MAX_SIDE_PX, MAX_ASPECT_RATIO * min(size)):
        raise StillwatchError(
            f"{source_name} is {size[0]}x{size[1]}. Each side must be {MIN_SIDE_PX} to {MAX_SIDE_PX} pixels, "
            f"and at most {MAX_ASPECT_RATIO} times the other; use another of the camera's streams."
        )
