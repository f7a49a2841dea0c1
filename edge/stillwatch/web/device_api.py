"""Routes of the Live and read-only Settings tabs."""

from dataclasses import asdict

from flask import Blueprint, Response, abort, request
from flask.typing import ResponseReturnValue

from stillwatch.web.settings_summary import summarise_site
from stillwatch.web.state import AppState


def create_device_blueprint(state: AppState) -> Blueprint:
    """Return the routes that serve the cameras and the settings in `state`."""
    blueprint = Blueprint("device", __name__, url_prefix="/api")

    @blueprint.get("/cameras")
    def list_cameras() -> ResponseReturnValue:
        cameras = []
        for name, camera in state.cameras.items():
            camera_state, readings = camera.get_state()
            cameras.append({"name": name} | asdict(camera_state) | asdict(readings))
        return {"cameras": cameras, "is_broker_connected": state.is_broker_connected}

    # The name is a query parameter, since browsers normalise path segments such as "..", which is a valid name.
    @blueprint.get("/live-image")
    def get_live_image() -> ResponseReturnValue:
        camera = state.cameras.get(request.args["camera"]) or abort(404, "There is no such camera.")
        image = camera.live_view.get_image()
        return Response(image.jpeg, mimetype="image/jpeg") if image else Response(status=204)

    @blueprint.get("/settings")
    def get_settings() -> ResponseReturnValue:
        site = state.site
        return {"sections": summarise_site(site) if site else []}

    return blueprint
