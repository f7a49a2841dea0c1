"""State of a review: a temporary history of the clips' events, and the labels file that mirrors its verdicts."""

import json
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from pathlib import Path
from typing import NamedTuple

from stillwatch.config.history import HistorySettings
from stillwatch.config.site import Camera
from stillwatch.errors import StillwatchError
from stillwatch.history.entries import Verdict
from stillwatch.history.reader import HistoryReader
from stillwatch.history.recorder import HistoryRecorder
from stillwatch.mqtt.messages import MessageComposer
from stillwatch.vision.events import Event
from stillwatch.vision.summary import format_summary
from stillwatch_trainer.evaluation.labels import Span, find_matching_span, read_labels
from stillwatch_trainer.label_store import write_labels
from stillwatch_trainer.review.replay import ReviewItem

LABELS_FILENAME = "labels.csv"
MISSED_MESSAGE = "it was not detected, and is listed because of your label"
MISSED_DURATION_S = 2.0
"""Duration of the label of a missed event."""
FLUSH_TIMEOUT_S = 60.0
MAX_PENDING_ITEM_COUNT = 50
"""Number of items recorded between flushes, which keeps the recorder's bounded queue from dropping any."""
_UNLIMITED_HISTORY = HistorySettings(days=3650, quota_mb=1e9)
_UNMASKED_CAMERA = Camera.model_validate({"source": "clip.mp4"})
"""Camera with which media is recorded. The reader has no site, so it withholds nothing."""


@dataclass
class ReviewClip:
    """One clip under review."""

    path: Path
    name: str
    """Trailing components of `path` that distinguish it from the other clips."""
    video_path: Path
    items: list[ReviewItem] = field(default_factory=list)
    duration_s: float = 0.0


class _EntryLabel(NamedTuple):
    """Label of one history entry, apart from its verdict."""

    span: Span
    is_raised: bool


class ReviewSession:
    """Review whose history is in `history_directory`, and whose labels are read from and saved to `labels_path`."""

    def __init__(self, history_directory: Path, labels_path: Path) -> None:
        self.labels_path = labels_path
        self.clips: list[ReviewClip] = []
        self.evidence_by_id: dict[str, str] = {}
        """`Event.evidence` of each entry."""
        self._other_spans = read_labels(labels_path) if labels_path.exists() else []
        """Stored labels that no entry represents. They are saved unchanged."""
        self.recorder = HistoryRecorder(history_directory, _UNLIMITED_HISTORY)
        self.history = HistoryReader(history_directory)
        self._composer = MessageComposer("")
        self._labels_by_id: dict[str, _EntryLabel] = {}
        self._created_at = time.time()
        self._lock = threading.Lock()

    def add_clip(self, clip: ReviewClip) -> None:
        """Record the items of `clip`, each with the verdict of its stored label, and the labels that match no item."""
        self.clips.append(clip)
        spans = [span for span in self._other_spans if span.clip and span.matches_clip(clip.path)]
        self._other_spans = [span for span in self._other_spans if span not in spans]
        for item in clip.items:
            span = find_matching_span(item.event, spans)
            if span:
                spans.remove(span)
            self._record_item(clip, item, span.definite_verdict if span else None, is_raised=not item.is_near_miss)
        for span in spans:
            if verdict := span.definite_verdict:
                self._record_label(clip, span.kind, span.start_s, span.end_s, verdict)
            else:
                self._other_spans.append(span)
        self.recorder.finish_clip(clip.video_path)
        self._flush_history()

    def add_missed_event(self, clip: ReviewClip, kind: str, start_s: float) -> str:
        """Record that an event of `kind` starts at `start_s` in `clip`, and return its id."""
        with self._lock:
            event_id = self._record_label(clip, kind, start_s, start_s + MISSED_DURATION_S, "yes")
            self._flush_history()
        return event_id

    def save_labels(self) -> None:
        """Replace the labels file. A raised event with no verdict is `maybe`, so that it is not fitted as normal."""
        with self._lock:
            verdicts_by_id = {entry.id: entry.verdict for entry in self.history.list_verdicts()}
            spans = [
                replace(label.span, verdict=verdicts_by_id.get(event_id) or "maybe")
                for event_id, label in self._labels_by_id.items()
                if label.is_raised or event_id in verdicts_by_id
            ]
            write_labels(self.labels_path, [*self._other_spans, *spans])

    def _record_label(self, clip: ReviewClip, kind: str, start_s: float, end_s: float, verdict: Verdict) -> str:
        item = ReviewItem(Event(kind, start_s, start_s, end_s), MISSED_MESSAGE)
        return self._record_item(clip, item, verdict, is_raised=False)

    def _record_item(self, clip: ReviewClip, item: ReviewItem, verdict: Verdict | None, *, is_raised: bool) -> str:
        event = item.event
        fields = json.loads(self._composer.compose_message(event))
        # History lists the newest entry first, so descending times put the entries in the order of the clips.
        start_time = datetime.fromtimestamp(self._created_at - len(self._labels_by_id) / 100, timezone.utc)
        fields |= {"camera": clip.name, "start_time": start_time.isoformat(timespec="milliseconds"), "seq": 0}
        event_id = str(fields["id"])
        self.evidence_by_id[event_id] = event.evidence
        recorder = self.recorder
        recorder.record_message(json.dumps(fields), format_summary(event))
        recorder.record_decision(event_id, item.suppression_message and "review", item.suppression_message)
        recorder.record_snapshot(event_id, item.snapshot, _UNMASKED_CAMERA)
        recorder.record_clip(event_id, clip.video_path, 0.0, _UNMASKED_CAMERA)
        recorder.record_attachment(event_id, "track", item.subject_boxes)
        if verdict:
            recorder.record_verdict(clip.name, event_id, verdict)
        # The ./ prefix prevents a spreadsheet from interpreting the name as a formula.
        span = Span(event.kind, fields["start_s"], fields["end_s"], "maybe", f"./{clip.name}")
        self._labels_by_id[event_id] = _EntryLabel(span, is_raised)
        if len(self._labels_by_id) % MAX_PENDING_ITEM_COUNT == 0:
            self._flush_history()
        return event_id

    def _flush_history(self) -> None:
        if not self.recorder.flush(FLUSH_TIMEOUT_S):
            cause = self.recorder.warning or "the disk is too slow"
            raise StillwatchError(f"Cannot write the review's temporary files: {cause}. Set TMPDIR to another disk.")


def shorten_clip_paths(paths: Sequence[Path]) -> list[str]:
    """Return the last N components of each path, for the smallest N at which all `paths` are distinct."""
    split_paths = [path.absolute().parts[1:] for path in paths]
    for depth in range(1, max(map(len, split_paths))):
        if len({parts[-depth:] for parts in split_paths}) == len(split_paths):
            return ["/".join(parts[-depth:]) for parts in split_paths]
    return ["/".join(parts) for parts in split_paths]
