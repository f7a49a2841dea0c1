"""Preprocessing and postprocessing nodes that are common to all detector graphs.

Preprocessing converts the device's image to a network's input. Postprocessing converts its output to detection rows.
"""

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import TensorProto

from stillwatch.model.detector import CLASS_GROUPS, COLUMN_COUNT, INPUT_NAME, OUTPUT_NAME
from stillwatch.vision.geometry import Size
from stillwatch.vision.kernel import Array
from stillwatch_trainer.detector.graph import Graph, Tensor

COCO_CLASSES_BY_GROUP = {
    "person": {"person": (1, 0)},
    "vehicle": {"car": (3, 2), "motorcycle": (4, 3), "bus": (6, 5), "truck": (8, 7)},
    "animal": {
        "bird": (16, 14),
        "cat": (17, 15),
        "dog": (18, 16),
        "horse": (19, 17),
        "sheep": (20, 18),
        "cow": (21, 19),
        "elephant": (22, 20),
        "bear": (23, 21),
        "zebra": (24, 22),
        "giraffe": (25, 23),
    },
    "bag": {"backpack": (27, 24), "handbag": (31, 26), "suitcase": (33, 28)},
}
"""Classes of each group, as name: (id among COCO's 91 category ids, index among the 80 classes in use)."""
COCO_91_CLASS_NAMES = {ids[0]: name for classes in COCO_CLASSES_BY_GROUP.values() for name, ids in classes.items()}
COCO_80_CLASS_NAMES = {ids[1]: name for classes in COCO_CLASSES_BY_GROUP.values() for name, ids in classes.items()}
IMAGENET_MEAN = np.array([0.485, 0.456, 0.406]).reshape(3, 1, 1) * 255
IMAGENET_DEVIATION = np.array([0.229, 0.224, 0.225]).reshape(3, 1, 1) * 255
PADDING_GREY = 114.0
"""Grey level of the padding, as in YOLOX's training.

It is also close to ImageNet's mean, with which DETR's batches were padded.
"""


def build_membership_matrix(class_names: Mapping[int, str], class_count: int) -> Array:
    """Return a boolean (`class_count`, groups) matrix that is True where the class belongs to the group."""
    names = [class_names.get(index, "").lower() for index in range(class_count)]
    return np.array([[name in COCO_CLASSES_BY_GROUP[group] for group in CLASS_GROUPS] for name in names])


def add_image_input(graph: Graph, size: Size | None = None) -> tuple[Tensor, Tensor | None]:
    """Declare the input, and return it as float32 (1, 3, height, width) in BGR from 0 to 255.

    With a fixed `size`, the image is letterboxed: downscaled if it is larger, and padded at the right and the bottom.
    The second tensor is then its extent: the width and height that it occupies, in fractions of `size`.
    """
    add_op = graph.add_op
    image = graph.add_input(INPUT_NAME, TensorProto.UINT8, ["height", "width", 3])
    planes = add_op("Cast", add_op("Unsqueeze", add_op("Transpose", image, perm=[2, 0, 1]), [0]), to=TensorProto.FLOAT)
    if size is None:
        return planes, None
    target_shape = np.array(size[::-1], float)
    image_shape = add_op("Cast", add_op("Shape", image, end=2), to=TensorProto.FLOAT)
    ratios = add_op("Div", target_shape, image_shape)
    scale = add_op("Min", add_op("Gather", ratios, 0), add_op("Gather", ratios, 1), 1.0)
    scaled_shape = add_op("Max", add_op("Round", add_op("Mul", image_shape, scale)), 1.0)
    shape = add_op("Concat", [1, 3], add_op("Cast", scaled_shape, to=TensorProto.INT64), axis=0)
    planes = add_op("Resize", planes, "", "", shape, mode="linear")
    padding = add_op("Concat", [0, 0, 0, 0], add_op("Sub", [1, 3, *size[::-1]], shape), axis=0)
    planes = add_op("Pad", planes, padding, PADDING_GREY)
    extent = add_op("Gather", add_op("Div", scaled_shape, target_shape), [1, 0])
    return planes, extent


def add_imagenet_normalisation(graph: Graph, planes: Tensor) -> Tensor:
    """Return the BGR `planes` in DETR's input format: RGB, standardised by ImageNet's statistics."""
    rgb = graph.add_op("Gather", planes, [2, 1, 0], axis=1)
    return graph.add_op("Mul", graph.add_op("Sub", rgb, IMAGENET_MEAN), 1 / IMAGENET_DEVIATION)


def add_softmax_confidences(graph: Graph, logits: Tensor, membership: Array) -> Tensor:
    """Return each group's probability, which is the sum over its classes.

    Softmax classes are mutually exclusive, so the probabilities of `cat` and `dog` both contribute to `animal`.
    """
    return graph.add_op("MatMul", graph.add_op("Softmax", logits, axis=-1), membership)


def build_detector_graph(
    graph: Graph, boxes_cxcywh: Tensor, confidences: Tensor, extent: Tensor | None
) -> onnx.ModelProto:
    """Declare the output rows, and return the complete graph.

    `boxes_cxcywh` holds centres and sizes in fractions of the network's input. `extent` is from `add_image_input`.
    """
    cxcywh_to_xyxy = np.array([[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]])
    boxes_xyxy = graph.add_op("MatMul", boxes_cxcywh, cxcywh_to_xyxy)
    if extent:
        boxes_xyxy = graph.add_op("Div", boxes_xyxy, graph.add_op("Tile", extent, [2]))
    rows = graph.add_op("Reshape", graph.add_op("Concat", boxes_xyxy, confidences, axis=-1), [-1, COLUMN_COUNT])
    return graph.build_model(OUTPUT_NAME, graph.add_op("Clip", rows, 0.0, 1.0), ["rows", COLUMN_COUNT])
