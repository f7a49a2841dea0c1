"""Wrapping of detectors that are already ONNX files, in the layout of OpenCV's NanoDet, YOLOX or transformers' DETR."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, version_converter

from stillwatch.errors import StillwatchError
from stillwatch.model.sessions import open_session
from stillwatch.vision.detection.requests import STRIDE_PX, OperatingPoint
from stillwatch.vision.geometry import Size
from stillwatch.vision.kernel import Array
from stillwatch_trainer.detector import contract, dense
from stillwatch_trainer.detector.detr import OPERATING_POINT
from stillwatch_trainer.detector.graph import OPSET, Graph
from stillwatch_trainer.detector.resizable import make_resizable

MAX_OPSET = 21
"""Highest opset supported by onnxruntime 1.20, the version that a deploy installs on JetPack 6."""
MAX_BYTES = 2**30
DETR_CLASS_COUNT = 92
"""Number of DETR's logits: one for each of COCO's 91 category ids, and one for the no-object class."""


def wrap_onnx_file(path: Path) -> tuple[onnx.ModelProto, OperatingPoint]:
    """Return the detector graph and the operating point for the ONNX file at `path`."""
    model, session = _load_onnx_file(path)
    input_shapes = {argument.name: argument.shape for argument in session.get_inputs()}
    output_names = {output.name for output in session.get_outputs()}
    if {"logits", "pred_boxes"} <= output_names and input_shapes.keys() - {"pixel_mask"} == {"pixel_values"}:
        return _wrap_detr(path, model, session)
    if len(input_shapes) == 1 and (size := _get_fixed_size(*input_shapes.values())):
        if len(output_names) == 1:
            return _wrap_yolox(path, model, session, size)
        if len(output_names) == 2 * len(dense.STRIDES):
            return _wrap_nanodet(path, model, session, size)
    raise _make_layout_error(path, "its inputs and outputs match no supported layout")


def _load_onnx_file(path: Path) -> tuple[onnx.ModelProto, onnxruntime.InferenceSession]:
    if path.stat().st_size > MAX_BYTES:
        raise StillwatchError(f"{path} is larger than 1 GB. Give a smaller detector's ONNX file.")
    # onnx, protobuf and onnxruntime each raise errors of their own, with no common base.
    try:
        model = onnx.load(path, format="protobuf")
        opset = next(entry.version for entry in model.opset_import if not entry.domain)
        if opset < OPSET:
            model = version_converter.convert_version(model, OPSET)
        if opset <= MAX_OPSET:
            model.ir_version = helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True)
            return model, open_session(model.SerializeToString())
    except OSError:
        raise
    except Exception:
        raise StillwatchError(
            f"{path} is not an ONNX model that can be run. Download it again, or give a DETR's checkpoint directory."
        ) from None
    raise StillwatchError(f"{path} has opset {opset}, which some devices cannot load. Export it with opset {OPSET}.")


def _get_fixed_size(shape: list[int | str | None]) -> Size | None:
    """Return the width and height of a (batch, 3, height, width) input, or None if they are dynamic."""
    match shape:
        case [_, 3, int(height), int(width)]:
            return width, height
    return None


def _probe_output(path: Path, session: onnxruntime.InferenceSession, size: Size, output_name: str) -> Array:
    """Return `output_name` for a zero image of `size`, since files often leave their output shapes undeclared."""
    feeds: dict[str, Array] = {}
    for argument in session.get_inputs():
        if argument.name == "pixel_mask":
            feeds[argument.name] = np.ones(_get_mask_shape(argument.shape, size), np.int64)
        else:
            feeds[argument.name] = np.zeros((1, 3, size[1], size[0]), np.float32)
    try:
        return np.asarray(session.run([output_name], feeds)[0])
    except Exception:
        raise _make_layout_error(path, "it does not accept one float32 image") from None


def _get_mask_shape(declared_shape: list[int | str | None], size: Size) -> list[int]:
    """Return the shape of the pixel mask for an image of `size`.

    Some exports fix the mask's size regardless of the image's. That is harmless, since DETR resamples the mask.
    """
    default_shape = (1, *size[::-1])
    return [
        side if isinstance(side, int) else default for side, default in zip(declared_shape, default_shape, strict=False)
    ]


def _wrap_detr(
    path: Path, model: onnx.ModelProto, session: onnxruntime.InferenceSession
) -> tuple[onnx.ModelProto, OperatingPoint]:
    input_shapes = {argument.name: argument.shape for argument in session.get_inputs()}
    size = _get_fixed_size(input_shapes["pixel_values"])
    class_count = _probe_output(path, session, size or (OPERATING_POINT.side_px,) * 2, "logits").shape[-1]
    if class_count != DETR_CLASS_COUNT:
        raise _make_layout_error(
            path, f"its logits have {class_count} classes, not the {DETR_CLASS_COUNT} of DETR on COCO"
        )
    graph = Graph()
    planes, extent = contract.add_image_input(graph, size)
    inputs = {"pixel_values": contract.add_imagenet_normalisation(graph, planes)}
    if "pixel_mask" in input_shapes:
        declared_shape = np.array(_get_mask_shape(input_shapes["pixel_mask"], (0, 0)))
        dynamic_shape = graph.add_op("Mul", graph.add_op("Shape", planes, start=1), (declared_shape == 0).astype(int))
        inputs["pixel_mask"] = graph.add_op("Expand", 1, graph.add_op("Add", declared_shape, dynamic_shape))
    outputs = graph.embed_model(model, inputs)
    membership = contract.build_membership_matrix(contract.COCO_91_CLASS_NAMES, class_count)
    confidences = contract.add_softmax_confidences(graph, outputs["logits"], membership)
    operating_point = _fix_input_side(OPERATING_POINT, size) if size else OPERATING_POINT
    return contract.build_detector_graph(graph, outputs["pred_boxes"], confidences, extent), operating_point


def _wrap_nanodet(
    path: Path, model: onnx.ModelProto, session: onnxruntime.InferenceSession, size: Size
) -> tuple[onnx.ModelProto, OperatingPoint]:
    names_by_shape = {
        _probe_output(path, session, size, output.name).shape: output.name for output in session.get_outputs()
    }
    try:
        score_names, distance_names = (
            [names_by_shape[1, cell_count, column_count] for cell_count in dense.count_cells(size)]
            for column_count in (dense.CLASS_COUNT, 4 * dense.NANODET_BIN_COUNT)
        )
    except KeyError as missing_shape:
        raise _make_layout_error(path, f"it has no output of NanoDet's shape {missing_shape}") from None
    if not (resizable_model := _find_resizable_model(model, size)):
        raise _make_layout_error(path, f"its graph runs only at {size[0]}x{size[1]}")
    return dense.wrap_nanodet(resizable_model, score_names, distance_names), dense.NANODET_OPERATING_POINT


def _wrap_yolox(
    path: Path, model: onnx.ModelProto, session: onnxruntime.InferenceSession, size: Size
) -> tuple[onnx.ModelProto, OperatingPoint]:
    rows = _probe_output(path, session, size, session.get_outputs()[0].name)
    expected_shape = 1, sum(dense.count_cells(size)), dense.YOLOX_COLUMN_COUNT
    if rows.shape != expected_shape:
        raise _make_layout_error(path, f"its output is {rows.shape}, not YOLOX's {expected_shape}")
    # A raw center is an offset of one or two cells. Decoded centers are in pixels, and so span the image's width.
    if np.median(rows[0, :, 0]) > size[0] / 4:
        raise StillwatchError(f"{path} decodes its own boxes. Export it without --decode_in_inference.")
    if resizable_model := _find_resizable_model(model, size):
        return dense.wrap_yolox(resizable_model, None), dense.YOLOX_OPERATING_POINT
    return dense.wrap_yolox(model, size), _fix_input_side(dense.YOLOX_OPERATING_POINT, size)


def _find_resizable_model(model: onnx.ModelProto, size: Size) -> onnx.ModelProto | None:
    """Return `model` rewritten to accept any size, or None if a trial larger than `size` lacks one row per cell."""
    width = size[0] + STRIDE_PX
    height = size[1] + 2 * STRIDE_PX
    cell_counts = dense.count_cells((width, height))
    try:
        model = make_resizable(model)
        zero_image = np.zeros((1, 3, height, width), np.float32)
        outputs = open_session(model.SerializeToString()).run(None, {model.graph.input[0].name: zero_image})
    except Exception:  # onnx and onnxruntime raise errors with no common base.
        return None
    return model if all(output.shape[1] in (*cell_counts, sum(cell_counts)) for output in outputs) else None


def _fix_input_side(operating_point: OperatingPoint, size: Size) -> OperatingPoint:
    """Return `operating_point` for a network whose every input is padded to `size`."""
    return operating_point.model_copy(update={"side_px": max(size), "min_side_px": max(size)})


def _make_layout_error(path: Path, cause: str) -> StillwatchError:
    return StillwatchError(
        f"Cannot convert {path}: {cause}. Give a COCO detector in NanoDet's or YOLOX's layout, "
        "or a DETR with `pixel_values`, `logits` and `pred_boxes`."
    )
