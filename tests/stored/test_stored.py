"""Backward compatibility of stored files. Add samples for each new format, and never modify existing samples."""

import json
import shutil
from contextlib import closing
from datetime import date
from pathlib import Path

from stillwatch.commands.verdicts import read_verdicts_file
from stillwatch.config.history import HistorySettings
from stillwatch.config.site import load_site
from stillwatch.history.reader import HistoryReader
from stillwatch.history.recorder import HistoryRecorder
from stillwatch.model.detector import load_detector
from stillwatch.model.loader import load_model
from stillwatch.model.runner import Runner
from stillwatch.mqtt.outbox import Outbox
from stillwatch.vision.behaviour.run_motion import RunMotion
from stillwatch.vision.settings import WatchSettings
from stillwatch_trainer.evaluation.labels import Span, read_labels
from stillwatch_trainer.synthetic.crowds import create_escaping_crowd
from stillwatch_trainer.synthetic.scene import Scene
from stillwatch_trainer.verdicts.apply import apply_verdicts
from tests.helpers.clips import render_frames
from tests.helpers.footage import run_pipeline
from tests.helpers.history import MessageFactory, assert_history_is_consistent, create_site, list_all_entries

FORMAT_1_DIRECTORY = Path(__file__).with_name("1")
FORMAT_2_DIRECTORY = Path(__file__).with_name("2")


def test_format_1_model_detects_escape():
    frames = render_frames(Scene(6, create_escaping_crowd(6, 4, seed=2), (320, 240)))
    output = run_pipeline(load_model(FORMAT_1_DIRECTORY / "model"), frames)
    assert 4 < output.get_events("anomaly")[0].raised_s < 5.5
    assert output.get_events("person_runs")


def test_format_2_model_retains_rejected_runs():
    frames = render_frames(Scene(6, create_escaping_crowd(6, 4, seed=2), (320, 240)))
    output = run_pipeline(load_model(FORMAT_2_DIRECTORY / "model"), frames)
    assert output.get_events("anomaly")
    assert not output.get_events("person_runs")


def test_stored_motion_of_run_and_anomaly_can_be_applied():
    verdicts = read_verdicts_file(FORMAT_2_DIRECTORY / "verdicts.json")
    _, lines = apply_verdicts(load_model(FORMAT_1_DIRECTORY / "model").manifest, verdicts)
    assert ["is now normal" in line for line in lines] == [True, True]


def test_format_1_outbox_retains_events_sequence_numbers_and_settings(tmp_path):
    with closing(Outbox(shutil.copy(FORMAT_1_DIRECTORY / "outbox.sqlite", tmp_path / "a.sqlite"))) as outbox:
        sequence_numbers = [json.loads(message)["seq"] for *_, message in outbox.get_messages_after(0, 9)]
        assert sequence_numbers == [outbox.get_last_seq("yard")] == [41]
        assert len(outbox.get_open_events()) == outbox.get_value("disarmed/yard") == 1


def test_format_1_detector_loads_and_receives_its_fixed_input_size():
    detector = load_detector(FORMAT_1_DIRECTORY / "detector")
    assert (detector.manifest.threshold, detector.manifest.side_px, detector.manifest.min_side_px) == (0.4, 64, 64)
    runner = Runner(None, WatchSettings(), detector=detector)
    frames = render_frames(Scene(2, create_escaping_crowd(6, 4, seed=2), (320, 240)))
    steps = list(runner.iter_steps(frames, "the scene"))
    assert steps[-1].result.watching == "full"
    assert {request.input_size for step in steps for request in step.result.requests} == {(64, 64)}


def test_format_1_site_and_labels_files_load():
    yard = load_site(FORMAT_1_DIRECTORY / "site.yaml").cameras["yard"]
    assert (yard.get_delay_s("loitering"), yard.lines["door"].allowed) == (60, "in")
    assert read_labels(FORMAT_1_DIRECTORY / "labels.csv") == [Span("anomaly", 1, 2.5, "no", "./a.mp4")]


def test_format_1_history_retains_entries_media_verdicts_and_counts(tmp_path, monkeypatch):
    directory = shutil.copytree(FORMAT_1_DIRECTORY / "history", tmp_path / "history")
    # 2027-01-09, the day after the sample's events, so that they do not expire.
    monkeypatch.setattr("time.time", lambda: 1_799_500_000.0)
    with closing(HistoryRecorder(directory, HistorySettings(), {"yard": 10})) as recorder:
        new_id = MessageFactory().record_event(recorder, "person_seen")
        assert recorder.flush(60)
    reader = HistoryReader(directory, create_site("Europe/Paris", privacy=[[[0, 0], [0.2, 0], [0.2, 0.2]]]))
    new_entry, open_entry, crossing, zone_entry, run = list_all_entries(reader)
    assert new_entry.id == new_id
    assert (open_entry.kind, open_entry.duration_s) == ("person_seen", 0)
    assert (crossing.zones, crossing.has_alerted, crossing.suppression_cause) == (("door",), False, "alert_off")
    assert (zone_entry.summary, zone_entry.has_alerted) == ("Person entered drive", True)
    assert zone_entry.start_time.isoformat() == "2027-01-08T13:01:00+01:00"
    assert zone_entry.snapshot_path.is_file() and zone_entry.clip_path.is_file()
    assert reader.get_attachments(zone_entry.id)["track"][0] == [10.0, 0.4, 0.3, 0.1, 0.3]
    assert reader.list_verdicts() == [run] and run.verdict == "no"
    assert RunMotion.model_validate_json(reader.get_attachments(run.id)["evidence"]).steps[0] == (0.4, 0.6, 0.3, 0)
    counts = reader.get_counts(date(2027, 1, 8), date(2027, 1, 8), "day")
    assert counts.lines == [("yard", "door", "person", [1], [0])]
    assert counts.zones == [("yard", "drive", "person", [1], [2], [30.0], [60.0])]
    assert reader.get_status().lost_count == 3
    assert_history_is_consistent(directory)
