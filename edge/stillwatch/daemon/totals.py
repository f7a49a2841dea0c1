"""Line crossing totals and today's counts. They persist across restarts, although each pipeline counts from zero."""

import json
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from stillwatch.config.schedule import to_local_time
from stillwatch.mqtt.messages import MIN_VALID_TIMESTAMP
from stillwatch.mqtt.outbox import Outbox
from stillwatch.mqtt.topics import State
from stillwatch.vision.events import Event
from stillwatch.vision.result import FrameResult

LineCounts = dict[str, dict[str, int]]
"""Crossing counts by line name and direction."""
ZERO_COUNTS = {"in": 0, "out": 0}


class DailyCounts(NamedTuple):
    """Crossing counts of one local day."""

    date: str | None
    """ISO 8601 date, or None if the clock has never been set."""
    lines: LineCounts


class LineTotals:
    """Crossing totals of one camera's lines, keyed by line name, for the lifetime of one pipeline.

    `get_timezone` returns the site's current time zone. One thread accumulates; any may call `add_daily_counts`.
    """

    def __init__(
        self, outbox: Outbox, camera: str, lines: Iterable[str], get_timezone: Callable[[], str | None] = lambda: None
    ) -> None:
        self._outbox = outbox
        self._get_timezone = get_timezone
        self._totals_key = f"lines/{camera}"
        self._daily_key = f"lines-today/{camera}"
        stored_totals = self._load_json(self._totals_key)
        self.initial_totals: LineCounts = {name: stored_totals.get(name, ZERO_COUNTS) for name in lines}
        """Totals when the pipeline started."""
        self._saved_totals = self.initial_totals
        stored_counts = self._load_json(self._daily_key)
        self._daily_counts = DailyCounts(stored_counts.get("date"), stored_counts.get("lines", {}))

    def accumulate_totals(self, result: FrameResult) -> FrameResult:
        """Return `result` with `initial_totals` added to its line counts, and store the sums if they have changed."""
        lines = {name: _add_counts(counts, self.initial_totals[name]) for name, counts in result.lines.items()}
        if (totals := self._saved_totals | lines) != self._saved_totals:
            self._save_totals(totals)
        return result._replace(lines=lines, events=[self._add_initial_totals(event) for event in result.events])

    def add_daily_counts(self, state: State) -> State:
        """Return `state` with today's date and counts. They reset at local midnight, even if no frame arrives."""
        today = self._get_daily_counts()
        lines = {name: counts | {"net": counts["in"] - counts["out"]} for name, counts in today.lines.items()}
        return replace(state, today=today.date, lines_today=lines)

    def _get_daily_counts(self) -> DailyCounts:
        """Return today's counts of every line. While the clock is unset, the stored day continues."""
        date, lines = self._daily_counts
        if (now := time.time()) >= MIN_VALID_TIMESTAMP:
            current_date = to_local_time(now, self._get_timezone()).date().isoformat()
            if date not in (None, current_date):
                lines = {}
            date = current_date
        return DailyCounts(date, {name: lines.get(name, ZERO_COUNTS) for name in self.initial_totals})

    def _save_totals(self, totals: LineCounts) -> None:
        """Add the increase from the saved totals to `totals` to today's counts, and store both in one transaction."""
        date, lines = self._get_daily_counts()
        for name, counts in totals.items():
            increase = {direction: count - self._saved_totals[name][direction] for direction, count in counts.items()}
            lines[name] = _add_counts(lines[name], increase)
        self._daily_counts = DailyCounts(date, lines)
        self._saved_totals = totals
        self._outbox.add_messages(
            values={self._totals_key: json.dumps(totals), self._daily_key: json.dumps(self._daily_counts._asdict())}
        )

    def _load_json(self, key: str) -> dict[str, Any]:
        stored_json = self._outbox.get_value(key)
        return json.loads(stored_json) if isinstance(stored_json, str) else {}

    def _add_initial_totals(self, event: Event) -> Event:
        if "line" not in event.detail:
            return event
        initial_counts = self.initial_totals[str(event.detail["line"])]
        totals = {direction: int(event.detail[direction]) + count for direction, count in initial_counts.items()}
        return replace(event, detail=event.detail | totals)


def _add_counts(first: Mapping[str, int], second: Mapping[str, int]) -> dict[str, int]:
    return {direction: count + second[direction] for direction, count in first.items()}
