"""Release bundles. Each part is named by a hash of its contents, so that only changed parts are uploaded."""

import hashlib
import io
import json
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Container
from functools import cache
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote

from stillwatch.commands.check import check_model
from stillwatch.config.paths import slugify
from stillwatch.config.site import Site, load_site
from stillwatch.config.web import WebSettings
from stillwatch.errors import StillwatchError
from stillwatch.model.artifact_format import compute_checksum
from stillwatch.model.detector import read_detector_files
from stillwatch.model.manifest import MODEL_FORMAT
from stillwatch.mqtt.tls import create_tls_context
from stillwatch.video.handshake import build_tls_options

DEPLOY_DIRECTORY = Path(__file__).parent
REPOSITORY_ROOT = DEPLOY_DIRECTORY.parent
INSTALL_DIRECTORY = "/opt/stillwatch"
SOURCE_PATHS = ("pyproject.toml", "README.md", "edge", "trainer")
CERTIFICATE_FIELDS = ("ca_file", "cert_file", "key_file")
CREDENTIAL_FIELDS = {"username", "password_file", "parameters_file"}
"""Site fields that are omitted on the device, because their values are inlined in the URLs."""
WEB_PASSWORD_FILENAME = "web_password"
MIN_UNPRIVILEGED_PORT = 1024
"""Lowest port on which the service, which has no capabilities, can listen."""
RUN_SCRIPT_TEMPLATE = """#!/bin/sh
export NUMBA_CACHE_DIR=/var/cache/stillwatch/{app} MALLOC_ARENA_MAX=2
exec "${{0%/*}}/stillwatch" "$@" --site "${{0%/*}}/secrets/site.yaml"
"""
COMMAND_SCRIPT_TEMPLATE = """#!/bin/sh
PYTHONPATH={base}/{app} exec {base}/{env}/bin/python -m stillwatch "$@"
"""
Files = dict[str, bytes]
"""File contents by relative path."""


def _compute_content_name(prefix: str, files: Files) -> str:
    """Return `prefix`, a hyphen, and 12 hexadecimal digits of a hash of `files`."""
    digests = {name: compute_checksum(content) for name, content in files.items()}
    return f"{prefix}-{hashlib.sha256(json.dumps(digests, sort_keys=True).encode()).hexdigest()[:12]}"


def _get_file_mode(name: str, content: bytes) -> int:
    if "/secrets/" in name:
        return 0o600
    return 0o755 if content.startswith(b"#!") else 0o644


@cache
def _read_sources() -> Files:
    paths = [path for name in SOURCE_PATHS for path in [REPOSITORY_ROOT / name, *(REPOSITORY_ROOT / name).rglob("*")]]
    generated_suffixes = ("__pycache__", ".egg-info")
    return {
        str(path.relative_to(REPOSITORY_ROOT)): path.read_bytes()
        for path in paths
        if path.is_file() and not path.parent.name.endswith(generated_suffixes)
    }


@cache
def _build_wheel() -> Files:
    """Build the wheel from a copy of the sources, because setuptools would include stale build artefacts."""
    with tempfile.TemporaryDirectory() as build_directory:
        for name, content in _read_sources().items():
            path = Path(build_directory, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        command = [sys.executable, "-m", "uv", "build", "--wheel"]
        result = subprocess.run(command, cwd=build_directory, capture_output=True, text=True)
        if result.returncode:
            last_error_line = result.stderr.strip().splitlines()[-1]
            raise StillwatchError(f"Cannot build the wheel. Check the network. {last_error_line}")
        return {path.name: path.read_bytes() for path in Path(build_directory).glob("dist/*.whl")}


def _build_web_files(settings: WebSettings) -> Files:
    """Return the web app's password file, if any. Raise `StillwatchError` if the service cannot use `settings`."""
    port = settings.address[1]
    if port < MIN_UNPRIVILEGED_PORT:
        raise StillwatchError(f"web.listen has port {port}, which needs root. Use {MIN_UNPRIVILEGED_PORT} or more.")
    password = settings.read_password()
    return {WEB_PASSWORD_FILENAME: password.encode()} if password else {}


class Release:
    """Code, settings, models and detector for the site file at `site_path`. The constructor validates them."""

    def __init__(self, site_path: Path) -> None:
        site = load_site(site_path)
        self._data_parts: dict[str, Files] = {}
        self._secret_files = self._build_secret_files(site)
        self._device_name = site.device
        self.web_settings = site.web
        self.watchable_camera_count = sum(bool(camera.model or site.detector) for camera in site.cameras.values())
        """Number of cameras that have a model or can use the site's detector."""
        has_rpicam = any(camera.kind == "rpicam" for camera in site.cameras.values())
        self.packages = ["rpicam-apps-lite"] if has_rpicam else []
        """Additional Debian packages that the site requires."""
        self._requirements = {"requirements.txt": (DEPLOY_DIRECTORY / "requirements.txt").read_bytes()}
        app_files = {name: content for name, content in _read_sources().items() if name != "README.md"}
        self.app_name = _compute_content_name("app", app_files)

    def compute_env_name(self, system: str) -> str:
        """Return the virtual environment's name. It depends on `system`, because an OS upgrade replaces Python."""
        return _compute_content_name("env", self._requirements | {"system": system.encode()})

    def compute_name(self, system: str) -> str:
        """Return the name of the release directory on a device that runs `system`."""
        return _compute_content_name("release", self._build_release_files(system))

    def write_bundle(self, output: IO[bytes], system: str, installed_parts: Container[str]) -> None:
        """Write to `output` a tar archive of the requirements and of every part not in `installed_parts`."""
        files = dict(self._requirements)
        if self.app_name not in installed_parts:
            files |= _build_wheel()
        parts = self._data_parts | {self.compute_name(system): self._build_release_files(system)}
        for part_name, part_files in parts.items():
            if part_name not in installed_parts:
                files |= {f"{part_name}/{name}": content for name, content in part_files.items()}
        with tarfile.open(fileobj=output, mode="w") as bundle:
            for name, content in files.items():
                entry = tarfile.TarInfo(name)
                entry.size = len(content)
                entry.mode = _get_file_mode(name, content)
                bundle.addfile(entry, io.BytesIO(content))

    def _build_release_files(self, system: str) -> Files:
        env_name = self.compute_env_name(system)
        command_script = COMMAND_SCRIPT_TEMPLATE.format(base=INSTALL_DIRECTORY, app=self.app_name, env=env_name)
        program_files = {
            **{name: (DEPLOY_DIRECTORY / name).read_bytes() for name in ("stillwatch.service", "device.sh")},
            "run": RUN_SCRIPT_TEMPLATE.format(app=self.app_name).encode(),
            "stillwatch": command_script.encode(),
        }
        return {
            **{f"secrets/{name}": content for name, content in self._secret_files.items()},
            **program_files,
            # Hash of everything that a reload cannot change. Releases with equal hashes switch without a restart.
            "program": _compute_content_name(
                "program", program_files | {"device": self._device_name.encode()}
            ).encode(),
            "parts": "".join(f"{part_name}\n" for part_name in (self.app_name, env_name, *self._data_parts)).encode(),
        }

    def _build_secret_files(self, site: Site) -> Files:
        """Return the device's site file, with inlined passwords, and the secrets that it names. Register data parts."""
        broker = site.mqtt
        create_tls_context(broker)
        username, password = (quote(value, safe="") for value in broker.get_credentials(broker.url_parts))
        mqtt_fields = broker.model_dump(mode="json", exclude_defaults=True, exclude=CREDENTIAL_FIELDS)
        mqtt_fields["url"] = f"{broker.url_parts.scheme}://{username}:{password}@{broker.url_parts.rest}"
        mqtt_fields |= {name: name for name in CERTIFICATE_FIELDS if name in mqtt_fields}
        certificates = {name: path.read_bytes() for name in CERTIFICATE_FIELDS if (path := getattr(broker, name))}
        cameras: dict[str, Any] = {}
        for name, camera in site.cameras.items():
            source = camera.resolve_source()
            if camera.kind == "file" and Path(source).is_file():
                filename = "video" + Path(source).suffix
                source = f"{self._add_data_part({filename: Path(source).read_bytes()})}/{filename}"
            camera_fields = camera.model_dump(mode="json", exclude_defaults=True, exclude=CREDENTIAL_FIELDS)
            camera_fields["source"] = str(source)
            if camera.clips:
                camera_fields["clips"] = camera.clips.model_dump()
            try:
                check_model(camera, has_detector=bool(site.detector))
                build_tls_options(camera)
            except StillwatchError as error:
                raise StillwatchError(f"{name}: {error}") from None
            if camera.ca_file:
                camera_fields["ca_file"] = f"ca_file-{slugify(name)}"
                certificates[camera_fields["ca_file"]] = camera.ca_file.read_bytes()
            if camera.model:
                camera_fields["model"] = self._add_data_part(MODEL_FORMAT.read_raw_files(camera.model))
            cameras[name] = camera_fields
        site_fields = site.model_dump(mode="json", exclude_defaults=True) | {"mqtt": mqtt_fields, "cameras": cameras}
        if site.detector:
            site_fields["detector"] = self._add_data_part(read_detector_files(site.detector))
        if not site.history:
            site_fields["history"] = False
        web_files = _build_web_files(site.web) if site.web else {}
        if web_files:
            site_fields["web"]["password_file"] = WEB_PASSWORD_FILENAME
        return {"site.yaml": json.dumps(site_fields, ensure_ascii=False).encode(), **certificates, **web_files}

    def _add_data_part(self, files: Files) -> str:
        """Register `files` as a data part, and return its directory on the device."""
        part_name = _compute_content_name("data", files)
        self._data_parts[part_name] = files
        return f"{INSTALL_DIRECTORY}/{part_name}"
