"""Composition root of `stillwatch-trainer serve`."""

import logging
import os
import queue
import threading
from contextlib import ExitStack, closing
from pathlib import Path
from urllib.parse import urlsplit

from flask import Flask
from werkzeug import Request, Response
from werkzeug.middleware.dispatcher import DispatcherMiddleware

from stillwatch.commands.signals import install_sighup_handler, install_stop_handlers
from stillwatch.web.access import AccessPolicy, ProxyPolicy
from stillwatch.web.app import create_app
from stillwatch.web.pages import COUNTS_TAB, HISTORY_TAB, LIVE_TAB, SETTINGS_TAB
from stillwatch.web.server import WebServer
from stillwatch.web.state import AppState
from stillwatch_trainer.serve import home_assistant
from stillwatch_trainer.serve.daemon_runner import DaemonRunner
from stillwatch_trainer.serve.directory import SITE_FILENAME, drop_privileges, use_directory
from stillwatch_trainer.serve.fit_job import FitScheduler
from stillwatch_trainer.serve.login import WELCOME_PATH, OneTimeLinkPolicy
from stillwatch_trainer.serve.site_defaults import write_site_defaults
from stillwatch_trainer.setup.blueprint import create_setup_blueprint
from stillwatch_trainer.setup.controller import SetupController

log = logging.getLogger("stillwatch.serve")

TABS = (LIVE_TAB, HISTORY_TAB, COUNTS_TAB, SETTINGS_TAB)
POLL_INTERVAL_S = 0.5
LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
WILDCARD_HOSTS = ("0.0.0.0", "::")


def serve_directory(directory: Path, host: str, port: int, fit_minutes: float, username: str | None) -> None:
    """Run the daemon and the web app for `directory` until SIGTERM or SIGINT. SIGHUP reloads the site file.

    A root process first switches to `username`, if that is given.
    """
    stop_event = install_stop_handlers()
    reload_requests = install_sighup_handler()
    directory = directory.resolve()
    site_path = directory / SITE_FILENAME
    broker_service = home_assistant.fetch_broker_service() if home_assistant.is_supervised() else None
    if username:
        drop_privileges(directory, username)
    with use_directory(directory), ExitStack() as stack:
        if home_assistant.is_supervised():
            home_assistant.apply_supervisor_settings(broker_service, site_path)
        state = AppState()
        fit_scheduler = FitScheduler(site_path, fit_minutes, lambda changes: controller.save_changes(changes))
        controller = SetupController(site_path, on_save=lambda: runner.apply_site(), camera_fitter=fit_scheduler)
        runner = DaemonRunner(site_path, state)
        for component in (controller, fit_scheduler, runner):
            stack.callback(component.close)
        policy = _create_policy(site_path, state, controller)
        app = create_app(state, policy, tabs=TABS, blueprints=[create_setup_blueprint(controller)])
        _add_health_route(app, runner)
        server = stack.enter_context(closing(WebServer(app, host, port)))
        if isinstance(policy, OneTimeLinkPolicy):
            _print_link(host, server.port, policy.token)
        _monitor_daemon(runner, stop_event, reload_requests)


def _create_policy(site_path: Path, state: AppState, controller: SetupController) -> AccessPolicy:
    if home_assistant.is_supervised():
        return ProxyPolicy([home_assistant.get_ingress_address()])

    def store_base_url(url: str) -> None:
        # A link to a loopback address would be useless in an alert on a phone.
        if urlsplit(url).hostname not in LOOPBACK_HOSTS:
            write_site_defaults(site_path, {"web": {"url": url}})
            controller.reload_site("Alerts will link to this app's address.")

    return OneTimeLinkPolicy(site_path.parent, state, on_password_set=store_base_url)


def _add_health_route(app: Flask, runner: DaemonRunner) -> None:
    """Serve `/health` outside the access policy. Its status is 503 while the daemon has failed, and otherwise 200."""

    @Request.application
    def get_health(_request: Request) -> Response:
        return Response("failed\n", 503) if runner.error else Response("ok\n")

    app.wsgi_app = DispatcherMiddleware(app.wsgi_app, {"/health": get_health})  # type: ignore[method-assign]


def _print_link(host: str, port: int, token: str | None) -> None:
    """Print the one-time link, or the app's address if `token` is None."""
    if token:
        log.info("Open this link to choose a password. It works once.")
    if host in WILDCARD_HOSTS:
        log.info("From another computer or a phone, replace localhost with this computer's name or address.")
        host = "localhost"
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    print(f"http://{address}{WELCOME_PATH}?token={token}" if token else f"http://{address}/", flush=True)


def _monitor_daemon(
    runner: DaemonRunner, stop_event: threading.Event, reload_requests: "queue.SimpleQueue[object]"
) -> None:
    """Forward `reload_requests` until `stop_event` is set. Exit if the daemon hangs, so that the container restarts."""
    while not stop_event.wait(POLL_INTERVAL_S):
        if not reload_requests.empty():
            reload_requests.get()
            runner.apply_site()
        if runner.is_hung:
            log.error("The daemon has stopped responding, so this process exits. Please report the lines above.")
            # A normal exit would wait for the hung thread.
            os._exit(1)
