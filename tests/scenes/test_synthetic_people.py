"""Tests of a model that is fitted on one synthetic pedestrian, on other people and objects."""

import numpy as np
import pytest

from stillwatch.model.runner import Runner
from stillwatch.vision.behaviour import tuning
from stillwatch.vision.settings import WatchSettings
from stillwatch_trainer.evaluation.tracks import TrackingMetrics
from stillwatch_trainer.synthetic.crowds import RUN_M_S, create_milling_crowd
from stillwatch_trainer.synthetic.figures import Appearance
from stillwatch_trainer.synthetic.scene import Actor, Scene
from tests.helpers.clips import fit_scene, render_frames
from tests.helpers.footage import run_pipeline
from tests.helpers.scripts import (
    BAG,
    CAR,
    DOG,
    get_offscreen_position,
    make_abandoned_bag_actors,
    make_actor,
    make_crossing_actor,
    make_walk_test_scene,
)

BLUE_PERSON = Appearance(top_colour=(150, 70, 30), height_m=1.8)
BEHAVIOUR_KINDS = {"person_runs", "people_meet", "people_split", "object_put", "object_left", "anomaly", "view_changed"}


@pytest.fixture(scope="module")
def driveway_model(tmp_path_factory):
    return fit_scene(make_walk_test_scene(), tmp_path_factory.mktemp("drive"))


def run_actors(driveway_model, duration_s, *actors, **settings):
    return run_pipeline(driveway_model, render_frames(Scene(duration_s, actors)), **settings)


def get_behaviour_kinds(output):
    return [event.kind for event in output.start_events if event.kind in BEHAVIOUR_KINDS]


def test_people_of_other_heights_and_colours_are_tracked(driveway_model):
    scene = Scene(20, create_milling_crowd(5, 20, seed=8))
    metrics = TrackingMetrics()
    metrics.add_clip(scene.compute_ground_truth_boxes(), run_pipeline(driveway_model, render_frames(scene)).boxes, 10)
    assert metrics.mota > 0.85


def test_cars_and_dogs_raise_no_events_on_quiet_camera(driveway_model):
    random = np.random.default_rng(0)
    parking_car = make_actor(CAR, 12, (-14.0, 20.0), (0.0, 20.0), 15.0, (14.0, 20.0), speed_m_s=3)
    output = run_actors(
        driveway_model,
        45,
        make_crossing_actor(random, 0, 4, DOG),
        make_crossing_actor(random, 6, 7, CAR),
        parking_car,
        make_crossing_actor(random, 20, 1.5, DOG),
    )
    assert driveway_model.manifest.crowd.quiet
    assert output.start_events == []


def test_stationary_person_remains_one_track(driveway_model):
    output = run_actors(
        driveway_model, 130, make_actor(BLUE_PERSON, 0, get_offscreen_position(-1, 20), (0.0, 20.0), 130.0)
    )
    assert [event.kind for event in output.start_events] == ["person_seen"]
    assert output.track_rows[-1][0] == 1300


def test_person_and_car_in_first_frame_leave_no_ghost_track(driveway_model):
    car = make_actor(CAR, 0, (3.0, 25.0), 8.0, (16.0, 25.0), speed_m_s=3)
    output = run_actors(
        driveway_model, 25, make_actor(BLUE_PERSON, 0, (-2.0, 18.0), 3.0, get_offscreen_position(-1, 18)), car
    )
    assert [event.kind for event in output.start_events] == ["person_seen"]
    assert output.track_rows[-1][0] < 100


def test_sustained_run_and_subsecond_sprint_raise_person_runs(driveway_model):
    sprinter = Actor(BLUE_PERSON, [(0, -8, 20), (3, -4.1, 20), (3.9, -0.3, 20), (8, 5, 20)])
    for actor in (
        make_actor(BLUE_PERSON, 0, get_offscreen_position(1, 22), get_offscreen_position(-1, 18), speed_m_s=RUN_M_S),
        sprinter,
    ):
        assert get_behaviour_kinds(run_actors(driveway_model, 8, actor)) == ["person_runs"]


def test_pair_that_stops_raises_meet_and_split_but_passing_pair_does_not(driveway_model):
    def make_actor_pair(wait_s):
        return [
            make_actor(
                appearance,
                0,
                get_offscreen_position(side, 20 + side / 4),
                (side * 0.5, 20 + side / 4),
                wait_s,
                get_offscreen_position(-side, 20 + side / 4),
            )
            for appearance, side in ((Appearance(), -1), (BLUE_PERSON, 1))
        ]

    assert get_behaviour_kinds(run_actors(driveway_model, 22, *make_actor_pair(6.0))) == ["people_meet", "people_split"]
    assert get_behaviour_kinds(run_actors(driveway_model, 16, *make_actor_pair(0.01))) == []


def test_bag_raises_object_put_then_object_left_until_removed(driveway_model):
    runner = Runner(driveway_model, WatchSettings(kinds={"object_left": {"after_s": 10}}))
    steps = runner.iter_steps(render_frames(Scene(36, make_abandoned_bag_actors(0, 30))), "the scene")
    put_event, _, left_event, removal_event = [
        event for step in steps for event in step.result.events if event.kind in BEHAVIOUR_KINDS
    ]
    assert (put_event.kind, left_event.kind, removal_event.kind) == ("object_put", "object_left", "object_left")
    assert 8 < put_event.start_s < 11 and 21 < left_event.raised_s < 25 and 29 < removal_event.end_s < 31


def test_bag_dropped_while_walking_raises_object_left_but_ownerless_bag_does_not(driveway_model):
    walker = make_actor(BLUE_PERSON, 0, get_offscreen_position(-1, 18), (1.0, 18.0), get_offscreen_position(1, 18))
    dropped_s = walker.path[1][0]
    bags = [Actor(BAG, [(dropped_s, *position), (60, *position)]) for position in ((1.0, 17.8), (-3.0, 26.0))]
    [left_event] = run_actors(driveway_model, 22, walker, *bags, kinds={"object_left": {"after_s": 5}}).get_events(
        "object_left"
    )
    assert left_event.box[0] > 0.5 and dropped_s < left_event.start_s < dropped_s + 3


RIGHT_ZONE = {"points": [[0.5, 0], [1, 0], [1, 1], [0.5, 1]]}


def test_pedestrian_raises_zone_and_line_events_in_order(driveway_model):
    settings = {
        "zones": {"right": {**RIGHT_ZONE, "allowed": "right"}},
        "lines": {"gate": {"points": [[0.3, 1], [0.3, 0]]}},
        "kinds": {"loitering": {"after_s": 8}, "person_seen": {"enabled": False}},
    }
    output = run_actors(
        driveway_model,
        30,
        make_actor(BLUE_PERSON, 0, get_offscreen_position(-1, 20), (5.0, 20.0), 6.0, get_offscreen_position(-1, 20)),
        **settings,
    )
    assert [(event.kind, event.zones, event.detail.get("direction")) for event in output.start_events] == [
        ("line_crossed", (), "in"),
        ("zone_entered", ("right",), None),
        ("loitering", ("right",), None),
        ("opposing_flow", ("right",), None),
        ("line_crossed", (), "out"),
    ]
    assert output.start_events[-1].detail == {"line": "gate", "direction": "out", "in": 1, "out": 1}


def test_oscillation_on_zone_boundary_raises_at_most_one_entry(driveway_model):
    waypoints = [position for _ in range(8) for position in ((0.08, 20.0), 0.5, (-0.08, 20.0), 0.5)]
    output = run_actors(
        driveway_model,
        18,
        make_actor(BLUE_PERSON, 0, get_offscreen_position(-1, 20), *waypoints),
        zones={"right": RIGHT_ZONE},
    )
    assert len(output.get_events("zone_entered")) <= 1


def test_zone_filter_and_ignore_mask_suppress_events(driveway_model):
    running_actor = make_actor(
        BLUE_PERSON, 0, get_offscreen_position(-1, 20), (-2.5, 20.0), get_offscreen_position(-1, 24), speed_m_s=RUN_M_S
    )
    assert get_behaviour_kinds(run_actors(driveway_model, 6, running_actor))
    assert not get_behaviour_kinds(
        run_actors(
            driveway_model, 6, running_actor, zones={"right": RIGHT_ZONE}, kinds={"person_runs": {"zones": ["right"]}}
        )
    )
    assert not run_actors(
        driveway_model, 6, running_actor, ignore=[[[0, 0], [0.55, 0], [0.55, 1], [0, 1]]]
    ).start_events


def test_fit_with_boxes_tracks_people_and_reports_unvisited_regions(tmp_path):
    actors = [
        make_actor(
            Appearance.create_random(np.random.default_rng(index)),
            3 * index,
            get_offscreen_position(-1, 16.5),
            get_offscreen_position(1, 17.5),
        )
        for index in range(5)
    ]
    scene = Scene(25, actors)
    metrics = TrackingMetrics()
    np.savetxt(tmp_path / "boxes.txt", scene.compute_ground_truth_boxes(), "%g", ",")
    supervised_model = fit_scene(scene, tmp_path, boxes=[tmp_path / "boxes.txt"])
    metrics.add_clip(scene.compute_ground_truth_boxes(), run_pipeline(supervised_model, render_frames(scene)).boxes, 10)
    assert metrics.mota > 0.85
    assert "Nobody walked in these parts of the view: middle left" in supervised_model.manifest.advice[0]


def test_minimum_sensitivity_detects_object_put_and_doubles_delays(driveway_model):
    standing_actor = make_actor(BLUE_PERSON, 0, get_offscreen_position(1, 25), (7.0, 25.0), 60.0)
    kind_settings = {"object_left": {"after_s": 8}, "loitering": {"after_s": 12}}
    output = run_actors(
        driveway_model,
        32,
        standing_actor,
        *make_abandoned_bag_actors(0, 60),
        sensitivity=0.5,
        kinds=kind_settings,
        zones={"right": RIGHT_ZONE},
    )
    assert len(output.get_events("object_put")) == 1
    [left_event] = output.get_events("object_left")
    [loitering_event] = output.get_events("loitering")
    assert left_event.raised_s - left_event.start_s == pytest.approx(16, abs=0.7)
    assert loitering_event.raised_s - loitering_event.start_s == pytest.approx(24, abs=0.3)


def test_permanent_object_does_not_prevent_detection_of_next_object(driveway_model, monkeypatch):
    monkeypatch.setattr(tuning, "MAX_OBJECT_COUNT", 1)
    second_owner = make_actor(
        Appearance(stoop_times_s=(26.5,)),
        20,
        get_offscreen_position(-1, 22),
        (-4.0, 22.0),
        3.0,
        get_offscreen_position(-1, 24),
    )
    bag = Actor(BAG, [(26.5, -3.4, 21.8), (60, -3.4, 21.8)])
    output = run_actors(
        driveway_model, 40, *make_abandoned_bag_actors(0, 60), second_owner, bag, kinds={"object_left": {"after_s": 5}}
    )
    assert len(output.get_events("object_left")) == 2


def test_empty_scene_is_rarely_searched_but_pedestrian_is_detected_within_one_second(driveway_model):
    runner = Runner(driveway_model, WatchSettings())
    search_times_s = set()
    raised_times_s = []
    walker = make_actor(BLUE_PERSON, 20.5, (-2, 18), (2, 18))
    for step in runner.iter_steps(render_frames(Scene(23, [walker])), "the clip"):
        search_times_s.add(step.result.tracked_s)
        raised_times_s += [event.raised_s for event in step.result.events if event.kind == "person_seen"]
    assert 2 <= sum(10 < time_s < 20 for time_s in search_times_s) <= 3
    assert len(raised_times_s) == 1 and raised_times_s[0] < 21.5
