"""Ignore masks come from the site file, whatever masks the model was fitted with."""

from dataclasses import replace

from stillwatch.commands.pipeline_options import load_pipeline_options
from stillwatch.model.loader import load_model
from stillwatch.model.manifest import MODEL_FORMAT
from stillwatch.video.files import open_clip
from tests.helpers.footage import run_pipeline

WHOLE_IMAGE = [[(0.0, 0.0), (1.0, 0.0), (1.0, 1.0), (0.0, 1.0)]]


def load_masked_model(square_directory):
    model = load_model(square_directory / "model")
    return replace(model, manifest=model.manifest.model_copy(update={"ignore": WHOLE_IMAGE}))


def test_fitted_masks_do_not_apply_if_the_settings_have_none(square_directory):
    pipeline_output = run_pipeline(load_masked_model(square_directory), open_clip(square_directory / "escape.mp4"))
    assert pipeline_output.get_events("person_seen") and pipeline_output.get_events("anomaly")


def test_fitted_masks_apply_without_a_site_file(square_directory, tmp_path):
    model = load_masked_model(square_directory)
    MODEL_FORMAT.write(tmp_path / "model", model.manifest, model.files)
    assert load_pipeline_options(tmp_path / "model", None, None, None).settings.ignore == WHOLE_IMAGE
