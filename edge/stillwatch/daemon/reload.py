"""Reloading of the site file on SIGHUP. Changes are validated before any is applied."""

import logging
import queue
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from stillwatch.config.site import Broker, Camera, Site, load_site
from stillwatch.errors import StillwatchError, format_error
from stillwatch.model.artifact_format import ArtifactFormat, ManifestT
from stillwatch.model.detector import DETECTOR_FORMAT, load_detector
from stillwatch.model.loader import load_model
from stillwatch.model.manifest import MODEL_FORMAT
from stillwatch.mqtt.link import Link
from stillwatch.vision.settings import WatchSettings

log = logging.getLogger(__name__)

HOT_RELOAD_FIELDS = {*WatchSettings.model_fields, "model", "schedule", "animation"}
"""Camera settings that can change without a reconnection."""


@dataclass(frozen=True)
class SiteChange:
    """A validated site, and its differences from the previous one."""

    site: Site
    changed_cameras: set[str]
    """Names of the new or changed cameras."""
    cameras_to_reconnect: set[str]
    """Subset of `changed_cameras` that needs a new connection."""
    has_broker_changed: bool
    """True if the broker needs a new connection."""
    has_detector_changed: bool
    """True if the detector has changed, in which case all cameras reconnect."""


class _CameraFingerprint(NamedTuple):
    """Values that are compared to detect a change to a camera."""

    connection_settings: object
    all_settings: object


class Reloader:
    """Loader and validator of the site file, triggered by each item in `requests`.

    `run` needs its own thread, since loading a model can exceed the watchdog timeout. Another calls `poll_result`.
    """

    def __init__(self, path: Path, requests: "queue.SimpleQueue[object]") -> None:
        self._path = path
        self._requests = requests
        self._is_closed = False
        self._results: queue.SimpleQueue[SiteChange | str] = queue.SimpleQueue()
        self.site = load_site(path)
        # Unreadable passwords and certificates raise here, since without a broker the error could not be published.
        self._broker_fingerprint = _compute_broker_fingerprint(self.site.mqtt)
        self._camera_fingerprints = _compute_camera_fingerprints(self.site)
        self._detector_fingerprint = _compute_artifact_fingerprint(DETECTOR_FORMAT, self.site.detector)
        self.reload_count = 0
        """Number of reloads applied or rejected."""
        self.last_error: str | None = None
        """Reason why the latest reload was rejected, or None."""

    @property
    def warning(self) -> str | None:
        """Status warning for a rejected reload, or None."""
        if not self.last_error:
            return None
        return f"the old settings still run, as a reload was refused: {self.last_error.rstrip('.')}"

    def run(self) -> None:
        """Queue a `SiteChange` or an error message for each request, until `close` is called."""
        while True:
            request = self._requests.get()
            if self._is_closed:
                if request is not self:
                    # The request is for a later daemon in this process, which shares the queue.
                    self._requests.put(request)
                return
            try:
                self._results.put(self.prepare_change())
            except (StillwatchError, OSError) as error:
                self._results.put(format_error(error))
            except Exception as error:
                # The exception message is omitted, since it may contain a password.
                self._results.put(f"An internal error ({type(error).__name__}) occurred. Please report it.")

    def close(self) -> None:
        """Make `run` return."""
        self._is_closed = True
        self._requests.put(self)

    def poll_result(self, timeout_s: float, apply_change: Callable[[SiteChange], None]) -> None:
        """Wait up to `timeout_s` for a reload, then pass it to `apply_change` or log its error."""
        try:
            result = self._results.get(timeout=timeout_s)
        except queue.Empty:
            return
        if isinstance(result, str):
            log.error("Nothing was reloaded, and the old settings still run. %s", result)
        else:
            apply_change(result)
            log.info("Reloaded. New or changed cameras: %s.", ", ".join(sorted(result.changed_cameras)) or "none")
        self.reload_count += 1
        self.last_error = result if isinstance(result, str) else None

    def prepare_change(self) -> SiteChange:
        """Load the site file, and return its differences from the last valid site. Validate only those."""
        site = load_site(self._path)
        if site.device != self.site.device:
            raise StillwatchError("The device has another name, and so other topics. Restart the daemon to rename it.")
        broker_fingerprint = _compute_broker_fingerprint(site.mqtt)
        if site.web:
            site.web.read_password()
        camera_fingerprints = _compute_camera_fingerprints(site)
        changed_cameras = set()
        cameras_to_reconnect = set()
        for name, fingerprint in camera_fingerprints.items():
            previous_fingerprint = self._camera_fingerprints.get(name)
            if fingerprint != previous_fingerprint:
                changed_cameras.add(name)
            if not previous_fingerprint or fingerprint.connection_settings != previous_fingerprint.connection_settings:
                cameras_to_reconnect.add(name)
        for name in sorted(changed_cameras):
            _validate_camera(name, site.cameras[name])
        detector_fingerprint = _compute_artifact_fingerprint(DETECTOR_FORMAT, site.detector)
        has_detector_changed = detector_fingerprint != self._detector_fingerprint
        if has_detector_changed:
            changed_cameras = set(site.cameras)
            cameras_to_reconnect = set(site.cameras)
            if site.detector:
                load_detector(site.detector)
        change = SiteChange(
            site,
            changed_cameras=changed_cameras,
            cameras_to_reconnect=cameras_to_reconnect,
            has_broker_changed=broker_fingerprint != self._broker_fingerprint,
            has_detector_changed=has_detector_changed,
        )
        self.site = site
        self._broker_fingerprint = broker_fingerprint
        self._camera_fingerprints = camera_fingerprints
        self._detector_fingerprint = detector_fingerprint
        return change


def _validate_camera(name: str, camera: Camera) -> None:
    try:
        camera.resolve_source()
        if camera.model:
            load_model(camera.model)
    except StillwatchError as error:
        raise StillwatchError(f"{name}: {error}") from None


def _compute_broker_fingerprint(broker: Broker) -> object:
    """Return the connection parameters of `broker`, including file contents. Raise if a file is unreadable."""
    Link(broker, "")
    tls_file_contents = [
        path.read_bytes() if path else None for path in (broker.ca_file, broker.cert_file, broker.key_file)
    ]
    credentials = broker.get_credentials(broker.url_parts)
    return broker.url_parts.scheme, broker.address, broker.protocol, credentials, tls_file_contents


def _compute_artifact_fingerprint(artifact_format: ArtifactFormat[ManifestT], directory: Path | None) -> object:
    """Return `directory` with its manifest, which holds every file's checksum, or with None if it is corrupt."""
    if directory is None:
        return None
    try:
        manifest, _ = artifact_format.read(directory)
        return directory, manifest.model_dump_json()
    except (StillwatchError, OSError):
        return directory, None


def _compute_camera_fingerprints(site: Site) -> dict[str, _CameraFingerprint]:
    """Return the fingerprint of each camera in `site`, by name."""
    fingerprints = {}
    for name, camera in site.cameras.items():
        model_fingerprint = _compute_artifact_fingerprint(MODEL_FORMAT, camera.model)
        source = None
        with suppress(StillwatchError):
            source = camera.resolve_source()
        fingerprints[name] = _CameraFingerprint(
            connection_settings=(source, camera.model_dump(exclude=HOT_RELOAD_FIELDS)),
            all_settings=(model_fingerprint, camera.model_dump()),
        )
    return fingerprints
