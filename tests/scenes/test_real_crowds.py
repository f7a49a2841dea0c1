import pytest

from tests.helpers.footage import evaluate_model, list_clips, needs_footage, take_every_third_frame

pytestmark = needs_footage


@pytest.mark.parametrize(("scene", "min_auc", "min_accuracy"), [("umn-lawn", 0.998, 0.97), ("umn-indoor", 0.98, 0.95)])
def test_every_escape_is_detected_once_within_one_second(real_models, scene, min_auc, min_accuracy):
    full_rate_results = evaluate_model(real_models(scene), list_clips(scene, "test"))
    subsampled_results = evaluate_model(real_models(scene), list_clips(scene, "test"), transform=take_every_third_frame)
    for metrics in (full_rate_results.event_metrics["anomaly"], subsampled_results.event_metrics["anomaly"]):
        assert (metrics.detected_count, metrics.false_positive_count, metrics.duplicate_count) == (
            metrics.span_count,
            0,
            0,
        )
        assert max(metrics.delays_s) <= 1
    assert full_rate_results.frame_metrics.auc >= min_auc
    assert full_rate_results.frame_metrics.accuracy >= min_accuracy


def test_bikes_and_carts_among_pedestrians_are_anomalies(real_models):
    results = evaluate_model(real_models("ucsd-ped1"), list_clips("ucsd-ped1", "test"))
    assert results.frame_metrics.auc >= 0.86
    assert results.event_metrics["anomaly"].detected_count >= 10
    assert results.event_metrics["anomaly"].false_positive_count == 0


@pytest.mark.parametrize("scene", ["pets-s2l1", "caviar-shop", "intel-room"])
def test_normal_scenes_score_below_threshold(real_models, scene):
    assert max(evaluate_model(real_models(scene), list_clips(scene, "test")).frame_metrics.scores) < 1
