"""Built-in weights of the HOG-SVM, which `make weights` fits on the synthetic scenes."""

from functools import cache
from pathlib import Path

import numpy as np

from stillwatch.vision.kernel import Float32Array

BUILTIN_SVM_PATH = Path(__file__).with_name("builtin_svm.txt")
"""Text file with one row of weights per HOG cell, followed by the bias."""


@cache
def load_builtin_svm() -> tuple[Float32Array, float]:
    """Return the weights and the bias of the HOG-SVM for a camera without a model."""
    values = np.array(BUILTIN_SVM_PATH.read_text("ascii").split(), np.float32)
    return values[:-1], float(values[-1])
