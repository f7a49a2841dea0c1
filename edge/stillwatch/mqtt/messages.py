"""Event message format, shared by stdout and MQTT."""

import json
import time
import uuid
from datetime import datetime, timezone

from stillwatch.vision.events import Event

SCHEMA_VERSION = 1
MIN_VALID_TIMESTAMP = datetime(2027, 1, 1, tzinfo=timezone.utc).timestamp()
"""Earliest Unix time of a clock that has been set. A board with no RTC battery boots with an earlier time."""
CLOCK_STEP_S = 5.0
"""Change in an event's UTC start time above which the clock was stepped. Frame latency causes smaller changes."""


class MessageComposer:
    """Composer of one camera's event messages.

    `started_at` is the monotonic time of stream time 0. If it is None, the messages have no UTC times.
    """

    def __init__(self, camera: str, last_seq: int = 0, started_at: float | None = None) -> None:
        self.camera = camera
        self.seq = last_seq
        self._started_at = started_at
        self._stream_origin = started_at
        """Monotonic time of stream time 0, as estimated from the latest frame."""
        self._latest_time_s = 0.0
        self._open_events: dict[object, tuple[str, float | None, str | None]] = {}
        """Id, start timestamp and predecessor's id of each open event, by event key."""
        self._previous_id: str | None = None
        """Id in the previous message. The start of a continuation directly follows the end of its predecessor."""

    def get_resume_time_s(self, arrived_at: float) -> float:
        """Return the stream time of a new connection's first frame, which arrived at monotonic time `arrived_at`."""
        assert self._started_at is not None
        return max(arrived_at - self._started_at, self._latest_time_s + 0.001)

    def record_arrival(self, time_s: float, arrived_at: float) -> None:
        """Anchor UTC times to the frame at `time_s`, received at `arrived_at`, since a camera's clock drifts."""
        self._stream_origin = arrived_at - time_s
        self._latest_time_s = time_s

    def compose_abandoned_end(self, start_message: str) -> str:
        """Return the end message of an event left open by a previous run, ending at its last known time, `raised_s`."""
        self.seq += 1
        fields = json.loads(start_message)
        if end_time := fields["start_time"]:
            start_timestamp = datetime.fromisoformat(end_time.replace("Z", "+00:00")).timestamp()
            end_time = _format_timestamp(start_timestamp + fields["raised_s"] - fields["start_s"])
        end_fields = {"seq": self.seq, "phase": "end", "end_s": fields["raised_s"], "end_time": end_time}
        return json.dumps(fields | end_fields)

    def compose_message(self, event: Event) -> str:
        """Return the JSON message of `event`, with the next sequence number."""
        self.seq += 1
        continued_id = self._previous_id if event.is_continuation else None
        event_id, start_timestamp, continued_id = self._open_events.pop(
            event.key, (uuid.uuid4().hex, None, continued_id)
        )
        self._previous_id = event_id
        # Recompute the start if the clock has been set or stepped since the start message, so the duration is correct.
        current_start_timestamp = self._to_unix_time(event.start_s)
        if (
            current_start_timestamp is None
            or start_timestamp is None
            or abs(current_start_timestamp - start_timestamp) > CLOCK_STEP_S
        ):
            start_timestamp = current_start_timestamp
        if event.phase == "start":
            self._open_events[event.key] = event_id, start_timestamp, continued_id
        end_timestamp = (
            None if start_timestamp is None or event.end_s is None else start_timestamp + event.end_s - event.start_s
        )
        return json.dumps(
            {
                "schema": SCHEMA_VERSION,
                "id": event_id,
                "seq": self.seq,
                "camera": self.camera,
                "kind": event.kind,
                "label": event.label,
                "phase": event.phase,
                "start_s": _round_value(event.start_s),
                "raised_s": _round_value(event.raised_s),
                "end_s": _round_value(event.end_s),
                "start_time": _format_timestamp(start_timestamp) if start_timestamp else None,
                "end_time": _format_timestamp(end_timestamp) if end_timestamp else None,
                "score": _round_value(event.score),
                "box": [_round_value(value) for value in event.box] if event.box else None,
                "tracks": event.tracks,
                "zones": event.zones,
                "detail": event.detail,
                "continues": continued_id,
            }
        )

    def _to_unix_time(self, time_s: float) -> float | None:
        if self._stream_origin is None or time.time() < MIN_VALID_TIMESTAMP:
            return None
        return time.time() - (time.monotonic() - self._stream_origin - time_s)


def _format_timestamp(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp, timezone.utc).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _round_value(value: float | None) -> float | None:
    return None if value is None else round(float(value), 3)
