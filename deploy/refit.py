"""Workstation side of `make refit`: the paths of a camera's footage and model, and the fit."""

import subprocess
import sys
import tempfile
from datetime import datetime
from pathlib import Path

from stillwatch.config.paths import slugify
from stillwatch.config.site import load_site
from stillwatch.errors import StillwatchError
from stillwatch.model.detector import read_detector_files
from stillwatch.model.manifest import TRAINING_LABELS_FILENAME
from stillwatch.vision.schema import suggest_name
from stillwatch_trainer.label_store import FootageStore, write_labels
from stillwatch_trainer.setup.changes import Change
from stillwatch_trainer.setup.draft import Draft


class RefitJob:
    """Job that refits the model of one deployed camera on new footage.

    The constructor validates its inputs, so that errors are reported before the recording, which takes minutes.
    `camera_name` may be None if the site has exactly one camera.
    """

    def __init__(self, site_path: Path, camera_name: str | None) -> None:
        site = load_site(site_path)
        self.site_path = site_path
        self.camera_name = camera_name or (next(iter(site.cameras)) if len(site.cameras) == 1 else "")
        if self.camera_name not in site.cameras:
            suggestion = suggest_name(self.camera_name, site.cameras)
            raise StillwatchError(f"CAMERA must name a camera in {site_path}. {suggestion}")
        self._configured_model_path = site.cameras[self.camera_name].model
        self._default_model_path = f"models/{slugify(self.camera_name)}"
        if not self._configured_model_path and (site_path.parent / self._default_model_path).exists():
            raise StillwatchError(
                f"{self._default_model_path} exists, but is not this camera's model. Set its `model` in {site_path}."
            )
        self._detector_directory = site.detector
        if site.detector:
            read_detector_files(site.detector)
        footage_directory = site_path.parent / "footage" / slugify(site.device) / slugify(self.camera_name)
        self.recording_path = footage_directory / f"{datetime.now():%Y%m%d-%H%M%S}.mkv"
        """Output path of the new recording."""
        self._store = FootageStore(footage_directory)
        if self._configured_model_path:
            self._store.import_labels(self._configured_model_path)
        self._store.read_spans()

    def fit_model(self, verdicts_path: Path | None = None) -> None:
        """Fit the model on all of the camera's recordings and labels, and add it to the site file if it is new.

        Earlier recordings are included so that a refit on night footage still covers daytime. `verdicts_path`
        has the verdicts from the device's history.
        """
        footage_directory = self.recording_path.parent
        model_directory = self._configured_model_path or self.site_path.parent / self._default_model_path
        clip_paths = self._store.list_clips()
        if len(clip_paths) > 1:
            print(
                f"Fitting on {len(clip_paths)} recordings in {footage_directory}. "
                "Delete any from before the camera was moved."
            )
        options = [f"--out={model_directory}", f"--site={self.site_path}", f"--camera={self.camera_name}"]
        if verdicts_path:
            options.append(f"--verdicts={verdicts_path}")
        if self._detector_directory:
            options.append(f"--detector={self._detector_directory}")
        with tempfile.TemporaryDirectory() as temporary_directory:
            if spans := self._store.read_spans():
                print(f"Using {len(spans)} labels from {footage_directory}.")
                labels_path = Path(temporary_directory, "labels.csv")
                write_labels(labels_path, spans)
                options.append(f"--labels={labels_path}")
            sys.stdout.flush()
            result = subprocess.run([sys.executable, "-m", "stillwatch_trainer", "fit", *clip_paths, *options])
        if result.returncode:
            raise StillwatchError(
                f"The fit failed with the error above, and nothing changed. The footage is in {footage_directory}."
            )
        # Clear the model's copy of the labels, so that editing or deleting the footage directory's files takes effect.
        (model_directory / TRAINING_LABELS_FILENAME).write_text("[]\n")
        if not self._configured_model_path:
            draft = Draft(self.site_path)
            draft.apply_changes([Change(path=["cameras", self.camera_name, "model"], value=self._default_model_path)])
            draft.save()
            print(f"Added `model: {self._default_model_path}` to {self.site_path}.")
