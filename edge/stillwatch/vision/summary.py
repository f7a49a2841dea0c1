"""Short descriptions of events, for notifications and images."""

from collections.abc import Mapping, Sequence

from stillwatch.vision.events import Event
from stillwatch.vision.kinds import KINDS

VIEW_SUMMARIES = {
    "moved": "Camera moved",
    "covered": "Camera covered",
    "blurred": "Camera image blurred",
    "frozen": "Camera image frozen",
}
"""Summary of `view_changed`, by `detail.reason`."""


def format_summary(event: Event) -> str:
    """Return a short phrase that describes `event`, such as "Vehicle entered drive"."""
    return format_summary_fields(event.kind, event.label, event.zones, event.detail)


def format_summary_fields(kind: str, label: str | None, zones: Sequence[str], detail: Mapping[str, object]) -> str:
    """Return the summary of the event whose message has these fields."""
    if kind == "view_changed" and (summary := VIEW_SUMMARIES.get(str(detail.get("reason")))):
        return summary
    zone_names = " and ".join(zones)
    location = f"in {zone_names}" if zones else ""
    if "line" in detail:
        location = f"at {detail['line']}"
    template = KINDS[kind].summary or KINDS[kind].title + " {location}"
    return template.format(
        subject=(label or "something").capitalize(),
        zones=zone_names or "a zone",
        line=detail.get("line", "a line"),
        direction=f"({detail['direction']})" if "direction" in detail else "",
        location=location,
    ).rstrip()
