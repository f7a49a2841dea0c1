"""Pseudo-labelling: person boxes from the pretrained detector, for a bounded sample of the training frames."""

import math
from collections.abc import Sequence

import numpy as np

from stillwatch.model.builtin_svm import load_builtin_svm
from stillwatch.model.detector import Detector
from stillwatch.vision.detection.hog_source import HogSource
from stillwatch.vision.detection.requests import PERSON, STRIDE_PX, Detection, DetectionRequest, parse_detections
from stillwatch.vision.frame import Frame
from stillwatch.vision.geometry import (
    PERSON_ASPECT,
    Region,
    Xyxy,
    compute_iou,
    compute_overlap_ratio,
    get_center,
    get_longest_side,
)
from stillwatch.vision.kernel import Array
from stillwatch.vision.tracking.people import PeopleTracker
from stillwatch_trainer.footage import AnalysedFrame, Footage
from stillwatch_trainer.people.perspective import MIN_FIGURE_COUNT, fit_perspective, has_expected_height
from stillwatch_trainer.people.retained_frame import (
    RetainedFrame,
    convert_to_figures,
    is_clear_of_border,
    sample_frames,
)
from stillwatch_trainer.threads import run_in_parallel

MAX_OCCUPIED_FRAME_COUNT = 50
"""Maximum number of labelled frames with tracked people."""
MAX_CALL_COUNT = 330
"""Budget of detector calls for the frames with tracked people. More calls do not improve accuracy."""
COST_SAMPLE_FRAME_COUNT = 4
"""Number of frames from which the detector calls per frame are estimated."""
EMPTY_FRAME_COUNT = 10
"""Number of labelled frames with no tracked people, which provide foliage and vehicles as negative examples."""
BUDGET_FRACTION = 0.25
"""Fraction of a camera's detector budget for tracking, which is used only to select the frames to label."""
FULL_FRAME_SIDE_PX = 512
"""Longer side of the detector's input for a whole frame, which finds untracked people."""
PERSON_CROP_SIDE_PX = 256
"""Longer side of the detector's input for a crop around one person, in which its boxes are most accurate."""
PERSON_CROP_SCALES = 1.1, 1.5
"""Width and height of a person's crop, as multiples of the longest side of their box."""
CONFIRMED_MARGIN = 2.0
"""Log-odds added to a detection that matches a person confirmed in other frames."""
MAX_UPRIGHT_ASPECT = 0.65
"""Ratio of width to height from which a person is assumed to be sitting, bending, lying or riding."""
MIN_CHANGED_FRACTION = 0.02
"""Minimum fraction of a person's box that differs between frames. A poster or a mannequin changes less."""


class PseudoLabeller:
    """Labeller that tracks people as the device would, and then labels a sample of frames from per-person crops."""

    def __init__(self, detector: Detector, ignored_region: Region) -> None:
        self._detector = detector
        self._ignored_region = ignored_region
        budget_px_s = detector.manifest.budget_px_s * BUDGET_FRACTION
        self._operating_point = detector.manifest.model_copy(update={"budget_px_s": budget_px_s})
        self._trackers: dict[int, PeopleTracker] = {}

    def track_people(self, analysed_frame: AnalysedFrame) -> Array:
        """Track the footage's next frame, and return its confirmed people as `xyxy` rows in fractions."""
        if analysed_frame.clip_index not in self._trackers:
            tracker = PeopleTracker(HogSource(load_builtin_svm()), None, self._ignored_region, self._operating_point)
            self._trackers = {analysed_frame.clip_index: tracker}
        tracker = self._trackers[analysed_frame.clip_index]
        tracks = tracker.update(analysed_frame.view).tracks
        for response in self._detector.exchange(tracker.requests):
            tracker.add_response(response)
        boxes = [track.box for track in tracks if track.label == "person"]
        return np.asarray(np.reshape(boxes, (-1, 4)) / np.tile(tracker.size, 2))

    def reset_tracks(self) -> None:
        """Discard the tracker's state. Call this when frames are skipped."""
        self._trackers = {}

    def label_frames(self, frames: Sequence[RetainedFrame], footage: Footage) -> None:
        """Set the labelled and uncertain boxes of a sample of `frames`, from the full-size frames in `footage`."""
        occupied_frames = [frame for frame in frames if len(frame.tracked_boxes)]
        empty_frames = [frame for frame in frames if not len(frame.tracked_boxes)]
        # In a crowd most people are untracked, yet each costs a call, so they are first counted in a few frames.
        person_counts = [
            max(len(self._detect_in_full_frame(frame.view.frame)), len(frame.tracked_boxes))
            for frame in sample_frames(occupied_frames, COST_SAMPLE_FRAME_COUNT)
        ]
        mean_person_count = sum(person_counts) / max(len(person_counts), 1)
        calls_per_frame = (FULL_FRAME_SIDE_PX / PERSON_CROP_SIDE_PX) ** 2 + mean_person_count
        frame_count = min(MAX_OCCUPIED_FRAME_COUNT, round(MAX_CALL_COUNT / calls_per_frame))
        weights = [frame.training_value for frame in occupied_frames]
        selected_frames = sample_frames(occupied_frames, frame_count, weights)
        selected_frames += sample_frames(empty_frames, EMPTY_FRAME_COUNT)
        frames_by_key = {(frame.clip_index, frame.number): frame for frame in selected_frames}
        source_items = footage.iter_source_frames("Labelling frames with the detector", frames_by_key)
        run_in_parallel(lambda item: self._label_frame(frames_by_key[item[0]], item[1]), source_items)
        _drop_static_boxes(selected_frames)
        _mark_other_poses_uncertain(selected_frames)

    def _label_frame(self, frame: RetainedFrame, source_frame: Frame) -> None:
        detections = self._detect_people(source_frame.with_shift(frame.shift), frame.tracked_boxes)
        is_certain = np.array([detection.margin > 0 and not detection.is_truncated for detection in detections], bool)
        boxes = np.reshape([detection.box for detection in detections], (-1, 4)) / np.tile(source_frame.size, 2)
        figures = convert_to_figures(boxes, (1, 1))
        is_certain &= np.array([not self._ignored_region.contains_point(x, foot_y) for x, foot_y, _ in figures], bool)
        frame.labelled_boxes = boxes[is_certain]
        frame.uncertain_boxes = boxes[~is_certain]

    def _detect_people(self, frame: Frame, tracked_boxes: Array) -> list[Detection]:
        """Return every possible person in `frame`. Each is refined in a crop, or else has a margin of -inf."""
        proposal_boxes = [detection.box for detection in self._detect_in_full_frame(frame)]
        confirmed_boxes = [tuple(box) for box in (tracked_boxes * np.tile(frame.size, 2)).tolist()]
        detections: list[Detection] = []
        for box in proposal_boxes + confirmed_boxes:
            if any(compute_iou(box, detection.box) > 0.5 for detection in detections):
                continue
            best_match = self._refine_box(frame, box)
            if any(compute_iou(best_match.box, confirmed_box) > 0.5 for confirmed_box in confirmed_boxes):
                best_match = best_match._replace(margin=best_match.margin + CONFIRMED_MARGIN)
            if not any(compute_iou(best_match.box, detection.box) > 0.55 for detection in detections):
                detections.append(best_match)
        confident_boxes = [detection.box for detection in detections if detection.margin > 0]
        return [
            detection
            for detection in detections
            if detection.margin > 0 or all(compute_overlap_ratio(detection.box, box) < 0.7 for box in confident_boxes)
        ]

    def _refine_box(self, frame: Frame, box: Xyxy) -> Detection:
        """Return the detection that best matches `box` in a crop around it, or `box` with a margin of -inf."""
        detections = self._detect_in_crop(frame, _compute_person_crop(box, frame), PERSON_CROP_SIDE_PX)
        return max(
            (detection for detection in detections if compute_iou(box, detection.box) > 0.25),
            key=lambda detection: compute_iou(box, detection.box),
            default=Detection(box, PERSON, margin=-math.inf, is_truncated=False),
        )

    def _detect_in_full_frame(self, frame: Frame) -> list[Detection]:
        return self._detect_in_crop(frame, (0.0, 0.0, *frame.size), FULL_FRAME_SIDE_PX)

    def _detect_in_crop(self, frame: Frame, crop: Xyxy, side_px: int) -> list[Detection]:
        """Return the person detections in `crop`, scaled to a longer side of `side_px` as far as `max_zoom` allows."""
        operating_point = self._detector.manifest
        scale = min(side_px / get_longest_side(crop), operating_point.max_zoom)
        width, height = (
            STRIDE_PX * max(round((crop[axis + 2] - crop[axis]) * scale / STRIDE_PX), 2) for axis in (0, 1)
        )
        request = DetectionRequest(
            frame=frame, crop=crop, size=frame.size, input_size=(width, height), operating_point=operating_point
        )
        [response] = self._detector.exchange([request])
        return [detection for detection in parse_detections(response) if detection.group == PERSON]


def _compute_person_crop(box: Xyxy, frame: Frame) -> Xyxy:
    x, y = get_center(box)
    half_width, half_height = np.multiply(PERSON_CROP_SCALES, max(get_longest_side(box), 16) / 2).tolist()
    return (
        max(x - half_width, 0),
        max(y - half_height, 0),
        min(x + half_width, frame.size[0]),
        min(y + half_height, frame.size[1]),
    )


def _drop_static_boxes(frames: Sequence[RetainedFrame]) -> None:
    """Drop the boxes whose content is unchanged in most `frames` of their clip, since it is background."""
    for frame in frames:
        clip_frames = [other for other in frames if other.clip_index == frame.clip_index and other is not frame]
        other_frames = sample_frames(clip_frames, 9)
        if other_frames and frame.labelled_boxes is not None:
            frame.labelled_boxes = _select_changing_boxes(frame.labelled_boxes, frame, other_frames)
            frame.uncertain_boxes = _select_changing_boxes(frame.uncertain_boxes, frame, other_frames)


def _select_changing_boxes(boxes: Array, frame: RetainedFrame, other_frames: Sequence[RetainedFrame]) -> Array:
    """Return the `boxes` whose median change from `frame` to `other_frames` is at least `MIN_CHANGED_FRACTION`."""
    changed_fractions = [
        np.median([frame.compute_changed_fraction(other_frame.view.frame, box) for other_frame in other_frames])
        for box in boxes
    ]
    return boxes[[fraction >= MIN_CHANGED_FRACTION for fraction in changed_fractions]]


def _mark_other_poses_uncertain(frames: Sequence[RetainedFrame]) -> None:
    """Move labelled boxes to `uncertain_boxes` unless they are upright and as tall as a walker at that position."""
    labelled_frames = [(frame, frame.labelled_boxes) for frame in frames if frame.labelled_boxes is not None]
    if not labelled_frames:
        return
    size = frames[0].view.frame.size
    all_boxes = np.concatenate([boxes for _, boxes in labelled_frames])
    figures = convert_to_figures(all_boxes, size)
    is_upright = (all_boxes[:, 2] - all_boxes[:, 0]) * size[0] < MAX_UPRIGHT_ASPECT * figures[:, 2]
    is_walking = np.array([frame.is_walking(box) for frame, boxes in labelled_frames for box in boxes], bool)
    is_height_reference = is_upright & is_walking & is_clear_of_border(all_boxes)
    if is_height_reference.sum() >= MIN_FIGURE_COUNT:
        perspective = fit_perspective(figures[is_height_reference], PERSON_ASPECT, size)
        is_upright &= has_expected_height(perspective, figures, tolerance_scale=np.where(is_walking, 2, 1))
    else:
        is_upright &= is_walking
    upright_masks = np.split(is_upright, np.cumsum([len(boxes) for _, boxes in labelled_frames]))
    for (frame, boxes), upright_mask in zip(labelled_frames, upright_masks, strict=False):
        frame.labelled_boxes = boxes[upright_mask]
        frame.uncertain_boxes = np.concatenate([frame.uncertain_boxes, boxes[~upright_mask]])
