"""Tests that the video of a rotated camera is upright in analysis, recordings and fitting."""

import threading
from itertools import islice

import cv2
import numpy as np
import pytest

from stillwatch.commands.pipeline_options import load_pipeline_options
from stillwatch.commands.record import record_camera
from stillwatch.config.site import Camera
from stillwatch.daemon.load_shedding import CameraLoad
from stillwatch.daemon.source import LiveSource
from stillwatch.daemon.status import CameraStatus
from stillwatch.model.loader import load_model
from stillwatch.mqtt.messages import MessageComposer
from stillwatch.video.clip_writer import ClipTarget
from stillwatch.video.clips import ClipRecorder
from stillwatch.video.feed import Feed
from stillwatch.video.files import open_clip
from stillwatch.vision.events import Event
from stillwatch_trainer.evaluation.evaluate import evaluate_clips
from stillwatch_trainer.fit import fit_model
from stillwatch_trainer.synthetic.scene import Scene
from tests.helpers.cameras import STREAMING_OPTIONS
from tests.helpers.clips import transcode
from tests.helpers.commands import write_site
from tests.helpers.faulty_camera import serve_faulty_camera


@pytest.fixture(scope="module")
def upright_clip(tmp_path_factory):
    return Scene(1, size=(160, 120)).save(tmp_path_factory.mktemp("clip") / "upright.mp4")


def rotate_counterclockwise(source, target, degrees):
    return transcode(source, target, transform=lambda bgr: np.rot90(bgr, degrees // 90), options=STREAMING_OPTIONS)


def assert_upright(frame, upright_clip):
    expected_frame = next(iter(open_clip(upright_clip))).frame
    assert frame.size == expected_frame.size
    assert cv2.matchTemplate(frame.luma, expected_frame.luma, cv2.TM_CCOEFF_NORMED) > 0.95


@pytest.mark.parametrize("degrees", [90, *(pytest.param(degrees, marks=pytest.mark.slow) for degrees in (180, 270))])
def test_daemon_frames_and_clips_are_upright(upright_clip, tmp_path, degrees):
    clips = ClipRecorder()
    with serve_faulty_camera(rotate_counterclockwise(upright_clip, tmp_path / "side.mp4", degrees)) as url:
        camera = Camera(source=url, rotate=degrees)
        status = CameraStatus("yard", get_warnings=list, on_change=lambda: None)
        source = LiveSource(camera, MessageComposer("yard", started_at=0), clips, status, CameraLoad())
        with Feed(camera, threading.Event()) as feed:
            *_, decoded = islice(source.iter_frames(feed), 3)
            clip = clips.save_clip(Event("zone_entered", 0, 0), lambda: ClipTarget(tmp_path / "clip.mp4", 1e6))
            clips.end_stream()
    clip.writer.finished.result(60)
    assert_upright(decoded.frame, upright_clip)
    assert_upright(next(iter(open_clip(tmp_path / "clip.mp4"))).frame, upright_clip)


def test_recording_is_upright_and_not_rotated_twice(upright_clip, tmp_path, monkeypatch):
    monkeypatch.setattr("stillwatch.commands.record.install_stop_handlers", lambda **_: threading.Event())
    rotated_clip = rotate_counterclockwise(upright_clip, tmp_path / "side.mp4", 90)
    record_camera("yard", Camera(source=str(rotated_clip), rotate=90), tmp_path / "recorded.mp4", 0.005, False)
    for rotate in (0, 90):
        assert_upright(next(iter(open_clip(tmp_path / "recorded.mp4", rotate=rotate))).frame, upright_clip)


def test_image_directory_is_rotated(upright_clip, tmp_path):
    cv2.imwrite(str(tmp_path / "1.png"), np.rot90(next(iter(open_clip(upright_clip))).frame.luma))
    assert_upright(next(iter(open_clip(tmp_path, 10, rotate=90))).frame, upright_clip)


def test_evaluation_applies_rotation_from_site_file(square_directory, tmp_path):
    rotated_clip = rotate_counterclockwise(square_directory / "escape.mp4", tmp_path / "side.mp4", 90)
    (tmp_path / "side.events.csv").write_text("kind,start_s,end_s,verdict\nperson_runs,2,5,yes\n")
    site = write_site(
        tmp_path, "mqtt://a", yard={"source": rotated_clip, "rotate": 90, "model": square_directory / "model"}
    )
    evaluation = evaluate_clips([rotated_clip], load_pipeline_options(None, None, site, None))
    assert evaluation.event_metrics["person_runs"].detected_count == 1


@pytest.mark.slow
def test_fit_applies_rotation_from_camera_settings(square_directory, tmp_path):
    rotated_clip = rotate_counterclockwise(square_directory / "ordinary.mp4", tmp_path / "side.mp4", 270)
    fit_model([rotated_clip], tmp_path / "model", settings=Camera(source=str(rotated_clip), rotate=270))
    manifest = load_model(tmp_path / "model").manifest
    assert manifest.picture == (480, 360)
    assert manifest.people
