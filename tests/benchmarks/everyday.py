"""Events on the everyday cameras with a detector and no model, compared with a small neural detector alone.

The variants repeat each clip's last frame for 8 s with added noise, since the staged falls end soon after the impact.
"""

import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np

from stillwatch.video.files import open_clip
from stillwatch.vision.events import Event
from stillwatch_trainer.detector.contract import COCO_CLASSES_BY_GROUP
from stillwatch_trainer.evaluation.evaluate import EvaluationResults, ReplayOutput, get_sidecar_path
from stillwatch_trainer.evaluation.labels import read_labels
from tests.benchmarks.common import format_event_counts, map_in_parallel, measure_replay, print_table
from tests.benchmarks.peers import YOLOX_PATH, track_with_yolox
from tests.helpers.clips import transcode
from tests.helpers.everyday import CLIPS, FULL_FRAME_ZONES, repeat_last_frame
from tests.helpers.tracks import open_mirrored

PEER_THRESHOLD = 0.5
PEER_TIMEOUT_S = 8
LAYOUT = {"zones": FULL_FRAME_ZONES, "lines": {"center": {"points": [[0.5, 0], [0.5, 1]]}}}


def _replay_extended_clip(path, source="nanodet", open_frames=open_clip, layout=LAYOUT, **options):
    return measure_replay(source, repeat_last_frame(open_frames(path)), **layout, **options)


def _replay_original_clip(path):
    return measure_replay("nanodet", open_clip(path), **LAYOUT)


def _replay_peer(path):
    """Return the same values as `measure_replay`, for YOLOX-nano.

    A group's visit starts at two consecutive detections, and ends after `PEER_TIMEOUT_S` without any.
    """
    peer_result = track_with_yolox(path, open_clip(path))
    output = ReplayOutput(duration_s=max(peer_result.times_s.values()))
    last_detection_s = defaultdict(lambda: -99.0)
    previous_groups = set()
    for frame_number, scores in peer_result.class_scores.items():
        time_s = peer_result.times_s[frame_number]
        groups = {
            group
            for group in list(COCO_CLASSES_BY_GROUP)[:3]
            if max(scores[class_ids[1]] for class_ids in COCO_CLASSES_BY_GROUP[group].values()) > PEER_THRESHOLD
        }
        for group in groups & previous_groups:
            if time_s - last_detection_s[group] > PEER_TIMEOUT_S:
                output.start_events.append(Event(f"{group}_seen", time_s, time_s))
            last_detection_s[group] = time_s
        previous_groups = groups
    return output, len(peer_result.class_scores), peer_result.cpu_s


def _open_reencoded_clip(path):
    with tempfile.TemporaryDirectory() as directory:
        yield from open_clip(transcode(path, Path(directory, "clip.mp4"), options={"crf": "28", "preset": "veryfast"}))


def _run_replays(replays, path):
    return [replay(path) for replay in replays]


def _report_replays(title, replays, is_timed=False):
    """Print a row for each function in the dict `replays`. The functions are interleaved clip by clip."""
    outcomes = map_in_parallel(partial(_run_replays, list(replays.values())), CLIPS)
    rows = []
    for index, name in enumerate(replays):
        results = EvaluationResults()
        costs_by_camera = defaultdict(lambda: np.zeros(3))
        for path, outcome in zip(CLIPS, outcomes, strict=True):
            output, call_count, cpu_s = outcome[index]
            results.add_clip(output, read_labels(get_sidecar_path(path, ".events.csv")))
            costs_by_camera[path.parent.name] += call_count, cpu_s, output.duration_s
        metrics = results.event_metrics
        row = [
            name,
            *(
                format_event_counts(metrics[kind])
                for kind in ("person_seen", "vehicle_seen", "animal_seen", "person_fell")
            ),
            float(np.median(metrics["person_seen"].delays_s)),
            metrics["person_seen"].duplicate_count,
            metrics["view_changed"].false_positive_count,
        ]
        if is_timed:
            call_count, cpu_s, video_s = sum(costs_by_camera.values())
            max_load = max(cost[1] / cost[2] for cost in costs_by_camera.values())
            row += [60 * call_count / video_s, 1000 * cpu_s / video_s, 1000 * max_load]
        rows.append(row)
    header = ["found, false", "visits", "vehicles", "animals", "falls", "median delay s", "duplicates", "false views"]
    if is_timed:
        header += ["calls per minute", "CPU ms per second", "worst"]
    print_table(title, header, rows)


def report_cameras():
    replays = {"NanoDet": _replay_original_clip}
    if YOLOX_PATH:
        replays["YOLOX-nano with ByteTrack"] = _replay_peer
    _report_replays("Everyday cameras as recorded, with a zone and a line", replays, is_timed=True)


def report_camera_variants():
    variants = {
        "A zone and a line": {},
        "No zone or line": {"layout": {}},
        "Mirrored": {"open_frames": open_mirrored},
        "Re-encoded at CRF 28": {"open_frames": _open_reencoded_clip},
        "Sensitivity 0.8": {"sensitivity": 0.8},
        "Sensitivity 1.2": {"sensitivity": 1.2},
        "Responses 0.3 s late": {"delay_s": 0.3},
        "Responses 1.5 s late": {"delay_s": 1.5},
    }
    replays = {name: partial(_replay_extended_clip, **options) for name, options in variants.items()}
    _report_replays("Everyday cameras, last frame repeated", replays)


def report_cameras_with_detr():
    replays = {"DETR": partial(_replay_extended_clip, source="detr")}
    _report_replays("Everyday cameras, last frame repeated", replays, is_timed=True)
