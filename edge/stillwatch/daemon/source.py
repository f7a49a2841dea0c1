"""Live frame source of one camera, which also forwards its packets to clips and recordings."""

import time
from collections.abc import Iterator
from dataclasses import replace

from stillwatch.config import paths
from stillwatch.config.site import Camera
from stillwatch.daemon.load_shedding import CameraLoad
from stillwatch.daemon.status import CameraStatus
from stillwatch.errors import StillwatchError
from stillwatch.mqtt.messages import MessageComposer
from stillwatch.video.clips import ClipRecorder
from stillwatch.video.decoded_frame import DecodedFrame
from stillwatch.video.feed import Feed, ReceivedPacket
from stillwatch.video.live_decoder import KEYFRAME_ADVICE, KEYFRAME_WARNING_S, Decoder
from stillwatch.video.remux import PacketCopier
from stillwatch.video.tap import Tap
from stillwatch.video.transcoder import SourceFormat

PAUSED_REASON = "overloaded: paused so that other cameras stay watched. Use smaller streams, or fewer cameras"
KEYFRAME_WAIT_REASON = f"starting: waiting for a key frame. {KEYFRAME_ADVICE}"
IDLE_RAW_INTERVAL_S = 1.0
"""Interval between the buffered frames of an uncompressed source while nothing happens, since each must be encoded."""


class LiveSource:
    """Source of one camera's frames across successive connections.

    Frame times are in seconds since the daemon started, so they are monotonic across reconnections.
    """

    def __init__(
        self, settings: Camera, composer: MessageComposer, clips: ClipRecorder, status: CameraStatus, load: CameraLoad
    ) -> None:
        self._composer = composer
        self._status = status
        self._load = load
        self._clips = clips
        self._tap = Tap(paths.get_tap_path(composer.camera)) if settings.is_attached else None

    def iter_frames(self, feed: Feed) -> Iterator[DecodedFrame]:
        """Yield the decoded frames of `feed`."""
        decoder = Decoder(feed)
        copier = PacketCopier(feed.rotate)
        offset_s = None
        for received_packet in feed if feed.is_file else self._iter_metered_packets(feed, decoder):
            self._status.record_heartbeat()
            self._forward_packet(received_packet, copier, feed)
            previous_frame_count = decoder.frame_count
            previous_dropped_count = decoder.dropped_count
            for decoded in decoder.decode_packet(received_packet):
                if offset_s is None:
                    offset_s = self._composer.get_resume_time_s(received_packet.received_at) - decoded.time_s
                if self._clips.is_enabled and not self._clips.source_format:
                    self._clips.source_format = SourceFormat.from_stream(feed.stream, decoded)
                self._composer.record_arrival(decoded.time_s + offset_s, received_packet.received_at)
                yield replace(decoded, time_s=decoded.time_s + offset_s)
            self._status.count_frames(
                frame_count=decoder.frame_count - previous_frame_count,
                dropped_count=decoder.dropped_count - previous_dropped_count,
            )
            if not decoder.has_started and decoder.keyframe_wait_s > KEYFRAME_WARNING_S:
                self._status.set_blind(KEYFRAME_WAIT_REASON)

    def _forward_packet(self, received_packet: ReceivedPacket, copier: PacketCopier, feed: Feed) -> None:
        """Pass a copy of `received_packet` to the clip recorder and the tap, if they need it."""
        tap = self._tap if self._tap and self._tap.is_open() else None
        if not (tap or self._clips.is_enabled):
            return
        packet = copier.copy_packet(received_packet, IDLE_RAW_INTERVAL_S if self._clips.is_idle and not tap else 0.0)
        if self._clips.is_enabled:
            self._clips.add_packet(packet)
        if tap:
            tap.add_packet(packet, feed.stream)

    def _iter_metered_packets(self, feed: Feed, decoder: Decoder) -> Iterator[ReceivedPacket]:
        """Yield the packets of `feed`, recording this thread's CPU time for each. Raise if the camera is paused."""
        previous_received_at = None
        previous_cpu_s = time.thread_time()
        for received_packet in feed:
            if self._load.is_paused:
                raise StillwatchError(PAUSED_REASON)
            yield received_packet
            received_at = received_packet.received_at
            video_s = 0.0 if previous_received_at is None or decoder.is_skipping else received_at - previous_received_at
            cpu_s = time.thread_time()
            self._load.add_usage(cpu_s - previous_cpu_s, video_s, latency_s=time.monotonic() - received_at)
            previous_cpu_s = cpu_s
            previous_received_at = received_at
