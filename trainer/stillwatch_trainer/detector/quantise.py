"""Quantisation of DETR's backbone and transformer to 8-bit arithmetic.

Weights take 7 bits (`reduce_range`), since x86 processors without VNNI saturate on 8.
"""

import logging
import tempfile
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import onnx
from onnxruntime import quantization

from stillwatch.vision.kernel import Array, UInt8Array
from stillwatch_trainer.detector.contract import IMAGENET_DEVIATION, IMAGENET_MEAN

CALIBRATION_IMAGE_COUNT = 16
CALIBRATION_SIDE_PX = 256


def quantise_backbone(backbone: onnx.ModelProto) -> onnx.ModelProto:
    """Quantise `backbone` statically, so that activations stay in 8 bits from the first convolution to the last."""
    return _run_quantiser(
        quantization.quantize_static,
        backbone,
        calibration_data_reader=_CalibrationDataReader(),
        quant_format=quantization.QuantFormat.QOperator,
        activation_type=quantization.QuantType.QUInt8,
        # Average the per-image ranges. The global range would waste the 8 bits on outliers.
        extra_options={"CalibMovingAverage": True},
    )


def quantise_transformer(transformer: onnx.ModelProto) -> onnx.ModelProto:
    """Quantise the linear layers dynamically, since the range of their inputs depends on the image's content."""
    return _run_quantiser(quantization.quantize_dynamic, transformer, op_types_to_quantize=["MatMul"])


def _run_quantiser(quantiser: Callable[..., None], model: onnx.ModelProto, **options: object) -> onnx.ModelProto:
    # onnxruntime warns on the root logger about a preprocessing step that these graphs do not need.
    logging.disable(logging.WARNING)
    try:
        with tempfile.TemporaryDirectory() as temporary_directory:
            path = Path(temporary_directory, "quantised.onnx")
            quantiser(
                model, path, per_channel=True, reduce_range=True, weight_type=quantization.QuantType.QInt8, **options
            )
            return onnx.load(path)
    finally:
        logging.disable(logging.NOTSET)


def draw_synthetic_image(rng: np.random.Generator, side_px: int) -> UInt8Array:
    """Return a square image of overlapping, blurred ellipses, whose activations resemble those of a photograph."""
    image = np.full((side_px, side_px, 3), rng.integers(0, 256, 3), np.uint8)
    for radius in np.geomspace(side_px / 2, 3, 60):
        center = rng.uniform(0, side_px, 2)
        axes = radius * rng.uniform(0.3, 2, 2)
        colour = np.clip(rng.uniform(0, 255) + rng.normal(0, 30, 3), 0, 255)
        cv2.ellipse(image, (center.tolist(), axes.tolist(), rng.uniform(0, 180)), colour.tolist(), cv2.FILLED)
    return np.asarray(cv2.GaussianBlur(image, (0, 0), rng.uniform(0.5, 2)), np.uint8)


class _CalibrationDataReader:
    """Source of the images on which each layer's range is measured. It is seeded, so conversions are reproducible."""

    def __init__(self) -> None:
        rng = np.random.default_rng(0)
        self._images = (draw_synthetic_image(rng, CALIBRATION_SIDE_PX) for _ in range(CALIBRATION_IMAGE_COUNT))

    def get_next(self) -> dict[str, Array] | None:
        if (image := next(self._images, None)) is None:
            return None
        pixels = (image.transpose(2, 0, 1) - IMAGENET_MEAN) / IMAGENET_DEVIATION
        return {"pixels": pixels[None].astype(np.float32)}
