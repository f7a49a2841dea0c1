"""Names and disk quota of the files in a camera's clips directory."""

import re
import shutil
import threading
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path

CLIP_NAME_PATTERN = re.compile(r"([0-9]{6,})-.*\.(mp4|mkv)")
"""Pattern of a clip's filename. Earlier versions wrote Matroska. Other files in the directory belong to the user."""
MAX_QUOTA_FRACTION = 0.25
"""Maximum fraction of the quota that one clip may use."""
MIN_FREE_BYTES = 16_000_000
"""Free disk space below which the oldest clips are deleted. The outbox and the history's database need it too."""


class ClipDirectory:
    """One camera's clips. They are ordered by sequence number, because the system clock may jump."""

    def __init__(self, path: Path, quota_bytes: float) -> None:
        self._path = path
        self.quota_bytes = quota_bytes
        self.max_clip_bytes = MAX_QUOTA_FRACTION * quota_bytes
        self._lock = threading.Lock()
        self._reserved_bytes: dict[Path, float] = {}
        """Size to which each clip that is being written may grow."""
        self._last_number = 0
        with suppress(OSError):
            self._last_number = max((number for number, _ in self._list_clips()), default=0)

    def create_path(self, kind: str, event_id: str) -> Path:
        """Return the path of a new clip, without accessing the disk."""
        self._last_number += 1
        time_text = f"{datetime.now(timezone.utc):%Y%m%dT%H%M%SZ}"
        return self._path / f"{self._last_number:06d}-{time_text}-{kind}-{event_id[:8]}.mp4"

    def reserve_space(self, path: Path, size_bytes: float) -> None:
        """Delete the oldest finished clips until `path` can grow to `size_bytes` within the quota and the disk."""
        with self._lock:
            self._reserved_bytes[path] = size_bytes
            sizes = {}
            for _, clip_path in self._list_clips():
                with suppress(FileNotFoundError):
                    sizes[clip_path] = clip_path.stat().st_size
            growth_bytes = sum(size - sizes.get(clip_path, 0) for clip_path, size in self._reserved_bytes.items())
            excess_bytes = growth_bytes + max(
                sum(sizes.values()) - self.quota_bytes, MIN_FREE_BYTES - shutil.disk_usage(self._path).free
            )
            for clip_path, size in sizes.items():
                if excess_bytes > 0 and clip_path not in self._reserved_bytes:
                    clip_path.unlink(missing_ok=True)
                    excess_bytes -= size

    def release_space(self, path: Path) -> None:
        """Make the finished clip at `path` evictable."""
        with self._lock:
            self._reserved_bytes.pop(path, None)

    def _list_clips(self) -> list[tuple[int, Path]]:
        """Return the sequence number and path of each clip, oldest first."""
        return sorted(
            (int(match[1]), path) for path in self._path.iterdir() if (match := CLIP_NAME_PATTERN.fullmatch(path.name))
        )
