import os
import subprocess
import sys
from importlib.metadata import version

import pytest


def test_name_outside_the_stdout_encoding_is_escaped(tmp_path):
    site = tmp_path / "site.yaml"
    site.write_text("{device: porch, mqtt: {url: 'mqtt://127.0.0.1'}, cameras: {entrée: {source: a.mp4}}}", "utf-8")
    command = [sys.executable, "-m", "stillwatch", "check", "--offline", "--site", site]
    assert b"entr\\xe9e" in subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})


@pytest.mark.parametrize("module", ["stillwatch", "stillwatch_trainer"])
def test_both_commands_print_their_version(module):
    output = subprocess.check_output([sys.executable, "-m", module, "--version"], text=True)
    assert output == f"stillwatch {version('stillwatch')}\n"
