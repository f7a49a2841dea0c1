"""The `Frame` type: an image and its timestamp, which is the only input that vision receives from a camera."""

from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from stillwatch.vision.geometry import Shift, Size, Xyxy
from stillwatch.vision.kernel import Array, UInt8Array

VIDEO_BLACK = 16.0
"""Luma of black in ITU-R BT.601 and BT.709."""


@dataclass
class Frame:
    """YCbCr frame. The planes remain in the decoder's format (uint8, row-major), and are converted on demand."""

    time_s: float
    luma: UInt8Array
    chroma: tuple[UInt8Array, UInt8Array]
    """Cb and Cr planes, at about half the size of `luma`."""
    shift: Shift = (0.0, 0.0)
    """Translation of the scene in the planes. The `get_` methods and `crop_bgr` compensate for it."""
    _luma_cache: dict[Size, Array] = field(default_factory=dict, repr=False)

    @property
    def size(self) -> Size:
        """Width and height of `luma`, in pixels."""
        return self.luma.shape[1], self.luma.shape[0]

    def with_shift(self, shift: Shift) -> "Frame":
        """Return a frame with `shift` that shares the planes and the cache of this one."""
        return self if shift == self.shift else replace(self, shift=shift)

    def get_luma(self, size: Size) -> UInt8Array:
        """Return the stabilised luma plane at `size`. Resized planes are cached for other callers."""
        return self._compensate_shift(_resize_plane(self.luma, size, self._luma_cache))

    def get_chroma(self, size: Size) -> tuple[UInt8Array, UInt8Array]:
        """Return the stabilised Cb and Cr planes at `size`."""
        cb, cr = (self._compensate_shift(_resize_plane(plane, size, {})) for plane in self.chroma)
        return cb, cr

    def get_bgr(self, size: Size) -> UInt8Array:
        """Return the stabilised BGR image at `size`."""
        cb, cr = self.get_chroma(size)
        return np.asarray(cv2.cvtColor(cv2.merge([self.get_luma(size), cr, cb]), cv2.COLOR_YCrCb2BGR))

    def crop_bgr(self, box: Xyxy, size: Size) -> UInt8Array:
        """Return `box` of the stabilised image as BGR at `size`, expanded from video range to full range."""
        planes = []
        for plane in (self.luma, *self.chroma[::-1]):
            height, width = plane.shape
            scale = width / self.size[0]
            center_x = (box[0] + box[2]) / 2 * scale + self.shift[0] * width
            center_y = (box[1] + box[3]) / 2 * scale + self.shift[1] * height
            crop_size = max(round((box[2] - box[0]) * scale), 1), max(round((box[3] - box[1]) * scale), 1)
            crop = cv2.getRectSubPix(plane, crop_size, (center_x - 0.5, center_y - 0.5))
            planes.append(_resize_plane(crop, size, {}))
        bgr = cv2.cvtColor(cv2.merge(planes), cv2.COLOR_YCrCb2BGR)
        return np.asarray(cv2.addWeighted(bgr, 255 / 219, bgr, 0, -VIDEO_BLACK * 255 / 219))

    def clear_out_of_view(self, mask: Array) -> None:
        """Set to 0 the border rows and columns of the stabilised `mask` that `shift` has moved out of the image."""
        for lines, shift in ((mask.T, self.shift[0]), (mask, self.shift[1])):
            if shift:
                line_count = int(abs(shift) * len(lines) + 1.5)
                lines[slice(-line_count, None) if shift > 0 else slice(line_count)] = 0

    def _compensate_shift(self, plane: Array) -> Array:
        if not any(self.shift):
            return plane
        height, width = plane.shape
        center = (width - 1) / 2 + self.shift[0] * width, (height - 1) / 2 + self.shift[1] * height
        return cv2.getRectSubPix(plane, (width, height), center)


def _resize_plane(plane: Array, size: Size, cache: dict[Size, Array]) -> Array:
    """Return `plane` at `size`, and store each intermediate result in `cache`.

    Repeated halving followed by bilinear interpolation is much faster than area averaging by a non-integer factor.
    """
    if size in cache:
        return cache[size]
    while plane.shape[1] >= 2 * size[0] and plane.shape[0] >= 2 * size[1]:
        half_size = plane.shape[1] // 2, plane.shape[0] // 2
        if half_size not in cache:
            even_plane = plane[: 2 * half_size[1], : 2 * half_size[0]]
            cache[half_size] = cv2.resize(even_plane, half_size, interpolation=cv2.INTER_AREA)
        plane = cache[half_size]
    if plane.shape[::-1] == size:
        return plane
    cache[size] = cv2.resize(plane, size, interpolation=cv2.INTER_LINEAR)
    return cache[size]
