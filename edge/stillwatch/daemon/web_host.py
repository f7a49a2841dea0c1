"""Lifecycle of the web app's server in the daemon. A failure to start it never stops a camera."""

import logging
import math
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from stillwatch.config import paths
from stillwatch.config.site import Site
from stillwatch.config.web import WebSettings
from stillwatch.daemon.camera import CameraWorker
from stillwatch.errors import StillwatchError
from stillwatch.history.reader import HistoryReader
from stillwatch.web.state import AppState

if TYPE_CHECKING:
    from stillwatch.web.server import WebServer

log = logging.getLogger(__name__)

RETRY_INTERVAL_S = 5.0
"""Interval between attempts to start the server. The port may be released, or the address assigned, at any time."""


class WebHost:
    """Owner of the app's `state` and server. Only the main thread may call its methods.

    Given `external_state`, whose owner serves the app, it only keeps that current.
    """

    def __init__(self, external_state: AppState | None = None) -> None:
        self.state = external_state or AppState()
        self._should_serve = external_state is None
        self._settings: WebSettings | None = None
        self._password: str | None = None
        self._server: WebServer | None = None
        self._attempted_at = -math.inf
        self.warning: str | None = None
        """Reason why the app is enabled but not running, or None."""

    def apply_site(self, site: Site, workers: Sequence[CameraWorker]) -> None:
        """Serve `site` and its `workers`. Restart the server if `site.web` or its password has changed."""
        self.state.history = HistoryReader(paths.get_history_directory(site.device), site) if site.history else None
        self.state.cameras = {worker.name: worker for worker in workers}
        self.state.site = site
        if self._should_serve and self._has_changed(site.web):
            self._stop_server()
            self._settings = site.web
            self.start_if_due()

    def start_if_due(self) -> None:
        """Start the server if it is enabled and not running, at most once in `RETRY_INTERVAL_S`."""
        if self._server or not self._settings or time.monotonic() - self._attempted_at < RETRY_INTERVAL_S:
            return
        self._attempted_at = time.monotonic()
        try:
            self._server = self._start_server(self._settings)
        except StillwatchError as error:
            warning = f"the web app is not running: {str(error).rstrip('.')}"
            if warning != self.warning:
                log.error("The web app is not running. %s", error)
            self.warning = warning
        else:
            self.warning = None
            log.info("The web app is listening on %s port %d.", *self._settings.address)

    def close(self) -> None:
        """Stop the server, and clear `state`."""
        self._stop_server()
        self.state.clear()

    def _has_changed(self, settings: WebSettings | None) -> bool:
        try:
            return settings != self._settings or (settings is not None and settings.read_password() != self._password)
        except StillwatchError:
            return True

    def _stop_server(self) -> None:
        if self._server:
            self._server.close()
        self._server = None
        self._settings = None
        self._attempted_at = -math.inf
        self.warning = None

    def _start_server(self, settings: WebSettings) -> "WebServer":
        # A device without the `web` key does not load Flask.
        from stillwatch.web.access import AccessPolicy
        from stillwatch.web.app import create_app
        from stillwatch.web.password import PasswordPolicy
        from stillwatch.web.server import WebServer

        self._password = password = settings.read_password()
        policy = AccessPolicy(settings.url)
        if password:
            policy = PasswordPolicy(lambda: password, paths.get_session_key_path(), settings.url)
        return WebServer(create_app(self.state, policy), *settings.address)
