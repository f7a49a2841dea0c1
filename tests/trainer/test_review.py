"""Replay of clips for a review, and the labels file that its verdicts maintain."""

from contextlib import closing, contextmanager
from dataclasses import replace

import pytest

from stillwatch.commands.pipeline_options import load_pipeline_options
from stillwatch.video.files import open_clip
from stillwatch.vision.kinds import KINDS, TITLES
from stillwatch.web.access import AccessPolicy
from stillwatch_trainer.evaluation.labels import Span, read_labels
from stillwatch_trainer.pages.descriptions import describe_event
from stillwatch_trainer.review.replay import replay_clip
from stillwatch_trainer.review.server import create_review_app
from stillwatch_trainer.review.session import ReviewClip, ReviewSession


def replay_escape_clip(square_directory, video_path):
    options = load_pipeline_options(model=square_directory / "model", detector=None, site=None, camera=None)
    clip = ReviewClip(square_directory / "escape.mp4", "escape.mp4", video_path, duration_s=5)
    list(replay_clip(open_clip(clip.path), options, video_path, clip.items))
    return clip


@pytest.fixture(scope="module")
def clip(square_directory, tmp_path_factory):
    return replay_escape_clip(square_directory, tmp_path_factory.mktemp("review") / "video.mp4")


@contextmanager
def open_client(clip, history_directory, labels_path):
    session = ReviewSession(history_directory, labels_path)
    with closing(session.recorder):
        session.add_clip(clip)
        session.save_labels()
        yield create_review_app(session, AccessPolicy()).test_client()


def list_entries(client):
    return client.get("/api/events").json["entries"]


def test_only_first_run_event_alerts_and_each_has_distinct_subject_boxes(clip):
    run_items = [item for item in clip.items if item.event.kind == "person_runs" and not item.is_near_miss]
    assert len(run_items) > 2
    assert sum(not item.suppression_message for item in run_items) == 1
    assert len({str(item.subject_boxes) for item in run_items}) == len(run_items)
    for item in run_items:
        boxes_by_time = {time_s: box for time_s, *box in item.subject_boxes}
        assert boxes_by_time[round(item.event.raised_s, 3)] == pytest.approx(item.event.box, abs=0.1)


@pytest.mark.slow
def test_continued_event_retains_initial_times(square_directory, clip, tmp_path, monkeypatch):
    def get_event_times(clip):
        return [(item.event.start_s, item.event.raised_s) for item in clip.items]

    monkeypatch.setattr("stillwatch.vision.event_filter.MAX_EVENT_DURATION_S", 0.5)
    assert get_event_times(replay_escape_clip(square_directory, tmp_path / "a.mp4")) == get_event_times(clip)


def test_verdicts_and_missed_events_are_saved_and_restored_with_other_labels(clip, tmp_path):
    labels_path = tmp_path / "labels.csv"
    labels_path.write_text("Kind;Start_s;End_s;Verdict;Clip;subject_x\nanomaly;0;9,5;no;other.mp4;0,3\n")
    with open_client(clip, tmp_path / "first", labels_path) as client:
        entries = list_entries(client)
        assert [entry["start_s"] for entry in entries] == [round(item.event.start_s, 3) for item in clip.items]
        assert all(entry["has_clip"] and entry["has_snapshot"] for entry in entries)
        client.post(f"/api/events/{entries[0]['id']}/verdict", json={"verdict": "no"})
        client.post("/review/clips/0/missed", json={"kind": "person_fell", "start_s": 1})
        verdicts = [(entry["kind"], entry["verdict"]) for entry in list_entries(client)]
    spans = read_labels(labels_path)
    assert spans[0] == Span("anomaly", 0, 9.5, "no", "other.mp4")
    assert [span.verdict for span in spans[1:3]] == ["no", "maybe"]
    assert spans[-1] == Span("person_fell", 1, 3, "yes", "./escape.mp4")

    with open_client(clip, tmp_path / "second", labels_path) as client:
        assert [(entry["kind"], entry["verdict"]) for entry in list_entries(client)] == verdicts
        assert read_labels(labels_path) == spans
        client.post(f"/api/events/{list_entries(client)[-1]['id']}/verdict", json={"verdict": None})
    assert read_labels(labels_path) == spans[:-1]

    with open_client(replace(clip, items=[]), tmp_path / "after refit", labels_path) as client:
        assert [entry["verdict"] for entry in list_entries(client)] == ["no"]
    assert set(read_labels(labels_path)) == set(spans[:-1])


def test_invalid_missed_event_or_failed_save_is_reported(clip, tmp_path):
    with open_client(clip, tmp_path / "history", tmp_path / "labels.csv") as client:
        original_text = (tmp_path / "labels.csv").read_text()
        for body in ({"kind": "party", "start_s": 1}, {"kind": "anomaly", "start_s": -1}, []):
            assert client.post("/review/clips/0/missed", json=body).status_code in (400, 422)
        assert client.post("/review/clips/1/missed", json={"kind": "anomaly", "start_s": 1}).status_code == 404
        assert (tmp_path / "labels.csv").read_text() == original_text
        (tmp_path / "labels.csv").unlink()
        (tmp_path / "labels.csv").mkdir()
        response = client.post(f"/api/events/{list_entries(client)[0]['id']}/verdict", json={"verdict": "no"})
        assert "not saved yet" in response.json["error"]


def test_titles_are_unique_and_description_includes_line_and_direction():
    assert len(set(TITLES.values())) == len(KINDS)
    description = describe_event("line_crossed", ["gate"], {"line": "door", "direction": "in"})
    assert description.endswith("crossed: door, going in")
