"""Ablation of the trajectory classifier and of the verification stage."""

import math
from unittest.mock import patch

import numpy as np

from stillwatch.vision.behaviour.analyser import BehaviourAnalyser
from stillwatch.vision.behaviour.classes import CLASS_NAMES, Classifier
from stillwatch.vision.events import Event
from tests.benchmarks.common import SCENES, map_in_parallel, print_table
from tests.benchmarks.scenes import SWAPPED_SPLIT_SCENE, evaluate_scene, format_total_counts

MERGE_INTERVAL_S = 2.0
"""Maximum interval between one person's candidates of one class that are merged into one event."""
_ORIGINAL_UPDATE = BehaviourAnalyser.update


def _update_without_verification(analyser, tracking_result, settings):
    """Replace `BehaviourAnalyser.update`, and return an event for every candidate."""
    previous_times_s = {
        track_id: dict(subject.candidate_times_s) for track_id, subject in analyser._context.subjects_by_id.items()
    }
    events = [event for event in _ORIGINAL_UPDATE(analyser, tracking_result, settings) if event.kind == "person_seen"]
    for track_id, subject in analyser._context.subjects_by_id.items():
        for kind, time_s in subject.candidate_times_s.items():
            previous_s = previous_times_s.get(track_id, {}).get(kind, -math.inf)
            if time_s == tracking_result.time_s and time_s - previous_s > MERGE_INTERVAL_S:
                events += Event(kind, time_s, time_s).to_start_and_end()
    return events


PATCHES = {
    "full pipeline": (BehaviourAnalyser, "update", _ORIGINAL_UPDATE),
    "without verification": (BehaviourAnalyser, "update", _update_without_verification),
    "without the PCA classes": (Classifier, "__call__", lambda _, features: np.full((len(features), 4), 2.0)),
}
"""Arguments of `patch.object`, by variant name."""


def _evaluate_variant(job):
    variant, scene = job
    with patch.object(*PATCHES[variant]):
        return evaluate_scene(scene)


def report_ablation():
    rows = []
    for variant in PATCHES:
        results = map_in_parallel(_evaluate_variant, [(variant, scene) for scene in (*SCENES, SWAPPED_SPLIT_SCENE)])
        rows.append((variant, *(format_total_counts(results, [kind]) for kind in CLASS_NAMES)))
    print_table("Ablation over all scenes (found, false)", ("variant", *CLASS_NAMES), rows)
