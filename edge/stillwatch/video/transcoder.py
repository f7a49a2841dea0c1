"""Conversion of a camera's packets to upright H.264 that browsers play, with privacy masks applied."""

import io
import math
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import av

from stillwatch.video.decoded_frame import DecodedFrame, get_planes
from stillwatch.video.frame_record import FrameRecord
from stillwatch.video.privacy import fill_polygons, shift_polygons
from stillwatch.video.remux import RAW_CODEC, TIME_BASE, BufferedPacket, H264Encoder
from stillwatch.vision.frame import VIDEO_BLACK
from stillwatch.vision.geometry import Points
from stillwatch.vision.sampler import MAX_GAP_S, MAX_RATE_FPS, FrameSampler

MAX_PIXEL_COUNT = 960 * 540
"""Maximum number of pixels in a transcoded frame. It fills a phone's screen, and a Pi encodes it in real time."""
CONSTANT_RATE_FACTOR = 25
TIME_TOLERANCE_S = 0.15
"""Allowance for the difference between a packet's presentation time and the time of its frame's record."""
WHOLE_IMAGE: Points = [(0, 0), (1, 0), (1, 1), (0, 1)]


class SourceFormat(NamedTuple):
    """Format of a camera's packets. It stays valid after the connection has closed."""

    codec: str
    extradata: bytes | None
    size: tuple[int, int]
    clockwise_deg: int
    template: av.VideoStream | None
    """Copy of the stream's parameters if browsers can play its packets, else None."""

    @classmethod
    def from_stream(cls, stream: av.VideoStream, decoded: DecodedFrame) -> "SourceFormat":
        """Return the format of `stream`, of which `decoded` is a frame."""
        context = stream.codec_context
        template = None
        if context.name == "h264" and decoded.image.format.name in ("yuv420p", "yuvj420p"):
            template = av.open(io.BytesIO(), "w", "nut").add_stream_from_template(stream, opaque=True)
        return cls(
            codec="mjpeg" if context.name == RAW_CODEC else context.name,
            extradata=context.extradata,
            size=(decoded.image.width, decoded.image.height),
            clockwise_deg=decoded.clockwise_deg,
            template=template,
        )


class Transcoder:
    """Transcoder of one clip. With `privacy` masks, a frame is black unless the view is located on both sides of it."""

    def __init__(self, source: SourceFormat, privacy: Sequence[Points]) -> None:
        self._clockwise_deg = source.clockwise_deg
        self._privacy = privacy
        decoder = av.CodecContext.create(source.codec, "r")
        assert isinstance(decoder, av.VideoCodecContext)
        decoder.extradata = source.extradata
        decoder.width, decoder.height = source.size
        decoder.thread_count = 1
        self._decoder = decoder
        self._encoder = H264Encoder(CONSTANT_RATE_FACTOR)
        self._sampler = FrameSampler(MAX_RATE_FPS)
        scale = min(math.sqrt(MAX_PIXEL_COUNT / math.prod(source.size)), 1)
        self._width, self._height = (int(side * scale) // 2 * 2 for side in source.size)
        self._pending_packets: deque[BufferedPacket] = deque()
        self._records: list[FrameRecord] = []

    def add_record(self, record: FrameRecord) -> None:
        """Add the `record` of an analysed frame, whose `time_s` is on the packets' timeline."""
        self._records.append(record)

    def transcode_packet(self, packet: BufferedPacket) -> Iterator[BufferedPacket]:
        """Yield the output that is ready after `packet`. With masks, a packet waits for the records that follow it."""
        pending_packets = self._pending_packets
        pending_packets.append(packet)
        ready_s = packet.time_s - MAX_GAP_S if self._privacy else math.inf
        while pending_packets and pending_packets[0].time_s <= ready_s:
            yield from self._convert_packet(pending_packets.popleft())

    def flush_packets(self) -> Iterator[BufferedPacket]:
        """Yield the remaining output."""
        for packet in (*self._pending_packets, None):
            yield from self._convert_packet(packet)

    def _convert_packet(self, packet: BufferedPacket | None) -> Iterator[BufferedPacket]:
        """Yield the output for `packet`, or flush the decoder if it is None. A corrupt packet is skipped."""
        source_packet = None
        if packet:
            source_packet = av.Packet(packet.content)
            source_packet.pts = round((packet.time_s + packet.pts_offset_s) / TIME_BASE)
        images = []
        with suppress(av.FFmpegError):
            images = self._decoder.decode(source_packet)
        for image in images:
            time_s = float((image.pts or 0) * TIME_BASE)
            has_records = self._records and self._records[0].time_s <= time_s <= self._records[-1].time_s
            if (has_records or not self._privacy) and self._sampler.accept_frame(time_s):
                yield from self._encoder.encode_frame(self._convert_image(image, time_s))

    def _convert_image(self, image: av.VideoFrame, time_s: float) -> DecodedFrame:
        """Return `image` scaled, masked and upright."""
        scaled_image = image.reformat(self._width, self._height, "yuv420p", dst_color_range="MPEG", threads=1)
        decoded = DecodedFrame(0, time_s, scaled_image, self._clockwise_deg)
        if self._privacy:
            decoded = fill_polygons(decoded, self._get_mask_polygons(time_s), round(VIDEO_BLACK))
        frame = decoded.frame
        upright_image = av.VideoFrame(*frame.size, "yuv420p")
        for target, source in zip(get_planes(upright_image), (frame.luma, *frame.chroma), strict=True):
            target[:] = source
        return DecodedFrame(0, time_s, upright_image)

    def _get_mask_polygons(self, time_s: float) -> list[Points]:
        """Return the masks as configured and at the shift of each record around `time_s`, or else the whole image."""
        first_index = bisect_right(self._records, time_s - TIME_TOLERANCE_S, key=lambda record: record.time_s) - 1
        last_index = bisect_left(self._records, time_s + TIME_TOLERANCE_S, key=lambda record: record.time_s)
        records = self._records[max(first_index, 0) : last_index + 1]
        has_earlier_record = any(0 <= time_s - record.time_s <= MAX_GAP_S for record in records)
        has_later_record = any(0 <= record.time_s - time_s <= MAX_GAP_S for record in records)
        if not (has_earlier_record and has_later_record and all(record.is_view_located for record in records)):
            return [WHOLE_IMAGE]
        shifts = {(0.0, 0.0), *(record.shift for record in records)}
        return [polygon for shift in shifts for polygon in shift_polygons(self._privacy, shift)]
