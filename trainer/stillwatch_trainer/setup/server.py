"""`stillwatch-trainer setup`: the web app with only its Settings tab, on loopback and under a secret path."""

import logging
import signal
import time
from contextlib import closing, suppress
from pathlib import Path

from flask import Flask

from stillwatch.errors import StillwatchError
from stillwatch.web.access import AccessPolicy, TokenPolicy
from stillwatch.web.app import create_app
from stillwatch.web.pages import SETTINGS_TAB
from stillwatch.web.server import WebServer
from stillwatch.web.state import AppState
from stillwatch_trainer.setup.blueprint import SETTINGS_PATH, create_setup_blueprint
from stillwatch_trainer.setup.controller import SetupController

log = logging.getLogger("stillwatch.setup")

HOST = "127.0.0.1"
SIGNAL_POLL_INTERVAL_S = 0.5
"""Maximum delay in handling a signal that the system delivered to another thread."""


def create_setup_app(controller: SetupController, policy: AccessPolicy) -> Flask:
    """Return the app that serves only the page of `controller`."""
    return create_app(AppState(), policy, tabs=[SETTINGS_TAB], blueprints=[create_setup_blueprint(controller)])


def serve_setup_page(site_path: Path, port: int) -> None:
    """Print the URL of the page for `site_path`, and serve it on `port` until interrupted."""
    policy = TokenPolicy()
    with closing(SetupController(site_path)) as controller:
        try:
            server = WebServer(create_setup_app(controller, policy), HOST, port)
        except StillwatchError as error:
            raise StillwatchError(str(error).replace("Choose another address", "Pass another --port")) from None
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
            # Closing the terminal must also stop the detector job, unless `nohup` has set SIGHUP to be ignored.
            signal.signal(signal.SIGHUP, signal.default_int_handler)
        with closing(server), suppress(KeyboardInterrupt):
            log.info("Open this address in a browser on this computer. Press Ctrl-C here to stop the server.")
            print(f"http://{HOST}:{server.port}{policy.path_prefix}/{SETTINGS_PATH}", flush=True)
            while True:
                time.sleep(SIGNAL_POLL_INTERVAL_S)
