"""Tracking with a detector and no model, against ground truth. `make accuracy ONLY=tracks` covers all scenes."""

import pytest

from stillwatch.model.detector import load_detector
from stillwatch.video.files import open_clip
from stillwatch_trainer.detector.convert import NANODET_REPOSITORY
from tests.helpers.detectors import get_default_detector
from tests.helpers.everyday import run_with_detector
from tests.helpers.tracks import CLIPS, needs_tracks, read_lines, score_tracks

pytestmark = needs_tracks

# Each entry is the minimum MOTA and crossing F1.
NANODET_BOUNDS = {"pets-s2l1": (0.78, 0.88), "corridor": (0.5, 0.7)}
DETR_BOUNDS = {"pets-s2l1": (0.75, 0.88), "corridor": (0.42, 0.55)}


@pytest.mark.parametrize("scene", NANODET_BOUNDS)
def test_people_are_tracked_and_counted_without_model(scene):
    detector = load_detector(get_default_detector())
    bounds = NANODET_BOUNDS if detector.manifest.source == NANODET_REPOSITORY else DETR_BOUNDS
    min_mota, min_crossing_f1 = bounds[scene]
    output = run_with_detector(detector, open_clip(CLIPS[scene]), lines=read_lines(scene))
    scores = score_tracks(scene, output.boxes, output.get_events("line_crossed"))
    assert scores.mota >= min_mota and scores.crossing_f1 >= min_crossing_f1
    assert not output.get_events("person_fell")
