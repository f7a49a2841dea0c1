"""Pipeline configuration selected by the options --model, --detector, --site and --camera."""

from pathlib import Path
from typing import NamedTuple

from stillwatch.config.site import select_camera
from stillwatch.errors import StillwatchError
from stillwatch.model.detector import Detector, load_detector
from stillwatch.model.loader import Model, load_model
from stillwatch.model.runner import Runner
from stillwatch.video.files import Clip, open_clip
from stillwatch.vision.settings import WatchSettings


class PipelineOptions(NamedTuple):
    """Loaded model, detector and settings. `model` or `detector` may be None, but not both."""

    model: Model | None
    detector: Detector | None
    settings: WatchSettings
    rotate: int = 0

    def open_clip(self, path: Path, fps: float | None) -> Clip:
        """Open `path` with the camera's rotation."""
        return open_clip(path, fps, self.rotate)

    def create_runner(self) -> Runner:
        """Return a new `Runner` for these options."""
        return Runner(self.model, self.settings, detector=self.detector)


def load_pipeline_options(
    model: Path | None, detector: Path | None, site: Path | None, camera: str | None
) -> PipelineOptions:
    """Load the model, the detector and the settings that the command-line options specify.

    The site file's detector is the default. Its camera's model is the default only if neither a model nor a detector is
    specified.
    """
    settings = WatchSettings()
    rotate = 0
    if selection := select_camera(site, camera):
        site_settings, camera_name = selection
        settings = site_settings.cameras[camera_name]
        rotate = settings.rotate
        model = model if model or detector else settings.model
        detector = detector or site_settings.detector
    if not model and not detector:
        raise StillwatchError("No model or detector is specified. Pass --detector, --model, or both.")
    loaded_model = load_model(model) if model else None
    if loaded_model and not selection:
        settings = WatchSettings(ignore=loaded_model.manifest.ignore)
    return PipelineOptions(loaded_model, load_detector(detector) if detector else None, settings, rotate)
