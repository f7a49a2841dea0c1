"""Actions behind the make targets. Each runs on one device and returns the result text to print."""

import io
import ipaddress
import re
import tarfile
import tempfile
import uuid
from collections.abc import Callable
from pathlib import Path

from deploy.fleet import HOST_PATTERN, Target
from deploy.release import Release
from deploy.remote import open_session
from stillwatch.commands.record import hash_privacy_masks
from stillwatch.config.atomic import write_atomically
from stillwatch.config.site import select_camera
from stillwatch.config.web import WebSettings
from stillwatch.errors import StillwatchError

Variables = dict[str, str]
Action = Callable[[Target, Variables], str]
TRUE_VALUES = ("1", "yes", "true")


def deploy_release(target: Target, variables: Variables) -> str:
    """Upload and activate the release for `target.site`, unless the device is already running it."""
    if not target.site:
        raise StillwatchError("No site file is specified. Set SITE=site.yaml, or `site` in the fleet file.")
    release = Release(target.site)
    with open_session(target) as session:
        system = session.detect_system()
        release_name = release.compute_name(system)
        inventory = dict(line.partition("=")[::2] for line in session.run_step("inventory"))
        if (inventory["current"], inventory["active"]) == (release_name, "active"):
            return f"unchanged, {session.run_step('status')[-1]}"
        print(f"{target.host}: installing {release_name}. The first time takes some minutes.", flush=True)
        bundle = io.BytesIO()
        release.write_bundle(bundle, system, installed_parts=inventory)
        session.upload_file(bundle, "bundle.tar")
        session.run_step("prepare", release_name, release.compute_env_name(system), release.app_name, *release.packages)
        health_requirement = "force" if variables.get("FORCE") in TRUE_VALUES else str(release.watchable_camera_count)
        status_line = session.run_step("switch", release_name, health_requirement)[-1]
        return f"deployed, {release_name}: {status_line}{_describe_web_address(release.web_settings, target)}"


def _describe_web_address(settings: WebSettings | None, target: Target) -> str:
    """Return a line, with a leading newline, that says where the web app is, or "" if it is off."""
    if not settings:
        return ""
    ip_address, port = settings.address
    if not settings.url and ipaddress.ip_address(ip_address).is_loopback:
        return f"\nThe web app is on port {port} of the device's loopback. Set web.password_file to open it to others."
    address = HOST_PATTERN.fullmatch(target.host)
    assert address
    url = settings.url or f"http://{address['name']}:{port}"
    return f"\nThe web app is at {url}"


def _make_step_action(step: str) -> Action:
    """Return an action that runs `step` of device.sh and returns its output."""

    def run_action(target: Target, _: Variables) -> str:
        with open_session(target) as session:
            lines = session.run_step(step)
            session.remove_uploads(should_remove_all=step == "undeploy")
            return "\n".join(lines)

    return run_action


def _sanitise_filename(text: str) -> str:
    return re.sub(r"[^\w@.-]", "_", text)


def _build_privacy_options(site_path: Path | None, camera_name: str | None) -> list[str]:
    """Return `record` options that make the device fail unless its privacy masks match those in `site_path`."""
    selection = select_camera(site_path, camera_name) if site_path else None
    if not selection:
        return []
    site, selected_name = selection
    camera = site.cameras[selected_name]
    if not camera.privacy:
        return []
    return [f"--privacy-digest={hash_privacy_masks(camera)}"]


def record_footage(target: Target, variables: Variables) -> str:
    """Record CAMERA on the device, and download the recording to OUT."""
    if "FLEET" in variables:
        raise StillwatchError("Record from one device at a time. Set HOST instead of FLEET.")
    default_filename = f"{_sanitise_filename(variables.get('CAMERA', 'footage'))}.mkv"
    output_path = Path(variables.get("OUT", default_filename)).expanduser()
    if output_path.exists():
        raise StillwatchError(f"{output_path} exists. Set OUT to another path.")
    options = [f"--{key.lower()}={variables[key]}" for key in ("CAMERA", "MINUTES") if key in variables]
    options += _build_privacy_options(target.site, variables.get("CAMERA"))
    if variables.get("CONFIRM_VIEW") in TRUE_VALUES:
        options.append("--confirm-view")
    if variables.get("ACTIVE") in TRUE_VALUES:
        options.append("--active")
    remote_filename = _sanitise_filename(f"{uuid.uuid4().hex[:8]}-{output_path.name}")
    with write_atomically(output_path) as temporary_path, open_session(target) as session:
        print(f"{target.host}: recording. If the connection is lost, make fetch downloads the footage.", flush=True)
        lines = session.run_step("record", remote_filename, *options)
        session.download_output(temporary_path, "send", remote_filename)
        session.run_step("discard", remote_filename)
    if errors := [line.removeprefix("error: ") for line in lines if line.startswith("error: ")]:
        raise StillwatchError(f"The recording ended early, and is in {output_path}. {errors[-1]}")
    return f"wrote {output_path}"


def confirm_view(target: Target, variables: Variables) -> str:
    """Accept the current view of CAMERA as its reference view."""
    if "FLEET" in variables:
        raise StillwatchError("Confirm one camera at a time. Set HOST instead of FLEET.")
    options = [f"--camera={variables['CAMERA']}"] if "CAMERA" in variables else []
    with open_session(target) as session:
        return session.run_step("confirm_view", *options)[-1]


def fetch_clips(target: Target, variables: Variables) -> str:
    """Download the device's clips to a subdirectory of OUT that is named after the host."""
    hostname = target.host.rpartition("@")[2]
    output_directory = Path(variables.get("OUT", "out/clips"), _sanitise_filename(hostname)).expanduser()
    with open_session(target) as session, tempfile.NamedTemporaryFile() as archive_file:
        session.download_output(Path(archive_file.name), "fetch")
        with tarfile.open(archive_file.name) as archive:
            archive.extractall(output_directory, filter="data")
            return f"{sum(entry.isfile() for entry in archive)} clips in {output_directory}"


def refit_camera(target: Target, variables: Variables) -> str:
    """Record CAMERA on the device, fit its model on the workstation, and deploy the result."""
    if "FLEET" in variables:
        raise StillwatchError("Refit one camera at a time. Set HOST instead of FLEET.")
    # Imported lazily, because only this action requires the trainer extra.
    from deploy.refit import RefitJob

    job = RefitJob(target.site or Path("site.yaml").absolute(), variables.get("CAMERA"))
    target = target.model_copy(update={"site": job.site_path})
    with tempfile.TemporaryDirectory() as temporary_directory:
        # Downloaded first, so that an unreadable history is reported before the recording.
        verdicts_path = Path(temporary_directory, "verdicts.json")
        with open_session(target) as session:
            session.download_output(verdicts_path, "verdicts", f"--camera={job.camera_name}")
        if not verdicts_path.stat().st_size:
            print(f"{target.host}: the deployed release has no history, so there are no verdicts.", flush=True)
            verdicts_path.write_text("[]")
        record_footage(target, variables | {"CAMERA": job.camera_name, "OUT": str(job.recording_path)})
        job.fit_model(verdicts_path)
    return deploy_release(target, variables)


ACTIONS: dict[str, Action] = {
    "deploy": deploy_release,
    "record": record_footage,
    "fetch": fetch_clips,
    "refit": refit_camera,
    "confirm-view": confirm_view,
    **{step: _make_step_action(step) for step in ("status", "logs", "rollback", "undeploy")},
}
"""Actions by make target."""
