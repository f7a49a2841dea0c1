"""Integration with systemd: readiness, watchdog and health reports."""

import json
import logging
import os
import resource
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from stillwatch.config.atomic import write_atomically
from stillwatch.errors import StillwatchError

log = logging.getLogger("stillwatch")

MAX_MEMORY_FRACTION = 0.75
"""Fraction of physical memory above which the daemon requests a restart.

It equals the unit's `MemoryMax`, which a stock Raspberry Pi ignores, as its kernel boots with no memory cgroup.
"""


class Health(NamedTuple):
    """Contents of `health.json`, including camera counts. `make deploy` compares it before and after an upgrade."""

    watching: int
    cameras: int
    starting: int
    broker: str
    """Connection status: `up` or `down`."""
    reloads: int = 0
    """Number of reloads applied or rejected. `systemctl reload` waits for it to increase."""
    refusal: str | None = None
    """Reason why the latest reload was rejected, or None."""


class SystemdService:
    """The daemon's interface to its systemd unit. It is a no-op outside a unit."""

    def __init__(self) -> None:
        self._last_health: Health | None = None
        self._is_available = "NOTIFY_SOCKET" in os.environ and bool(find_spec("systemd"))
        if "NOTIFY_SOCKET" in os.environ and not self._is_available:
            log.warning("NOTIFY_SOCKET is set, but readiness cannot be reported to systemd. Install the systemd extra.")
        if self._is_available and "JOURNAL_STREAM" in os.environ:
            from systemd.journal import JournalHandler

            log.handlers = [JournalHandler(SYSLOG_IDENTIFIER="stillwatch")]

    def report_health(self, health: Health) -> None:
        """Reset the watchdog timer, and report `health` as the unit's status text and as `health.json`."""
        status = f"watching {health.watching} of {health.cameras}, starting {health.starting}, broker {health.broker}"
        self.send_notification("WATCHDOG=1", f"STATUS={status}")
        used_bytes = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        if self._is_available and used_bytes > _compute_memory_limit_bytes():
            log.error("The daemon has grown to %.0f MB, and is restarted. Use fewer cameras.", used_bytes / 1e6)
            self.send_notification("WATCHDOG=trigger")
        # The runtime directory is in RAM, so these writes do not wear the SD card.
        if health != self._last_health and (directory := os.environ.get("RUNTIME_DIRECTORY")):
            with suppress(OSError, StillwatchError), write_atomically(Path(directory, "health.json")) as temporary_path:
                temporary_path.write_text(json.dumps(health._asdict()))
                self._last_health = health

    def send_notification(self, *assignments: str) -> None:
        """Send `assignments`, such as `READY=1`, in one `sd_notify` message."""
        if self._is_available:
            from systemd.daemon import notify

            notify("\n".join(assignments))


def _compute_memory_limit_bytes() -> float:
    return MAX_MEMORY_FRACTION * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
