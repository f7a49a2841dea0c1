"""GIF animation of an alert's scene. GIF is the only animated format for a notification's image."""

import io
import math
from collections.abc import Sequence
from fractions import Fraction
from itertools import accumulate, pairwise

import av
import av.filter
import cv2
import numpy as np

from stillwatch.video.alert_scene import RATE_FPS, AlertScene, Thumbnail
from stillwatch.video.drawing import draw_event_subjects, draw_title, fill_privacy_masks
from stillwatch.vision.kernel import UInt8Array
from stillwatch.vision.settings import Polygon

STILL_DURATION_S = 1.0
"""Display duration of the first frame, which is the alert's because phones use it as the still image."""
MAX_FRAME_DURATION_S = 0.5
"""Maximum display duration of any other frame, so that a long wait plays as a time lapse."""
MAX_BYTES = 900_000
"""Maximum size of an animation. It is below the 1 MB limit of some brokers and of Android's push messages."""
MIN_SIDE_PX = 32
"""Minimum side length after downscaling. A smaller animation would show nothing useful."""
COLOUR_BIT_MASK = 0b11111000
"""Bits retained in each channel, since palette generation time grows with the number of distinct colours."""
NOISE_THRESHOLD = 8
"""Maximum channel difference at which a pixel retains its value. A GIF stores only changes, most of which are noise."""


def encode_animation(
    scene: AlertScene, privacy: Sequence[Polygon], timezone: str | None, max_bytes: float = MAX_BYTES
) -> bytes:
    """Return `scene` as a looping GIF, downscaled to fit `max_bytes` and `MAX_BYTES`, or b"" if it cannot fit."""
    max_bytes = max(min(max_bytes, MAX_BYTES), 0)
    thumbnails = [scene.still, *scene.thumbnails]
    width, height = scene.still.load_frame().size
    times_s = _compute_display_times_s(scene.thumbnails)
    while min(width, height) >= MIN_SIDE_PX:
        images = _render_images(thumbnails, (width, height))
        for thumbnail, image in zip(thumbnails, images, strict=True):
            fill_privacy_masks(image, privacy, thumbnail.record.shift)
            draw_event_subjects(image, scene.events, thumbnail.record)
            draw_title(image, thumbnail.record.unix_time, timezone, scene.events)
        if len(gif := _encode_gif(images, times_s)) <= max_bytes:
            return gif
        scale = 0.9 * math.sqrt(max_bytes / len(gif))
        width = round(width * scale)
        height = round(height * scale)
    return b""


def _compute_display_times_s(thumbnails: Sequence[Thumbnail]) -> list[float]:
    """Return the time at which the still and each of `thumbnails` appears."""
    intervals_s = [later.record.time_s - earlier.record.time_s for earlier, later in pairwise(thumbnails)]
    durations_s = [min(interval_s, MAX_FRAME_DURATION_S) for interval_s in intervals_s]
    return [0.0, *accumulate(durations_s, initial=STILL_DURATION_S)]


def _render_images(thumbnails: Sequence[Thumbnail], size: tuple[int, int]) -> list[UInt8Array]:
    """Return a denoised BGR image of `size` for each of `thumbnails`."""
    images: list[UInt8Array] = []
    for thumbnail in thumbnails:
        image = thumbnail.load_frame().get_bgr(size)
        if images:
            unchanged_mask = cv2.inRange(cv2.absdiff(image, images[-1]), np.full(3, 0), np.full(3, NOISE_THRESHOLD))
            cv2.copyTo(images[-1], unchanged_mask, image)
        images.append(image)
    return images


def _encode_gif(images: Sequence[UInt8Array], times_s: Sequence[float]) -> bytes:
    height, width = images[0].shape[:2]
    time_base = Fraction(1, 100)
    graph = av.filter.Graph()
    graph.threads = 1
    source_node = graph.add_buffer(width=width, height=height, format=av.VideoFormat("bgr24"), time_base=time_base)
    # With one palette for all frames and no dithering, static pixels add nothing to the file size.
    split_node = graph.add("split")
    palettegen_node = graph.add("palettegen", "128")
    paletteuse_node = graph.add("paletteuse", "dither=none")
    graph.link_nodes(source_node, split_node, paletteuse_node, graph.add("buffersink"))
    split_node.link_to(palettegen_node, 1)
    palettegen_node.link_to(paletteuse_node, 0, 1)
    graph.configure()
    for image, time_s in zip(images, times_s, strict=True):
        frame = av.VideoFrame.from_ndarray(image & np.uint8(COLOUR_BIT_MASK), "bgr24")
        frame.pts = round(time_s / time_base)
        frame.time_base = time_base
        graph.vpush(frame)
    graph.vpush(None)
    buffer = io.BytesIO()
    with av.open(buffer, "w", "gif") as container:
        stream = container.add_stream("gif", RATE_FPS, width=width, height=height, pix_fmt="pal8", time_base=time_base)
        assert isinstance(stream, av.VideoStream)
        for _ in images:
            container.mux(stream.encode(graph.vpull()))
        container.mux(stream.encode())
    return buffer.getvalue()
