"""Atomic output: a file or directory is built next to its target and then renamed."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stillwatch.errors import StillwatchError


@contextmanager
def write_atomically(target: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, which replaces `target` if the block succeeds."""
    target = target.resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        staging_directory = tempfile.TemporaryDirectory(prefix=".stillwatch-", dir=target.parent)
    except OSError as error:
        raise StillwatchError(f"Cannot write {target}: {error.strerror}. Choose another path.") from None
    with staging_directory:
        temporary_path = Path(staging_directory.name, "new" + target.suffix)
        backup_path = Path(staging_directory.name, "old")
        yield temporary_path
        # A directory cannot be renamed over a non-empty directory.
        if temporary_path.is_dir() and target.is_dir():
            target.rename(backup_path)
        try:
            temporary_path.replace(target)
        finally:
            if backup_path.exists() and not target.exists():
                backup_path.rename(target)
