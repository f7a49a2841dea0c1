"""Changes to the site file that prevent a false event, which History offers after a verdict of `no`."""

import shlex
from typing import NamedTuple
from urllib.parse import urlencode

import yaml

from stillwatch.config.site import Camera, Site
from stillwatch.history.entries import Entry
from stillwatch.vision.kind_settings import Shape
from stillwatch.vision.verdicts import REMEDIES, Remedy

MASK_MARGIN = 0.02
"""Margin of a suggested ignore mask around the event's box, as a fraction of the image."""
EXAMPLE_SCHEDULE = "22:00-06:00"
MAX_DELAY_S = 3000
MIN_SENSITIVITY = 0.5


class Suggestion(NamedTuple):
    """One remedy for one event."""

    title: str
    settings_fragment: str
    """URL fragment that opens the setting on the setup page."""
    text: str
    """YAML to merge into the site file, or a shell command if `is_command`."""
    is_command: bool = False


def list_suggestions(entry: Entry, site: Site) -> list[Suggestion]:
    """Return the remedies that apply to `entry` under the current settings of `site`."""
    if entry.camera not in site.cameras:
        return []
    builder = _SuggestionBuilder(entry, site)
    suggestions = (builder.build_suggestion(remedy) for remedy in REMEDIES.get(entry.kind, []))
    return [suggestion for suggestion in suggestions if suggestion]


class _SuggestionBuilder:
    """Builder of the suggestions for `entry`. Each changes its kind only, at its zone or line if it has one."""

    def __init__(self, entry: Entry, site: Site) -> None:
        self._entry = entry
        self._timezone = site.timezone
        self._camera = site.cameras[entry.camera]
        self._shape_type, self._shape_name, shape = _find_shape(entry, self._camera)
        self._settings = self._camera.resolve_kind_settings(entry.kind, shape)

    def build_suggestion(self, remedy: Remedy) -> Suggestion | None:
        """Return the suggestion for `remedy`, or None if it cannot help."""
        entry = self._entry
        settings = self._settings
        location = f" at {self._shape_name}" if self._shape_name else ""
        other_labels = [label for label in settings.labels if label != entry.label]
        match remedy:
            case "ignore" if entry.message.get("box"):
                return self._suggest_mask(*entry.message["box"])
            case "labels" if entry.label in settings.labels:
                labels = other_labels or ["vehicle" if entry.label == "person" else "person"]
                return self._suggest_setting(f"Watch for other labels{location}", "labels", labels)
            case "after_s" if settings.after_s and settings.after_s < MAX_DELAY_S:
                delay_s = min(round(2 * settings.after_s), MAX_DELAY_S)
                return self._suggest_setting(f"Wait longer than {settings.after_s:g} s{location}", "after_s", delay_s)
            case "sensitivity" if settings.sensitivity > MIN_SENSITIVITY:
                sensitivity = max(round(0.8 * settings.sensitivity, 2), MIN_SENSITIVITY)
                return self._suggest_setting("Lower the sensitivity", "sensitivity", sensitivity)
            case "schedule":
                return self._suggest_setting(f"Alert only at certain hours{location}", "schedule", EXAMPLE_SCHEDULE)
            case "confirm_view" if not self._camera.model:
                command = f"make confirm-view HOST=user@device CAMERA={shlex.quote(entry.camera)}"
                return Suggestion("Check the zones and masks, and confirm the view", "", command, is_command=True)
        return None

    def _suggest_mask(self, x: float, y: float, width: float, height: float) -> Suggestion:
        edges = (x - MASK_MARGIN, y - MASK_MARGIN, x + width + MASK_MARGIN, y + height + MASK_MARGIN)
        left, top, right, bottom = (round(min(max(edge, 0.0), 1.0), 3) for edge in edges)
        corners = [(left, top), (right, top), (right, bottom), (left, bottom)]
        # The existing masks are included, since the list replaces the one in the site file.
        masks = [[list(point) for point in polygon] for polygon in [*self._camera.ignore, corners]]
        fragment = self._build_fragment(ignore=f"{left},{top},{right - left:.3f},{bottom - top:.3f}")
        return Suggestion("Ignore everything at this box", fragment, self._format_yaml({"ignore": masks}))

    def _suggest_setting(self, title: str, key: str, value: object) -> Suggestion:
        values: dict[str, object] = {"kinds": {self._entry.kind: {key: value}}}
        fragment = self._build_fragment()
        if self._shape_name:
            values = {f"{self._shape_type}s": {self._shape_name: values}}
            fragment = self._build_fragment(**{self._shape_type: self._shape_name})
        text = self._format_yaml(values)
        if key == "schedule" and not self._timezone:
            text = f"timezone: Europe/Paris  # Use the site's.\n{text}"
        return Suggestion(title, fragment, text)

    def _build_fragment(self, **parameters: str) -> str:
        return urlencode({"camera": self._entry.camera, **parameters})

    def _format_yaml(self, camera_values: dict[str, object]) -> str:
        values = {"cameras": {self._entry.camera: camera_values}}
        return yaml.safe_dump(values, default_flow_style=None, allow_unicode=True)


def _find_shape(entry: Entry, camera: Camera) -> tuple[str, str | None, Shape | None]:
    """Return the type (`zone` or `line`), name and settings of the shape that raised `entry`, if it still exists."""
    if line_name := entry.message.get("detail", {}).get("line"):
        line = camera.lines.get(line_name)
        return "line", line_name if line else None, line
    for name in entry.zones:
        if name in camera.zones and entry.kind in camera.zones[name].OWN_KINDS:
            return "zone", name, camera.zones[name]
    return "zone", None, None
