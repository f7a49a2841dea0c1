"""Tests of edits that address cameras and shapes by id, and of the rules that the page shows."""

import json
import random

import pytest

from stillwatch.errors import StillwatchError
from stillwatch_trainer.setup.changes import Change
from stillwatch_trainer.setup.draft import Draft
from stillwatch_trainer.setup.summary import serialise_draft

TRIANGLES = [[[x, 0.1], [x, 0.3], [0.9, 0.3]] for x in (0.1, 0.2, 0.3)]
SITE_TEXT = f"""device: porch
timezone: UTC
mqtt: {{url: 'mqtt://127.0.0.1'}}
cameras:
  yard:
    source: a.mp4
    schedule: 20:00-07:00
    ignore: {TRIANGLES}
    zones:
      gate: {{points: {TRIANGLES[0]}, kinds: {{zone_entered: {{labels: [animal], alert: false}}}}}}
      door: {{points: {TRIANGLES[1]}}}
    kinds:
      zone_entered:
        alert: true  # wake me
        zones: [gate]
      loitering: {{after_s: 20}}
"""


@pytest.fixture
def draft(tmp_path):
    (tmp_path / "site.yaml").write_text(SITE_TEXT)
    return Draft(tmp_path / "site.yaml")


def get_camera_state(draft, index=0):
    return serialise_draft(draft)["cameras"][index]


def get_shape_paths(draft, group):
    camera = get_camera_state(draft)
    return [["cameras", camera["id"], group, shape["id"]] for shape in camera[group]]


def apply_change(draft, path, **fields):
    draft.apply_changes([Change(path=path, **fields)])


def test_ids_survive_rename_and_undo(draft):
    gate_path, _ = paths = get_shape_paths(draft, "zones")
    apply_change(draft, gate_path[:2], name="terrace")
    apply_change(draft, gate_path, name="window")
    apply_change(draft, [*gate_path, "points"], value=TRIANGLES[2])
    zones = draft.current.site.cameras["terrace"].zones
    assert (list(zones), zones["window"].points[0]) == (["window", "door"], (0.3, 0.1))
    while draft.unsaved_step_count:
        assert get_shape_paths(draft, "zones") == paths
        draft.undo()


def test_mask_ids_survive_removal_and_second_removal_is_rejected(draft):
    first_path, second_path, third_path = get_shape_paths(draft, "ignore")
    apply_change(draft, first_path)
    with pytest.raises(StillwatchError, match="no longer exists"):
        apply_change(draft, first_path)
    apply_change(draft, third_path)
    assert get_shape_paths(draft, "ignore") == [second_path]
    assert draft.current.site.cameras["yard"].ignore[0][0] == (0.2, 0.1)


def test_external_edit_keeps_ids_of_unsaved_camera_and_never_moves_another_mask(draft):
    apply_change(draft, [*get_shape_paths(draft, "ignore")[0], "points"], value=[[0, 0], [1, 0], [1, 1]])
    apply_change(draft, ["cameras", "drive", "source"], value="b.mp4")
    zone_path = ["cameras", get_camera_state(draft, 1)["id"], "zones", "#new"]
    apply_change(draft, zone_path, is_new=True, name="bay", value={"points": TRIANGLES[0]})
    draft.path.write_text(SITE_TEXT.replace(str(TRIANGLES), str(TRIANGLES[1:])))
    draft.reload_if_changed()
    assert "ignore no longer applies" in draft.notices[2]
    assert [points[0] for points in draft.current.site.cameras["yard"].ignore] == [(0.2, 0.1), (0.3, 0.1)]
    apply_change(draft, zone_path, name="dock")
    assert list(draft.current.site.cameras["drive"].zones) == ["dock"]


def test_kind_is_suspended_while_camera_has_no_zone_and_keeps_its_alert_line(draft):
    gate_path, door_path = get_shape_paths(draft, "zones")
    apply_change(draft, door_path)
    apply_change(draft, gate_path)
    assert [settings.enabled for settings in draft.current.site.cameras["yard"].kinds.values()] == [False, False]
    apply_change(draft, [*gate_path[:3], "#new"], is_new=True, name="gate", value={"points": TRIANGLES[0]})
    assert [rule["mode"] for rule in get_camera_state(draft)["zones"][0]["rules"].values()] == ["alert", "alert"]
    assert "alert: true  # wake me" in draft.current.text


def test_kind_that_user_turned_off_stays_off_when_zone_is_redrawn(draft):
    paths = get_shape_paths(draft, "zones")
    apply_change(draft, [*paths[0][:2], "kinds", "loitering", "mode"], value="off")
    draft.apply_changes([Change(path=path) for path in paths])
    apply_change(draft, [*paths[0][:3], "#new"], is_new=True, name="gate", value={"points": TRIANGLES[0]})
    assert get_camera_state(draft)["zones"][0]["rules"]["loitering"]["mode"] == "off"


@pytest.mark.parametrize("seed", range(2))
def test_rule_takes_chosen_value_and_other_zone_is_unchanged(draft, seed):
    rng = random.Random(seed)
    modes = ["alert", "silent", "off"]
    choices = [
        ("zone_entered", "mode", modes),
        ("zone_entered", "labels", [["person"], ["vehicle"]]),
        ("zone_entered", "schedule", [None, [{"days": ("sat",), "hours": "06:00-22:00"}]]),
        ("loitering", "mode", modes),
        ("loitering", "after_s", [10, 60]),
    ]
    paths = get_shape_paths(draft, "zones")
    for _ in range(8):
        apply_change(draft, [*paths[0][:2], "kinds", rng.choice(choices)[0], "mode"], value=rng.choice(modes))
        index = rng.randrange(2)
        kind, field, values = rng.choice(choices)
        value = rng.choice(values)
        other_zone = get_camera_state(draft)["zones"][1 - index]
        apply_change(draft, [*paths[index], "rules", kind, field], value=json.loads(json.dumps(value)))
        zones = get_camera_state(draft)["zones"]
        assert zones[index]["rules"][kind][field] == value
        assert zones[1 - index] == other_zone
