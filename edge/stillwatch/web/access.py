"""Access policies, which decide whether a request is served. `password.py` has the policy with a login page."""

import ipaddress
import secrets
import socket
from collections.abc import Iterable
from urllib.parse import urlsplit

from flask import Flask, abort, request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import Forbidden
from werkzeug.middleware.dispatcher import DispatcherMiddleware

HOST_ERROR_MESSAGE = "This host name is not allowed. Use the device's IP address, or put this address in web.url."


class AccessPolicy:
    """Policy with no login, for loopback. It refuses other origins, and host names other than the machine's own.

    The host of `public_url` is also accepted, which is how a reverse proxy or a DNS name is allowed.
    """

    frame_ancestors = "'none'"
    """Value of the Content-Security-Policy directive that says which pages may embed the app."""

    def __init__(self, public_url: str | None = None) -> None:
        self.public_url = public_url

    def install(self, app: Flask) -> None:
        """Make `app` check every request."""
        app.before_request(self._check_request)

    def is_host_allowed(self, hostname: str) -> bool:
        """Return True if another site cannot have pointed `hostname` at this address, as in DNS rebinding."""
        machine_name = socket.gethostname().lower().partition(".")[0]
        local_names = [machine_name + suffix for suffix in ("", ".local", ".lan", ".home.arpa", ".internal")]
        if hostname in ("localhost", *local_names, urlsplit(self.public_url or "").hostname):
            return True
        try:
            ipaddress.ip_address(hostname)
        except ValueError:
            return False
        return True

    def authenticate_request(self) -> ResponseReturnValue | None:
        """Return None if the current request may proceed, and otherwise the response that refuses it."""
        return None

    def _check_request(self) -> ResponseReturnValue | None:
        try:
            hostname = urlsplit(f"//{request.host}").hostname
        except ValueError:
            hostname = None
        if not hostname or not self.is_host_allowed(hostname):
            abort(403, HOST_ERROR_MESSAGE)
        if self._is_cross_origin():
            abort(403, "Cross-origin requests are not allowed.")
        return self.authenticate_request()

    def _is_cross_origin(self) -> bool:
        """Return True if a page of another origin made the request, other than by following a link."""
        # Browsers send the Sec-Fetch headers only over HTTPS and to localhost.
        if fetch_site := request.headers.get("Sec-Fetch-Site"):
            is_link = request.method == "GET" and request.headers.get("Sec-Fetch-Mode") == "navigate"
            return fetch_site not in ("same-origin", "none") and not is_link
        if request.origin is None:
            return False
        # A page cannot add X-Forwarded-Host without a CORS preflight, which is refused here.
        own_hosts = [request.host, request.headers.get("X-Forwarded-Host"), urlsplit(self.public_url or "").netloc]
        return request.origin.partition("://")[2].lower() not in [host.lower() for host in own_hosts if host]


class TokenPolicy(AccessPolicy):
    """Policy for a command on the user's own computer, which serves the app only under the random `path_prefix`.

    The token is not a cookie, since browsers send cookies to every port of a host.
    """

    def __init__(self) -> None:
        super().__init__()
        self.path_prefix = f"/{secrets.token_urlsafe(24)}"

    def install(self, app: Flask) -> None:
        """Make `app` check every request, and mount it at `path_prefix`."""
        super().install(app)
        error = Forbidden("Open the whole address that the command printed. It is new each time.")
        app.wsgi_app = DispatcherMiddleware(error, {self.path_prefix: app.wsgi_app})  # type: ignore[method-assign]


class ProxyPolicy(AccessPolicy):
    """Policy behind a proxy that authenticates users and embeds the app, such as Home Assistant's ingress."""

    frame_ancestors = "'self'"

    def __init__(self, proxy_addresses: Iterable[str]) -> None:
        super().__init__()
        self._proxy_addresses = set(proxy_addresses)

    def is_host_allowed(self, hostname: str) -> bool:
        """Return True, since the proxy forwards its own host name."""
        return True

    def authenticate_request(self) -> None:
        """Refuse the current request unless it comes from one of `proxy_addresses`."""
        if request.remote_addr not in self._proxy_addresses:
            abort(403, "Only the proxy may connect to this port.")
