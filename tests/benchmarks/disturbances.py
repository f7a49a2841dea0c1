"""Events and tracks under each simulated disturbance, compared with a basic motion alarm."""

from collections import Counter
from functools import cache

import cv2
import numpy as np

from stillwatch.video.files import open_clip
from stillwatch.vision.sampler import FrameSampler
from stillwatch_trainer.evaluation.boxes import read_boxes
from stillwatch_trainer.evaluation.evaluate import EvaluationResults, get_sidecar_path
from stillwatch_trainer.evaluation.labels import read_labels
from stillwatch_trainer.evaluation.tracks import TrackingMetrics
from tests.benchmarks.common import (
    SHORT_OBJECT_DELAY_SETTINGS,
    get_model_cache,
    load_default_detector,
    map_in_parallel,
    print_table,
)
from tests.helpers.disturbances import DISTURBANCES, simulate_tampering
from tests.helpers.everyday import run_with_detector
from tests.helpers.footage import list_clips, run_pipeline

ESCAPE_SCENES = ("umn-lawn", "umn-indoor")
EVALUATED_SCENES = (*ESCAPE_SCENES, "caviar-shop", "pets-s2l1", "intel-room")
MOTA_DISTURBANCES = ("lamp", "spotlight", "infrared", "exposure", "cloud", "shake")
"""Disturbances under which MOTA on pets-s2l1 is reported."""
TAMPERING_START_S = {
    "umn-lawn": 2,
    "umn-indoor": 1,
    "pets-s2l1": 10,
    "caviar-shop": 5,
    "aboda-hall": 35,
    "pets2006-station": 30,
    "swaying-tree": 3,
}
"""Start time of the tampering in each scene's longest clip."""
TAMPERING_DURATION_S = 11
TAMPERING_REASONS = "moved", "covered", "blurred", "frozen"


@cache
def load_sampled_frames(path):
    """Return the frames of `path` that are analysed at 10 fps."""
    sampler = FrameSampler(10)
    return [frame for frame in open_clip(path) if sampler.accept_frame(frame.time_s)]


class MotionAlarm:
    """MOG2 baseline that counts an alarm when the foreground fraction exceeds `threshold`, after 2 s below it."""

    def __init__(self, threshold=np.inf):
        self.threshold = threshold
        self.max_fraction = 0
        self.alarm_count = 0

    def monitor_frames(self, decoded_frames):
        """Yield `decoded_frames` unchanged, updating `max_fraction` and `alarm_count`."""
        subtractor = cv2.createBackgroundSubtractorMOG2()
        last_trigger_s = -np.inf
        for decoded_frame in decoded_frames:
            foreground_fraction = (subtractor.apply(decoded_frame.frame.get_luma((160, 120))) == 255).mean()
            if decoded_frame.time_s > 2:
                self.max_fraction = max(self.max_fraction, foreground_fraction)
                if foreground_fraction > self.threshold:
                    if decoded_frame.time_s - last_trigger_s > 2:
                        self.alarm_count += 1
                    last_trigger_s = decoded_frame.time_s
            yield decoded_frame


@cache
def _calibrate_alarm_threshold(path):
    """Return 1.05 times the maximum foreground fraction of the undisturbed clip `path`."""
    alarm = MotionAlarm()
    list(alarm.monitor_frames(load_sampled_frames(path)))
    return 1.05 * alarm.max_fraction


def _evaluate_disturbance(job):
    """Return the table row of one disturbance at one strength, over `EVALUATED_SCENES`."""
    name, strength, has_detector = job
    false_positive_counts = Counter()
    detected_count = 0
    alarm_count = 0
    mota = "-"
    for scene in EVALUATED_SCENES:
        results = EvaluationResults()
        model = get_model_cache()(scene)
        for path in list_clips(scene, "test"):
            alarm = MotionAlarm(_calibrate_alarm_threshold(path))
            frames = alarm.monitor_frames(DISTURBANCES[name](load_sampled_frames(path), strength))
            detector = load_default_detector() if has_detector else None
            output = run_with_detector(detector, frames, model, **SHORT_OBJECT_DELAY_SETTINGS)
            results.add_clip(output, read_labels(get_sidecar_path(path, ".events.csv")))
            alarm_count += alarm.alarm_count
            if scene == "pets-s2l1" and name in MOTA_DISTURBANCES:
                tracking_metrics = TrackingMetrics()
                tracking_metrics.add_clip(read_boxes(get_sidecar_path(path, ".boxes.txt")), output.boxes, 7)
                mota = tracking_metrics.mota
        for kind, metrics in results.event_metrics.items():
            if metrics.false_positive_count:
                false_positive_counts[f"{kind} in {scene}"] += metrics.false_positive_count
        detected_count += sum(delay_s <= 2 for delay_s in results.event_metrics["anomaly"].delays_s)
    details = ", ".join(f"{count} {description}" for description, count in false_positive_counts.items())
    return name, strength, false_positive_counts.total(), alarm_count, detected_count, mota, details


def report_disturbances(names=DISTURBANCES, has_detector=True):
    jobs = [(name, strength, has_detector) for name in names for strength in (1, 2)]
    rows = map_in_parallel(_evaluate_disturbance, jobs)
    rows.append(("all", "", *(sum(row[column] for row in rows) for column in (2, 3, 4)), "", ""))
    header = "disturbance", "strength", "false events", "MOG2 alarms", "of 6 escapes in 2 s", "pets MOTA", "details"
    title = f"Disturbances over {', '.join(EVALUATED_SCENES)}, {'with' if has_detector else 'without'} the detector"
    print_table(title, header, rows)


def report_disturbances_without_detector():
    report_disturbances(has_detector=False)


def _evaluate_tampering(scene):
    """Return the table row of `scene`: the events raised during each type of tampering, with their delays."""
    start_s = TAMPERING_START_S[scene]
    end_s = start_s + TAMPERING_DURATION_S
    decoded_frames = max(map(load_sampled_frames, list_clips(scene, "test")), key=len)
    row = [scene]
    for reason in TAMPERING_REASONS:
        output = run_pipeline(get_model_cache()(scene), simulate_tampering(decoded_frames, reason, start_s, end_s))
        events = [event for event in output.start_events if start_s + 0.2 < event.raised_s < end_s]
        row.append(
            ", ".join(f"{event.detail.get('reason', event.kind)} {event.raised_s - start_s:.1f}" for event in events)
        )
    return row


def report_tampering():
    rows = map_in_parallel(_evaluate_tampering, TAMPERING_START_S)
    print_table("Events during tampering, with their delays in s", ("scene", *TAMPERING_REASONS), rows)
