"""Paths in the site file, and the password files to which they refer."""

import os
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, ValidationInfo

from stillwatch.errors import StillwatchError

CREDENTIALS_VARIABLE = "$CREDENTIALS_DIRECTORY"


def resolve_site_path(path: Path, info: ValidationInfo) -> Path:
    """Expand `~` and `$CREDENTIALS_DIRECTORY` in `path`, and resolve it relative to the site file's directory."""
    if path.parts[:1] == (CREDENTIALS_VARIABLE,):
        path = Path(os.path.expandvars(path.parts[0]), *path.parts[1:])
    return Path(info.context or ".", os.path.expanduser(path))  # noqa: PTH111 (Path's raises for an unknown user)


SitePath = Annotated[Path, AfterValidator(resolve_site_path)]


def read_password(path: Path, key: str) -> str:
    """Return the password stored at `path`. An error message cites `key`, the setting that specified `path`."""
    try:
        return path.read_text("utf-8-sig").rstrip("\r\n")
    except (OSError, UnicodeDecodeError):
        if CREDENTIALS_VARIABLE in path.parts:
            raise StillwatchError(
                f"A {key} is a systemd credential, which only the service can read. To use it here, set "
                "CREDENTIALS_DIRECTORY to a directory with a copy."
            ) from None
        # The message omits `path`, since users sometimes enter the password itself as the path.
        raise StillwatchError(f"A {key} is missing or unreadable. Give a UTF-8 file's path.") from None
