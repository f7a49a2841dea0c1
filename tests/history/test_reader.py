import random
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from stillwatch.errors import StillwatchError
from stillwatch.history.entries import EntryFilter, FilterOptions
from tests.helpers.history import DAY_S, create_site, list_all_entries

LEFT_MASK = [[0, 0], [0.3, 0], [0.3, 1]]
RIGHT_MASK = [[1, 0], [0.7, 0], [0.7, 1]]


def test_missing_history_is_empty_and_is_not_created(reader, directory):
    assert reader.list_entries() == ([], None)
    assert reader.get_filter_options() == FilterOptions([], [], [], [], None, None)
    assert reader.get_counts(date(2027, 5, 1), date(2027, 5, 1), "day").lines == []
    assert not reader.set_verdict("a", "no")
    assert not directory.exists()


def test_random_filters_and_page_sizes_match_a_linear_scan(recorder, reader, factory):
    rng = random.Random(1)
    timezone = ZoneInfo("Asia/Kolkata")
    reader.apply_settings(create_site("Asia/Kolkata"))
    midnight = datetime(2027, 6, 1, tzinfo=timezone).timestamp()
    choices = {
        "camera": ["yard", "x' OR 1=1 --"],
        "kind": ["loitering", "person_seen"],
        "label": ["person", "vehicle"],
    }
    zone_names = ["drive", 'a "%_\\', "Ünï"]
    events = []
    for _ in range(300):
        event = {name: rng.choice(values) for name, values in choices.items()}
        zones = tuple(rng.sample(zone_names, rng.randrange(3)))
        start_time = midnight + rng.randrange(3) * DAY_S + rng.choice([-0.001, 0, 0, 5000])
        event_id = factory.record_event(recorder, start_time=start_time, zones=zones, **event)
        has_alerted = rng.random() < 0.5
        recorder.record_decision(event_id, None if has_alerted else "disarmed")
        day = datetime.fromtimestamp(start_time, timezone).date()
        events.append(
            event | {"id": event_id, "zones": zones, "time": start_time, "day": day, "has_alerted": has_alerted}
        )
    assert recorder.flush()
    events = sorted(events, key=lambda event: event["time"])[::-1]
    choices |= {"has_alerted": [False, True], "day": [date(2027, 5, 31) + timedelta(index) for index in range(5)]}
    for _ in range(40):
        conditions = {name: rng.choice(values) for name, values in choices.items() if rng.random() < 0.3}
        zone = rng.choice([None, None, *zone_names])
        expected_ids = [
            event["id"] for event in events if conditions.items() <= event.items() and zone in (None, *event["zones"])
        ]
        entries = list_all_entries(reader, rng.randint(10, 60), zone=zone, **conditions)
        assert [entry.id for entry in entries] == expected_ids
    assert reader.get_filter_options() == FilterOptions(
        cameras=sorted(choices["camera"]),
        zones=sorted(zone_names),
        labels=choices["label"],
        kinds=choices["kind"],
        first_day=date(2027, 5, 31),
        last_day=date(2027, 6, 3),
    )


@pytest.mark.parametrize(
    "arguments",
    [{"cursor": "1; DROP"}, {"cursor": "9" * 30 + "_1"}, {"limit": 201}, {"entry_filter": EntryFilter(day=date.max)}],
)
def test_invalid_page_request_is_refused(reader, arguments):
    with pytest.raises(StillwatchError):
        reader.list_entries(**arguments)


def test_verdicts_are_set_and_cleared(recorder, reader, factory, caplog):
    event_ids = [factory.record_event(recorder) for _ in range(3)]
    recorder.record_verdict("yard", event_ids[0], "no")
    recorder.record_verdict("other", event_ids[2], "no")
    assert recorder.flush()
    assert "other: ignored a verdict" in caplog.text
    assert reader.set_verdict(event_ids[1], "yes")
    assert not reader.set_verdict("\ud800", "yes")
    with pytest.raises(StillwatchError, match="yes or no"):
        reader.set_verdict(event_ids[1], "maybe")
    assert [entry.verdict for entry in reader.list_verdicts("yard")] == ["no", "yes"]
    assert not reader.list_verdicts("other")
    assert reader.set_verdict(event_ids[1], None)
    assert [entry.id for entry in reader.list_verdicts()] == [event_ids[0]]


@pytest.mark.parametrize(
    ("settings", "is_withheld"),
    [
        ({"privacy": [LEFT_MASK]}, False),
        ({}, False),
        ({"privacy": [LEFT_MASK, RIGHT_MASK]}, True),
        ({"privacy": [RIGHT_MASK]}, True),
        ({"privacy": [LEFT_MASK], "rotate": 180}, True),
        ({"camera_name": "renamed", "privacy": [LEFT_MASK]}, False),
        ({"camera_name": "renamed", "privacy": [RIGHT_MASK]}, True),
    ],
)
def test_media_that_predates_a_privacy_mask_is_withheld(recorder, reader, factory, tmp_path, settings, is_withheld):
    camera = create_site(privacy=[LEFT_MASK]).cameras["yard"]
    event_id = factory.record_event(recorder)
    clip_path = tmp_path / "clip.mp4"
    clip_path.write_bytes(b"video")
    recorder.record_snapshot(event_id, b"jpeg", camera)
    recorder.record_clip(event_id, clip_path, 5.0, camera)
    assert recorder.flush()
    reader.apply_settings(create_site(**settings))
    entry = reader.get_entry(event_id)
    assert entry.is_media_withheld == (entry.snapshot_path is None) == (entry.clip_path is None) == is_withheld
