"""Tests of the default detector on some everyday cameras, with no model. `make accuracy` covers all of them."""

import pytest

from stillwatch.model.detector import load_detector
from stillwatch.video.files import open_clip
from stillwatch_trainer.detector.convert import NANODET_REPOSITORY
from tests.helpers import footage
from tests.helpers.detectors import get_default_detector
from tests.helpers.everyday import FULL_FRAME_ZONES, ROOT, needs_cameras, repeat_last_frame, run_with_detector

pytestmark = needs_cameras


@pytest.fixture(scope="module")
def detector():
    return load_detector(get_default_detector())


@pytest.mark.parametrize(("camera", "start_s"), [("gate-yard", 10), ("workshop", 6), ("office-reader", 24)])
def test_seated_person_keeps_track_id_and_raises_loitering(detector, camera, start_s):
    clip = open_clip(ROOT / camera / "clip.mp4")
    output = run_with_detector(detector, clip, zones=FULL_FRAME_ZONES, kinds={"loitering": {"after_s": 10}})
    end_frame_number = round(10 * min(output.duration_s, 62))
    # Select the box with the largest bottom y, since the workshop has a second person in the background.
    loitering_event = max(output.get_events("loitering"), key=lambda event: event.box[1] + event.box[3])
    assert set(range(10 * start_s, end_frame_number)) <= set(
        output.boxes[output.boxes[:, 1] == loitering_event.tracks[0], 0]
    )


@pytest.mark.parametrize(
    ("clip", "fall_count"),
    [("fall-lab/fall-01", 1), ("fall-lab/fall-06", 1), ("bedroom/s3-fall-19", 1), ("living-room/fallfalse2", 0)],
)
def test_fall_raises_event_but_lying_down_does_not(detector, clip, fall_count):
    output = run_with_detector(detector, repeat_last_frame(open_clip(ROOT / f"{clip}.mp4")))
    assert [event.kind for event in output.start_events] == ["person_seen"] + ["person_fell"] * fall_count


@pytest.mark.parametrize(
    ("clip", "expected_kinds"), [("home-field/bicycle2", {"person_seen"}), ("possum/clip", {"animal_seen"})]
)
def test_distant_cyclist_and_possum_are_classified(detector, clip, expected_kinds, request):
    if clip == "possum/clip" and detector.manifest.source == NANODET_REPOSITORY:
        request.applymarker(pytest.mark.xfail(reason="NanoDet recognises this overexposed possum in few crops"))
    assert {
        event.kind for event in run_with_detector(detector, open_clip(ROOT / f"{clip}.mp4")).start_events
    } == expected_kinds


def test_deer_are_not_classified_as_people(detector):
    for path in footage.list_clips("night-deer", "train") + footage.list_clips("night-deer", "test"):
        assert not run_with_detector(detector, open_clip(path)).get_events("person_seen")


def test_both_visits_under_switching_lamp_are_reported(detector):
    output = run_with_detector(detector, open_clip(ROOT / "lamp-door/clip.mp4"))
    assert [event.kind for event in output.start_events] == ["person_seen"] * 2


def test_person_under_ceiling_fisheye_is_reported(detector):
    assert (
        run_with_detector(detector, open_clip(ROOT / "lobby-fall/clip.mp4")).get_events("person_seen")[0].raised_s < 13
    )


def test_line_counts_four_cars_in_overhead_view(detector, request):
    if detector.manifest.source != NANODET_REPOSITORY:
        request.applymarker(pytest.mark.xfail(reason="DETR's budget allows too few requests for each car"))
    output = run_with_detector(
        detector,
        open_clip(ROOT / "cars-overhead/clip.mp4"),
        lines={"road": {"points": [[0, 0.5], [1, 0.5]]}},
        kinds={"line_crossed": {"labels": ["vehicle"]}},
    )
    assert len(output.get_events("line_crossed")) == 4
