"""Entry point of `make accuracy`, which prints every published accuracy figure."""

from tests.benchmarks import (
    ablation,
    day_night,
    disturbances,
    everyday,
    objects,
    overhead,
    people,
    per_camera_fit,
    scenes,
    tracks,
)
from tests.benchmarks.common import run_sections

SECTIONS = {
    "tracks": tracks.report_tracking,
    "tracks_altered": tracks.report_tracking_variants,
    "cameras": everyday.report_cameras,
    "cameras_altered": everyday.report_camera_variants,
    "cameras_detr": everyday.report_cameras_with_detr,
    "events": scenes.report_events,
    "luck": scenes.report_robustness,
    "tracking": people.report_tracking,
    "rules": people.report_rule_agreement,
    "overhead": overhead.report_cross_validation,
    "stages": ablation.report_ablation,
    "disturbances": disturbances.report_disturbances,
    "views": disturbances.report_tampering,
    "days": day_night.report_day_night_cycles,
    "refitted": per_camera_fit.report_fitted_cameras,
    "objects": objects.report_pasted_objects,
    "disturbances_alone": disturbances.report_disturbances_without_detector,
}

if __name__ == "__main__":
    run_sections(SECTIONS)
