"""Tracking accuracy compared with the peers, and agreement of the zone and line rules with ground truth."""

import tempfile
from pathlib import Path

import numpy as np

from stillwatch.model.loader import load_model
from stillwatch.video.files import open_clip
from stillwatch.vision.settings import WatchSettings
from stillwatch.vision.tracking.track import Track
from stillwatch_trainer.behaviour.fitter import replay_tracks
from stillwatch_trainer.behaviour.segments import TrackedClip
from stillwatch_trainer.evaluation.boxes import get_frame_boxes, read_boxes
from stillwatch_trainer.evaluation.evaluate import get_sidecar_path
from stillwatch_trainer.evaluation.tracks import TrackingMetrics
from stillwatch_trainer.fit import fit_model
from tests.benchmarks.common import get_model_cache, print_table
from tests.benchmarks.peers import run_peer_job, track_with_peer
from tests.helpers.footage import list_clips, run_pipeline

LAYOUT = {
    "zones": {
        "crossing": {"points": [[0.35, 0.35], [0.7, 0.35], [0.7, 0.6], [0.35, 0.6]]},
        "left": {"points": [[0.05, 0.3], [0.3, 0.3], [0.3, 0.6], [0.05, 0.6]], "allowed": "left"},
        "near": {"points": [[0.55, 0.62], [0.95, 0.62], [0.95, 0.95], [0.55, 0.95]]},
    },
    "lines": {"west": {"points": [[0.25, 0.25], [0.25, 0.7]]}, "east": {"points": [[0.75, 0.25], [0.75, 0.9]]}},
    "kinds": {"loitering": {"after_s": 6}},
}
RULE_KINDS = "zone_entered", "loitering", "line_crossed", "opposing_flow"


def _score_tracks(scene, pipeline_name, track_rows):
    """Return the table row for `track_rows` on `scene`, after checking its metrics against TrackEval."""
    [path] = list_clips(scene, "test")
    ground_truth = read_boxes(get_sidecar_path(path, ".boxes.txt"))
    metrics = TrackingMetrics()
    metrics.add_clip(ground_truth, track_rows, open_clip(path).rate_fps)
    scores = metrics.mota, metrics.idf1, metrics.hota
    expected_scores = run_peer_job("score", ground_truth_rows=ground_truth.tolist(), track_rows=track_rows.tolist())
    assert np.allclose(scores, expected_scores, atol=1e-3), f"MOTA, IDF1, HOTA {scores} != TrackEval {expected_scores}"
    return scene, pipeline_name, *scores, metrics.success_rate


def _score_stillwatch(scene, pipeline_name, **fit_options):
    if fit_options:
        with tempfile.TemporaryDirectory() as directory:
            fit_model(list_clips(scene, "train"), Path(directory, "model"), **fit_options)
            model = load_model(Path(directory, "model"))
    else:
        model = get_model_cache()(scene)
    return _score_tracks(scene, pipeline_name, run_pipeline(model, open_clip(list_clips(scene, "test")[0])).boxes)


def report_tracking():
    rows = [_score_stillwatch("pets-s2l1", "stillwatch")]
    for detector_name in ("mog2", "hog"):
        _, track_rows = track_with_peer(list_clips("pets-s2l1", "test")[0], detector_name)
        rows.append(_score_tracks("pets-s2l1", f"{detector_name} + ByteTrack", track_rows))
    scene = "tud-stadtmitte"
    rows.append(_score_stillwatch(scene, "stillwatch, fitted on this clip"))
    box_paths = [get_sidecar_path(list_clips(scene, "test")[0], ".boxes.txt")]
    rows.append(_score_stillwatch(scene, "stillwatch --boxes, fitted on this clip and its boxes", boxes=box_paths))
    print_table("Tracking", ("scene", "pipeline", "MOTA", "IDF1", "HOTA", "success rate"), rows)


def _get_rule_key(event):
    return event.kind, event.detail.get("line") or event.zones, event.detail.get("direction")


def _replay_ground_truth(model, path):
    """Return the events that the rules of `model` raise on the ground-truth boxes of `path`, a clip at 7 fps."""
    ground_truth = read_boxes(get_sidecar_path(path, ".boxes.txt"))
    people_model = model.manifest.people
    scale = people_model.size[0] / model.manifest.picture[0]
    frames = []
    for frame_number in range(1, int(ground_truth[-1, 0]) + 1):
        tracks = [
            Track(int(track_id), (left + width / 2) * scale, (top + height) * scale, height * scale)
            for _, track_id, left, top, width, height in get_frame_boxes(ground_truth, frame_number)
        ]
        frames.append(((frame_number - 1) / 7, tracks))
    return replay_tracks(
        TrackedClip(frames),
        model.manifest.behaviour,
        lambda features: np.zeros((len(features), 4)),
        people_model,
        WatchSettings(**LAYOUT),
    )


def count_rule_matches(model):
    """Return the numbers of rule events on pets-s2l1: from the tracker, from ground truth, and matched within 1 s."""
    [path] = list_clips("pets-s2l1", "test")
    output = run_pipeline(model, open_clip(path), **LAYOUT)
    events = [event for event in output.start_events if event.kind in RULE_KINDS]
    expected_events = [event for event in _replay_ground_truth(model, path) if event.kind in RULE_KINDS]
    unmatched_events = list(expected_events)
    for event in events:
        for index, candidate in enumerate(unmatched_events):
            if _get_rule_key(candidate) == _get_rule_key(event) and abs(candidate.raised_s - event.raised_s) <= 1:
                del unmatched_events[index]
                break
    return len(events), len(expected_events), len(expected_events) - len(unmatched_events)


def report_rule_agreement():
    event_count, expected_count, match_count = count_rule_matches(get_model_cache()("pets-s2l1"))
    header = "from tracker", "from ground truth", "matched", "precision", "recall"
    row = event_count, expected_count, match_count, match_count / event_count, match_count / expected_count
    print_table("Zone and line events on pets-s2l1", header, [row])
