"""Default settings that `serve` writes to a site file, which may not be complete yet."""

import logging
from collections.abc import Mapping
from pathlib import Path

from pydantic import JsonValue

from stillwatch.config.atomic import write_atomically
from stillwatch.errors import StillwatchError, format_error
from stillwatch_trainer.setup.changes import Change
from stillwatch_trainer.setup.draft import Draft

log = logging.getLogger("stillwatch.serve")


def write_site_defaults(site_path: Path, defaults: Mapping[str, JsonValue]) -> None:
    """Add each top-level key of `defaults` that the file at `site_path` lacks. Log a failure instead of raising it."""
    try:
        draft = Draft(site_path)
        draft.apply_changes([Change(path=[key], value=defaults[key]) for key in defaults if key not in draft.values])
        if draft.unsaved_step_count:
            # `Draft.save` refuses a site that has no device name or no camera yet.
            with write_atomically(site_path) as temporary_path:
                temporary_path.touch(site_path.stat().st_mode if site_path.exists() else 0o666)
                temporary_path.write_text(draft.current.text, "utf-8")
    except (StillwatchError, OSError) as error:
        log.warning("Cannot add %s to the site file. %s", " and ".join(defaults), format_error(error))
