"""The site file with its unsaved edits. The server holds this state, so it persists across page reloads."""

import shutil
from collections.abc import Sequence
from copy import deepcopy
from functools import lru_cache
from pathlib import Path

from pydantic import ValidationError
from yaml.reader import Reader

from stillwatch.commands.check import build_checks, run_checks
from stillwatch.config.atomic import write_atomically
from stillwatch.config.site import Site
from stillwatch.config.yamlfile import MAX_BYTES, parse_yaml
from stillwatch.errors import StillwatchError, format_error, format_validation_error, format_validation_problem
from stillwatch_trainer.setup.changes import Change, YamlMapping, get_value
from stillwatch_trainer.setup.identifiers import IdRegistry
from stillwatch_trainer.setup.logins import SecretFiles, find_service_only_checks
from stillwatch_trainer.setup.version import Version, VersionEditor

REQUIRED_KEY_PROMPTS = {"device": "name the device", "mqtt": "enter the broker", "cameras": "add a camera"}
"""Keys that are required for saving, each with the instruction that is shown while it is missing."""
PLACEHOLDERS = {"device": "setup", "mqtt": {"url": "mqtt://unset"}, "cameras": {"unset": {"source": "unset"}}}
"""Substitutes for missing required keys, so that the other keys can be validated. They are never written."""


def format_edit_error(error: ValidationError) -> str:
    """Return the problem in `error` as a sentence. It has no key path, since the page shows it at the edited field."""
    message = format_validation_problem(error)
    return message[0].upper() + message[1:]


@lru_cache(maxsize=4)
def _parse_cached(text: str, path: Path) -> object:
    """Return the shared, parsed value of `text`. One edit reads its old and its new text several times each."""
    return parse_yaml(text.encode(), path)


class Draft:
    """Undo history of the site file at `path`, whose first version is the file on disk.

    Every version is valid, except that required keys may be missing.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.secret_files = SecretFiles(path.absolute().parent)
        self._file_content = self._read_file()
        self._history = [self._load_version(self._file_content, IdRegistry())]
        self.revision = 0
        """Counter that increments on every update, so that a request from a stale page can be detected."""
        self.notices: list[str] = []
        """Messages that describe the side effects of the latest update."""
        self.file_error: str | None = None
        """Error message if the file on disk has become invalid or unreadable."""

    @property
    def current(self) -> Version:
        """The latest version."""
        return self._history[-1]

    @property
    def saved(self) -> Version:
        """The version on disk."""
        return self._history[0]

    @property
    def values(self) -> YamlMapping:
        """The parsed, unvalidated contents of the latest version."""
        return self._parse_text(self.current.text)

    @property
    def unsaved_step_count(self) -> int:
        """Number of steps that can be undone."""
        return len(self._history) - 1

    def apply_changes(self, changes: Sequence[Change]) -> None:
        """Apply `changes` atomically as one undo step. Raise `StillwatchError` if the result is invalid."""
        self._increment_revision(self._append_version(changes))

    def undo(self) -> None:
        """Discard the latest unsaved step, if there is one."""
        if self.unsaved_step_count:
            self._history.pop()
        self._increment_revision([])

    def reload_if_changed(self, notice: str | None = None) -> None:
        """Reload the file if it was modified, and reapply the unsaved changes to its new text.

        `notice` describes the modification. By default, it is attributed to another program.
        """
        try:
            content = self._read_file()
            if content == self._file_content and not self.file_error:
                return
            if not content.strip():
                # An editor may have truncated the file in order to write it.
                self._file_content = content
                self.file_error = None
                self._increment_revision([f"{self.path.name} was emptied or removed. Save writes it again."])
                return
            new_base = self._load_version(content, self.saved.ids, self.saved.site)
        except (StillwatchError, OSError) as error:
            message = f"The site file was changed, and must be corrected first. {format_error(error)}"
            if message != self.file_error:
                self.file_error = message
                self._increment_revision([])
            return
        self._file_content = content
        self.file_error = None
        notice = notice or f"{self.path.name} was changed by another program, and this page now shows that."
        self._increment_revision([notice, *self._rebase_history(new_base)])

    def save(self) -> None:
        """Write the file atomically. Raise `StillwatchError` if `stillwatch check --offline` would reject it."""
        version = self.current
        if self.file_error:
            raise StillwatchError(self.file_error)
        if version.missing_keys:
            prompts = [REQUIRED_KEY_PROMPTS[key] for key in version.missing_keys]
            raise StillwatchError(f"Before saving, {' and '.join(prompts)}.")
        checks = build_checks(version.site, is_offline=True)
        for name in find_service_only_checks(version.site):
            checks.pop(name, None)
        for result in run_checks(checks):
            if not result.has_passed:
                raise StillwatchError(f"Not saved. {result.name}: {result.message}")
        content = version.text.encode(Reader(self._file_content).encoding or "utf-8")
        with self.secret_files.write_secrets(version.site), write_atomically(self.path) as temporary_path:
            temporary_path.write_bytes(content)
            if self.path.exists():
                shutil.copymode(self.path, temporary_path)
            if self._read_file() != self._file_content:
                raise StillwatchError("Not saved, since another program has just changed the file. Save again.")
        self._file_content = content
        self._history = [version]
        self._increment_revision([])

    def _increment_revision(self, notices: list[str]) -> None:
        self.notices = notices
        self.revision += 1

    def _rebase_history(self, new_base: Version) -> list[str]:
        """Reapply the unsaved steps to `new_base`, and return notices that include any conflicts."""
        old_base, *unsaved_versions = self._history
        self._history = [new_base._replace(suspended_kinds=old_base.suspended_kinds)]
        notices = []
        if unsaved_versions:
            notices.append("Your unsaved changes were reapplied to it.")
        old_values = self._parse_text(old_base.text)
        new_values = self._parse_text(new_base.text)
        for version in unsaved_versions:
            try:
                self._append_version(version.changes, version.ids)
            except StillwatchError as error:
                notices.append(f"Your change to {' > '.join(version.changed_paths[0])} no longer applies: {error}")
                continue
            notices += [
                f"You both changed {' > '.join(path)}. Undo restores the file's value."
                for path in version.changed_paths
                if get_value(old_values, path) != get_value(new_values, path)
            ]
        return list(dict.fromkeys(notices))

    def _append_version(self, changes: Sequence[Change], earlier_ids: IdRegistry | None = None) -> list[str]:
        """Append the result of `changes` to the history unless the text is unchanged, and return their notices."""
        editor = VersionEditor(self.current, self._parse_text)
        try:
            editor.apply_changes(changes)
            site, missing_keys = self._validate_text(editor.text)
        except ValidationError as error:
            raise StillwatchError(format_edit_error(error)) from None
        if editor.text != self.current.text:
            editor.ids.synchronise_with(site, earlier_ids)
            suspended_kinds = frozenset(editor.suspended_kinds)
            self._history.append(
                Version(editor.text, site, missing_keys, editor.ids, suspended_kinds, changes, editor.changed_paths)
            )
        return editor.notices

    def _load_version(self, content: bytes, old_ids: IdRegistry, old_site: Site | None = None) -> Version:
        """Return the version whose file holds `content`. Cameras and shapes of `old_site` keep their `old_ids`."""
        text = self._decode_content(content)
        try:
            site, missing_keys = self._validate_text(text)
        except ValidationError as error:
            raise StillwatchError(f"{self.path}: {format_validation_error(error)}") from None
        ids = old_ids.copy()
        if old_site:
            ids.discard_modified_masks(old_site, site)
        ids.synchronise_with(site)
        return Version(text, site, missing_keys, ids)

    def _validate_text(self, text: str) -> tuple[Site, list[str]]:
        """Return the site that `text` describes, and the required keys for which it has placeholders."""
        values = self._parse_text(text)
        missing_keys = [key for key in REQUIRED_KEY_PROMPTS if not get_value(values, [key])]
        for key in missing_keys:
            Change.model_validate({"path": [key], "value": PLACEHOLDERS[key]}).apply_to(values)
        site = Site.model_validate(values, context=self.path.absolute().parent)
        self.secret_files.supply_secrets(site)
        return site, missing_keys

    def _parse_text(self, text: str) -> YamlMapping:
        values = deepcopy(_parse_cached(text, self.path)) or {}
        if not isinstance(values, dict):
            raise StillwatchError(f"{self.path} is not a site file. Pass the path of one, or of a new file.")
        return values

    def _read_file(self) -> bytes:
        if not self.path.exists():
            return b""
        with self.path.open("rb") as file:
            return file.read(MAX_BYTES + 1)

    def _decode_content(self, content: bytes) -> str:
        parse_yaml(content, self.path)  # Raises if `content` exceeds MAX_BYTES or is not text.
        return content.decode(Reader(content).encoding or "utf-8")
