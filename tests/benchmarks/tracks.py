"""Tracking and line-crossing accuracy on the scenes with ground truth, compared with YOLOX-nano and ByteTrack."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from stillwatch.model.loader import load_model
from stillwatch.video.files import open_clip
from stillwatch.vision.behaviour.analyser import BehaviourAnalyser
from stillwatch.vision.geometry import Region
from stillwatch.vision.settings import WatchSettings
from stillwatch.vision.tracking.people import TrackingResult
from stillwatch.vision.tracking.track import Track
from stillwatch_trainer.evaluation.boxes import get_frame_boxes
from stillwatch_trainer.fit import fit_model
from tests.benchmarks.common import load_named_detector, measure_replay, print_table
from tests.benchmarks.peers import YOLOX_PATH, track_with_yolox
from tests.helpers.tracks import CLIPS, open_mirrored, read_lines, score_tracks


def _replay_scene(scene, source="nanodet", is_mirrored=False, is_fitted=False, **options):
    """Return the scene's scores, the number of falls, and the seconds of CPU and of video."""
    path = CLIPS[scene]
    model = None
    if is_fitted:
        with tempfile.TemporaryDirectory() as directory:
            fit_model([path], Path(directory, "model"), detector=load_named_detector(source))
            model = load_model(Path(directory, "model"))
    frames = open_mirrored(path) if is_mirrored else open_clip(path)
    output, _, cpu_s = measure_replay(source, frames, model=model, lines=read_lines(scene, is_mirrored), **options)
    scores = score_tracks(scene, output.boxes, output.get_events("line_crossed"), is_mirrored)
    return *scores, len(output.get_events("person_fell")), cpu_s, output.duration_s


def _replay_peer(scene):
    """Return the same values as `_replay_scene`, for YOLOX-nano with ByteTrack.

    The peer's boxes are extrapolated between its analysed frames, as stillwatch's are, and use the same line rule.
    """
    peer_result = track_with_yolox(CLIPS[scene], open_clip(CLIPS[scene]))
    settings = WatchSettings(lines=read_lines(scene))
    analyser = BehaviourAnalyser(None, settings, Region([]))
    tracks = {}
    last_update_s = 0.0
    rows = []
    crossings = []
    for frame_number, time_s in peer_result.times_s.items():
        if frame_number in peer_result.class_scores:
            previous_tracks = tracks
            tracks = {}
            for _, track_id, left, top, width, height in get_frame_boxes(peer_result.rows, frame_number).tolist():
                track = Track(int(track_id), left + width / 2, top + height, height, aspect=width / height)
                if previous_track := previous_tracks.get(track.id):
                    velocity = np.subtract(track.figure[:2], previous_track.figure[:2]) / (time_s - last_update_s)
                    track = track._replace(velocity=tuple(velocity))
                tracks[track.id] = track
            last_update_s = time_s
            events = analyser.update(TrackingResult(time_s, list(tracks.values()), size=peer_result.size), settings)
            crossings += [event for event in events if (event.kind, event.phase) == ("line_crossed", "start")]
        for track in tracks.values():
            left, top, right, bottom = track.predict_box(time_s - last_update_s)
            rows.append((frame_number, track.id, left, top, right - left, bottom - top))
    return *score_tracks(scene, np.array(rows), crossings), 0, peer_result.cpu_s, time_s


def _report_replays(title, replays):
    """Print a row for each function in the dict `replays`. The functions are interleaved scene by scene."""
    results = np.array([[replay(scene) for replay in replays.values()] for scene in CLIPS]).swapaxes(0, 1)
    rows = []
    for name, scene_results in zip(replays, results, strict=True):
        fall_count, cpu_s, video_s = scene_results[:, 3:].sum(axis=0)
        cells = [f"{mota:.2f}/{idf1:.2f}" for mota, idf1 in scene_results[:, :2]]
        rows.append((name, *cells, *scene_results[:, :3].mean(axis=0), int(fall_count), 1000 * cpu_s / video_s))
    print_table(title, ("MOTA/IDF1", *CLIPS, "MOTA", "IDF1", "crossing F1", "falls", "CPU ms per second"), rows)


def report_tracking():
    replays = {"NanoDet": _replay_scene}
    if YOLOX_PATH:
        replays["YOLOX-nano with ByteTrack"] = _replay_peer
    _report_replays("Tracks, with no model", replays)


def report_tracking_variants():
    variants = {
        "Mirrored": {"is_mirrored": True},
        "Responses 0.3 s late": {"delay_s": 0.3},
        "Fitted on the scene": {"is_fitted": True},
        "DETR": {"source": "detr"},
    }
    _report_replays(
        "Tracks, by variant", {name: partial(_replay_scene, **options) for name, options in variants.items()}
    )
