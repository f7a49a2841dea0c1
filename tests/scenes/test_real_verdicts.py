import pytest

from stillwatch.model.loader import Model, load_model
from stillwatch.video.files import open_clip
from stillwatch_trainer.fit import fit_model
from stillwatch_trainer.verdicts.apply import apply_verdicts
from tests.helpers.footage import evaluate_model, list_clips, needs_footage
from tests.helpers.verdicts import replay_events, to_verdicts

pytestmark = [pytest.mark.slow, needs_footage]


def replay_runs(model, paths):
    return [event for path in paths for event in replay_events(model, open_clip(path)) if event.kind == "person_runs"]


def test_rejecting_cyclists_runs_stops_them_and_most_later_ones(real_models, tmp_path):
    clips = list_clips("ucsd-ped1", "test")
    earlier_clips, later_clips = clips[:8], clips[8:]
    model = real_models("ucsd-ped1")
    verdicts = to_verdicts(replay_runs(model, earlier_clips), "no")
    fit_model(list_clips("ucsd-ped1", "train"), tmp_path / "model", verdicts=verdicts)
    new_model = load_model(tmp_path / "model")
    assert replay_runs(new_model, earlier_clips) == []
    assert len(replay_runs(model, later_clips)) >= 5
    # One later cyclist goes in a direction that no rejected one took there.
    assert len(replay_runs(new_model, later_clips)) <= 1
    assert evaluate_model(new_model, clips).event_metrics["anomaly"].detected_count >= 10


@pytest.mark.parametrize("scene", ["umn-lawn", "umn-indoor"])
def test_every_escape_is_still_found_after_one_run_is_rejected(real_models, scene):
    clips = list_clips(scene, "test")
    model = real_models(scene)
    manifest, _ = apply_verdicts(model.manifest, to_verdicts(replay_runs(model, clips[:1])[:1], "no"))
    assert manifest.behaviour.run_exemptions
    results = evaluate_model(Model(manifest, model.files), clips)
    for kind in ("person_runs", "anomaly"):
        assert results.event_metrics[kind].detected_count == results.event_metrics[kind].span_count > 0
