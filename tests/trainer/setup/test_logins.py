import pytest

from stillwatch.config.site import load_site
from stillwatch.errors import StillwatchError
from stillwatch.model.runner import Runner
from stillwatch_trainer.setup.changes import Change
from stillwatch_trainer.setup.draft import Draft
from stillwatch_trainer.setup.logins import LoginForm
from tests.helpers.detectors import make_tiny_detector

SITE = """\
device: porch
mqtt: {{url: 'mqtt://127.0.0.1', username: porch, password_file: {directory}/mqtt}}
cameras:
  yard: {{source: 'rtsp://127.0.0.1/sub', username: admin, password_file: {directory}/yard}}
"""


def create_draft(tmp_path, secrets_directory="$CREDENTIALS_DIRECTORY"):
    (tmp_path / "site.yaml").write_text(SITE.format(directory=secrets_directory))
    return Draft(tmp_path / "site.yaml")


@pytest.mark.parametrize(
    ("address", "expected_source"),
    [
        ("127.0.0.1", "rtsp://127.0.0.1"),
        (" 127.0.0.1:554/sub ", "rtsp://127.0.0.1:554/sub"),
        ("admin:hunter2@camera.lan/sub", "rtsp://camera.lan/sub"),
        ("camera.lan/live.mp4", "rtsp://camera.lan/live.mp4"),
        ("[::1]:554/sub", "rtsp://[::1]:554/sub"),
        ("RPICAM:1", "RPICAM:1"),
        ("/dev/video0", "/dev/video0"),
        ("clips/absent.mp4", "clips/absent.mp4"),
        ("recording.dav", "recording.dav"),
    ],
)
def test_camera_address_without_scheme_is_rtsp_unless_local(tmp_path, address, expected_source):
    (tmp_path / "recording.dav").touch()
    draft = create_draft(tmp_path)
    draft.apply_changes(LoginForm(camera="new", address=address).build_changes(draft.values, draft.secret_files))
    assert draft.values["cameras"]["new"]["source"] == expected_source
    assert "hunter2" not in draft.current.text


def test_site_with_systemd_credentials_is_saved(tmp_path, monkeypatch):
    monkeypatch.delenv("CREDENTIALS_DIRECTORY", raising=False)
    draft = create_draft(tmp_path)
    draft.apply_changes([Change(path=["timezone"], value="UTC")])
    draft.save()
    assert draft.path.read_text() == SITE.format(directory="$CREDENTIALS_DIRECTORY") + "timezone: UTC\n"
    with pytest.raises(StillwatchError, match="systemd credential"):
        load_site(draft.path).cameras["yard"].resolve_source()


def test_site_with_missing_password_file_is_not_saved(tmp_path):
    with pytest.raises(StillwatchError, match="missing or unreadable"):
        create_draft(tmp_path, "secrets").save()


def test_save_does_not_compile_kernels(tmp_path, monkeypatch):
    monkeypatch.setattr(Runner, "warm_up", lambda _: pytest.fail("Save compiled the kernels."))
    draft = create_draft(tmp_path)
    draft.apply_changes([Change(path=["detector"], value=make_tiny_detector(tmp_path / "detector").name)])
    draft.save()
    assert load_site(draft.path).detector == tmp_path / "detector"
