"""A camera's state and readings, as the daemon publishes and logs them."""

import logging
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from stillwatch.mqtt.topics import Readings, State
from stillwatch.vision.kinds import LABELS, PLURAL_LABELS
from stillwatch.vision.result import FrameResult

log = logging.getLogger(__name__)

RATE_WINDOW_S = 5.0
"""Averaging window for frame rates, which smooths out network bursts."""
MAX_DROPPED_FRACTION = 0.2
"""Fraction of dropped frames above which a camera is degraded."""
ANALYSIS_TIMEOUT_S = 8.0
"""Time without an analysed frame after which a camera is reported as not watched, regardless of its heartbeat."""


class CameraStatus:
    """Status of one camera. The camera's thread writes it, and any thread may read it.

    `on_change` is called when the state changes.
    """

    def __init__(
        self, name: str, get_warnings: Callable[[], Sequence[str | None]], on_change: Callable[[], None]
    ) -> None:
        self._name = name
        self._get_warnings = get_warnings
        self._on_change = on_change
        self._zone_names: list[str] = []
        self._state = State("none", "starting")
        self._readings = Readings()
        self.heartbeat_at = time.monotonic()
        self._last_analysed_at = self.heartbeat_at
        self._window_started_at = self.heartbeat_at
        self._frame_count = 0
        self._analysed_count = 0
        self._dropped_count = 0
        self._is_overloaded = False
        self._last_logged_summary = ""

    def set_layout(self, zones: Iterable[str], lines: dict[str, dict[str, int]]) -> None:
        """Set the zone names to `zones`, and the crossing totals of each line to `lines`."""
        self._zone_names = list(zones)
        state = replace(self._state, lines=lines)
        self._state = self._add_zone_counts(state, FrameResult())

    def record_heartbeat(self, extension_s: float = 0.0) -> None:
        """Set `heartbeat_at`, the watchdog's liveness signal, to the current time plus `extension_s`.

        A thread that is waiting for its camera also records heartbeats.
        """
        self.heartbeat_at = time.monotonic() + extension_s

    def set_blind(self, reason: str) -> None:
        """Mark the camera as not watched because of `reason`, and reset its frame rates."""
        self._readings = Readings(dropped=self._readings.dropped)
        self._reset_window()
        self._set_state(self._create_blind_state(reason))

    def count_frames(self, frame_count: int, dropped_count: int) -> None:
        """Record `frame_count` received frames, of which `dropped_count` were dropped."""
        self._frame_count += frame_count
        self._dropped_count += dropped_count
        if (elapsed_s := time.monotonic() - self._window_started_at) >= RATE_WINDOW_S:
            self._readings = replace(
                self._readings,
                source_fps=round(self._frame_count / elapsed_s, 1),
                analysed_fps=round(self._analysed_count / elapsed_s, 1),
                dropped=self._readings.dropped + self._dropped_count,
            )
            self._is_overloaded = self._dropped_count > MAX_DROPPED_FRACTION * self._frame_count
            self._reset_window()

    def record_result(self, result: FrameResult) -> None:
        """Update the state and readings from the `result` of an analysed frame."""
        self._analysed_count += 1
        self._last_analysed_at = time.monotonic()
        anomaly_score = None if result.anomaly_score is None else round(result.anomaly_score, 2)
        self._readings = replace(self._readings, anomaly=anomaly_score)
        people_count, vehicle_count, animal_count = map(result.count_in_view, LABELS)
        state = State(
            watching=result.watching,
            reason=result.reason,
            active=sorted({event.kind for event in result.open_events}),
            people=people_count,
            lines={name: dict(totals) for name, totals in result.lines.items()} or self._state.lines,
            vehicles=vehicle_count,
            animals=animal_count,
            waiting=list(result.kinds_requiring_fit),
        )
        self._set_state(self._add_zone_counts(state, result))

    def get_state(self) -> tuple[State, Readings]:
        """Return the state, with the current warnings appended to its reason, and the readings."""
        state = self._state
        readings = self._readings
        if state.watching != "none" and time.monotonic() - self._last_analysed_at > ANALYSIS_TIMEOUT_S:
            state = self._create_blind_state("no frames are being analysed")
            readings = replace(readings, anomaly=None)
        warnings = list(filter(None, self._get_warnings()))
        if self._is_overloaded and readings.source_fps:
            warnings.insert(0, "overloaded: use a smaller stream, or fewer cameras")
        if warnings:
            reason = "; ".join(filter(None, [state.reason, *warnings]))
            state = replace(state, watching="none" if state.watching == "none" else "degraded", reason=reason)
        return state, readings

    def _reset_window(self) -> None:
        self._window_started_at = time.monotonic()
        self._frame_count = 0
        self._analysed_count = 0
        self._dropped_count = 0

    def _create_blind_state(self, reason: str) -> State:
        return self._add_zone_counts(State("none", reason, lines=self._state.lines), FrameResult())

    def _add_zone_counts(self, state: State, result: FrameResult) -> State:
        """Return `state` with the zone counts of `result`. A count is None if `state` has none for the whole view."""
        view_counts = dict(zip(LABELS, (state.people, state.vehicles, state.animals), strict=True))
        zones = {}
        zone_counts = {}
        for name in self._zone_names:
            zones[name] = None if state.people is None else result.zones.get(name, 0)
            label_counts = result.zone_labels.get(name, {})
            zone_counts[name] = {
                PLURAL_LABELS[label]: None if view_count is None else label_counts.get(label, 0)
                for label, view_count in view_counts.items()
            }
        return replace(state, zones=zones, zone_counts=zone_counts)

    def _set_state(self, state: State) -> None:
        """Store `state` and log any change. The broker thread cannot log it: it reads states only while connected."""
        if state == self._state:
            return
        self._state = state
        published_state, _ = self.get_state()
        summary: str = published_state.watching
        if published_state.reason:
            summary += f" ({published_state.reason})"
        if summary != self._last_logged_summary:
            self._last_logged_summary = summary
            log.info("%s: watching %s", self._name, summary)
        self._on_change()
