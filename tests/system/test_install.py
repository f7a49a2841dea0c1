"""Installation from a wheel and from git into a new virtual environment."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers.commands import get_error_message, parse_messages

REPOSITORY_ROOT = Path(__file__).parents[2]


def run_in_directory(directory, *command):
    return subprocess.run(command, cwd=directory, capture_output=True, text=True)


def install_requirement(directory, requirement):
    """Install `requirement` in the virtual environment `directory / "env"`, creating it if necessary."""
    uv_command = sys.executable, "-m", "uv"
    result = run_in_directory(directory, *uv_command, "venv", "--allow-existing", "--python", sys.executable, "env")
    result.check_returncode()
    options = "--python", "env/bin/python", "--constraint", REPOSITORY_ROOT / "constraints.txt"
    result = run_in_directory(directory, *uv_command, "pip", "install", *options, requirement)
    assert result.returncode == 0, result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_installed_package_replays_without_extras_and_fits_with_trainer_extra(square_directory, tmp_path, origin):
    package_url = f"git+{REPOSITORY_ROOT.as_uri()}"
    if origin == "wheel":
        result = run_in_directory(tmp_path, sys.executable, "-m", "build", "--outdir", "dist", REPOSITORY_ROOT)
        result.check_returncode()
        package_url = next(tmp_path.glob("dist/*.whl")).as_uri()
    fit_command = "env/bin/stillwatch-trainer", "fit", square_directory / "ordinary.mp4", "--out", "model"
    replay_command = "env/bin/stillwatch", "replay", square_directory / "escape.mp4", "--model"

    install_requirement(tmp_path, f"stillwatch @ {package_url}")
    assert len(parse_messages(run_in_directory(tmp_path, *replay_command, square_directory / "model"), "anomaly")) == 2
    assert "trainer extra" in get_error_message(run_in_directory(tmp_path, *fit_command))

    install_requirement(tmp_path, f"stillwatch[trainer] @ {package_url}")
    run_in_directory(tmp_path, *fit_command).check_returncode()
    assert len(parse_messages(run_in_directory(tmp_path, *replay_command, "model"), "anomaly")) == 2
