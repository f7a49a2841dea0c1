"""Export of scikit-learn estimators to ONNX, verified against the original's output."""

import numpy as np
from skl2onnx import to_onnx
from sklearn.base import BaseEstimator

from stillwatch.errors import StillwatchError
from stillwatch.model.sessions import load_onnx_function
from stillwatch.vision.kernel import Array, Float32Array

IR_VERSION = 8
"""Highest IR version known to load in onnxruntime 1.20, which a deploy installs on JetPack 6."""
OPSETS = {"": 17, "ai.onnx.ml": 3}
RELATIVE_TOLERANCE = 1e-3
"""Maximum error of the export, as a fraction of the largest output. The graph computes in float32."""


def export_estimator(estimator: BaseEstimator, samples: Float32Array, expected: Array) -> bytes:
    """Return `estimator` as an ONNX graph with only its last output, which must give `expected` for `samples`."""
    graph = to_onnx(estimator, samples[:1], target_opset=OPSETS)
    graph.ir_version = IR_VERSION
    graph.graph.name = type(estimator).__name__
    del graph.graph.output[:-1]
    content = bytes(graph.SerializeToString())
    # A two-class SVM outputs its decision value twice, negated in the first column.
    outputs = load_onnx_function(content)(samples).reshape(len(samples), -1)[:, -expected[0].size :]
    max_error = np.abs(outputs.reshape(expected.shape) - expected).max()
    if not max_error <= RELATIVE_TOLERANCE * max(np.abs(expected).max(), 1):
        raise StillwatchError(
            f"The exported {graph.graph.name} differs from the fitted one by {max_error:.2g}. "
            "Install the versions of scikit-learn, skl2onnx and onnxruntime that constraints.txt pins."
        )
    return content
