"""Secrets, site files and footage that users create in a clone are ignored by git."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

REPOSITORY_ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.skipif(
    not (REPOSITORY_ROOT / ".git").exists() or not shutil.which("git"), reason="needs a clone"
)


def find_ignored_paths(paths):
    command = ["git", "check-ignore", "--no-index", "--stdin"]
    return subprocess.run(
        command, cwd=REPOSITORY_ROOT, input="\n".join(paths), capture_output=True, text=True
    ).stdout.split()


def test_files_in_fleet_example_are_ignored():
    example = re.search(r"```yaml\n(devices:.*?)```", (REPOSITORY_ROOT / "docs/deploying.md").read_text(), re.DOTALL)[1]
    paths = [path for device in yaml.safe_load(example)["devices"] for key, path in device.items() if key != "host"]
    assert "keys/barn" in paths
    assert find_ignored_paths(paths) == paths


def test_user_files_are_ignored_under_any_name():
    paths = ["sites/shop.yml", "id_ed25519", "client.key", "yard.avi", "yard.events.csv", "deploy/secrets/mqtt"]
    assert find_ignored_paths(paths) == paths


def test_no_tracked_file_is_ignored():
    tracked_paths = subprocess.check_output(["git", "ls-files"], cwd=REPOSITORY_ROOT, text=True).split()
    assert find_ignored_paths(tracked_paths) == []
