"""Format, validation and loading of a detector directory.

Each network's input scaling and output decoding are part of its ONNX graph, so the device depends only on the
interface of `Detector`.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stillwatch.model.artifact_format import ArtifactFormat, ArtifactManifest, Files
from stillwatch.model.sessions import load_large_onnx_function, load_onnx_function
from stillwatch.vision.detection.requests import DetectionRequest, DetectionResponse, OperatingPoint
from stillwatch.vision.kernel import Array, Float32Array, UInt8Array

MANIFEST_FILENAME = "detector.json"
GRAPH_FILENAME = "detector.onnx"
INPUT_NAME = "image"
OUTPUT_NAME = "detections"
CLASS_GROUPS = ("person", "vehicle", "animal", "bag")
"""Class groups, in the order of the confidence columns that follow the box in each output row."""
COLUMN_COUNT = 4 + len(CLASS_GROUPS)
LARGE_GRAPH_BYTES = 10_000_000
"""File size above which working memory is released after each call. For a small graph, that would double the time."""
FORMAT_1_CALLS_PER_S = 1.2
"""Compute budget of a format 1 detector, in square inputs per second."""


class DetectorManifest(OperatingPoint, ArtifactManifest):
    """Contents of `detector.json`."""

    source: str
    """Name of the network on the hub, or of its local directory or file."""
    revision: str
    """Commit on the hub, or SHA-256 of the local weights."""
    licence: str | None
    """Licence from the model card, or None for a standalone ONNX file."""


def _add_input_range_and_budget(fields: dict[str, Any], _files: Files) -> None:
    """Migrate `fields` from format 1, whose graphs (DETR, or YOLOX of fixed size) have one usable input size."""
    side_px = fields.get("side_px")
    if isinstance(side_px, int):
        fields["min_side_px"] = side_px
        # Format 1 upscaled the full image by 25%. Only DETR, identified by its bias, benefits from that.
        fields["side_px"] = side_px * 5 // 4 if fields.get("bias_px") else side_px
        fields["budget_px_s"] = FORMAT_1_CALLS_PER_S * side_px**2


DETECTOR_FORMAT = ArtifactFormat(
    artifact_name="detector",
    command="stillwatch-trainer detector",
    schema=DetectorManifest,
    migrations=[_add_input_range_and_budget],
)


class Detector:
    """Loaded detector. Inference runs on the calling thread only, and releases the GIL."""

    def __init__(self, manifest: DetectorManifest, graph: Callable[[Array], Array]) -> None:
        self.manifest = manifest
        self.call_count = 0
        self._graph = graph

    def __call__(self, bgr: UInt8Array) -> Float32Array:
        """Return the (N, 8) detections in `bgr`, a uint8 (height, width, 3) image of any size.

        Each row is a box (left, top, right, bottom) in fractions of the image, followed by a confidence from 0 to 1 for
        each of `CLASS_GROUPS`. Neither a confidence threshold nor non-maximum suppression is applied.
        """
        return self._graph(bgr)

    def exchange(self, requests: Sequence[DetectionRequest]) -> list[DetectionResponse]:
        """Return the responses to `requests` synchronously, so that a replay is deterministic."""
        self.call_count += len(requests)
        return [DetectionResponse(request, self(request.render_input())) for request in requests]


def load_detector(directory: Path) -> Detector:
    """Validate `directory`, load its graph, and check the output of one test inference."""
    manifest = DETECTOR_FORMAT.read(directory)[0]
    if GRAPH_FILENAME not in manifest.checksums:
        raise DETECTOR_FORMAT.build_corruption_error(directory, f"{GRAPH_FILENAME} has no checksum")
    graph_path = directory / GRAPH_FILENAME
    try:
        is_large = graph_path.stat().st_size > LARGE_GRAPH_BYTES
        load_graph = load_large_onnx_function if is_large else load_onnx_function
        detector = Detector(manifest, load_graph(graph_path))
        rows = detector(np.zeros((32, 32, 3), np.uint8))
    except Exception as error:  # onnxruntime's exceptions have no common base class.
        raise DETECTOR_FORMAT.build_corruption_error(directory, f"onnxruntime cannot run {GRAPH_FILENAME}") from error
    if rows.dtype != np.float32 or rows.shape[1:] != (COLUMN_COUNT,) or not np.isfinite(rows).all():
        cause = f"{GRAPH_FILENAME} does not return rows of {COLUMN_COUNT} finite float32 values"
        raise DETECTOR_FORMAT.build_corruption_error(directory, cause)
    return detector


def read_detector_files(directory: Path) -> Files:
    """Return the files in `directory` by name, with checksums verified. No ONNX session is opened."""
    return DETECTOR_FORMAT.read_raw_files(directory)
