"""`stillwatch-trainer fit`: fits a model to one camera, and writes the model directory."""

import logging
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from stillwatch.config.atomic import write_atomically
from stillwatch.config.site import Camera
from stillwatch.errors import StillwatchError
from stillwatch.model.detector import Detector
from stillwatch.model.loader import Model, load_model
from stillwatch.model.manifest import (
    BACKGROUND_FILENAME,
    MODEL_FILENAMES,
    MODEL_FORMAT,
    PEOPLE_SVM_FILENAME,
    PHOTO_FILENAME,
    PRIVACY_MASK_FILENAME,
    REFERENCE_VIEWS_FILENAME,
    REPORT_FILENAME,
    TRAINING_LABELS_FILENAME,
    TRAJECTORY_PCA_FILENAME,
    Manifest,
)
from stillwatch.model.planes import encode_planes
from stillwatch.model.runner import Runner
from stillwatch.video.files import open_clip
from stillwatch.vision.behaviour.classes import BehaviourModel
from stillwatch.vision.crowd.anomaly import CrowdModel
from stillwatch.vision.crowd.motion import MotionSettings
from stillwatch.vision.geometry import Points, Region
from stillwatch.vision.kernel import UInt8Array
from stillwatch.vision.settings import WatchSettings
from stillwatch.vision.tracking.people import PeopleModel
from stillwatch.vision.tracking.tuning import MIN_RATE_FPS
from stillwatch.vision.verdicts import EventVerdict
from stillwatch.vision.view.landmarks import THUMBNAIL_SIZE
from stillwatch.vision.view.tuning import CONFIRMATION_DELAY_S
from stillwatch_trainer.annotations import Annotations
from stillwatch_trainer.behaviour.fitter import fit_behaviour
from stillwatch_trainer.crowd.fitter import CHUNK_S, CrowdFitter
from stillwatch_trainer.crowd.traffic import is_busy
from stillwatch_trainer.errors import InsufficientDataError
from stillwatch_trainer.footage import Footage
from stillwatch_trainer.label_store import encode_training_labels
from stillwatch_trainer.pages.report import FitDiagnostics, render_report_page
from stillwatch_trainer.people.advice import build_advice
from stillwatch_trainer.people.bursts import BurstSelector
from stillwatch_trainer.people.fitter import fit_people
from stillwatch_trainer.people.pseudo_labeller import PseudoLabeller
from stillwatch_trainer.privacy import build_model_mask
from stillwatch_trainer.sampling import EvenSample
from stillwatch_trainer.verdicts.apply import apply_verdicts, describe_labels
from stillwatch_trainer.verdicts.labelled_runs import find_run_verdicts

log = logging.getLogger("stillwatch.fit")

MIN_FOOTAGE_S = 5.0
"""Minimum duration of footage. Less cannot be split into blocks of time for hold-out validation."""
REFERENCE_WIDTH_PX = 640
"""Maximum width of the reference image: large enough to draw zones on, and small enough to embed in the report."""
MIN_REFERENCE_FRAME_COUNT = 16
"""Minimum number of frames whose median is the reference image. The median removes moving people."""


@dataclass
class _FitResult:
    """Output of the fit's stages, which each fill in their own fields."""

    footage_s: float = 0.0
    crowd: CrowdModel | None = None
    people: PeopleModel | None = None
    behaviour: BehaviourModel | None = None
    background: UInt8Array | None = None
    files: dict[str, bytes] = field(default_factory=dict)
    unfitted_stages: dict[str, str] = field(default_factory=dict)
    """Cause and remedy for each stage that could not be fitted, by stage name."""
    advice: list[str] = field(default_factory=list)
    diagnostics: FitDiagnostics = field(default_factory=FitDiagnostics)


def fit_model(
    clips: Sequence[Path],
    output_directory: Path,
    fps: float | None = None,
    *,
    labels: Sequence[Path] = (),
    boxes: Sequence[Path] = (),
    detector: Detector | None = None,
    settings: WatchSettings | None = None,
    verdicts: Sequence[EventVerdict] = (),
    has_site_detector: bool = False,
) -> None:
    """Fit a model to `clips`, and replace `output_directory` atomically with the model and its report.

    `labels` are event label files. People are located by the MOTChallenge files `boxes` if there are any, otherwise by
    `detector`, and otherwise by background subtraction. `has_site_detector` tells the report that the camera will run
    with a detector, even if the fit has none.
    """
    settings = settings or WatchSettings()
    _check_replaceable(output_directory)
    rotation_deg = settings.rotate if isinstance(settings, Camera) else 0
    footage = Footage([open_clip(path, fps, rotation_deg) for path in clips])
    annotations = Annotations.read_files(footage, labels, boxes, settings.ignore)
    with write_atomically(output_directory) as staging_directory:
        labeller = PseudoLabeller(detector, Region(settings.ignore)) if detector and not boxes else None
        result = _fit_stages(footage, annotations, labeller)
        private_polygons = footage.locate_private_polygons(settings.privacy)
        _encode_images(result, footage, private_polygons)
        manifest = Manifest(
            picture=footage.size,
            rate_fps=footage.rate_fps,
            footage_s=round(result.footage_s, 1),
            ignore=settings.ignore,
            crowd=result.crowd,
            people=result.people,
            behaviour=result.behaviour,
            unwatched=result.unfitted_stages,
            advice=result.advice,
        )
        run_verdicts = find_run_verdicts(
            footage.clips,
            annotations.spans,
            partial(Runner, Model(manifest, result.files), settings, detector=detector),
        )
        manifest, result.diagnostics.verdict_outcomes = apply_verdicts(manifest, [*verdicts, *run_verdicts])
        result.diagnostics.verdict_outcomes += describe_labels(annotations.spans)
        result.diagnostics.has_detector = bool(detector) or has_site_detector
        manifest = manifest.model_copy(update={"probes": manifest.measure_probes()})
        MODEL_FORMAT.write(staging_directory, manifest, result.files)
        load_model(staging_directory)
        report = render_report_page(output_directory.resolve().name, manifest, result.diagnostics, private_polygons)
        (staging_directory / REPORT_FILENAME).write_text(report, "utf-8")
        if any(annotations.spans) or verdicts:
            training_labels = encode_training_labels(output_directory, clips, annotations.spans, fps)
            (staging_directory / TRAINING_LABELS_FILENAME).write_bytes(training_labels)
    for subject, reason in manifest.unwatched.items():
        # A detector finds people without a model, which then adds only these kinds.
        is_partly_watched = subject == "people" and result.diagnostics.has_detector
        description = "Running, meeting and bags" if is_partly_watched else subject.capitalize()
        log.warning("%s are not watched: %s.", description, reason)
    for line in (*manifest.advice, *result.diagnostics.verdict_outcomes):
        log.info("%s", line)
    log.info(
        "Wrote %s, from %.0f s of footage. Open %s to see the results of the fit.",
        output_directory,
        manifest.footage_s,
        output_directory / REPORT_FILENAME,
    )


def _encode_images(result: _FitResult, footage: Footage, private_polygons: Sequence[Points]) -> None:
    """Add every image of the scene to `result.files`, with 0 in all planes under `private_polygons`."""

    def blank_planes(planes: UInt8Array) -> UInt8Array:
        mask = build_model_mask(private_polygons, (planes.shape[2], planes.shape[1]), footage.size)
        return np.where(mask, np.uint8(0), planes)

    result.diagnostics.image = np.dstack(list(blank_planes(result.diagnostics.image.transpose(2, 0, 1))))
    result.files[PHOTO_FILENAME] = cv2.imencode(".jpg", result.diagnostics.image)[1].tobytes()
    result.files[REFERENCE_VIEWS_FILENAME] = encode_planes(blank_planes(np.array(footage.references)))
    if result.background is not None:
        result.files[BACKGROUND_FILENAME] = encode_planes(blank_planes(result.background))
    if private_polygons:
        privacy_mask = build_model_mask(private_polygons, THUMBNAIL_SIZE, footage.size)
        result.files[PRIVACY_MASK_FILENAME] = encode_planes([255 * privacy_mask])


def _fit_stages(footage: Footage, annotations: Annotations, labeller: PseudoLabeller | None) -> _FitResult:
    """Analyse `footage`, and fit each stage for which it has enough data."""
    width = min(footage.size[0], REFERENCE_WIDTH_PX)
    reference_size = width, round(width * footage.size[1] / footage.size[0])
    reference_images: EvenSample[UInt8Array] = EvenSample(MIN_REFERENCE_FRAME_COUNT)
    result = _FitResult()
    selector = BurstSelector(footage.size, Region(annotations.ignore), labeller)
    with tempfile.TemporaryFile() as spool_file:
        crowd_fitter = CrowdFitter(MotionSettings.from_image_size(footage.size), annotations.ignore, spool_file)
        for analysed_frame in footage.iter_analysed_frames("Analysing the footage"):
            result.footage_s += analysed_frame.view.elapsed_s or 0
            crowd_fitter.add_frame(analysed_frame.view, annotations.get_verdict(analysed_frame))
            selector.add_frame(analysed_frame, annotations.get_person_boxes(analysed_frame))
            if reference_images.should_add_next():
                reference_images.add_item(analysed_frame.view.frame.get_bgr(reference_size))
        if result.footage_s < MIN_FOOTAGE_S:
            raise StillwatchError(
                f"{result.footage_s:.1f} s of footage is too short to fit a model. "
                f"Give at least {MIN_FOOTAGE_S:.0f} s; some minutes are better."
            )
        is_crowded = None
        try:
            is_crowded = _fit_people_stage(result, selector, footage, annotations, labeller)
        except InsufficientDataError as error:
            result.unfitted_stages["people"] = str(error)
        try:
            _fit_crowd_stage(result, crowd_fitter, is_crowded)
        except InsufficientDataError as error:
            result.unfitted_stages["anomalies"] = str(error)
    result.diagnostics.image = np.median(reference_images.items, axis=0).astype(np.uint8)
    for path, excluded_s in footage.excluded_durations_s.items():
        if excluded_s > CONFIRMATION_DELAY_S:
            log.warning("%s: %.0f s were excluded, in which the view was moved, covered or blurred.", path, excluded_s)
    return result


def _fit_crowd_stage(result: _FitResult, crowd_fitter: CrowdFitter, is_crowded: bool | None) -> None:
    """Fit the crowd model into `result`. `is_crowded` is None if the people stage was not fitted."""
    result.crowd, files = crowd_fitter.fit(is_crowded)
    result.files |= files
    result.diagnostics.scores = crowd_fitter.compute_chunk_scores(result.crowd, files)
    if crowd_fitter.outlier_indices:
        outlier_duration_s = len(crowd_fitter.outlier_indices) * CHUNK_S
        result.advice.append(
            f"About {outlier_duration_s:.0f} s of far faster motion than the rest were excluded from the fit. "
            "If they are ordinary, label them `anomaly` and `no`, and fit with --labels."
        )
    if result.crowd.quiet:
        result.advice.append("This is a quiet view, so an anomaly takes three or more separate things moving at once.")


def _fit_people_stage(
    result: _FitResult,
    selector: BurstSelector,
    footage: Footage,
    annotations: Annotations,
    labeller: PseudoLabeller | None,
) -> bool:
    """Fit the people and behaviour models into `result`, and return True if the footage is crowded."""
    if footage.rate_fps < MIN_RATE_FPS:
        raise InsufficientDataError(
            f"the footage has too few frames a second to track them. Record at {MIN_RATE_FPS:g} or more"
        )
    bursts = selector.finish_bursts()
    ignored_region = Region(annotations.ignore)
    if labeller:
        labeller.label_frames([frame for burst in bursts for frame in burst.frames], footage)
    log.info("Fitting the person detector.")
    people = fit_people(bursts, selector.size, ignored_region)
    if any(annotations.spans):
        tracked_clips = annotations.track_labelled_clips(footage, people.create_tracker)
    else:
        tracked_clips = people.tracks
    result.behaviour, result.files[TRAJECTORY_PCA_FILENAME] = fit_behaviour(tracked_clips, people.model)
    result.people = people.model
    result.diagnostics.samples = people.samples
    result.diagnostics.tracks = people.tracks
    result.advice += build_advice(people.tracks, people.model, ignored_region)
    result.files[PEOPLE_SVM_FILENAME] = people.svm
    result.background = people.background
    person_counts = [len(tracks) for tracked_clip in people.tracks for _, tracks in tracked_clip.frames]
    return is_busy(person_counts, 1 / footage.rate_fps)


def _check_replaceable(output_directory: Path) -> None:
    """Raise `StillwatchError` if replacing `output_directory` would delete anything but an earlier model."""
    if not output_directory.exists():
        return
    if not output_directory.is_dir():
        raise StillwatchError(f"{output_directory} is a file. Give --out a new directory, or an earlier model's.")
    for path in output_directory.iterdir():
        if path.name not in (*MODEL_FILENAMES, ".DS_Store"):
            raise StillwatchError(
                f"{output_directory} contains {path.name}, which is not part of a model. Give --out a new directory."
            )
