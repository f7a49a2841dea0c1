"""Writer of one clip, on a thread of its own so that neither the disk nor the encoder delays a frame."""

import errno
import logging
import os
import queue
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import av

from stillwatch.video.clip_directory import ClipDirectory
from stillwatch.video.frame_record import FrameRecord
from stillwatch.video.pre_roll import MAX_BUFFER_BYTES
from stillwatch.video.remux import BufferedPacket, Remuxer
from stillwatch.video.tags import PrivacyTag
from stillwatch.video.transcoder import SourceFormat, Transcoder
from stillwatch.vision.geometry import Points

log = logging.getLogger(__name__)

MAX_BACKLOG_BYTES = 1.5 * MAX_BUFFER_BYTES
"""Size of the unwritten packets at which a clip ends early, because the disk or the CPU is too slow."""
PLAYABLE_DURATION_S = 1.0
"""Duration at which the first fragment of a clip is on disk."""
RESERVATION_FRACTION = 0.1
MAX_RESERVATION_BYTES = 2_000_000
"""Space is reserved in steps of this size, or of `RESERVATION_FRACTION` of the clip's limit if that is smaller."""
DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EIO)
NICENESS = 10
"""Scheduling priority of the thread, which is below that of the cameras."""


class ClipTarget(NamedTuple):
    """Destination of a clip."""

    path: Path
    max_bytes: float
    directory: ClipDirectory | None = None
    """Directory whose quota applies, or None if the history manages the file."""


class ClipWriter:
    """Writer of a fragmented H.264 MP4, which stays playable if the process is killed."""

    def __init__(
        self,
        target: ClipTarget,
        source: SourceFormat,
        privacy: Sequence[Points],
        set_warning: Callable[[str | None], None],
    ) -> None:
        self.target = target
        self._source = source
        self._privacy = privacy
        self._set_warning = set_warning
        self._queue: queue.SimpleQueue[BufferedPacket | FrameRecord | None] = queue.SimpleQueue()
        self._queued_bytes = 0
        self._dequeued_bytes = 0
        self._reserved_bytes = 0.0
        self.written_bytes = 0
        self.started: Future[float] = Future()
        """Packet time of the first frame. It is set once the file is playable, which may be never."""
        self.finished: Future[None] = Future()
        threading.Thread(target=self._run_thread, name="clip", daemon=True).start()

    @property
    def can_accept_packets(self) -> bool:
        """False once the clip has failed, reached its size limit or fallen `MAX_BACKLOG_BYTES` behind."""
        return not self.finished.done() and self._queued_bytes - self._dequeued_bytes < MAX_BACKLOG_BYTES

    def add_packet(self, packet: BufferedPacket) -> None:
        """Queue `packet`."""
        self._queued_bytes += len(packet.content)
        self._queue.put(packet)

    def add_record(self, record: FrameRecord) -> None:
        """Queue `record`, whose `time_s` is on the packets' timeline, to position the privacy masks."""
        self._queue.put(record)

    def close(self) -> None:
        """End the clip after the queued packets, without waiting for `finished`."""
        self._queue.put(None)

    def _run_thread(self) -> None:
        if sys.platform == "linux":
            with suppress(OSError):
                os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), NICENESS)
        try:
            self._write_file()
        except (av.FFmpegError, OSError, ValueError) as error:
            if isinstance(error, OSError) or getattr(error, "errno", None) in DISK_ERRORS:
                self._set_warning(f"clips cannot be saved ({getattr(error, 'strerror', error)}): free some space")
            else:
                self._set_warning("clips cannot be saved in this codec: set the camera to H.264")
        except Exception:
            log.exception("Writing %s failed. Please report these lines.", self.target.path)
        finally:
            if self.target.directory:
                self.target.directory.release_space(self.target.path)
            self.finished.set_result(None)

    def _write_file(self) -> None:
        template = None if self._privacy else self._source.template
        packets = self._iter_remuxed_packets() if template else self._iter_transcoded_packets()
        if not (keyframe := next((packet for packet in packets if packet.is_keyframe), None)):
            return
        metadata = {}
        if self._privacy:
            metadata["comment"] = PrivacyTag(stillwatch_privacy=list(map(list, self._privacy))).model_dump_json()
        self.target.path.parent.mkdir(parents=True, exist_ok=True)
        self._reserve_space(len(keyframe.content))
        with closing(Remuxer(self.target.path, "mp4", template, keyframe, metadata)) as remuxer:
            remuxer.write_packet(keyframe)
            for packet in packets:
                if remuxer.byte_count + len(packet.content) > self.target.max_bytes:
                    break
                self._reserve_space(remuxer.byte_count + len(packet.content))
                remuxer.write_packet(packet)
                self.written_bytes = remuxer.byte_count
                if remuxer.duration_s >= PLAYABLE_DURATION_S:
                    self._report_start(keyframe)
        self._report_start(keyframe)

    def _report_start(self, keyframe: BufferedPacket) -> None:
        if not self.started.done():
            self._set_warning(None)
            self.started.set_result(keyframe.time_s)

    def _reserve_space(self, size_bytes: int) -> None:
        """Reserve at least half a step beyond `size_bytes`, which leaves room for the container's overhead."""
        step_bytes = min(RESERVATION_FRACTION * self.target.max_bytes, MAX_RESERVATION_BYTES)
        if self.target.directory and size_bytes + step_bytes / 2 > self._reserved_bytes:
            self._reserved_bytes = size_bytes + step_bytes
            self.target.directory.reserve_space(self.target.path, self._reserved_bytes)

    def _iter_items(self) -> Iterator[BufferedPacket | FrameRecord]:
        while (item := self._queue.get()) is not None:
            if isinstance(item, BufferedPacket):
                self._dequeued_bytes += len(item.content)
            yield item

    def _iter_remuxed_packets(self) -> Iterator[BufferedPacket]:
        for item in self._iter_items():
            if isinstance(item, BufferedPacket):
                yield item._replace(rotate=self._source.clockwise_deg)

    def _iter_transcoded_packets(self) -> Iterator[BufferedPacket]:
        transcoder = Transcoder(self._source, self._privacy)
        for item in self._iter_items():
            if isinstance(item, BufferedPacket):
                yield from transcoder.transcode_packet(item)
            else:
                transcoder.add_record(item)
        yield from transcoder.flush_packets()
