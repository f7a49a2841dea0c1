"""Lifecycle of the daemon inside `serve`: it starts once the site file is complete, and follows each save."""

import logging
import queue
import threading
import time
from contextlib import suppress
from pathlib import Path

from stillwatch.config import paths
from stillwatch.config.site import load_site
from stillwatch.daemon.device import run_daemon
from stillwatch.errors import StillwatchError, format_error
from stillwatch.web.state import AppState
from stillwatch_trainer.setup.draft import Draft

log = logging.getLogger("stillwatch.serve")

RETRY_INTERVAL_S = 30.0
"""Delay before a daemon that has failed is started again, unless the site is saved earlier."""
HANG_TIMEOUT_S = 180.0
"""Time without a health report after which the daemon is considered hung."""
STOP_TIMEOUT_S = 10.0


class DaemonRunner:
    """Thread that runs the daemon for the site file at `site_path`, and publishes its data in `state`."""

    def __init__(self, site_path: Path, state: AppState) -> None:
        self._site_path = site_path
        self._state = state
        self._reload_requests: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._stop_event = threading.Event()
        self._wake_event = threading.Event()
        self._is_closed = False
        self._device: str | None = None
        self._heartbeat_at: float | None = None
        self.error: str | None = None
        """Reason why the daemon has failed, or None while it runs or waits for its first site file."""
        self._thread = threading.Thread(target=self._run_until_closed, name="daemon", daemon=True)
        self._thread.start()

    @property
    def is_hung(self) -> bool:
        """Whether this thread has died, or one of the daemon's threads has stopped responding."""
        heartbeat_at = self._heartbeat_at
        has_timed_out = heartbeat_at is not None and time.monotonic() - heartbeat_at > HANG_TIMEOUT_S
        return has_timed_out or not self._thread.is_alive()

    def apply_site(self) -> None:
        """Make the daemon reload the site file, or start if it is not running."""
        if self._is_device_renamed():
            self._stop_event.set()
        else:
            self._reload_requests.put(None)
        self._wake_event.set()

    def close(self) -> None:
        """Stop the daemon, and wait until it has ended its open events."""
        self._is_closed = True
        self._stop_event.set()
        self._wake_event.set()
        self._thread.join(STOP_TIMEOUT_S)

    def _is_device_renamed(self) -> bool:
        """Return True if the file names another device, whose topics differ, so that a reload would be refused."""
        try:
            return self._device not in (None, load_site(self._site_path).device)
        except (StillwatchError, OSError):
            return False

    def _run_until_closed(self) -> None:
        while True:
            # These are replaced before the file is read, so that no save is missed.
            self._wake_event.clear()
            self._stop_event = threading.Event()
            self._reload_requests = queue.SimpleQueue()
            if self._is_closed:
                return
            try:
                self._run_daemon()
                self.error = None
            except (StillwatchError, OSError) as error:
                if format_error(error) != self.error:
                    log.error("No camera is watched. %s", format_error(error))
                self.error = format_error(error)
            finally:
                self._heartbeat_at = None
            self._wake_event.wait(RETRY_INTERVAL_S if self.error else None)

    def _run_daemon(self) -> None:
        """Run the daemon until it stops. Return at once if the site file lacks a required key."""
        version = Draft(self._site_path).current
        if version.missing_keys:
            return
        if self._device not in (None, version.site.device):
            _move_history(self._device, version.site.device)
        self._device = version.site.device
        self._heartbeat_at = time.monotonic()
        run_daemon(
            self._site_path,
            self._stop_event,
            self._reload_requests,
            app_state=self._state,
            on_health=lambda _: self._record_heartbeat(),
        )

    def _record_heartbeat(self) -> None:
        self._heartbeat_at = time.monotonic()
        self.error = None


def _move_history(old_device: str, new_device: str) -> None:
    """Give the history of `old_device` to `new_device`, unless that has its own."""
    with suppress(OSError):
        paths.get_history_directory(old_device).rename(paths.get_history_directory(new_device))
