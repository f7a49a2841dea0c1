"""Routes of History, Counts and Settings, on a history that the real recorder wrote."""

import csv
import io
import random
from contextlib import closing
from datetime import datetime

import pytest
import yaml

from stillwatch.history.reader import HistoryReader
from stillwatch.vision.kinds import KINDS
from stillwatch.web.access import AccessPolicy
from stillwatch.web.app import create_app
from stillwatch.web.history_api import PAGE_SIZE
from stillwatch.web.state import AppState
from tests.helpers.web_app import (
    BOX,
    CAMERA_SETTINGS,
    SQUARE,
    SampleHistory,
    create_site,
    send_request,
    serve_app,
)


def parse_time(text):
    return datetime.fromisoformat(text).timestamp()


def create_client(history):
    history.flush()
    return create_app(history.state, AccessPolicy()).test_client()


def test_entries_are_filtered_and_paged_in_site_time_zone(history):
    midnight = parse_time("2027-01-05T00:00+09:00")
    alert_ids = [history.record_event(midnight + 60 * index) for index in range(PAGE_SIZE + 1)]
    suppressed_id = history.record_crossing(midnight - 1, label="vehicle", suppression="it is outside the schedule")
    client = create_client(history)

    def list_ids(query):
        return [entry["id"] for entry in client.get(f"/api/events?{query}").json["entries"]]

    first_page = client.get("/api/events?has_alerted=true").json
    assert [entry["id"] for entry in first_page["entries"]] == alert_ids[:0:-1]
    assert list_ids(f"has_alerted=true&cursor={first_page['next_cursor']}") == alert_ids[:1]
    for query in ("day=2027-01-04", "zone=door", "label=vehicle", "kind=line_crossed&camera=yard"):
        assert list_ids(query) == [suppressed_id]
    assert list_ids("camera=shed") == []
    entry = client.get(f"/api/events/{suppressed_id}").json
    assert entry["start_time"] == "2027-01-04T23:59:59+09:00"
    assert entry["suppression_message"] == "it is outside the schedule"


def test_verdict_is_stored_replaced_and_removed(history):
    event_id = history.record_event()
    client = create_client(history)
    url = f"/api/events/{event_id}/verdict"
    for verdict in ("yes", None, "no"):
        assert client.post(url, json={"verdict": verdict}).json["verdict"] == verdict
    assert client.post(url, json={"verdict": "maybe"}).status_code == 422
    assert client.post(url, data="[" * 100_000, content_type="application/json").status_code == 422
    assert client.post(url, data='{"verdict": "yes"}', content_type="text/plain").status_code == 415
    assert client.post("/api/events/unknown/verdict", json={"verdict": "yes"}).status_code == 404
    assert [(entry.id, entry.verdict) for entry in history.state.history.list_verdicts()] == [(event_id, "no")]


def test_clip_is_served_in_byte_ranges(history):
    clip = random.Random(0).randbytes(3_000_000)
    event_id = history.record_event(clip=clip)
    history.flush()
    with serve_app(create_app(history.state, AccessPolicy())) as url:
        clip_url = f"{url}api/events/{event_id}/clip.mp4"
        assert send_request(clip_url).body == clip
        ranges = {"0-1": clip[:2], "0-": clip, "1000-2000999": clip[1000:2001000], "-10": clip[-10:]}
        for byte_range, expected_body in ranges.items():
            response = send_request(clip_url, headers={"Range": f"bytes={byte_range}"})
            assert (response.status, response.body) == (206, expected_body)
        assert send_request(clip_url, headers={"Range": "bytes=4000000-"}).status == 416


def test_paths_outside_history_are_refused(history, tmp_path):
    (tmp_path / "secret").write_text("secret text")
    event_id = history.record_event(snapshot=b"jpeg")
    history.flush()
    paths = [
        "api/events/..%2F..%2Fsecret/snapshot.jpg",
        "api/events/../clip.mp4",
        "api/events/%00/clip.mp4",
        f"api/events/{event_id}/../../../../secret",
        f"api/events/{event_id}/history.sqlite",
        "static/../app.py",
        "static/%2E%2E%2Fapp.py",
        f"static/{tmp_path}/secret",
    ]
    with serve_app(create_app(history.state, AccessPolicy())) as url:
        assert send_request(f"{url}api/events/{event_id}/snapshot.jpg").body == b"jpeg"
        for path in paths:
            response = send_request(url + path)
            if response.status == 308:
                response = send_request(response.headers["Location"])
            assert response.status == 404, path


def test_media_is_withheld_after_privacy_mask_is_added(history, tmp_path):
    event_id = history.record_event(snapshot=b"jpeg", clip=b"mp4")
    client = create_client(history)
    urls = [f"/api/events/{event_id}/{name}" for name in ("snapshot.jpg", "clip.mp4")]
    assert [client.get(url, buffered=True).data for url in urls] == [b"jpeg", b"mp4"]
    masked_site = create_site({"yard": CAMERA_SETTINGS | {"privacy": [SQUARE]}})
    history.state.history = HistoryReader(tmp_path / "history", masked_site)
    assert [client.get(url).status_code for url in urls] == [404, 404]
    assert client.get(f"/api/events/{event_id}").json["is_media_withheld"]


@pytest.mark.parametrize(
    "query",
    [
        "events?day=yesterday",
        "events?day=0001-01-01",
        "events?cursor=1'",
        f"events?camera={'x' * 1000}",
        "counts",
        "counts?first_day=2027-01-02&last_day=2027-01-01&interval=day",
        "counts?first_day=2020-01-01&last_day=2027-01-01&interval=hour",
        "counts?first_day=9999-12-31&last_day=9999-12-31&interval=day",
    ],
    ids=lambda query: query[:70],
)
def test_invalid_query_is_refused_with_reason(tmp_path, query):
    client = create_app(AppState(history=HistoryReader(tmp_path)), AccessPolicy()).test_client()
    response = client.get(f"/api/{query}")
    assert response.status_code == 422
    assert response.json["error"]


def test_corrupt_history_is_reported_and_live_still_works(tmp_path):
    (tmp_path / "history.sqlite").write_bytes(b"garbage" * 1000)
    client = create_app(AppState(history=HistoryReader(tmp_path)), AccessPolicy()).test_client()
    response = client.get("/api/events")
    assert response.status_code == 503
    assert "corrupt" in response.json["error"]
    assert client.get("/api/cameras").status_code == 200


def test_counts_have_25_hours_when_summer_time_ends_and_csv_names_are_text(tmp_path):
    name = '=HYPERLINK("x"),1'
    with closing(SampleHistory(tmp_path, create_site(timezone="Europe/Paris"))) as history:
        for start_time in ("2026-10-25T02:30+02:00", "2026-10-25T02:30+01:00", "2026-10-25T23:59+01:00"):
            history.record_crossing(parse_time(start_time), line=name)
        client = create_client(history)
    url = "/api/counts?first_day=2026-10-25&last_day=2026-10-25&interval=hour"
    assert client.get(url).json["lines"][0]["in_counts"] == [0, 0, 1, 1, *[0] * 20, 1]
    rows = list(csv.DictReader(io.StringIO(client.get(f"{url}&format=csv").data.decode("utf-8-sig"))))
    assert len(rows) == 25
    assert {row["name"] for row in rows} == {f"'{name}"}


def merge_values(values, changes):
    if not isinstance(values, dict):
        return changes
    return values | {key: merge_values(values.get(key), value) for key, value in changes.items()}


def test_each_kind_is_fitted_or_has_suggestions_that_are_valid_site_changes(history):
    event_ids = {kind: history.record_event(kind=kind) for kind in KINDS if kind != "line_crossed"}
    event_ids["line_crossed"] = history.record_crossing()
    client = create_client(history)
    cameras_by_title = {}
    for kind, event_id in event_ids.items():
        entry = client.get(f"/api/events/{event_id}").json
        assert entry["can_fit_apply"] == ("cannot" not in entry["advice"])
        assert entry["suggestions"], kind
        for suggestion in entry["suggestions"]:
            if not suggestion["is_command"]:
                changes = yaml.safe_load(suggestion["text"])["cameras"]
                camera = create_site(merge_values({"yard": CAMERA_SETTINGS}, changes)).cameras["yard"]
                cameras_by_title[kind, suggestion["title"]] = camera
    [(left, top), _, (right, bottom), _] = cameras_by_title["zone_entered", "Ignore everything at this box"].ignore[0]
    assert left < BOX[0] < BOX[0] + BOX[2] < right and top < BOX[1] < BOX[1] + BOX[3] < bottom
    camera = cameras_by_title["loitering", "Wait longer than 60 s at drive"]
    assert camera.resolve_kind_settings("loitering", camera.zones["drive"]).after_s == 120
    camera = cameras_by_title["line_crossed", "Watch for other labels at door"]
    assert "person" not in camera.resolve_kind_settings("line_crossed", camera.lines["door"]).labels


def test_settings_show_effective_rules_and_no_secret():
    zone = {"points": SQUARE, "labels": ["vehicle"], "schedule": "06:00-22:00"}
    camera = {"source": "rtsp://admin:secret1@camera.invalid:554/secret2?token=secret3", "zones": {"drive": zone}}
    site = create_site({"yard": camera}, mqtt={"url": "mqtt://user:secret4@broker.invalid"}, detector="detector")
    response = create_app(AppState(site=site), AccessPolicy()).test_client().get("/api/settings")
    assert "secret" not in response.text
    rows = dict(response.json["sections"][1]["rows"])
    assert rows["Source"] == "rtsp://camera.invalid:554"
    assert "A zone is entered (vehicle; 06:00-22:00)" in rows["Zone drive"]
