"""Named pipe that forwards an attached camera, which only one process can open, to `stillwatch record`."""

import os
import queue
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

import av

from stillwatch.video.remux import BufferedPacket, Remuxer

POLL_INTERVAL_S = 0.5
"""Interval between checks for the pipe, which avoids a system call per packet."""
MAX_QUEUED_PACKETS = 100
"""Capacity of the packet queue: 10 s of video from an attached camera."""


class Tap:
    """Writer to the named pipe at `path`, active while the pipe has a reader. Packets are dropped for a slow reader."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._last_poll_at = 0.0
        self._has_pipe = False
        self._queue: queue.Queue[BufferedPacket] | None = None

    def is_open(self) -> bool:
        """Return True if the pipe exists. Otherwise the caller can skip copying packets."""
        if not self._queue and time.monotonic() - self._last_poll_at > POLL_INTERVAL_S:
            self._last_poll_at = time.monotonic()
            self._has_pipe = self._path.is_fifo()
        return self._has_pipe

    def add_packet(self, packet: BufferedPacket, stream: av.VideoStream) -> None:
        """Queue `packet` for the reader, if there is one. Output starts at a key frame."""
        if not self._queue and self.is_open() and packet.is_keyframe:
            with suppress(OSError):
                self._start_writer(os.open(self._path, os.O_WRONLY | os.O_NONBLOCK), stream, packet)
        if packet_queue := self._queue:
            with suppress(queue.Full):
                packet_queue.put_nowait(packet)

    def _start_writer(self, descriptor: int, stream: av.VideoStream, keyframe: BufferedPacket) -> None:
        os.set_blocking(descriptor, True)
        writer = Remuxer(f"pipe:{descriptor}", "nut", stream, keyframe)
        packet_queue: queue.Queue[BufferedPacket] = queue.Queue(MAX_QUEUED_PACKETS)
        self._queue = packet_queue

        def write_packets() -> None:
            with suppress(av.FFmpegError, OSError, queue.Empty), closing(writer):
                while True:
                    writer.write_packet(packet_queue.get(timeout=5))
            os.close(descriptor)
            self._queue = None

        threading.Thread(target=write_packets, daemon=True).start()
