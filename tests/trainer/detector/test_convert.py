"""Conversion of local DETR checkpoints, and validation of the source and the output directory."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from stillwatch.errors import StillwatchError
from stillwatch.model.detector import load_detector, read_detector_files
from stillwatch_trainer.detector.convert import convert_detector
from stillwatch_trainer.detector.detr import RESNET_PREFIX
from tests.helpers.commands import run_trainer
from tests.helpers.detectors import make_tiny_detector, save_yolox_graph

CONFIG = {
    "model_type": "detr",
    "id2label": {"0": "dog", "1": "Person"},
    "d_model": 8,
    "encoder_layers": 1,
    "decoder_layers": 1,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 2,
}


def save_tiny_checkpoint(directory, **config_overrides):
    """Save an 8-channel DETR with random weights, whose classifier outputs 0.2 for dog and 0.7 for person."""
    rng = np.random.default_rng(0)
    weights = {"model.query_position_embeddings.weight": np.eye(5, 8)}

    def add_layer(name, *shape):
        weights.update({f"{name}.weight": rng.normal(0, 0.3, shape), f"{name}.bias": np.zeros(shape[0])})

    def add_convolution(conv_name, norm_name, channel_count=8):
        add_layer(f"{RESNET_PREFIX}.{conv_name}", 8, channel_count, 1, 1)
        add_layer(f"{RESNET_PREFIX}.{norm_name}", 8)
        weights.update(
            {
                f"{RESNET_PREFIX}.{norm_name}.running_mean": np.zeros(8),
                f"{RESNET_PREFIX}.{norm_name}.running_var": np.ones(8),
            }
        )

    add_convolution("conv1", "bn1", channel_count=3)
    for stage in range(1, 5):
        for conv_name, norm_name in [
            ("conv1", "bn1"),
            ("conv2", "bn2"),
            ("conv3", "bn3"),
            ("downsample.0", "downsample.1"),
        ]:
            add_convolution(f"layer{stage}.0.{conv_name}", f"layer{stage}.0.{norm_name}")
    add_layer("model.input_projection", 8, 8, 1, 1)
    add_layer("model.decoder.layernorm", 8)
    for name in ("model.encoder.layers.0", "model.decoder.layers.0"):
        add_layer(f"{name}.fc1", 8, 8)
        add_layer(f"{name}.fc2", 8, 8)
        for attention in ("self_attn", "encoder_attn"):
            for projection in ("q_proj", "k_proj", "v_proj", "out_proj"):
                add_layer(f"{name}.{attention}.{projection}", 8, 8)
        for sublayer in ("self_attn", "encoder_attn", "final"):
            add_layer(f"{name}.{sublayer}_layer_norm", 8)
    for index, width in enumerate([8, 8, 4]):
        add_layer(f"bbox_predictor.layers.{index}", width, 8)
    weights["class_labels_classifier.weight"] = np.zeros((3, 8))
    weights["class_labels_classifier.bias"] = np.log([0.2, 0.7, 0.1])
    directory.mkdir()
    save_file({name: np.float32(value) for name, value in weights.items()}, directory / "model.safetensors")
    (directory / "config.json").write_text(json.dumps(CONFIG | config_overrides))
    return directory


def test_local_detr_conversion_preserves_classes_and_licence_and_is_reproducible(tmp_path):
    source = save_tiny_checkpoint(tmp_path / "local")
    (source / "README.md").write_bytes(b"---\r\nlicense: mit\r\n---\r\n")
    (source / "config.json").write_text(json.dumps(CONFIG), "utf-8-sig")
    convert_detector(str(source), tmp_path / "out")
    detector = load_detector(tmp_path / "out")
    first_files = read_detector_files(tmp_path / "out")
    assert detector(np.zeros((50, 77, 3), np.uint8))[:, 4:] == pytest.approx(np.tile([0.7, 0, 0.2, 0], (5, 1)))
    assert (detector.manifest.source, detector.manifest.licence) == ("local", "mit")
    convert_detector(str(source), tmp_path / "out")
    assert read_detector_files(tmp_path / "out") == first_files


@pytest.mark.parametrize(
    ("config_overrides", "expected_message"),
    [
        ({"model_type": "yolos"}, "unsupported value of model_type"),
        ({"dilation": True}, "unsupported value of dilation"),
        ({"id2label": {"0": "table"}}, "no `person` class"),
        ({"encoder_layers": 2}, "no weights named 'model.encoder.layers.1"),
        ({"d_model": 12}, "do not match"),
    ],
)
def test_unsupported_architecture_is_rejected(tmp_path, config_overrides, expected_message):
    with pytest.raises(StillwatchError, match=expected_message):
        convert_detector(str(save_tiny_checkpoint(tmp_path / "other", **config_overrides)), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("name", "expected_message"), [("config.json", "not valid JSON"), ("model.safetensors", "Cannot read")]
)
def test_corrupt_checkpoint_leaves_existing_detector_unchanged(tmp_path, name, expected_message):
    source = save_tiny_checkpoint(tmp_path / "local")
    output_directory = make_tiny_detector(tmp_path / "out")
    original_files = read_detector_files(output_directory)
    (source / name).write_bytes((source / name).read_bytes()[:-20])
    with pytest.raises(StillwatchError, match=expected_message):
        convert_detector(str(source), output_directory)
    (source / name).unlink()
    with pytest.raises(StillwatchError, match=f"has no {name}"):
        convert_detector(str(source), output_directory)
    assert read_detector_files(output_directory) == original_files


@pytest.mark.parametrize("name", ["notes.txt", "detector.onnx"])
def test_unrelated_files_in_output_directory_are_not_overwritten(tmp_path, name):
    source = save_yolox_graph(tmp_path / "nano.onnx")
    user_file = tmp_path / "out" / name
    user_file.parent.mkdir()
    user_file.write_text("user content")
    for output_path in (user_file.parent, user_file):
        with pytest.raises(StillwatchError, match="Give --out a new directory"):
            convert_detector(str(source), output_path)
    assert user_file.read_text() == "user content"


@pytest.mark.parametrize("source", ["models/nano.onnx", "./detr", "/no/such/directory", ""])
def test_nonexistent_path_is_not_treated_as_hub_name(tmp_path, source):
    with pytest.raises(StillwatchError, match="There is no file or directory"):
        convert_detector(source, tmp_path / "out")


def test_detector_command_logs_output_directory_and_source(tmp_path):
    result = run_trainer("detector", save_yolox_graph(tmp_path / "nano.onnx"), "--out", tmp_path / "out")
    assert result.stderr.startswith(f"Wrote {tmp_path / 'out'}: nano.onnx")
    assert load_detector(tmp_path / "out").manifest.source == "nano.onnx"
