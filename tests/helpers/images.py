"""The container image, built and run with buildah, which needs neither a Docker engine nor a registry."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.helpers.devices import SHARED_PATHS, run_command

REPOSITORY_ROOT = Path(__file__).parents[2]
BASE_IMAGE = "localhost/stillwatch-test-base"
IMAGE = "localhost/stillwatch-test"
PYTHON_PREFIX = "/usr/local/python"
needs_buildah = pytest.mark.skipif(
    os.geteuid() or not all(map(shutil.which, ("buildah", "mmdebstrap", "micromamba"))),
    reason="needs root, buildah, mmdebstrap and micromamba",
)


def run_buildah(*arguments):
    return run_command("buildah", *arguments).strip()


def build_base_image():
    """Build a substitute for python:3.14-slim from minimal Debian and conda-forge's Python, unless it exists."""
    if subprocess.run(["buildah", "inspect", "--type=image", BASE_IMAGE], capture_output=True).returncode == 0:
        return
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory, "root")
        run_command("mmdebstrap", "--variant=minbase", "--include=ca-certificates,netbase,tzdata", "bookworm", root)
        for path in filter(os.path.exists, SHARED_PATHS):
            run_command("cp", "-rLT", "--remove-destination", path, f"{root}{path}")
        run_command("chroot", root, "update-ca-certificates")
        options = ["--prefix", f"{root}{PYTHON_PREFIX}", "--relocate-prefix", PYTHON_PREFIX, "--channel", "conda-forge"]
        run_command("micromamba", "create", "--yes", "--always-copy", *options, "python=3.14", "pip")
        container = run_buildah("from", "scratch")
        run_buildah("add", container, root, "/")
    run_buildah("config", f"--env=PATH={PYTHON_PREFIX}/bin:/usr/sbin:/usr/bin:/sbin:/bin", container)
    run_buildah("commit", "--rm", container, BASE_IMAGE)


def build_image(name=IMAGE, build_arguments=()):
    """Build the Dockerfile as `name`, reusing cached layers, and return `name`."""
    build_base_image()
    options = [f"--build-arg={argument}" for argument in (f"BASE_IMAGE={BASE_IMAGE}", *build_arguments)]
    # The OCI format has no field for HEALTHCHECK.
    options += ["--format=docker", "--isolation=chroot", "--layers", "--pull-never", f"--tag={name}"]
    run_buildah("build", *options, REPOSITORY_ROOT)
    return name


class Container:
    """A new container of `image` on the host's network. `volumes` maps each path in it to a path on the host."""

    def __init__(self, image, volumes, environment):
        self.config = json.loads(run_buildah("inspect", "--type=image", image))["Docker"]["config"]
        self._image = image
        self._options = ["--isolation=chroot"]
        self._options += [f"--volume={source}:{target}" for target, source in volumes.items()]
        self._options += [f"--env={name}={value}" for name, value in environment.items()]

    def __enter__(self):
        self._name = run_buildah("from", "--pull-never", self._image)
        # buildah 1.28 chooses at random between a declared VOLUME and a bind mount at the same path.
        run_buildah("config", *(f"--volume={path}-" for path in self.config["Volumes"]), self._name)
        return self

    def __exit__(self, *_):
        run_buildah("rm", self._name)

    def build_command(self, *arguments):
        """Return the host's command that runs `arguments`, or else the image's CMD, in the container."""
        return ["buildah", "run", *self._options, self._name, "--", *(arguments or self.config["Cmd"])]

    def is_healthy(self):
        _, *arguments = self.config["Healthcheck"]["Test"]
        return subprocess.run(self.build_command(*arguments), capture_output=True).returncode == 0
