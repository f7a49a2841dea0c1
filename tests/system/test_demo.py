"""End-to-end tests of the demo."""

import re

import pytest

from tests.helpers.commands import get_error_message, run_stillwatch
from tests.helpers.detectors import get_default_detector


def run_demo(*arguments):
    return run_stillwatch(*arguments, module="stillwatch_trainer.demo")


def parse_event_titles(result):
    assert result.returncode == 0, result.stderr
    return {re.fullmatch(r" *\d+\.\d s  ([A-Za-z ]+)(: [a-z ,]+)?", line)[1] for line in result.stdout.splitlines()}


def test_demo_prints_received_events_and_writes_video(tmp_path):
    result = run_demo("--out", tmp_path)
    assert "Unusual movement" in parse_event_titles(result)
    assert result.stderr.strip().endswith("report.html.")
    assert (tmp_path / "annotated.mp4").stat().st_size > 10_000


@pytest.mark.slow
def test_demo_accepts_user_footage(square_directory, tmp_path):
    training_clip = square_directory / "ordinary.mp4"
    assert "a clip to watch" in get_error_message(run_demo("--train", training_clip))
    result = run_demo("--train", training_clip, "--video", square_directory / "escape.mp4", "--out", tmp_path)
    assert "Unusual movement" in parse_event_titles(result)


@pytest.mark.slow
def test_demo_without_training_footage_converts_detector_once(square_directory, tmp_path):
    get_default_detector()  # Skips the test if the hub is unreachable.
    first_result = run_demo("--video", square_directory / "escape.mp4", "--out", tmp_path)
    second_result = run_demo("--video", square_directory / "escape.mp4", "--out", tmp_path)
    assert "Someone is in view" in parse_event_titles(first_result) & parse_event_titles(second_result)
    assert "Quantising" in first_result.stderr
    assert "Quantising" not in second_result.stderr
    assert not (tmp_path / "model").exists()
