import logging

import pytest

from stillwatch.daemon.references import ReferenceStore
from stillwatch.daemon.status import CameraStatus
from stillwatch.model.runner import Runner
from stillwatch.vision.detection.perspective_estimator import PerspectiveEstimator
from stillwatch.vision.result import FrameResult
from stillwatch.vision.settings import WatchSettings
from stillwatch_trainer.synthetic.scene import Scene
from tests.helpers.clips import render_frames

SAMPLES = [(0.2, 0.5, 0.05, 0.2), (0.6, 0.8, 0.06, 0.3)]


@pytest.fixture
def saved_view(tmp_path):
    """Path, store and runner of a camera that has watched an empty scene for 12 s."""
    path = tmp_path / "view.json"
    store = ReferenceStore(path, None, 0)
    runner = Runner(None, WatchSettings(), estimator=PerspectiveEstimator(SAMPLES))
    for step in runner.iter_steps(render_frames(Scene(12, size=(160, 120), rate_fps=2)), "the scene"):
        store.save_if_due(runner, step.decoded.time_s)
    return path, store, runner


def test_references_and_samples_are_restored_only_for_same_rotation(saved_view):
    path, _, _ = saved_view
    restored_store = ReferenceStore(path, None, 0)
    assert len(restored_store.memory.references) == 1
    assert restored_store.samples == SAMPLES
    rotated_store = ReferenceStore(path, None, 90)
    assert not rotated_store.memory.references
    assert not rotated_store.samples


def test_unchanged_state_is_not_written(saved_view):
    path, store, runner = saved_view
    path.unlink()
    store.save_if_due(runner, 10_000)
    store.save_now(runner)
    assert not path.exists()


def test_replacing_view_discards_samples(saved_view):
    path, store, _ = saved_view
    store.replace_view(store.memory.references[0][::-1])
    assert ReferenceStore(path, None, 0).samples == []


def test_corrupt_file_is_logged_and_ignored(saved_view, caplog):
    path, _, _ = saved_view
    path.write_bytes(path.read_bytes()[:500])
    with caplog.at_level(logging.WARNING):
        assert not ReferenceStore(path, None, 0).memory.references
    assert "Cannot read the reference views" in caplog.text


def test_zone_counts_are_null_while_people_are_not_watched():
    status = CameraStatus("yard", list, lambda: None)
    status.set_layout(["gate"], {})
    assert status.get_state()[0].zones == {"gate": None}
    status.record_result(FrameResult(watching="full", tracks=(), labels=("person",)))
    assert status.get_state()[0].zones == {"gate": 0}
    status.record_result(FrameResult(watching="none", zones={"gate": 0}))
    assert status.get_state()[0].zones == {"gate": None}
    status.set_blind("the camera is down")
    assert status.get_state()[0].zones == {"gate": None}
