"""Extraction of person examples from retained frames: from walks, from labelled boxes or from tracks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from stillwatch.vision.geometry import PERSON_ASPECT, Size
from stillwatch.vision.kernel import Array
from stillwatch_trainer.behaviour.segments import TrackedClip
from stillwatch_trainer.people.bursts import Burst
from stillwatch_trainer.people.retained_frame import RetainedFrame, convert_to_figures, is_clear_of_border


@dataclass
class FrameExamples:
    """The people in one retained frame, as figures: rows of x, foot_y and height in the working image."""

    burst: Burst
    frame: RetainedFrame
    people: Array
    uncertain_people: Array
    """Figures that are neither positive nor negative examples."""


def concatenate_figures(examples: Sequence[FrameExamples]) -> Array:
    """Return the `people` of all `examples` as one (n, 3) array."""
    return np.concatenate([np.empty((0, 3)), *(example.people for example in examples)])


def iter_walk_examples(bursts: Sequence[Burst], retained_size: Size, size: Size) -> Iterator[FrameExamples]:
    """Yield the examples of each frame that has a blob in a walk, scaled from `retained_size` to `size`."""
    for burst in bursts:
        for frame_index, frame in enumerate(burst.frames):
            if figures := [blob.figure for walk in burst.walks for blob in walk if blob.frame_index == frame_index]:
                yield FrameExamples(burst, frame, np.array(figures) * size[1] / retained_size[1], np.empty((0, 3)))


def iter_label_examples(bursts: Sequence[Burst], _retained_size: Size, size: Size) -> Iterator[FrameExamples]:
    """Yield the examples of each labelled frame at `size`. Truncated and occluded people are uncertain."""
    for burst in bursts:
        for frame in burst.frames:
            if frame.labelled_boxes is None:
                continue
            figures = convert_to_figures(frame.labelled_boxes, size)
            uncertain_figures = convert_to_figures(frame.uncertain_boxes, size)
            all_figures = np.concatenate([figures, uncertain_figures])
            occlusion_fractions = compute_occlusion_fractions(all_figures)[: len(figures)]
            is_usable = is_clear_of_border(frame.labelled_boxes) & (occlusion_fractions < 0.4)
            uncertain_figures = np.concatenate([figures[~is_usable], uncertain_figures])
            yield FrameExamples(burst, frame, figures[is_usable], uncertain_figures)


def iter_track_examples(bursts: Sequence[Burst], tracked_clips: Sequence[TrackedClip]) -> Iterator[FrameExamples]:
    """Yield the examples of each frame from its tracks. Predicted and occluded positions are uncertain."""
    tracked_frames = (frame for clip in tracked_clips for frame in clip.frames)
    for burst in bursts:
        for frame, (_, people) in zip(burst.frames, tracked_frames, strict=False):
            figures = np.reshape([(person.x, person.foot_y, person.height) for person in people], (-1, 3))
            is_measured = np.array([person.is_measured for person in people], bool)
            is_usable = is_measured & (compute_occlusion_fractions(figures) < 0.3)
            yield FrameExamples(burst, frame, figures[is_usable], figures[~is_usable])


def compute_occlusion_fractions(figures: Array, *, should_ignore_depth: bool = False) -> Array:
    """Return the largest fraction of each figure that a nearer one overlaps, or any other if `should_ignore_depth`."""
    x, foot_y, height = figures.T
    top = foot_y - height
    overlap_widths = PERSON_ASPECT * (height[:, None] + height) / 2 - np.abs(x[:, None] - x)
    overlap_heights = np.minimum(foot_y[:, None], foot_y) - np.maximum(top[:, None], top)
    can_occlude = ~np.eye(len(x), dtype=bool) if should_ignore_depth else foot_y > foot_y[:, None]
    overlap_areas = overlap_widths.clip(0) * overlap_heights.clip(0) * can_occlude
    return np.asarray(overlap_areas.max(axis=1, initial=0) / (PERSON_ASPECT * height**2))
