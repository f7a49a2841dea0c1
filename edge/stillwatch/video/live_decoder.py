"""Decoder of a live feed, which drops frames under overload to bound latency."""

import math
import time
from collections.abc import Iterator

from stillwatch.video.decoded_frame import DecodedFrame, check_size
from stillwatch.video.feed import Feed, ReceivedPacket, SourceDownError
from stillwatch.video.files import decode_packet
from stillwatch.video.timeline import ASSUMED_FPS, JUMP_THRESHOLD_S, Timeline

LATE_LATENCY_S = 1.0
"""Queueing latency above which a packet is late."""
SKIP_LATENCY_S = 4.0
"""Queueing latency above which decoding skips to the next key frame that is not late."""
LATE_PERIOD_S = 0.19
"""Minimum interval between late frames. 5 fps is sufficient to track people, at half the CPU cost."""
MAX_CAMERA_FPS = 120
"""Maximum plausible frame rate. After a short probe, FFmpeg may report the timestamp clock rate instead."""
DECODE_TIMEOUT_S = 30.0
"""Time after a key frame without a decoded image at which the stream is considered undecodable."""
KEYFRAME_WARNING_S = 5.0
"""Time without a first key frame after which the delay is reported."""
KEYFRAME_TIMEOUT_S = 300.0
"""Time without a first key frame after which a command fails."""
KEYFRAME_ADVICE = "Shorten the camera's key-frame (I-frame) interval, or turn off its smart codec"


class Decoder:
    """Decoder of one feed's packets, with counts of received and dropped frames."""

    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._timeline: Timeline | None = None
        self._last_decoded_at = 0.0
        self._last_output_s = -math.inf
        self._pending_keyframe_at = math.inf
        """Receipt time of the first key frame since the last decoded image, or infinity."""
        self.frame_count = 0
        self.dropped_count = 0
        self.is_skipping = False
        """True while packets are dropped without decoding, because of latency."""
        self.keyframe_wait_s = 0.0
        """Time for which the stream ran before its first key frame."""

    @property
    def has_started(self) -> bool:
        """True once the stream has produced a frame."""
        return self._last_output_s > -math.inf

    def decode_packet(self, received_packet: ReceivedPacket) -> Iterator[DecodedFrame]:
        """Yield the frames of `received_packet` that are not dropped. Raise `SourceDownError` on a decode timeout."""
        feed = self._feed
        packet, received_at = received_packet
        latency_s = time.monotonic() - received_at
        if not self._timeline:
            self._last_decoded_at = received_at
            self._timeline = Timeline(1 / min(float(feed.stream.guessed_rate or ASSUMED_FPS), MAX_CAMERA_FPS))
        if latency_s > SKIP_LATENCY_S:
            self.is_skipping = True
        elif packet.is_keyframe and latency_s < LATE_LATENCY_S:
            self.is_skipping = False
        if self.is_skipping:
            self.frame_count += 1
            self.dropped_count += 1
            return
        if packet.is_keyframe:
            self._pending_keyframe_at = min(self._pending_keyframe_at, received_at)
        for image, timestamp_s in decode_packet(feed.stream, packet, feed.format_name, errors=[]):
            check_size((image.width, image.height), "The stream")
            max_step_s = received_at - self._last_decoded_at + JUMP_THRESHOLD_S
            time_s = self._timeline.assign_time(timestamp_s, max_step_s)
            self.frame_count += 1
            self._last_decoded_at = received_at
            self._pending_keyframe_at = math.inf
            if latency_s > LATE_LATENCY_S and time_s - self._last_output_s < LATE_PERIOD_S:
                self.dropped_count += 1
            else:
                self._last_output_s = time_s
                yield DecodedFrame(self.frame_count, time_s, image, feed.rotate)
        if not self.has_started and self._pending_keyframe_at == math.inf:
            self.keyframe_wait_s = received_at - self._last_decoded_at
        if received_at - self._pending_keyframe_at > DECODE_TIMEOUT_S:
            raise SourceDownError("its video cannot be decoded", "Set the camera to H.264, with no encryption")
