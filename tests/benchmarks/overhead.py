"""Leave-one-out cross-validation of behaviour events on CAVIAR's ground-truth tracks."""

from dataclasses import replace
from functools import cache

import numpy as np

from stillwatch.model.sessions import load_onnx_function
from stillwatch.vision.behaviour.classes import Classifier
from stillwatch.vision.detection.perspective import Perspective
from stillwatch.vision.sampler import FrameSampler
from stillwatch.vision.settings import WatchSettings
from stillwatch.vision.tracking.people import PeopleModel
from stillwatch.vision.tracking.track import Track
from stillwatch_trainer.behaviour.fitter import fit_behaviour, replay_tracks
from stillwatch_trainer.behaviour.segments import TrackedClip
from stillwatch_trainer.evaluation.boxes import get_frame_boxes, read_boxes
from stillwatch_trainer.evaluation.events import EventMetrics
from stillwatch_trainer.evaluation.labels import read_labels
from tests.benchmarks.common import map_in_parallel, print_table
from tests.benchmarks.scenes import METRICS_HEADER, format_metrics, sum_metrics
from tests.helpers.footage import ROOT

IMAGE_SIZE = 384, 288
RATE_FPS = 25
KINDS = ("person_runs", "people_meet", "people_split")
SEQUENCE_NAMES = sorted(path.name.partition(".")[0] for path in ROOT.glob("caviar-tracks/*.boxes.txt"))


@cache
def _load_tracked_clip(name):
    """Return the tracks and labels of the sequence `name`.

    People have any orientation in an overhead view, so a box's center is the foot point and its diagonal the height.
    """
    boxes = read_boxes(ROOT / f"caviar-tracks/{name}.boxes.txt")
    sampler = FrameSampler(10)
    frames = []
    for frame_number in range(1, int(boxes[-1, 0]) + 1):
        time_s = (frame_number - 1) / RATE_FPS
        if sampler.accept_frame(time_s):
            tracks = [
                Track(int(track_id), left + width / 2, top + height / 2, np.hypot(width, height))
                for _, track_id, left, top, width, height in get_frame_boxes(boxes, frame_number)
            ]
            frames.append((time_s, tracks))
    return TrackedClip(frames, read_labels(ROOT / f"caviar-tracks/{name}.events.csv"))


def _fit_models(clips, has_labels):
    """Return the behaviour model, classifier and people model fitted on `clips`, with their labels if `has_labels`."""
    figures = np.array([track[1:4] for clip in clips for _, tracks in clip.frames for track in tracks])
    design_matrix = np.column_stack([np.ones(len(figures)), figures[:, :2]])
    at_origin, per_x, per_y = np.linalg.lstsq(design_matrix, figures[:, 2])[0]
    min_height, median_height = np.percentile(figures[:, 2], [5, 50])
    perspective = Perspective(
        at_origin=at_origin, per_x=per_x, per_y=per_y, least=min_height, typical=median_height, aspect=0.36
    )
    people_model = PeopleModel(size=IMAGE_SIZE, perspective=perspective)
    if not has_labels:
        clips = [replace(clip, spans=[]) for clip in clips]
    behaviour_model, projection = fit_behaviour(clips, people_model)
    return behaviour_model, Classifier(behaviour_model, load_onnx_function(projection)), people_model


def _evaluate_fold(job):
    """Return the metrics by kind for one held-out sequence."""
    test_name, has_labels = job
    test_clip = _load_tracked_clip(test_name)
    training_clips = [_load_tracked_clip(name) for name in SEQUENCE_NAMES if name != test_name]
    events = replay_tracks(test_clip, *_fit_models(training_clips, has_labels), WatchSettings())
    metrics_by_kind = {kind: EventMetrics() for kind in KINDS}
    for kind, metrics in metrics_by_kind.items():
        spans = [span for span in test_clip.spans if span.kind == kind]
        metrics.add_clip([event for event in events if event.kind == kind], spans, test_clip.frames[-1][0])
    return metrics_by_kind


def report_cross_validation():
    rows = []
    for has_labels in (False, True):
        folds = map_in_parallel(_evaluate_fold, [(name, has_labels) for name in SEQUENCE_NAMES])
        for kind in KINDS:
            metrics = sum_metrics(fold[kind] for fold in folds)
            rows.append((kind, "yes" if has_labels else "no", *format_metrics(metrics)))
    print_table("caviar-tracks, leave-one-out", ("kind", "labels", *METRICS_HEADER), rows)
