"""Input validation and edge cases of `fit_model`, and the arguments of the `fit` command."""

import shutil

import cv2
import pytest

from stillwatch.errors import StillwatchError
from stillwatch.model.loader import load_model
from stillwatch_trainer.fit import fit_model
from stillwatch_trainer.sampling import EvenSample
from stillwatch_trainer.synthetic.crowds import create_milling_crowd
from stillwatch_trainer.synthetic.scene import Scene
from tests.helpers.clips import fit_scene, transcode
from tests.helpers.commands import get_error_message, run_trainer


def test_short_footage_is_rejected_and_existing_model_is_unchanged(square_directory, tmp_path):
    model_directory = shutil.copytree(square_directory / "model", tmp_path / "model")
    with pytest.raises(StillwatchError, match="too short"):
        fit_model([Scene(2, create_milling_crowd(5, 2, 1)).save(tmp_path / "a.mp4")], model_directory)
    assert load_model(model_directory) == load_model(square_directory / "model")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.mp4", "model"]


def test_output_directory_with_unrelated_files_is_rejected(square_directory, tmp_path):
    (tmp_path / "thesis.txt").touch()
    with pytest.raises(StillwatchError, match=r"thesis\.txt"):
        fit_model([square_directory / "ordinary.mp4"], tmp_path)


def test_clips_of_different_views_are_rejected(square_directory, tmp_path):
    cropped_clip = transcode(
        square_directory / "escape.mp4", tmp_path / "cropped.mp4", transform=lambda bgr: bgr[44:-44]
    )
    with pytest.raises(StillwatchError, match="not recognised as the same view"):
        fit_model([square_directory / "ordinary.mp4", cropped_clip], tmp_path / "model")


@pytest.mark.slow
def test_main_and_sub_stream_with_different_pixel_aspects_fit_one_model(square_directory, tmp_path):
    sub_stream = transcode(
        square_directory / "ordinary.mp4",
        tmp_path / "sub.mp4",
        frame_filter=lambda index: index < 60,
        transform=lambda bgr: cv2.resize(bgr, (352, 288)),
    )
    fit_model(
        [sub_stream, Scene(6, create_milling_crowd(6, 6, seed=3)).save(tmp_path / "main.mp4")], tmp_path / "model"
    )
    manifest = load_model(tmp_path / "model").manifest
    assert manifest.picture == (480, 360)
    assert manifest.footage_s > 11


def test_static_scene_reports_anomaly_stage_as_unfitted(tmp_path, caplog):
    assert "anomalies" in fit_scene(Scene(8), tmp_path).manifest.unwatched
    assert "Anomalies are not watched" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("has_site_detector", [False, True])
def test_report_says_whether_people_are_detected_without_people_stage(tmp_path, has_site_detector):
    assert (
        "people"
        in fit_scene(Scene(6, size=(160, 120)), tmp_path, has_site_detector=has_site_detector).manifest.unwatched
    )
    detected_text, undetected_text = (tmp_path / "model/report.html").read_text().split("It will not detect")
    assert ("People, vehicles and animals" in detected_text) == has_site_detector
    assert ("People, or anything that they do" in undetected_text) != has_site_detector


def test_labels_for_missing_clip_are_rejected(square_directory, tmp_path):
    (tmp_path / "a.csv").write_text("kind,start_s,end_s,verdict,clip\nanomaly,1,2,no,./other.mp4\n")
    with pytest.raises(StillwatchError, match=r"other\.mp4, which 0 of the clips match"):
        fit_model([square_directory / "ordinary.mp4"], tmp_path / "model", labels=[tmp_path / "a.csv"])


def test_boxes_and_detector_options_are_mutually_exclusive(tmp_path):
    result = run_trainer("fit", "a.mp4", "--boxes", "a.txt", "--detector", tmp_path, "--out", tmp_path / "model")
    assert "--boxes and --detector both" in get_error_message(result)


def test_even_sample_of_long_stream_is_bounded_and_evenly_spaced():
    sample = EvenSample(10)
    for item in range(10_000):
        if sample.should_add_next():
            sample.add_item(item)
    assert sample.items == list(range(0, 10_000, 512))
