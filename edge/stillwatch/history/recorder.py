"""The history's recorder, which camera threads call without waiting for the disk."""

import json
import logging
import time
from collections.abc import Mapping
from pathlib import Path

from stillwatch.config.history import HistorySettings
from stillwatch.config.site import Camera
from stillwatch.history.entries import Verdict
from stillwatch.history.masks import encode_masks
from stillwatch.history.writer import Writer

log = logging.getLogger(__name__)

CLOSE_TIMEOUT_S = 3.0
"""Maximum wait for the last changes at shutdown. The next run counts unwritten messages as lost."""
MAX_CLIP_QUOTA_FRACTION = 0.25
MAX_ATTACHMENT_BYTES = 256_000


class HistoryRecorder:
    """Thread-safe recorder of the history in `directory`. While `settings` is None, it records nothing.

    `last_seqs` has the `seq` of each camera's latest published message, from which the messages that the previous run
    did not record are counted. The `record_` methods only queue a change, and ignore an unknown `event_id`.
    """

    def __init__(
        self, directory: Path, settings: HistorySettings | None, last_seqs: Mapping[str, int] | None = None
    ) -> None:
        self._writer = Writer(directory, settings)
        self._writer.add_change(lambda store: store.start_run(last_seqs or {}))

    @property
    def is_enabled(self) -> bool:
        """Whether the history is on."""
        return self._writer.settings is not None

    @property
    def warning(self) -> str | None:
        """Reason why the history currently cannot be written in full, or None."""
        return self._writer.warning

    @property
    def max_clip_bytes(self) -> float:
        """Size at which the caller must end a clip."""
        return MAX_CLIP_QUOTA_FRACTION * (self._writer.settings or HistorySettings()).quota_mb * 1e6

    def apply_settings(self, settings: HistorySettings | None) -> None:
        """Use `settings` from now on. None stops recording, and leaves the files as they are."""
        was_enabled = self.is_enabled
        self._writer.settings = settings
        if not was_enabled:
            self._writer.add_change(lambda store: store.start_run({}))

    def record_message(self, message: str, summary: str = "") -> None:
        """Record a start or end message. Call it for each message in `seq` order, since a gap is counted as lost."""
        received_at = time.monotonic()
        self._writer.add_change(
            lambda store: store.add_message(message, summary, received_at), is_final='"phase": "end"' in message
        )

    def record_decision(self, event_id: str, cause: str | None = None, message: str | None = None) -> None:
        """Record that the event alerted, or with `cause` and `message` why it did not. The last call prevails."""
        self._writer.add_change(lambda store: store.set_decision(event_id, cause, message))

    def record_verdict(self, camera: str, event_id: str, verdict: Verdict) -> None:
        """Record `verdict` for an event of `camera`."""
        self._writer.add_change(lambda store: store.set_verdict(camera, event_id, verdict), is_final=True)

    def record_attachment(self, event_id: str, name: str, value: object) -> None:
        """Record `value` as the event's attachment `name`, if it is valid JSON of at most `MAX_ATTACHMENT_BYTES`."""
        try:
            text = json.dumps(value, separators=(",", ":"), allow_nan=False)
        except (TypeError, ValueError) as error:
            log.warning("The %s of event %s is not stored: %s.", name, event_id, error)
            return
        if len(text) > MAX_ATTACHMENT_BYTES:
            log.warning("The %s of event %s is not stored: it exceeds %d bytes.", name, event_id, MAX_ATTACHMENT_BYTES)
        else:
            self._writer.add_change(lambda store: store.set_attachment(event_id, name, text), len(text))

    def record_snapshot(self, event_id: str, jpeg: bytes, camera: Camera) -> None:
        """Record `jpeg`, which has the privacy masks of `camera`, replacing the event's snapshot."""
        if jpeg:
            name = self._writer.media.create_path(".jpg").name
            self._writer.add_change(
                lambda store: store.set_snapshot(event_id, name, jpeg, encode_masks(camera)), len(jpeg)
            )

    def create_clip_path(self) -> Path:
        """Return an unused path for a clip. Its directory may not exist yet."""
        return self._writer.media.create_path(".mp4")

    def record_clip(self, event_id: str, path: Path, start_s: float, camera: Camera) -> None:
        """Attach the existing clip at `path`, which has the privacy masks of `camera`, to the event.

        `start_s` is the stream time of its first frame. Events may share a clip, and the caller may still be writing
        it. A `path` that is not from `create_clip_path` is hard-linked or copied into the history.
        """
        self._writer.add_change(lambda store: store.set_clip(event_id, path, start_s, encode_masks(camera)))

    def finish_clip(self, path: Path) -> None:
        """Record that the clip at `path` is complete, after the last `record_clip` for it."""
        self._writer.add_change(lambda store: store.finish_clip(path), is_final=True)

    def record_occupancy(self, camera: str, counts: Mapping[str, Mapping[str, int]]) -> None:
        """Record the current `counts` of `camera`, by zone and label. They are empty while it is not watched."""
        if spans := self._writer.occupancy.update_counts(camera, counts):
            self._writer.add_change(lambda store: store.add_occupancy(spans))

    def flush(self, timeout_s: float = 10.0) -> bool:
        """Wait until all that was recorded has been written. Return False after `timeout_s`."""
        return self._writer.flush(timeout_s)

    def close(self) -> None:
        """Write the queued changes and close the database, waiting at most `CLOSE_TIMEOUT_S`."""
        self._writer.add_occupancy_spans(0.0)
        self._writer.close(CLOSE_TIMEOUT_S)
