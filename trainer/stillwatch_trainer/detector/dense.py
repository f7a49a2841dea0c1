"""Wrappers of the single-stage detectors NanoDet and YOLOX, which predict one box per cell of three feature maps."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import TensorProto

from stillwatch.vision.detection.requests import STRIDE_PX, OperatingPoint
from stillwatch.vision.geometry import Size
from stillwatch_trainer.detector import contract
from stillwatch_trainer.detector.graph import Graph, Tensor

STRIDES = (8, 16, 32)
CLASS_COUNT = 80
YOLOX_COLUMN_COUNT = 5 + CLASS_COUNT
"""Length of a row of YOLOX's output: a box, its objectness, and a score for each COCO class."""
NANODET_BIN_COUNT = 8
"""Number of bins, one stride wide, in NanoDet's distribution of the distance to each side of a box."""
NANODET_MEAN = np.array([103.53, 116.28, 123.675]).reshape(3, 1, 1)
NANODET_DEVIATION = np.array([57.375, 57.12, 58.395]).reshape(3, 1, 1)
"""ImageNet's statistics in BGR order, with which NanoDet was trained."""
NANODET_OPERATING_POINT = OperatingPoint(
    side_px=512, min_side_px=96, max_zoom=4, threshold=0.35, margin_scale=2.5, budget_px_s=200_000
)
YOLOX_OPERATING_POINT = OperatingPoint(side_px=512, min_side_px=160, max_zoom=2, threshold=0.4, budget_px_s=200_000)
"""Operating point of YOLOX, which misses people in crops that are enlarged beyond this `max_zoom`."""


def count_cells(size: Size) -> list[int]:
    """Return the number of cells in each feature map, for an input of `size`."""
    return [(size[0] // stride) * (size[1] // stride) for stride in STRIDES]


def wrap_nanodet(model: onnx.ModelProto, score_names: Sequence[str], distance_names: Sequence[str]) -> onnx.ModelProto:
    """Return the detector graph for a resizable NanoDet, given its outputs' names in the order of `STRIDES`."""
    graph = Graph()
    add_op = graph.add_op
    planes, extent = _add_input(graph, None)
    pixels = add_op("Mul", add_op("Sub", planes, NANODET_MEAN), 1 / NANODET_DEVIATION)
    outputs = graph.embed_model(model, {model.graph.input[0].name: pixels})
    scores = add_op("Concat", *(outputs[name] for name in score_names), axis=1)
    logits = add_op("Concat", *(outputs[name] for name in distance_names), axis=1)
    # Each side's expected bin under a softmax. Two matrix products are several times faster than Softmax on 8 columns.
    weights = add_op("Exp", logits)
    bin_sums = add_op("MatMul", weights, np.kron(np.eye(4), np.arange(NANODET_BIN_COUNT)[:, None]))
    totals = add_op("MatMul", weights, np.kron(np.eye(4), np.ones(NANODET_BIN_COUNT)[:, None]))
    distances = add_op("Div", bin_sums, totals)
    # From the distances to the left, top, right and bottom, to the center's offset and the size.
    conversion = np.array([[-0.5, 0, 1, 0], [0, -0.5, 0, 1], [0.5, 0, 1, 0], [0, 0.5, 0, 1]])
    boxes = add_op("Add", add_op("MatMul", distances, conversion), [0.5, 0.5, 0.0, 0.0])
    boxes = _decode_boxes(graph, planes, boxes)
    return contract.build_detector_graph(graph, boxes, _compute_group_scores(graph, scores, first_column=0), extent)


def wrap_yolox(model: onnx.ModelProto, fixed_size: Size | None) -> onnx.ModelProto:
    """Return the detector graph for a YOLOX that takes only `fixed_size`, or any multiple of `STRIDE_PX` if None."""
    graph = Graph()
    add_op = graph.add_op
    planes, extent = _add_input(graph, fixed_size)
    [rows] = graph.embed_model(model, {model.graph.input[0].name: planes}).values()
    centers = add_op("Slice", rows, [0], [2], [2])
    sizes = add_op("Exp", add_op("Slice", rows, [2], [4], [2]))
    boxes = add_op("Concat", centers, sizes, axis=2)
    objectness = add_op("Slice", rows, [4], [5], [2])
    confidences = add_op("Mul", objectness, _compute_group_scores(graph, rows, first_column=5))
    return contract.build_detector_graph(graph, _decode_boxes(graph, planes, boxes), confidences, extent)


def _add_input(graph: Graph, fixed_size: Size | None) -> tuple[Tensor, Tensor | None]:
    """Return `contract.add_image_input`, padded to a multiple of `STRIDE_PX` if there is no `fixed_size`."""
    add_op = graph.add_op
    planes, extent = contract.add_image_input(graph, fixed_size)
    if fixed_size:
        return planes, extent
    shape = add_op("Shape", planes, start=2)
    padding = add_op("Mod", add_op("Neg", shape), STRIDE_PX)
    planes = add_op("Pad", planes, add_op("Concat", [0] * 6, padding, axis=0), contract.PADDING_GREY)
    return planes, add_op("Div", _get_size(graph, shape), _get_size(graph, add_op("Add", shape, padding)))


def _get_size(graph: Graph, shape: Tensor) -> Tensor:
    """Return a height and width as a float32 width and height."""
    return graph.add_op("Cast", graph.add_op("Gather", shape, [1, 0]), to=TensorProto.FLOAT)


def _decode_boxes(graph: Graph, planes: Tensor, boxes: Tensor) -> Tensor:
    """Convert centers and sizes from strides, relative to each cell's corner, to fractions of `planes`."""
    add_op = graph.add_op
    size = _get_size(graph, add_op("Shape", planes, start=2))
    levels = []
    for stride in STRIDES:
        column_count, row_count = (add_op("Div", add_op("Gather", size, axis), float(stride)) for axis in (0, 1))
        column_indices = add_op("Reshape", add_op("Range", 0.0, column_count, 1.0), [1, -1, 1])
        columns = add_op("Mul", column_indices, [1.0, 0, 0, 0, 0])
        row_indices = add_op("Reshape", add_op("Range", 0.0, row_count, 1.0), [-1, 1, 1])
        rows = add_op("Mul", row_indices, [0, 1.0, 0, 0, 0])
        levels.append(add_op("Reshape", add_op("Add", columns, add_op("Add", rows, [0.0, 0, 0, 0, stride])), [-1, 5]))
    cells = add_op("Concat", *levels, axis=0)
    boxes_in_strides = add_op("Add", boxes, add_op("Slice", cells, [0], [4], [1]))
    boxes_px = add_op("Mul", boxes_in_strides, add_op("Slice", cells, [4], [5], [1]))
    return add_op("Div", boxes_px, add_op("Tile", size, [2]))


def _compute_group_scores(graph: Graph, rows: Tensor, first_column: int) -> Tensor:
    """Return each group's highest class score, from `rows` whose class scores start at `first_column`."""
    membership = contract.build_membership_matrix(contract.COCO_80_CLASS_NAMES, CLASS_COUNT)
    group_size = membership.sum(axis=0).max()
    columns = np.array([np.resize(np.flatnonzero(group), group_size) for group in membership.T]) + first_column
    # The networks compute their scores class by class, and onnxruntime cancels this transpose against their last one.
    scores_by_class = graph.add_op("Transpose", rows, perm=[0, 2, 1])
    max_scores = graph.add_op(
        "Max", *(graph.add_op("Gather", scores_by_class, indices, axis=1) for indices in columns.T)
    )
    return graph.add_op("Transpose", max_scores, perm=[0, 2, 1])
