"""Human-readable event descriptions for the pages and the demo."""

from collections.abc import Mapping, Sequence

from stillwatch.vision.kinds import TITLES

REASON_DESCRIPTIONS = {
    "speed": "faster than is usual there",
    "direction": "a crowd going an unusual way",
    "moved": "it has moved",
    "covered": "it is covered",
    "blurred": "it is blurred",
    "frozen": "its image is frozen",
}


def describe_event(kind: str, zones: Sequence[str], detail: Mapping[str, object]) -> str:
    """Return the title of `kind` with its location, direction and reason, as in `A line is crossed: door, going in`."""
    parts = [str(detail["line"])] if "line" in detail else list(zones)
    if "direction" in detail:
        parts.append(f"going {detail['direction']}")
    if reason := REASON_DESCRIPTIONS.get(str(detail.get("reason"))):
        parts.append(reason)
    return f"{TITLES[kind]}: {', '.join(parts)}" if parts else TITLES[kind]
