import numpy as np
import pytest

from stillwatch.video.alert_scene import MAX_ARCHIVE_COUNT, MAX_FRAME_COUNT, SceneRecorder, Thumbnail
from stillwatch.video.animation import STILL_DURATION_S, encode_animation
from stillwatch.video.frame_record import FrameRecord
from stillwatch.vision.events import Event
from stillwatch.vision.frame import Frame
from tests.helpers.reporting import decode_video

EVENT_BOX = (0.5, 0.5, 0.25, 0.25)


def record_scenes(
    alert_times_s, duration_s=20, size=(320, 240), has_noise=False, delay_s=0, has_activity=True, **event_fields
):
    """Return the scenes of a 10 fps video with an alert at each of `alert_times_s`, `delay_s` after its event's start.

    Track 1 moves to the right, and track 2 is stationary.
    """
    recorder = SceneRecorder(lookback_s=delay_s + 15)
    rng = np.random.default_rng(0)
    width, height = size
    chroma_shape = (height // 2, width // 2)
    scenes = []
    for frame_index in range(round(duration_s * 10)):
        time_s = frame_index / 10
        luma, *chroma = (
            rng.integers(0, 256, shape, np.uint8) if has_noise else np.full(shape, 128, np.uint8)
            for shape in ((height, width), chroma_shape, chroma_shape)
        )
        alert_events = []
        if time_s in alert_times_s:
            alert_events.append(Event("person_runs", time_s - delay_s, time_s, box=EVENT_BOX, **event_fields))
        boxes = {1: (time_s / 20, 0.5, 0.1, 0.3), 2: (0.85, 0.5, 0.1, 0.3)}
        record = FrameRecord(time_s, track_boxes=boxes, has_activity=has_activity)
        scenes.append(recorder.add_frame(Frame(time_s, luma, chroma), record, alert_events))
    scenes.append(recorder.finish_scene())
    return [scene for scene in scenes if scene]


def get_times_s(scene):
    return [thumbnail.record.time_s for thumbnail in scene.thumbnails]


@pytest.mark.parametrize(
    ("alert_times_s", "duration_s", "expected_intervals_s"),
    [
        ([], 20, []),
        ([5], 20, [(2, 8)]),
        ([0], 0.1, [(0, 0)]),
        ([5], 6.1, [(2, 6)]),
        ([5, 7], 20, [(2, 10)]),
        ([5, 7, 9, 10.5, 12], 20, [(2, 11), (9, 15)]),
    ],
)
def test_scene_covers_interval_around_alerts(alert_times_s, duration_s, expected_intervals_s):
    scenes = record_scenes(alert_times_s, duration_s, size=(160, 120))
    assert [(get_times_s(scene)[0], get_times_s(scene)[-1]) for scene in scenes] == expected_intervals_s
    gif_durations_s = [decode_video(encode_animation(scene, [], None))[-1][0] for scene in scenes]
    assert gif_durations_s == [STILL_DURATION_S + end_s - start_s for start_s, end_s in expected_intervals_s]


@pytest.mark.parametrize(("delay_s", "max_interval_s"), [(5, 0.31), (60, 0.31), (600, 2.3)])
def test_scene_starts_before_the_event_and_shows_the_wait_as_a_time_lapse(delay_s, max_interval_s):
    [scene] = record_scenes([10 + delay_s], 20 + delay_s, size=(64, 48), delay_s=delay_s)
    times_s = np.array(get_times_s(scene))
    assert 7 <= times_s[0] < 7 + max_interval_s and times_s[-1] == 13 + delay_s
    assert np.diff(times_s[times_s <= 13]).max() <= max_interval_s
    assert np.diff(times_s).max() < max(delay_s / 8, 1) and len(times_s) <= MAX_FRAME_COUNT
    assert decode_video(encode_animation(scene, [], None))[-1][0] < 18


@pytest.mark.parametrize(("has_activity", "max_count"), [(False, 0), (True, MAX_ARCHIVE_COUNT)])
def test_thumbnails_are_compressed_only_during_activity_and_their_count_is_bounded(
    monkeypatch, has_activity, max_count
):
    compressed_thumbnails = []
    monkeypatch.setattr(Thumbnail, "compress_pixels", lambda self: compressed_thumbnails.append(self) or self)
    record_scenes([], 300, size=(16, 16), delay_s=300, has_activity=has_activity)
    assert max_count // 2 <= len(compressed_thumbnails) <= max_count


def test_first_frame_is_the_alerts_and_every_frame_outlines_only_the_event_track_and_fills_privacy_masks():
    [scene] = record_scenes([5.1], tracks=(1,), delay_s=2)
    gif = encode_animation(scene, [[(0, 0), (1, 0), (1, 0.25), (0, 0.25)]], None)
    for time_s, (_, image) in zip([5.1, *get_times_s(scene)], decode_video(gif), strict=True):
        red_columns = np.flatnonzero((image[160, :, 2] > 200) & (image[160, :, 1] < 80))
        expected_left = time_s / 20 * 320
        assert (red_columns.min(), red_columns.max()) == pytest.approx((expected_left, expected_left + 32), abs=2.5)
        assert not image[:60].any()
        assert image[70].min() > 100


def test_animation_of_random_noise_is_under_one_megabyte():
    [scene] = record_scenes([3, 5.5], duration_s=9, size=(480, 270), has_noise=True)
    gif = encode_animation(scene, [], None)
    assert len(gif) < 1_000_000
    assert len(decode_video(gif)) == 1 + len(scene.thumbnails)
