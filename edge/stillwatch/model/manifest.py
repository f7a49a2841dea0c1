"""Format of a model directory: its filenames, the fields of `model.json`, and its migrations."""

from typing import Any

from pydantic import PositiveFloat, PositiveInt

from stillwatch.model.artifact_format import ArtifactFormat, ArtifactManifest, Files
from stillwatch.vision import probe
from stillwatch.vision.behaviour.classes import BehaviourModel
from stillwatch.vision.crowd.anomaly import CrowdModel
from stillwatch.vision.crowd.excess import REASONS
from stillwatch.vision.settings import Polygon
from stillwatch.vision.tracking.people import PeopleModel

PHOTO_FILENAME = "reference.jpg"
"""Image of the view, for display."""
REPORT_FILENAME = "report.html"
"""Report of the fit, for display. It has no checksum, and the device does not need it."""
BACKGROUND_FILENAME = "background.png"
REFERENCE_VIEWS_FILENAME = "looks.png"
PRIVACY_MASK_FILENAME = "privacy.png"
"""Optional mask that is 255 where the reference views were blanked, and 0 elsewhere."""
PEOPLE_SVM_FILENAME = "people.onnx"
TRAJECTORY_PCA_FILENAME = "trajectories.onnx"
CROWD_SVM_FILENAMES = {reason: f"crowd-{reason}.onnx" for reason in REASONS}
TRAINING_LABELS_FILENAME = "training-labels.json"
"""Optional list of the fit's labels and their clips, for `make refit`. It has no checksum, and is not deployed."""
IMAGE_FILENAMES = (PHOTO_FILENAME, REFERENCE_VIEWS_FILENAME, BACKGROUND_FILENAME, PRIVACY_MASK_FILENAME)
MODEL_FILENAMES = (
    "model.json",
    REPORT_FILENAME,
    TRAINING_LABELS_FILENAME,
    *IMAGE_FILENAMES,
    PEOPLE_SVM_FILENAME,
    TRAJECTORY_PCA_FILENAME,
    *CROWD_SVM_FILENAMES.values(),
)


class Manifest(ArtifactManifest):
    """Contents of `model.json`: all fitted values other than ONNX graphs and images."""

    picture: tuple[PositiveInt, PositiveInt]
    """Width and height of the training footage, in pixels."""
    rate_fps: PositiveFloat
    footage_s: float
    ignore: list[Polygon]
    """Ignore masks used for the fit. They apply only without a site file, whose masks otherwise replace them."""
    crowd: CrowdModel | None
    people: PeopleModel | None
    behaviour: BehaviourModel | None
    unwatched: dict[str, str]
    """Cause and remedy for each stage that could not be fitted, by the subject of the stage."""
    advice: list[str]
    probes: dict[str, list[float]] = {}
    """Result of `measure_probes` at the time of the fit."""

    @property
    def unfitted_stage_warnings(self) -> list[str]:
        """One warning for each entry of `unwatched`."""
        return [f"{subject} are not watched: {reason}" for subject, reason in self.unwatched.items()]

    def measure_probes(self) -> dict[str, list[float]]:
        """Return the features that this version computes for the probe scene, for each fitted stage."""
        features = {}
        if self.crowd:
            features["crowd"] = probe.compute_crowd_features(self.crowd)
        if self.people:
            features["people"] = probe.compute_people_features()
            features["trajectory"] = probe.compute_trajectory_features()
        return features


def _add_run_exemptions(fields: dict[str, Any], _: Files) -> None:
    """Migrate format 1 to 2. An older daemon, which cannot apply the new field, then asks to be upgraded."""
    if isinstance(fields.get("behaviour"), dict):
        fields["behaviour"]["run_exemptions"] = []


MODEL_FORMAT = ArtifactFormat(
    artifact_name="model", command="stillwatch-trainer fit", schema=Manifest, migrations=(_add_run_exemptions,)
)
"""Reader and writer of model directories.

To change the format, append a migration here, and add a sample of the new format to `tests/stored`.
"""
