"""Detectors for tests: the cached default detector, and minimal synthetic ONNX graphs in each layout."""

import fcntl
import hashlib
import os
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import stillwatch.model.detector
from stillwatch_trainer.detector import convert, hub

CACHE_DIRECTORY = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "stillwatch-tests")


NANODET_PATH = os.environ.get("STILLWATCH_NANODET")
"""Path of NanoDet's ONNX file, for a machine whose hub does not serve it."""


@cache
def _convert_cached(source):
    """Return the directory of the detector for `source`, or an error message if it cannot be downloaded."""
    source_paths = [*sorted(Path(convert.__file__).parent.glob("*.py")), Path(stillwatch.model.detector.__file__)]
    cache_key = hashlib.sha256(b"".join(path.read_bytes() for path in source_paths) + source.encode()).hexdigest()[:16]
    directory = CACHE_DIRECTORY / f"detector-{cache_key}"
    CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    # Other test processes block here while the first one runs the conversion.
    with (CACHE_DIRECTORY / "detector.lock").open("w") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        try:
            if not (directory / "detector.json").exists():
                convert.convert_detector(source, directory)
        except hub.HubError as error:
            return str(error)
    return directory


def get_detector_directory(source):
    """Return the shared, read-only detector directory for `source`. Skip the test if the hub does not serve it."""
    directory = _convert_cached(NANODET_PATH if NANODET_PATH and source == "nanodet" else source)
    if isinstance(directory, str):
        pytest.skip(directory)
    return directory


def get_default_detector():
    """Return STILLWATCH_DETECTOR if that is set, or else NanoDet's directory, or else DETR's."""
    if directory := os.environ.get("STILLWATCH_DETECTOR"):
        return Path(directory)
    directory = _convert_cached(NANODET_PATH or "nanodet")
    return get_detector_directory("detr") if isinstance(directory, str) else directory


def save_graph(path, nodes, inputs, outputs, constants, opset=17):
    """Write an ONNX graph to `path`. `inputs` maps names to (dtype, shape); `outputs` names rank-3 float32 tensors."""
    graph = helper.make_graph(
        nodes,
        "synthetic",
        [helper.make_tensor_value_info(name, dtype, shape) for name, (dtype, shape) in inputs.items()],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [None] * 3) for name in outputs],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8), path)
    return path


def _build_probe_output(input_name, name, base, gains):
    """Return the nodes and constants of output `name`: `base` plus the input's three channel means times `gains`."""
    nodes = [
        helper.make_node("GlobalAveragePool", [input_name], [f"{name}.pooled"]),
        helper.make_node("Flatten", [f"{name}.pooled"], [f"{name}.means"]),
        helper.make_node("MatMul", [f"{name}.means", f"{name}.gains"], [f"{name}.change"]),
        helper.make_node("Add", [f"{name}.base", f"{name}.change"], [name]),
    ]
    gains = np.zeros((3, base.shape[-1])) if gains is None else gains
    return nodes, {f"{name}.base": np.float32(base[None]), f"{name}.gains": np.float32(gains)}


def save_yolox_graph(path, rows=None, gains=None, size=(64, 64), opset=11):
    """Write a graph in YOLOX's layout that outputs `rows`. A 64x64 input corresponds to 84 rows."""
    nodes, constants = _build_probe_output("images", "output", np.zeros((84, 85)) if rows is None else rows, gains)
    return save_graph(path, nodes, {"images": (TensorProto.FLOAT, [1, 3, *size[::-1]])}, ["output"], constants, opset)


def save_nanodet_graph(path, side_px=64):
    """Write a graph in NanoDet's layout, fixed at `side_px` by a channel shuffle and two `Resize` nodes.

    A cell's person score is the sigmoid of its standardised blue channel. Each side of its box is at a distance of
    one stride.
    """
    cell_count = side_px // 8
    weights = np.zeros((112, 6, 1, 1))
    weights[0, 1] = 1
    biases = np.full(112, -20.0)
    biases[0] = 0
    biases[81::8] = 20
    constants = {
        "groups": np.int64([1, 2, 3, cell_count, cell_count]),
        "channels": np.int64([1, -1, cell_count, cell_count]),
        "empty": np.float32([]),
        "weights": np.float32(weights),
        "biases": np.float32(biases),
        "scores_shape": np.int64([1, 80, -1]),
        "distances_shape": np.int64([1, 32, -1]),
    }
    nodes = [
        helper.make_node("AveragePool", ["input"], ["pooled"], kernel_shape=[8, 8], strides=[8, 8]),
        helper.make_node("Neg", ["pooled"], ["negated"]),
        helper.make_node("Concat", ["negated", "pooled"], ["both"], axis=1),
        helper.make_node("Reshape", ["both", "groups"], ["grouped"]),
        helper.make_node("Transpose", ["grouped"], ["swapped"], perm=[0, 2, 1, 3, 4]),
        helper.make_node("Reshape", ["swapped", "channels"], ["map8"]),
    ]
    for stride in (8, 16, 32):
        if stride > 8:
            constants[f"size{stride}"] = np.int64([1, 6, side_px // stride, side_px // stride])
            inputs = [f"map{stride // 2}", "empty", "empty", f"size{stride}"]
            nodes.append(helper.make_node("Resize", inputs, [f"map{stride}"], mode="linear"))
        nodes += [
            helper.make_node("Conv", [f"map{stride}", "weights", "biases"], [f"head{stride}"]),
            helper.make_node(
                "Split", [f"head{stride}"], [f"logits{stride}", f"distances{stride}"], axis=1, split=[80, 32]
            ),
            helper.make_node("Sigmoid", [f"logits{stride}"], [f"scores{stride}"]),
        ]
        for name in ("scores", "distances"):
            nodes += [
                helper.make_node("Reshape", [f"{name}{stride}", f"{name}_shape"], [f"flat_{name}{stride}"]),
                helper.make_node("Transpose", [f"flat_{name}{stride}"], [f"out_{name}{stride}"], perm=[0, 2, 1]),
            ]
    outputs = [f"out_{name}{stride}" for name in ("scores", "distances") for stride in (8, 16, 32)]
    return save_graph(path, nodes, {"input": (TensorProto.FLOAT, [1, 3, side_px, side_px])}, outputs, constants, 11)


def save_transformers_graph(path, logits, boxes, gains=None, size=("width", "height"), mask=None, opset=17):
    """Write a graph in the layout of transformers' DETR.

    If `mask` is a shape, the graph has a `pixel_mask` input, and outputs `boxes` only if that input is all ones.
    """
    nodes, constants = _build_probe_output("pixel_values", "logits", logits, gains)
    inputs = {"pixel_values": (TensorProto.FLOAT, ["batch", 3, *size[::-1]])}
    constants["boxes"] = np.float32(boxes)[None]
    if mask:
        inputs["pixel_mask"] = (TensorProto.INT64, mask)
        nodes += [
            helper.make_node("Cast", ["pixel_mask"], ["mask"], to=TensorProto.FLOAT),
            helper.make_node("ReduceMean", ["mask"], ["mask_mean"]),
        ]
    else:
        constants["mask_mean"] = np.float32([1])
    nodes.append(helper.make_node("Mul", ["boxes", "mask_mean"], ["pred_boxes"]))
    return save_graph(path, nodes, inputs, ["logits", "pred_boxes"], constants, opset)


def make_tiny_detector(directory):
    """Create a minimal detector that returns no detections in `directory`, and return `directory`."""
    convert.convert_detector(str(save_yolox_graph(directory.with_suffix(".onnx"))), directory)
    return directory
