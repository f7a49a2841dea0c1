"""Request handlers of the setup page."""

import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from flask import request
from flask.typing import ResponseReturnValue
from pydantic import BaseModel, Field

from stillwatch.commands.check import build_checks, run_checks
from stillwatch.errors import StillwatchError
from stillwatch_trainer.setup.changes import Change, get_value
from stillwatch_trainer.setup.detector_job import DETECTOR_DIRECTORY, DetectorJob
from stillwatch_trainer.setup.draft import Draft
from stillwatch_trainer.setup.logins import LoginForm
from stillwatch_trainer.setup.preview import Preview
from stillwatch_trainer.setup.summary import serialise_draft

log = logging.getLogger("stillwatch.setup")


class EditRequest(BaseModel):
    """Body of a change, undo or save request. `revision` is the draft revision that the page last received."""

    revision: int
    changes: list[Change] = Field([], max_length=20)
    login: LoginForm | None = None
    camera_id: str | None = None
    """Id of the existing camera that `login` belongs to. It replaces `login.camera`."""
    is_new_camera: bool = False
    """True if `login.camera` must be a name that is not in use."""


class DetectorRequest(BaseModel):
    """Body of a request to build the detector. An empty `source` selects the default one."""

    source: str = Field("", max_length=1000, pattern=r"^[^\x00]*$")


class FitRequest(BaseModel):
    """Body of a request to start or cancel the fit of a camera."""

    camera_id: str
    should_discard_footage: bool = False


class CameraFitter(Protocol):
    """Background fitting of cameras' models. `camera_name` is a name in the saved site file."""

    def start_fit(self, camera_name: str, should_discard_footage: bool) -> None:
        """Start a fit and return at once. Raise `StillwatchError` if it cannot start."""

    def cancel_fit(self, camera_name: str) -> None:
        """Stop the camera's fit, if it is running."""

    def get_progress(self, camera_name: str) -> Mapping[str, object] | None:
        """Return `state` (running, done or failed), `message` and `percent` of the latest fit, or None if none ran."""


class SetupController:
    """Request handlers, with the draft, previews and jobs on which they operate.

    `on_save` is called after each save, and applies the file to a running daemon. Without it, the page explains how to
    deploy. With `camera_fitter`, each camera has a Fit button.
    """

    def __init__(
        self, site_path: Path, *, on_save: Callable[[], None] | None = None, camera_fitter: CameraFitter | None = None
    ) -> None:
        self._draft = Draft(site_path)
        self._on_save = on_save
        self._camera_fitter = camera_fitter
        self._lock = threading.RLock()
        self._previews: dict[str, Preview] = {}
        self._detector_job: DetectorJob | None = None

    def get_state(self) -> dict[str, object]:
        """Return the serialised draft and the jobs' progress, after reloading a modified site file."""
        with self._lock:
            self._draft.reload_if_changed()
            return serialise_draft(self._draft) | {
                "detector_job": self._detector_job.progress if self._detector_job else None,
                "fits": self._get_fit_progress(),
                "is_applied_on_save": self._on_save is not None,
            }

    def apply_changes(self) -> ResponseReturnValue:
        """Apply the request's `changes` and `login` to the draft as one undo step."""

        def apply_edit(edit: EditRequest) -> None:
            login = edit.login
            if login and edit.camera_id:
                login = login.model_copy(update={"camera": self._draft.current.ids.resolve_key(edit.camera_id)})
            if login and edit.is_new_camera and get_value(self._draft.values, ["cameras", login.camera or ""]):
                raise StillwatchError(f"The name {login.camera} is already in use. Choose another.")
            login_changes = login.build_changes(self._draft.values, self._draft.secret_files) if login else []
            self._draft.apply_changes([*edit.changes, *login_changes])

        return self._handle_edit(apply_edit)

    def undo_step(self) -> ResponseReturnValue:
        """Discard the draft's latest unsaved step."""
        return self._handle_edit(lambda _: self._draft.undo())

    def save_draft(self) -> ResponseReturnValue:
        """Write the draft to the site file."""

        def save_and_notify(_edit: EditRequest) -> None:
            self._draft.save()
            if self._on_save:
                self._on_save()

        return self._handle_edit(save_and_notify)

    def save_changes(self, changes: Sequence[Change]) -> None:
        """Apply `changes` to the file on disk and call `on_save`. The page's unsaved steps remain unsaved."""
        with self._lock:
            file_draft = Draft(self._draft.path)
            file_draft.apply_changes(changes)
            file_draft.save()
            changed_keys = ", ".join(" > ".join(change.path) for change in changes)
            self._draft.reload_if_changed(f"The site file has a new value for {changed_keys}.")
            if self._on_save:
                self._on_save()

    def reload_site(self, notice: str) -> None:
        """Reload the site file after this process has written it, and show `notice` on the page."""
        with self._lock:
            self._draft.reload_if_changed(notice)

    def run_check(self) -> ResponseReturnValue:
        """Run the check of `stillwatch check` that the query parameters `name` and, for a camera's, `camera` select."""
        version = self._draft.current
        check_name = request.args["name"]
        camera_name = version.ids.resolve_key(request.args.get("camera", ""))
        full_name = f"{camera_name}, {check_name}" if camera_name else check_name
        checks = build_checks(version.site)
        if full_name not in checks or (full_name == "broker" and "mqtt" in version.missing_keys):
            return {"result": None}
        [result] = run_checks({full_name: checks[full_name]})
        if check_name == "camera" and result.has_passed and (preview := self._previews.get(camera_name)):
            preview.retry_now()
        return {"result": result._asdict()}

    def poll_preview(self) -> ResponseReturnValue:
        """Return the preview state for the `camera` query parameter, starting or restarting its preview if needed."""
        with self._lock:
            version = self._draft.current
            name = version.ids.resolve_key(request.args["camera"])
            if name not in version.site.cameras or "cameras" in version.missing_keys:
                raise StillwatchError("There is no such camera.")
            for other_name, preview in list(self._previews.items()):
                if other_name not in version.site.cameras or not preview.is_reusable(version):
                    self._previews.pop(other_name).stop_event.set()
            if name not in self._previews:
                self._previews[name] = Preview(name, version)
            return self._previews[name].poll_state(version)

    def start_fit(self) -> ResponseReturnValue:
        """Start fitting the request's camera, with its saved settings."""
        return self._handle_fit(lambda fitter, name, body: fitter.start_fit(name, body.should_discard_footage))

    def cancel_fit(self) -> ResponseReturnValue:
        """Stop fitting the request's camera."""
        return self._handle_fit(lambda fitter, name, _: fitter.cancel_fit(name))

    def start_detector_job(self) -> ResponseReturnValue:
        """Start building the detector from the request's `source`, unless a job is already running."""
        source = DetectorRequest.model_validate_json(request.data).source.strip()
        with self._lock:
            if not self._detector_job or self._detector_job.progress["state"] != "running":
                site_directory = self._draft.path.absolute().parent
                self._detector_job = DetectorJob(source, site_directory, on_success=self._set_detector_path)
            return self.get_state()

    def close(self) -> None:
        """Stop the detector job and the previews, and log a warning if the draft has unsaved changes."""
        if self._detector_job:
            self._detector_job.stop()
        if self._draft.unsaved_step_count:
            log.warning("The page had changes that were not saved, so %s does not have them.", self._draft.path)
        for preview in self._previews.values():
            preview.close()

    def _get_saved_camera_names(self) -> dict[str, str]:
        """Return the name of each camera in the file on disk, by id."""
        saved = self._draft.saved
        if "cameras" in saved.missing_keys:
            return {}
        ids = saved.ids.get_ids_by_path()
        return {ids["cameras", name]: name for name in saved.site.cameras}

    def _get_fit_progress(self) -> dict[str, object] | None:
        """Return the progress of each saved camera's latest fit by camera id, or None if cameras cannot be fitted."""
        if not self._camera_fitter:
            return None
        names = self._get_saved_camera_names()
        return {camera_id: self._camera_fitter.get_progress(name) for camera_id, name in names.items()}

    def _handle_fit(self, action: Callable[[CameraFitter, str, FitRequest], None]) -> ResponseReturnValue:
        """Call `action` with the fitter, the camera's saved name and the request body, and return the new state."""
        body = FitRequest.model_validate_json(request.data)
        camera_name = self._get_saved_camera_names().get(body.camera_id)
        if not self._camera_fitter:
            raise StillwatchError("This page cannot fit a camera. Run stillwatch-trainer fit.")
        if not camera_name:
            raise StillwatchError("This camera is not saved yet. Save, and then fit it.")
        action(self._camera_fitter, camera_name, body)
        return self.get_state()

    def _set_detector_path(self) -> None:
        with self._lock:
            self._draft.apply_changes([Change(path=["detector"], value=DETECTOR_DIRECTORY)])

    def _handle_edit(self, action: Callable[[EditRequest], None]) -> ResponseReturnValue:
        """Call `action` with the request body, and return the new state. Reject a stale `revision`."""
        edit = EditRequest.model_validate_json(request.data)
        with self._lock:
            self._draft.reload_if_changed()
            if edit.revision != self._draft.revision:
                raise StillwatchError(
                    "That was not applied, since the site changed meanwhile. Check it, and try again."
                )
            action(edit)
            return self.get_state()
