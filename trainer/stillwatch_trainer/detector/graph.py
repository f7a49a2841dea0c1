"""A minimal ONNX graph builder, with one call per operator."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import compose, helper, numpy_helper

OPSET = 17
"""Lowest opset with LayerNormalization. Its IR version is 8, which every supported onnxruntime loads."""

Tensor = str
"""Name of a value in a graph."""


class Graph:
    """A graph under construction. Use only operators with the same signature in `OPSET` and all later opsets."""

    def __init__(self) -> None:
        self._graph = onnx.GraphProto(name="detector")
        self._opsets = {"": OPSET}

    def add_input(self, name: str, dtype: int, shape: Sequence[int | str]) -> Tensor:
        """Declare an input of the `TensorProto` type `dtype`. Strings in `shape` name dynamic dimensions."""
        self._graph.input.append(helper.make_tensor_value_info(name, dtype, shape))
        return name

    def add_op(self, op_type: str, *inputs: Tensor | ArrayLike, **attributes: Any) -> Tensor:
        """Add an operator, and return its output. Numeric `inputs` become float32 or int64 constants."""
        input_names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        output = f"{op_type}_{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(op_type, input_names, [output], output, **attributes))
        return output

    def embed_model(self, model: onnx.ModelProto, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Add `model`, of `OPSET` or later, as a subgraph fed by `inputs`. Return its outputs by original name."""
        prefix = f"model_{len(self._graph.node)}/"
        subgraph = compose.add_prefix(model, prefix).graph
        for name, tensor in inputs.items():
            self._graph.node.append(helper.make_node("Identity", [tensor], [prefix + name]))
        self._graph.node.extend(subgraph.node)
        self._graph.initializer.extend(subgraph.initializer)
        self._opsets |= {entry.domain: entry.version for entry in model.opset_import}
        return {output.name: prefix + output.name for output in model.graph.output}

    def build_model(self, name: str, output: Tensor, shape: Sequence[int | str]) -> onnx.ModelProto:
        """Declare `output` as the only output, float32 and named `name`, and return the complete model."""
        self._graph.node.append(helper.make_node("Identity", [output], [name], name))
        self._graph.output.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
        opsets = [helper.make_opsetid(domain, version) for domain, version in self._opsets.items()]
        return helper.make_model(
            self._graph, opset_imports=opsets, ir_version=helper.find_min_ir_version_for(opsets[:1])
        )

    def _add_constant(self, value: ArrayLike) -> Tensor:
        array = np.asarray(value)
        name = f"constant_{len(self._graph.initializer)}"
        dtype = np.int64 if array.dtype.kind == "i" else np.float32
        self._graph.initializer.append(numpy_helper.from_array(array.astype(dtype), name))
        return name
