import json

from stillwatch.mqtt.messages import MessageComposer
from stillwatch.vision.event_filter import EventFilter
from stillwatch.vision.events import Event
from stillwatch.vision.settings import WatchSettings


def test_event_over_an_hour_is_ended_and_continued():
    event = Event("object_left", 5.0, 10.0)
    event_filter = EventFilter(WatchSettings())

    def get_accepted_phases(time_s, *events):
        accepted_events = event_filter.filter_events(events, time_s, lambda _: [])
        return [(accepted_event.phase, accepted_event.end_s) for accepted_event in accepted_events]

    assert get_accepted_phases(10, event) == [("start", None)]
    assert get_accepted_phases(3609) == []
    assert get_accepted_phases(3611) == [("end", 3611), ("start", None)]
    assert get_accepted_phases(4000, event.with_end(4000)) == [("end", 4000)]
    assert get_accepted_phases(9000) == []


def test_continuation_messages_have_new_ids_and_adjacent_times():
    event = Event("view_changed", 5.0, 10.0, detail={"reason": "covered"})
    event_filter = EventFilter(WatchSettings())
    composer = MessageComposer("yard")
    # The rule sets `end_s` to the last detection, which is before the second continuation starts.
    frames = [(10, [event]), (3611, []), (7212, []), (7213, [event.with_end(7210)])]
    messages = [
        json.loads(composer.compose_message(accepted_event))
        for time_s, events in frames
        for accepted_event in event_filter.filter_events(events, time_s, lambda _: [])
    ]
    ids = [message["id"] for message in messages[::2]]
    assert len(set(ids)) == 3
    assert [message["id"] for message in messages[1::2]] == ids
    assert [message["continues"] for message in messages] == [None, None, ids[0], ids[0], ids[1], ids[1]]
    assert [(message["start_s"], message["end_s"]) for message in messages[1::2]] == [
        (5, 3611),
        (3611, 7212),
        (7212, 7212),
    ]
    assert all(message["detail"] == {"reason": "covered"} for message in messages)


def test_event_that_ends_at_the_duration_limit_is_not_continued():
    event = Event("object_left", 5.0, 10.0)
    event_filter = EventFilter(WatchSettings())
    event_filter.filter_events([event], 10, lambda _: [])
    assert event_filter.filter_events([event.with_end(3611)], 3611, lambda _: []) == [event.with_end(3611)]
    assert not event_filter.open_events
