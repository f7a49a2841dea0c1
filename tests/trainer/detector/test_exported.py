"""Conversion of ONNX files in the layouts of YOLOX and of transformers' DETR."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper

from stillwatch.errors import StillwatchError
from stillwatch.model.detector import load_detector
from stillwatch_trainer.detector.convert import convert_detector
from tests.helpers.detectors import save_graph, save_transformers_graph, save_yolox_graph

# COCO category ids.
PERSON = 1
CAR = 3
CAT = 17
DOG = 18
HANDBAG = 31
CHAIR = 62


def convert_and_load(path):
    convert_detector(str(path), path.with_suffix(""))
    return load_detector(path.with_suffix(""))


def make_uniform_image(width, height, bgr=(0, 0, 0)):
    return np.full((height, width, 3), bgr, np.uint8)


@pytest.fixture(scope="module")
def yolox(tmp_path_factory):
    """Return a YOLOX with a box from (8, 4) to (16, 20) in row 9, cell (1, 1) of stride 8.

    Row 69 is cell (1, 1) of stride 16.
    """
    rows = np.zeros((84, 85))
    rows[9, :5] = 0.5, 0.5, 0, np.log(2), 0.5
    rows[9, 5 + np.array([0, 2, 7, 15, 16, 28, 56])] = 0.8, 0.2, 0.4, 0.6, 0.5, 0.1, 1
    return convert_and_load(save_yolox_graph(tmp_path_factory.mktemp("yolox") / "nano.onnx", rows))


def test_yolox_rows_are_decoded_with_maximum_class_score_per_group(yolox):
    rows = yolox(make_uniform_image(64, 64))
    assert rows[9] == pytest.approx([8 / 64, 4 / 64, 16 / 64, 20 / 64, 0.4, 0.2, 0.3, 0.05])
    assert rows[69, :4] * 64 == pytest.approx([8, 8, 24, 24])
    assert (yolox.manifest.side_px, yolox.manifest.max_zoom, yolox.manifest.threshold) == (64, 2, 0.4)


@given(st.integers(1, 1333), st.integers(1, 1333))
def test_fixed_size_network_letterboxes_any_image(yolox, width, height):
    rows = yolox(make_uniform_image(width, height))
    scaled_size = np.maximum(np.array([width, height]) * min(1, 64 / max(width, height)), 1)
    expected_box = np.array([8, 4, 16, 20]) / np.tile(scaled_size, 2)
    assert rows.shape == (84, 8)
    assert rows[9, :4] == pytest.approx(np.minimum(expected_box, 1), rel=0.51 / scaled_size.min())


def test_yolox_input_is_bgr_padded_with_grey(tmp_path):
    rows = np.zeros((42, 85))
    rows[:, 4] = 1
    gains = np.zeros((3, 85))
    gains[[0, 1, 2], [5, 7, 20]] = 1 / 255
    detector = convert_and_load(save_yolox_graph(tmp_path / "wide.onnx", rows, gains, size=(64, 32)))
    means = (np.array([10, 100, 200]) + 114) / 2
    assert detector(make_uniform_image(100, 100, (10, 100, 200)))[0, 4:7] == pytest.approx(means / 255, abs=1e-4)


@pytest.mark.parametrize("mask", [None, ["batch", 64, 64], ["batch", "height", "width"]])
def test_softmax_probabilities_are_summed_over_each_group(tmp_path, mask):
    logits = np.full((1, 92), -50.0)
    logits[0, [PERSON, CAR, CAT, DOG, HANDBAG, CHAIR, 91]] = np.log([0.1, 0.05, 0.3, 0.25, 0.02, 0.08, 0.2])
    detector = convert_and_load(
        save_transformers_graph(tmp_path / "detr.onnx", logits, [[0.5, 0.4, 0.2, 0.6]], mask=mask)
    )
    assert detector(make_uniform_image(90, 40))[0] == pytest.approx(
        [0.4, 0.1, 0.6, 0.7, 0.1, 0.05, 0.55, 0.02], abs=1e-5
    )


@pytest.mark.parametrize("opset", [12, 17, 21])
def test_detr_input_is_standardised_rgb(tmp_path, opset):
    logits = np.full((1, 92), -50.0)
    logits[0, [PERSON, CAR, CAT, 91]] = 0
    gains = np.zeros((3, 92))
    gains[[0, 1, 2], [PERSON, CAR, CAT]] = 1
    detector = convert_and_load(
        save_transformers_graph(tmp_path / "detr.onnx", logits, [[0.5] * 4], gains, opset=opset)
    )
    odds = np.exp((np.array([200, 100, 10]) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225])
    assert detector(make_uniform_image(40, 50, (10, 100, 200)))[0, 4:7] == pytest.approx(
        odds / (odds.sum() + 1), abs=1e-4
    )


def test_fixed_size_detr_returns_boxes_in_fractions_of_input_image(tmp_path):
    path = save_transformers_graph(tmp_path / "detr.onnx", np.zeros((1, 92)), [[0.5, 0.25, 0.2, 0.1]], size=(96, 96))
    detector = convert_and_load(path)
    assert detector(make_uniform_image(200, 100))[0, :4] == pytest.approx([0.4, 0.4, 0.6, 0.6])
    assert detector.manifest.side_px == 96


def write_file(path, content):
    path.write_bytes(content)
    return path


def save_relu_graph(path, shape):
    return save_graph(path, [helper.make_node("Relu", ["x"], ["y"])], {"x": (TensorProto.FLOAT, shape)}, ["y"], {})


@pytest.mark.parametrize(
    ("create_file", "expected_message"),
    [
        (lambda path: write_file(path, b""), "not an ONNX model"),
        (lambda path: write_file(path, b"version https://git-lfs.github.com/spec/v1\n"), "not an ONNX model"),
        (lambda path: write_file(path, save_yolox_graph(path).read_bytes()[:-200]), "not an ONNX model"),
        (lambda path: save_relu_graph(path, [1, 2, 3]), "match no supported layout"),
        (lambda path: save_yolox_graph(path, np.zeros((252, 85))), r"output is \(1, 252, 85\)"),
        (lambda path: save_yolox_graph(path, np.zeros((84, 6))), r"output is \(1, 84, 6\)"),
        (lambda path: save_yolox_graph(path, np.full((84, 85), 30)), "decodes its own boxes"),
        (lambda path: save_yolox_graph(path, opset=22), "opset 22"),
        (lambda path: save_transformers_graph(path, np.zeros((1, 80)), [[0.5] * 4]), "80 classes"),
        (lambda path: save_transformers_graph(path, np.zeros((1, 92)), [[0.5] * 3]), "does not run as a detector"),
    ],
)
def test_invalid_file_is_rejected_with_cause_and_no_output(tmp_path, capfd, create_file, expected_message):
    path = create_file(tmp_path / "invalid.onnx")
    with pytest.raises(StillwatchError, match=expected_message):
        convert_detector(str(path), tmp_path / "out")
    assert list(tmp_path.iterdir()) == [path]
    assert not capfd.readouterr().err
