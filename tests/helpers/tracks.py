"""Scenes with ground-truth person boxes, and scoring of tracks and line crossings against them."""

import csv
from typing import NamedTuple

import cv2
import pytest

from stillwatch.config.site import select_camera
from stillwatch.video.files import open_clip
from stillwatch_trainer.evaluation.boxes import read_boxes
from stillwatch_trainer.evaluation.evaluate import get_sidecar_path
from stillwatch_trainer.evaluation.tracks import TrackingMetrics
from tests.helpers import footage
from tests.helpers.disturbances import transform_frames

CLIPS = {path.parent.name: path for path in sorted(footage.ROOT.with_name("tracks").glob("*/*.mp4"))}
needs_tracks = pytest.mark.skipif(
    not CLIPS, reason="no scenes with ground-truth boxes in the research footage's parent directory"
)
CROSSING_TOLERANCE_S = 2.0


class TrackScores(NamedTuple):
    mota: float
    idf1: float
    crossing_f1: float


def open_mirrored(path):
    return transform_frames(open_clip(path), lambda bgr, _: cv2.flip(bgr, 1))


def read_lines(scene, is_mirrored=False):
    """Return the scene's lines as settings. Mirroring swaps each line's ends, so that directions keep their names."""
    site, camera_name = select_camera(get_sidecar_path(CLIPS[scene], ".site.yaml"), "camera")
    return {
        name: {"points": [(1 - x, y) for x, y in reversed(line.points)] if is_mirrored else line.points}
        for name, line in site.cameras[camera_name].lines.items()
    }


def score_tracks(scene, boxes, crossings, is_mirrored=False):
    """Score MOTChallenge rows `boxes` and the `line_crossed` events `crossings` against the ground truth."""
    path = CLIPS[scene]
    clip = open_clip(path)
    true_boxes = read_boxes(get_sidecar_path(path, ".boxes.txt"))
    if is_mirrored:
        true_boxes[:, 2] = next(iter(clip)).frame.size[0] - true_boxes[:, 2] - true_boxes[:, 4]
    metrics = TrackingMetrics()
    metrics.add_clip(true_boxes, boxes, clip.rate_fps)
    crossing_f1 = _compute_crossing_f1(get_sidecar_path(path, ".crossings.csv"), crossings)
    return TrackScores(mota=metrics.mota, idf1=metrics.idf1, crossing_f1=crossing_f1)


def _compute_crossing_f1(ground_truth_path, events):
    with ground_truth_path.open() as file:
        unmatched_rows = list(csv.DictReader(file))
    true_count = len(unmatched_rows)
    for event in sorted(events, key=lambda event: event.start_s):
        for row in unmatched_rows:
            has_same_line_and_direction = (row["line"], row["direction"]) == (
                event.detail["line"],
                event.detail["direction"],
            )
            if has_same_line_and_direction and abs(float(row["time_s"]) - event.start_s) <= CROSSING_TOLERANCE_S:
                unmatched_rows.remove(row)
                break
    return 2 * (true_count - len(unmatched_rows)) / (true_count + len(events))
