"""Reasons for a walk that raises nothing because an ignore mask covers the zone or the line."""

from stillwatch.model.runner import Runner
from stillwatch.mqtt.alert_policy import AlertPolicy
from stillwatch.vision.settings import WatchSettings
from stillwatch_trainer.synthetic.figures import Appearance
from stillwatch_trainer.synthetic.scene import Scene
from tests.helpers.clips import render_frames
from tests.helpers.everyday import OracleDetector
from tests.helpers.scripts import get_offscreen_position, make_actor


def get_reasons(**settings):
    actor = make_actor(Appearance(), 1, get_offscreen_position(-1, 18), get_offscreen_position(1, 18), speed_m_s=2)
    scene = Scene(11, [actor], (320, 240), rate_fps=5)
    watch_settings = WatchSettings(**settings)
    policy = AlertPolicy(watch_settings)
    steps = Runner(None, watch_settings, detector=OracleDetector(scene)).iter_steps(render_frames(scene), "scene")
    decisions = [
        decision for step in steps if step.is_analysed for decision in policy.evaluate_frame(step.result, None)
    ]
    return [reason.message if reason else None for event, reason in decisions if event.kind != "person_seen"]


def test_walk_under_an_ignore_mask_has_one_reason_for_each_covered_shape():
    shapes = {
        "zones": {"porch": {"points": [[0.1, 0], [0.4, 0], [0.4, 1], [0.1, 1]]}},
        "lines": {"door": {"points": [[0.7, 1], [0.7, 0]]}},
    }
    assert get_reasons(**shapes, ignore=[[[0, 0], [1, 0], [1, 1], [0, 1]]]) == [
        "that part of the zone porch lies under an ignored area",
        "that part of the line door lies under an ignored area",
    ]
    assert get_reasons(**shapes, ignore=[[[0, 0], [1, 0], [1, 0.1], [0, 0.1]]]) == [None, None]
