"""`stillwatch-trainer evaluate`: scores a pipeline against the label and box files beside each clip."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from stillwatch.commands.pipeline_options import PipelineOptions
from stillwatch.errors import StillwatchError
from stillwatch.model.runner import Runner
from stillwatch.video.decoded_frame import DecodedFrame
from stillwatch.vision.events import Event
from stillwatch.vision.kernel import Array
from stillwatch_trainer.evaluation.boxes import read_boxes
from stillwatch_trainer.evaluation.events import EventMetrics, FrameMetrics
from stillwatch_trainer.evaluation.labels import Span, read_labels
from stillwatch_trainer.evaluation.tracks import TrackingMetrics


@dataclass
class ReplayOutput:
    """Events, anomaly scores and track boxes from a replay of one clip."""

    start_events: list[Event] = field(default_factory=list)
    times_s: list[float] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    track_rows: list[tuple[float, ...]] = field(default_factory=list)
    warnings: set[str] = field(default_factory=set)
    """Distinct warnings of all analysed frames: the reasons why the camera was not fully watching."""
    duration_s: float = 0.0

    @property
    def boxes(self) -> Array:
        """`track_rows` as an (n, 6) array of frame, id, left, top, width and height."""
        return np.array(self.track_rows, float).reshape(-1, 6)

    def get_events(self, kind: str) -> list[Event]:
        """Return the start events of `kind`."""
        return [event for event in self.start_events if event.kind == kind]


def collect_replay_output(runner: Runner, decoded_frames: Iterable[DecodedFrame], source: str) -> ReplayOutput:
    """Pass `decoded_frames` through `runner`, and return the accumulated output."""
    output = ReplayOutput()
    for step in runner.iter_steps(decoded_frames, source):
        output.start_events += [event for event in step.result.events if event.phase == "start"]
        output.track_rows += step.get_track_rows()
        output.duration_s = step.decoded.time_s
        if step.is_analysed:
            output.warnings.update(step.result.warnings)
            if (score := step.result.anomaly_score) is not None:
                output.times_s.append(step.decoded.time_s)
                output.scores.append(score)
    return output


@dataclass
class EvaluationResults:
    """Metrics and warnings, accumulated over clips. `event_metrics` is keyed by kind."""

    event_metrics: dict[str, EventMetrics] = field(default_factory=lambda: defaultdict(EventMetrics))
    frame_metrics: FrameMetrics = field(default_factory=FrameMetrics)
    tracking_metrics: TrackingMetrics = field(default_factory=TrackingMetrics)
    warnings: set[str] = field(default_factory=set)

    def add_clip(self, output: ReplayOutput, spans: Sequence[Span]) -> None:
        """Score the events and anomaly scores in one clip's `output` against its labelled `spans`."""
        self.warnings |= output.warnings
        for kind in dict.fromkeys(span.kind for span in spans):
            kind_spans = [span for span in spans if span.kind == kind]
            self.event_metrics[kind].add_clip(output.get_events(kind), kind_spans, output.duration_s)
            if kind == "anomaly":
                self.frame_metrics.add_clip(np.array(output.times_s), np.array(output.scores), kind_spans)


def get_sidecar_path(clip: Path, suffix: str) -> Path:
    """Return the path of `clip`'s file with `suffix`: `yard.events.csv` for `yard.mp4` or the directory `yard`."""
    clip = clip.absolute()
    return clip.with_name((clip.name if clip.is_dir() else clip.stem) + suffix)


def _read_clip_labels(labels_path: Path, clip_path: Path) -> list[Span]:
    """Return the spans in `labels_path`, filtered by `clip_path` if the file labels several clips."""
    spans = read_labels(labels_path)
    if len({span.clip for span in spans}) == 1:
        return spans
    return [span for span in spans if span.matches_clip(clip_path)]


def evaluate_clips(paths: Sequence[Path], options: PipelineOptions, fps: float | None = None) -> EvaluationResults:
    """Replay the clips at `paths`, and score each against its sidecar files, which are all validated first."""
    jobs = []
    for path in paths:
        clip = options.open_clip(path, fps)
        labels_path = get_sidecar_path(path, ".events.csv")
        boxes_path = get_sidecar_path(path, ".boxes.txt")
        if not labels_path.is_file() and not boxes_path.is_file():
            raise StillwatchError(f"{path} has no labels. Put {labels_path.name} or {boxes_path.name} beside it.")
        spans = _read_clip_labels(labels_path, path) if labels_path.is_file() else []
        true_boxes = read_boxes(boxes_path) if boxes_path.is_file() else None
        jobs.append((clip, spans, true_boxes))
    results = EvaluationResults()
    for clip, spans, true_boxes in jobs:
        output = collect_replay_output(options.create_runner(), clip, str(clip.path))
        results.add_clip(output, spans)
        if true_boxes is not None:
            results.tracking_metrics.add_clip(true_boxes, output.boxes, clip.rate_fps)
    return results


def format_report(results: EvaluationResults) -> str:
    """Return `results` as text: a table row for each kind, the frame and tracking metrics, and the warnings."""
    header = (
        f"{'kind':14}{'found':>8}{'false':>7}{'judged min':>12}{'duplicates':>12}{'delay s (mean, max)':>21}{'cost':>8}"
    )
    lines = [header] if results.event_metrics else []
    for kind, metrics in results.event_metrics.items():
        recall = f"{metrics.detected_count}/{metrics.span_count}"
        delay = f"{np.mean(metrics.delays_s):.2f}, {max(metrics.delays_s):.2f}" if metrics.detected_count else "-"
        lines.append(
            f"{kind:14}{recall:>8}{metrics.false_positive_count:>7}{metrics.negative_duration_s / 60:>12.2f}"
            f"{metrics.duplicate_count:>12}{delay:>21}{metrics.cost:>8.2f}"
        )
    if results.frame_metrics.ground_truth:
        auc = "-" if results.frame_metrics.auc is None else f"{results.frame_metrics.auc:.4f}"
        lines.append(f"anomaly frame AUC {auc}, frame accuracy {results.frame_metrics.accuracy:.4f}")
    tracking_metrics = results.tracking_metrics
    if tracking_metrics.true_box_count:
        lines.append(
            f"MOTA {tracking_metrics.mota:.3f}, IDF1 {tracking_metrics.idf1:.3f}, HOTA {tracking_metrics.hota:.3f}, "
            f"success rate {tracking_metrics.success_rate:.2f}"
        )
    return "\n".join(lines + [f"note: {warning}." for warning in sorted(results.warnings)])
