import difflib
import shutil
from pathlib import Path

import pytest

from stillwatch.config.site import Broker, Camera, ScheduledKind, Site, load_site
from stillwatch.errors import StillwatchError
from stillwatch_trainer.setup import draft as draft_module
from stillwatch_trainer.setup.changes import Change
from stillwatch_trainer.setup.draft import Draft

EVERY_KEY_PATH = Path(__file__).with_name("every_key.yaml")
CAMERA_PATH = ["cameras", "floor"]
TRIANGLE = [[0.1, 0.1], [0.2, 0.1], [0.2, 0.25]]
MINIMAL_SITE = "device: porch  # mine\nmqtt: {url: 'mqtt://127.0.0.1'}\ncameras:\n  yard:\n    source: a.mp4\n"


@pytest.fixture
def full_site_path(tmp_path, monkeypatch):
    """Copy of `every_key.yaml`. Checks are disabled, since its models and certificates do not exist."""
    monkeypatch.setattr(draft_module, "build_checks", lambda *_, **__: {})
    return Path(shutil.copy(EVERY_KEY_PATH, tmp_path))


@pytest.fixture
def minimal_site_path(tmp_path):
    (tmp_path / "site.yaml").write_text(MINIMAL_SITE)
    return tmp_path / "site.yaml"


def test_sample_site_contains_every_key():
    site = load_site(EVERY_KEY_PATH)
    cameras = site.cameras.values()
    kinds = [kind for camera in cameras for kind in camera.kinds.values()]
    for model, samples in ((Site, [site]), (Broker, [site.mqtt]), (Camera, cameras), (ScheduledKind, kinds)):
        missing_keys = set(model.model_fields).difference(*(sample.model_fields_set for sample in samples))
        assert not missing_keys, f"Add these to {EVERY_KEY_PATH.name}."


@pytest.mark.parametrize(
    ("change", "expected_diff"),
    [
        (
            {"path": ["device"], "value": "café: 2"},
            ["- device:   shop      # as in Home Assistant", '+ device:   "café: 2"      # as in Home Assistant'],
        ),
        (
            {"path": [*CAMERA_PATH, "zones", "till", "points"], "value": [[0.15, 0.5], [0.4, 0.5], [0.4, 0.9]]},
            ["- - [0.10, 0.50]   # by the door", "+ - [0.15, 0.50]   # by the door"],
        ),
        ({"path": [*CAMERA_PATH, "zones", "gate"], "value": {"points": TRIANGLE}}, [f"+ gate: {{points: {TRIANGLE}}}"]),
        ({"path": [*CAMERA_PATH, "privacy"], "value": [[[0.9, 0], [1, 0], [1, 0.3]], TRIANGLE]}, [f"+ - {TRIANGLE}"]),
        (
            {"path": [*CAMERA_PATH, "zones", "till"], "name": "desk"},
            [
                "- till:",
                "+ desk:",
                "- zones: [till, no]   # not the aisle",
                "+ zones: [desk, no]   # not the aisle",
                "- zone_entered: {zones: [till]}",
                "+ zone_entered: {zones: [desk]}",
            ],
        ),
        (
            {"path": [*CAMERA_PATH, "zones", "no"]},
            [
                "- no: {points: [[0.5, 0.5], [0.7, 0.5], [0.7, 0.9]]}",
                "- zones: [till, no]   # not the aisle",
                "+ zones: [till]   # not the aisle",
            ],
        ),
        (
            {
                "path": [*CAMERA_PATH, "schedule"],
                "value": [{"days": ["mon", "tue", "wed", "thu", "fri"], "hours": "18:00-08:00"}, {"days": ["sun"]}],
            },
            ["- - days: [sat, sun]", "+ - days: [sun]"],
        ),
        ({"path": [*CAMERA_PATH, "username"], "value": "admin"}, ["+ username: admin"]),
        ({"path": ["mqtt", "commands"]}, ["- commands: yes"]),
        ({"path": CAMERA_PATH, "name": "shop floor"}, ["- floor:", "+ shop floor:"]),
    ],
)
def test_change_modifies_only_edited_lines(full_site_path, change, expected_diff):
    draft = Draft(full_site_path)
    draft.apply_changes([Change(**change)])
    draft.save()
    diff = difflib.unified_diff(EVERY_KEY_PATH.read_text().split("\n"), full_site_path.read_text().split("\n"), n=0)
    changed_lines = [f"{line[0]} {line[1:].lstrip()}" for line in list(diff)[2:] if line[0] in "+-"]
    assert changed_lines == expected_diff
    assert load_site(full_site_path) == draft.current.site


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_save_preserves_encoding_line_endings_permissions_and_symlink(minimal_site_path, encoding):
    minimal_site_path.write_bytes(MINIMAL_SITE.replace("\n", "\r\n").encode(encoding))
    minimal_site_path.chmod(0o600)
    minimal_site_path.with_name("link.yaml").symlink_to(minimal_site_path)
    draft = Draft(minimal_site_path.with_name("link.yaml"))
    draft.apply_changes([Change(path=["timezone"], value="UTC")])
    draft.save()
    assert minimal_site_path.read_bytes() == f"{MINIMAL_SITE}timezone: UTC\n".replace("\n", "\r\n").encode(encoding)
    assert minimal_site_path.stat().st_mode & 0o777 == 0o600


def test_deleting_only_zone_of_kind_disables_it(full_site_path):
    draft = Draft(full_site_path)
    draft.apply_changes([Change(path=[*CAMERA_PATH, "zones", "till"])])
    kinds = draft.current.site.cameras["floor"].kinds
    assert not kinds["zone_entered"].enabled
    assert kinds["loitering"].zones == ["no"]
    assert draft.notices == ["“A zone is entered” is now off, since till was its only zone."]
    draft.undo()
    assert draft.current.text == full_site_path.read_text()


@pytest.mark.parametrize(
    ("change", "expected_message"),
    [
        ({"path": [*CAMERA_PATH, "zones", "till"], "name": "no"}, "is already in use"),
        ({"path": [*CAMERA_PATH, "zones", "till"], "name": "a/b"}, "no /, + or #"),
        ({"path": [*CAMERA_PATH, "zones", "till"], "name": ""}, "1 to 64"),
        ({"path": [*CAMERA_PATH, "zones", "flat"], "value": {"points": [[0, 0], [0.5, 0.5], [1, 1]]}}, "on one line"),
        ({"path": [*CAMERA_PATH, "zones", "till", "rules", "loitering", "mode"], "value": "loud"}, "must be one of"),
        ({"path": [*CAMERA_PATH, "zones", "#unknown", "points"], "value": TRIANGLE}, "no longer exists"),
        ({"path": [*CAMERA_PATH, "zones", "#new"], "is_new": True, "name": "till"}, "is already in use"),
        ({"path": [*CAMERA_PATH, "zones"], "value": "text"}, "as names with values"),
        ({"path": [*CAMERA_PATH, "schedule"], "value": [{"hours": "08:00-08:00"}]}, "hours are empty"),
        ({"path": ["timezone"]}, "needs the site's time zone"),
    ],
)
def test_invalid_change_is_rejected_immediately(full_site_path, change, expected_message):
    draft = Draft(full_site_path)
    with pytest.raises(StillwatchError) as error_info:
        draft.apply_changes([Change(**change)])
    assert expected_message in str(error_info.value)
    assert "cameras." not in str(error_info.value)
    assert not draft.unsaved_step_count


def test_save_is_rejected_if_offline_check_fails(minimal_site_path):
    draft = Draft(minimal_site_path)
    draft.apply_changes([Change(path=["cameras", "yard", "zones", "gate"], value={"points": TRIANGLE})])
    with pytest.raises(StillwatchError, match="add a detector"):
        draft.save()
    assert minimal_site_path.read_text() == MINIMAL_SITE
    assert draft.unsaved_step_count


def test_external_edit_is_merged_and_conflicts_are_reported(minimal_site_path):
    draft = Draft(minimal_site_path)
    draft.apply_changes([Change(path=["timezone"], value="UTC")])
    draft.apply_changes([Change(path=["cameras", "yard", "sensitivity"], value=1.5)])
    draft.apply_changes([Change(path=["device"], value="ours")])
    external_text = "# New.\n" + MINIMAL_SITE.replace("porch", "theirs").replace("yard", "drive")
    minimal_site_path.write_text(external_text)
    with pytest.raises(StillwatchError, match="has just changed"):
        draft.save()
    draft.reload_if_changed()
    assert "yard > sensitivity no longer applies" in draft.notices[2]
    assert "both changed device" in draft.notices[3]
    draft.save()
    assert minimal_site_path.read_text() == external_text.replace("theirs", "ours") + "timezone: UTC\n"


def test_invalid_external_edit_blocks_save_until_corrected(minimal_site_path):
    draft = Draft(minimal_site_path)
    draft.apply_changes([Change(path=["timezone"], value="UTC")])
    minimal_site_path.write_text(MINIMAL_SITE + "\thalf typed")
    draft.reload_if_changed()
    with pytest.raises(StillwatchError, match="line 6"):
        draft.save()
    minimal_site_path.write_text(MINIMAL_SITE)
    draft.reload_if_changed()
    draft.save()
    assert load_site(minimal_site_path).timezone == "UTC"


def test_temporary_file_removal_preserves_unsaved_changes(minimal_site_path):
    draft = Draft(minimal_site_path)
    draft.apply_changes([Change(path=["cameras", "yard", "sensitivity"], value=1.5)])
    minimal_site_path.unlink()
    draft.reload_if_changed()
    assert "removed" in draft.notices[0]
    minimal_site_path.write_text(f"# New.\n{MINIMAL_SITE}")
    draft.reload_if_changed()
    assert draft.current.text == f"# New.\n{MINIMAL_SITE}    sensitivity: 1.5\n"


def test_shapes_rotate_with_image(full_site_path):
    draft = Draft(full_site_path)
    original_camera = draft.current.site.cameras["floor"]
    draft.apply_changes([Change(path=[*CAMERA_PATH, "rotate"], value=90)])
    rotated_camera = draft.current.site.cameras["floor"]
    assert rotated_camera.privacy == [[(1, 0.9), (1, 1), (0.7, 1)]]
    assert rotated_camera.lines["door"].points == ((0.6, 0.6), (0.1, 0.6))
    assert rotated_camera.zones["till"].allowed == (0, -1)
    assert "Fit it again" in draft.notices[0]
    draft.apply_changes([Change(path=[*CAMERA_PATH, "rotate"])])
    assert draft.current.site.cameras["floor"] == original_camera
