import time
from contextlib import closing
from datetime import datetime

import pytest

from stillwatch.daemon.totals import LineTotals
from stillwatch.mqtt.outbox import Outbox
from stillwatch.mqtt.topics import State
from stillwatch.vision.events import Event
from stillwatch.vision.result import FrameResult


def create_crossing_result(line, **totals):
    event = Event("line_crossed", 1, 1, detail={"line": line, "direction": "in", **totals})
    return FrameResult(events=[event, Event("anomaly", 1, 1)], lines={line: totals})


def test_line_totals_persist_across_restarts_in_state_and_events(tmp_path):
    for run_index in range(3):
        with closing(Outbox(tmp_path / "outbox")) as outbox:
            totals = LineTotals(outbox, "yard", ["door", f"new {run_index}"])
            assert totals.initial_totals == {
                "door": {"in": 2 * run_index, "out": run_index},
                f"new {run_index}": {"in": 0, "out": 0},
            }
            result = totals.accumulate_totals(create_crossing_result("door", **{"in": 2, "out": 1}))
            expected_totals = {"in": 2 * run_index + 2, "out": run_index + 1}
            assert result.lines == {"door": expected_totals}
            assert result.events[0].detail == {"line": "door", "direction": "in", **expected_totals}
            totals.accumulate_totals(FrameResult())
            assert LineTotals(outbox, "other", ["door"]).initial_totals == {"door": {"in": 0, "out": 0}}


@pytest.fixture
def set_clock(monkeypatch):
    return lambda iso_time: monkeypatch.setattr(time, "time", datetime.fromisoformat(iso_time).timestamp)


def create_door_totals(outbox, timezone="Europe/Paris"):
    return LineTotals(outbox, "yard", ["door"], lambda: timezone)


def get_daily_counts(totals):
    state = totals.add_daily_counts(State("none", None))
    return state.today, *state.lines_today["door"].values()


@pytest.mark.parametrize(
    ("first_time", "last_time", "midnight"),
    [
        ("2027-01-05T00:00+01:00", "2027-01-05T23:59:59+01:00", "2027-01-06T00:00+01:00"),
        ("2027-03-28T00:00+01:00", "2027-03-28T23:59:59+02:00", "2027-03-29T00:00+02:00"),
        ("2027-10-31T00:00+02:00", "2027-10-31T23:59:59+01:00", "2027-11-01T00:00+01:00"),
    ],
)
def test_daily_counts_survive_a_restart_and_reset_at_local_midnight(
    tmp_path, set_clock, first_time, last_time, midnight
):
    set_clock(first_time)
    with closing(Outbox(tmp_path / "outbox")) as outbox:
        create_door_totals(outbox).accumulate_totals(create_crossing_result("door", **{"in": 3, "out": 1}))
    set_clock(last_time)
    with closing(Outbox(tmp_path / "outbox")) as outbox:
        totals = create_door_totals(outbox)
        totals.accumulate_totals(create_crossing_result("door", **{"in": 1, "out": 0}))
        assert get_daily_counts(totals) == (first_time[:10], 4, 1, 3)
        set_clock(midnight)
        assert get_daily_counts(totals) == get_daily_counts(create_door_totals(outbox)) == (midnight[:10], 0, 0, 0)
        result = totals.accumulate_totals(create_crossing_result("door", **{"in": 1, "out": 2}))
        assert get_daily_counts(totals) == (midnight[:10], 0, 2, -2)
        assert result.lines == {"door": {"in": 4, "out": 3}}


def test_unset_clock_does_not_reset_the_daily_counts(tmp_path, set_clock):
    with closing(Outbox(tmp_path / "outbox")) as outbox:
        for iso_time in ("1970-01-01T00:01+00:00", "2027-01-05T12:00+01:00", "1970-01-01T00:01+00:00"):
            set_clock(iso_time)
            create_door_totals(outbox).accumulate_totals(create_crossing_result("door", **{"in": 1, "out": 0}))
        set_clock("2027-01-05T12:10+01:00")
        assert get_daily_counts(create_door_totals(outbox)) == ("2027-01-05", 3, 0, 3)


def test_site_with_no_timezone_uses_the_system_time_zone(tmp_path, set_clock):
    set_clock("2027-01-05T15:00+00:00")
    try:
        with pytest.MonkeyPatch.context() as patch, closing(Outbox(tmp_path / "outbox")) as outbox:
            patch.setenv("TZ", "JST-9")
            time.tzset()
            assert get_daily_counts(create_door_totals(outbox, None))[0] == "2027-01-06"
    finally:
        time.tzset()
