"""Rules on zones and lines, from scripted tracks through the event filter to alert decisions."""

import random
from datetime import datetime

import numpy as np
import pytest
from pydantic import ValidationError

from stillwatch.config.site import Camera, Site
from stillwatch.mqtt.alert_policy import AlertPolicy
from stillwatch.vision.behaviour.analyser import BehaviourAnalyser
from stillwatch.vision.coverage import find_ineffective_settings, find_unsupported_settings
from stillwatch.vision.event_filter import EventFilter
from stillwatch.vision.events import Event
from stillwatch.vision.geometry import Region
from stillwatch.vision.result import FrameResult
from stillwatch.vision.summary import format_summary
from stillwatch.vision.tracking.people import TrackingResult
from stillwatch.vision.tracking.track import Track

WIDTH_PX = 400
DRIVE = {"points": [[0.2, 0], [0.4, 0], [0.4, 1], [0.2, 1]]}
PORCH = {"points": [[0.6, 0], [0.8, 0], [0.8, 1], [0.6, 1]]}
DOOR = {"points": [[0.6, 1], [0.6, 0]]}
"""Line along the left edge of `PORCH`."""
NOON = datetime.fromisoformat("2027-01-05T12:00+01:00").timestamp()
NIGHT = datetime.fromisoformat("2027-01-05T23:00+01:00").timestamp()


def make_path(label, *keyframes):
    """Return a function from time to the label and x of a track, or None outside `keyframes` of (time_s, x)."""
    times_s, positions = np.transpose(keyframes)

    def get_state(time_s):
        current_label = label(time_s) if callable(label) else label
        return (current_label, np.interp(time_s, times_s, positions)) if times_s[0] <= time_s <= times_s[-1] else None

    return get_state


def make_crossing(label, start_s=0):
    return make_path(label, (start_s, 0), (start_s + 10, 1))


class Simulation:
    def __init__(self, *paths, now=NOON, duration_s=25, **settings):
        camera = Camera(source="a.mp4", **settings)
        analyser = BehaviourAnalyser(None, camera, Region([]), has_detector=True)
        event_filter = EventFilter(camera)
        policy = AlertPolicy(camera, "Europe/Paris")
        self.report = analyser.report
        self.decisions = []
        self.events = []
        for time_s in np.arange(0, duration_s, 0.25).tolist():
            states = {track_id: path(time_s) for track_id, path in enumerate(paths, 1)}
            tracks = [
                Track(track_id, state[1] * WIDTH_PX, 200, 60, label=state[0])
                for track_id, state in states.items()
                if state
            ]
            events = analyser.update(TrackingResult(time_s, tracks, size=(WIDTH_PX, 300)), camera)
            events = event_filter.filter_events(events, time_s, analyser.get_foot_points)
            result = FrameResult(
                time_s, events, tuple(event_filter.open_events.values()), exclusions=event_filter.exclusions
            )
            self.events += [event for event in events if event.phase == "start"]
            self.decisions += policy.evaluate_frame(result, now + time_s)

    @property
    def alerts(self):
        return [format_summary(event) for event, reason in self.decisions if not reason]

    def get_messages(self, cause):
        return [reason.message for _, reason in self.decisions if reason and reason.cause == cause]


@pytest.mark.parametrize(
    ("now", "expected_alerts"), [(NOON, ["Vehicle entered drive"]), (NIGHT, ["Person entered porch"])]
)
def test_vehicles_by_day_in_one_zone_people_at_night_in_another_and_a_line_that_only_counts(now, expected_alerts):
    simulation = Simulation(
        make_crossing("vehicle"),
        make_crossing("person", 12),
        now=now,
        zones={
            "drive": DRIVE | {"labels": ["vehicle"], "schedule": "06:00-22:00"},
            "porch": PORCH | {"schedule": "22:00-06:00"},
        },
        lines={"door": DOOR | {"alert": False}},
    )
    assert simulation.alerts == expected_alerts
    assert simulation.report.line_counts == {"door": {"in": 1, "out": 0}}
    assert "alerts are off for the line door" in simulation.get_messages("alert_off")
    assert simulation.get_messages("label") == [
        "the zone porch watches only for people",
        "the zone drive watches only for vehicles",
    ]
    entries = [(event.label, *event.zones) for event in simulation.events if event.kind == "zone_entered"]
    assert entries == [("vehicle", "drive"), ("person", "porch")]


def test_each_zone_has_its_own_loitering_delay():
    simulation = Simulation(
        make_path("person", (0, 0.3), (70, 0.3)),
        make_path("person", (0, 0.7), (70, 0.7)),
        duration_s=70,
        zones={"drive": DRIVE, "porch": PORCH | {"kinds": {"loitering": {"after_s": 10}}}},
    )
    delays_s = {event.zones[0]: event.raised_s for event in simulation.events if event.kind == "loitering"}
    assert delays_s == {"porch": 10, "drive": 60}


def test_entering_a_zone_over_a_line_gives_one_alert_and_two_events():
    simulation = Simulation(
        make_crossing("person"), make_crossing("person", 5), zones={"porch": PORCH}, lines={"door": DOOR}
    )
    assert simulation.alerts == ["Person entered porch"]
    assert simulation.get_messages("duplicate") == ['it is part of the alert "Person entered porch"']
    assert len(simulation.get_messages("cooldown")) == 2
    assert [event.kind for event in simulation.events[1:3]] == ["zone_entered", "line_crossed"]


def test_entry_and_crossing_alert_separately_for_different_moments_or_tracks():
    one_person = Simulation(make_crossing("person"), zones={"drive": DRIVE}, lines={"door": DOOR})
    two_people = Simulation(
        make_path("person", (0, 0.1), (2, 0.3)),
        make_path("person", (0, 0.5), (2, 0.7)),
        zones={"drive": DRIVE},
        lines={"door": DOOR},
    )
    assert one_person.alerts == two_people.alerts == ["Person entered drive", "Person crossed door (in)"]


def test_suppressed_entry_does_not_suppress_the_crossing():
    zones = {"porch": PORCH | {"schedule": "22:00-06:00"}}
    assert Simulation(make_crossing("person"), zones=zones, lines={"door": DOOR}).alerts == ["Person crossed door (in)"]


def test_track_that_is_reclassified_as_a_person_inside_the_zone_alerts():
    path = make_path(lambda time_s: "animal" if time_s < 3 else "person", (0, 0.7), (25, 0.7))
    simulation = Simulation(path, zones={"porch": PORCH})
    assert simulation.alerts == ["Person entered porch"]
    assert simulation.report.zone_label_counts["porch"] == {"person": 1, "vehicle": 0, "animal": 0}


def test_zone_counts_each_label_whatever_it_watches():
    paths = [make_path(label, (0, 0.3), (25, 0.3)) for label in ("vehicle", "person", "vehicle")]
    report = Simulation(*paths, zones={"drive": DRIVE}).report
    assert report.zone_label_counts == {"drive": {"person": 1, "vehicle": 2, "animal": 0}}
    assert report.zone_counts == {"drive": 1}


@pytest.mark.parametrize("kind", ["person_seen", "zone_entered", "line_crossed"])
def test_walk_outside_the_zones_of_a_kind_has_one_reason(kind):
    simulation = Simulation(
        make_path("person", (0, 0.5), (5, 0.9)),
        zones={"drive": DRIVE, "porch": PORCH},
        lines={"door": DOOR},
        kinds={kind: {"alert": True, "zones": ["drive"]}},
    )
    assert simulation.get_messages("zone") == ["it is outside drive"]
    assert kind not in [event.kind for event in simulation.events]


@pytest.mark.parametrize("camera_settings", [{"enabled": False}, {"zones": ["drive"]}])
def test_zone_enables_a_kind_that_the_camera_excludes(camera_settings):
    zones = {"drive": DRIVE, "porch": PORCH | {"kinds": {"zone_entered": {"enabled": True}}}}
    simulation = Simulation(
        make_path("person", (0, 0.5), (5, 0.9)), zones=zones, kinds={"zone_entered": camera_settings}
    )
    assert simulation.alerts == ["Person entered porch"]


def test_shape_settings_leave_other_kinds_alone_unless_they_are_named():
    zones = {
        "till": DRIVE | {"alert": False, "schedule": "22:00-06:00", "labels": ["vehicle"]},
        "gym": PORCH | {"kinds": {"person_runs": {"alert": False}}},
    }
    policy = AlertPolicy(Camera(source="a.mp4", zones=zones), "Europe/Paris")

    def get_reason(kind, *zone_names):
        return policy.find_suppression(Event(kind, 0, 0, zones=zone_names, label="person"), NOON)

    assert get_reason("person_fell", "till", "gym") is None
    assert get_reason("person_runs", "till") is None
    assert get_reason("person_runs", "till", "gym").cause == "alert_off"


@pytest.mark.parametrize("seed", range(20))
def test_most_specific_level_wins_for_each_setting(seed):
    rng = random.Random(seed)
    choices = {
        "alert": [True, False],
        "labels": [["person"], ["vehicle"], ["animal"]],
        "schedule": [f"0{hour}:00-12:00" for hour in range(5)],
    }
    levels = [{key: rng.choice(values) for key, values in choices.items() if rng.random() < 0.4} for _ in range(3)]
    camera_kind, shape, shape_kind = levels
    group, kind, geometry = rng.choice([("zones", "zone_entered", PORCH), ("lines", "line_crossed", DOOR)])
    shapes = {"a": geometry | shape | {"kinds": {kind: shape_kind}}, "b": geometry}
    camera = Camera(source="a.mp4", schedule="09:00-12:00", kinds={kind: camera_kind}, **{group: shapes})
    inherited = {"alert": True, "labels": ["person"], "schedule": "09:00-12:00"} | camera_kind
    for name, expected in {"a": inherited | shape | shape_kind, "b": inherited}.items():
        rule = camera.resolve_kind_settings(kind, getattr(camera, group)[name])
        assert {"alert": rule.alert, "labels": rule.labels, "schedule": rule.schedule[0].hours} == expected


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"zones": {"a": PORCH | {"schedule": "always"}}}, "needs the site's time zone"),
        ({"lines": {"a": DOOR | {"kinds": {"line_crossed": {"schedule": "always"}}}}}, "needs the site's time zone"),
        ({"lines": {"a": DOOR | {"kinds": {"loitering": {}}}}}, "Use one of: line_crossed, opposing_flow"),
        ({"zones": {"a": PORCH | {"kinds": ["loitering"]}}}, "give each kind its settings"),
        ({"zones": {"a": PORCH | {"kinds": {"loiter": {}}}}}, "Did you mean loitering"),
        ({"zones": {"a": PORCH | {"kinds": {"person_fell": {"after_s": 9}}}}}, "for the whole camera"),
        ({"zones": {"a": PORCH | {"kinds": {"person_runs": {"labels": ["animal"]}}}}}, "has no labels"),
    ],
)
def test_invalid_rule_is_refused_with_its_remedy(settings, expected_message):
    site = {"device": "a", "mqtt": {"url": "mqtt://127.0.0.1"}, "cameras": {"yard": {"source": "a.mp4", **settings}}}
    with pytest.raises(ValidationError, match=expected_message):
        Site.model_validate(site)


def test_rule_that_can_never_alert_is_reported():
    zones = {"drive": DRIVE | {"labels": ["vehicle"], "kinds": {"loitering": {"after_s": 10}}}}
    camera = Camera(source="a.mp4", zones=zones, kinds={"loitering": {"enabled": False}})
    assert list(find_unsupported_settings(camera, {"tracks", "people"})) == [
        "the zone drive is not watched for its labels: add a detector to the site file"
    ]
    [warning] = find_ineffective_settings(camera)
    assert "kinds.loitering of the zone drive" in warning


def test_overrides_that_equal_the_defaults_survive_the_serialisation_for_deployment():
    overrides = {"enabled": True, "cooldown_s": 30, "sensitivity": 1, "schedule": "always"}
    zones = {"porch": PORCH | {"labels": ["person"], "alert": True, "kinds": {"loitering": overrides}}}
    kinds = {"loitering": {"enabled": False, "alert": False, "cooldown_s": 5, "labels": ["animal"]}}
    camera = Camera(source="a.mp4", zones=zones, kinds=kinds, schedule="22:00-06:00")
    restored = Camera.model_validate(camera.model_dump(mode="json", exclude_defaults=True) | {"source": "a.mp4"})
    rule = restored.resolve_kind_settings("loitering", restored.zones["porch"])
    assert (rule.enabled, rule.alert, rule.cooldown_s, rule.labels) == (True, True, 30, ["person"])
    assert rule.schedule[0].hours == "00:00-24:00"
