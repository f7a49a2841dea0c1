"""Conversion of each frame's zone occupancy into spans of constant count."""

import threading
import time
from collections.abc import Mapping
from typing import NamedTuple

MAX_SPAN_S = 900.0
"""Duration after which a span is split, which bounds the occupancy that a kill loses.

A parked vehicle therefore costs one small write in this time.
"""


class OccupancySpan(NamedTuple):
    """Period in which a zone had a constant, non-zero number of occupants with one label. Times are monotonic."""

    camera: str
    zone: str
    label: str
    occupant_count: int
    started_at: float
    ended_at: float


class OccupancyMeter:
    """Thread-safe holder of the open span of each occupied zone."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open_spans: dict[str, dict[tuple[str, str], OccupancySpan]] = {}
        """Spans by camera, and then by zone and label."""

    def update_counts(self, camera: str, counts: Mapping[str, Mapping[str, int]]) -> list[OccupancySpan]:
        """Return the spans that `counts` ends, and a zero-length span for each that it starts."""
        now = time.monotonic()
        new_counts = {
            (zone, label): count
            for zone, label_counts in counts.items()
            for label, count in label_counts.items()
            if count
        }
        spans = []
        with self._lock:
            open_spans = self._open_spans.setdefault(camera, {})
            for key, span in list(open_spans.items()):
                if new_counts.get(key) != span.occupant_count:
                    spans.append(open_spans.pop(key)._replace(ended_at=now))
            for key in new_counts.keys() - open_spans.keys():
                open_spans[key] = OccupancySpan(camera, *key, new_counts[key], now, now)
                spans.append(open_spans[key])
        return spans

    def split_spans(self, min_duration_s: float) -> list[OccupancySpan]:
        """Return the elapsed part of each open span that has lasted `min_duration_s`, and restart it."""
        now = time.monotonic()
        spans = []
        with self._lock:
            for open_spans in self._open_spans.values():
                for key, span in open_spans.items():
                    if now - span.started_at >= min_duration_s:
                        spans.append(span._replace(ended_at=now))
                        open_spans[key] = span._replace(started_at=now)
        return spans
