"""Optional inputs of a fit besides the footage: event labels, person boxes and ignore masks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from stillwatch.errors import StillwatchError
from stillwatch.vision.geometry import Points
from stillwatch.vision.kernel import Array
from stillwatch.vision.tracking.people import PeopleTracker
from stillwatch_trainer.behaviour.segments import TrackedClip
from stillwatch_trainer.evaluation.boxes import get_frame_boxes, read_boxes
from stillwatch_trainer.evaluation.labels import VERDICTS, Span, read_labels
from stillwatch_trainer.footage import AnalysedFrame, Footage

LABEL_CONTEXT_S = 15.0
"""Duration of tracks retained on each side of a label, since a behaviour's class depends on its context."""
MAX_UNLABELLED_FRAME_COUNT = 6_000
"""Number of tracked frames in memory (ten minutes) beyond which only frames near a label are added."""
MAX_FRAME_COUNT = 100_000
"""Maximum number of tracked frames in memory (about three hours)."""


@dataclass(frozen=True)
class Annotations:
    """Event labels, person boxes and ignore masks for the clips of one `Footage`."""

    spans: list[list[Span]]
    """Labelled spans of each clip."""
    boxes: list[Array]
    """MOTChallenge rows of each clip, or an empty list if no box files were provided."""
    ignore: Sequence[Points]

    @classmethod
    def read_files(
        cls, footage: Footage, label_paths: Sequence[Path], box_paths: Sequence[Path], ignore: Sequence[Points]
    ) -> "Annotations":
        """Read `label_paths` and `box_paths`, and assign their contents to the clips of `footage`.

        Label files that name no clip are aligned with the last clips, so that unlabelled footage may come first.
        """
        clip_count = len(footage.clips)
        if len(label_paths) > clip_count or len(box_paths) not in (0, clip_count):
            option = "--labels" if len(label_paths) > clip_count else "--boxes"
            raise StillwatchError(
                f"{option} does not match the {clip_count} clip(s). Give it once for each, in their order."
            )
        spans: list[list[Span]] = [[] for _ in range(clip_count)]
        for default_index, path in enumerate(label_paths, clip_count - len(label_paths)):
            for span in read_labels(path):
                matching_indices = [index for index, clip in enumerate(footage.clips) if span.matches_clip(clip.path)]
                clip_indices = matching_indices if span.clip else [default_index]
                if len(clip_indices) != 1:
                    raise StillwatchError(
                        f"{path} labels {span.clip}, which {len(clip_indices)} of the clips match. Give that clip once."
                    )
                spans[clip_indices[0]].append(span)
        for clip, clip_spans in zip(footage.clips, spans, strict=True):
            for span in clip_spans:
                if clip.duration_s and span.start_s > clip.duration_s + 1:
                    raise StillwatchError(
                        f"A label starts at {span.start_s:g} s, after {clip.path} ends. Check their order."
                    )
        return cls(spans, [read_boxes(path) for path in box_paths], ignore)

    def get_verdict(self, analysed_frame: AnalysedFrame) -> str | None:
        """Return the labels' verdict on whether `analysed_frame` shows an anomaly, or None if it is unlabelled.

        A confirmed `person_runs` counts as `yes`, since it is not ordinary motion either.
        """
        verdicts = [
            span.verdict
            for span in self.spans[analysed_frame.clip_index]
            if span.start_s - 0.5 <= analysed_frame.decoded.time_s <= span.end_s + 0.5
            and (span.kind == "anomaly" or (span.kind == "person_runs" and span.verdict == "yes"))
        ]
        return max(verdicts, key=VERDICTS.index, default=None)

    def get_person_boxes(self, analysed_frame: AnalysedFrame) -> Array | None:
        """Return the provided boxes of `analysed_frame`, as `xyxy` rows in fractions of the image.

        Return None if it has no box, since it may be unlabelled rather than empty.
        """
        if not self.boxes:
            return None
        rows = get_frame_boxes(self.boxes[analysed_frame.clip_index], analysed_frame.decoded.number)
        if not len(rows):
            return None
        boxes_px = np.column_stack([rows[:, 2:4], rows[:, 2:4] + rows[:, 4:6]])
        boxes = boxes_px / np.tile(analysed_frame.decoded.frame.size, 2)
        return np.asarray(boxes - np.tile(analysed_frame.view.frame.shift, 2))

    def track_labelled_clips(self, footage: Footage, create_tracker: Callable[[], PeopleTracker]) -> list[TrackedClip]:
        """Track people in `footage` within the frame limits, and return each tracked clip with its spans."""
        tracked_clips = [TrackedClip([], spans) for spans in self.spans]
        frame_count = 0
        trackers = {}
        for analysed_frame in footage.iter_analysed_frames("Tracking people in the labelled clips"):
            time_s = analysed_frame.decoded.time_s
            clip_index = analysed_frame.clip_index
            tracked_clip = tracked_clips[clip_index]
            is_near_label = any(
                span.start_s - LABEL_CONTEXT_S < time_s < span.end_s + LABEL_CONTEXT_S for span in tracked_clip.spans
            )
            if frame_count < (MAX_FRAME_COUNT if is_near_label else MAX_UNLABELLED_FRAME_COUNT):
                if clip_index not in trackers:
                    trackers = {clip_index: create_tracker()}
                tracked_clip.frames.append((time_s, trackers[clip_index].update(analysed_frame.view).tracks))
                frame_count += 1
        return [tracked_clip for tracked_clip in tracked_clips if tracked_clip.frames]
