import pytest

from stillwatch.commands.pipeline_options import PipelineOptions
from stillwatch.video.files import open_clip
from stillwatch.vision.settings import WatchSettings
from stillwatch_trainer.evaluation.evaluate import evaluate_clips
from tests.benchmarks.common import SHORT_OBJECT_DELAY_SETTINGS
from tests.benchmarks.people import count_rule_matches
from tests.helpers.footage import evaluate_model, list_clips, needs_footage, run_pipeline

pytestmark = needs_footage


def test_tracks_and_rule_events_match_ground_truth(real_models):
    options = PipelineOptions(real_models("pets-s2l1"), None, WatchSettings())
    tracking_metrics = evaluate_clips(list_clips("pets-s2l1", "test"), options).tracking_metrics
    assert tracking_metrics.mota >= 0.85 and tracking_metrics.idf1 >= 0.9 and tracking_metrics.hota >= 0.66
    event_count, expected_count, match_count = count_rule_matches(real_models("pets-s2l1"))
    assert match_count >= 0.9 * max(event_count, expected_count) > 20


def test_meeting_and_left_bag_are_detected_without_false_positives(real_models):
    metrics_by_kind = evaluate_model(
        real_models("aboda-hall"), list_clips("aboda-hall", "test"), **SHORT_OBJECT_DELAY_SETTINGS
    ).event_metrics
    assert [metrics_by_kind[kind].detected_count for kind in ("people_meet", "object_put", "object_left")] == [1, 1, 1]
    assert not any(metrics.false_positive_count for metrics in metrics_by_kind.values())


@pytest.mark.parametrize("scene", ["night-deer", "swaying-tree"])
def test_deer_lamps_and_trees_raise_no_events(real_models, scene):
    assert not run_pipeline(real_models(scene), open_clip(list_clips(scene, "test")[0])).start_events
