"""`stillwatch record`: saves training footage, without re-encoding unless the camera has privacy masks."""

import logging
import math
import os
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import av
import cv2

from stillwatch.commands.signals import install_stop_handlers
from stillwatch.config import paths
from stillwatch.config.site import Camera
from stillwatch.daemon.references import ReferenceStore
from stillwatch.errors import StillwatchError
from stillwatch.model.artifact_format import compute_checksum
from stillwatch.model.loader import load_model
from stillwatch.video.decoded_frame import DecodedFrame
from stillwatch.video.feed import Feed, ReceivedPacket, SourceDownError
from stillwatch.video.files import decode_packet
from stillwatch.video.live_decoder import KEYFRAME_ADVICE, KEYFRAME_TIMEOUT_S, KEYFRAME_WARNING_S, Decoder
from stillwatch.video.pre_roll import PreRoll
from stillwatch.video.privacy import PrivacyFilter
from stillwatch.video.remux import BufferedPacket, H264Encoder, PacketCopier, Remuxer
from stillwatch.video.writer import FORMATS_BY_SUFFIX
from stillwatch.vision.kernel import UInt8Array
from stillwatch.vision.view.landmarks import THUMBNAIL_SIZE
from stillwatch.vision.view.tuning import MIN_MOVED_PX, MOTION_THRESHOLD

log = logging.getLogger(__name__)

MOTION_PADDING_S = 3.0
"""Duration recorded before and after motion, so that a track is recorded from start to end."""
COMPARISON_INTERVAL_S = 0.3
"""Interval between compared frames, since a slow walker barely moves between consecutive frames."""
SAMPLE_DURATION_S = 10.0
"""Duration of a sample that is recorded regardless of motion."""
SAMPLE_INTERVAL_S = 600.0
"""Interval between samples, so that the background is fitted under all lighting conditions."""
MAX_MINUTES = 10_080
"""Maximum duration of a recording: one week."""
MAX_INITIAL_SKIPPED_FRAMES = 300
"""Number of initial frames with an unrecognised view (10 to 30 s) after which a recording with privacy masks fails."""
CapturedPacket = tuple[Feed, Decoder, ReceivedPacket, BufferedPacket]
OutputPacket = tuple[av.VideoStream | None, BufferedPacket, Iterable[DecodedFrame]]
"""The stream for `Remuxer`, a packet to write, and its frames, which may be decoded on demand."""


class MotionSelector:
    """Selector of the packets around motion, and of periodic samples of the static scene."""

    def __init__(self) -> None:
        self._pre_roll = PreRoll(MOTION_PADDING_S)
        self._last_luma: UInt8Array | None = None
        self._last_comparison_s = -math.inf
        self._last_sample_s = -math.inf
        self._segment_end_s = -math.inf

    def select_packets(self, packet: BufferedPacket, decoded_frames: Iterable[DecodedFrame]) -> list[BufferedPacket]:
        """Return the packets to write: `packet` within a segment, the pre-roll at a segment's start, or none."""
        was_recording = packet.time_s <= self._segment_end_s
        self._pre_roll.add_packet(packet)
        if packet.time_s - self._last_sample_s > SAMPLE_INTERVAL_S:
            self._last_sample_s = packet.time_s
            self._segment_end_s = max(self._segment_end_s, packet.time_s + SAMPLE_DURATION_S)
        for decoded_frame in decoded_frames:
            if packet.time_s - self._last_comparison_s > COMPARISON_INTERVAL_S:
                previous_luma = self._last_luma
                self._last_luma = decoded_frame.frame.get_luma(THUMBNAIL_SIZE).copy()
                self._last_comparison_s = packet.time_s
                if previous_luma is not None and _has_motion(previous_luma, self._last_luma):
                    self._segment_end_s = max(self._segment_end_s, packet.time_s + MOTION_PADDING_S)
        if was_recording:
            return [packet]
        return self._pre_roll.get_packets() if packet.time_s <= self._segment_end_s else []


def _has_motion(previous_luma: UInt8Array, luma: UInt8Array) -> bool:
    return bool((cv2.absdiff(previous_luma, luma) > 2 * MOTION_THRESHOLD).sum() >= MIN_MOVED_PX)


def hash_privacy_masks(camera: Camera) -> str:
    """Return a digest of the settings that decide which pixels a recording of `camera` blanks."""
    return compute_checksum([camera.rotate, camera.privacy])[:16]


def record_camera(
    camera_name: str,
    camera: Camera,
    output_path: Path,
    minutes: float,
    is_motion_only: bool,
    device: str = "",
    is_view_confirmed: bool = False,
) -> None:
    """Record one camera of `device` to `output_path`. The file stays playable if the recording is interrupted.

    If `is_view_confirmed`, the privacy masks refer to the first frame instead of the camera's reference views.
    """
    if output_path.exists():
        raise StillwatchError(f"{output_path} exists already, and a recording is never overwritten. Give a new name.")
    if output_path.suffix.lower() not in FORMATS_BY_SUFFIX:
        raise StillwatchError(
            f"Cannot record to {output_path}. Give a name that ends with {', '.join(FORMATS_BY_SUFFIX)}."
        )
    if not 0 < minutes <= MAX_MINUTES:
        raise StillwatchError(f"--minutes is {minutes:g}. Give more than 0 and at most {MAX_MINUTES}, which is a week.")
    stop_event = install_stop_handlers(should_stop_on_sighup=True)
    try:
        output_path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=output_path.parent).close()
    except OSError as error:
        raise StillwatchError(f"Cannot write {output_path}: {error.strerror}. Choose another path.") from None
    writer = None
    selector = MotionSelector() if is_motion_only else None
    privacy_filter = None
    if camera.privacy:
        references = [] if is_view_confirmed else _load_references(device, camera_name, camera)
        privacy_filter = PrivacyFilter(camera.privacy, references)
    captured_packets = _capture_packets(camera_name, camera, stop_event, 60 * minutes)
    output_packets = (
        _blank_packets(captured_packets, privacy_filter) if privacy_filter else _copy_packets(captured_packets)
    )
    try:
        with ExitStack() as stack:
            for stream, packet, decoded_frames in output_packets:
                if not writer:
                    log.info("Recording %s for %g min. Ctrl-C ends it early.", camera_name, minutes)
                    metadata = privacy_filter.metadata if privacy_filter else None
                    writer = Remuxer(
                        output_path, FORMATS_BY_SUFFIX[output_path.suffix.lower()], stream, packet, metadata
                    )
                    stack.callback(writer.close)
                for selected_packet in selector.select_packets(packet, decoded_frames) if selector else [packet]:
                    writer.write_packet(selected_packet)
    except SourceDownError as error:
        raise StillwatchError(f"Cannot read {camera_name}: {error.advice}.") from None
    except (av.FFmpegError, ValueError) as error:
        partial_file_note = " What was recorded until then is kept." if output_path.exists() else ""
        if isinstance(error, OSError):
            raise StillwatchError(
                f"Cannot write {output_path}: {error.strerror}. Free some space.{partial_file_note}"
            ) from None
        raise StillwatchError(f"{output_path} cannot store this video codec. Try .mkv.{partial_file_note}") from None
    if not writer and privacy_filter and privacy_filter.skipped_count:
        raise StillwatchError(
            f"The view of {camera_name} is not recognised, so its privacy masks cannot be placed. Check them on the "
            "setup page, then add --confirm-view, or CONFIRM_VIEW=1 with make."
        )
    if not writer:
        raise StillwatchError(f"{camera_name} sent no key frame in that time. {KEYFRAME_ADVICE}.")
    if privacy_filter and privacy_filter.skipped_count:
        log.warning(
            "Left out %d frames in which the view was not recognised, so the privacy masks could not be placed.",
            privacy_filter.skipped_count,
        )
    log.info("Wrote %s: %.0f s, %.1f MB.", output_path, writer.duration_s, writer.byte_count / 1e6)


def _load_references(device: str, camera_name: str, camera: Camera) -> list[UInt8Array]:
    """Return the reference views of the camera's model, which may not exist yet, and those that the daemon stored."""
    model = None
    with suppress(StillwatchError):
        model = load_model(camera.model) if camera.model else None
    store = ReferenceStore(paths.get_view_path(device, camera_name), model, camera.rotate)
    return [*(model.references if model else []), *store.memory.references]


def _copy_packets(captured_packets: Iterable[CapturedPacket]) -> Iterator[OutputPacket]:
    for feed, decoder, received_packet, packet in captured_packets:
        yield feed.stream, packet, decoder.decode_packet(received_packet)


def _blank_packets(captured_packets: Iterable[CapturedPacket], privacy_filter: PrivacyFilter) -> Iterator[OutputPacket]:
    encoder = H264Encoder()
    current_decoder = None
    offset_s = 0.0
    for _, decoder, received_packet, packet in captured_packets:
        for decoded_frame in decoder.decode_packet(received_packet):
            if decoder is not current_decoder:
                # Frame times restart with each connection, and packet times do not.
                current_decoder = decoder
                offset_s = packet.time_s - decoded_frame.time_s
            if masked_frame := privacy_filter.blank_frame(
                replace(decoded_frame, time_s=decoded_frame.time_s + offset_s)
            ):
                for encoded_packet in encoder.encode_frame(masked_frame):
                    yield None, encoded_packet, [masked_frame]
            elif not privacy_filter.metadata and privacy_filter.skipped_count >= MAX_INITIAL_SKIPPED_FRAMES:
                return


def _capture_packets(
    camera_name: str, camera: Camera, stop_event: threading.Event, duration_s: float
) -> Iterator[CapturedPacket]:
    """Yield `duration_s` of packets, starting at a key frame. Reconnect on failure once a packet has been received."""
    copier = PacketCopier(camera.rotate)
    stream_format = None
    deadline = math.inf
    should_use_tap = False
    while not stop_event.is_set() and time.monotonic() < deadline:
        try:
            with (
                _create_tap(camera_name, should_use_tap) as tap_path,
                Feed(camera, stop_event, tap_path=tap_path) as feed,
            ):
                decoder = Decoder(feed)
                for packet_index, received_packet in enumerate(_iter_from_keyframe(feed)):
                    if packet_index == 0:
                        # A stream with no out-of-band parameters reports its size only after a key frame is decoded.
                        list(decode_packet(feed.stream, received_packet.packet, feed.format_name, []))
                    codec = feed.stream.codec_context
                    current_format = (codec.name, codec.width, codec.height)
                    if stream_format not in (None, current_format):
                        log.warning("The stream has changed its size or codec, so the recording ends here.")
                        return
                    stream_format = current_format
                    deadline = min(deadline, received_packet.received_at + duration_s)
                    if received_packet.received_at > deadline:
                        return
                    yield feed, decoder, received_packet, copier.copy_packet(received_packet)
            return
        except SourceDownError as error:
            if not stream_format and not should_use_tap and camera.is_attached and paths.get_state_directory().is_dir():
                should_use_tap = True
                log.info("%s is unavailable (%s). Requesting its stream from the daemon.", camera_name, error)
            elif not stream_format:
                raise StillwatchError(f"Cannot read {camera_name}: {error.advice}.") from None
            elif error.is_auth_failure or stop_event.wait(2):
                return


def _iter_from_keyframe(feed: Feed) -> Iterator[ReceivedPacket]:
    """Yield the packets of `feed` from its first key frame, and log if that takes over `KEYFRAME_WARNING_S`."""
    packets = iter(feed)
    first_received_at = math.inf
    has_logged_delay = False
    for received_packet in packets:
        first_received_at = min(first_received_at, received_packet.received_at)
        if received_packet.packet.is_keyframe:
            yield received_packet
            yield from packets
        elif received_packet.received_at - first_received_at > KEYFRAME_TIMEOUT_S:
            return
        elif received_packet.received_at - first_received_at > KEYFRAME_WARNING_S and not has_logged_delay:
            has_logged_delay = True
            log.info("Waiting for a key frame. %s.", KEYFRAME_ADVICE)


@contextmanager
def _create_tap(camera_name: str, is_enabled: bool) -> Iterator[Path | None]:
    """Yield the path of a new FIFO for the daemon's stream if `is_enabled`, else None. Delete the FIFO on exit."""
    path = paths.get_tap_path(camera_name)
    if is_enabled:
        path.unlink(missing_ok=True)
        os.mkfifo(path, 0o600)
    try:
        yield path if is_enabled else None
    finally:
        if is_enabled:
            path.unlink(missing_ok=True)
