"""Readers for video files and for directories of numbered images."""

import logging
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any, Protocol, SupportsFloat, TypeAlias

import av
import cv2
import numpy as np
from av.container import InputContainer

from stillwatch.errors import StillwatchError
from stillwatch.video.decoded_frame import MAX_SIDE_PX, DecodedFrame, check_size
from stillwatch.video.input_container import open_input
from stillwatch.video.tags import read_blanked_polygons
from stillwatch.video.timeline import Timeline
from stillwatch.vision.geometry import Points

log = logging.getLogger(__name__)

Packet: TypeAlias = "av.Packet[Any]"
MIN_FPS = 1.0
"""Minimum frame rate. Motion cannot be measured at a lower rate."""
MAX_FPS = 1000.0
"""Maximum frame rate. A higher rate indicates an invalid header."""
RATE_SAMPLE_PACKET_COUNT = 300
"""Number of packets used to measure the frame rate. They extend past the first gap of a motion-triggered recording."""
MIN_GAP_PERIODS = 10
"""Minimum timestamp step, in frame periods, that is a gap in the recording rather than dropped frames."""
TimestampedImage = tuple[av.VideoFrame, float | None]
"""An image and its timestamp in seconds."""
IMAGE_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}


class Clip(Protocol):
    """Recorded video that can be iterated repeatedly."""

    path: Path
    rate_fps: float
    duration_s: float | None
    """Duration that the file declares."""
    blanked_polygons: Sequence[Points]
    """Privacy masks that `record` blanked, before any rotation."""

    def __iter__(self) -> Iterator[DecodedFrame]: ...


def open_clip(path: Path, fps: float | None = None, rotate: int = 0) -> Clip:
    """Open a video file or a directory of images. `fps` overrides the clip's timing, and `rotate` its rotation."""
    if fps is not None and not MIN_FPS <= fps <= MAX_FPS:
        raise StillwatchError(f"--fps is {fps:g}. Give a frame rate from {MIN_FPS:g} to {MAX_FPS:g} frames per second.")
    if not path.exists():
        raise StillwatchError(f"{path} does not exist. Check the path.")
    return ImageDirectory(path, fps, rotate) if path.is_dir() else VideoFile(path, fps, rotate)


class VideoFile:
    """A `Clip` that FFmpeg decodes from a file."""

    def __init__(self, path: Path, fps: float | None, rotate: int) -> None:
        self.path = path
        self._rotate = rotate
        self._has_fps_override = fps is not None
        self._has_warned = False
        if path.stat().st_size == 0:
            raise StillwatchError(f"{path} is empty. Record or copy it again.")
        with self._open_container() as container:
            stream = container.streams.video[0]
            check_size((stream.codec_context.width, stream.codec_context.height), str(path))
            if av.format.Flags.no_timestamps in av.format.Flags(container.format.flags):
                # The stream's rates default to 25 fps if a raw stream declares none, so only the codec's is used.
                native_fps: SupportsFloat | None = stream.codec_context.framerate
            else:
                native_fps = _measure_rate_excluding_gaps(container) or stream.average_rate or stream.guessed_rate
            if not (rate_fps := fps or native_fps):
                raise StillwatchError(f"{path} does not give its frame rate. Add --fps.")
            self.rate_fps = float(rate_fps)
            self.blanked_polygons = read_blanked_polygons(container.metadata)
            self._native_fps = float(native_fps or rate_fps)
            self._declared_duration_s = _get_declared_duration_s(container)
            self.duration_s: float | None = None
            if self._declared_duration_s is not None:
                self.duration_s = self._declared_duration_s * self._native_fps / self.rate_fps

    def _open_container(self) -> InputContainer:
        try:
            # With a relative path, FFmpeg would parse a colon in the name as a protocol separator.
            container = open_input(str(self.path.absolute()))
        except (av.FFmpegError, EOFError) as error:
            if isinstance(error, PermissionError):
                raise
            raise StillwatchError(
                f"{self.path} is not a video, or is an MP4 that was cut off before its index was written. "
                "Give a whole video file; MKV and TS recordings survive being cut off."
            ) from None
        streams = container.streams.video
        format_name = container.format.name
        # FFmpeg opens a text file as ANSI art (`tty`), and a single image as a video of one frame.
        is_single_image = format_name == "image2" or (format_name.endswith("_pipe") and not self._has_fps_override)
        decoder = streams[0].codec_context if streams else None
        if not decoder or not decoder.width or format_name == "tty" or is_single_image:
            container.close()
            raise StillwatchError(f"{self.path} is not a video. Give a video file, or a directory of numbered images.")
        decoder.thread_count = 1
        return container

    def __iter__(self) -> Iterator[DecodedFrame]:
        timeline = Timeline(1 / self.rate_fps)
        native_timeline = Timeline(1 / self._native_fps)
        frame_count = 0
        time_s = 0.0
        native_end_s = 0.0
        errors: list[str] = []
        with self._open_container() as container:
            for image, timestamp_s in _remove_timestamp_spikes(decode_container(container, errors)):
                frame_count += 1
                frame_duration_s = _get_frame_duration_s(image, default_s=1 / self._native_fps)
                native_end_s = native_timeline.assign_time(timestamp_s) + frame_duration_s
                time_s = timeline.assign_time(None if self._has_fps_override else timestamp_s)
                yield DecodedFrame(frame_count, time_s, image, self._rotate)
            is_unfinalised = "matroska" in container.format.name and not self._declared_duration_s
        if not frame_count:
            raise StillwatchError(f"{self.path} holds no frame that can be decoded. Record or copy it again.")
        is_truncated = False
        if self._declared_duration_s:
            is_truncated = native_end_s < self._declared_duration_s - max(0.5, 3 / self._native_fps)
        if (is_truncated or is_unfinalised or errors) and not self._has_warned:
            self._has_warned = True
            log.warning("%s is cut off or damaged. Using the %.1f s that could be decoded.", self.path, time_s)


def _measure_rate_excluding_gaps(container: InputContainer) -> float | None:
    """Return the frame rate between recording gaps, or None unless it exceeds the file's average rate by 2%."""
    stream = container.streams.video[0]
    timestamps: set[int] = set()
    with suppress(av.FFmpegError):
        for packet in islice(container.demux(stream), RATE_SAMPLE_PACKET_COUNT):
            if packet.dts is not None:
                timestamps.add(packet.dts)
    steps = [end - start for start, end in pairwise(sorted(timestamps))]
    if len(steps) < MIN_GAP_PERIODS or not stream.time_base or not stream.average_rate:
        return None
    min_gap = MIN_GAP_PERIODS * statistics.median(steps)
    rate_fps = 1 / float(statistics.fmean(step for step in steps if step < min_gap) * stream.time_base)
    return round(rate_fps, 2) if rate_fps > 1.02 * stream.average_rate else None


def _remove_timestamp_spikes(images: Iterable[TimestampedImage]) -> Iterator[TimestampedImage]:
    """Yield `images`, with None for each timestamp that jumps past the next. Without lookahead it resembles a gap."""
    previous_s = None
    for current_item, next_item in pairwise(chain(images, [None])):
        assert current_item
        image, timestamp_s = current_item
        next_s = next_item[1] if next_item else None
        is_spike = (
            previous_s is not None
            and next_s is not None
            and timestamp_s is not None
            and previous_s < next_s < timestamp_s
        )
        yield image, None if is_spike else timestamp_s
        previous_s = timestamp_s


def _get_frame_duration_s(image: av.VideoFrame, default_s: float) -> float:
    return float(image.duration * image.time_base) if image.duration and image.time_base else default_s


def _get_declared_duration_s(container: InputContainer) -> float | None:
    stream = container.streams.video[0]
    if container.format.name == "avi" and stream.frames and stream.time_base:
        return float(stream.frames * stream.time_base)
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    # The container's duration is that of its longest stream, which may be audio.
    if container.duration and len(container.streams) == 1:
        return container.duration / av.time_base
    if match := re.fullmatch(r"(\d+):(\d+):([\d.]+)", stream.metadata.get("DURATION", "")):
        return int(match[1]) * 3600 + int(match[2]) * 60 + float(match[3])
    return None


def decode_container(container: InputContainer, errors: list[str]) -> Iterator[TimestampedImage]:
    """Yield the images of `container`, skipping undecodable packets. The latest error replaces those in `errors`."""
    stream = container.streams.video[0]
    try:
        for packet in container.demux(stream):
            yield from decode_packet(stream, packet, container.format.name, errors)
    except av.FFmpegError as error:
        errors[:] = [str(error.strerror)]


def decode_packet(
    stream: av.VideoStream, packet: Packet, format_name: str, errors: list[str]
) -> Iterator[TimestampedImage]:
    """Yield the images that `packet` completes. A decoding error replaces those in `errors`, and is not raised."""
    try:
        images = stream.decode(packet)
    except av.FFmpegError as error:
        errors[:] = [str(error.strerror)]
        return
    for image in images:
        if packet.is_corrupt or image.is_corrupt:
            errors[:] = ["corrupt frame"]
        # AVI timestamps are in decoding order, so the PTS of reordered frames is not monotonic.
        timestamp = image.dts if format_name == "avi" else image.pts
        yield image, None if timestamp is None or not stream.time_base else float(timestamp * stream.time_base)


class ImageDirectory:
    """A `Clip` that is read from a directory of numbered images."""

    def __init__(self, path: Path, fps: float | None, rotate: int) -> None:
        self.path = path
        self._rotate = rotate
        paths_by_number: dict[int, Path] = {}
        for image_path in sorted(path.iterdir()):
            digit_groups = re.findall(r"\d+", image_path.stem)
            if digit_groups and image_path.suffix.lower() in IMAGE_SUFFIXES and not image_path.name.startswith("."):
                first_path = paths_by_number.setdefault(int(digit_groups[-1]), image_path)
                if first_path != image_path:
                    raise StillwatchError(
                        f"{first_path} and {image_path.name} have the same number. Use one directory per sequence."
                    )
        if not paths_by_number:
            raise StillwatchError(
                f"{path} holds no numbered images. Give a video file, or a directory of images named like 001.jpg."
            )
        if fps is None:
            raise StillwatchError(f"{path} is a directory of images, which have no frame rate. Add --fps.")
        numbers = sorted(paths_by_number)
        # Times are derived from the numbers, so that a missing image does not appear as sudden motion.
        step = statistics.median_low([end - start for start, end in pairwise(numbers)] or [1])
        self._timed_paths = [((number - numbers[0]) / step / fps, paths_by_number[number]) for number in numbers]
        self.rate_fps = fps
        self.blanked_polygons: Sequence[Points] = ()
        self.duration_s: float | None = self._timed_paths[-1][0] + 1 / fps

    def __iter__(self) -> Iterator[DecodedFrame]:
        for frame_number, (time_s, image_path) in enumerate(self._timed_paths, 1):
            content = np.fromfile(image_path, np.uint8)
            try:
                pixels = cv2.imdecode(content, cv2.IMREAD_COLOR) if content.size else None
            except cv2.error:
                raise StillwatchError(f"{image_path} is over {MAX_SIDE_PX} pixels a side. Shrink the images.") from None
            if pixels is None:
                raise StillwatchError(f"{image_path} is not a readable image. Replace or remove it.")
            check_size((pixels.shape[1], pixels.shape[0]), str(image_path))
            image = av.VideoFrame.from_ndarray(np.asarray(pixels, np.uint8), format="bgr24")
            yield DecodedFrame(frame_number, time_s, image, self._rotate)
