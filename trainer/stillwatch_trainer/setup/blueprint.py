"""Flask blueprint of the web app's Settings tab. The application that mounts it authenticates its requests."""

from zoneinfo import available_timezones

from flask import Blueprint, render_template
from flask.typing import ResponseReturnValue
from pydantic import ValidationError

from stillwatch.config.schedule import DAYS
from stillwatch.errors import StillwatchError, format_error
from stillwatch.vision.kinds import LABELS
from stillwatch.vision.settings import HEADINGS, MAX_POINT_COUNT
from stillwatch.web.pages import SETTINGS_TAB
from stillwatch_trainer.setup.controller import SetupController
from stillwatch_trainer.setup.draft import format_edit_error

SETTINGS_PATH = SETTINGS_TAB.url
"""URL of the page, relative to the application's root."""


def create_setup_blueprint(controller: SetupController) -> Blueprint:
    """Return the blueprint that serves `controller` under `SETTINGS_PATH`. The page uses only relative URLs."""
    blueprint = Blueprint(
        "setup", __name__, url_prefix=f"/{SETTINGS_PATH}", static_folder="static", template_folder="templates"
    )

    @blueprint.get("/")
    def render_page() -> str:
        constants = {"days": DAYS, "labels": LABELS, "headings": HEADINGS, "max_point_count": MAX_POINT_COUNT}
        return render_template("setup/setup.html", constants=constants, timezones=sorted(available_timezones()))

    @blueprint.errorhandler(StillwatchError)
    @blueprint.errorhandler(OSError)
    def handle_error(error: StillwatchError | OSError) -> ResponseReturnValue:
        return controller.get_state() | {"error": format_error(error)}, 422

    @blueprint.errorhandler(ValidationError)
    def handle_validation_error(error: ValidationError) -> ResponseReturnValue:
        return handle_error(StillwatchError(format_edit_error(error)))

    blueprint.get("/state")(controller.get_state)
    blueprint.get("/preview")(controller.poll_preview)
    blueprint.post("/change")(controller.apply_changes)
    blueprint.post("/undo")(controller.undo_step)
    blueprint.post("/save")(controller.save_draft)
    blueprint.post("/check")(controller.run_check)
    blueprint.post("/fit")(controller.start_fit)
    blueprint.post("/cancel-fit")(controller.cancel_fit)
    blueprint.post("/detector")(controller.start_detector_job)
    return blueprint
