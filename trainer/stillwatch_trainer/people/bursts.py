"""Selection, in bounded memory, of the bursts of footage with the highest value for fitting the person detector."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate

import cv2
import numpy as np

from stillwatch.vision.background.model import Background
from stillwatch.vision.frame import Frame
from stillwatch.vision.geometry import Region, Size
from stillwatch.vision.kernel import Array, UInt8Array
from stillwatch_trainer.footage import AnalysedFrame
from stillwatch_trainer.people.background import BACKGROUND_SAMPLE_COUNT, estimate_background
from stillwatch_trainer.people.pseudo_labeller import PseudoLabeller
from stillwatch_trainer.people.retained_frame import RetainedFrame, sample_frames
from stillwatch_trainer.people.walkers import Blob, find_blobs, find_walks

MAX_AREA_PX = 640 * 360
"""Maximum area of a retained frame. Two minutes of them must fit in memory beside the current one-minute segment."""
SEGMENT_FRAME_COUNT = 600
"""Maximum number of frames in a segment (one minute)."""
BURST_FRAME_COUNT = 100
"""Maximum number of frames in a burst (ten seconds)."""
MAX_BURST_COUNT = 13
"""Maximum number of retained bursts, which is enough for a whole walk test."""
SUFFICIENT_BURST_COUNT = 2 * MAX_BURST_COUNT
"""Number of bursts with confirmed walkers after which further footage in the same lighting is skipped.

That footage would cost detector calls, and add little information.
"""


def halve_size(size: Size, halving_count: int = 1) -> Size:
    """Return `size` divided by 2 ** `halving_count`, rounded down."""
    return size[0] >> halving_count, size[1] >> halving_count


@dataclass(eq=False)
class Segment:
    """An interval of footage whose bursts share one background."""

    background: UInt8Array


@dataclass(eq=False)
class Burst:
    """Consecutive retained frames of one clip, and the walks found in them."""

    segment: Segment
    frames: list[RetainedFrame]
    walks: list[list[Blob]]

    @property
    def training_value(self) -> float:
        """Weighted count of its labelled boxes, tracked people, blobs in walks, and frames with any blob."""
        value: float = sum(len(frame.labelled_boxes) for frame in self.frames if frame.labelled_boxes is not None)
        value += sum(frame.training_value for frame in self.frames)
        return value + sum(map(len, self.walks)) + sum(bool(frame.blobs) for frame in self.frames) / 10

    @property
    def has_walkers(self) -> bool:
        """True if its frames have the training value of one confirmed person walking for half a burst."""
        return sum(frame.training_value for frame in self.frames) >= BURST_FRAME_COUNT / 2


class BurstSelector:
    """Selector that receives every frame, and retains the `MAX_BURST_COUNT` bursts of highest training value."""

    def __init__(self, source_size: Size, ignored_region: Region, labeller: PseudoLabeller | None) -> None:
        self._ignored_region = ignored_region
        self._labeller = labeller
        candidate_sizes = (halve_size(source_size, halving_count) for halving_count in range(9))
        self.size = next(size for size in candidate_sizes if size[0] * size[1] <= MAX_AREA_PX)
        """Size of the retained frames: `source_size` halved repeatedly, the cheapest downscaling on the device."""
        self._bursts: list[Burst] = []
        self._frames: list[RetainedFrame] = []
        self._segment: Segment | None = None
        self._walker_history: list[tuple[UInt8Array, int]] = []
        """For each segment with walkers: a thumbnail, which records its lighting, and its number of such bursts."""

    def add_frame(self, analysed_frame: AnalysedFrame, labelled_boxes: Array | None) -> None:
        """Add the next frame, with the `labelled_boxes` that the user provided for it, if any."""
        view = analysed_frame.view
        clip_index = analysed_frame.clip_index
        if not self._frames and self._has_enough_walkers(view.frame):
            return
        chroma = view.frame.get_chroma(halve_size(self.size))
        resized_frame = Frame(
            view.frame.time_s, view.frame.get_luma(self.size).copy(), (chroma[0].copy(), chroma[1].copy())
        )
        earlier_frame = next((frame.view.frame for frame in self._frames[-10:] if frame.clip_index == clip_index), None)
        tracked_boxes = self._labeller.track_people(analysed_frame) if self._labeller else np.empty((0, 4))
        retained_frame = RetainedFrame(
            clip_index=clip_index,
            number=analysed_frame.decoded.number,
            view=replace(view, frame=resized_frame),
            shift=view.frame.shift,
            earlier_frame=earlier_frame,
            tracked_boxes=tracked_boxes,
            labelled_boxes=labelled_boxes,
        )
        previous_frame = self._frames[-1] if self._frames else retained_frame
        if clip_index != previous_frame.clip_index and not _has_same_lighting(
            _make_thumbnail(resized_frame), _make_thumbnail(previous_frame.view.frame)
        ):
            self._end_segment()
            self._segment = None
        elif len(self._frames) == SEGMENT_FRAME_COUNT:
            self._end_segment()
        if self._labeller and not self._frames and self._has_enough_walkers(view.frame):
            self._labeller.reset_tracks()
            self._segment = None
        else:
            self._frames.append(retained_frame)

    def _has_enough_walkers(self, frame: Frame) -> bool:
        """Return True if `SUFFICIENT_BURST_COUNT` bursts with walkers have had the lighting of `frame`."""
        thumbnail = _make_thumbnail(frame)
        burst_counts = (
            burst_count
            for segment_thumbnail, burst_count in reversed(self._walker_history)
            if _has_same_lighting(thumbnail, segment_thumbnail)
        )
        return any(total >= SUFFICIENT_BURST_COUNT for total in accumulate(burst_counts))

    def finish_bursts(self) -> list[Burst]:
        """End the current segment, and return the retained bursts in the order of the footage."""
        if self._frames:
            self._end_segment()
        return sorted(self._bursts, key=lambda burst: (burst.frames[0].clip_index, burst.frames[0].number))

    def _end_segment(self) -> None:
        frames = self._frames
        self._frames = []
        # A short remainder of a clip has too few frames to estimate a background, so it reuses the previous one.
        if len(frames) >= SEGMENT_FRAME_COUNT / 2 or not self._segment:
            self._segment = Segment(estimate_background(sample_frames(frames, BACKGROUND_SAMPLE_COUNT), self.size))
        new_bursts = [self._build_burst(self._segment, burst_frames) for burst_frames in _split_into_bursts(frames)]
        if walker_burst_count := sum(burst.has_walkers for burst in new_bursts):
            self._walker_history.append((_make_thumbnail(frames[len(frames) // 2].view.frame), walker_burst_count))
        self._bursts = heapq.nlargest(
            MAX_BURST_COUNT, self._bursts + new_bursts, key=lambda burst: burst.training_value
        )

    def _build_burst(self, segment: Segment, frames: list[RetainedFrame]) -> Burst:
        """Return a burst of `frames`. Without a pseudo-labeller, also find their blobs and walks."""
        if self._labeller:
            return Burst(segment, frames, walks=[])
        width, height = self.size
        background = Background(segment.background, height / 3)
        for frame_index, frame in enumerate(frames):
            foreground = background.compute_foreground(frame.view)
            time_s = frame.view.frame.time_s
            frame.blobs = [
                blob
                for blob in find_blobs(foreground.mask, frame_index, time_s)
                if not self._ignored_region.contains_point(blob.figure[0] / width, blob.figure[1] / height)
            ]
            background.update(foreground, time_s, [blob.xyxy for blob in frame.blobs if blob.is_upright])
        return Burst(segment, frames, find_walks([frame.blobs for frame in frames], height))


def _split_into_bursts(frames: list[RetainedFrame]) -> Iterator[list[RetainedFrame]]:
    """Yield consecutive slices of `frames`, each from one clip and at most `BURST_FRAME_COUNT` long."""
    start = 0
    for end in range(1, len(frames) + 1):
        if end == len(frames) or end - start == BURST_FRAME_COUNT or frames[end].clip_index != frames[start].clip_index:
            yield frames[start:end]
            start = end


def _make_thumbnail(frame: Frame) -> UInt8Array:
    return frame.get_luma((40, 30)).copy()


def _has_same_lighting(thumbnail: UInt8Array, other_thumbnail: UInt8Array) -> bool:
    """Return True if most pixels of the two thumbnails match, so that their frames can share a background."""
    return bool(2 * np.count_nonzero(cv2.absdiff(thumbnail, other_thumbnail) < 8) > thumbnail.size)
