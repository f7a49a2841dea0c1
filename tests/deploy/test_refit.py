"""Input validation and label handling of `RefitJob`."""

import shutil
from pathlib import Path

import pytest

from deploy.refit import RefitJob
from stillwatch.errors import StillwatchError
from stillwatch.model.loader import load_model
from stillwatch.model.manifest import MODEL_FORMAT, TRAINING_LABELS_FILENAME
from stillwatch_trainer.evaluation.labels import Span
from stillwatch_trainer.fit import fit_model
from stillwatch_trainer.label_store import FootageStore, encode_training_labels
from tests.helpers.commands import write_site

CAMERA_SETTINGS = {"source": "rtsp://camera.lan/a"}


@pytest.mark.parametrize(
    ("camera_name", "extra_yaml", "expected_error"),
    [
        (None, "", "Use one of: shed, yard"),
        ("yrad", "", "Did you mean yard"),
        ("shed", "", "models/shed exists"),
        ("yard", "detector: nothing", "No detector in"),
    ],
)
def test_invalid_input_is_rejected_before_recording(tmp_path, camera_name, extra_yaml, expected_error):
    site_path = write_site(tmp_path, "mqtt://broker.lan", yard=CAMERA_SETTINGS, shed=CAMERA_SETTINGS)
    site_path.write_text(site_path.read_text() + extra_yaml)
    (tmp_path / "models/shed").mkdir(parents=True)
    with pytest.raises(StillwatchError, match=expected_error):
        RefitJob(site_path, camera_name)


@pytest.mark.slow
def test_failed_fit_preserves_footage_and_site_file(tmp_path):
    site_path = write_site(tmp_path, "mqtt://broker.lan", yard=CAMERA_SETTINGS)
    job = RefitJob(site_path, None)
    original_text = site_path.read_text()
    job.recording_path.parent.mkdir(parents=True)
    job.recording_path.write_text("no video")
    with pytest.raises(StillwatchError, match="The fit failed"):
        job.fit_model()
    assert site_path.read_text() == original_text
    assert job.recording_path.exists()
    assert not (tmp_path / "models/yard").exists()


@pytest.mark.slow
def test_refit_preserves_exemptions_fitted_from_labels(square_directory, tmp_path):
    site_path = write_site(tmp_path, "mqtt://broker.lan", yard=CAMERA_SETTINGS | {"model": "models/yard"})
    model_directory = tmp_path / "models/yard"
    fetched_clip = shutil.copyfile(square_directory / "escape.mp4", tmp_path / "fetched.mp4")
    (tmp_path / "labels.csv").write_text("kind,start_s,end_s,verdict,clip\nanomaly,2,5,no,fetched.mp4\n")
    fit_model([square_directory / "ordinary.mp4", fetched_clip], model_directory, labels=[tmp_path / "labels.csv"])
    expected_exemptions = load_model(model_directory).manifest.crowd.baseline.exemptions
    assert expected_exemptions

    job = RefitJob(site_path, None)
    fetched_clip.unlink()
    job.recording_path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(square_directory / "ordinary.mp4", job.recording_path)
    job.fit_model()
    assert load_model(model_directory).manifest.crowd.baseline.exemptions == expected_exemptions

    shutil.rmtree(job.recording_path.parent)
    RefitJob(site_path, None)
    assert not job.recording_path.parent.exists()


@pytest.fixture
def site_path(tmp_path):
    (tmp_path / "model").mkdir()
    return write_site(tmp_path, "mqtt://broker.lan", yard=CAMERA_SETTINGS | {"model": "model"})


def set_training_labels(site_path, clip, spans, fps=None):
    model_directory = site_path.parent / "model"
    (model_directory / TRAINING_LABELS_FILENAME).write_bytes(
        encode_training_labels(model_directory, [clip], [spans], fps)
    )


def read_stored_labels(site_path):
    """Return (clip content, start_s, verdict) for each label that a refit would use."""
    spans = FootageStore(RefitJob(site_path, None).recording_path.parent).read_spans()
    return sorted((Path(span.clip).read_text(), span.start_s, span.verdict) for span in spans)


def test_labels_accumulate_across_fits_and_latest_verdict_takes_precedence(site_path, tmp_path):
    clip = tmp_path / "clip.mkv"
    clip.write_text("first")
    set_training_labels(site_path, clip, [Span("anomaly", 1, 2, "yes"), Span("anomaly", 5, 6, "no")])
    assert read_stored_labels(site_path) == read_stored_labels(site_path) == [("first", 1, "yes"), ("first", 5, "no")]
    set_training_labels(site_path, clip, [Span("anomaly", 1.2, 2, "no")])
    assert read_stored_labels(site_path) == [("first", 1.2, "no"), ("first", 5, "no")]
    clip.write_text("second")
    assert read_stored_labels(site_path) == [("first", 1.2, "no"), ("first", 5, "no"), ("second", 1.2, "no")]


def test_labels_file_in_footage_directory_is_loaded_and_must_match_a_clip(site_path, tmp_path):
    directory = tmp_path / "footage/porch/yard"
    directory.mkdir(parents=True)
    (directory / "labels.csv").write_text("kind,start_s,end_s,verdict,clip\nanomaly,1,2,no,day.mkv\n")
    with pytest.raises(StillwatchError, match=r"labels day\.mkv, which 0 of the clips"):
        RefitJob(site_path, None)
    (directory / "day.mkv").write_text("day")
    assert read_stored_labels(site_path) == [("day", 1, "no")]


@pytest.mark.parametrize(
    ("filename", "fps", "expected_error"), [("deleted.mkv", None, "no longer exists"), ("site.yaml", 5, "--fps")]
)
def test_unusable_labels_are_reported_before_recording(site_path, tmp_path, filename, fps, expected_error):
    set_training_labels(site_path, tmp_path / filename, [Span("anomaly", 1, 2, "no")], fps)
    with pytest.raises(StillwatchError, match=expected_error):
        RefitJob(site_path, None)


def test_model_fitted_with_labels_by_earlier_release_is_not_silently_replaced(site_path, tmp_path):
    manifest, files = MODEL_FORMAT.read(Path(__file__).parents[1] / "stored/1/model")
    baseline = manifest.crowd.baseline.model_copy(update={"exemptions": [(0, 0, 0, 2.0)]})
    crowd = manifest.crowd.model_copy(update={"baseline": baseline})
    (tmp_path / "model").rmdir()
    MODEL_FORMAT.write(tmp_path / "model", manifest.model_copy(update={"crowd": crowd}), files)
    with pytest.raises(StillwatchError, match="Run that fit again"):
        RefitJob(site_path, None)
