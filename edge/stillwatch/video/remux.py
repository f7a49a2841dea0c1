"""Copying, encoding and remuxing of a camera's packets."""

import io
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av

from stillwatch.video.decoded_frame import DecodedFrame
from stillwatch.video.feed import ReceivedPacket
from stillwatch.video.files import Packet
from stillwatch.video.timeline import ASSUMED_FPS, JUMP_THRESHOLD_S, Timeline
from stillwatch.video.writer import TICKS_PER_S

TIME_BASE = Fraction(1, TICKS_PER_S)
MP4_FRAGMENT_OPTIONS = {"movflags": "empty_moov+default_base_moof", "frag_duration": "500000"}
FRAGMENT_OPTIONS_BY_FORMAT = {
    "mp4": MP4_FRAGMENT_OPTIONS,
    "mov": MP4_FRAGMENT_OPTIONS,
    "matroska": {"cluster_time_limit": "500"},
    "nut": {},
}
"""Muxer options that produce self-contained 0.5 s fragments, so that no trailing index is needed."""
IN_BAND_CODECS = ("h264", "hevc")
"""Codecs whose parameter sets a camera may send only in its key frames."""
RAW_CODEC = "rawvideo"
JPEG_QUANTISER_SCALE = 3
"""Quantiser scale for compressing raw video, which is the only format of some webcams."""
H264_OPTIONS = {"preset": "superfast", "tune": "zerolatency", "g": "20"}
"""x264 options: fast enough for a Pi, no delayed frames to lose on SIGKILL, and a GOP short enough for a pre-roll."""


class BufferedPacket(NamedTuple):
    """A copy of a packet that is independent of its connection."""

    content: bytes
    time_s: float
    """Decoding timestamp."""
    pts_offset_s: float
    """Presentation timestamp minus `time_s`."""
    is_keyframe: bool
    rotate: int = 0
    """Clockwise rotation in degrees that a container must declare for it."""


class PacketCopier:
    """Converter of received packets to `BufferedPacket`s, on a timeline that is continuous across reconnections."""

    def __init__(self, rotate: int = 0) -> None:
        self._rotate = rotate
        self._stream: object = None
        self._timeline = Timeline(1 / ASSUMED_FPS)
        self._stream_start_s = 0.0
        self._time_s = 0.0
        self._last_received_at = 0.0
        self._encoder: av.VideoCodecContext | None = None
        self._last_encoded_s = -math.inf

    def copy_packet(self, received_packet: ReceivedPacket, raw_interval_s: float = 0.0) -> BufferedPacket:
        """Return a retimed copy of `received_packet`.

        Raw video is compressed to JPEG. Its content is empty within `raw_interval_s` of the last compressed frame.
        """
        packet, received_at = received_packet
        time_base_s = float(packet.time_base or 0)
        elapsed_s = received_at - self._last_received_at
        self._last_received_at = received_at
        if packet.stream is not self._stream:
            # Timestamps restart on a new connection, so the outage is measured with the monotonic clock.
            self._stream_start_s = self._time_s + max(elapsed_s, 1 / ASSUMED_FPS) if self._stream else 0.0
            self._stream = packet.stream
            self._timeline = Timeline(1 / ASSUMED_FPS)
            self._encoder = None
        timestamp = packet.pts if packet.dts is None else packet.dts
        timestamp_s = None if timestamp is None or not time_base_s else timestamp * time_base_s
        self._time_s = self._stream_start_s + self._timeline.assign_time(timestamp_s, elapsed_s + JUMP_THRESHOLD_S)
        pts_offset_s = 0.0
        if packet.pts is not None and timestamp is not None:
            pts_offset_s = (packet.pts - timestamp) * time_base_s
        content = b""
        if not (packet.size and packet.stream and packet.stream.codec_context.name == RAW_CODEC):
            content = bytes(packet)
        elif self._time_s - self._last_encoded_s >= raw_interval_s:
            self._last_encoded_s = self._time_s
            content = self._encode_jpeg(packet)
        return BufferedPacket(
            content=content,
            time_s=self._time_s,
            pts_offset_s=max(pts_offset_s, 0),
            is_keyframe=packet.is_keyframe,
            rotate=self._rotate,
        )

    def _encode_jpeg(self, packet: Packet) -> bytes:
        [image] = packet.decode()
        if not self._encoder:
            self._encoder = av.CodecContext.create("mjpeg", "w")
            self._encoder.width = image.width
            self._encoder.height = image.height
            self._encoder.pix_fmt = "yuvj420p"
            self._encoder.time_base = TIME_BASE
            self._encoder.thread_count = 1
            self._encoder.qmin = JPEG_QUANTISER_SCALE
            self._encoder.qmax = JPEG_QUANTISER_SCALE
        image.pts = None
        return b"".join(map(bytes, self._encoder.encode(image)))


class H264Encoder:
    """Encoder of frames to Annex B packets, whose key frames contain the parameter sets."""

    def __init__(self, constant_rate_factor: int = 20) -> None:
        self._options = H264_OPTIONS | {"crf": str(constant_rate_factor)}
        self._context = av.CodecContext.create("libx264", "w")
        self._frame_count = 0

    def encode_frame(self, decoded: DecodedFrame) -> list[BufferedPacket]:
        """Return the packets of `decoded`, with its time and rotation."""
        context = self._context
        image = decoded.image
        if not self._frame_count:
            context.width = image.width // 2 * 2
            context.height = image.height // 2 * 2
            context.pix_fmt = "yuv420p"
            context.time_base = Fraction(1, round(ASSUMED_FPS))
            context.thread_count = 1
            context.options = dict(self._options)
        image.pts = self._frame_count
        self._frame_count += 1
        return [
            BufferedPacket(
                content=bytes(packet),
                time_s=decoded.time_s,
                pts_offset_s=0.0,
                is_keyframe=packet.is_keyframe,
                rotate=decoded.clockwise_deg,
            )
            for packet in context.encode(image)
        ]


class Remuxer:
    """Writer of packets to a container, starting at `keyframe`.

    The file is playable at all times. On a write error, it is truncated to its size after the last successful write, or
    deleted if it then contains no video. `stream` is None for the packets of an `H264Encoder`.
    """

    def __init__(
        self,
        target: Path | str,
        format_name: str,
        stream: av.VideoStream | None,
        keyframe: BufferedPacket,
        metadata: Mapping[str, str] | None = None,
    ) -> None:
        self._path = target if isinstance(target, Path) else None
        url = str(self._path.absolute() if self._path else target)
        options = {"flush_packets": "1", **FRAGMENT_OPTIONS_BY_FORMAT[format_name]}
        self._container = av.open(url, "w", format_name, options=options)
        self._container.metadata.update(metadata or {})
        codec = stream.codec_context.name if stream else "h264"
        with ExitStack() as stack:
            if not stream or codec == RAW_CODEC or (codec in IN_BAND_CODECS and not _has_parameter_sets(stream)):
                keyframe_format = "mjpeg" if codec == RAW_CODEC else codec
                keyframe_container = av.open(io.BytesIO(keyframe.content), "r", keyframe_format)
                stream = stack.enter_context(keyframe_container).streams.video[0]
            self._stream = self._container.add_stream_from_template(stream, opaque=True)
        self._stream.time_base = TIME_BASE
        if keyframe.rotate:
            self._stream.set_display_rotation(-keyframe.rotate)
        self._first_time_s = keyframe.time_s
        self._last_time_s = -math.inf
        self.byte_count = 0
        self._valid_file_bytes = 0

    @property
    def duration_s(self) -> float:
        """Time from the first packet to the last packet written."""
        return max(self._last_time_s - self._first_time_s, 0.0)

    def write_packet(self, packet: BufferedPacket) -> None:
        """Write `packet`, unless it is empty, precedes `keyframe`, or is no later than the last packet written."""
        if not packet.content or packet.time_s <= self._last_time_s or packet.time_s < self._first_time_s:
            return
        self._last_time_s = packet.time_s
        self.byte_count += len(packet.content)
        output_packet = av.Packet(packet.content)
        output_packet.stream = self._stream
        output_packet.time_base = TIME_BASE
        output_packet.is_keyframe = packet.is_keyframe
        output_packet.dts = round((packet.time_s - self._first_time_s) / TIME_BASE)
        output_packet.pts = output_packet.dts + round(packet.pts_offset_s / TIME_BASE)
        with self._truncate_on_error():
            self._container.mux(output_packet)
            self._valid_file_bytes = self._path.stat().st_size if self._path else 0

    def close(self) -> None:
        """Finalise and close the container."""
        with self._truncate_on_error():
            self._container.close()

    @contextmanager
    def _truncate_on_error(self) -> Iterator[None]:
        try:
            yield
        except (av.FFmpegError, OSError):
            with suppress(av.FFmpegError, OSError):
                self._container.close()
            if self._path and self._path.exists():
                os.truncate(self._path, self._valid_file_bytes)
                if not _contains_video(self._path):
                    self._path.unlink()
            raise


def _has_parameter_sets(stream: av.VideoStream) -> bool:
    """Return True if `stream` had its parameter sets when it was opened. Its decoder may have parsed them since."""
    with av.open(io.BytesIO(), "w", "nut") as temporary_container:
        codec_context = temporary_container.add_stream_from_template(stream, opaque=True).codec_context
        return bool(codec_context.width and codec_context.extradata)


def _contains_video(path: Path) -> bool:
    with suppress(av.FFmpegError), av.open(str(path.absolute())) as container:
        return any(packet.size for packet in container.demux())
    return False
