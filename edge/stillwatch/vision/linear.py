"""Extraction of linear coefficients from ONNX graphs, so that kernels can apply them."""

from collections.abc import Callable

import numpy as np

from stillwatch.vision.kernel import Array, Float32Array


def extract_affine_map(function: Callable[[Float32Array], Array], input_count: int) -> tuple[Array, Array]:
    """Return the matrix (`input_count`, output count) and the offset of the affine `function`.

    They are derived from its outputs for the unit vectors and for the zero vector.
    """
    inputs = np.eye(input_count + 1, input_count, dtype=np.float32)
    outputs = np.asarray(function(inputs), float).reshape(input_count + 1, -1)
    return outputs[:-1] - outputs[-1], outputs[-1]
