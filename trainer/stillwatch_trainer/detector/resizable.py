"""Rewriting of a fully convolutional network that was exported for one input size, so that it accepts any size."""

import numpy as np
import onnx
from onnx import helper, numpy_helper, shape_inference

from stillwatch.vision.kernel import Array

_SHUFFLE_PERMUTATION = [0, 2, 1, 3, 4]


def make_resizable(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return a copy of `model` without the constants that fix its input's height and width.

    Exporters write the size into channel shuffles and into each `Resize`. The caller must check that the result runs.
    """
    model = shape_inference.infer_shapes(model, data_prop=True)
    graph = model.graph
    shapes = {
        value.name: [dimension.dim_value for dimension in value.type.tensor_type.shape.dim]
        for value in (*graph.input, *graph.value_info, *graph.output)
    }
    producers = {output: node for node in graph.node for output in node.output}

    def add_constant(name: str, value: Array) -> str:
        graph.initializer.append(numpy_helper.from_array(value, name))
        return name

    for node in graph.node:
        if node.op_type == "Resize" and len(node.input) == 4 and node.input[3]:
            scales = np.divide(shapes[node.output[0]], shapes[node.input[0]]).astype(np.float32)
            node.input[2:] = [add_constant(f"{node.output[0]}/scales", scales)]
        elif first_reshape := _find_shuffle_start(node, producers):
            _, group_count, group_size, _, _ = shapes[first_reshape.output[0]]
            order = np.arange(group_count * group_size, dtype=np.int64).reshape(group_count, group_size).T.ravel()
            inputs = [first_reshape.input[0], add_constant(f"{node.output[0]}/order", order)]
            node.CopyFrom(helper.make_node("Gather", inputs, list(node.output), axis=1))
    _prune_graph(graph)
    del graph.value_info[:]
    for value in (*graph.input, *graph.output):
        for index, dimension in enumerate(value.type.tensor_type.shape.dim):
            dimension.dim_param = f"{value.name}/{index}"
    return model


def _find_shuffle_start(node: onnx.NodeProto, producers: dict[str, onnx.NodeProto]) -> onnx.NodeProto | None:
    """Return the first node of the Reshape, Transpose, Reshape channel shuffle that ends at `node`, if any."""
    transpose = producers.get(node.input[0]) if node.op_type == "Reshape" else None
    if transpose is None or transpose.op_type != "Transpose":
        return None
    if [list(attribute.ints) for attribute in transpose.attribute] != [_SHUFFLE_PERMUTATION]:
        return None
    return producers.get(transpose.input[0])


def _prune_graph(graph: onnx.GraphProto) -> None:
    """Remove the nodes and initializers that no output depends on, and the inputs that are initializers."""
    used_names = {output.name for output in graph.output}
    for index in reversed(range(len(graph.node))):
        if used_names.intersection(graph.node[index].output):
            used_names.update(graph.node[index].input)
        else:
            del graph.node[index]
    constant_names = {initializer.name for initializer in graph.initializer}
    for values, unused_names in ((graph.initializer, constant_names - used_names), (graph.input, constant_names)):
        for index in reversed(range(len(values))):
            if values[index].name in unused_names:
                del values[index]
