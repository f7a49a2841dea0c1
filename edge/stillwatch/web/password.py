"""Access policy with a password: the login page, the session cookie and the limit on login attempts."""

import hashlib
import logging
import math
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Collection
from pathlib import Path

from flask import Flask, redirect, render_template, request
from flask.typing import ResponseReturnValue
from itsdangerous import TimestampSigner
from werkzeug import Response
from werkzeug.exceptions import Unauthorized

from stillwatch.config.atomic import write_atomically
from stillwatch.errors import StillwatchError
from stillwatch.web.access import AccessPolicy
from stillwatch.web.pages import get_root_url

log = logging.getLogger(__name__)

SESSION_DURATION_S = 90 * 24 * 3600
ATTEMPT_WINDOW_S = 300.0
MAX_FAILURES_PER_ADDRESS = 5
"""Maximum number of failed logins from one IP address in `ATTEMPT_WINDOW_S`."""
MAX_FAILURES = 50
"""Maximum number of failed logins from all addresses in `ATTEMPT_WINDOW_S`. Existing sessions are unaffected."""
SESSION_KEY_BYTES = 32


class LoginLimiter:
    """Sliding-window limit on failed logins. It is not thread-safe."""

    def __init__(self) -> None:
        self._failures: deque[tuple[float, str]] = deque(maxlen=MAX_FAILURES)

    def add_failure(self, address: str, now: float) -> None:
        """Record a failed login from `address` at the monotonic time `now`."""
        self._failures.append((now, address))

    def get_delay_s(self, address: str, now: float) -> float:
        """Return the time from `now` until `address` may attempt a login, or 0."""
        all_times = [failed_at for failed_at, _ in self._failures]
        address_times = [failed_at for failed_at, other_address in self._failures if other_address == address]
        delay_s = 0.0
        for times, limit in ((all_times, MAX_FAILURES), (address_times, MAX_FAILURES_PER_ADDRESS)):
            if len(times) >= limit:
                delay_s = max(delay_s, times[-limit] + ATTEMPT_WINDOW_S - now)
        return delay_s


class PasswordPolicy(AccessPolicy):
    """Policy that requires the password that `get_password` returns. While that is None, nobody can log in.

    Sessions are signed with the password and with the key at `key_path`, so they survive a restart and end when the
    password changes. The Flask endpoints in `public_endpoints` need no session.
    """

    def __init__(
        self,
        get_password: Callable[[], str | None],
        key_path: Path,
        public_url: str | None = None,
        public_endpoints: Collection[str] = (),
    ) -> None:
        super().__init__(public_url)
        self._get_password = get_password
        self._key = _load_session_key(key_path)
        # Cookies are not scoped by port, so each app on a host needs its own name.
        self._cookie_name = f"stillwatch-{hashlib.sha256(self._key).hexdigest()[:8]}"
        self._public_endpoints = {"login", "static", *public_endpoints}
        self._limiter = LoginLimiter()
        self._login_lock = threading.Lock()

    def install(self, app: Flask) -> None:
        """Make `app` check every request, and add the login and logout routes."""
        super().install(app)
        app.add_url_rule("/login", "login", self._handle_login, methods=["GET", "POST"])
        app.add_url_rule("/logout", "logout", self._handle_logout, methods=["POST"])

    def authenticate_request(self) -> ResponseReturnValue | None:
        """Return None if the current request has a session. Redirect a page to the login form, and refuse the rest."""
        if request.endpoint in self._public_endpoints:
            return None
        password = self._get_password()
        cookie = request.cookies.get(self._cookie_name, "")
        if password and self._create_signer(password).validate(cookie, max_age=SESSION_DURATION_S):
            return None
        if request.method == "GET" and "text/html" in request.headers.get("Accept", ""):
            # Browsers keep the URL's fragment across redirects, so an alert's link still opens its entry.
            return redirect(f"{get_root_url()}login")
        raise Unauthorized("Log in first.")

    def start_session(self, response: Response) -> Response:
        """Return `response` with a session cookie. It must be the response of a route directly under the root."""
        response.set_cookie(
            self._cookie_name,
            self._create_signer(self._get_password() or "").sign("session").decode(),
            max_age=SESSION_DURATION_S,
            # The browser then scopes the cookie to the route's directory, which includes any proxy's path prefix.
            path=None,
            secure=(request.origin or "").startswith("https:"),
            httponly=True,
            samesite="Lax",
        )
        return response

    def is_password_correct(self, candidate: str) -> bool:
        """Return True if `candidate` is the password. Override this if `get_password` returns a hash."""
        password = self._get_password()
        return password is not None and secrets.compare_digest(candidate.encode(), password.encode())

    def _create_signer(self, password: str) -> TimestampSigner:
        return TimestampSigner(self._key + password.encode(), digest_method=hashlib.sha256)

    def _handle_login(self) -> ResponseReturnValue:
        if request.method != "POST":
            return render_template("web/login.html", error=None)
        address = request.remote_addr or ""
        candidate = request.form.get("password", "")
        with self._login_lock:
            if delay_s := self._limiter.get_delay_s(address, time.monotonic()):
                error = f"Too many failed logins. Try again in {math.ceil(delay_s / 60)} min."
                return render_template("web/login.html", error=error), 429, {"Retry-After": str(math.ceil(delay_s))}
            if self.is_password_correct(candidate):
                return self.start_session(redirect("./", 303))
            self._limiter.add_failure(address, time.monotonic())
        log.warning("Failed login to the web app from %s.", address)
        return render_template("web/login.html", error="The password is incorrect."), 401

    def _handle_logout(self) -> Response:
        response = redirect("login", 303)
        response.delete_cookie(self._cookie_name, path=None)
        return response


def _load_session_key(path: Path) -> bytes:
    """Return the random key at `path`, creating it if necessary. If it cannot be stored, it lasts for this run."""
    try:
        if len(key := path.read_bytes()) == SESSION_KEY_BYTES:
            return key
    except OSError:
        pass
    key = secrets.token_bytes(SESSION_KEY_BYTES)
    try:
        with write_atomically(path) as temporary_path:
            temporary_path.touch(mode=0o600)
            temporary_path.write_bytes(key)
    except (OSError, StillwatchError):
        log.warning("Cannot write %s, so web sessions will end at the next restart.", path)
    return key
