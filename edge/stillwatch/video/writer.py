"""H.264 video file writer."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

from stillwatch.config.atomic import write_atomically
from stillwatch.errors import StillwatchError
from stillwatch.vision.kernel import UInt8Array

TICKS_PER_S = 90_000
"""Clock rate of MPEG and RTP video."""
FAST_ENCODER_OPTIONS = {"preset": "ultrafast", "crf": "21"}
FORMATS_BY_SUFFIX = {".mp4": "mp4", ".mkv": "matroska", ".mov": "mov"}
"""FFmpeg format name for each supported output suffix."""


@contextmanager
def open_video_writer(
    path: Path, rate_fps: float, options: dict[str, str] = FAST_ENCODER_OPTIONS
) -> Iterator[Callable[[UInt8Array, float], None]]:
    """Yield a function `write_frame(bgr, time_s)` that appends a BGR image with even sides to the video at `path`."""
    if path.suffix.lower() not in FORMATS_BY_SUFFIX:
        raise StillwatchError(f"Cannot write a video named {path}. End the name with {', '.join(FORMATS_BY_SUFFIX)}.")
    with write_atomically(path) as temporary_path, av.open(str(temporary_path), "w") as container:
        rate = Fraction(rate_fps).limit_denominator(1001)
        stream = container.add_stream("libx264", rate, options)
        assert isinstance(stream, av.VideoStream)
        stream.codec_context.time_base = Fraction(1, TICKS_PER_S)
        last_pts = -1

        def write_frame(bgr: UInt8Array, time_s: float) -> None:
            nonlocal last_pts
            if last_pts < 0:
                stream.codec_context.height, stream.codec_context.width = bgr.shape[:2]
            planes = np.asarray(cv2.cvtColor(bgr, cv2.COLOR_BGR2YUV_I420), np.uint8)
            frame = av.VideoFrame.from_numpy_buffer(planes, format="yuv420p")
            last_pts = max(round(time_s * TICKS_PER_S), last_pts + 1)
            frame.pts = last_pts
            container.mux(stream.encode(frame))

        yield write_frame
        container.mux(stream.encode())
