"""Tests for `make test-arm`: the device's pinned requirements, and its events under aarch64 emulation."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers.commands import parse_messages, run_stillwatch
from tests.helpers.detectors import get_default_detector
from tests.helpers.devices import run_command
from tests.helpers.everyday import ROOT, needs_cameras

pytestmark = pytest.mark.slow
REPOSITORY_ROOT = Path(__file__).parents[2]
CPUINFO_TEMPLATE = (
    "processor\t: {}\nFeatures\t: fp asimd\nCPU implementer\t: 0x41\nCPU architecture: 8\n"
    "CPU variant\t: 0x4\nCPU part\t: 0xd0b\nCPU revision\t: 1\n\n"
)


def install_requirements(target_directory, python_version, *options):
    """Install the pinned aarch64 wheels for `python_version` into `target_directory`."""
    requirements = [
        line for line in (REPOSITORY_ROOT / "deploy/requirements.txt").read_text().splitlines() if "systemd" not in line
    ]
    platform_options = (
        "--python-version",
        python_version,
        "--python-platform",
        "aarch64-manylinux_2_35",
        "--only-binary",
        ":all:",
    )
    run_command(
        sys.executable,
        "-m",
        "uv",
        "pip",
        "install",
        *platform_options,
        *options,
        "--target",
        target_directory,
        "-r",
        "-",
        input="\n".join(requirements),
    )


@pytest.mark.parametrize("python_version", ["3.10", "3.11", "3.12", "3.13"])
def test_pinned_requirements_resolve_to_wheels(tmp_path, python_version):
    install_requirements(tmp_path, python_version, "--dry-run")


@pytest.mark.skipif(not shutil.which("qemu-aarch64-static"), reason="needs qemu-user-static and mmdebstrap")
@pytest.mark.parametrize("artifact", ["model", pytest.param("detector", marks=needs_cameras)])
def test_host_built_artifact_gives_same_events_on_aarch64(square_directory, tmp_path, artifact):
    root = tmp_path / "root"
    arguments = ("replay", square_directory / "escape.mp4", "--model", square_directory / "model")
    if artifact == "detector":
        arguments = "replay", ROOT / "living-room" / "fence.mp4", "--detector", get_default_detector()
    run_command(
        "mmdebstrap", "--variant=extract", "--arch=arm64", "--include=python3,libstdc++6,libgomp1", "bookworm", root
    )
    # qemu resolves paths under `root` first. onnxruntime crashes on the host's /proc/cpuinfo.
    (root / "proc").mkdir(exist_ok=True)
    (root / "proc/cpuinfo").write_text("".join(CPUINFO_TEMPLATE.format(index) for index in range(os.cpu_count())))
    install_requirements(tmp_path / "packages", "3.11")
    command = [
        "qemu-aarch64-static",
        "-cpu",
        "cortex-a76",
        "-L",
        root,
        root / "usr/bin/python3.11",
        "-m",
        "stillwatch",
        *arguments,
    ]
    environment = {
        "PYTHONPATH": f"{tmp_path / 'packages'}:{REPOSITORY_ROOT / 'edge'}",
        "NUMBA_CACHE_DIR": str(tmp_path),
        "NUMBA_CPU_NAME": "cortex-a76",
        "NUMBA_CPU_FEATURES": "",
    }
    emulated_messages = parse_messages(
        subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    )
    native_messages = parse_messages(run_stillwatch(*arguments))
    assert native_messages
    assert [(message["kind"], message["phase"]) for message in emulated_messages] == [
        (message["kind"], message["phase"]) for message in native_messages
    ]
    assert [message["raised_s"] for message in emulated_messages] == pytest.approx(
        [message["raised_s"] for message in native_messages], abs=0.21
    )
