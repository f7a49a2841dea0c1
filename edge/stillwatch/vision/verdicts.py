"""Verdicts on events, and what a `no` does for each kind: a fit applies it, or a setting helps instead."""

from typing import Literal

from stillwatch.vision.kinds import KINDS, Kind
from stillwatch.vision.schema import FrozenModel

Remedy = Literal["ignore", "labels", "schedule", "after_s", "sensitivity", "confirm_view"]
"""Setting or action that prevents a false event."""
FITTED_KINDS = ("anomaly", "person_runs")
"""Kinds whose events carry `Event.motion`. The others follow from the detector and the site file."""
_REMEDY_DESCRIPTIONS: dict[Remedy, str] = {
    "ignore": "an ignore mask at that position",
    "labels": "other labels",
    "schedule": "a schedule",
    "after_s": "a longer delay (after_s)",
    "sensitivity": "a lower sensitivity",
    "confirm_view": "confirming the view",
}


class EventVerdict(FrozenModel):
    """A user's verdict on one event."""

    kind: str
    verdict: Literal["yes", "no"]
    description: str
    """Summary and time of the event, by which the user recognises it."""
    motion: str = ""
    """The event's `Event.motion`."""


def _list_remedies(kind: Kind) -> list[Remedy]:
    if kind.zone_anchor == "view":
        return ["confirm_view", "schedule"]
    remedies: list[Remedy] = ["ignore"]
    if kind.has_labels:
        remedies.append("labels")
    if kind.after_s is not None:
        remedies.append("after_s")
    if kind.has_graded_score:
        remedies.append("sensitivity")
    return [*remedies, "schedule"]


REMEDIES = {name: _list_remedies(kind) for name, kind in KINDS.items()}
"""Remedies for a false event, by kind."""


def can_fit_apply(kind: str) -> bool:
    """Return True if a fit can apply a verdict on an event of `kind`."""
    return kind in FITTED_KINDS


def get_rejection_advice(kind: str) -> str:
    """Return what the next fit does with a rejected event of `kind`, or what helps instead."""
    if can_fit_apply(kind):
        return "After the next fit, motion like this at this position raises no event. Other motion still does."
    *descriptions, last_description = (_REMEDY_DESCRIPTIONS[remedy] for remedy in REMEDIES[kind])
    return f"A fit cannot change this kind of event. What helps: {', '.join(descriptions)} or {last_description}."
