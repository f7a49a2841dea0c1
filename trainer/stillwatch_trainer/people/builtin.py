"""`make weights`: fits the HOG-SVM's built-in weights on a synthetic scene, and writes them to the package."""

import tempfile
from pathlib import Path

from stillwatch.model.builtin_svm import BUILTIN_SVM_PATH
from stillwatch.model.manifest import PEOPLE_SVM_FILENAME
from stillwatch.model.sessions import load_onnx_function
from stillwatch.vision.detection.hog import CHANNEL_COUNT
from stillwatch.vision.detection.hog_svm import extract_linear_weights
from stillwatch.vision.kernel import Float32Array
from stillwatch_trainer.fit import fit_model
from stillwatch_trainer.synthetic.crowds import create_milling_crowd
from stillwatch_trainer.synthetic.scene import Scene


def fit_builtin_svm() -> tuple[Float32Array, float]:
    """Return the weights and bias of the person detector that `fit_model` fits to the demo's scene."""
    with tempfile.TemporaryDirectory() as directory:
        clip_path = Scene(40, create_milling_crowd(6, 40, seed=1)).save(Path(directory, "ordinary.mp4"))
        fit_model([clip_path], Path(directory, "model"))
        return extract_linear_weights(load_onnx_function(Path(directory, "model", PEOPLE_SVM_FILENAME).read_bytes()))


def write_builtin_svm() -> None:
    """Fit the weights, and replace the file that `load_builtin_svm` reads."""
    weights, bias = fit_builtin_svm()
    lines = [" ".join(f"{weight:.4f}" for weight in cell) for cell in weights.reshape(-1, CHANNEL_COUNT)]
    BUILTIN_SVM_PATH.write_text("\n".join([*lines, f"{bias:.4f}\n"]), "ascii")


if __name__ == "__main__":
    write_builtin_svm()
