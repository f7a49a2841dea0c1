"""One version of the site file, and the derivation of the next version from a list of changes."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from stillwatch.config.site import Site
from stillwatch.vision.kind_settings import KindSettings
from stillwatch.vision.kinds import KINDS, TITLES
from stillwatch_trainer.setup.changes import Change, YamlMapping, get_value
from stillwatch_trainer.setup.identifiers import IdRegistry
from stillwatch_trainer.setup.rewrite import rewrite_yaml
from stillwatch_trainer.setup.rules import expand_rule_change, find_missing_shape

KindKey = tuple[str, str]
"""A camera's id and the name of a kind."""


class Version(NamedTuple):
    """One version of the site file: its text, the validated site, and the changes from the previous version."""

    text: str
    site: Site
    missing_keys: list[str]
    """Required keys that are absent from `text`, and have placeholder values in `site`."""
    ids: IdRegistry
    suspended_kinds: frozenset[KindKey] = frozenset()
    """Kinds that were disabled because their last shape was removed. They are enabled when one is drawn again."""
    changes: Sequence[Change] = ()
    """The changes as requested, by id."""
    changed_paths: Sequence[list[str]] = ()
    """The keys of the file that `changes` resolved to."""


class VersionEditor:
    """Working copy of `version`, whose `text` may be invalid between changes."""

    def __init__(self, version: Version, parse_text: Callable[[str], YamlMapping]) -> None:
        self._parse_text = parse_text
        self.text = version.text
        self.ids = version.ids.copy()
        self.suspended_kinds = set(version.suspended_kinds)
        self.changed_paths: list[list[str]] = []
        self.notices: list[str] = []
        """Messages that describe the side effects of the changes."""

    def apply_changes(self, changes: Sequence[Change]) -> None:
        """Apply `changes` in order, and then suspend or resume the kinds whose shapes they removed or restored."""
        old_missing_shapes = self._find_missing_shapes()
        for change in changes:
            values = self._parse_text(self.text)
            file_changes = expand_rule_change(self.ids.resolve_change(change, values), values)
            self.changed_paths += [file_change.path for file_change in file_changes]
            self._rewrite_text(file_changes)
        self._rewrite_text(list(self._iter_suspension_changes(old_missing_shapes)))

    def _rewrite_text(self, changes: Sequence[Change]) -> None:
        for change in changes:
            values = self._parse_text(self.text)
            self.notices += change.model_copy(deep=True).apply_to(values)
            self.text = rewrite_yaml(self.text, values, self._parse_text)

    def _find_missing_shapes(self) -> dict[KindKey, str]:
        """Return a description of the shape that each kind lacks, for the cameras that have an id."""
        values = self._parse_text(self.text)
        return {
            (camera_id, kind): missing_shape
            for path, camera_id in self.ids.get_ids_by_path().items()
            if len(path) == 2
            for kind in KINDS
            if (missing_shape := find_missing_shape(get_value(values, path) or {}, kind))
        }

    def _iter_suspension_changes(self, old_missing_shapes: dict[KindKey, str]) -> Iterator[Change]:
        """Yield changes to `enabled`, since a file cannot be saved while it enables a kind that lacks its shape."""
        values = self._parse_text(self.text)
        new_missing_shapes = self._find_missing_shapes()
        for key in sorted(old_missing_shapes.keys() ^ new_missing_shapes.keys()):
            camera_id, kind = key
            kind_path = ["cameras", self.ids.resolve_key(camera_id), "kinds", kind]
            raw_settings = get_value(values, kind_path)
            if key in new_missing_shapes and raw_settings is not None and _is_enabled(raw_settings):
                self.suspended_kinds.add(key)
                self.notices.append(f"“{TITLES[kind]}” is off until you draw {new_missing_shapes[key]}.")
                yield Change(path=[*kind_path, "enabled"], value=False)
            elif key in old_missing_shapes and key in self.suspended_kinds:
                self.suspended_kinds.remove(key)
                self.notices.append(f"“{TITLES[kind]}” is on again.")
                yield Change(path=[*kind_path, "enabled"])


def _is_enabled(raw_settings: YamlMapping) -> bool:
    return KindSettings.model_validate({"enabled": get_value(raw_settings, ["enabled"])}).enabled
