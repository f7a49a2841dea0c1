"""In-process access to the setup page's server: a test client, and a real server whose responses can be delayed."""

import threading
import time
from contextlib import closing, contextmanager

from flask import request

from stillwatch.web.access import AccessPolicy, TokenPolicy
from stillwatch.web.server import WebServer
from stillwatch_trainer.setup.controller import SetupController
from stillwatch_trainer.setup.server import HOST, create_setup_app


def create_setup_client(controller):
    return create_setup_app(controller, AccessPolicy()).test_client()


def get_state(client):
    return client.get("/settings/state").json


def post_edit(client, endpoint, **body):
    """POST `body` to `endpoint` with the current revision, and return the response."""
    return client.post(f"/settings/{endpoint}", json={"revision": get_state(client)["revision"], **body})


class DelayedServer:
    """Server that sleeps for `get_delay_s()` before and after it handles each request."""

    def __init__(self, controller):
        self.controller = controller
        self.get_delay_s = lambda: 0
        self._edits_allowed = threading.Event()
        self._edits_allowed.set()
        policy = TokenPolicy()
        app = create_setup_app(controller, policy)
        app.before_request(self._delay_request)
        app.after_request(self._delay_response)
        self._server = WebServer(app, HOST, 0)
        self.url = f"http://{HOST}:{self._server.port}{policy.path_prefix}/settings/"

    @contextmanager
    def block_edits(self, page):
        """Keep the edits of `page` pending during the block, and then wait for their responses."""
        self._edits_allowed.clear()
        page.should_wait = False
        try:
            yield
        finally:
            self._edits_allowed.set()
            page.should_wait = True
        page.wait_until_idle()

    def close(self):
        self._server.close()

    def _delay_request(self):
        if request.endpoint == "setup.apply_changes":
            self._edits_allowed.wait()
        time.sleep(self.get_delay_s())

    def _delay_response(self, response):
        time.sleep(self.get_delay_s())
        return response


@contextmanager
def run_delayed_server(site_path, **controller_options):
    with (
        closing(SetupController(site_path, **controller_options)) as controller,
        closing(DelayedServer(controller)) as server,
    ):
        yield server
