"""Selection of the frame that shows an event's subject best, since a visitor is usually smallest on entry."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Generic, TypeVar

from stillwatch.video.frame_record import FrameRecord
from stillwatch.vision.events import Event
from stillwatch.vision.geometry import Xywh
from stillwatch.vision.kinds import KINDS

MIN_GAIN = 1.25
"""Minimum ratio of a view's score to that of the snapshot that it replaces. Box jitter causes smaller changes."""
SETTLING_S = 2.0
"""Time without a better view after which the best one is selected."""
MIN_SEARCH_S = 10.0
"""Minimum search duration, since a subject may approach the camera after a brief event such as a crossing."""
MAX_SEARCH_COUNT = 16
"""Maximum number of concurrent searches, each of which retains a frame."""
EDGE_MARGIN = 0.01
"""Distance from the image's edge, as a fraction of the image, within which a box is considered truncated."""
TRUNCATION_WEIGHT = 0.25
"""Factor on the score of a truncated box."""

Image = TypeVar("Image")


@dataclass
class _Search(Generic[Image]):
    event: Event
    selected_score: float
    best_score: float = 0.0
    best_image: Image | None = None
    best_time_s: float = math.inf


class BestViewSelector(Generic[Image]):
    """Search for better views of one camera's events. `Image` is the caller's reference to a frame."""

    def __init__(self) -> None:
        self._searches: dict[str, _Search[Image]] = {}

    def add_event(self, event_id: str, event: Event, record: FrameRecord) -> None:
        """Search for a better view of `event` than `record`, unless it is an action that only `record` shows."""
        kind = KINDS[event.kind]
        if (kind.has_labels or kind.entities) and len(self._searches) < MAX_SEARCH_COUNT:
            self._searches[event_id] = _Search(event, _compute_score(event, record))

    def add_frame(
        self, record: FrameRecord, image: Image, open_keys: Collection[object]
    ) -> list[tuple[str, Event, Image]]:
        """Score the frame with `record`, and return the id, event and image of each snapshot to replace now."""
        replacements = []
        for event_id, search in list(self._searches.items()):
            event = search.event
            score = _compute_score(event, record)
            if score > max(search.best_score, MIN_GAIN * search.selected_score):
                search.best_score = score
                search.best_image = image
                search.best_time_s = record.time_s
            has_ended = event.key not in open_keys and record.time_s - event.raised_s >= MIN_SEARCH_S
            if search.best_image and (has_ended or record.time_s - search.best_time_s >= SETTLING_S):
                replacements.append((event_id, event, search.best_image))
                self._searches[event_id] = _Search(event, search.best_score)
            if has_ended:
                del self._searches[event_id]
        return replacements

    def cancel_search(self, event_id: str) -> None:
        """Discard the search for `event_id`, if any."""
        self._searches.pop(event_id, None)

    def finish_searches(self) -> list[tuple[str, Event, Image]]:
        """End all searches, and return the replacements that were not selected yet."""
        searches = self._searches
        self._searches = {}
        return [
            (event_id, search.event, search.best_image) for event_id, search in searches.items() if search.best_image
        ]


def _compute_score(event: Event, record: FrameRecord) -> float:
    return max(map(_compute_box_score, record.get_subject_boxes(event)), default=0.0)


def _compute_box_score(box: Xywh) -> float:
    """Return the visible area of `box`, weighted down if the edge of the image truncates it."""
    left, top, width, height = box
    visible_width = max(min(left + width, 1) - max(left, 0), 0)
    visible_height = max(min(top + height, 1) - max(top, 0), 0)
    is_truncated = min(left, top, 1 - left - width, 1 - top - height) < EDGE_MARGIN
    return visible_width * visible_height * (TRUNCATION_WEIGHT if is_truncated else 1)
