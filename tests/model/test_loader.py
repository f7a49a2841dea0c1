import json
import shutil

import pytest

from stillwatch.errors import StillwatchError
from stillwatch.model.loader import load_model
from stillwatch.model.manifest import MODEL_FORMAT
from stillwatch.vision.crowd import motion


@pytest.fixture
def model_directory(square_directory, tmp_path):
    return shutil.copytree(square_directory / "model", tmp_path / "model")


def edit_manifest(model_directory, **changes):
    path = model_directory / "model.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


def test_error_names_a_missing_or_truncated_file(model_directory):
    for name in [*load_model(model_directory).files, "model.json"]:
        content = (model_directory / name).read_bytes()
        (model_directory / name).write_bytes(content[: len(content) // 2])
        with pytest.raises(StillwatchError, match=f"damaged: {name}"):
            load_model(model_directory)
        (model_directory / name).unlink()
        with pytest.raises(StillwatchError, match=name):
            load_model(model_directory)
        (model_directory / name).write_bytes(content)


def test_manifest_checksum_detects_an_edited_value_and_ignores_formatting(model_directory):
    edit_manifest(model_directory)
    assert load_model(model_directory).manifest.rate_fps == 10
    edit_manifest(model_directory, rate_fps=5)
    with pytest.raises(StillwatchError, match="checksum"):
        load_model(model_directory)


def test_newer_format_is_rejected_with_an_upgrade_hint(model_directory):
    edit_manifest(model_directory, format=len(MODEL_FORMAT.migrations) + 2)
    with pytest.raises(StillwatchError, match="Upgrade"):
        load_model(model_directory)


def test_probe_detects_changed_feature_code(model_directory, monkeypatch):
    compute_flow = motion.compute_horn_schunck_flow
    monkeypatch.setattr(motion, "compute_horn_schunck_flow", lambda *arguments: compute_flow(*arguments) * 1.1)
    with pytest.raises(StillwatchError, match="other crowd features"):
        load_model(model_directory)
