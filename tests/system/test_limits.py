"""Rejection of input that far exceeds each documented limit, under memory and CPU resource limits."""

import resource

import cv2
import numpy as np
import pytest

from stillwatch.video.writer import open_video_writer
from tests.helpers.commands import get_error_message, run_stillwatch

MEMORY_LIMIT_BYTES = 1_000_000_000
CPU_LIMIT_S = 20
SITE_YAML = "device: porch\nmqtt: {url: 'mqtt://127.0.0.1:1'}\ncameras:\n  yard:\n    source: a.mp4\n"
ZONE_YAML = "{points: [[0, 0], [1, 0], [1, 1]]}"


def run_with_resource_limits(*arguments, **options):
    """Run a command that must fail under the memory and CPU limits, and return its error message."""

    def set_limits():
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_LIMIT_S, CPU_LIMIT_S))

    return get_error_message(run_stillwatch(*arguments, preexec_fn=set_limits, **options))


def create_oversized_file(path):
    """Create a sparse file of 50 GB at `path`, and return `path`."""
    with path.open("wb") as file:
        file.truncate(50_000_000_000)
    return path


@pytest.mark.parametrize(
    ("extra_yaml", "expected_error"),
    [
        ("".join(f"  c{index}: {{source: a}}\n" for index in range(5000)), "cameras: it may hold at most 32"),
        (
            "    zones:\n" + "".join(f"      z{index}: {ZONE_YAML}\n" for index in range(3000)),
            "zones: it may hold at most 64",
        ),
        ("    zones: {a: {points: [" + "[0, 0], [1, 0], [1, 1]," * 8000 + "]}}", "points: it may hold at most 200"),
        ("    zones: " + "[" * 100_000, "nests over 12"),
    ],
    ids=["cameras", "zones", "points", "depth"],
)
def test_site_exceeding_count_or_depth_limit_is_rejected(tmp_path, extra_yaml, expected_error):
    (tmp_path / "site.yaml").write_text(SITE_YAML + extra_yaml)
    assert expected_error in run_with_resource_limits("check", "--offline", "--site", tmp_path / "site.yaml")


def test_oversized_site_file_is_rejected(tmp_path):
    assert "over 250 kB" in run_with_resource_limits("run", "--site", create_oversized_file(tmp_path / "site.yaml"))


@pytest.mark.parametrize(("option", "expected_error"), [("--labels", "over 10 MB"), ("--boxes", "over 200 MB")])
def test_oversized_label_file_is_rejected(square_directory, tmp_path, option, expected_error):
    labels_path = create_oversized_file(tmp_path / "a.csv")
    arguments = "fit", square_directory / "escape.mp4", "--out", tmp_path / "model", option, labels_path
    assert expected_error in run_with_resource_limits(*arguments, module="stillwatch_trainer")


def test_video_exceeding_maximum_width_is_rejected(square_directory, tmp_path):
    with open_video_writer(tmp_path / "a.mp4", 10) as write_frame:
        write_frame(np.zeros((2000, 12_000, 3), np.uint8), 0)
    error_message = run_with_resource_limits("replay", tmp_path / "a.mp4", "--model", square_directory / "model")
    assert "is 12000x2000" in error_message


def test_small_png_that_decodes_to_oversized_image_is_rejected(square_directory, tmp_path):
    cv2.imwrite(tmp_path / "1.png", np.zeros((20_000, 20_000), np.uint8), [cv2.IMWRITE_PNG_BILEVEL, 1])
    error_message = run_with_resource_limits("replay", tmp_path, "--fps", 10, "--model", square_directory / "model")
    assert "8192 pixels" in error_message
