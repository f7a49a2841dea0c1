"""Conversion of the labels on runs to verdicts. A label has only a time, so its clip is replayed to find the runs."""

from collections.abc import Callable, Sequence

from stillwatch.history.entries import Verdict
from stillwatch.model.runner import Runner
from stillwatch.video.files import Clip
from stillwatch.vision.events import Event
from stillwatch.vision.summary import format_summary
from stillwatch.vision.verdicts import EventVerdict
from stillwatch_trainer.evaluation.events import LABEL_TOLERANCE_S
from stillwatch_trainer.evaluation.labels import VERDICTS, Span, find_matching_span

KIND = "person_runs"


def find_run_verdicts(
    clips: Sequence[Clip], spans_by_clip: Sequence[Sequence[Span]], create_runner: Callable[[], Runner]
) -> list[EventVerdict]:
    """Return a verdict for each labelled run that a new runner raises in `clips`, or none if no label rejects a run."""
    run_spans_by_clip = [[span for span in spans if span.kind == KIND] for spans in spans_by_clip]
    if not any(span.verdict == "no" for spans in run_spans_by_clip for span in spans):
        return []
    verdicts = []
    for clip, spans in zip(clips, run_spans_by_clip, strict=True):
        if not spans:
            continue
        for run in _replay_runs(clip, create_runner()):
            verdict = _find_verdict(run, spans)
            description = f"{format_summary(run)}, {clip.path.name} at {run.start_s:.1f} s"
            if verdict:
                verdicts.append(EventVerdict(kind=KIND, verdict=verdict, description=description, motion=run.motion))
    return verdicts


def _replay_runs(clip: Clip, runner: Runner) -> list[Event]:
    """Return the end phase of each run in `clip`."""
    events = [event for step in runner.iter_steps(clip, str(clip.path)) for event in step.result.events]
    events += runner.pipeline.finish().events
    return [event for event in events if event.kind == KIND and event.phase == "end"]


def _find_verdict(run: Event, spans: Sequence[Span]) -> Verdict | None:
    """Return the verdict of the label that was made from `run`, or else the prevailing one of those that overlap it."""
    # Of several labels with the same times, the first matches, so the prevailing verdict comes first.
    spans = sorted(spans, key=lambda span: VERDICTS.index(span.verdict), reverse=True)
    if span := find_matching_span(run, spans):
        return span.definite_verdict
    end_s = run.end_s or run.start_s
    spans = [span for span in spans if run.start_s <= span.end_s + LABEL_TOLERANCE_S and span.start_s <= end_s]
    return spans[0].definite_verdict if spans else None
