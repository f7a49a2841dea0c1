"""Replay of runs and anomalies with their complete motion, and verdicts on them."""

from stillwatch.model.runner import Runner
from stillwatch.vision.settings import WatchSettings
from stillwatch.vision.verdicts import FITTED_KINDS, EventVerdict


def replay_events(model, decoded_frames):
    """Return the end phase of each run and anomaly that `model` raises in `decoded_frames`."""
    runner = Runner(model, WatchSettings())
    events = [event for step in runner.iter_steps(decoded_frames, "the clip") for event in step.result.events]
    events += runner.pipeline.finish().events
    return [event for event in events if event.phase == "end" and event.kind in FITTED_KINDS]


def to_verdicts(events, verdict):
    return [
        EventVerdict(kind=event.kind, verdict=verdict, description=f"at {event.start_s:.1f} s", motion=event.motion)
        for event in events
    ]
