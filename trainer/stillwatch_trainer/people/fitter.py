"""Fitting of the people model to the retained bursts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np

from stillwatch.model.sessions import load_onnx_function
from stillwatch.vision.background.model import Background
from stillwatch.vision.detection.hog_source import HogSource
from stillwatch.vision.detection.hog_svm import HogSvm, extract_linear_weights
from stillwatch.vision.detection.perspective import Perspective
from stillwatch.vision.geometry import (
    ERASURE_EXTENT,
    PERSON_ASPECT,
    SILHOUETTE_EXTENT,
    Region,
    Size,
    compute_figure_box,
    compute_iou,
)
from stillwatch.vision.kernel import Array, UInt8Array
from stillwatch.vision.tracking.people import PeopleModel, PeopleTracker
from stillwatch_trainer.behaviour.segments import TrackedClip
from stillwatch_trainer.errors import InsufficientDataError
from stillwatch_trainer.people.background import BACKGROUND_SAMPLE_COUNT, estimate_background
from stillwatch_trainer.people.bursts import Burst, halve_size
from stillwatch_trainer.people.copy_paste import CopyPasteAugmenter, Cutout, extract_cutout
from stillwatch_trainer.people.examples import (
    FrameExamples,
    compute_occlusion_fractions,
    concatenate_figures,
    iter_label_examples,
    iter_track_examples,
    iter_walk_examples,
)
from stillwatch_trainer.people.perspective import fit_perspective, has_expected_height
from stillwatch_trainer.people.retained_frame import sample_frames
from stillwatch_trainer.people.samples import Sample, select_samples
from stillwatch_trainer.people.training_images import TrainingImage, fit_svm

MIN_EXAMPLE_COUNT = 30
"""Minimum number of unlabelled examples: three seconds of one walker."""
MIN_LABELLED_EXAMPLE_COUNT = 4
"""Minimum number of labelled examples. It is far lower, since they are certain to be people."""
MIN_WALKER_BLOB_FRACTION = 0.015
"""Minimum fraction of blobs that are in walks. Foliage alone gives a few in 1000, and real walkers 0.05 or more."""
SUFFICIENT_EXAMPLE_COUNT = 300
"""Number of examples from which `MIN_WALKER_BLOB_FRACTION` does not apply."""
MIN_WORKING_HEIGHT_PX = 30
"""Height that nearly all people must retain when the image is halved: four pixels per HOG cell."""
MIN_SIDE_PX = 48
"""Minimum shorter side of the working image, which leaves a margin around even a person who fills it."""
MIN_SIDE_WITH_DETECTOR_PX = 120
"""`MIN_SIDE_PX` for a camera with a detector, which also tracks animals and people more distant than in the footage."""
MAX_REAL_IMAGE_COUNT = 250
"""Maximum number of training images from the footage, whose consecutive frames are near duplicates."""
TARGET_PASTED_PERSON_COUNT = 2000
"""Number of pasted people after which augmentation stops. More do not improve accuracy."""
MAX_PASTED_IMAGE_COUNT = 700
SAME_PERSON_IOU = 0.35
"""Intersection over union above which a HOG-SVM track and a detector's track are the same person."""
TOO_FEW_WALKERS_MESSAGE = (
    "the footage shows too few people walking alone. Fit with --detector, or add a two-minute walk test"
)
TOO_FEW_LABELLED_MESSAGE = (
    "the footage shows too few people walking, whole and upright. Add footage in which someone does"
)


@dataclass(frozen=True)
class PeopleFitResult:
    """A fitted people model, with its SVM as ONNX, its background, and the samples and tracks for the report."""

    model: PeopleModel
    svm: bytes
    background: UInt8Array
    ignored_region: Region
    samples: tuple[list[Sample], list[Sample]]
    tracks: list[TrackedClip] = field(default_factory=list)
    """Tracks of the people in the bursts, in the order of the bursts."""

    def create_tracker(self, background: UInt8Array | None = None) -> PeopleTracker:
        """Return a new tracker that uses the fitted SVM, and starts from `background` or else the fitted one."""
        if background is None:
            background = self.background
        weights = extract_linear_weights(load_onnx_function(self.svm))
        background_model = Background(background, self.model.perspective.typical)
        hog_source = HogSource(weights, self.model.size, self.model.perspective)
        return PeopleTracker(hog_source, background_model, self.ignored_region)


def fit_people(bursts: Sequence[Burst], retained_size: Size, ignored_region: Region) -> PeopleFitResult:
    """Fit the perspective and the HOG-SVM to `bursts`, whose frames have `retained_size`.

    The segments' backgrounds are resized in place to the working size. Raise `InsufficientDataError` if there are too
    few examples.
    """
    has_labels = any(frame.labelled_boxes is not None for burst in bursts for frame in burst.frames)
    iter_examples = iter_label_examples if has_labels else iter_walk_examples
    examples = list(iter_examples(bursts, retained_size, retained_size))
    blob_count = sum(len(frame.blobs) for burst in bursts for frame in burst.frames)
    min_walker_count = min(MIN_WALKER_BLOB_FRACTION * blob_count, SUFFICIENT_EXAMPLE_COUNT)
    if not has_labels and len(concatenate_figures(examples)) < min_walker_count:
        raise InsufficientDataError(TOO_FEW_WALKERS_MESSAGE)
    _check_example_count(examples)
    size = _choose_working_size(examples, retained_size)
    for segment in {burst.segment for burst in bursts}:
        segment.background = np.array(
            [cv2.resize(plane, size, interpolation=cv2.INTER_AREA) for plane in segment.background]
        )
    examples = list(iter_examples(bursts, retained_size, size))
    if has_labels:
        _remove_people_from_backgrounds(examples, size)
    result = _fit_examples(bursts, examples, size=size, retained_size=retained_size, ignored_region=ignored_region)
    if has_labels:
        _drop_unconfirmed_tracks(result, bursts)
        return result
    # Refit on the tracks, which include people that walks miss: stationary, in pairs, or of the ground's colour.
    examples = list(iter_track_examples(bursts, result.tracks))
    _remove_people_from_backgrounds(examples, size)
    _check_example_count(examples)
    return _fit_examples(bursts, examples, size=size, retained_size=retained_size, ignored_region=ignored_region)


def _drop_unconfirmed_tracks(result: PeopleFitResult, bursts: Sequence[Burst]) -> None:
    """Drop the tracks that never match a person confirmed by the detector, so that foliage cannot bias the speeds."""
    if not any(len(frame.tracked_boxes) for burst in bursts for frame in burst.frames):
        return
    frames = (frame for burst in bursts for frame in burst.frames)
    scale = np.tile(result.model.size, 2)
    for clip in result.tracks:
        confirmed_ids = {
            track.id
            for (_, tracks), frame in zip(clip.frames, frames, strict=False)
            for track in tracks
            if any(
                compute_iou(track.box, tuple(box)) > SAME_PERSON_IOU for box in (frame.tracked_boxes * scale).tolist()
            )
        }
        clip.frames[:] = [
            (time_s, [track for track in tracks if track.id in confirmed_ids]) for time_s, tracks in clip.frames
        ]


def _check_example_count(examples: Sequence[FrameExamples]) -> None:
    has_labels = any(example.frame.labelled_boxes is not None for example in examples)
    if len(concatenate_figures(examples)) < (MIN_LABELLED_EXAMPLE_COUNT if has_labels else MIN_EXAMPLE_COUNT):
        raise InsufficientDataError(TOO_FEW_LABELLED_MESSAGE if has_labels else TOO_FEW_WALKERS_MESSAGE)


def _choose_working_size(examples: list[FrameExamples], size: Size) -> Size:
    """Return `size` halved as often as the heights of the people and the minimum side allow."""
    figures = concatenate_figures(examples)
    is_inlier = has_expected_height(fit_perspective(figures, PERSON_ASPECT, size), figures)
    small_height_px = np.percentile(figures[is_inlier, 2], 10)
    # A partly occluded person must be detected from the visible part, which needs a higher resolution.
    occluded_count = sum(len(example.uncertain_people) - len(example.frame.uncertain_boxes) for example in examples)
    min_height_px = MIN_WORKING_HEIGHT_PX * (1 + occluded_count / (occluded_count + len(figures)))
    has_detector = any(len(example.frame.tracked_boxes) for example in examples)
    min_side_px = MIN_SIDE_WITH_DETECTOR_PX if has_detector else MIN_SIDE_PX
    max_downscale = min(small_height_px / min_height_px, min(size) / min_side_px)
    return halve_size(size, max(int(np.log2(max_downscale)), 0))


def _remove_people_from_backgrounds(examples: Sequence[FrameExamples], size: Size) -> None:
    """Re-estimate each segment's background with `examples` masked out, which removes stationary people."""
    for segment in {example.burst.segment for example in examples}:
        figures_by_frame = {
            example.frame: np.concatenate([example.people, example.uncertain_people])
            for example in examples
            if example.burst.segment is segment
        }
        if len(figures_by_frame) >= BACKGROUND_SAMPLE_COUNT / 2:
            frames = sample_frames(list(figures_by_frame), BACKGROUND_SAMPLE_COUNT)
            person_boxes = [
                [compute_figure_box(x, foot_y, height, ERASURE_EXTENT) for x, foot_y, height in figures_by_frame[frame]]
                for frame in frames
            ]
            segment.background = estimate_background(frames, size, person_boxes)


def _fit_examples(
    bursts: Sequence[Burst], examples: list[FrameExamples], *, size: Size, retained_size: Size, ignored_region: Region
) -> PeopleFitResult:
    """Fit the perspective and the SVM to `examples` at the working `size`, and track `bursts` with them."""
    labelled_boxes = [example.frame.labelled_boxes for example in examples if example.frame.labelled_boxes is not None]
    perspective = fit_perspective(concatenate_figures(examples), _estimate_aspect(labelled_boxes, size), size)
    examples = [example for example in examples if len(example.people) or example.frame.labelled_boxes is not None]
    real_images = [
        _build_real_image(example, perspective, size, scale=size[1] / retained_size[1])
        for example in examples[:: len(examples) // MAX_REAL_IMAGE_COUNT + 1]
    ]
    cutouts = _extract_isolated_cutouts(real_images)
    if not labelled_boxes and sum(len(image.people) for image in real_images) < MIN_EXAMPLE_COUNT:
        raise InsufficientDataError(TOO_FEW_WALKERS_MESSAGE)
    augmenter = CopyPasteAugmenter(cutouts, perspective, size)
    pasted_images = _generate_pasted_images(augmenter, bursts) if cutouts else []
    svm = fit_svm(real_images + pasted_images, perspective, size)
    hog_svm = HogSvm(perspective, size, *extract_linear_weights(load_onnx_function(svm)))
    commonest_segment = Counter(burst.segment for burst in bursts).most_common(1)[0][0]
    result = PeopleFitResult(
        model=PeopleModel(size=size, perspective=perspective),
        svm=svm,
        background=commonest_segment.background,
        ignored_region=ignored_region,
        samples=select_samples(real_images, pasted_images, hog_svm),
    )
    for previous_burst, burst in zip([None, *bursts], bursts, strict=False):
        if not previous_burst or not _is_contiguous(previous_burst, burst):
            tracker = result.create_tracker(burst.segment.background)
            result.tracks.append(TrackedClip([]))
        result.tracks[-1].frames += [tracker.update(frame.view)[:2] for frame in burst.frames]
    return result


def _estimate_aspect(boxes_by_frame: Sequence[Array], size: Size) -> float:
    """Return the ratio of width to height for track boxes, or `PERSON_ASPECT` if there are no labelled boxes."""
    box_sizes = np.concatenate([np.empty((0, 2)), *((boxes[:, 2:] - boxes[:, :2]) * size for boxes in boxes_by_frame)])
    aspects = np.clip(box_sizes[:, 0] / np.maximum(box_sizes[:, 1], 1), 0.2, 0.6)
    # All tracks have one aspect. The upper quartile is wide enough for a person in mid-stride.
    return float(np.percentile(aspects, 75)) if len(box_sizes) else PERSON_ASPECT


def _extract_isolated_cutouts(images: Sequence[TrainingImage]) -> list[Cutout]:
    """Return the cutouts of the people in `images` who overlap no other person."""
    cutouts = []
    for image in images:
        figures = np.concatenate([image.people, image.uncertain_people])
        overlap_fractions = compute_occlusion_fractions(figures, should_ignore_depth=True)[: len(image.people)]
        for figure in image.people[overlap_fractions == 0]:
            if cutout := extract_cutout(image.foreground, figure):
                cutouts.append(cutout)
    return cutouts


def _generate_pasted_images(augmenter: CopyPasteAugmenter, bursts: Sequence[Burst]) -> list[TrainingImage]:
    """Return augmented images that cycle through the backgrounds and gains of `bursts`."""
    images = []
    person_count = 0
    for index in range(MAX_PASTED_IMAGE_COUNT):
        burst = bursts[index % len(bursts)]
        gain = float(np.median([frame.view.gain for frame in burst.frames]))
        images.append(augmenter.generate_image(burst.segment.background, gain))
        person_count += len(images[-1].people)
        if person_count > TARGET_PASTED_PERSON_COUNT:
            break
    return images


def _is_contiguous(previous_burst: Burst, burst: Burst) -> bool:
    """Return True if `burst` starts in the same clip less than 1 s after `previous_burst` ends."""
    last_frame = previous_burst.frames[-1]
    first_frame = burst.frames[0]
    interval_s = first_frame.view.frame.time_s - last_frame.view.frame.time_s
    return last_frame.clip_index == first_frame.clip_index and interval_s < 1


def _build_real_image(example: FrameExamples, perspective: Perspective, size: Size, scale: float) -> TrainingImage:
    """Return the training image of `example` at `size`. `scale` converts retained pixels to working pixels."""
    frame = example.frame
    background_model = Background(example.burst.segment.background, perspective.typical)
    foreground = background_model.compute_foreground_from_planes(frame.get_planes(size), frame.view.gain)
    if frame.labelled_boxes is not None:
        return TrainingImage(foreground, example.people, example.uncertain_people)
    is_inlier = has_expected_height(perspective, example.people)
    people = example.people[is_inlier]
    exhaustive_regions = [compute_figure_box(x, foot_y, height, SILHOUETTE_EXTENT) for x, foot_y, height in people]
    for blob in frame.blobs:
        x, foot_y, height = np.multiply(blob.figure, scale)
        expected_height = perspective.predict_height(x, foot_y)
        # A vehicle's blob is wider than a group of people, and fills most of its box.
        is_vehicle = (
            blob.width * scale > 1.3 * expected_height
            and blob.area > 0.7 * blob.width * blob.height
            and height > 0.5 * expected_height
        )
        if is_vehicle:
            exhaustive_regions.append((blob.left * scale, foot_y - height, (blob.left + blob.width) * scale, foot_y))
    uncertain_people = np.concatenate([example.uncertain_people, example.people[~is_inlier]])
    return TrainingImage(foreground, people, uncertain_people, exhaustive_regions)
