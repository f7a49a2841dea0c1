import pytest

from stillwatch.vision.events import Event
from stillwatch.vision.kinds import KINDS
from stillwatch.vision.summary import format_summary


@pytest.mark.parametrize(
    ("kind", "fields", "expected_summary"),
    [
        ("zone_entered", {"label": "vehicle", "zones": ("drive",)}, "Vehicle entered drive"),
        ("zone_entered", {"zones": ("{line} {0}",)}, "Something entered {line} {0}"),
        ("person_fell", {"label": "person"}, "Person fell"),
        ("object_left", {"zones": ("hall", "till")}, "Object left behind in hall and till"),
        ("opposing_flow", {"label": "person", "detail": {"line": "exit"}}, "Person going the wrong way at exit"),
        ("view_changed", {"detail": {"reason": "covered"}}, "Camera covered"),
        ("anomaly", {}, "Unusual movement"),
    ],
)
def test_summary_names_the_subject_the_action_and_the_location(kind, fields, expected_summary):
    assert format_summary(Event(kind, 0, 0, **fields)) == expected_summary


def test_every_kind_has_a_distinct_summary():
    assert len({format_summary(Event(kind, 0, 0)) for kind in KINDS}) == len(KINDS)
