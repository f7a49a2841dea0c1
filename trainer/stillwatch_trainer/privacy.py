"""Privacy masks in a fit: reading footage that was recorded with them, and blanking them in the model's images."""

from collections.abc import Iterator, Sequence

from stillwatch.video.decoded_frame import DecodedFrame
from stillwatch.video.files import Clip
from stillwatch.video.privacy import build_mask, fill_polygons
from stillwatch.vision.geometry import Points, Size
from stillwatch.vision.kernel import UInt8Array
from stillwatch.vision.settings import rotate_points

FILL_MARGIN_PX = 6
"""The recorder's margin of 2 pixels, plus the encoder's ringing artefacts along the black edge."""


class FilledClip:
    """A clip whose `polygons` have each frame's mean brightness.

    Left black, they would lower the measured exposure, and so every threshold would differ from the live view's.
    """

    def __init__(self, clip: Clip, polygons: Sequence[Points]) -> None:
        self._clip = clip
        self._polygons = polygons
        self.path = clip.path
        self.rate_fps = clip.rate_fps
        self.duration_s = clip.duration_s
        self.blanked_polygons = clip.blanked_polygons

    def __iter__(self) -> Iterator[DecodedFrame]:
        return (fill_polygons(decoded_frame, self._polygons, None, FILL_MARGIN_PX) for decoded_frame in self._clip)


def find_blanked_polygons(clips: Sequence[Clip]) -> list[Points]:
    """Return the distinct polygons that are blanked in any of `clips`, in the upright image."""
    polygons = (
        tuple(rotate_points(points, next(iter(clip)).clockwise_deg))
        for clip in clips
        for points in clip.blanked_polygons
    )
    return list(dict.fromkeys(polygons))


def build_model_mask(polygons: Sequence[Points], size: Size, source_size: Size) -> UInt8Array:
    """Return the mask of `polygons` for an image of `size`, with the margin that `FilledClip` has at `source_size`."""
    scale = max(size[0] / source_size[0], size[1] / source_size[1])
    return build_mask(polygons, size, 2 + round(FILL_MARGIN_PX * scale))
