"""Buffer of a camera's recent packets, with bounded memory."""

from collections import deque

from stillwatch.video.remux import BufferedPacket

MAX_BUFFER_BYTES = 32_000_000
"""Maximum size of the buffer: 80 s, which covers the default loitering delay, at 3 Mbit/s."""
THINNED_FRACTION = 0.9
"""Fraction of the maximum size to which a full buffer is thinned, so that thinning is infrequent."""
KEYFRAME_INTERVALS_S = (0.0, 0.19, 0.49, 0.99, 1.99, 3.99, 7.99)
"""Minimum intervals between the retained key frames, in the order that thinning tries them."""
MARK_RADIUS_S = 6.0
"""Time on each side of a mark within which packets are thinned last."""


class PreRoll:
    """Buffer of the packets of at least the last `duration_s`, starting at a key frame.

    Above `max_bytes`, older video is thinned to key frames instead of evicted, so that the duration is preserved.
    """

    def __init__(self, duration_s: float, max_bytes: float = MAX_BUFFER_BYTES) -> None:
        self.duration_s = duration_s
        self._max_bytes = max_bytes
        self._byte_count = 0
        self._gops: deque[list[BufferedPacket]] = deque()
        self._mark_times_s: deque[float] = deque()

    def add_packet(self, packet: BufferedPacket) -> None:
        """Append `packet`, and evict the GOPs that are outside `duration_s`."""
        if packet.is_keyframe:
            self._gops.append([])
        if self._gops:
            self._gops[-1].append(packet)
            self._byte_count += len(packet.content)
        if self._byte_count > self._max_bytes:
            self._thin_packets(packet.time_s)
        gops = self._gops
        while self._byte_count > self._max_bytes or (
            len(gops) > 1 and gops[1][0].time_s <= packet.time_s - self.duration_s
        ):
            self._byte_count -= _count_bytes(gops.popleft())

    def add_mark(self, time_s: float) -> None:
        """Thin the packets near `time_s` last, since an event that alerts later may have started there."""
        marks = self._mark_times_s
        if not marks or time_s - marks[-1] >= 1:
            marks.append(time_s)
        while marks[0] < time_s - self.duration_s:
            marks.popleft()

    def get_packets(self, start_s: float = 0.0) -> list[BufferedPacket]:
        """Return the packets from the last key frame that is presented at or before `start_s`, or else all packets."""
        gops = list(self._gops)
        earlier_gop_count = sum(gop[0].time_s + gop[0].pts_offset_s <= start_s for gop in gops)
        return [packet for gop in gops[max(earlier_gop_count - 1, 0) :] for packet in gop]

    def _thin_packets(self, now_s: float) -> None:
        for mark_times_s in ([*self._mark_times_s, now_s - MARK_RADIUS_S], []):
            for interval_s in KEYFRAME_INTERVALS_S:
                self._reduce_to_keyframes(interval_s, mark_times_s)

    def _reduce_to_keyframes(self, interval_s: float, mark_times_s: list[float]) -> None:
        """Reduce the oldest complete GOPs to key frames `interval_s` apart until the buffer fits, except near marks."""
        if self._byte_count <= THINNED_FRACTION * self._max_bytes:
            return
        retained_gops: deque[list[BufferedPacket]] = deque()
        for gop in self._gops:
            start_s = gop[0].time_s
            end_s = gop[-1].time_s
            if (
                gop is not self._gops[-1]
                and self._byte_count > THINNED_FRACTION * self._max_bytes
                and not any(start_s - MARK_RADIUS_S <= time_s <= end_s + MARK_RADIUS_S for time_s in mark_times_s)
            ):
                is_redundant = retained_gops and start_s - retained_gops[-1][0].time_s < interval_s
                retained_count = 0 if is_redundant else 1
                self._byte_count -= _count_bytes(gop[retained_count:])
                del gop[retained_count:]
            if gop:
                retained_gops.append(gop)
        self._gops = retained_gops


def _count_bytes(packets: list[BufferedPacket]) -> int:
    return sum(len(packet.content) for packet in packets)
