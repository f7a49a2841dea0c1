from datetime import datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stillwatch.config.schedule import DAYS, Period
from stillwatch.config.site import Camera, load_site
from stillwatch.errors import StillwatchError

MONDAY = datetime(2027, 1, 4)


@pytest.fixture
def site_loader(tmp_path):
    def load_with_schedule(schedule, timezone_line="timezone: Europe/Paris"):
        camera = f"cameras:\n  yard:\n    source: a.mp4\n    schedule: {schedule}\n"
        (tmp_path / "site.yaml").write_text(
            f"device: porch\n{timezone_line}\nmqtt:\n  url: mqtt://broker.lan\n{camera}"
        )
        return load_site(tmp_path / "site.yaml")

    return load_with_schedule


@pytest.mark.parametrize(
    ("schedule_yaml", "days", "hours"),
    [
        ("22:00-6:00", DAYS, "22:00-06:00"),
        ("Always", DAYS, "00:00-24:00"),
        ("{days: Monday to Wednesday, Hours: 9:00 \N{EN DASH} 17:30}", DAYS[:3], "09:00-17:30"),
        ("[{days: [thurs, sat - mon]}]", ("mon", "thu", "sat", "sun"), "00:00-24:00"),
        ("{days: 'tue, fri', hours: 18:00 to 24:00}", ("tue", "fri"), "18:00-24:00"),
    ],
)
def test_schedule_is_normalised_and_survives_serialisation(site_loader, schedule_yaml, days, hours):
    camera = site_loader(schedule_yaml).cameras["yard"]
    assert [(period.days, period.hours) for period in camera.schedule] == [(days, hours)]
    assert (
        Camera(source="a.mp4", **camera.model_dump(mode="json", exclude_defaults=True, include={"schedule"})).schedule
        == camera.schedule
    )


@pytest.mark.parametrize(
    ("schedule_yaml", "remedy"),
    [
        ("6pm-8am", "24-hour clock"),
        ("18:00-25:00", "24-hour clock"),
        ("08:00-08:00", "all day"),
        ("{days: lundi}", "in English"),
        ("{days: mon-}", "in English"),
        ("{days: []}", "in English"),
        ("{day: mon}", "Did you mean days"),
        ("[]", "alert: false"),
        (str(["always"] * 33), "at most 32"),
    ],
)
def test_invalid_schedule_error_includes_the_remedy(site_loader, schedule_yaml, remedy):
    with pytest.raises(StillwatchError, match=f"cameras.yard.schedule.*{remedy}"):
        site_loader(schedule_yaml)


@pytest.mark.parametrize(
    ("timezone_line", "remedy"),
    [
        ("", "needs the site's time zone"),
        ("timezone: Berlin", "Europe/Berlin"),
        ("timezone: Europe/Pariss", "Europe/Paris"),
        ("timezone: ../../etc/passwd", "no IANA time zone"),
        ("timezone: +02:00", "no IANA time zone"),
    ],
)
def test_schedule_requires_a_valid_time_zone(site_loader, timezone_line, remedy):
    with pytest.raises(StillwatchError, match=remedy):
        site_loader("always", timezone_line)


def test_time_zone_is_case_insensitive(site_loader):
    assert site_loader("always", "timezone: america/new york").timezone == "America/New_York"


@given(st.sets(st.integers(0, 6), min_size=1), st.integers(0, 47), st.integers(1, 47))
def test_period_contains_exactly_the_half_hour_slots_of_its_range(days, start_slot, slot_count):
    times = (f"{slot // 2:02d}:{slot % 2 * 30:02d}" for slot in (start_slot, (start_slot + slot_count) % 48))
    period = Period(days=[DAYS[day] for day in days], hours="-".join(times))
    expected_slots = {(day * 48 + start_slot + offset) % (7 * 48) for day in days for offset in range(slot_count)}
    assert {
        slot for slot in range(7 * 48) if period.contains_time(MONDAY + timedelta(minutes=30 * slot))
    } == expected_slots
