import re
from datetime import datetime
from pathlib import Path

import pytest

from stillwatch.config.site import Camera, load_site
from stillwatch.mqtt.alert_policy import AlertPolicy
from stillwatch.vision.event_filter import EventFilter
from stillwatch.vision.events import Event
from stillwatch.vision.result import FrameResult


def get_suppression_cause(policy, iso_time, kind="zone_entered", time_s=0, zone="a", **options):
    now = datetime.fromisoformat(iso_time).timestamp() if iso_time else None
    reason = policy.evaluate_event(Event(kind, time_s, time_s, zones=(zone,)), now, **options)
    return reason.cause if reason else None


def make_night_policy(hours="22:00-06:00"):
    return AlertPolicy(Camera(source="a.mp4", schedule=hours), "Europe/Paris")


def test_cooldown_is_separate_for_each_kind_and_zone():
    policy = AlertPolicy(Camera(source="a.mp4"))
    events = [
        ("person_runs", 0, "a"),
        ("person_runs", 5, "a"),
        ("person_runs", 6, "b"),
        ("anomaly", 7, "a"),
        ("person_runs", 31, "a"),
    ]
    causes = [get_suppression_cause(policy, None, kind, time_s, zone) for kind, time_s, zone in events]
    assert causes == [None, "cooldown", None, None, None]


def test_suppressed_event_has_a_cause_and_starts_no_cooldown():
    policy = make_night_policy()
    assert get_suppression_cause(policy, "2027-01-05T23:00+01:00", "person_seen") == "alert_off"
    assert get_suppression_cause(policy, "2027-01-05T23:00+01:00", is_armed=False) == "disarmed"
    assert get_suppression_cause(policy, "2027-01-05T21:59:59+01:00") == "schedule"
    assert get_suppression_cause(policy, "2027-01-05T22:00:00+01:00", time_s=1) is None


@pytest.mark.parametrize(
    ("iso_time", "expected_cause"),
    [
        ("2027-01-04T07:59+01:00", None),
        ("2027-01-04T08:00+01:00", "schedule"),
        ("2027-01-08T17:59+01:00", "schedule"),
        ("2027-01-08T18:00+01:00", None),
        ("2027-01-09T12:00+01:00", None),
        ("2027-07-06T07:00+01:00", "schedule"),
    ],
)
def test_documented_shop_alerts_on_intruders_after_hours_and_on_left_objects_always(tmp_path, iso_time, expected_cause):
    page = (Path(__file__).parents[2] / "docs/site.md").read_text()
    (tmp_path / "site.yaml").write_text(re.search(r"```yaml\n(device: shop.*?)```", page, re.S)[1])
    site = load_site(tmp_path / "site.yaml")
    policy = AlertPolicy(site.cameras["floor"], site.timezone)
    assert (get_suppression_cause(policy, iso_time), get_suppression_cause(policy, iso_time, "object_left")) == (
        expected_cause,
        None,
    )


def test_documented_house_has_a_rule_for_each_zone_and_line(tmp_path):
    page = (Path(__file__).parents[2] / "docs/site.md").read_text()
    (tmp_path / "site.yaml").write_text(re.search(r"```yaml\n(device: house.*?)```", page, re.S)[1])
    site = load_site(tmp_path / "site.yaml")
    policy = AlertPolicy(site.cameras["front"], site.timezone)
    events = [("zone_entered", "drive"), ("zone_entered", "porch"), ("loitering", "porch")]
    causes = [get_suppression_cause(policy, "2027-01-05T12:00+01:00", kind, zone=zone) for kind, zone in events]
    assert causes == [None, "schedule", None]


@pytest.mark.parametrize(
    ("hours", "utc_time", "should_alert"),
    [
        # In spring the night is an hour shorter, and there is no 02:30.
        ("22:00-06:00", "2027-03-28T03:59", True),
        ("22:00-06:00", "2027-03-28T04:00", False),
        ("02:30-05:00", "2027-03-28T00:59", False),
        ("02:30-05:00", "2027-03-28T01:00", True),
        # In autumn it is an hour longer, and 02:30 comes twice.
        ("22:00-06:00", "2027-10-31T04:59", True),
        ("22:00-06:00", "2027-10-31T05:00", False),
        ("02:00-03:00", "2027-10-31T00:30", True),
        ("02:00-03:00", "2027-10-31T01:30", True),
    ],
)
def test_schedule_uses_local_time_across_dst_transitions(hours, utc_time, should_alert):
    assert get_suppression_cause(make_night_policy(hours), f"{utc_time}+00:00") == (
        None if should_alert else "schedule"
    )


def test_schedule_is_ignored_if_the_clock_is_unset():
    assert get_suppression_cause(make_night_policy(), "1970-01-01T12:00+00:00") is None


def test_event_outside_its_zones_is_reported_once_and_alerts_on_entry():
    zones = {"gate": {"points": [[0, 0], [0.5, 0], [0.5, 1], [0, 1]]}}
    camera = Camera(source="a.mp4", zones=zones, kinds={"person_runs": {"zones": ["gate"]}})
    policy = AlertPolicy(camera)
    event_filter = EventFilter(camera)

    def get_suppression_messages(time_s, x, *new_events):
        admitted_events = event_filter.filter_events(new_events, time_s, lambda _: [(x, 0.5)])
        result = FrameResult(time_s, admitted_events, exclusions=event_filter.exclusions)
        return [reason.message if reason else None for _, reason in policy.evaluate_frame(result, None)]

    assert get_suppression_messages(1, 0.9, Event("person_runs", 0, 1, box=(0.8, 0.3, 0.1, 0.2))) == [
        "it is outside gate"
    ]
    assert get_suppression_messages(2, 0.7) == []
    assert get_suppression_messages(3, 0.3) == [None]


def test_cooldown_is_separate_for_each_label():
    policy = AlertPolicy(Camera(source="a.mp4"))
    entries = [(3, "vehicle"), (11, "person"), (12, "person"), (13, "vehicle")]
    events = [Event("zone_entered", time_s, time_s, zones=("drive",), label=label) for time_s, label in entries]
    assert [policy.evaluate_event(event, None) is None for event in events] == [True, True, False, False]


class PolicyHarness:
    """Event filter and alert policy with a schedule that starts at `time_s` 0."""

    def __init__(self):
        self.policy = make_night_policy()
        self.event_filter = EventFilter(self.policy.settings)

    def get_causes(self, time_s, *events, is_armed=True):
        admitted_events = self.event_filter.filter_events(events, time_s, lambda _: [])
        result = FrameResult(time_s, admitted_events, tuple(self.event_filter.open_events.values()))
        now = datetime.fromisoformat("2027-01-05T22:00+01:00").timestamp() + time_s
        return [reason.cause if reason else None for _, reason in self.policy.evaluate_frame(result, now, is_armed)]


def test_open_event_alerts_once_when_its_schedule_starts():
    harness = PolicyHarness()
    intruder = Event("zone_entered", -5000, -5000, zones=("a",))
    customer = Event("zone_entered", -50, -50, zones=("b",))
    assert harness.get_causes(-5000, intruder) == ["schedule"]
    assert harness.get_causes(-50, customer) == ["schedule"]
    assert harness.get_causes(-1, customer.with_end(-1)) == []
    assert harness.get_causes(0) == [None]
    assert harness.get_causes(1) == []
    assert harness.get_causes(10, Event("zone_entered", 10, 10, zones=("a",))) == ["cooldown"]


def test_open_event_alerts_once_when_armed_within_its_schedule():
    harness = PolicyHarness()
    assert harness.get_causes(-9, Event("zone_entered", -9, -9, zones=("a",)), is_armed=False) == ["disarmed"]
    assert harness.get_causes(-5) == []
    assert harness.get_causes(5, is_armed=False) == []
    assert harness.get_causes(6) == [None]
    assert harness.get_causes(100, is_armed=False) == []
    assert harness.get_causes(101) == []


def test_continuation_does_not_alert_again():
    harness = PolicyHarness()
    assert harness.get_causes(1, Event("view_changed", 1, 1)) == [None]
    assert harness.get_causes(3700) == []
    assert len(harness.event_filter.open_events) == 1
