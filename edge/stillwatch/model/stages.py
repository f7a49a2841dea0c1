"""Construction of the pipeline stages from a model's files."""

from stillwatch.model.builtin_svm import load_builtin_svm
from stillwatch.model.loader import Model
from stillwatch.model.manifest import (
    BACKGROUND_FILENAME,
    CROWD_SVM_FILENAMES,
    PEOPLE_SVM_FILENAME,
    TRAJECTORY_PCA_FILENAME,
)
from stillwatch.model.planes import decode_planes
from stillwatch.model.sessions import load_onnx_function
from stillwatch.vision.background.model import Background
from stillwatch.vision.behaviour.analyser import BehaviourAnalyser, BehaviourModels
from stillwatch.vision.behaviour.classes import Classifier
from stillwatch.vision.crowd.anomaly import AnomalyDetector
from stillwatch.vision.detection.hog_source import HogSource
from stillwatch.vision.detection.hog_svm import extract_linear_weights
from stillwatch.vision.detection.perspective_estimator import PerspectiveEstimator
from stillwatch.vision.detection.requests import OperatingPoint
from stillwatch.vision.geometry import Region
from stillwatch.vision.kinds import Capability
from stillwatch.vision.pipeline import Stages
from stillwatch.vision.settings import WatchSettings
from stillwatch.vision.tracking.people import PeopleTracker


def get_capabilities(model: Model | None, has_detector: bool) -> set[Capability]:
    """Return the capabilities of a camera with `model`, and with a detector if `has_detector`."""
    capabilities: set[Capability] = {"view"}
    if has_detector:
        capabilities |= {"tracks", "detector"}
    if model and model.manifest.people and model.manifest.behaviour:
        capabilities |= {"tracks", "people"}
    if model and model.manifest.crowd:
        capabilities.add("anomalies")
    return capabilities


def build_stages(
    model: Model | None,
    settings: WatchSettings,
    operating_point: OperatingPoint | None = None,
    estimator: PerspectiveEstimator | None = None,
) -> Stages:
    """Return new stages for the fitted parts of `model`, and for a detector with `operating_point`.

    `estimator` supplies the perspective if `model` has none.
    """
    has_detector = bool(operating_point)
    ignored_region = Region(settings.ignore)
    alert_region = _build_alert_region(settings)

    anomaly_detector = None
    if model and (crowd_model := model.manifest.crowd):
        svms = {reason: load_onnx_function(model.files[name]) for reason, name in CROWD_SVM_FILENAMES.items()}
        anomaly_detector = AnomalyDetector(crowd_model, svms, settings.ignore)

    tracker = None
    behaviour_models = None
    if model and (people_model := model.manifest.people) and (behaviour_model := model.manifest.behaviour):
        background_planes = decode_planes(model.files[BACKGROUND_FILENAME], people_model.size[1])
        background = Background(background_planes, people_model.perspective.typical)
        svm_weights = extract_linear_weights(load_onnx_function(model.files[PEOPLE_SVM_FILENAME]))
        hog_source = HogSource(svm_weights, people_model.size, people_model.perspective)
        tracker = PeopleTracker(hog_source, background, ignored_region, operating_point, alert_region)
        classifier = Classifier(behaviour_model, load_onnx_function(model.files[TRAJECTORY_PCA_FILENAME]))
        behaviour_models = BehaviourModels(behaviour_model, classifier, people_model)
    elif operating_point:
        hog_source = HogSource(load_builtin_svm(), estimator=estimator or PerspectiveEstimator())
        tracker = PeopleTracker(hog_source, None, ignored_region, operating_point, alert_region)

    return Stages(
        anomalies=anomaly_detector,
        people=tracker,
        behaviour=BehaviourAnalyser(behaviour_models, settings, ignored_region, has_detector) if tracker else None,
        unfitted_stage_warnings=model.manifest.unfitted_stage_warnings if model else (),
        capabilities=get_capabilities(model, has_detector),
    )


def _build_alert_region(settings: WatchSettings) -> Region:
    """Return the union of the zones in which `zone_entered` alerts."""
    polygons = []
    for zone in settings.zones.values():
        kind_settings = settings.resolve_kind_settings("zone_entered", zone)
        if kind_settings.enabled and kind_settings.alert:
            polygons.append(zone.points)
    return Region(polygons)
