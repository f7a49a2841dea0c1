"""Training footage, preprocessed as on the device: sampled, and passed through the view check."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console
from rich.progress import Progress

from stillwatch.errors import StillwatchError
from stillwatch.video.decoded_frame import DecodedFrame
from stillwatch.video.files import MIN_FPS, Clip
from stillwatch.video.privacy import shift_polygons
from stillwatch.vision.frame import Frame
from stillwatch.vision.geometry import Points, Size
from stillwatch.vision.sampler import MAX_RATE_FPS, FrameSampler
from stillwatch.vision.view.check import View, ViewCheck
from stillwatch.vision.view.landmarks import THUMBNAIL_SIZE
from stillwatch_trainer.privacy import FilledClip, build_model_mask, find_blanked_polygons
from stillwatch_trainer.threads import read_ahead
from stillwatch_trainer.view.references import find_references


@dataclass(frozen=True)
class AnalysedFrame:
    """A sampled frame that passed the view check, with its clip's index in `Footage.clips`."""

    clip_index: int
    decoded: DecodedFrame
    view: View


class Footage:
    """The clips of one fit, with their common size, analysis rate and reference views."""

    def __init__(self, clips: Sequence[Clip]) -> None:
        self._blanked_polygons = find_blanked_polygons(clips)
        if self._blanked_polygons:
            # Clips recorded before a mask was added are filled too, so that all can share one background.
            clips = [FilledClip(clip, self._blanked_polygons) for clip in clips]
        self.clips = clips
        # The largest size is the main stream's, whose pixels are the most likely to be square.
        self.size: Size = max((next(iter(clip)).frame.size for clip in clips), key=math.prod)
        fastest_clip = max(clips, key=lambda clip: clip.rate_fps)
        if fastest_clip.rate_fps < MIN_FPS:
            raise StillwatchError(
                f"{fastest_clip.path} has {fastest_clip.rate_fps:.2g} frames a second, too few to measure motion. "
                "Record at 5 or more, or correct its rate with --fps."
            )
        self.rate_fps = min(fastest_clip.rate_fps, MAX_RATE_FPS)
        self.references = find_references(clips, build_model_mask(self._blanked_polygons, THUMBNAIL_SIZE, self.size))
        self._offsets_px = {(0, 0)}
        """Shifts of the analysed frames, in whole pixels of the view check."""
        self.excluded_durations_s: dict[Path, float] = defaultdict(float)
        """Duration for which each clip's view was moved, covered or blurred."""

    def iter_analysed_frames(self, description: str) -> Iterator[AnalysedFrame]:
        """Yield the analysed frames of every clip, and show a progress bar with `description`."""
        self.excluded_durations_s.clear()
        durations_s = [clip.duration_s or 0 for clip in self.clips]
        with Progress(console=Console(stderr=True)) as progress:
            task_id = progress.add_task(description, total=sum(durations_s) if all(durations_s) else None)
            for clip_index, clip in enumerate(self.clips):
                sampler = FrameSampler(self.rate_fps)
                view_check = ViewCheck(self.references)
                clip_start_s = sum(durations_s[:clip_index])
                for decoded_frame in read_ahead(clip):
                    if not sampler.accept_frame(decoded_frame.time_s):
                        continue
                    progress.update(task_id, completed=clip_start_s + decoded_frame.time_s)
                    if view := view_check.update(decoded_frame.frame)[0]:
                        shift_x, shift_y = view_check.shift
                        self._offsets_px.add((round(shift_x * THUMBNAIL_SIZE[0]), round(shift_y * THUMBNAIL_SIZE[1])))
                        yield AnalysedFrame(clip_index, decoded_frame, view)
                    elif (
                        view_check.state_machine.current_state not in ("clear", "frozen")
                        and not view_check.state_machine.is_dim
                    ):
                        self.excluded_durations_s[clip.path] += 1 / self.rate_fps
            progress.update(task_id, total=1, completed=1)

    def locate_private_polygons(self, privacy: Sequence[Points]) -> list[Points]:
        """Return every position in the reference view of `privacy` and of the polygons that the clips have blanked.

        Call it after `iter_analysed_frames`, since the masks may have been drawn on a frame with any observed shift.
        """
        polygons = [*privacy, *self._blanked_polygons]
        shifts = ((-x / THUMBNAIL_SIZE[0], -y / THUMBNAIL_SIZE[1]) for x, y in self._offsets_px)
        return [points for shift in shifts for points in shift_polygons(polygons, shift)]

    def iter_source_frames(
        self, description: str, frame_keys: Collection[tuple[int, int]]
    ) -> Iterator[tuple[tuple[int, int], Frame]]:
        """Yield each (clip index, frame number) in `frame_keys` with its full-size frame.

        Each clip is decoded only up to its last requested frame. The progress bar shows `description`.
        """
        last_numbers_by_clip = dict(sorted(frame_keys))
        with Progress(console=Console(stderr=True)) as progress:
            task_id = progress.add_task(description, total=len(frame_keys))
            for clip_index, last_number in last_numbers_by_clip.items():
                for decoded_frame in self.clips[clip_index]:
                    if (clip_index, decoded_frame.number) in frame_keys:
                        yield (clip_index, decoded_frame.number), decoded_frame.frame
                        progress.advance(task_id)
                    if decoded_frame.number >= last_number:
                        break
