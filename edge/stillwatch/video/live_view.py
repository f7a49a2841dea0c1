"""A camera's latest annotated frame, which is encoded only on request."""

import math
import threading
from collections.abc import Callable
from typing import NamedTuple

MIN_INTERVAL_S = 0.19
"""Minimum stream time between encoded images, which bounds the CPU cost for any number of viewers."""


class LiveImage(NamedTuple):
    """A JPEG, and the stream time of its frame."""

    jpeg: bytes
    time_s: float


class LiveView:
    """Source of live images. The camera's thread stores only a reference, and the requesting thread encodes."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._latest_frame: tuple[float, Callable[[], bytes]] | None = None
        self._image = LiveImage(b"", -math.inf)

    def set_frame(self, time_s: float, encode_jpeg: Callable[[], bytes]) -> None:
        """Make the frame at `time_s` current. `encode_jpeg` must be callable from any thread."""
        self._latest_frame = time_s, encode_jpeg

    def clear_frame(self) -> None:
        """Serve no image until the next `set_frame`."""
        self._latest_frame = None

    def get_image(self) -> LiveImage | None:
        """Return the current image, or None if there is none. This method is thread-safe."""
        with self._lock:
            if not (latest_frame := self._latest_frame):
                return None
            time_s, encode_jpeg = latest_frame
            if time_s - self._image.time_s >= MIN_INTERVAL_S:
                self._image = LiveImage(encode_jpeg(), time_s)
            return self._image
