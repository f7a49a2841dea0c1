"""HTTP server that runs the app on background threads."""

import logging
import os
import socket
import threading
from typing import Any

from flask import Flask
from waitress import wasyncore
from waitress.server import create_server

from stillwatch.errors import StillwatchError
from stillwatch.web.app import MAX_REQUEST_BYTES

THREAD_COUNT = 16
"""Number of request threads. A check or a live image blocks one, and a browser makes up to six concurrent requests."""
MAX_HEADER_BYTES = 32_768
MAX_CONNECTIONS = 200
IDLE_TIMEOUT_S = 30
CLOSE_TIMEOUT_S = 1.0


class WebServer:
    """Server of `app`, which starts on construction. Raise `StillwatchError` if it cannot listen on `host`:`port`."""

    def __init__(self, app: Flask, host: str, port: int) -> None:
        # Waitress logs a warning for each queued request, which is normal while a page loads its thumbnails.
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        listener = _open_socket(host, port)
        self._channels: dict[int, Any] = {}
        self._server: Any = create_server(
            app,
            map=self._channels,
            sockets=[listener],
            threads=THREAD_COUNT,
            max_request_body_size=MAX_REQUEST_BYTES,
            max_request_header_size=MAX_HEADER_BYTES,
            connection_limit=MAX_CONNECTIONS,
            channel_timeout=IDLE_TIMEOUT_S,
            asyncore_use_poll=True,
            # `AccessPolicy` reads X-Forwarded-Host. No proxy header changes the client address.
            clear_untrusted_proxy_headers=False,
            ident="stillwatch",
        )
        self.port = int(listener.getsockname()[1])
        """Port in use, which the system selects if `port` is 0."""
        self._thread = threading.Thread(target=self._server.run, name="web", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Close the listening socket and all connections, and stop the threads."""
        self._server.trigger.pull_trigger(lambda: wasyncore.close_all(self._channels))
        self._thread.join(CLOSE_TIMEOUT_S)
        self._server.task_dispatcher.shutdown(timeout=CLOSE_TIMEOUT_S)


def _open_socket(host: str, port: int) -> socket.socket:
    try:
        if ":" in host:
            return socket.create_server((host, port), family=socket.AF_INET6, dualstack_ipv6=host == "::")
        return socket.create_server((host, port))
    except (OSError, ValueError) as error:
        cause = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
        raise StillwatchError(f"Cannot listen on {host} port {port}: {cause}. Choose another address.") from None
