"""`stillwatch confirm-view`: requests a new reference view from the daemon through a file in its state directory."""

import time

from stillwatch.config import paths
from stillwatch.config.site import Site
from stillwatch.errors import StillwatchError

TIMEOUT_S = 10.0
"""Timeout for the daemon to accept the view and delete the request file, which it polls once a second."""


def confirm_view(site: Site, camera_name: str) -> str:
    """Make the current view of `camera_name` its reference view, and return a confirmation message."""
    if site.cameras[camera_name].model:
        raise StillwatchError(
            f"{camera_name} has a model, which is valid only for the view it was fitted on. Refit it."
        )
    request_path = paths.get_confirmation_path(site.device, camera_name)
    request_path.parent.mkdir(parents=True, exist_ok=True)
    request_path.touch()
    deadline = time.monotonic() + TIMEOUT_S
    try:
        while request_path.exists():
            if time.monotonic() > deadline:
                raise StillwatchError(
                    f"The view of {camera_name} was not confirmed within {TIMEOUT_S:.0f} s. "
                    "The daemon must be running, and the camera must be connected, lit and uncovered."
                )
            time.sleep(0.1)
    finally:
        request_path.unlink(missing_ok=True)
    return f"The view of {camera_name} is confirmed."
