"""Table of event kinds, from which settings, defaults, labels and Home Assistant entities are derived."""

from typing import Literal, NamedTuple

Label = Literal["person", "vehicle", "animal"]
LABELS: tuple[Label, ...] = ("person", "vehicle", "animal")
PLURAL_LABELS: dict[Label, str] = {"person": "people", "vehicle": "vehicles", "animal": "animals"}
Capability = Literal["view", "tracks", "detector", "people", "anomalies"]
"""Prerequisite of a kind. A detector or a model provides `tracks`; only a fit provides `people` and `anomalies`."""


class Kind(NamedTuple):
    """Definition of one kind of event."""

    title: str
    """Display name, for the pages and the demo."""
    rule: str | None
    """Rule that raises the kind, as `module:Class` in `behaviour/rules`, or None if another stage raises it."""
    required_capability: Capability = "tracks"
    """Capability that a camera needs to detect the kind."""
    should_alert: bool = True
    """Default of the `alert` setting."""
    after_s: float | None = None
    """Default delay before the event is raised, or None if the kind does not accept `after_s` in the site file."""
    zone_anchor: Literal["foot_point", "base", "area", "view"] = "foot_point"
    """Geometry that is tested against zones: the tracks' foot points, the bottom center of the box, or the whole box.

    A `view` event belongs to no zone, and cannot be restricted to one.
    """
    should_follow_track: bool = False
    """True if the event's box is drawn at the current position of its track."""
    has_graded_score: bool = False
    """True if the score increases with the evidence, so that a review can list candidates below the threshold."""
    has_labels: bool = False
    """True if the kind accepts `labels` in the site file, and can therefore apply to vehicles and animals."""
    entities: tuple[str, str] | None = None
    """Names of the Home Assistant binary sensor that is on during the event, and of the state's track count field."""
    summary: str | None = None
    """Template of the summary, with the fields that `summary.py` fills. The default is `title` and the location."""


KINDS: dict[str, Kind] = {
    "anomaly": Kind(
        "Unusual movement", rule=None, required_capability="anomalies", zone_anchor="area", has_graded_score=True
    ),
    "person_seen": Kind(
        "Someone is in view",
        summary="Person seen {location}",
        rule="presence:PresenceRule",
        should_alert=False,
        entities=("occupancy", "people"),
    ),
    "vehicle_seen": Kind(
        "A vehicle is in view",
        summary="Vehicle seen {location}",
        rule="presence:PresenceRule",
        required_capability="detector",
        should_alert=False,
        entities=("vehicle", "vehicles"),
    ),
    "animal_seen": Kind(
        "An animal is in view",
        summary="Animal seen {location}",
        rule="presence:PresenceRule",
        required_capability="detector",
        should_alert=False,
        entities=("animal", "animals"),
    ),
    "person_fell": Kind(
        "Someone falls",
        summary="Person fell {location}",
        rule="falls:FallRule",
        required_capability="detector",
        after_s=5.0,
        should_follow_track=True,
    ),
    "person_runs": Kind(
        "Someone runs",
        summary="Person running {location}",
        rule="runs:RunRule",
        required_capability="people",
        should_follow_track=True,
        has_graded_score=True,
    ),
    "people_meet": Kind(
        "People meet",
        summary="People met {location}",
        rule="pairs:PairRule",
        required_capability="people",
        should_alert=False,
        has_graded_score=True,
    ),
    "people_split": Kind(
        "People part",
        summary="People parted {location}",
        rule="pairs:PairRule",
        required_capability="people",
        should_alert=False,
        has_graded_score=True,
    ),
    "object_put": Kind(
        "Something is put down",
        summary="Object put down {location}",
        rule="objects:ObjectRule",
        required_capability="people",
        should_alert=False,
        zone_anchor="base",
        has_graded_score=True,
    ),
    "object_left": Kind(
        "Something is left behind",
        summary="Object left behind {location}",
        rule="objects:ObjectRule",
        required_capability="people",
        after_s=30.0,
        zone_anchor="base",
    ),
    "zone_entered": Kind(
        "A zone is entered",
        summary="{subject} entered {zones}",
        rule="zones:ZoneRule",
        should_follow_track=True,
        has_labels=True,
    ),
    "loitering": Kind(
        "Someone lingers in a zone",
        summary="{subject} loitering {location}",
        rule="zones:ZoneRule",
        after_s=60.0,
        should_follow_track=True,
        has_labels=True,
    ),
    "line_crossed": Kind(
        "A line is crossed", summary="{subject} crossed {line} {direction}", rule="lines:LineRule", has_labels=True
    ),
    "opposing_flow": Kind(
        "Someone goes the wrong way",
        summary="{subject} going the wrong way {location}",
        rule="zones:ZoneRule",
        should_follow_track=True,
        has_labels=True,
    ),
    "view_changed": Kind("The camera is covered or moved", rule=None, required_capability="view", zone_anchor="view"),
}
"""Kinds by name, in the order that their rules run. Each `after_s` exceeds ordinary pauses, such as to tie a lace."""

TITLES = {name: kind.title for name, kind in KINDS.items()}
