"""The directory of snapshots and clips, and its agreement with the `media` table."""

import logging
import os
import re
import shutil
import sqlite3
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

log = logging.getLogger(__name__)

MEDIA_NAME_PATTERN = re.compile(r"[0-9a-f]{8}-[0-9a-f]{32}\.(jpg|mp4)")
"""Pattern of a media file's name: the id of the run that wrote it, and its own. Other files belong to the user."""
RESERVE_BYTES = 50e6
MAX_RESERVE_FRACTION = 0.05
"""Free space that is left for the outbox and the database: `RESERVE_BYTES`, or this fraction of a small disk."""


class MediaDirectory:
    """Files of one history. Only `create_path` may be called outside the recorder's thread."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._run_id = uuid.uuid4().hex[:8]
        self.open_clip_names: set[str] = set()
        """Names of the clips that are still being written, which are never evicted."""
        self.needs_reconciliation = True
        """True if the files and the `media` table may disagree."""

    def create_path(self, suffix: str) -> Path:
        """Return an unused path that ends in `suffix`."""
        return self.path / f"{self._run_id}-{uuid.uuid4().hex}{suffix}"

    def get_clip_name(self, source_path: Path) -> str:
        """Return the name in this directory of the clip that is written at `source_path`."""
        if source_path.parent == self.path:
            return source_path.name
        return f"{self._run_id}-{uuid.uuid5(uuid.NAMESPACE_URL, source_path.absolute().as_uri()).hex}.mp4"

    def get_size(self, name: str) -> int:
        """Return the size in bytes of the file `name`, or 0 if it is missing."""
        try:
            return (self.path / name).stat().st_size
        except FileNotFoundError:
            return 0

    def write_snapshot(self, name: str, jpeg: bytes) -> bool:
        """Write `jpeg` durably. Return False, leaving no file, if that fails."""
        try:
            self.path.mkdir(exist_ok=True)
            with (self.path / name).open("wb") as file:
                file.write(jpeg)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            self._discard_file(name, error)
            return False
        return True

    def import_clip(self, source_path: Path) -> bool:
        """Hard-link or else copy the clip at `source_path` into this directory. Return True if it is there."""
        path = self.path / self.get_clip_name(source_path)
        try:
            self.path.mkdir(exist_ok=True)
            if source_path != path and source_path.exists():
                with suppress(OSError):
                    os.link(source_path, path)
                with suppress(shutil.SameFileError):
                    shutil.copyfile(source_path, path)
        except OSError as error:
            self._discard_file(path.name, error)
        return path.exists()

    def delete_media(self, db: sqlite3.Connection, names: Iterable[str]) -> None:
        """Delete the files with `names`, and their rows."""
        for name in names:
            if MEDIA_NAME_PATTERN.fullmatch(name):
                (self.path / name).unlink(missing_ok=True)
            db.execute("DELETE FROM media WHERE name = ?", (name,))

    def reconcile_rows(self, db: sqlite3.Connection) -> None:
        """Delete rows with no file, and earlier runs' files with no row. Correct the sizes of unfinished clips."""
        unlisted_names = {path.name for path in self._list_files()}
        for name, recorded_bytes in db.execute("SELECT name, size_bytes FROM media").fetchall():
            size_bytes = self.get_size(name) if name in unlisted_names else 0
            if not size_bytes and not (name in self.open_clip_names and name in unlisted_names):
                self.delete_media(db, [name])
            elif size_bytes != recorded_bytes:
                db.execute("UPDATE media SET size_bytes = ? WHERE name = ?", (size_bytes, name))
            unlisted_names.discard(name)
        # A file of this run may be a clip whose row is still queued.
        self.delete_media(db, (name for name in unlisted_names if not name.startswith(self._run_id)))

    def free_disk_space(self) -> bool:
        """Delete the oldest files if less than the reserve is free. Return True if the reserve is free afterwards.

        This does not use the database, which may be impossible to open on a full disk.
        """
        usage = shutil.disk_usage(self.path.parent)
        reserve_bytes = min(RESERVE_BYTES, MAX_RESERVE_FRACTION * usage.total)
        free_bytes = usage.free
        if free_bytes >= reserve_bytes:
            return True
        statuses = {path: path.stat() for path in self._list_files() if path.name not in self.open_clip_names}
        for path, status in sorted(statuses.items(), key=lambda item: item[1].st_mtime):
            if free_bytes >= 1.5 * reserve_bytes:
                break
            # Deleting one of two hard links frees no space.
            if status.st_nlink == 1:
                self.needs_reconciliation = True
                path.unlink()
                free_bytes += status.st_size
        return free_bytes >= reserve_bytes

    def _list_files(self) -> list[Path]:
        return [path for path in self.path.glob("*") if MEDIA_NAME_PATTERN.fullmatch(path.name)]

    def _discard_file(self, name: str, error: OSError) -> None:
        log.warning("Cannot write %s (%s). The history lists its event without it.", self.path / name, error.strerror)
        with suppress(OSError):
            (self.path / name).unlink()
