import json
import subprocess
import sys

import numpy as np
import pytest
from onnx import TensorProto, helper

from stillwatch.errors import StillwatchError
from stillwatch.model.detector import (
    DETECTOR_FORMAT,
    GRAPH_FILENAME,
    MANIFEST_FILENAME,
    load_detector,
    read_detector_files,
)
from tests.helpers.detectors import get_default_detector, make_tiny_detector, save_graph

PRINT_RSS_GROWTH_SCRIPT = """
import sys, numpy, onnxruntime, pathlib, psutil
from stillwatch.model.detector import load_detector
initial_rss = psutil.Process().memory_info().rss
detector = load_detector(pathlib.Path(sys.argv[1]))
crop_sizes = numpy.random.default_rng(0).integers(32, 400, (20, 2))
for height, width in [*crop_sizes, (750, 1333), (700, 650), (1100, 900), (480, 640), (256, 256)]:
    detector(numpy.zeros((height, width, 3), numpy.uint8))
    print((psutil.Process().memory_info().rss - initial_rss) / 1e6)
"""


@pytest.fixture
def directory(tmp_path):
    return make_tiny_detector(tmp_path / "detector")


def test_non_contiguous_crop_gives_the_same_detections_as_its_copy(directory):
    detector = load_detector(directory)
    crop = np.zeros((90, 90, 3), np.uint8)[10:50, 70:20:-1]
    assert detector(crop).dtype == np.float32
    assert np.array_equal(detector(crop), detector(crop.copy()))


def test_read_detector_files_returns_only_the_artifact_files_unmodified(directory):
    expected_files = {path.name: path.read_bytes() for path in directory.iterdir()}
    (directory / ".DS_Store").touch()
    assert read_detector_files(directory) == expected_files


def edit_manifest(directory, **changes):
    path = directory / MANIFEST_FILENAME
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("read_directory", [load_detector, read_detector_files])
@pytest.mark.parametrize(
    ("corrupt_directory", "cause"),
    [
        (lambda directory: (directory / MANIFEST_FILENAME).unlink(), "No detector in"),
        (lambda directory: (directory / MANIFEST_FILENAME).write_text("{"), "not valid JSON"),
        (lambda directory: edit_manifest(directory, threshold=0.1), "detector.json does not match its checksum"),
        (lambda directory: edit_manifest(directory, format=3), "Upgrade stillwatch"),
        (lambda directory: (directory / GRAPH_FILENAME).unlink(), "detector.onnx is missing"),
        (
            lambda directory: (directory / GRAPH_FILENAME).write_bytes(b"\x08"),
            "detector.onnx does not match its checksum",
        ),
    ],
)
def test_error_names_the_cause_of_corruption(directory, read_directory, corrupt_directory, cause):
    corrupt_directory(directory)
    with pytest.raises(StillwatchError, match=cause):
        read_directory(directory)


def test_graph_with_an_invalid_interface_or_no_checksum_is_rejected(directory, tmp_path):
    cast_node = helper.make_node("Cast", ["image"], ["detections"], to=TensorProto.FLOAT)
    inputs = {"image": (TensorProto.UINT8, ["h", "w", 3])}
    invalid_graph_path = save_graph(tmp_path / "invalid", [cast_node], inputs, ["detections"], {})
    manifest = load_detector(directory).manifest
    files_by_cause = {
        "does not return rows": {GRAPH_FILENAME: invalid_graph_path.read_bytes()},
        "cannot run": {GRAPH_FILENAME: b"junk"},
        "has no checksum": {},
    }
    for cause, files in files_by_cause.items():
        DETECTOR_FORMAT.write(tmp_path / cause, manifest, files)
        with pytest.raises(StillwatchError, match=f"damaged: .*{cause}"):
            load_detector(tmp_path / cause)


@pytest.mark.slow
def test_default_detector_adds_at_most_130_mb_rss_after_inputs_of_many_sizes():
    command = [sys.executable, "-c", PRINT_RSS_GROWTH_SCRIPT, get_default_detector()]
    result = subprocess.run(command, capture_output=True, check=True)
    assert max(map(float, result.stdout.split())) <= 130
