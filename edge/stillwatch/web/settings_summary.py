"""Read-only description of a site's settings. It lists selected values only, so that it cannot contain a secret."""

import re

from stillwatch.config.schedule import DAYS, Period
from stillwatch.config.site import Camera, Site, split_url
from stillwatch.vision.kind_settings import Shape
from stillwatch.vision.kinds import KINDS

Row = tuple[str, str]
"""Title and text. A text may have several lines."""


def summarise_site(site: Site) -> list[dict[str, object]]:
    """Return a section, with a `title` and `rows`, for the device and for each camera of `site`."""
    host, port = site.mqtt.address
    history = site.history
    device_rows = [
        ("Name", site.device),
        ("Broker", f"{site.mqtt.url_parts.scheme}://{host}:{port}"),
        ("Time zone", site.timezone or "Not set, so the system's is used"),
        ("Detector", site.detector.name if site.detector else "None"),
        ("History", f"{history.days:g} days, up to {history.quota_mb:g} MB" if history else "Off"),
    ]
    sections: list[dict[str, object]] = [{"title": "Device", "rows": device_rows}]
    for name, camera in site.cameras.items():
        sections.append({"title": name, "rows": _summarise_camera(camera, bool(site.detector))})
    return sections


def _summarise_camera(camera: Camera, has_detector: bool) -> list[Row]:
    capabilities = {"view"}
    if has_detector:
        capabilities |= {"tracks", "detector"}
    if camera.model:
        capabilities |= {"tracks", "people", "anomalies"}
    shapes = [*camera.zones.values(), *camera.lines.values()]
    available_kinds = [name for name, kind in KINDS.items() if kind.required_capability in capabilities]
    # A kind with labels is raised only by a zone or a line, and is listed there.
    camera_kinds = [kind for kind in available_kinds if not KINDS[kind].has_labels and camera.should_alert(kind)]
    rows = [
        ("Source", _describe_source(camera)),
        ("Model", "Fitted" if camera.model else "None"),
        ("Sensitivity", f"{camera.sensitivity:g}"),
        ("Masks", f"{len(camera.privacy)} privacy, {len(camera.ignore)} ignore"),
        ("Alerts", _describe_rules(camera, camera_kinds, None)),
    ]
    titles = [*(f"Zone {name}" for name in camera.zones), *(f"Line {name}" for name in camera.lines)]
    for title, shape in zip(titles, shapes, strict=True):
        kinds = [kind for kind in available_kinds if kind in (*shape.OWN_KINDS, *shape.kinds)]
        if not dict(shape)["allowed"] and "opposing_flow" in kinds:
            kinds.remove("opposing_flow")
        rows.append((title, _describe_rules(camera, kinds, shape)))
    return rows


def _describe_source(camera: Camera) -> str:
    """Return the type of `camera.source`, or a URL's scheme and host. Its path and query may contain a password."""
    if url := split_url(camera.source.get_secret_value()):
        return f"{url.scheme}://{re.split(r'[/?#]', url.rest)[0]}"
    return "Attached camera" if camera.is_attached else "Video file"


def _describe_rules(camera: Camera, kinds: list[str], shape: Shape | None) -> str:
    """Return a line for each of `kinds` that is enabled at `shape`."""
    lines = []
    for kind in kinds:
        settings = camera.resolve_kind_settings(kind, shape)
        if not settings.enabled:
            continue
        conditions = []
        if KINDS[kind].has_labels:
            conditions.append(" or ".join(settings.labels))
        if settings.zones:
            conditions.append(f"in {' or '.join(settings.zones)}")
        if settings.after_s:
            conditions.append(f"after {settings.after_s:g} s")
        if not settings.alert:
            conditions.append("no alert")
        elif settings.schedule:
            conditions.extend(map(_describe_period, settings.schedule))
        lines.append(KINDS[kind].title + (f" ({'; '.join(conditions)})" if conditions else ""))
    return "\n".join(lines) or "None"


def _describe_period(period: Period) -> str:
    return period.hours if period.days == DAYS else f"{', '.join(period.days)} {period.hours}"
