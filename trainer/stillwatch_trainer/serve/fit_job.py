"""The Fit button: records a camera, fits its model, and applies it to the running daemon."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from itertools import chain, count
from pathlib import Path

from stillwatch.config.paths import slugify
from stillwatch.config.site import Site, load_site
from stillwatch.errors import StillwatchError
from stillwatch_trainer.label_store import FootageStore
from stillwatch_trainer.setup.changes import Change
from stillwatch_trainer.setup.detector_job import DETECTOR_DIRECTORY
from stillwatch_trainer.setup.job import Job

MODELS_DIRECTORY = "models"
FOOTAGE_DIRECTORY = "footage"
"""Directory with one subdirectory of recordings for each model, relative to the site file."""
MAX_RECORDING_COUNT = 6
"""Number of recordings that a model is fitted on. Older ones are deleted, which bounds the disk use and the time."""
PENDING_RECORDING_FILENAME = ".pending.mkv"
"""Name of a recording until it is complete. `FootageStore` ignores it, so one that a kill truncated is never used."""
FAILURE_MESSAGE = "The model was not changed."
HIDDEN_MESSAGE_PREFIXES = ("Fitting ", "Matplotlib ", "Wrote ")
"""Messages of `fit` that only report progress, or name files that a user of the page cannot open."""
SaveChanges = Callable[[Sequence[Change]], None]


def select_model_name(site: Site, camera_name: str, directory: Path) -> str:
    """Return the name of the camera's model directory and footage directory, which survives a rename of the camera.

    It is a new name unless an earlier job fitted the camera's model and no other camera uses that model.
    """
    model = site.cameras[camera_name].model
    used_models = [camera.model for camera in site.cameras.values()]
    is_exclusive = model and model.parent == directory / MODELS_DIRECTORY and used_models.count(model) == 1
    if model and is_exclusive and (directory / FOOTAGE_DIRECTORY / model.name).is_dir():
        return model.name

    def is_unused(name: str) -> bool:
        path = directory / MODELS_DIRECTORY / name
        return not path.exists() and path not in (*used_models, directory / DETECTOR_DIRECTORY)

    stem = slugify(camera_name)
    return next(filter(is_unused, chain([stem], (f"{stem}-{number}" for number in count(2)))))


class FitJob(Job):
    """A recording of `minutes`, and a fit on it and on the earlier recordings, with the history's verdicts.

    `should_discard_footage` means that the camera was moved, and that its privacy masks are correct for the new view.
    The earlier recordings are then not used, and are deleted once the fit has succeeded.
    """

    def __init__(
        self, site_path: Path, camera_name: str, minutes: float, should_discard_footage: bool, save_changes: SaveChanges
    ) -> None:
        self.camera_name = camera_name
        self._site_path = site_path
        self._minutes = minutes
        self._should_discard_footage = should_discard_footage
        self._save_changes = save_changes
        self._site_options = [f"--site={site_path}", f"--camera={camera_name}"]
        self._recording_start_s: float | None = None
        super().__init__()

    def get_progress(self) -> Mapping[str, object]:
        """Return `progress`, or the elapsed fraction of the recording, which prints no progress bar."""
        start_s = self._recording_start_s
        if start_s is None:
            return self.progress
        percent = min(round(100 * (time.monotonic() - start_s) / (60 * self._minutes)), 100)
        return self.progress | {"message": f"Recording for {self._minutes:g} min.", "percent": percent}

    def _run_steps(self) -> str:
        directory = self._site_path.parent
        model_name = select_model_name(self._load_site(), self.camera_name, directory)
        model_path = f"{MODELS_DIRECTORY}/{model_name}"
        footage_directory = directory / FOOTAGE_DIRECTORY / model_name
        old_clips = FootageStore(footage_directory).list_clips()
        has_usable_footage = (directory / model_path).exists() and not self._should_discard_footage
        retained_clips = old_clips[1 - MAX_RECORDING_COUNT :] if has_usable_footage else []
        clip = footage_directory / time.strftime("%Y%m%d-%H%M%S.mkv", time.gmtime())
        try:
            self._record_clip(clip)
            arguments: list[str | Path] = [
                *retained_clips,
                clip,
                f"--out={directory / model_path}",
                *self._site_options,
            ]
            messages = self._run_module("stillwatch_trainer", "fit", *arguments, failure_message=FAILURE_MESSAGE)
        except StillwatchError:
            clip.unlink(missing_ok=True)
            raise
        for old_clip in set(old_clips) - {*retained_clips, clip}:
            old_clip.unlink()
        self._load_site()
        self._save_changes([Change(path=["cameras", self.camera_name, "model"], value=model_path)])
        findings = [message for message in messages if not message.startswith(HIDDEN_MESSAGE_PREFIXES)]
        recording_count = len(retained_clips) + 1
        summary = f"The camera now uses a model of {recording_count} recording{'s' if recording_count > 1 else ''}."
        return "\n".join([summary, *(finding.removeprefix("warning: ") for finding in findings)])

    def _record_clip(self, clip: Path) -> None:
        pending_path = clip.with_name(PENDING_RECORDING_FILENAME)
        pending_path.unlink(missing_ok=True)
        arguments = [*self._site_options, f"--out={pending_path}", f"--minutes={self._minutes}"]
        if self._should_discard_footage:
            arguments.insert(0, "--confirm-view")
        self._recording_start_s = time.monotonic()
        try:
            # At a low priority, the recording would lose packets.
            self._run_module("stillwatch", "record", *arguments, failure_message=FAILURE_MESSAGE, is_low_priority=False)
            pending_path.replace(clip)
            self._set_progress("Starting the fit.")
        finally:
            self._recording_start_s = None
            pending_path.unlink(missing_ok=True)

    def _load_site(self) -> Site:
        site = load_site(self._site_path)
        if self.camera_name not in site.cameras:
            raise StillwatchError(f"The saved site has no camera named {self.camera_name}. Save, and fit again.")
        return site


class FitScheduler:
    """The setup page's `CameraFitter`. It runs one `FitJob` at a time, which bounds the CPU and memory of fitting."""

    def __init__(self, site_path: Path, minutes: float, save_changes: SaveChanges) -> None:
        self._site_path = site_path
        self._minutes = minutes
        self._save_changes = save_changes
        self._jobs: dict[str, FitJob] = {}
        self._lock = threading.Lock()

    def start_fit(self, camera_name: str, should_discard_footage: bool) -> None:
        """Start a job for `camera_name`. Raise `StillwatchError` if a job is running."""
        with self._lock:
            for job in self._jobs.values():
                if job.is_running:
                    raise StillwatchError(f"{job.camera_name} is being fitted. Wait until that ends, or cancel it.")
            self._jobs[camera_name] = FitJob(
                self._site_path, camera_name, self._minutes, should_discard_footage, self._save_changes
            )

    def cancel_fit(self, camera_name: str) -> None:
        """Stop the job of `camera_name`, if it is running."""
        if job := self._jobs.get(camera_name):
            job.stop()

    def get_progress(self, camera_name: str) -> Mapping[str, object] | None:
        """Return the progress of the latest job of `camera_name`, or None if there has been none."""
        job = self._jobs.get(camera_name)
        return job.get_progress() if job else None

    def close(self) -> None:
        """Stop the running job."""
        for camera_name in list(self._jobs):
            self.cancel_fit(camera_name)
