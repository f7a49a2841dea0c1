"""Privacy masks in recorded video. They are blanked in decoded frames, which must then be re-encoded."""

from collections.abc import Sequence
from dataclasses import replace

import av
import cv2
import numpy as np

from stillwatch.video.decoded_frame import DecodedFrame, get_planes
from stillwatch.video.tags import PrivacyTag
from stillwatch.vision import probe
from stillwatch.vision.frame import VIDEO_BLACK
from stillwatch.vision.geometry import Points, Shift, Size, rasterise_polygons
from stillwatch.vision.kernel import UInt8Array
from stillwatch.vision.settings import rotate_points
from stillwatch.vision.view.landmarks import THUMBNAIL_SIZE
from stillwatch.vision.view.stabiliser import Stabiliser

MARGIN_PX = 2
"""Dilation radius of masks, since resampling mixes a pixel with its neighbours."""
NEUTRAL_CHROMA = 128


def shift_polygons(polygons: Sequence[Points], shift: Shift) -> list[Points]:
    """Return `polygons` translated by `shift`."""
    return [[(round(x + shift[0], 4), round(y + shift[1], 4)) for x, y in points] for points in polygons]


def build_mask(polygons: Sequence[Points], size: Size, margin_px: int = MARGIN_PX) -> UInt8Array:
    """Return uint8 (height, width) that is 1 within `margin_px` of any of `polygons`, and 0 elsewhere."""
    kernel = np.ones((2 * margin_px + 1,) * 2, np.uint8)
    return np.asarray(cv2.dilate(rasterise_polygons(polygons, size), kernel), np.uint8)


def fill_polygons(
    decoded: DecodedFrame, polygons: Sequence[Points], luma: int | None, margin_px: int = MARGIN_PX
) -> DecodedFrame:
    """Return a copy of `decoded` with `polygons`, in upright coordinates, filled with grey of level `luma`.

    If `luma` is None, the level is the mean of the other pixels.
    """
    polygons = [rotate_points(points, -decoded.clockwise_deg) for points in polygons]
    # The decoder predicts later frames from its own buffers, so those must not be written to.
    image = av.VideoFrame(decoded.image.width, decoded.image.height, "yuv420p")
    source_planes = get_planes(decoded.image)
    luma_mask = build_mask(polygons, (image.width, image.height), margin_px)
    chroma_mask = cv2.dilate(luma_mask, np.ones((2, 2), np.uint8), anchor=(0, 0))[::2, ::2]
    if luma is None:
        luma = round(cv2.mean(source_planes[0], 1 - luma_mask)[0])
    fills = (luma_mask, luma), (chroma_mask, NEUTRAL_CHROMA), (chroma_mask, NEUTRAL_CHROMA)
    for target, source, (mask, level) in zip(get_planes(image), source_planes, fills, strict=True):
        target[:] = source
        np.copyto(target, np.uint8(level), where=mask.view(bool))
    return replace(decoded, image=image, rotate=decoded.clockwise_deg)


class PrivacyFilter:
    """Filter that blanks privacy masks in a camera's frames, both as configured and translated by the view's shift.

    The shift is measured from `references`, the camera's reference views, or from the first frame if there are none.
    """

    def __init__(self, privacy: Sequence[Points], references: Sequence[UInt8Array]) -> None:
        self._privacy = privacy
        self._stabiliser = Stabiliser(references)
        self._previous_time_s: float | None = None
        self.metadata: dict[str, str] = {}
        """Container tags that describe the first frame's masks."""
        self.skipped_count = 0
        # Load the kernels now, so that loading does not delay queued packets.
        warm_up_stabiliser = Stabiliser(())
        for frame in probe.render_frames():
            warm_up_stabiliser.update(frame, 0.1)

    def blank_frame(self, decoded: DecodedFrame) -> DecodedFrame | None:
        """Return `decoded` with the masks black, or None if the view's shift cannot be measured."""
        shift = self._measure_shift(decoded)
        if shift is None:
            self.skipped_count += 1
            return None
        polygons = [*self._privacy, *shift_polygons(self._privacy, shift)] if any(shift) else self._privacy
        if not self.metadata:
            unrotated_polygons = [rotate_points(points, -decoded.clockwise_deg) for points in polygons]
            self.metadata = {"comment": PrivacyTag(stillwatch_privacy=unrotated_polygons).model_dump_json()}
        return fill_polygons(decoded, polygons, round(VIDEO_BLACK))

    def _measure_shift(self, decoded: DecodedFrame) -> Shift | None:
        elapsed_s = 0.0 if self._previous_time_s is None else max(decoded.time_s - self._previous_time_s, 0.0)
        self._previous_time_s = decoded.time_s
        mismatch = self._stabiliser.update(decoded.frame, elapsed_s)
        if self._stabiliser.is_unconfirmed:
            return None
        if not mismatch:
            return self._stabiliser.shift
        if mismatch.is_displaced:
            return mismatch.match.offset[0] / THUMBNAIL_SIZE[0], mismatch.match.offset[1] / THUMBNAIL_SIZE[1]
        return None
