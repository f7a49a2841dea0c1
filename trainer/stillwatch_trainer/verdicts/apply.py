"""Application of verdicts to a manifest, with one line of text for what each changed.

Verdicts are applied after the thresholds are fitted, and only raise limits, so no other motion starts to alert.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from stillwatch.model.manifest import Manifest
from stillwatch.vision.behaviour.classes import CLASS_NAMES
from stillwatch.vision.kinds import KINDS
from stillwatch.vision.verdicts import EventVerdict, can_fit_apply, get_rejection_advice
from stillwatch_trainer.behaviour.fitter import MIN_EXAMPLE_COUNT
from stillwatch_trainer.evaluation.labels import Span
from stillwatch_trainer.verdicts.limits import AnomalyLimits, Limits, MeasuredMotion, RunLimits

VERDICT_NAMES = {"yes": "Right", "no": "False"}
"""Verdicts as the History screen shows them."""
_CLASS_EFFECTS = {
    "yes": f"These labels are examples of the class, once there are {MIN_EXAMPLE_COUNT}.",
    "no": f"These labels make its check stricter if that corrects {MIN_EXAMPLE_COUNT} or more mistakes.",
}
LABEL_EFFECTS: dict[tuple[str, str], str] = {
    **{(str(kind), verdict): effect for kind in CLASS_NAMES for verdict, effect in _CLASS_EFFECTS.items()},
    ("person_runs", "no"): "The runs that the model raised at these labels are listed above.",
    ("anomaly", "yes"): "The motion at these labels was not fitted as normal.",
    ("anomaly", "no"): "Their motion was fitted as normal, except where a label of yes or maybe overlaps.",
}
"""Use of a label in a fit, by kind and verdict. Labels come with their clips, so they affect more than verdicts do."""


def apply_verdicts(manifest: Manifest, verdicts: Sequence[EventVerdict]) -> tuple[Manifest, list[str]]:
    """Return `manifest` with `verdicts` applied, and the lines that say what each changed, or why it could not."""
    run_verdicts = [verdict for verdict in verdicts if verdict.kind == "person_runs"]
    run_limits = RunLimits(manifest.behaviour, manifest.people.size) if manifest.behaviour and manifest.people else None
    anomaly_verdicts = [verdict for verdict in verdicts if verdict.kind == "anomaly"]
    anomaly_limits = AnomalyLimits(manifest.crowd) if manifest.crowd else None
    lines = [
        f"{VERDICT_NAMES[verdict.verdict]}: {verdict.description}: {outcome}."
        for kind_verdicts, limits in ((run_verdicts, run_limits), (anomaly_verdicts, anomaly_limits))
        for verdict, outcome in zip(kind_verdicts, _raise_limits(limits, kind_verdicts), strict=True)
    ]
    other_counts = Counter((verdict.kind, verdict.verdict) for verdict in verdicts if not can_fit_apply(verdict.kind))
    lines += [
        _describe_unused_verdicts(kind, verdict, count) for (kind, verdict), count in sorted(other_counts.items())
    ]
    stages = {
        "behaviour": run_limits.build_model() if run_limits else None,
        "crowd": anomaly_limits.build_model() if anomaly_limits else None,
    }
    return manifest.model_copy(update=stages), lines


def describe_labels(spans_by_clip: Sequence[Sequence[Span]]) -> list[str]:
    """Return a line for each kind and verdict in `spans_by_clip` that says how the fit has used those labels."""
    counts = Counter((span.kind, span.verdict) for spans in spans_by_clip for span in spans if span.verdict != "maybe")
    return [
        f"{VERDICT_NAMES[verdict]}: {count} of kind {kind}. {LABEL_EFFECTS[kind, verdict]}"
        if (kind, verdict) in LABEL_EFFECTS
        else _describe_unused_verdicts(kind, verdict, count)
        for (kind, verdict), count in sorted(counts.items())
    ]


def _describe_unused_verdicts(kind: str, verdict: str, count: int) -> str:
    """Return the line for `count` verdicts of `verdict` on a `kind` that a fit cannot change."""
    advice = "Nothing changed, since a fit does not affect this kind of event."
    if verdict == "no" and kind in KINDS:
        advice = get_rejection_advice(kind)
    return f"{VERDICT_NAMES[verdict]}: {count} of kind {kind}. {advice}"


def _raise_limits(limits: Limits | None, verdicts: Sequence[EventVerdict]) -> list[str]:
    """Raise `limits` for each rejection in `verdicts` that stops no confirmed event. Return each verdict's outcome."""
    if not limits:
        return ["not applied, since this model does not detect that kind of event"] * len(verdicts)
    motions = [_measure_motion(limits, verdict) for verdict in verdicts]
    confirmed_motions = [
        (verdict.description, motion)
        for verdict, motion in zip(verdicts, motions, strict=True)
        if motion and verdict.verdict == "yes" and limits.is_raised(motion, limits.values)
    ]
    outcomes = []
    for verdict, motion in zip(verdicts, motions, strict=True):
        if not motion:
            outcomes.append("not applied, since its motion was not stored or is damaged")
        elif verdict.verdict == "yes":
            outcomes.append("no rejection may stop it")
        else:
            outcomes.append(_apply_rejection(limits, motion, confirmed_motions))
    return outcomes


def _measure_motion(limits: Limits, verdict: EventVerdict) -> MeasuredMotion | None:
    try:
        return limits.measure_motion(verdict.motion)
    except ValueError:
        return None


def _apply_rejection(
    limits: Limits, motion: MeasuredMotion, confirmed_motions: Sequence[tuple[str, MeasuredMotion]]
) -> str:
    exemption = limits.compute_exemption(motion)
    raised_values = np.maximum(limits.values, exemption)
    if np.array_equal(raised_values, limits.values):
        return "nothing changed, since such motion is already normal there"
    for description, confirmed_motion in confirmed_motions:
        if not limits.is_raised(confirmed_motion, raised_values):
            return f"not applied, since it would also stop an event that you marked right ({description})"
    limits.values = raised_values
    return limits.describe_exemption(exemption)
