"""False positives of the everyday cameras after each is fitted on its own footage."""

import os
import tempfile
from collections import Counter
from itertools import groupby
from pathlib import Path

from stillwatch.model.loader import load_model
from stillwatch.video.files import open_clip
from stillwatch_trainer.evaluation.evaluate import EvaluationResults, get_sidecar_path
from stillwatch_trainer.evaluation.labels import read_labels
from stillwatch_trainer.fit import fit_model
from tests.benchmarks.common import SHORT_OBJECT_DELAY_SETTINGS, load_default_detector, map_in_parallel, print_table
from tests.benchmarks.scenes import sum_metrics
from tests.helpers.clips import transcode
from tests.helpers.everyday import CLIPS, run_with_detector

CLIPS_BY_CAMERA = {name: list(paths) for name, paths in groupby(CLIPS, lambda path: path.parent.name)}
KINDS = "anomaly", "view_changed", "object_left", "person_runs", "person_fell"
MIN_SPLIT_DURATION_S = 59.0
"""Minimum duration of a clip that is also fitted on its first half and evaluated on its second half."""


def list_camera_clips(camera):
    """Return the clips of `camera` that have its most common image size. The others show a different view."""
    sizes = {path: next(iter(open_clip(path))).frame.size for path in CLIPS_BY_CAMERA[camera]}
    [(most_common_size, _)] = Counter(sizes.values()).most_common(1)
    return [path for path, size in sizes.items() if size == most_common_size]


def load_or_fit_model(paths, name, has_detector):
    """Return the model `name` from STILLWATCH_MODELS, fitting it on `paths` if it is not cached there."""
    directory = Path(os.environ["STILLWATCH_MODELS"], f"{name}-{'detector' if has_detector else 'train'}")
    if not directory.exists():
        fit_model(paths, directory, detector=load_default_detector() if has_detector else None)
    return load_model(directory)


def _evaluate_camera(job):
    """Return the results on the training clips and on held-out second halves, and whether people were fitted."""
    camera, has_detector = job
    paths = list_camera_clips(camera)
    training_results = EvaluationResults()
    held_out_results = EvaluationResults()
    model = load_or_fit_model(paths, camera, has_detector)
    detector = load_default_detector() if has_detector else None
    for path in paths:
        output = run_with_detector(detector, open_clip(path), model, **SHORT_OBJECT_DELAY_SETTINGS)
        spans = read_labels(get_sidecar_path(path, ".events.csv"))
        training_results.add_clip(output, spans)
        if output.duration_s >= MIN_SPLIT_DURATION_S:
            split_index = round(output.duration_s * open_clip(path).rate_fps / 2)
            with tempfile.TemporaryDirectory() as directory:
                first_half_path = transcode(
                    path,
                    Path(directory, "first.mp4"),
                    frame_filter=lambda index, limit=split_index: index < limit,
                    options={"crf": "16", "preset": "veryfast"},
                )
                first_half_model = load_or_fit_model([first_half_path], f"{camera}-{path.stem}-half", has_detector)
            held_out_frames = (frame for frame in open_clip(path) if frame.number > split_index)
            output = run_with_detector(detector, held_out_frames, first_half_model, **SHORT_OBJECT_DELAY_SETTINGS)
            held_out_results.add_clip(output, spans)
    return training_results, held_out_results, bool(model.manifest.people)


def _format_false_positives(metrics_by_camera, kind):
    counts = {camera: metrics[kind].false_positive_count for camera, metrics in metrics_by_camera.items()}
    return ", ".join(f"{count} in {camera}" for camera, count in counts.items() if count) or "0"


def report_fitted_cameras():
    rows = []
    for has_detector in (True, False):
        outcomes = map_in_parallel(_evaluate_camera, [(camera, has_detector) for camera in CLIPS_BY_CAMERA])
        training_results, held_out_results, people_model_flags = zip(*outcomes, strict=True)
        for is_held_out, camera_results in ((False, training_results), (True, held_out_results)):
            metrics_by_camera = {
                camera: results.event_metrics
                for camera, results in zip(CLIPS_BY_CAMERA, camera_results, strict=True)
                if results.event_metrics
            }
            visit_metrics = sum_metrics(metrics["person_seen"] for metrics in metrics_by_camera.values())
            rows.append(
                (
                    "yes" if has_detector else "no",
                    "held-out second half" if is_held_out else "training clips",
                    len(metrics_by_camera),
                    "-" if is_held_out else sum(people_model_flags),
                    "-" if is_held_out else f"{visit_metrics.detected_count}/{visit_metrics.span_count}",
                    visit_metrics.false_positive_count,
                    *(_format_false_positives(metrics_by_camera, kind) for kind in KINDS),
                )
            )
    header = "detector", "footage", "cameras", "people fitted", "visits", "false visits"
    print_table("Everyday cameras, fitted on their own footage", (*header, *(f"false {kind}" for kind in KINDS)), rows)
