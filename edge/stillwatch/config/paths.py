"""Paths of the daemon's state files."""

import hashlib
import os
import re
from pathlib import Path


def get_state_directory() -> Path:
    """Return systemd's StateDirectory, or else the user's XDG state directory."""
    if systemd_directory := os.environ.get("STATE_DIRECTORY"):
        return Path(systemd_directory)
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "stillwatch")


def slugify(name: str) -> str:
    """Return a form of `name` that is safe in a file name or an id. Distinct names have distinct slugs."""
    if re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", name):
        return name
    return re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-") + "--" + hashlib.sha256(name.encode()).hexdigest()[:8]


def get_outbox_path(device: str) -> Path:
    """Return the path of the SQLite outbox of `device`."""
    return get_state_directory() / f"outbox-{slugify(device)}.sqlite"


def get_history_directory(device: str) -> Path:
    """Return the directory of the event history of `device`."""
    return get_state_directory() / "history" / slugify(device)


def get_clips_directory(camera: str) -> Path:
    """Return the directory of the alert clips of `camera`."""
    return get_state_directory() / "clips" / slugify(camera)


def get_view_path(device: str, camera: str) -> Path:
    """Return the path of the file that stores the reference views and perspective samples of `camera`."""
    return get_state_directory() / "views" / f"{slugify(device)}.{slugify(camera)}.json"


def get_confirmation_path(device: str, camera: str) -> Path:
    """Return the path of the request file that `stillwatch confirm-view` creates for `camera`."""
    return get_view_path(device, camera).with_suffix(".confirm")


def get_tap_path(camera: str) -> Path:
    """Return the path of the FIFO through which the daemon forwards an attached camera to `stillwatch record`."""
    return get_state_directory() / f"tap-{slugify(camera)}"


def get_session_key_path() -> Path:
    """Return the path of the random key that signs the web app's session cookies."""
    return get_state_directory() / "web-session.key"
