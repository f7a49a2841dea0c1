"""Preparation of the directory that holds all files of `serve`, and of the user who owns it."""

import fcntl
import os
import pwd
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stillwatch.errors import StillwatchError

SITE_FILENAME = "site.yaml"
STATE_DIRECTORY = "state"
"""Subdirectory with the daemon's history, outbox and reference views."""
LOCK_FILENAME = ".lock"


def drop_privileges(directory: Path, username: str) -> None:
    """If this process is root, make `username` the owner of `directory` and of its contents, and switch to that user.

    Home Assistant creates an app's directory as root, and restores a backup as root.
    """
    if os.geteuid():
        return
    try:
        user = pwd.getpwnam(username)
    except KeyError:
        raise StillwatchError(f"--user is {username}, which is not a user of this system. Name another.") from None
    directory.mkdir(parents=True, exist_ok=True)
    os.chown(directory, user.pw_uid, user.pw_gid)
    for _, directory_names, filenames, descriptor in os.fwalk(directory):
        for name in (*directory_names, *filenames):
            if os.lstat(name, dir_fd=descriptor).st_uid != user.pw_uid:
                os.chown(name, user.pw_uid, user.pw_gid, dir_fd=descriptor, follow_symlinks=False)
    os.initgroups(username, user.pw_gid)
    os.setgid(user.pw_gid)
    os.setuid(user.pw_uid)


@contextmanager
def use_directory(directory: Path) -> Iterator[None]:
    """Lock `directory` against a second server, and make it the state directory of this process tree."""
    try:
        (directory / STATE_DIRECTORY).mkdir(parents=True, exist_ok=True)
        lock_file = (directory / LOCK_FILENAME).open("w")
    except OSError as error:
        raise StillwatchError(
            f"Cannot write to {directory}: {error.strerror}. Give a directory that user {os.geteuid()} can write to."
        ) from None
    with lock_file:
        try:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StillwatchError(f"Another server is using {directory}. Stop it, or give another directory.") from None
        os.environ["STATE_DIRECTORY"] = str(directory / STATE_DIRECTORY)
        yield
