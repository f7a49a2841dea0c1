"""Privacy masks: recordings and models contain no masked pixels, and the model still matches the live view."""

import shutil
import threading
from itertools import islice

import cv2
import numpy as np
import pytest

from stillwatch.commands.record import hash_privacy_masks, record_camera
from stillwatch.config.site import Camera
from stillwatch.errors import StillwatchError
from stillwatch.model.loader import load_model
from stillwatch.model.planes import decode_planes
from stillwatch.video.files import open_clip
from stillwatch.vision.geometry import rasterise_polygons
from stillwatch.vision.view.check import ViewCheck
from stillwatch_trainer.fit import fit_model
from stillwatch_trainer.synthetic.crowds import create_escaping_crowd, create_milling_crowd
from stillwatch_trainer.synthetic.scene import Scene
from tests.helpers.cameras import STREAMING_OPTIONS
from tests.helpers.clips import make_decoded_frame, render_frames, transcode
from tests.helpers.commands import get_error_message, run_stillwatch, write_site
from tests.helpers.faulty_camera import serve_faulty_camera
from tests.helpers.footage import run_pipeline

LEFT_SIDE = [[(0, 0), (0.4, 0), (0.4, 1), (0, 1)]]
SMALL_SIZE = (320, 240)


@pytest.fixture(autouse=True)
def no_signal_handlers(monkeypatch):
    monkeypatch.setattr("stillwatch.commands.record.install_stop_handlers", lambda **_: threading.Event())


@pytest.fixture(scope="module")
def short_clip(tmp_path_factory):
    return Scene(1.5, size=SMALL_SIZE).save(tmp_path_factory.mktemp("clip") / "short.mp4")


@pytest.fixture(scope="module")
def masked_model_directory(tmp_path_factory):
    """Return the directory of a model that was fitted with `LEFT_SIDE` masked, on raw footage of an empty scene."""
    directory = tmp_path_factory.mktemp("masked")
    clip = Scene(6, size=SMALL_SIZE).save(directory / "ordinary.mp4")
    fit_model([clip], directory / "model", settings=Camera(source=str(clip), privacy=LEFT_SIDE))
    return directory / "model"


def get_masked_pixels(plane, polygons=LEFT_SIDE):
    return plane[rasterise_polygons(polygons, plane.shape[1::-1]) > 0]


def assert_images_are_blank(model_directory):
    heights = {"looks.png": 120}
    if people := load_model(model_directory).manifest.people:
        heights["background.png"] = people.size[1]
    for name, height in heights.items():
        for plane in decode_planes((model_directory / name).read_bytes(), height):
            assert not get_masked_pixels(plane).any()
            assert plane[:, -20:].any()
    # JPEG compression leaves artefacts along the mask's edge.
    assert get_masked_pixels(cv2.imread(str(model_directory / "reference.jpg"))).mean() < 0.5


def get_view_states(references, transform, duration_s=12):
    """Return the view's state at each frame of an empty scene, which `transform(time_s, bgr)` alters."""
    view_check = ViewCheck(references)
    states = []
    for number, (time_s, bgr) in enumerate(Scene(duration_s, size=SMALL_SIZE, rate_fps=2).render_frames(), 1):
        view_check.update(make_decoded_frame(number, time_s, transform(time_s, bgr)).frame)
        states.append(view_check.state_machine.current_state)
    return states


@pytest.mark.parametrize(("name", "rotate", "is_motion_only"), [("a.mp4", 0, False), ("a.mkv", 90, True)])
def test_recording_is_black_under_masks(short_clip, tmp_path, name, rotate, is_motion_only):
    source = transcode(
        short_clip, tmp_path / "s.mp4", transform=lambda bgr: np.rot90(bgr, rotate // 90), options=STREAMING_OPTIONS
    )
    with serve_faulty_camera(source) as url:
        record_camera(
            "yard",
            Camera(source=url, privacy=LEFT_SIDE, rotate=rotate),
            tmp_path / name,
            minutes=0.01,
            is_motion_only=is_motion_only,
        )
    clip = open_clip(tmp_path / name)
    frames = [decoded_frame.frame for decoded_frame in clip]
    expected_frame = next(iter(open_clip(short_clip))).frame
    assert len(frames) >= 5
    assert frames[-1].time_s == pytest.approx((len(frames) - 1) / 10, abs=0.02)
    assert len(clip.blanked_polygons) == 1
    for frame in frames:
        assert np.abs(get_masked_pixels(frame.luma) - 16.0).mean() < 0.5
        assert np.abs(get_masked_pixels(frame.chroma[0]) - 128.0).mean() < 0.5
        assert cv2.absdiff(frame.luma[:, 140:], expected_frame.luma[:, 140:]).mean() < 3


def test_recording_shifts_masks_with_view_and_drops_unrecognised_frames(short_clip, tmp_path, caplog):
    transforms = iter([np.copy] * 4 + [lambda bgr: np.roll(bgr, 32, axis=1)] * 4 + [np.flipud] * 7)
    source = transcode(
        short_clip, tmp_path / "turned.mp4", transform=lambda bgr: next(transforms)(bgr), options=STREAMING_OPTIONS
    )
    record_camera(
        "yard", Camera(source=str(source), privacy=LEFT_SIDE), tmp_path / "a.mkv", minutes=1, is_motion_only=False
    )
    frames = [decoded_frame.frame for decoded_frame in open_clip(tmp_path / "a.mkv")]
    assert len(frames) == 8
    assert frames[0].luma[:, 140:158].min() > 40
    assert frames[-1].luma[:, :158].max() < 25
    assert "Left out 7 frames" in caplog.text


def test_recording_of_changed_view_requires_confirmation(short_clip, masked_model_directory, tmp_path):
    source = transcode(short_clip, tmp_path / "turned.mp4", transform=np.flipud, options=STREAMING_OPTIONS)
    camera = Camera(source=str(source), privacy=LEFT_SIDE).model_copy(update={"model": masked_model_directory})
    with pytest.raises(StillwatchError, match="--confirm-view"):
        record_camera("yard", camera, tmp_path / "a.mkv", minutes=1, is_motion_only=False)
    assert not (tmp_path / "a.mkv").exists()
    record_camera("yard", camera, tmp_path / "a.mkv", minutes=1, is_motion_only=False, is_view_confirmed=True)
    assert len(list(open_clip(tmp_path / "a.mkv"))) == 15


def test_record_command_rejects_privacy_digest_mismatch(short_clip, tmp_path):
    site = write_site(tmp_path, "mqtt://a", yard={"source": short_clip})
    digest = hash_privacy_masks(Camera(source="rpicam", privacy=LEFT_SIDE))
    result = run_stillwatch("record", "--site", site, "--out", tmp_path / "a.mkv", f"--privacy-digest={digest}")
    assert "make deploy" in get_error_message(result)
    assert not (tmp_path / "a.mkv").exists()


def test_model_images_are_blank_under_masks(masked_model_directory):
    assert_images_are_blank(masked_model_directory)


@pytest.mark.slow
def test_model_background_is_blank_under_masks(square_directory, tmp_path):
    fit_model(
        [square_directory / "ordinary.mp4"], tmp_path / "model", settings=Camera(source="rpicam", privacy=LEFT_SIDE)
    )
    assert load_model(tmp_path / "model").manifest.people
    assert_images_are_blank(tmp_path / "model")


@pytest.mark.parametrize(
    ("transform", "expected_state"),
    [
        (lambda _, bgr: bgr, "clear"),
        (lambda _, bgr: np.roll(bgr, 6, axis=1), "clear"),
        (lambda _, bgr: np.roll(bgr, 50, axis=1), "moved"),
        (lambda _, bgr: cv2.GaussianBlur(bgr, (0, 0), 9), "blurred"),
    ],
    ids=["unchanged", "small shift", "large shift", "blurred"],
)
def test_blanked_references_classify_live_view(masked_model_directory, transform, expected_state):
    assert set(get_view_states(load_model(masked_model_directory).references, transform)) == {expected_state}


def test_masked_area_gains_landmarks_from_live_view(masked_model_directory):
    def cover_most_of_the_unmasked_area(time_s, bgr):
        return cv2.rectangle(bgr, (175, 0), SMALL_SIZE, (90, 90, 90), cv2.FILLED) if time_s > 10 else bgr

    assert set(get_view_states(load_model(masked_model_directory).references, cover_most_of_the_unmasked_area)) == {
        "clear"
    }


@pytest.mark.slow
def test_model_fitted_on_blanked_recording_without_site_file_matches_live_view(square_directory, tmp_path):
    source = shutil.copy(square_directory / "ordinary.mp4", tmp_path)
    record_camera(
        "yard", Camera(source=source, privacy=LEFT_SIDE), tmp_path / "recorded.mkv", minutes=1, is_motion_only=False
    )
    fit_model([tmp_path / "recorded.mkv"], tmp_path / "model")
    assert_images_are_blank(tmp_path / "model")
    model = load_model(tmp_path / "model")
    ordinary_output = run_pipeline(model, render_frames(Scene(20, create_milling_crowd(6, 20, seed=5))))
    assert not ordinary_output.warnings
    assert (
        not ordinary_output.get_events("anomaly")
        + ordinary_output.get_events("view_changed")
        + ordinary_output.get_events("object_left")
    )
    assert np.mean(ordinary_output.boxes[:, 2] + ordinary_output.boxes[:, 4] < 0.4 * 480) > 0.1
    escape_output = run_pipeline(model, islice(render_frames(Scene(6, create_escaping_crowd(6, 3, seed=2))), 60))
    assert 3 < escape_output.get_events("anomaly")[0].raised_s < 4.5
