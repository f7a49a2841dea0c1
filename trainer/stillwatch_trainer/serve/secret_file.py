"""Durable output of a file that only its owner can read."""

import os
from pathlib import Path

from stillwatch.config.atomic import write_atomically


def write_secret(path: Path, content: str) -> None:
    """Replace the file at `path` with `content` and a newline, with mode 0600."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with write_atomically(path) as temporary_path:
        temporary_path.touch(0o600)
        with temporary_path.open("w", encoding="utf-8") as file:
            print(content, file=file, flush=True)
            os.fsync(file.fileno())
