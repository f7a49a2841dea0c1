"""The clip and the animation of each kind of alert hold its event's first moment, with the real pipeline."""

import cv2
import numpy as np
import pytest

from stillwatch.model.detector import load_detector
from stillwatch.model.runner import Runner
from stillwatch.video.files import open_clip
from stillwatch.video.writer import open_video_writer
from stillwatch_trainer.synthetic.figures import Appearance
from stillwatch_trainer.synthetic.scene import Scene
from tests.helpers.clips import fit_scene
from tests.helpers.detectors import get_default_detector
from tests.helpers.everyday import FULL_FRAME_ZONES, ROOT, OracleDetector, needs_cameras, repeat_last_frame
from tests.helpers.reporting import analyse_with_runner, create_site, decode_jpeg, decode_video, report_video
from tests.helpers.scripts import get_offscreen_position, make_abandoned_bag_actors, make_actor, make_walk_test_scene

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def state_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("STATE_DIRECTORY", str(tmp_path))


def save_video(path, frames):
    """Save (time_s, BGR image) pairs at 10 fps with a key frame each 2 s, as a camera sends them."""
    with open_video_writer(path, 10, {"preset": "ultrafast", "crf": "21", "g": "20"}) as write_frame:
        for time_s, image in frames:
            write_frame(image, time_s)
    return path


def compute_difference(image, expected_image):
    """Return the fraction of pixels that differ clearly between the images, above the title of an animation."""
    grey_images = [
        cv2.cvtColor(cv2.resize(bgr, (160, 120), interpolation=cv2.INTER_AREA), cv2.COLOR_BGR2GRAY)[:108]
        for bgr in (image, expected_image)
    ]
    return np.mean(cv2.absdiff(*grey_images) > 25)


def find_source_time_s(image, source_frames):
    """Return the time of the source frame that is most similar to `image`."""
    return min(source_frames, key=lambda frame: compute_difference(image, frame[1]))[0]


def run_scenario(source_path, kind, model=None, detector=None, **camera_fields):
    """Assert that the media of the alert of `kind` cover its start. Return the report, the alert and its entry."""
    site = create_site(**camera_fields)
    runner = Runner(model, site.cameras["yard"], detector=detector)
    report = report_video(source_path, site, analyse_with_runner(runner))
    [alert] = [alert for alert in report.alerts if alert["kind"] == kind]
    entry = report.history.get_entry(alert["id"])
    source_frames = decode_video(source_path)
    clip_frames = decode_video(entry.clip_path)
    assert entry.clip_start_s <= max(alert["start_s"] - 5, 0) + 0.01
    _, clip_image = min(clip_frames, key=lambda frame: abs(frame[0] + entry.clip_start_s - alert["start_s"]))
    assert np.array_equal(clip_image, source_frames[round(10 * alert["start_s"])][1])
    gif = report.get_payloads("animation")[-1]
    (source_path.parent / "animation.gif").write_bytes(gif)
    nearby_frames = [frame for frame in source_frames if abs(frame[0] - alert["start_s"]) < 6]
    gif_times_s = [find_source_time_s(image, nearby_frames) for _, image in decode_video(gif)[1:25]]
    assert min(abs(time_s - alert["start_s"]) for time_s in gif_times_s) <= 0.3
    track_times_s = [row[0] for row in report.history.get_attachments(alert["id"])["track"]]
    assert min(abs(time_s - alert["start_s"]) for time_s in track_times_s) <= 0.3
    return report, alert, entry, entry.clip_start_s + clip_frames[-1][0]


@needs_cameras
def test_fall_is_shown_from_before_the_descent(tmp_path):
    frames = repeat_last_frame(open_clip(ROOT / "bedroom/s3-fall-19.mp4"))
    images = {round(frame.time_s * 10): frame.frame.get_bgr(frame.frame.size) for frame in frames}
    source_path = save_video(
        tmp_path / "source.mp4", ((index / 10, image) for index, image in enumerate(images.values()))
    )
    _, alert, _, _ = run_scenario(source_path, "person_fell", detector=load_detector(get_default_detector()))
    assert alert["summary"] == "Person fell" and alert["raised_s"] - alert["start_s"] >= 5


def test_left_bag_is_shown_with_its_owner(tmp_path):
    model = fit_scene(make_walk_test_scene(), tmp_path)
    source_path = save_video(tmp_path / "source.mp4", Scene(50, make_abandoned_bag_actors(0, 50)).render_frames())
    report, alert, entry, _ = run_scenario(source_path, "object_left", model)
    assert alert["raised_s"] - alert["start_s"] >= 30
    assert entry.clip_start_s < 9, "the bag is put down at 9 s"
    rows = report.history.get_attachments(alert["id"])["track"]
    assert any(row[0] < 9 and row[4] > 2 * alert["box"][3] for row in rows)


def test_loiterer_is_shown_from_the_entry_60_s_earlier(tmp_path):
    scene = Scene(78, [make_actor(Appearance(), 8, get_offscreen_position(-1, 18), (0.0, 18.0), 70.0)])
    source_path = save_video(tmp_path / "source.mp4", scene.render_frames())
    kinds = {"zone_entered": {"alert": False}}
    _, alert, _, _ = run_scenario(
        source_path, "loitering", detector=OracleDetector(scene), zones=FULL_FRAME_ZONES, kinds=kinds
    )
    assert alert["raised_s"] - alert["start_s"] >= 60


def test_clip_of_a_30_s_visit_lasts_until_it_ends_and_the_snapshot_becomes_the_nearest_view(tmp_path):
    steps = get_offscreen_position(-1, 30), (-4.0, 28.0), (0.0, 15.0), 9.0, get_offscreen_position(1, 18)
    scene = Scene(56, [make_actor(Appearance(), 7, *steps)])
    source_path = save_video(tmp_path / "source.mp4", scene.render_frames())
    zones = {"玄関": next(iter(FULL_FRAME_ZONES.values()))}
    report, _, entry, clip_end_s = run_scenario(
        source_path, "zone_entered", detector=OracleDetector(scene), zones=zones
    )
    assert entry.duration_s >= 30 and clip_end_s > entry.message["end_s"] + 5
    snapshots = report.get_payloads("snapshot")
    [alert_index] = [index for index, (topic, _) in enumerate(report.published_messages) if topic.endswith("/alert")]
    assert entry.snapshot_path.read_bytes() == snapshots[-1]

    def measure_outline_height(jpeg):
        image = decode_jpeg(jpeg)
        return np.ptp(np.nonzero((image[..., 2] > 170) & (image[..., 1] < 80))[0])

    assert measure_outline_height(snapshots[-1]) > 1.4 * measure_outline_height(snapshots[alert_index - 1])
