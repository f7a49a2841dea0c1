"""Detector thread shared by all cameras, so that the detector is loaded once and never blocks a frame."""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from stillwatch.errors import StillwatchError
from stillwatch.model.detector import Detector, load_detector
from stillwatch.vision.detection.requests import DetectionRequest, DetectionResponse, OperatingPoint
from stillwatch.vision.tracking.tuning import TIMEOUT_S

log = logging.getLogger(__name__)

URGENCY_WEIGHT_S = 4.0
"""Waiting time credited per urgency level, which prioritises urgent requests without starving the others."""
MAX_LATENCY_S = 3.0
"""Latency of an urgent request above which the worker reports an overload. Short visits are then missed."""
WARNING_DURATION_S = 30.0
"""Duration for which a warning stays active after an overload or a failure."""


class DetectorChannel:
    """One camera's request and response channel to the `DetectorWorker`."""

    def __init__(self, manifest: OperatingPoint, condition: threading.Condition, queue: "list[_Job]") -> None:
        self.manifest = manifest
        self._condition = condition
        self._queue = queue
        self.responses: deque[DetectionResponse] = deque()
        self.served_at = 0.0

    def exchange(self, requests: Sequence[DetectionRequest]) -> list[DetectionResponse]:
        """Enqueue `requests`, and return the responses that are ready."""
        if requests:
            with self._condition:
                self._queue += [_Job(time.monotonic(), self, request) for request in requests]
                self._condition.notify()
        return [self.responses.popleft() for _ in range(len(self.responses))]


class _Job(NamedTuple):
    """A queued request."""

    requested_at: float
    channel: DetectorChannel
    request: DetectionRequest


class DetectorWorker:
    """Server of all cameras' detection requests, on one thread that starts with the first channel.

    Requests are scheduled by their camera's waiting time and by their urgency.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._detector: Detector | None = None
        self._load_lock = threading.Lock()
        self._condition = threading.Condition()
        self._queue: list[_Job] = []
        self._last_overload_at = -math.inf
        self._last_failure_at = -math.inf
        self._is_closed = False
        self.has_failed = False
        """True once loading or a request has failed. The next reload then replaces this worker."""

    @property
    def warning(self) -> str | None:
        """Reason why track confirmation is delayed or failing, or None."""
        now = time.monotonic()
        with self._condition:
            has_overdue_job = any(job.request.urgency and now - job.requested_at > MAX_LATENCY_S for job in self._queue)
        if now - self._last_failure_at < WARNING_DURATION_S:
            return "the detector fails: please report the log"
        if has_overdue_job or now - self._last_overload_at < WARNING_DURATION_S:
            return "the detector is falling behind, so visitors can be missed: use a smaller detector, or fewer cameras"
        return None

    def open_channel(self) -> DetectorChannel:
        """Return a new channel. The first call loads the detector, and raises `StillwatchError` if it is corrupt."""
        with self._load_lock:
            if not self._detector:
                try:
                    self._detector = load_detector(self._directory)
                except StillwatchError:
                    self.has_failed = True
                    raise
                threading.Thread(
                    target=self._serve_requests, args=[self._detector], name="detector", daemon=True
                ).start()
        return DetectorChannel(self._detector.manifest, self._condition, self._queue)

    def close(self) -> None:
        """Stop the thread after its current request."""
        with self._condition:
            self._is_closed = True
            self._condition.notify()

    def _serve_requests(self, detector: Detector) -> None:
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._queue or self._is_closed)
                if self._is_closed:
                    return
                job = min(self._queue, key=_compute_scheduling_key)
            requested_at, channel, request = job
            try:
                if time.monotonic() - requested_at < TIMEOUT_S:
                    channel.responses += detector.exchange([request])
            except Exception:
                log.exception("The detector failed.")
                self._last_failure_at = time.monotonic()
                self.has_failed = True
            channel.served_at = time.monotonic()
            if request.urgency and channel.served_at - requested_at > MAX_LATENCY_S:
                self._last_overload_at = channel.served_at
            with self._condition:
                self._queue.remove(job)


def _compute_scheduling_key(job: _Job) -> float:
    """Return the effective enqueue time of `job`. The job with the lowest value is served first."""
    # Waiting time restarts when a channel is served, so that a busy camera cannot starve the others.
    return max(job.requested_at, job.channel.served_at) - URGENCY_WEIGHT_S * job.request.urgency
