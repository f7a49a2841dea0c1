"""Load shedding: under CPU overload, some cameras are paused so that the others stay watched."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

log = logging.getLogger(__name__)

WINDOW_S = 3.0
"""Measurement window for CPU cost. It spans one or two key frames."""
OVERLOAD_LATENCY_S = 1.5
"""Packet latency above which a camera that processes video slower than real time is overloaded."""
MAX_RESUME_LATENCY_S = 0.8
"""Packet latency of any running camera above which no paused camera is resumed."""
MAX_UTILISATION = 0.9
"""Maximum fraction of the measured CPU supply that unpaused cameras may need. The remainder clears their backlog."""
SATURATED_CORE_FRACTION = 0.85
"""Fraction of a core at which a camera is limited by its single thread, so that pausing others does not help it."""
MIN_BACKOFF_S = 15.0
"""Minimum delay before resuming a paused camera. The backoff decreases with each resumption."""
MAX_BACKOFF_S = 300.0
"""Maximum delay before resuming a paused camera. The backoff increases with each overload."""
COST_TOLERANCE_RATIO = 1.3
"""Ratio within which CPU costs are considered equal, so that site file order breaks ties between similar cameras."""


class CpuUsage(NamedTuple):
    """CPU time used by a camera, and the duration of the video processed in that time."""

    cpu_s: float = 0.0
    video_s: float = 0.0


@dataclass(eq=False)
class CameraLoad:
    """One camera's CPU accounting. The camera's thread calls `add_usage` and polls `is_paused`."""

    total_usage: CpuUsage = field(default_factory=CpuUsage)
    max_latency_s: float = 0.0
    """Maximum packet latency in the current measurement window."""
    is_paused: bool = False

    def add_usage(self, cpu_s: float, video_s: float, latency_s: float) -> None:
        """Record the CPU time, video duration and latency of one packet."""
        self.total_usage = CpuUsage(self.total_usage.cpu_s + cpu_s, self.total_usage.video_s + video_s)
        self.max_latency_s = max(self.max_latency_s, latency_s)


class LoadShedder:
    """Controller that pauses the costliest cameras first, which maximises the number watched. Not thread-safe."""

    def __init__(self) -> None:
        self._last_totals: dict[CameraLoad, CpuUsage] = {}
        self._paused_loads: list[CameraLoad] = []
        self._last_measurement_s = -math.inf
        self._last_change_s = 0.0
        self._backoff_s = MIN_BACKOFF_S / 2
        self._was_overloaded = False

    def balance_loads(self, loads: Sequence[CameraLoad], now_s: float) -> None:
        """Pause cameras on a sustained overload, or resume one after the backoff. `loads` is in site file order."""
        if (elapsed_s := now_s - self._last_measurement_s) < WINDOW_S:
            return
        previous_totals = self._last_totals
        self._last_totals = {load: load.total_usage for load in loads}
        self._last_measurement_s = now_s
        self._paused_loads = [load for load in self._paused_loads if load in loads]
        window_usages = {
            load: CpuUsage(total.cpu_s - previous_totals[load].cpu_s, total.video_s - previous_totals[load].video_s)
            for load, total in self._last_totals.items()
            if total != previous_totals.get(load, total) and not load.is_paused
        }
        latencies_s = {
            load: load.max_latency_s
            for load, usage in window_usages.items()
            if usage.cpu_s < SATURATED_CORE_FRACTION * elapsed_s
        }
        for load in loads:
            load.max_latency_s = 0.0
        is_overloaded = any(
            latency_s > OVERLOAD_LATENCY_S and window_usages[load].video_s < elapsed_s
            for load, latency_s in latencies_s.items()
        )
        # Two consecutive windows are required, since one may contain a transient stall such as a model load.
        is_sustained = is_overloaded and self._was_overloaded
        self._was_overloaded = is_overloaded and not self._was_overloaded
        if is_sustained:
            self._pause_cameras(window_usages, elapsed_s)
            self._last_change_s = now_s
        elif (
            self._paused_loads
            and now_s - self._last_change_s >= self._backoff_s
            and max(latencies_s.values(), default=0) < MAX_RESUME_LATENCY_S
        ):
            self._paused_loads.pop().is_paused = False
            self._last_change_s = now_s
            # The next camera resumes sooner. If this one causes an overload, `_pause_cameras` quadruples the backoff.
            self._backoff_s = max(self._backoff_s / 2, MIN_BACKOFF_S)

    def _pause_cameras(self, window_usages: dict[CameraLoad, CpuUsage], elapsed_s: float) -> None:
        # If a camera skipped every packet in this window, its cost is estimated from its total usage.
        usages = {load: usage if usage.video_s else load.total_usage for load, usage in window_usages.items()}
        required_cores = {load: cpu_s / video_s for load, (cpu_s, video_s) in usages.items() if video_s}
        available_cores = sum(usage.cpu_s for usage in window_usages.values()) / elapsed_s
        if len(required_cores) < 2 or sum(required_cores.values()) <= MAX_UTILISATION * available_cores:
            return
        log.warning(
            "The cameras need %.2f cores, and get %.2f. Some are paused.", sum(required_cores.values()), available_cores
        )
        while len(required_cores) > 1 and sum(required_cores.values()) > MAX_UTILISATION * available_cores:
            max_cost = max(required_cores.values())
            costliest_loads = [load for load, cost in required_cores.items() if cost * COST_TOLERANCE_RATIO >= max_cost]
            load = costliest_loads[-1]
            load.is_paused = True
            self._paused_loads.append(load)
            del required_cores[load]
        self._backoff_s = min(4 * self._backoff_s, MAX_BACKOFF_S)
