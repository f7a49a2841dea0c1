"""A connection to a camera, read on a dedicated thread so that a blocked read stalls nothing else."""

import errno
import queue
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple

import av
from av.container import InputContainer

from stillwatch.config.site import Camera
from stillwatch.errors import StillwatchError
from stillwatch.video.files import Packet, open_clip
from stillwatch.video.handshake import HandshakeError, build_tls_options, check_digest_algorithm, find_pinned_name
from stillwatch.video.input_container import open_input
from stillwatch.video.rpicam import PiCamera
from stillwatch.video.timeline import ASSUMED_FPS, Timeline

OPEN_TIMEOUT_S = 12.0
"""Timeout for the camera's first response."""
READ_TIMEOUT_S = 5.0
"""Timeout for each subsequent packet."""
PROBE_OPTIONS = {"probesize": "2000000", "analyzeduration": "300000"}
"""Options that shorten FFmpeg's probing, which by default takes seconds and then delivers a burst of packets."""
ATTACHED_FPS = 10
"""Frame rate requested from an attached camera. It equals the maximum analysis rate."""
MAX_QUEUED_PACKETS = 500
"""Capacity of the packet queue, which bounds memory while decoding is stalled."""
MOTION_JPEG_FORMATS = ("mpjpeg", "mjpeg", "jpeg_pipe")
"""Formats without timestamps, for which FFmpeg would generate them at 25 fps."""


class SourceDownError(Exception):
    """Failure or end of a stream, which may be temporary. The message contains no part of the URL."""

    def __init__(self, cause: str | None, remedy: str = "") -> None:
        super().__init__(cause)
        self.is_auth_failure = not remedy and any(status in str(cause) for status in ("401", "403"))
        """True if the camera rejected the credentials."""
        self.is_device_busy = any(fragment in str(cause) for fragment in ("resource busy", "failed to acquire"))
        """True if another process has an attached camera open."""
        if self.is_auth_failure:
            default_remedy = "Check its username and password"
        elif "404" in str(cause):
            default_remedy = "Check the path in its URL"
        else:
            default_remedy = "Check its address, power and cable"
        self.advice = f"{cause}. {remedy or default_remedy}"


class ReceivedPacket(NamedTuple):
    """A packet and the time at which it was read."""

    packet: Packet
    received_at: float
    """Value of `time.monotonic()` on receipt."""


class Feed:
    """Context manager and iterator of a camera's packets.

    Iteration ends without an error only when `stop_event` is set or a video file ends. `on_idle` is called periodically
    while no packet arrives. If `tap_path` is set, that named pipe is read instead of the camera.
    """

    def __init__(
        self,
        camera: Camera,
        stop_event: threading.Event,
        on_idle: Callable[[], None] = lambda: None,
        tap_path: Path | None = None,
    ) -> None:
        self._camera = camera
        self._stop_event = stop_event
        self._on_idle = on_idle
        self._tap_path = tap_path
        self._queue: queue.Queue[ReceivedPacket | Exception | None] = queue.Queue(MAX_QUEUED_PACKETS)
        self._closed_event = threading.Event()
        self._pi_camera: PiCamera | None = None
        self._exit_stack = ExitStack()
        self.stream: av.VideoStream
        self.format_name = ""
        self.rotate = camera.rotate
        self.is_recording = False
        """True if the source is prerecorded video, whose packets are paced to real time."""
        self.is_file = camera.kind == "file"

    def __enter__(self) -> "Feed":
        if self._camera.kind == "rpicam" and not self._tap_path:
            self._pi_camera = self._exit_stack.enter_context(closing(PiCamera(self._camera, ATTACHED_FPS)))
        threading.Thread(target=self._read_source, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed_event.set()
        self._exit_stack.close()

    def __iter__(self) -> Iterator[ReceivedPacket]:
        # FFmpeg may take `OPEN_TIMEOUT_S` to connect, and the same again to probe.
        deadline = time.monotonic() + (OPEN_TIMEOUT_S if self._camera.is_attached else 2 * OPEN_TIMEOUT_S + 1)
        while not self._stop_event.is_set():
            try:
                item = self._queue.get(timeout=0.2)
            except queue.Empty:
                self._on_idle()
                if time.monotonic() > deadline and not self.is_recording:
                    raise self._create_error("no video arrives") from None
                continue
            if item is None:
                return
            if isinstance(item, Exception):
                raise item
            yield item
            deadline = time.monotonic() + READ_TIMEOUT_S

    def _create_error(self, cause: str | None) -> SourceDownError:
        """Return an error for `cause`, or for the last error of `rpicam-vid` if it printed one."""
        if self._pi_camera and (message := self._pi_camera.get_last_error()):
            return SourceDownError(message, "Check the ribbon cable, and that nothing else uses the camera")
        return SourceDownError(cause)

    def _read_source(self) -> None:
        with ExitStack() as stack:
            try:
                container = stack.enter_context(self._open_source())
                if not container.streams.video or not container.streams.video[0].codec_context:
                    raise SourceDownError("the source carries no video")
                self._demux_packets(container)
                self._enqueue_item(None if self.is_recording else self._create_error("the stream ended"))
            except (av.FFmpegError, OSError) as error:
                # `str(error)` contains the URL, including the password.
                cause = "no video arrives" if isinstance(error, av.ExitError) else error.strerror
                self._enqueue_item(None if self.is_recording and self.is_file else self._create_error(cause))
            except Exception as error:
                self._enqueue_item(error)
            # The container must stay open while the consumer thread decodes with its stream.
            self._closed_event.wait()

    def _open_source(self) -> InputContainer:
        camera = self._camera
        source = camera.resolve_source()
        if self._tap_path:
            return av.open(str(self._tap_path), "r", "nut", {"probesize": "32"})
        if self._pi_camera and self._pi_camera.video_pipe:
            return av.open(self._pi_camera.video_pipe, "r", "mjpeg", {"probesize": "32"})
        if self.is_file:
            if not Path(source).exists():
                raise StillwatchError(
                    f"{source} does not exist. Check the path, or begin a camera's address with rtsp://."
                )
            open_clip(Path(source))
            return open_input(str(Path(source).absolute()))
        if camera.kind == "v4l2":
            options = {"video_size": "{}x{}".format(*camera.size), "framerate": str(ATTACHED_FPS)}
            try:
                return av.open(str(source), "r", "v4l2", {**options, "input_format": "mjpeg"})
            except av.ArgumentError:
                return av.open(str(source), "r", "v4l2", options)
        try:
            return self._connect_to_camera(str(source))
        except HandshakeError as error:
            raise SourceDownError(error.cause, error.remedy) from None

    def _connect_to_camera(self, url: str) -> InputContainer:
        """Open `url`, and diagnose any TLS or authentication failure."""
        tls_options = build_tls_options(self._camera)
        try:
            try:
                return self._open_url(url, tls_options)
            except av.FFmpegError as error:
                is_possible_tls_error = self._camera.uses_tls and error.errno == errno.EIO
                if not is_possible_tls_error or not (pinned_name := find_pinned_name(self._camera, url)):
                    raise
            return self._open_url(url, tls_options | {"verifyhost": pinned_name})
        except av.HTTPUnauthorizedError:
            check_digest_algorithm(self._camera, url)
            raise

    def _open_url(self, url: str, tls_options: dict[str, str]) -> InputContainer:
        transport = self._camera.transport
        transport_options = {"rtsp_flags": "prefer_tcp"} if transport == "auto" else {"rtsp_transport": transport}
        options = {**PROBE_OPTIONS, **transport_options, **tls_options, "allowed_media_types": "video"}
        timeouts_s = (OPEN_TIMEOUT_S, READ_TIMEOUT_S)
        fallback_errors = [av.InvalidDataError, av.EOFError] if url.startswith("http") else []
        with suppress(*fallback_errors):
            container = open_input(url, options=options, timeout=timeouts_s)
            if container.format.name != "mpjpeg":
                return container
            container.close()
        # Multipart framing differs between Motion JPEG servers. The raw demuxer ignores it and finds the JPEGs.
        container = av.open(url, "r", "mjpeg", {"probesize": "32", **tls_options}, timeout=timeouts_s)
        if not container.streams.video[0].codec_context.width:
            container.close()
            raise SourceDownError("the source carries no video", "Use the URL of the stream, not of a web page")
        return container

    def _demux_packets(self, container: InputContainer) -> None:
        stream = container.streams.video[0]
        self.stream = stream
        stream.codec_context.thread_count = 1
        self.format_name = container.format.name
        time_base_s = float(stream.time_base or 1)
        is_remote_file = self.format_name != "rtsp" and bool(container.duration) and self._camera.kind == "url"
        self.is_recording = is_remote_file or self.is_file
        started_at = time.monotonic()
        timeline = Timeline(1 / float(stream.guessed_rate or ASSUMED_FPS))
        for packet in container.demux(stream):
            if self.is_recording and packet.size:
                due_at = started_at + timeline.assign_time(None if packet.dts is None else packet.dts * time_base_s)
                self._closed_event.wait(max(due_at - time.monotonic(), 0))
            elif not self.is_recording and not packet.size:
                # V4L2 returns an empty packet for a corrupt frame. The decoder would treat it as the end of the stream.
                continue
            elif self.format_name in MOTION_JPEG_FORMATS:
                packet.pts = packet.dts = round((time.monotonic() - started_at) / time_base_s)
            owned_packet = _copy_packet(packet) if self._camera.kind == "v4l2" else packet
            if not self._enqueue_item(ReceivedPacket(owned_packet, time.monotonic())):
                return

    def _enqueue_item(self, item: ReceivedPacket | Exception | None) -> bool:
        """Enqueue `item`, blocking while the queue is full. Return False if the feed is closed first."""
        while not self._closed_event.is_set():
            with suppress(queue.Full):
                self._queue.put(item, timeout=0.2)
                return True
        return False


def _copy_packet(packet: Packet) -> Packet:
    """Return a copy of a V4L2 `packet`, whose data is in device buffers that are unmapped when the device closes."""
    packet_copy: Packet = av.Packet(packet.size)
    packet_copy.update(bytes(packet))
    packet_copy.stream = packet.stream
    packet_copy.time_base = packet.time_base
    packet_copy.is_keyframe = packet.is_keyframe
    packet_copy.pts = packet.pts
    packet_copy.dts = packet.dts
    return packet_copy
