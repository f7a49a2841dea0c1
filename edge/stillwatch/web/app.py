"""Factory of the Flask application, which the daemon and the trainer's commands share."""

from collections.abc import Sequence

from flask import Blueprint, Flask, Response, redirect, render_template, request
from flask.typing import ResponseReturnValue
from pydantic import ValidationError
from werkzeug.exceptions import HTTPException

from stillwatch.errors import StillwatchError, format_validation_error
from stillwatch.vision.kinds import TITLES
from stillwatch.web.access import AccessPolicy
from stillwatch.web.device_api import create_device_blueprint
from stillwatch.web.history_api import create_history_blueprint
from stillwatch.web.pages import DEVICE_TABS, LIVE_TAB, SETTINGS_TAB, Tab, get_root_url
from stillwatch.web.state import AppState

MAX_REQUEST_BYTES = 500_000
CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; "
    "media-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'"
)
SECURITY_HEADERS = {
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def create_app(
    state: AppState,
    policy: AccessPolicy,
    *,
    tabs: Sequence[Tab] = DEVICE_TABS,
    blueprints: Sequence[Blueprint] = (),
    script_urls: Sequence[str] = (),
) -> Flask:
    """Return the app that serves `state` and `blueprints` to the requests that `policy` allows.

    The first of `tabs` is the start page. `script_urls`, relative to the root, extend the main page.
    """
    app = Flask(__name__)
    app.config["MAX_CONTENT_LENGTH"] = MAX_REQUEST_BYTES
    app.jinja_options = {"trim_blocks": True, "lstrip_blocks": True}
    policy.install(app)
    for blueprint in (create_device_blueprint(state), create_history_blueprint(state), *blueprints):
        app.register_blueprint(blueprint)

    @app.context_processor
    def get_template_context() -> dict[str, object]:
        return {"root": get_root_url(), "tabs": tabs, "device": state.site.device if state.site else None}

    @app.get("/")
    def render_main_page() -> ResponseReturnValue:
        if SETTINGS_TAB in tabs and (LIVE_TAB not in tabs or state.site is None):
            return redirect(SETTINGS_TAB.url)
        constants = {
            "start_url": tabs[0].url,
            "settings_url": SETTINGS_TAB.url if SETTINGS_TAB in tabs else None,
            "kind_titles": TITLES,
            "can_log_out": "logout" in app.view_functions,
        }
        return render_template("web/main.html", constants=constants, script_urls=script_urls)

    @app.after_request
    def add_security_headers(response: Response) -> Response:
        response.headers.update(SECURITY_HEADERS)
        response.headers["Content-Security-Policy"] = (
            f"{CONTENT_SECURITY_POLICY}; frame-ancestors {policy.frame_ancestors}"
        )
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    @app.errorhandler(HTTPException)
    def handle_http_error(error: HTTPException) -> ResponseReturnValue:
        if "text/html" in request.headers.get("Accept", ""):
            return error
        return {"error": error.description}, error.code or 500

    @app.errorhandler(StillwatchError)
    def handle_user_error(error: StillwatchError) -> ResponseReturnValue:
        return {"error": str(error)}, 422

    @app.errorhandler(ValidationError)
    def handle_validation_error(error: ValidationError) -> ResponseReturnValue:
        return {"error": format_validation_error(error)}, 422

    return app
