"""Release bundles, target validation and system checks."""

import io
import json
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from deploy.fleet import load_targets
from deploy.release import Release
from stillwatch.config.site import load_site
from stillwatch.errors import StillwatchError
from tests.helpers.commands import write_site
from tests.helpers.detectors import make_tiny_detector

REPOSITORY_ROOT = Path(__file__).parents[2]


def build_bundle(release, installed_parts=()):
    """Return the bundle of `release` as an open tar archive. The wheel is omitted."""
    buffer = io.BytesIO()
    release.write_bundle(buffer, "debian", {release.app_name, *installed_parts})
    return tarfile.open(fileobj=io.BytesIO(buffer.getvalue()))


def test_deployed_site_has_same_settings_and_passwords(tmp_path):
    (tmp_path / "secret").write_text("p@ss/ #%\n")
    credentials = {"username": "me", "password_file": "secret"}
    camera = {
        "source": "rtsp://camera.lan/a",
        "clips": True,
        "zones": {"Tür 🚪": {"points": [[0, 0], [1, 0], [1, 1]], "allowed": "up"}},
    }
    site_path = write_site(
        tmp_path,
        "mqtt://broker.lan",
        credentials,
        no=camera | credentials,
        pi={"source": "rpicam", "kinds": {"anomaly": {"alert": False}}},
    )
    with pytest.raises(StillwatchError, match=r"no: .* can never happen"):
        Release(site_path)

    detector_directory = make_tiny_detector(tmp_path / "d")
    site_path.write_text(site_path.read_text().replace("anomaly", "person_fell") + f"detector: {detector_directory}")
    release = Release(site_path)
    with build_bundle(release) as bundle:
        entry = bundle.getmember(f"{release.compute_name('debian')}/secrets/site.yaml")
        (tmp_path / "deployed.yaml").write_bytes(bundle.extractfile(entry).read())
    deployed_site = load_site(tmp_path / "deployed.yaml")
    local_site = load_site(site_path)
    assert entry.mode == 0o600
    assert deployed_site.mqtt.get_credentials(deployed_site.mqtt.url_parts) == ("me", "p@ss/ #%")
    assert deployed_site.cameras["no"].resolve_source() == local_site.cameras["no"].resolve_source()
    assert deployed_site.cameras["no"].zones == local_site.cameras["no"].zones
    assert deployed_site.cameras["no"].clips == local_site.cameras["no"].clips
    assert deployed_site.cameras["pi"] == local_site.cameras["pi"]


def extract_site(site_path, directory):
    """Return the site that a device would load after a deploy of `site_path`, and its secrets' modes by filename."""
    with build_bundle(Release(site_path)) as bundle:
        entries = [entry for entry in bundle if "/secrets/" in entry.name]
        bundle.extractall(directory, entries, filter="data")
    return load_site(next(directory.rglob("site.yaml"))), {Path(entry.name).name: entry.mode for entry in entries}


def test_web_password_is_deployed_as_secret_and_invalid_web_settings_are_rejected(tmp_path):
    site_path = write_site(tmp_path, "mqtt://broker.lan", yard={"source": "rtsp://camera.lan/a"})
    base_text = site_path.read_text()
    site_path.write_text(base_text + "web: {password_file: secret}")
    with pytest.raises(StillwatchError, match="missing or unreadable"):
        Release(site_path)
    (tmp_path / "secret").write_text("open s\u00e9same\n")
    site, modes = extract_site(site_path, tmp_path / "device")
    (tmp_path / "secret").unlink()
    assert (site.web.read_password(), site.web.address) == ("open s\u00e9same", ("0.0.0.0", 8099))
    assert modes == {"site.yaml": 0o600, "web_password": 0o600}
    site_path.write_text(base_text + "web: {listen: '127.0.0.1:80'}")
    with pytest.raises(StillwatchError, match="needs root"):
        Release(site_path)


@pytest.mark.parametrize(
    "extra_yaml", ["history: false", "history: {days: 2}", "web: {}", "web: {url: 'http://a.lan'}"]
)
def test_history_web_and_zone_rules_are_deployed_unchanged(tmp_path, extra_yaml):
    zone = {"points": [[0, 0], [1, 0], [1, 1]], "schedule": "always", "labels": ["vehicle"], "alert": False}
    zone["kinds"] = {"loitering": {"after_s": 10, "alert": True, "schedule": "06:00-22:00", "enabled": True}}
    camera = {"source": "rtsp://camera.lan/a", "schedule": "22:00-06:00", "zones": {"drive": zone}}
    site_path = write_site(tmp_path, "mqtt://broker.lan", yard=camera)
    detector_directory = make_tiny_detector(tmp_path / "detector")
    site_path.write_text(f"{site_path.read_text()}timezone: UTC\ndetector: {detector_directory}\n{extra_yaml}")
    local_site = load_site(site_path)
    site, _ = extract_site(site_path, tmp_path / "device")
    assert (site.history, site.web) == (local_site.history, local_site.web)
    assert site.cameras["yard"].zones == local_site.cameras["yard"].zones


def test_detector_is_uploaded_once_and_does_not_change_program_hash(tmp_path):
    site_path = write_site(tmp_path, "mqtt://broker.lan", yard={"source": "rtsp://camera.lan/a"})

    def build_release(site_text, installed_parts=()):
        """Return the bundle's files by basename, and the number of watchable cameras."""
        site_path.write_text(site_text)
        release = Release(site_path)
        with build_bundle(release, installed_parts) as bundle:
            files = {Path(entry.name).name: bundle.extractfile(entry).read() for entry in bundle}
        return files, release.watchable_camera_count

    base_text = site_path.read_text()
    text_with_detector = base_text + "detector: detector"
    detector_directory = make_tiny_detector(tmp_path / "detector")
    base_files, camera_count = build_release(base_text)
    assert camera_count == 0
    files_with_detector, camera_count = build_release(text_with_detector)
    assert camera_count == 1
    assert files_with_detector["detector.onnx"] == (detector_directory / "detector.onnx").read_bytes()

    deployed_path = Path(json.loads(files_with_detector["site.yaml"])["detector"])
    assert deployed_path.parent == Path("/opt/stillwatch")
    assert deployed_path.name in files_with_detector["parts"].decode().split()
    incremental_files, _ = build_release(text_with_detector, [deployed_path.name])
    assert "detector.onnx" not in incremental_files

    renamed_device_files, _ = build_release(base_text.replace("porch", "barn"))
    assert base_files["program"] == files_with_detector["program"] != renamed_device_files["program"]

    (detector_directory / "detector.onnx").write_bytes(b"")
    with pytest.raises(StillwatchError, match=r"detector in .* is damaged"):
        build_release(text_with_detector)


@pytest.mark.parametrize(
    "variables", [{}, {"HOST": "pi@porch; reboot"}, {"HOST": "-oProxyCommand"}, {"HOST": "a", "FLEET": "b"}]
)
def test_missing_or_invalid_host_is_rejected(variables):
    with pytest.raises(StillwatchError, match="HOST"):
        load_targets(variables)


def run_system_check(system):
    """Run `check_system` in a subprocess, because importing pyinfra monkey-patches the standard library."""
    script = f"import pyinfra, deploy.remote; deploy.remote.check_system(*{system.split()})"
    return subprocess.run([sys.executable, "-c", script], cwd=REPOSITORY_ROOT, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("system", "expected_error"), [("raspbian 12 armhf systemd", "64-bit"), ("ubuntu 20.04 arm64 systemd", "JetPack 6")]
)
def test_unsupported_system_is_rejected_with_reason(system, expected_error):
    assert expected_error in run_system_check(system).stderr


def test_ubuntu_26_04_is_supported():
    result = run_system_check("ubuntu 26.04 arm64 systemd")
    assert result.returncode == 0, result.stderr


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
def test_bundle_contains_camera_certificate_and_secret_parameters(tmp_path):
    command = "openssl req -x509 -newkey ed25519 -nodes -keyout camera.key -out camera.pem -subj /CN=a"
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    (tmp_path / "parameters").write_text("pwd=hunter2\n")
    camera = {"source": "https://camera.lan/v?pwd={pwd}", "ca_file": "camera.pem", "parameters_file": "parameters"}
    release = Release(write_site(tmp_path, "mqtt://broker.lan", yard=camera))
    device_directory = tmp_path / "device"
    with build_bundle(release) as bundle:
        for entry in bundle:
            (device_directory / entry.name).parent.mkdir(parents=True, exist_ok=True)
            (device_directory / entry.name).write_bytes(bundle.extractfile(entry).read())
    deployed_camera = load_site(device_directory / release.compute_name("debian") / "secrets/site.yaml").cameras["yard"]
    assert deployed_camera.resolve_source() == "https://camera.lan/v?pwd=hunter2"
    assert device_directory in deployed_camera.ca_file.parents
    assert deployed_camera.ca_file.read_bytes() == (tmp_path / "camera.pem").read_bytes()


@pytest.mark.parametrize(("camera", "options"), [({"privacy": [[]]}, []), ({}, ["--privacy-digest=0"])])
def test_recording_masked_camera_fails_on_release_without_mask_support(tmp_path, camera, options):
    (tmp_path / "current/secrets").mkdir(parents=True)
    (tmp_path / "current/secrets/site.yaml").write_text(json.dumps({"cameras": {"yard": camera}}))
    (tmp_path / "current/device.sh").write_text("# An earlier release.")
    script = (REPOSITORY_ROOT / "deploy/device.sh").read_text()
    for directory in ("/opt/stillwatch", "/var/lib/stillwatch"):
        script = script.replace(directory, str(tmp_path))
    (tmp_path / "device.sh").write_text(script)
    command = ["bash", tmp_path / "device.sh", "record", "a.mkv", *options]
    assert "cannot blank privacy masks" in subprocess.run(command, capture_output=True, text=True).stderr
