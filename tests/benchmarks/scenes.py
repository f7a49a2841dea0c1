"""Event accuracy on the research scenes, and its robustness to changes of the video and the sensitivity."""

import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

from stillwatch.model.loader import load_model
from stillwatch.video.files import open_clip
from stillwatch_trainer.evaluation.evaluate import EvaluationResults, get_sidecar_path
from stillwatch_trainer.evaluation.events import EventMetrics
from stillwatch_trainer.evaluation.labels import read_labels
from stillwatch_trainer.fit import fit_model
from tests.benchmarks.common import (
    SCENES,
    SHORT_OBJECT_DELAY_SETTINGS,
    format_event_counts,
    get_model_cache,
    map_in_parallel,
    print_table,
)
from tests.helpers.clips import transcode
from tests.helpers.footage import evaluate_model, list_clips, run_pipeline, take_every_third_frame

BEHAVIOUR_KINDS = ("person_runs", "people_meet", "people_split", "object_put", "object_left")
SWAPPED_SPLIT_SCENE = "pets-s2l1, test to train"
"""Name for pets-s2l1 with the model fitted on its test clips and evaluated on its training clips."""
METRICS_HEADER = "found", "false", "negative min", "duplicates", "worst delay s"
TRANSCODE_VARIANTS = {
    "mirrored": {"transform": lambda bgr: bgr[:, ::-1], "options": {"crf": "16", "preset": "veryfast"}},
    "re-encoded at CRF 28": {"options": {"crf": "28", "preset": "veryfast"}},
}
"""Keyword arguments of `transcode`, by variant name."""
VARIANTS = (*TRANSCODE_VARIANTS, "sensitivity 0.8", "sensitivity 1.2", "a third of the frames")
ROBUSTNESS_SCENES = ("umn-lawn", "umn-indoor", "ucsd-ped1", "aboda-hall", "pets2006-station")


def evaluate_scene(scene, **options):
    if scene == SWAPPED_SPLIT_SCENE:
        model = get_model_cache()("pets-s2l1", "test")
        paths = list_clips("pets-s2l1", "train")
    else:
        model = get_model_cache()(scene)
        paths = list_clips(scene, "test")
    return evaluate_model(model, paths, **SHORT_OBJECT_DELAY_SETTINGS, **options)


def format_metrics(metrics):
    """Return the table cells of `metrics`, in the order of `METRICS_HEADER`."""
    return (
        f"{metrics.detected_count}/{metrics.span_count}",
        metrics.false_positive_count,
        metrics.negative_duration_s / 60,
        metrics.duplicate_count,
        max(metrics.delays_s, default="-"),
    )


def sum_metrics(all_metrics):
    """Return the sum of the `EventMetrics` in `all_metrics`."""
    total = EventMetrics()
    for metrics in all_metrics:
        total.span_count += metrics.span_count
        total.false_positive_count += metrics.false_positive_count
        total.negative_duration_s += metrics.negative_duration_s
        total.duplicate_count += metrics.duplicate_count
        total.delays_s += metrics.delays_s
    return total


def format_total_counts(scene_results, kinds):
    """Return the event counts of `kinds`, summed over the `EvaluationResults` in `scene_results`."""
    return format_event_counts(sum_metrics(results.event_metrics[kind] for results in scene_results for kind in kinds))


def report_events():
    scenes = [*SCENES, SWAPPED_SPLIT_SCENE]
    results_by_scene = dict(zip(scenes, map_in_parallel(evaluate_scene, scenes), strict=True))
    rows = [
        (
            scene,
            *format_metrics(results.event_metrics["anomaly"]),
            f"{results.frame_metrics.auc or np.nan:.4f}",
            results.frame_metrics.accuracy,
            max(results.frame_metrics.scores),
        )
        for scene, results in results_by_scene.items()
        if results.frame_metrics.scores
    ]
    print_table("Anomalies", ("scene", *METRICS_HEADER, "frame AUC", "frame accuracy", "peak score"), rows)
    rows = []
    for kind in (*BEHAVIOUR_KINDS, "view_changed", "person_seen"):
        metrics_by_scene = {
            scene: results.event_metrics[kind]
            for scene, results in results_by_scene.items()
            if kind in results.event_metrics
        }
        rows += [
            (kind, scene, *format_metrics(metrics))
            for scene, metrics in metrics_by_scene.items()
            if metrics.span_count or metrics.false_positive_count
        ]
        rows.append((kind, "all", *format_metrics(sum_metrics(metrics_by_scene.values()))))
    print_table("Behaviours", ("kind", "scene", *METRICS_HEADER), rows)
    rows = [
        (scene, warning.partition(":")[0])
        for scene, results in results_by_scene.items()
        for warning in sorted(results.warnings)
    ]
    print_table("Warnings", ("scene", "reason"), rows)


def _evaluate_variant(job):
    variant, scene = job
    if variant.startswith("sensitivity"):
        return evaluate_scene(scene, sensitivity=float(variant.split()[1]))
    if variant not in TRANSCODE_VARIANTS:
        return evaluate_scene(scene, transform=take_every_third_frame if scene.startswith("umn") else iter)
    with tempfile.TemporaryDirectory() as directory:
        transcoded_paths = {
            split: [
                transcode(path, Path(directory, split + path.name), **TRANSCODE_VARIANTS[variant])
                for path in list_clips(scene, split)
            ]
            for split in ("train", "test")
        }
        fit_model(transcoded_paths["train"], Path(directory, "model"))
        model = load_model(Path(directory, "model"))
        results = EvaluationResults()
        for path, transcoded_path in zip(list_clips(scene, "test"), transcoded_paths["test"], strict=True):
            output = run_pipeline(model, open_clip(transcoded_path), **SHORT_OBJECT_DELAY_SETTINGS)
            results.add_clip(output, read_labels(get_sidecar_path(path, ".events.csv")))
        return results


def report_robustness():
    jobs = [(variant, scene) for variant in VARIANTS for scene in ROBUSTNESS_SCENES]
    results_by_variant = defaultdict(dict)
    for (variant, scene), results in zip(jobs, map_in_parallel(_evaluate_variant, jobs), strict=True):
        results_by_variant[variant][scene] = results
    rows = [
        (
            variant,
            format_total_counts([results_by_scene["umn-lawn"], results_by_scene["umn-indoor"]], ["anomaly"]),
            format_total_counts([results_by_scene["ucsd-ped1"]], ["anomaly"]),
            ", ".join(f"{results_by_scene[scene].frame_metrics.auc:.3f}" for scene in ROBUSTNESS_SCENES[:3]),
            format_total_counts(results_by_scene.values(), BEHAVIOUR_KINDS[:1]),
            format_total_counts(results_by_scene.values(), BEHAVIOUR_KINDS[1:]),
        )
        for variant, results_by_scene in results_by_variant.items()
    ]
    header = "variant", "UMN anomalies", "Ped1 anomalies", "AUC lawn, indoor, Ped1", "runs", "other behaviours"
    print_table("Robustness to variants (found, false)", header, rows)
