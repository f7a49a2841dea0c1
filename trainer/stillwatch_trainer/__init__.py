"""Workstation tools of stillwatch: fitting a model to one camera, and evaluating the result."""

# This import disables onnxruntime's telemetry, so it must precede any import of onnxruntime, such as skl2onnx's.
import stillwatch  # noqa: F401
