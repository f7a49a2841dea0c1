"""Fitting of a behaviour model on tracks, and on labels if there are any."""

from collections.abc import Mapping, Sequence

from stillwatch.model.sessions import load_onnx_function
from stillwatch.vision.behaviour.analyser import BehaviourAnalyser, BehaviourModels
from stillwatch.vision.behaviour.classes import CLASS_NAMES, BehaviourModel, Classifier, ClassName
from stillwatch.vision.behaviour.features import compute_features
from stillwatch.vision.events import Event
from stillwatch.vision.geometry import Region
from stillwatch.vision.kernel import Array
from stillwatch.vision.settings import WatchSettings
from stillwatch.vision.tracking.people import PeopleModel, TrackingResult
from stillwatch_trainer.behaviour.classes import fit_classes
from stillwatch_trainer.behaviour.segments import TrackedClip, overlaps_span
from stillwatch_trainer.behaviour.velocity import fit_velocity
from stillwatch_trainer.evaluation.events import EventMetrics

MAX_SEGMENT_COUNT = 20_000
"""Maximum number of normal segments. It bounds memory, since the velocity fit weights each against every block."""
STRICTNESS_CANDIDATES = (1.0, 0.92, 1.08, 0.85, 1.17, 0.7, 1.4)
"""Strictness values to evaluate, in order of distance from the default, so that the nearest wins a tie."""
MIN_EXAMPLE_COUNT = 3
"""Minimum number of labelled examples to refit a class, and of corrected errors to change its strictness.

One or two may be due to chance.
"""


def fit_behaviour(clips: Sequence[TrackedClip], people: PeopleModel) -> tuple[BehaviourModel, bytes]:
    """Return the behaviour model fitted on `clips`, and its PCA projection as ONNX."""
    normal_segments = [
        segment
        for clip in clips
        for segment in clip.extract_segments()
        if not any(
            span.verdict != "no" and span.kind in ("person_runs", "anomaly") and overlaps_span(segment, span)
            for span in clip.spans
        )
    ]
    normal_segments = normal_segments[:: len(normal_segments) // MAX_SEGMENT_COUNT + 1]
    velocity_map = fit_velocity(normal_segments, people.perspective, people.size)
    model, projection = fit_classes(normal_segments, {}, velocity_map, people.size)
    if not any(clip.spans for clip in clips):
        return model, projection
    labelled_segments = _collect_labelled_segments(clips, model, projection, people)
    model, projection = fit_classes(normal_segments, labelled_segments, velocity_map, people.size)
    return _fit_strictness(model, projection, people, clips), projection


def replay_tracks(
    clip: TrackedClip, model: BehaviourModel, classify: Classifier, people: PeopleModel, settings: WatchSettings
) -> list[Event]:
    """Run the behaviour rules over the tracks of `clip` and return the start of each event."""
    analyser = BehaviourAnalyser(BehaviourModels(model, classify, people), settings, Region([]))
    events = (event for frame in clip.frames for event in analyser.update(TrackingResult(*frame), settings))
    return [event for event in events if event.phase == "start"]


def _collect_labelled_segments(
    clips: Sequence[TrackedClip], model: BehaviourModel, projection: bytes, people: PeopleModel
) -> dict[ClassName, list[Array]]:
    """Return the labelled segments of each class that has at least `MIN_EXAMPLE_COUNT` of them.

    A label identifies an interval and not a person, so its example is the highest-scoring segment in that interval.
    """
    classify = Classifier(model, load_onnx_function(projection))
    speed_grid = model.velocity.to_speed_grid(people.size)

    def select_best_segment(segments: Sequence[Array], class_index: int) -> Array:
        return max(segments, key=lambda segment: classify(compute_features(segment, speed_grid)[None])[0, class_index])

    examples_by_class: dict[ClassName, list[Array]] = {name: [] for name in CLASS_NAMES}
    for clip in clips:
        segments = clip.extract_segments()
        for class_index, name in enumerate(CLASS_NAMES):
            for span in clip.spans:
                if span.kind != name or span.verdict != "yes":
                    continue
                if span_segments := [segment for segment in segments if overlaps_span(segment, span)]:
                    examples_by_class[name].append(select_best_segment(span_segments, class_index))
    return {name: examples for name, examples in examples_by_class.items() if len(examples) >= MIN_EXAMPLE_COUNT}


def _fit_strictness(
    model: BehaviourModel, projection: bytes, people: PeopleModel, clips: Sequence[TrackedClip]
) -> BehaviourModel:
    """Return `model` with each class's strictness set to the candidate with the fewest errors on labelled `clips`."""
    classify = Classifier(model, load_onnx_function(projection))
    labelled_clips = [clip for clip in clips if clip.spans]
    # A cost is false positives minus detections, which differs from the error count by a constant.
    costs_by_class: dict[ClassName, list[int]] = {name: [] for name in CLASS_NAMES}
    for strictness in STRICTNESS_CANDIDATES:
        trial_model = _replace_strictness(model, dict.fromkeys(CLASS_NAMES, strictness))
        metrics_by_class = {name: EventMetrics() for name in CLASS_NAMES}
        for clip in labelled_clips:
            events = replay_tracks(clip, trial_model, classify, people, WatchSettings())
            for name, metrics in metrics_by_class.items():
                spans = [span for span in clip.spans if span.kind == name]
                metrics.add_clip([event for event in events if event.kind == name], spans, clip.frames[-1][0])
        for name, metrics in metrics_by_class.items():
            costs_by_class[name].append(metrics.false_positive_count - metrics.detected_count)
    best_strictness = {
        name: STRICTNESS_CANDIDATES[costs.index(min(costs))] if costs[0] - min(costs) >= MIN_EXAMPLE_COUNT else 1.0
        for name, costs in costs_by_class.items()
    }
    return _replace_strictness(model, best_strictness)


def _replace_strictness(model: BehaviourModel, strictness_by_class: Mapping[ClassName, float]) -> BehaviourModel:
    classes = {
        name: behaviour_class.model_copy(update={"strictness": strictness_by_class[name]})
        for name, behaviour_class in model.classes.items()
    }
    return model.model_copy(update={"classes": classes})
