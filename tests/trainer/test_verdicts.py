"""Application of verdicts by a fit: rejected motion stops raising events at its position, and other motion does not."""

import json
import logging

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stillwatch.commands.verdicts import read_verdicts_file
from stillwatch.errors import StillwatchError
from stillwatch.model.loader import Model, load_model
from stillwatch.video.files import open_clip
from stillwatch.vision.behaviour.run_motion import RunMotion, RunStep
from stillwatch.vision.kinds import KINDS
from stillwatch.vision.verdicts import FITTED_KINDS, EventVerdict
from stillwatch_trainer.fit import fit_model
from stillwatch_trainer.synthetic.crowds import create_milling_crowd
from stillwatch_trainer.synthetic.scene import Scene
from stillwatch_trainer.verdicts.apply import apply_verdicts
from stillwatch_trainer.verdicts.limits import RunLimits
from tests.helpers.clips import render_frames
from tests.helpers.scripts import CAR, make_actor
from tests.helpers.verdicts import replay_events, to_verdicts


@pytest.fixture(scope="module")
def model(square_directory):
    return load_model(square_directory / "model")


@pytest.fixture(scope="module")
def escape_events(square_directory, model):
    return replay_events(model, open_clip(square_directory / "escape.mp4"))


def apply_to_model(model, verdicts):
    manifest, lines = apply_verdicts(model.manifest, verdicts)
    return Model(manifest, model.files), lines


def test_no_verdicts_leave_manifest_unchanged(model):
    assert apply_verdicts(model.manifest, []) == (model.manifest, [])


def test_rejected_runs_and_anomaly_are_no_longer_raised(square_directory, model, escape_events):
    assert {event.kind for event in escape_events} == set(FITTED_KINDS)
    assert max(len(event.motion) for event in escape_events) < 32_000
    new_model, lines = apply_to_model(model, to_verdicts(escape_events, "no"))
    assert len(lines) == len(escape_events)
    assert "times the walking pace is now normal" in lines[0]
    assert "times the usual speed is now normal" in lines[-1]
    assert replay_events(new_model, open_clip(square_directory / "escape.mp4")) == []


def test_rejection_that_would_stop_confirmed_event_is_not_applied(model, escape_events):
    verdicts = to_verdicts(escape_events, "no") + to_verdicts(escape_events, "yes")
    new_model, lines = apply_to_model(model, verdicts)
    assert sum("would also stop an event that you marked right" in line for line in lines) == len(escape_events)
    assert new_model == model


def test_repeated_rejection_reports_no_change(model, escape_events):
    _, lines = apply_to_model(model, to_verdicts(escape_events[:1] * 2, "no"))
    assert "nothing changed" in lines[1]


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind not in FITTED_KINDS])
def test_rejection_of_other_kind_says_what_helps(model, kind):
    new_model, [line] = apply_to_model(model, [EventVerdict(kind=kind, verdict="no", description="a")] * 2)
    assert line.startswith(f"False: 2 of kind {kind}. A fit cannot change this kind of event. What helps: ")
    assert new_model == model


@pytest.mark.parametrize("kind", FITTED_KINDS)
@pytest.mark.parametrize(
    "motion",
    [
        "",
        "[",
        '{"steps": []}',
        '{"steps": [[NaN, 0, 1, 1]]}',
        json.dumps({"shape": [2, 2, 8], "speeds": [[2, 0, 0, 9]], "direction_fractions": [0] * 8, "score": 2}),
        json.dumps({"shape": [2, 2, 4], "speeds": [], "direction_fractions": [0] * 4, "score": 2}),
    ],
)
def test_missing_or_damaged_motion_is_reported(model, kind, motion):
    new_model, lines = apply_to_model(model, [EventVerdict(kind=kind, verdict="no", description="a", motion=motion)])
    assert lines == ["False: a: not applied, since its motion was not stored or is damaged."]
    assert new_model == model


def test_verdict_on_unfitted_stage_is_reported(model, escape_events):
    manifest = model.manifest.model_copy(update={"crowd": None, "people": None, "behaviour": None})
    _, lines = apply_verdicts(manifest, to_verdicts(escape_events, "no"))
    assert ["does not detect that kind" in line for line in lines] == [True] * len(escape_events)


@settings(max_examples=25)
@given(x=st.floats(0, 1), y=st.floats(0.3, 1), speed=st.floats(0.05, 0.15), sign=st.sampled_from([-1, 1]))
def test_rejected_run_exempts_only_similar_motion_nearby(model, x, y, speed, sign):
    limits = RunLimits(model.manifest.behaviour, model.manifest.people.size)

    def measure_step(x, velocity_x):
        return limits.measure_motion(RunMotion(steps=[RunStep(x, y, velocity_x, 0)]).model_dump_json())

    values = limits.compute_exemption(measure_step(x, sign * speed))
    assert not limits.is_raised(measure_step(x + 0.02, sign * speed * 1.05), values)
    assert limits.is_raised(measure_step(x, -sign * speed), values)
    assert limits.is_raised(measure_step(x, sign * speed * 1.6), values)
    assert limits.is_raised(measure_step((x + 0.5) % 1, sign * speed), values)


@pytest.mark.parametrize("content", ["", "{}", '[{"kind": "anomaly", "verdict": "maybe", "description": ""}]'])
def test_invalid_verdicts_file_is_rejected(tmp_path, content):
    (tmp_path / "a.json").write_text(content)
    with pytest.raises(StillwatchError, match="is not a list of verdicts"):
        read_verdicts_file(tmp_path / "a.json")


@pytest.mark.slow
def test_rejected_cart_stops_next_cart_but_not_one_in_another_direction_or_position(model):
    def find_anomalies(model, seed, distance_m, direction=1):
        start, end = (-14.0 * direction, distance_m), (14.0 * direction, distance_m)
        actors = [*create_milling_crowd(6, 14, seed), make_actor(CAR, 4, start, end, speed_m_s=4.0)]
        return [event for event in replay_events(model, render_frames(Scene(14, actors))) if event.kind == "anomaly"]

    new_model, _ = apply_to_model(model, to_verdicts(find_anomalies(model, 11, 26.0), "no"))
    assert find_anomalies(model, 12, 25.5)
    assert not find_anomalies(new_model, 12, 25.5)
    assert find_anomalies(new_model, 12, 25.5, direction=-1)
    assert find_anomalies(new_model, 12, 15.0)


@pytest.mark.slow
def test_labels_that_reject_most_runs_stop_them_and_unused_labels_are_reported(
    square_directory, escape_events, tmp_path, caplog
):
    caplog.set_level(logging.INFO)
    confirmed_run, *rejected_runs = (event for event in escape_events if event.kind == "person_runs")
    rows = [
        f"person_runs,{run.start_s},{run.end_s},{'yes' if run is confirmed_run else 'no'}"
        for run in (confirmed_run, *rejected_runs)
    ]
    rows += ["anomaly,2,5,maybe", "zone_entered,1,2,no"]
    (tmp_path / "labels.csv").write_text("\n".join(["kind,start_s,end_s,verdict", *rows]))
    clips = [square_directory / "ordinary.mp4", square_directory / "escape.mp4"]
    fit_model(clips, tmp_path / "model", labels=[tmp_path / "labels.csv"])
    events = replay_events(load_model(tmp_path / "model"), open_clip(clips[1]))
    assert len(rejected_runs) >= 3
    assert 1 <= sum(event.kind == "person_runs" for event in events) <= 2
    assert "False: 1 of kind zone_entered. A fit cannot change this kind" in caplog.text
    assert "times the walking pace is now normal" in (tmp_path / "model/report.html").read_text()
