"""End-to-end tests of the `replay`, `evaluate` and `bench` commands."""

import csv
import shutil

import cv2
import pytest

from stillwatch.model.loader import load_model
from stillwatch.video.files import open_clip
from stillwatch_trainer.loopback import find_free_port
from tests.helpers.clips import transcode
from tests.helpers.commands import get_error_message, parse_messages, run_stillwatch, run_trainer
from tests.helpers.footage import run_pipeline


def test_replay_writes_events_scores_and_video_and_publishes(square_directory, tmp_path, broker):
    output_options = "--scores", tmp_path / "s.csv", "--video", tmp_path / "v.mp4", "--mqtt", broker.url
    with broker.listen() as messages:
        result = run_stillwatch(
            "replay", square_directory / "escape.mp4", "--model", square_directory / "model", *output_options
        )
    start_message, end_message = parse_messages(result, "anomaly")
    assert (start_message["phase"], end_message["phase"]) == ("start", "end")
    assert start_message["id"] == end_message["id"]
    assert start_message["start_time"] is None
    assert 1.9 <= start_message["start_s"] <= start_message["raised_s"] <= end_message["end_s"]
    assert messages == [("stillwatch/replay/model/events", line) for line in result.stdout.splitlines()]
    rows = list(csv.DictReader((tmp_path / "s.csv").read_text().splitlines()))
    assert next(float(row["time_s"]) for row in rows if float(row["anomaly"]) >= 1) == start_message["raised_s"]
    assert len(rows) == len(list(open_clip(tmp_path / "v.mp4"))) == 50


@pytest.mark.parametrize("size", [(704, 576), (352, 240)])
def test_substream_with_non_square_pixels_matches_reference_view(square_directory, tmp_path, size):
    clip = transcode(square_directory / "escape.mp4", tmp_path / "sub.mp4", transform=lambda bgr: cv2.resize(bgr, size))
    output = run_pipeline(load_model(square_directory / "model"), open_clip(clip))
    assert 2 <= output.get_events("anomaly")[0].raised_s <= 2.8
    assert output.get_events("person_runs")
    assert not output.get_events("view_changed")


def test_replay_rejects_different_crop_and_writes_no_output(square_directory, tmp_path):
    clip = transcode(square_directory / "escape.mp4", tmp_path / "wide.mp4", transform=lambda bgr: bgr[44:-44])
    result = run_stillwatch("replay", clip, "--model", square_directory / "model", "--scores", tmp_path / "s.csv")
    assert "another crop" in get_error_message(result)
    assert list(tmp_path.iterdir()) == [clip]


def test_replay_does_not_overwrite_input_clip(square_directory):
    clip = square_directory / "escape.mp4"
    result = run_stillwatch("replay", clip, "--model", square_directory / "model", "--video", clip)
    assert "name of its own" in get_error_message(result)


def test_unreachable_broker_error_omits_password(square_directory):
    url = f"mqtt://me:hunter2@127.0.0.1:{find_free_port()}"
    result = run_stillwatch(
        "replay", square_directory / "escape.mp4", "--model", square_directory / "model", "--mqtt", url
    )
    assert "cannot be reached" in get_error_message(result)
    assert "hunter2" not in result.stderr


def test_evaluate_prints_metrics(square_directory, tmp_path):
    clip = shutil.copy(square_directory / "escape.mp4", tmp_path / "a.mp4")
    assert "a.events.csv" in get_error_message(run_trainer("evaluate", clip, "--model", square_directory / "model"))
    (tmp_path / "a.events.csv").write_text("kind,start_s,end_s,verdict\nanomaly,0,2,no\nanomaly,2,5,yes\n")
    lines = run_trainer("evaluate", clip, "--model", square_directory / "model").stdout.splitlines()
    assert lines[1].split()[:5] == ["anomaly", "1/1", "0", "0.03", "0"]
    assert "frame AUC" in lines[-1]


def test_bench_reports_camera_capacity(square_directory):
    result = run_stillwatch("bench", square_directory / "escape.mp4", "--model", square_directory / "model")
    assert "such cameras fit" in result.stdout
