"""Burst selection, and the thread pools of a fit."""

import pytest

from stillwatch.video.files import open_clip
from stillwatch.vision.geometry import Region
from stillwatch_trainer.footage import Footage
from stillwatch_trainer.people import bursts
from stillwatch_trainer.people.pseudo_labeller import PseudoLabeller
from stillwatch_trainer.synthetic.crowds import create_milling_crowd
from stillwatch_trainer.synthetic.scene import Scene
from stillwatch_trainer.threads import read_ahead, run_in_parallel
from tests.helpers.clips import transcode
from tests.helpers.everyday import OracleDetector


def test_detector_requests_stop_after_sufficient_bursts_until_lighting_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(bursts, "SEGMENT_FRAME_COUNT", 100)
    monkeypatch.setattr(bursts, "SUFFICIENT_BURST_COUNT", 1)
    scene = Scene(15, create_milling_crowd(3, 15, seed=1))
    day_clip = scene.save(tmp_path / "day.mp4")
    dusk_clip = transcode(day_clip, tmp_path / "dusk.mp4", transform=lambda bgr: bgr // 3 * 2)
    footage = Footage([open_clip(path) for path in (day_clip, day_clip, dusk_clip, day_clip)])
    oracle = OracleDetector(scene)
    selector = bursts.BurstSelector(footage.size, Region([]), PseudoLabeller(oracle, Region([])))
    requested_clip_indices = set()
    for analysed_frame in footage.iter_analysed_frames("Analysing"):
        selector.add_frame(analysed_frame, None)
        if oracle.request_times_s:
            requested_clip_indices.add(analysed_frame.clip_index)
        oracle.request_times_s.clear()
    assert requested_clip_indices == {burst.frames[0].clip_index for burst in selector.finish_bursts()} == {0, 2}


def test_walker_bursts_are_counted_separately_per_lighting(tmp_path, monkeypatch):
    monkeypatch.setattr(bursts, "SEGMENT_FRAME_COUNT", 100)
    monkeypatch.setattr(bursts, "SUFFICIENT_BURST_COUNT", 2)
    scene = Scene(25, create_milling_crowd(3, 25, seed=1))
    day_clip = Scene(10, scene.actors).save(tmp_path / "day.mp4")
    dusk_clip = transcode(scene.save(tmp_path / "all.mp4"), tmp_path / "dusk.mp4", transform=lambda bgr: bgr // 3 * 2)
    footage = Footage([open_clip(day_clip), open_clip(dusk_clip)])
    selector = bursts.BurstSelector(footage.size, Region([]), PseudoLabeller(OracleDetector(scene), Region([])))
    for analysed_frame in footage.iter_analysed_frames("Analysing"):
        selector.add_frame(analysed_frame, None)
    assert [burst.frames[0].clip_index for burst in selector.finish_bursts()] == [0, 1, 1]


def test_read_ahead_preserves_order_and_propagates_exceptions():
    assert list(read_ahead(range(11))) == list(range(11))
    with pytest.raises(ZeroDivisionError):
        list(read_ahead(1 / number for number in (2, 1, 0)))


@pytest.mark.parametrize("failing_index", [0, 19])
def test_run_in_parallel_propagates_worker_exceptions(failing_index):
    with pytest.raises(ZeroDivisionError):
        run_in_parallel(lambda number: 1 / (number - failing_index), range(20))
