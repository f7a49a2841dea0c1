"""Access to `serve`: a one-time link sets the password, with which users log in afterwards."""

import secrets
import threading
from collections.abc import Callable
from pathlib import Path

from flask import Blueprint, Flask, redirect, render_template, request
from flask.typing import ResponseReturnValue
from werkzeug.security import check_password_hash, generate_password_hash

from stillwatch.config.web import MAX_PASSWORD_LENGTH, MIN_PASSWORD_LENGTH
from stillwatch.errors import StillwatchError
from stillwatch.web.pages import SETTINGS_TAB
from stillwatch.web.password import PasswordPolicy
from stillwatch.web.state import AppState
from stillwatch_trainer.serve.secret_file import write_secret

PASSWORD_HASH_PATH = "secrets/web-password-hash"
SESSION_KEY_PATH = "secrets/web-session-key"
WELCOME_PATH = "/welcome"
PRIVATE_DOMAINS = (".local", ".lan", ".home.arpa", ".internal")
"""Domains that are not in the public DNS, so that another site cannot point a name in them at this server."""


class OneTimeLinkPolicy(PasswordPolicy):
    """Policy whose password is set on a page that requires `token`, and is stored as a hash in `directory`.

    The host of `web.url` in `state.site` is accepted. `on_password_set` is called with the app's base URL, as the
    browser that set the password sees it.
    """

    def __init__(self, directory: Path, state: AppState, on_password_set: Callable[[str], None]) -> None:
        self._state = state
        self._hash_path = directory / PASSWORD_HASH_PATH
        self._password_hash = _read_password_hash(self._hash_path)
        self._on_password_set = on_password_set
        self._token_lock = threading.Lock()
        self.token = None if self._password_hash else secrets.token_urlsafe(24)
        """Secret of the one-time link, or None once there is a password."""
        self._hash_path.parent.mkdir(0o700, exist_ok=True)
        super().__init__(lambda: self._password_hash, directory / SESSION_KEY_PATH, public_endpoints=["welcome.page"])

    def install(self, app: Flask) -> None:
        """Make `app` check every request, and add the one-time link's page."""
        super().install(app)
        blueprint = Blueprint("welcome", __name__, template_folder="templates")
        blueprint.add_url_rule(WELCOME_PATH, "page", self._handle_welcome, methods=["GET", "POST"])
        app.register_blueprint(blueprint)

    def is_host_allowed(self, hostname: str) -> bool:
        """Also accept any name that is local to a network, since a container does not know its host's name."""
        site = self._state.site
        self.public_url = site.web.url if site and site.web else None
        return "." not in hostname or hostname.endswith(PRIVATE_DOMAINS) or super().is_host_allowed(hostname)

    def is_password_correct(self, candidate: str) -> bool:
        """Return True if `candidate` matches the stored hash."""
        return self._password_hash is not None and check_password_hash(self._password_hash, candidate)

    def authenticate_request(self) -> ResponseReturnValue | None:
        """Until there is a password, replace the login form with a page that says where the link is."""
        if self.token and request.endpoint == "login":
            return _render_page(has_token=False), 401
        return super().authenticate_request()

    def _handle_welcome(self) -> ResponseReturnValue:
        with self._token_lock:
            if not self.token:
                return redirect("./", 303)
            if not secrets.compare_digest(request.args.get("token", "").encode(), self.token.encode()):
                return _render_page(has_token=False), 403
            if request.method != "POST":
                return _render_page()
            password = request.form.get("password", "")
            if not MIN_PASSWORD_LENGTH <= len(password) <= MAX_PASSWORD_LENGTH:
                return _render_page(error=f"Use {MIN_PASSWORD_LENGTH} to {MAX_PASSWORD_LENGTH} characters."), 422
            if password != request.form.get("confirmation"):
                return _render_page(error="The two passwords differ. Type them again."), 422
            password_hash = generate_password_hash(password)
            write_secret(self._hash_path, password_hash)
            self._password_hash = password_hash
            self.token = None
        # Unlike the request's own URL, the referrer has a proxy's scheme and path prefix.
        self._on_password_set((request.referrer or request.url).rpartition(WELCOME_PATH)[0])
        return self.start_session(redirect(SETTINGS_TAB.url, 303))


def _render_page(has_token: bool = True, error: str | None = None) -> str:
    return render_template("serve/welcome.html", has_token=has_token, error=error, min_length=MIN_PASSWORD_LENGTH)


def _read_password_hash(path: Path) -> str | None:
    """Return the hash at `path`, or None if there is no file. Raise `StillwatchError` if it is malformed."""
    try:
        password_hash = path.read_text("ascii", errors="replace").strip()
    except FileNotFoundError:
        return None
    if not password_hash.startswith("scrypt:") or password_hash.count("$") != 2:
        raise StillwatchError(f"{path} is not a password hash. Delete it, and a new one-time link is printed.")
    return password_hash
