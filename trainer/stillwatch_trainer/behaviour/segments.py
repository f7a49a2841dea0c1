"""Extraction of one-second track segments, on which the behaviour model is fitted."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from stillwatch.vision.behaviour.history import ID, IS_DETECTED, TIME
from stillwatch.vision.behaviour.tuning import SEGMENT_S
from stillwatch.vision.kernel import Array
from stillwatch.vision.tracking.track import Track
from stillwatch_trainer.evaluation.labels import Span

STEP_S = 0.3
"""Interval between segment starts. Segments overlap, so that a short track yields several."""


@dataclass
class TrackedClip:
    """Consecutive `frames` of one clip, each as (time_s, tracks), and the clip's labelled `spans`."""

    frames: list[tuple[float, Sequence[Track]]]
    spans: Sequence[Span] = field(default_factory=list)

    def extract_segments(self) -> list[Array]:
        """Return each `SEGMENT_S` interval of a track in which the person was mostly detected, as history rows."""
        rows = np.reshape(
            [(time_s, *track[:4], track.is_measured) for time_s, tracks in self.frames for track in tracks], (-1, 6)
        )
        if not len(rows):
            return []
        rows = rows[np.argsort(rows[:, ID], kind="stable")].astype(float)
        segments = []
        for trajectory in np.split(rows, np.flatnonzero(np.diff(rows[:, ID])) + 1):
            starts_s = np.arange(trajectory[0, TIME], trajectory[-1, TIME] - SEGMENT_S + 0.05, STEP_S)
            bounds_s = np.add.outer(starts_s, (-1e-3, SEGMENT_S + 0.02))
            for start_index, end_index in np.searchsorted(trajectory[:, TIME], bounds_s):
                segment = trajectory[start_index:end_index]
                if (
                    len(segment) >= 3
                    and np.ptp(segment[:, TIME]) > 0.7 * SEGMENT_S
                    and segment[:, IS_DETECTED].mean() > 0.8
                ):
                    segments.append(segment)
        return segments


def overlaps_span(segment: Array, span: Span) -> bool:
    """Return True if the history rows in `segment` overlap `span` in time."""
    return bool(segment[-1, TIME] > span.start_s and segment[0, TIME] < span.end_s)
