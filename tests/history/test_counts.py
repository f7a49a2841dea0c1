import csv
import io
import random
from collections import Counter
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from stillwatch.errors import StillwatchError
from stillwatch.history.csv_export import format_csv
from stillwatch.history.entries import Counts, LineCounts, ZoneCounts
from tests.helpers.history import DAY_S, create_site


@pytest.mark.parametrize(
    ("timezone_name", "day", "hour_count"),
    [
        ("Europe/Paris", date(2027, 3, 28), 23),
        ("Europe/Paris", date(2027, 10, 31), 25),
        ("America/Santiago", date(2027, 9, 5), 23),  # The day has no midnight.
        ("America/Havana", date(2027, 11, 7), 25),  # The day has two.
        ("America/St_Johns", date(2027, 11, 7), 25),
        ("Australia/Lord_Howe", date(2027, 10, 3), 23),  # The clock advances by 30 minutes.
        ("Asia/Kathmandu", date(2027, 6, 1), 24),
    ],
)
def test_crossings_are_counted_in_local_hours_and_days(recorder, reader, factory, timezone_name, day, hour_count):
    rng = random.Random(0)
    timezone = ZoneInfo(timezone_name)
    reader.apply_settings(create_site(timezone_name))
    noon = datetime(day.year, day.month, day.day, 12, tzinfo=timezone).timestamp()
    crossings = [(noon + rng.randint(-DAY_S, DAY_S), rng.choice(["in", "out"])) for _ in range(300)]
    for start_time, direction in crossings:
        factory.record_event(recorder, "line_crossed", start_time, detail={"line": "door", "direction": direction})
    assert recorder.flush()
    local_crossings = [(datetime.fromtimestamp(start_time, timezone), direction) for start_time, direction in crossings]

    days = [day + timedelta(offset) for offset in (-1, 0, 1)]
    daily_counts = reader.get_counts(days[0], days[-1], "day")
    expected_counts = Counter((local_time.date(), direction) for local_time, direction in local_crossings)
    assert [start_time.date() for start_time in daily_counts.start_times] == days
    expected_columns = ([expected_counts[day, direction] for day in days] for direction in ("in", "out"))
    assert daily_counts.lines == [LineCounts("yard", "door", "person", *expected_columns)]

    hourly_counts = reader.get_counts(day, day, "hour")
    assert len(hourly_counts.start_times) == hour_count
    assert sum(hourly_counts.lines[0].in_counts) == expected_counts[day, "in"]
    if timezone_name != "Australia/Lord_Howe":
        hours = Counter(f"{local_time:%F %H %z}" for local_time, direction in local_crossings if direction == "in")
        assert hourly_counts.lines[0].in_counts == [hours[f"{start:%F %H %z}"] for start in hourly_counts.start_times]


def test_occupancy_is_split_at_hours_and_survives_a_restart(clock, start_recorder, reader, factory):
    clock.set_time(datetime(2027, 6, 1, 9, 50, tzinfo=ZoneInfo("UTC")).timestamp())
    recorder = start_recorder()
    factory.record_event(recorder, zones=("drive",))
    for counts, duration_s in [({"person": 1}, 300), ({"person": 3, "vehicle": 0}, 420), ({}, 60), ({"person": 1}, 30)]:
        recorder.record_occupancy("yard", {"drive": counts})
        assert recorder.flush()
        clock.advance_time(duration_s)
    assert start_recorder().flush()
    [zone] = reader.get_counts(date(2027, 6, 1), date(2027, 6, 1), "hour", "yard").zones
    assert zone[:3] == ("yard", "drive", "person")
    assert zone.entry_counts[8:12] == [0, 1, 0, 0]
    assert zone.peak_counts[8:12] == [0, 3, 3, 0]
    assert zone.occupied_s[8:12] == pytest.approx([0, 600, 150, 0], abs=10)
    assert zone.occupant_s[8:12] == pytest.approx([0, 1200, 390, 0], abs=30)
    assert not reader.get_counts(date(2027, 6, 1), date(2027, 6, 1), "hour", "other").zones


@pytest.mark.parametrize(("day_count", "interval"), [(0, "day"), (32, "hour"), (367, "day"), (1, "week")])
def test_invalid_range_is_refused(reader, day_count, interval):
    with pytest.raises(StillwatchError):
        reader.get_counts(date(2027, 1, 1), date(2027, 1, 1) + timedelta(day_count - 1), interval)


def test_csv_has_local_times_and_numbers():
    start_times = [datetime(2027, 10, 31, 2, tzinfo=ZoneInfo("Europe/Paris"), fold=fold) for fold in (0, 1)]
    line = LineCounts("yard", "door", "person", [1, 2], [3, 4])
    zone = ZoneCounts("yard", "Ünï", "vehicle", [1, 0], [2, 0], [30.5, 0.0], [45.0, 0.0])
    assert format_csv(Counts(start_times, [line], [zone])).splitlines()[1:4] == [
        '"2027-10-31 02:00","UTC+02:00","yard","line","door","person",1,3,"","","",""',
        '"2027-10-31 02:00","UTC+02:00","yard","zone","Ünï","vehicle","","",1,2,30.5,45.0',
        '"2027-10-31 02:00","UTC+01:00","yard","line","door","person",2,4,"","","",""',
    ]


@pytest.mark.parametrize("name", ["=1+1", "-2", "@SUM(A1)", "  =A1", "\uff1dA1", 'a",=A1,"', "a;=A1;", 'a;"=A1'])
@pytest.mark.parametrize("delimiter", ",;")
def test_no_csv_cell_is_a_formula(name, delimiter):
    text = format_csv(Counts([datetime.now().astimezone()], [LineCounts(name, name, "person", [1], [1])], []))
    cells = [cell for row in csv.reader(io.StringIO(text), delimiter=delimiter) for cell in row]
    assert not any(cell.lstrip(' "').startswith(("=", "+", "-", "@", "\uff1d")) for cell in cells)
