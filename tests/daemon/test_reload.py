import queue
import shutil
from pathlib import Path

import pytest

from stillwatch.daemon.reload import Reloader
from stillwatch.errors import StillwatchError
from stillwatch.model.manifest import MODEL_FORMAT
from tests.helpers.commands import write_site
from tests.helpers.detectors import make_tiny_detector

ZONES = {"gate": {"points": [[0, 0], [1, 0], [1, 1]]}}


@pytest.fixture
def site_reloader(tmp_path):
    """Return a function that rewrites and reloads the site file.

    It returns `changed_cameras`, `cameras_to_reconnect` and `has_broker_changed`.
    """
    shutil.copytree(Path(__file__).parents[1] / "stored/1/model", tmp_path / "model")
    for name in ("camera", "broker"):
        (tmp_path / name).write_text("old")

    def write_site_file(mqtt=None, extra_yaml="", **changes):
        yard = {"source": "rtsp://admin@camera.lan/a", "password_file": "camera", "model": "model", **changes}
        mqtt = {"username": "me", "password_file": "broker", **(mqtt or {})}
        site_path = write_site(tmp_path, "mqtt://broker.lan", mqtt, yard=yard, shed={"source": "rtsp://camera.lan/b"})
        site_path.write_text(site_path.read_text() + extra_yaml)
        return site_path

    def apply_changes(**changes):
        write_site_file(**changes)
        change = reloader.prepare_change()
        return change.changed_cameras, change.cameras_to_reconnect, change.has_broker_changed

    reloader = Reloader(write_site_file(), queue.SimpleQueue())
    return apply_changes


def test_only_affected_components_are_restarted(site_reloader):
    assert site_reloader(mqtt={"commands": True}) == (set(), set(), False)
    assert site_reloader(zones=ZONES) == ({"yard"}, set(), False)
    assert site_reloader(zones=ZONES, transport="udp") == ({"yard"}, {"yard"}, False)


def test_changed_file_contents_are_detected(site_reloader, tmp_path):
    (tmp_path / "camera").write_text("new")
    assert site_reloader() == ({"yard"}, {"yard"}, False)
    (tmp_path / "broker").write_text("new")
    assert site_reloader() == (set(), set(), True)
    manifest, files = MODEL_FORMAT.read(tmp_path / "model")
    shutil.rmtree(tmp_path / "model")
    MODEL_FORMAT.write(tmp_path / "model", manifest.model_copy(update={"footage_s": 99.0}), files)
    assert site_reloader() == ({"yard"}, set(), False)


def test_new_detector_reconnects_every_camera_once(site_reloader, tmp_path):
    make_tiny_detector(tmp_path / "detector")
    assert site_reloader(extra_yaml="detector: detector") == ({"yard", "shed"}, {"yard", "shed"}, False)
    assert site_reloader(extra_yaml="detector: detector") == (set(), set(), False)


@pytest.mark.parametrize(
    ("changes", "expected_error"),
    [
        ({"zone": ZONES}, "Did you mean zones"),
        ({"model": "nothing"}, "yard: No model in"),
        ({"extra_yaml": "detector: model"}, "No detector in"),
        ({"password_file": "nothing"}, "yard: A camera's password_file"),
        ({"mqtt": {"password_file": "nothing"}}, "broker's password_file"),
    ],
)
def test_rejected_site_file_leaves_state_unchanged(site_reloader, changes, expected_error):
    with pytest.raises(StillwatchError, match=expected_error):
        site_reloader(**changes)
    assert site_reloader() == (set(), set(), False)
